"""What an endpoint and the Registry say to each other.

The first release knows only Enrol, Lookup and Browse, and closes a link that says anything else.
"""

from typing import Annotated, Literal

from msgspec import Meta

from ..core import limits
from ..core.encoding import Codec, Count, Key, Label, Signature, Value, digest, encode
from .addresses import Name
from .cards import Card, Principal
from .keys import Keys, verify
from .profiles import Profile
from .successions import Succession, Token

Names = Annotated[tuple[Name, ...], Meta(max_length=limits.MEMBERS)]


class Greeting(Value, frozen=True, tag="greeting"):
    """The Registry speaks first, so that no credential is ever offered to the wrong network."""

    version: int
    registry_key: Key


class Enrol(Value, frozen=True, tag="enrol"):
    id: Count
    name: Name
    principal: Principal
    signing_key: Key
    encryption_key: Key
    credential: Label
    proof: Signature


def enrolment_hash(registry_key: bytes, name: str, principal: str, encryption_key: bytes) -> bytes:
    """What an applicant signs to prove that it holds its key."""
    return digest("enrolment", encode((registry_key, name, principal, encryption_key)))


class Lookup(Value, frozen=True, tag="lookup"):
    """The first card of each name. Later ones are in the bulletin."""

    id: Count
    names: Names


class Browse(Value, frozen=True, tag="browse"):
    """One page of the cards whose names start with `prefix` and sort after `after`."""

    id: Count
    prefix: Label
    after: Label


class Cards(Value, frozen=True, tag="cards"):
    id: Count
    cards: Annotated[tuple[Card, ...], Meta(max_length=limits.DIRECTORY_PAGE)]


class Denied(Value, frozen=True, tag="denied"):
    id: Count
    reason: Label
    message: Label


WHAT_ELSE = "?"
"""No name starts so. To a Browse of it, the first release answers with no cards, and others Abilities."""


class Abilities(Value, frozen=True, tag="abilities"):
    id: Count
    names: Annotated[tuple[Label, ...], Meta(max_length=64)]


class Lost(Value, frozen=True, tag="lost"):
    """The holder of `card` has lost some of its store. Whoever talks with it should say so."""

    card: Card
    loss: Token
    signature: Signature

    @classmethod
    def sign(cls, keys: Keys, card: Card, loss: bytes) -> "Lost":
        return cls(card, loss, keys.sign(digest("lost", encode((card, loss)))))

    @property
    def name(self) -> str:
        return self.card.name

    def issued_by(self, registry_key: bytes) -> bool:
        signed = verify(self.card.signing_key, digest("lost", encode((self.card, self.loss))), self.signature)
        return signed and self.card.issued_by(registry_key)


Entry = Succession | Lost


class Follow(Value, frozen=True, tag="follow"):
    """Asks for the bulletin after its first `count` entries, whose hash is `mark`, and for a Look at more."""

    id: Count
    count: Count
    mark: Annotated[bytes, Meta(max_length=32)]


class News(Value, frozen=True, tag="news"):
    id: Count
    start: Count
    entries: Annotated[tuple[Entry, ...], Meta(max_length=limits.NEWS_PAGE)]
    mark: Annotated[bytes, Meta(max_length=32)]
    total: Count


class Announce(Value, frozen=True, tag="announce"):
    """Adds one's own loss to the bulletin, or a succession that a restored Registry has forgotten."""

    id: Count
    entry: Entry

    @property
    def name(self) -> str:
        return self.entry.name


class Rotate(Value, frozen=True, tag="rotate"):
    """`consent` is the old key's signature over `rotation_hash`, and `proof` the new one's."""

    id: Count
    old: Card
    signing_key: Key
    encryption_key: Key
    consent: Signature
    proof: Signature

    @property
    def name(self) -> str:
        return self.old.name


class Revoke(Value, frozen=True, tag="revoke"):
    id: Count
    name: Name
    credential: Label


class Life(Value, frozen=True):
    """A count that an endpoint's store only ever raises, and the run of the endpoint that said it."""

    card: bytes = b""
    count: Count = 0
    run: Token = b""


class CheckIn(Value, frozen=True, tag="check-in"):
    """With `yields`, this run has found another with the same key, and stops."""

    id: Count
    card: Card
    life: Life
    yields: bool
    signature: Signature


def check_in_hash(card: Card, life: Life, yields: bool) -> bytes:
    return digest("check-in", encode((card, life, yields)))


class Witnessed(Value, frozen=True, tag="witnessed"):
    """The highest count that this card had checked in with before."""

    id: Count
    life: Life


class Inquire(Value, frozen=True, tag="inquire"):
    id: Count
    names: Names


class Upgraded(Value, frozen=True, tag="upgraded"):
    """Those of the names that have ever checked in, which the first release does not do."""

    id: Count
    names: Names


class Publish(Value, frozen=True, tag="publish"):
    id: Count
    profile: Profile


class ReadProfiles(Value, frozen=True, tag="read-profiles"):
    id: Count
    names: Annotated[tuple[Name, ...], Meta(max_length=limits.DIRECTORY_PAGE)]


class Profiles(Value, frozen=True, tag="profiles"):
    id: Count
    profiles: Annotated[tuple[Profile, ...], Meta(max_length=limits.DIRECTORY_PAGE)]


Topic = Literal["news", "life", "twin"]


class Look(Value, frozen=True, tag="look"):
    """Unasked: the bulletin has grown, another run has checked in with your key, or one has yielded."""

    at: Topic


Change = Enrol | Announce | Rotate | Revoke
Question = Lookup | Browse | Follow | CheckIn | Inquire | Publish | ReadProfiles | Change
Answer = Cards | Denied | Abilities | News | Witnessed | Upgraded | Profiles
ANSWER_TO: dict[type, type] = {Follow: News, CheckIn: Witnessed, Inquire: Upgraded, ReadProfiles: Profiles}
"""Any question may be Denied, and all others are answered with Cards."""

TO_REGISTRY: Codec[Question] = Codec(Question)
FROM_REGISTRY: Codec[Greeting | Look | Answer] = Codec(Greeting | Look | Answer)
CARD: Codec[Card] = Codec(Card)
ENTRY: Codec[Entry] = Codec(Entry)
PROFILE: Codec[Profile] = Codec(Profile)
LIFE: Codec[Life] = Codec(Life)
