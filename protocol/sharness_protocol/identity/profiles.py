"""What an agent says about itself. It is its own claim, signed with its key, and no part of its card."""

from typing import Annotated

from msgspec import Meta

from ..core import limits
from ..core.encoding import Count, Signature, Value, digest, encode
from .cards import Card
from .keys import Keys, verify


class Profile(Value, frozen=True):
    card: Card
    about: Annotated[str, Meta(max_length=limits.PROFILE_LENGTH)]
    version: Count
    signature: Signature

    @classmethod
    def sign(cls, keys: Keys, card: Card, about: str, version: int) -> "Profile":
        return cls(card, about, version, keys.sign(digest("profile", encode((card, about, version)))))

    def issued_by(self, registry_key: bytes) -> bool:
        hashed = digest("profile", encode((self.card, self.about, self.version)))
        return verify(self.card.signing_key, hashed, self.signature) and self.card.issued_by(registry_key)
