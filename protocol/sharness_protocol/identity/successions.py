"""How a name passes from one card to the next. Cards never change, so a name has a line of them."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from ..core.encoding import Count, Signature, Value, digest, encode
from .cards import Card
from .keys import Keys, verify

Token = Annotated[bytes, Meta(max_length=16)]


class Succession(Value, frozen=True, tag="succession"):
    """The Registry's word that `old` is retired. Without a `new` card, the name is revoked."""

    old: Card
    new: Card | None
    generation: Count
    """Rises along a name's line, though not always by one."""
    consent: Signature | None
    """The old key's signature, for a rotation. Without it, the hub's operator ordered the change."""
    ticket: Token
    """Names the operator's order, so that it is carried out once."""
    signature: Signature

    @classmethod
    def issue(
        cls,
        registry: Keys,
        old: Card,
        new: Card | None,
        generation: int,
        consent: bytes | None,
        ticket: bytes,
    ) -> "Succession":
        unsigned = cls(old, new, generation, consent, ticket, b"")
        return cls(old, new, generation, consent, ticket, registry.sign(unsigned._hash()))

    @property
    def name(self) -> str:
        return self.old.name

    @property
    def last_card(self) -> Card:
        return self.new or self.old

    @property
    def kind(self) -> Literal["rotated", "replaced", "revoked"]:
        return "revoked" if self.new is None else "replaced" if self.consent is None else "rotated"

    def issued_by(self, registry_key: bytes) -> bool:
        old, new = self.old, self.new
        if new and not (
            new.issued_by(registry_key) and (new.name, new.principal) == (old.name, old.principal)
        ):
            return False
        if self.consent is not None and not (
            new and verify(old.signing_key, rotation_hash(registry_key, old, new.id), self.consent)
        ):
            return False
        return old.issued_by(registry_key) and verify(registry_key, self._hash(), self.signature)

    def _hash(self) -> bytes:
        return digest("succession", encode((self.old, self.new, self.generation, self.consent, self.ticket)))


def rotation_hash(registry_key: bytes, old: Card, new_id: bytes) -> bytes:
    """What both keys sign when an agent rotates."""
    return digest("rotation", encode((registry_key, old.name, old.id, new_id)))


class Lines:
    """The successions of every name that has any, oldest first."""

    def __init__(self) -> None:
        self._lines: dict[str, tuple[Succession, ...]] = {}

    def __iter__(self) -> Iterator[Succession]:
        return (succession for line in self._lines.values() for succession in line)

    def __getitem__(self, name: str) -> tuple[Succession, ...]:
        return self._lines.get(name, ())

    def names(self) -> list[str]:
        return sorted(self._lines)

    def may_add(self, succession: Succession) -> bool:
        """False if it would go back a generation, or is a rotation by a key that was retired already."""
        if not (line := self[succession.name]):
            return True
        rotates_another = succession.consent is not None and succession.old != line[-1].new
        return succession.generation > line[-1].generation and not rotates_another

    def add(self, succession: Succession) -> bool:
        if added := self.may_add(succession):
            self._lines[succession.name] = (*self[succession.name], succession)
        return added

    def current(self, card: Card) -> Card | None:
        """The card that holds the name of `card` now."""
        return line[-1].new if (line := self[card.name]) else card

    def first(self, card: Card) -> Card:
        return line[0].old if (line := self[card.name]) else card
