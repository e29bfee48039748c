"""The Node vocabulary: an Event goes in, Effects come out, and nothing else happens.

A Node never reads a clock, draws a random number or touches a socket. Whoever hosts it (the Trio
actor in production, the engine in simulation) performs its Effects and reports back with Events.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

Rows = dict[bytes, bytes]


class Boot(Struct, frozen=True):
    """The first Event of every life of a Node. `seed` is its only source of randomness."""

    seed: bytes


class Received(Struct, frozen=True):
    """A Message arrived. `link` is the name to answer to."""

    link: str
    message: Any


class LinkUp(Struct, frozen=True):
    """A connection opened. It keeps its Messages in order until it goes down."""

    link: str


class LinkDown(Struct, frozen=True):
    """A connection closed, or could not be opened. Messages in flight on it may be lost."""

    link: str
    reason: str = ""


class TimerFired(Struct, frozen=True):
    """The Timer with this id ran out."""

    timer: str


class StorageCompleted(Struct, frozen=True):
    """A Storage Request finished. `rows` holds what a read found; a scan's rows are in key order."""

    request: int
    rows: Rows


class Chosen(Struct, frozen=True):
    """The answer to a Choice Point."""

    name: str
    value: Any


class PolicyChanged(Struct, frozen=True):
    """The owner's policy file changed: a new `policy`, or the `error` that keeps the old one in force."""

    policy: Any = None
    error: str | None = None


class Verdict(Struct, frozen=True):
    """The answer to a Screen. `allow` is None when the check failed to give one."""

    screen: int
    allow: bool | None
    reason: str = ""
    ask: bool = False
    """With `allow` false: the owner is to decide."""


class ClockJumped(Struct, frozen=True):
    """The time of day moved, and Timers did not: the machine slept, or its clock was set."""


class Request(Struct, frozen=True):
    """A call from the local agent or its owner, to be answered by one Reply."""

    id: int
    body: Any


Event = Boot | ClockJumped | Received | LinkUp | LinkDown | TimerFired | StorageCompleted | Chosen | PolicyChanged | Verdict | Request  # fmt: skip # noqa: E501


class Send(Struct, frozen=True):
    """Send a Message. It is dropped if the link is down."""

    link: str
    message: Any


class Close(Struct, frozen=True):
    """Close a connection, after what was already sent on it."""

    link: str


class SetTimer(Struct, frozen=True):
    """Start a Timer, replacing any with the same id. A Crash forgets it."""

    timer: str
    delay: float


class CancelTimer(Struct, frozen=True):
    """Remove a Timer, if it is set."""

    timer: str


class Read(Struct, frozen=True):
    """Read many keys. Missing keys are left out of the result."""

    id: int
    keys: Sequence[bytes]


class Scan(Struct, frozen=True):
    """Read `start <= key < end`, stopping at `limit` rows or with the row that passes `max_bytes`."""

    id: int
    start: bytes
    end: bytes
    limit: int | None = None
    max_bytes: int | None = None


class Write(Struct, frozen=True):
    """Apply one atomic batch. None deletes a key."""

    id: int
    changes: dict[bytes, bytes | None]


class Claim(Struct, frozen=True):
    """Write a key unless it exists, and read back whichever value won."""

    id: int
    key: bytes
    value: bytes


StorageRequest = Read | Scan | Write | Claim
"""Storage Requests run in the order of issue, so a read sees every earlier write."""


class Choose(Struct, frozen=True):
    """A Choice Point: ask the host to pick one of `options`. The first is the usual one."""

    name: str
    options: Sequence[Any]
    weights: Sequence[float] | None = None
    """How likely a simulation is to pick each."""


class Screen(Struct, frozen=True):
    """Ask the owner's own check, which may be slow, about `subject`."""

    id: int
    subject: Any


class Reply(Struct, frozen=True):
    """Answer a Request."""

    request: int
    result: Any


class Deliver(Struct, frozen=True):
    """Tell the local agent that there is something new to read."""

    item: Any = None


class Changed(Struct, frozen=True):
    """Tell whoever watches this Node that there is something new under `topic`."""

    topic: str


class Note(Struct, frozen=True):
    """Something worth counting happened: a metric in production, a counter in simulation."""

    name: str
    value: float = 1


Effect = Send | Close | SetTimer | CancelTimer | StorageRequest | Choose | Screen | Reply | Deliver | Changed | Note  # fmt: skip # noqa: E501


class Node(Protocol):
    """A participant that owns local state and reacts to Events."""

    def handle(self, event: Event, now: float) -> Sequence[Effect]:
        """Take one step. `now` is the Event's time, in seconds since 1970."""


def prefix_end(prefix: bytes) -> bytes:
    """The first key after all those that start with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])
