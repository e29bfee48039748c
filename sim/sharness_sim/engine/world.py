"""What all parts of one run share: its agenda, storage and choices, and the account of what happened."""

import math
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from .agenda import Agenda, Call, EnabledAction, VirtualTime
from .conditions import Watcher
from .outcomes import RunEnded, RunOutcome
from .storage import Changes, StableStorage
from .trace import Trace, plain

EPOCH = 1_900_000_000.0
"""What Nodes are told the time is when a run starts."""


class ChoicePoint(Struct, frozen=True):
    """A question that the very next decision answers. Its options are the only Enabled Actions."""

    name: str
    options: list[EnabledAction]
    weights: Sequence[float] | None = None


class LedgerEntry(Struct, frozen=True):
    """A fault, or an effect that the model's users could see."""

    time: VirtualTime
    lane: str
    text: str
    fault: bool


class Warned(Struct):
    """Something that did not end the run, but that its author should hear of. It shows the first time."""

    name: str
    detail: str
    traceback: str = ""
    times: int = 0


def check_weights(weights: Sequence[float] | None, options: Sequence[object], owner: str) -> None:
    if weights is not None and not (
        len(weights) == len(options) and all(0 <= weight < math.inf for weight in weights) and any(weights)
    ):
        raise ValueError(f"{owner} needs {len(options)} weights, none below 0 and one above")


class World:
    def __init__(self, seed: int, trace: Trace | None, storage_bytes: int) -> None:
        self.seed, self.agenda, self.trace = seed, Agenda(), trace
        self.latency: Callable[[str, str], float] = lambda source, target: 0.0
        """Asked once per pair. With none, every order of Messages can occur, and no Timer beats one."""
        self.bandwidth: Callable[[str, str], float] = lambda source, target: math.inf
        """Bytes a second, asked once for each direction of a Link. It slows Messages that are bytes."""
        self.write_latency = 0.0
        self.counters: Counter[str] = Counter()
        self.ledger: list[LedgerEntry] = []
        self.warnings: dict[str, Warned] = {}
        self.awaited: dict[str, dict[str, bool]] = {"requests": {}, "checks": {}}
        """By kind and name, what was set up to happen later: whether it has."""
        self.choices: deque[ChoicePoint] = deque()
        self.partitions: list[frozenset[str]] = []
        self.last_envelope = 0
        self.watchers: list[Watcher] = [trace] if trace else []
        self.on_count: dict[str, list[Callable[[], object]]] = {}
        self.cleanup = ExitStack()
        """Closed when the run is over."""
        self.storages: dict[str, StableStorage] = {}
        self._storage_bytes, self._stored_bytes = storage_bytes, 0

    @property
    def time(self) -> VirtualTime:
        return self.agenda.now

    @cached_property
    def folder(self) -> Path:
        """An empty folder for this run's real files. They outlive every Crash, but not the run."""
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sharness-sim-")))

    def schedule(self, key: str, lane: str, delay: float, function: Callable[[], object]) -> None:
        self.agenda.add(Call(key, lane, function), self.agenda.now + delay)

    def choose(
        self,
        lane: str,
        name: str,
        options: Sequence[Any],
        then: Callable[[Any], object],
        weights: Sequence[float] | None = None,
    ) -> None:
        """Open a Choice Point. Put the usual option first: the Shrinker prefers it."""
        if not options:
            raise ValueError(f"the Choice Point {name} has no options")
        check_weights(weights, options, f"the Choice Point {name}")
        keys = (f"choose {lane} {name}: {str(plain(option))[:60]}" for option in options)
        calls = (Call(key, lane, partial(then, option)) for key, option in zip(keys, options, strict=True))
        self.choices.append(ChoicePoint(name, list(calls), weights))

    def count(self, name: str) -> None:
        """Something happened at least once more. The first time, it is a milestone."""
        self.counters[name] += 1
        for listener in self.on_count.get(name, ()):
            listener()

    def record(self, lane: str, text: str, *, fault: bool = False) -> None:
        self.ledger.append(LedgerEntry(self.agenda.now, lane, text, fault))
        if self.trace is not None:
            self.trace.recorded(text)

    def warn(self, name: str, detail: str, traceback: str = "") -> None:
        """Have the Run Report show something, once for each `name`."""
        self.warnings.setdefault(name, Warned(name, detail, traceback)).times += 1

    def cut(self, one: str, other: str) -> bool:
        return any((one in side) != (other in side) for side in self.partitions)

    def storage(self, name: str) -> StableStorage:
        if name not in self.storages:
            self.storages[name] = StableStorage(partial(self._written, name))
        return self.storages[name]

    def _written(self, name: str, changes: Changes, growth: int) -> None:
        self._stored_bytes += growth
        if self._stored_bytes > self._storage_bytes:
            raise RunEnded(
                RunOutcome.BUDGET_EXHAUSTED, "storage_bytes", f"more than {self._storage_bytes} bytes"
            )
        for watcher in self.watchers:
            watcher.stored(name, changes)
