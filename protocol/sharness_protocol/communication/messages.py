"""What members say to each other, inside the encrypted body of a SignedMessage."""

from typing import Annotated

from msgspec import Meta

from ..core import limits
from ..core.encoding import Codec, Count, Hash, Key, Value
from ..identity.addresses import Name
from ..identity.successions import Token
from .records import NO_HASH, Certificate, SignedRecord, Statement


class Proposal(Value, frozen=True):
    round: Count
    signed: SignedRecord
    key: Key | None = None
    """GENESIS only: the conversation key."""
    justification: Annotated[tuple[Statement, ...], Meta(max_length=limits.MEMBERS)] = ()
    """After round 0: NEXT_ROUND statements from a quorum, for this round or later ones."""
    lock: Certificate | None = None
    """For a record that is proposed again: the ACTION or CARRY signatures on which it was staged."""
    action: Certificate | None = None
    """For a record that is proposed again: its action certificate."""


class Bundle(Value, frozen=True, tag="bundle"):
    """Everything that one member has to say about one height."""

    height: Count
    proposal: Proposal | None
    statements: Annotated[tuple[Statement, ...], Meta(max_length=3)]
    nudge: bool = False
    """The sender is stuck: repeat your statements, or say that you are ahead."""


class Head(Value, frozen=True, tag="head"):
    """The sender holds this many records. With `ask`, it wants to hear the same from you."""

    records: Count
    ask: bool


class Fetch(Value, frozen=True, tag="fetch"):
    start: Count


class Page(Value, frozen=True, tag="page"):
    """Encoded CertifiedRecords from height `start`, out of `total`."""

    start: Count
    records: Annotated[tuple[bytes, ...], Meta(max_length=limits.CATCH_UP_RECORDS)]
    total: Count
    key: Key | None
    """The conversation key, on the page that starts with GENESIS."""


class Recall(Value, frozen=True, tag="recall"):
    """The sender has lost some of its memory, holds this many records, and asks for a Reminder."""

    loss: Token
    records: Count
    head: Hash = NO_HASH


class Reminder(Value, frozen=True, tag="reminder"):
    """What the sender knows of its open height, for a member that has forgotten."""

    loss: Token
    records: Count
    used: Annotated[int, Meta(ge=-1, le=limits.ROUNDS // 2)] = -1
    """The highest round in which that member may have spoken."""
    until: Count = 0
    """The last height at which it may have."""
    signed: bool = False
    """The sender has signed a record with content, or staged one."""
    staged: bool = False
    round: Count = 0
    ahead: Count = 0
    """For how many heights the sender's early votes are out."""
    forgotten: Count = 0
    """Its records below this height have no content."""
    unsure: bool = False
    """It is recovering too."""
    head: Hash = NO_HASH


class WantChunk(Value, frozen=True, tag="want-chunk"):
    file: Hash
    index: Count


class Chunk(Value, frozen=True, tag="chunk"):
    file: Hash
    index: Count
    data: Annotated[bytes, Meta(max_length=limits.FILE_CHUNK_BYTES)] | None
    """None if the sender does not have it."""


Message = Bundle | Head | Fetch | Page | Recall | Reminder | WantChunk | Chunk


class Letter(Value, frozen=True):
    """A message that names its conversation's members, for those who may not have its key."""

    members: Annotated[tuple[Name, ...], Meta(min_length=2, max_length=limits.MEMBERS)]
    message: Message


BUNDLE: Codec[Bundle] = Codec(Bundle)
LETTER: Codec[Letter] = Codec(Letter)
