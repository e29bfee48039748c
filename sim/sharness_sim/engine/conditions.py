"""What a run must satisfy, and what those conditions may look at."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Protocol

from msgspec import Struct

from sharness_protocol.core.node import Effect, Event

from .outcomes import RunEnded, RunOutcome


class Snapshot(Protocol):
    """The observable state of a run. It shows no Node's fields."""

    @property
    def time(self) -> float: ...

    @property
    def quiescent(self) -> bool: ...

    @property
    def counters(self) -> Mapping[str, int]: ...

    def is_up(self, node: str) -> bool: ...

    def stored(self, node: str) -> Mapping[bytes, bytes]:
        """A Node's Stable Storage."""

    def delivered(self, node: str) -> Sequence[Any]:
        """The items of a Node's Deliver Effects, in all its lives."""


class Observation(Struct, frozen=True):
    """Base class for a model's own projection of a Snapshot: see `SystemModel.observe`."""


class SafetyInvariant(Struct, frozen=True):
    """`holds` must be true after every action. To say more when it is not, raise AssertionError."""

    name: str
    holds: Callable[[Any], object]


class BoundedEventually(Struct, frozen=True):
    """`holds` must become true within a horizon, counted from the start or from the milestone `after`."""

    name: str
    holds: Callable[[Any], object]
    within_time: float | None = None
    within_actions: int | None = None
    after: str | None = None

    def __post_init__(self) -> None:
        if self.within_time is None and self.within_actions is None:
            raise ValueError(f"{self.name} needs a horizon: within_time or within_actions")
        if not all(horizon is None or horizon >= 0 for horizon in (self.within_time, self.within_actions)):
            raise ValueError(f"{self.name} needs a horizon from 0 up")


class Quiescence(Struct, frozen=True):
    """What it means to run out of things to do. Without this declaration, that is success.

    With it, the run is verified as soon as `goal` and every Bounded Eventually Condition hold, and
    running out of things to do before that is the outcome `quiescent`.
    """

    goal: Callable[[Any], object]


class Sometimes(Struct, frozen=True):
    """Must be true at some point in at least one run of a campaign, or the campaign has not tested it.

    Without `holds`, it is true once `name` has been counted.
    """

    name: str
    holds: Callable[[Any], object] | None = None


Condition = SafetyInvariant | BoundedEventually | Quiescence | Sometimes


class Watcher:
    """A Safety Invariant whose Observation is built up step by step, for models too large to project anew."""

    name = "watcher"

    def stepped(self, node: str, event: Event, effects: Sequence[Effect]) -> None:
        """A Node handled an Event. The engine has not yet acted on the Effects."""

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        """A batch became durable."""

    def crashed(self, node: str) -> None:
        """A Node went down, and its Stable Storage now holds all that it ever will of that life."""

    def finished(self) -> None:
        """The run is about to be verified."""

    def fail(self, detail: str) -> NoReturn:
        raise RunEnded(RunOutcome.SAFETY_VIOLATION, self.name, detail)
