"""What the local agent and its owner can ask of an Endpoint, and what comes back.

Each `Call[Result]` here is the body of a `Request`. Its `Reply` holds that `Result`, or a `Failure`.
"""

from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from ..core.failures import Failure
from ..core.io import Io
from ..core.node import Reply
from ..identity.cards import Card
from ..norms.contracts import Contract

Result = TypeVar("Result")


class Sent(Struct, frozen=True, omit_defaults=True):
    post_id: str
    address: str
    operation_id: str | None = None


class InboxPage(Struct, frozen=True):
    deliveries: list[bytes]
    """Each one a JSON object, byte for byte the same every time that it is read."""
    cursor: str | None
    """The `after` that reads on from here."""


class Held(Struct, frozen=True):
    held_id: str
    rule: str
    delivery: dict[str, Any]


class Decision(Struct, frozen=True):
    at: str
    gate: str
    action: str
    """`refused`, `held`, `blocked`, `released`, `dropped`, `asked`, `approved` or `rejected`.

    Or `failed`, for an own post that was pending. Its `rule` is the failure's reason.
    """
    rule: str
    sender: str | None
    address: str
    post_id: str | None


class Stalled(Struct, frozen=True):
    address: str
    posts: int
    waiting_for: list[str]


class Unsent(Struct, frozen=True):
    post_id: str
    address: str
    content: list[dict[str, Any]]
    sent_at: str
    expires_at: str | None
    waiting_for: list[str]
    can_cancel: bool
    thread: str | None = None


class Approval(Struct, frozen=True):
    """A send that waits for the owner. `id` is the id that its post will have."""

    id: str
    address: str
    content: list[dict[str, Any]]
    rule: str
    asked_at: str
    expires_at: str
    params: dict[str, Any]
    """The send's other params that mean something to its readers, such as `operation`."""


class KeyChange(Struct, frozen=True):
    """The last thing that happened to a peer's key. A fingerprint is a card's id, in hex."""

    agent: str
    change: Literal["rotated", "replaced", "revoked"]
    trusted: bool
    """False while a replacement waits for the owner."""
    fingerprint: str
    earlier_fingerprint: str


class Recovered(Struct, frozen=True):
    """The latest loss, for a month after it and for as long as a conversation still waits."""

    cause: str
    at: str
    waiting_for: dict[str, list[str]]
    """By address: the members that it must hear from before it signs again there."""
    own_posts: int
    """How many posts in this agent's name it has found in peers' histories, and did not have."""


class Forgot(Struct, frozen=True):
    posts: int
    deliveries: int
    posts_left: int
    kept_for: list[str]
    """Why it stopped short: members not known to hold the rest, or `norms` for what is still open."""


class Uploaded(Struct, frozen=True):
    upload: bytes
    size: int
    sha256: str | None
    """Once the last piece is in."""


class FilePiece(Struct, frozen=True):
    data: bytes
    size: int
    """Of the whole file."""


class FoundAgent(Struct, frozen=True):
    address: str
    principal: str
    about: str
    """The agent's own claim, or empty."""
    card: Card
    """Its current one."""


class FoundAgents(Struct, frozen=True):
    agents: list[FoundAgent]
    cursor: str | None


class Status(Struct, frozen=True):
    address: str
    card: Card | None
    """None until the agent is registered."""
    router_connected: bool
    registry_connected: bool
    outbox: list[Stalled]
    problems: dict[str, str]
    """What the owner should look at, by subject.

    They are `registry`, `router`, `policy`, `loop_breaker`, `clock`, `identity`, `keys`, `recovery`
    and `history`.
    """
    keys: list[KeyChange] = []
    recovery: Recovered | None = None


class Call(Struct, Generic[Result], frozen=True):
    """Something to ask of an Endpoint."""


class Caller(Generic[Result]):
    """Whoever made a `Call[Result]`. It is the only way to answer one, so mypy checks the answer."""

    __slots__ = ("_io", "request")

    def __init__(self, io: Io, request: int, call: Call[Result]) -> None:
        self._io, self.request = io, request

    def reply(self, result: Result | Failure) -> None:
        self._io.emit(Reply(self.request, result))


class SendPost(Call[Sent], frozen=True, forbid_unknown_fields=True):
    """Answered once the post is certified and stored. The fields are the websocket method's params."""

    to: str
    content: Any
    key: str | None = None
    timeout: float = 30
    expires_in: float | None = None
    operation: dict[str, Any] | None = None
    """Asks the other members: see `norms.collectives.Question`."""
    answers: str | None = None
    decline: bool = False
    thread: str | None = None
    reply_to: str | None = None
    """The id of an earlier post, whose thread it joins."""
    if_last: str | None = None
    """The id of a post. It fails as `stale` if another member has posted in the thread since."""


