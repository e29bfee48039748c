"""The values that only an endpoint's store holds. Their fields, in order, are its format."""

from typing import Any

from msgspec import Struct, field

from ...communication.content import Part
from ...communication.messages import Reminder
from ...communication.records import Record, SignedRecord, Statement
from ...core.encoding import Value
from ...core.failures import Failure
from ...firewall.policy import Subject
from ...identity.cards import Card
from ...norms.collectives import Outcome, Question
from ..api import SendPost, Sent

Fields = dict[str, Any]
"""A delivery without its id."""


class Mark(Value, frozen=True):
    """What is known of a post id: certified at `height`, or judged there."""

    height: int
    judged: bytes | None = None
    """The hash of the post that was judged, or None once it is certified."""
    refusal: str = ""


class Charter(Value, frozen=True):
    cards: tuple[Card, ...]
    key: bytes | None
    """The conversation key, once GENESIS has committed."""


class Summary(Value, frozen=True):
    """A conversation's head. It exists once GENESIS has committed."""

    conversation: bytes
    members: tuple[str, ...]
    records: int
    head: bytes
    posts: int
    """How many posts have content."""
    last_sent_at: int


class Receipt(Value, frozen=True):
    """One accepted send. It is certified if it has no `failure` and its post has left the outbox."""

    post_id: str
    address: str
    key: str | None
    fingerprint: bytes
    """A hash of what was asked, to tell a repeat from another use of the key."""
    operation_id: str | None = None
    failure: tuple[str, str] | None = None

    def sent(self) -> Sent:
        return Sent(self.post_id, self.address, self.operation_id)

    def error(self, reason: str, message: str, **details: object) -> Failure:
        if self.operation_id:
            details["operation_id"] = self.operation_id
        return Failure(reason, message, **{"post_id": self.post_id} | details)


class StoredPost(Value, frozen=True):
    raw: bytes
    receipt: Receipt | None
    """None for a gather's request, and for a post that the endpoint makes by itself."""


class Unapproved(Value, frozen=True):
    """A send that the disclose gate has put to the owner. `salt` fixes the id of its post."""

    asked: SendPost
    salt: bytes
    receipt: Receipt
    rule: str
    asked_at: float
    expires_at: float


class Offered(Value, frozen=True):
    """The outbox's posts up to `number` have left in records, for heights up to `height`."""

    number: int
    height: int


class StoredBody(Value, frozen=True):
    signed: SignedRecord
    key: bytes | None


class Chained(Value, frozen=True):
    """A record that was voted for before its height opened. Its posts are in the outbox."""

    record: Record
    signature: bytes
    votes: tuple[Statement, ...]


class Spent(Value, frozen=True):
    """At the heights up to `until`, the rounds up to `round` have been used by a chain."""

    until: int = -1
    round: int = -1

    def first_free(self, height: int) -> int:
        return self.round + 1 if height <= self.until else 0

    def including(self, height: int, round: int) -> "Spent":
        return Spent(max(self.until, height), max(self.round, round))


class Loss(Value, frozen=True):
    """The last time that this endpoint found that it might have said more than it knows."""

    id: bytes
    cause: str
    at: float
    seen_below: str = ""
    """The agent may have had the deliveries with lower ids. Empty if none can have come back."""
    seen_before: int = 0
    """And any post that was sent before this time."""
    begun: bool = False
    own_posts: int = 0

    @property
    def is_only_a_new_key(self) -> bool:
        """A restored store can meet a key change that peers heard of long ago. That is still a loss."""
        return not self.seen_below


class Recovering(Value, frozen=True):
    """How far one conversation has got with a Loss."""

    loss: bytes = b""
    sure: bool = False
    reminders: dict[str, Reminder] = field(default_factory=dict)
    doubt_below: int = 0
    """The old self may have signed at the heights below this."""
    yield_below: int = 0
    yield_round: int = 0


class Replaying(Value, frozen=True):
    """A repair left records below `stored`. The agent has had its deliveries of those below `delivered`."""

    stored: int
    delivered: int


class Forgotten(Value, frozen=True):
    """The records below `until` count as having no content, and those below `emptied` have none."""

    until: int = 0
    emptied: int = 0


class Bookmark(Value, frozen=True):
    """How much of the Registry's bulletin has been acted on."""

    count: int = 0
    mark: bytes = b""
    must_teach: bool = False


class Blob(Value, frozen=True):
    """A whole file, whose chunks are stored under `id`."""

    id: bytes
    size: int


class Use(Value, frozen=True):
    """A file belongs to a conversation."""

    sender: str
    size: int
    at: float
    height: int = -1
    """Of the last certified post that has it."""
    partial: bytes | None = None
    """Until it has arrived: the id under which its first `chunks` are stored."""
    chunks: int = 0
    in_outbox: bool = False
    withheld: bool = False
    """From the agent, until the firewall lets a post with this file into the inbox."""


class Secret(Value, frozen=True):
    """The local agent's sealed answer."""

    nonce: str
    content: list[Part]


class Unscreened(Value, frozen=True):
    """A delivery that waits for the owner's check of the peers' words in it."""

    id: str
    fields: Fields
    subjects: list[Subject]


class Gather(Struct):
    receipt: Receipt
    names: tuple[str, ...]
    question: Question
    deadline_at: float
    uncertified: list[str]
    """The members whose copy of the request is still in an outbox."""
    confirmed: bool = False
    """Whether any copy is certified, which is when `send` returns."""
    concluded: bool = False
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    principals: dict[str, str] = field(default_factory=dict)
    staged: dict[str, Outcome] = field(default_factory=dict)
    """Answers that count at the deadline even if this endpoint has not yet heard them certified."""
    thread: str | None = None
    rebuilt: bool = False
    """Found again after a loss, so `names` may lack members: only the deadline ends it."""

    def waiting_for(self) -> list[str]:
        return [f"agent:{name}" for name in self.uncertified]