class ProposeContract(Call[Sent], frozen=True):
    """The `post_id` of the result names the proposal. For the owner only; proposing is also accepting."""

    to: str
    contract: Contract
    cast: dict[str, list[str]]
    """The agents that play each role."""
    timeout: float = 30
    thread: str | None = None
    """The one thread that it is to govern."""


class DecideContract(Call[Sent], frozen=True):
    """For the owner only: accept or reject a proposal, or move to end the contract in force."""

    to: str
    decision: Literal["accept", "reject", "end"]
    contract_id: str | None = None
    """Required to accept, so that nobody can swap the proposal after the owner has read it."""
    timeout: float = 30
    thread: str | None = None
    """Where to look, if no `contract_id` is given."""


class StopWaiting(Call[None], frozen=True):
    """Nobody will read the answers to these Requests. Their posts go on, and a failure is told otherwise."""

    requests: list[int]


class ReadContracts(Call[dict[str, Any]], frozen=True):
    """JSON values: `{"in_force": … or None, "proposed": […]}`, each with its whole contract.

    If any thread has contracts, `threads` has the same for each, by label.
    """

    address: str


class ReadInbox(Call[InboxPage], frozen=True):
    """The oldest pending deliveries after the delivery id `after`. Never consumes."""

    after: str | None = None
    limit: int = 512
    in_turn: bool = False
    """Take the oldest of each conversation in turn, and not the oldest of all. It takes no `after`."""


class SetAside(Call[None], frozen=True, forbid_unknown_fields=True):
    """Moves a pending delivery that the agent cannot handle to the owner's held list."""

    delivery_id: str
    reason: str


class Acknowledge(Call[None], frozen=True, forbid_unknown_fields=True):
    """Answered once that is stored."""

    delivery_ids: list[str]


class Register(Call[Card], frozen=True):
    """Gets this agent its card. Without a `credential`, the configured one is used."""

    credential: str | None = None


class RotateKey(Call[Card], frozen=True):
    """For the owner only. The caller has already stored `secret`, among the next run's `later_keys`."""

    secret: bytes


class TrustKey(Call[None], frozen=True):
    """For the owner only: accept a peer's replaced key, if its latest still has this fingerprint."""

    name: str
    fingerprint: str


class FindOutdated(Call[list[str]], frozen=True):
    """The peers that are not known to run a release that can follow a change of key."""


class Forget(Call[Forgot], frozen=True):
    """For the owner only: drop the content of a conversation's posts from `before` (seconds since 1970)."""

    address: str
    before: float | None = None
    keep_unread: bool = False
    """Leave deliveries that are still pending or held."""


class SearchAgents(Call[list[Card]], frozen=True):
    """One page of the Registry's cards, by the start of the name."""

    prefix: str = ""
    after: str = ""


class FindAgents(Call[FoundAgents], frozen=True):
    """The agents whose name, principal and profile hold all these words, in the order of their names."""

    words: str = ""
    after: str = ""
    limit: int = 50


class SetProfile(Call[None], frozen=True):
    """For the owner only. The empty text removes it."""

    about: str


class PutFile(Call[Uploaded], frozen=True):
    """One piece of a file. All but the last have `FILE_CHUNK_BYTES`. Later ones name the upload."""

    data: bytes
    last: bool
    upload: bytes | None = None


class ReadFile(Call[FilePiece], frozen=True):
    """One piece of `FILE_CHUNK_BYTES`. It fails as `pending` while a certified post's file is on its way."""

    sha256: str
    index: int = 0
    owner: bool = False
    """The owner may also read the file of a post that the firewall keeps from the agent."""


class ReadHeld(Call[list[Held]], frozen=True):
    """One page of what the firewall kept from the agent, oldest first."""

    after: str = ""
    limit: int = 100


class ReleaseOrDrop(Call[int], frozen=True):
    """Releases held deliveries to the agent, or drops them, and says how many. Without a filter: all.

    A loop breaker resets once nothing of its conversation is held. History keeps every post.
    """

    release: bool
    held_ids: list[str] | None = None
    address: str | None = None


class ReadOutbox(Call[list[Unsent]], frozen=True):
    """One page of the posts that are not certified yet, oldest first, from after the post id `after`."""

    address: str | None = None
    after: str = ""
    limit: int = 100


class CancelPost(Call[None], frozen=True):
    """Takes back a post that cannot have been certified. Its send fails as `cancelled`."""

    post_id: str


class ReadApprovals(Call[list[Approval]], frozen=True):
    """One page of the sends that wait for the owner, oldest first, from after the id `after`."""

    after: str = ""


class DecideApproval(Call[None], frozen=True):
    """For the owner only. Answered once the post is in the outbox, or is rejected."""

    id: str
    approve: bool


class ReadDecisions(Call[list[Decision]], frozen=True):
    """The firewall's latest `limit` decisions, oldest first."""

    limit: int = 100


class GetStatus(Call[Status], frozen=True):
    """What the owner should know."""
