"""The Shrinker: a budgeted search for a simpler run with the same Failure Signature.

It edits the best run so far, follows the edit loosely, and keeps what was really done. So what it
holds is always an exact recording, and it can stop anywhere.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from sharness_protocol.core import limits

from ..engine.outcomes import RunOutcome
from ..engine.run import DeterministicSimulation, simulate
from ..engine.scenario import Inputs, Scenario
from .artifact import ArtifactError, Bookmark, ReplayArtifact
from .loose_replay import Cue, Follower, cues_of
from .replaying import repeat, replay

_FIRST_PIECES = 8
_RETRIES = 12


class _Edit(NamedTuple):
    skipped: tuple[str, ...]
    cues: tuple[Cue, ...]
    timed: bool
    retry: int = 0
    """Above 0, the seed of a schedule that strays from the cues."""


class _Attempt:
    def __init__(self, scenario: Scenario, seed: int, edit: _Edit, longest: int) -> None:
        stray = (0.1, 0.3, 0.6)[edit.retry % 3] if edit.retry else 0
        follower = Follower(edit.cues, timed=edit.timed, stray=stray, seed=edit.retry, longest=longest)
        self.run = run = simulate(scenario, Inputs(seed, edit.skipped), follower)
        self.signature = run.finding.signature if run.finding else None
        self.cues = tuple(map(Cue, run.decisions.keys, follower.times))
        self.faults = follower.faults
        self.operations = list(dict.fromkeys(run.operations))
        self.unusual = [step for step, index in enumerate(run.decisions.indices) if index]
        causes = len(self.operations) + len(self.faults)
        self.cost = causes, len(self.cues), len(self.unusual), sum(run.decisions.indices)


class _Stage(NamedTuple):
    items: Callable[[], Sequence[int]]
    edits: Callable[[Sequence[int]], Iterator[_Edit]]
    """Ways to be rid of a chunk of the items."""
    coarse: bool = True
    """Whether chunks of more than one item make sense."""
    patience: int = 1


class Shrinker:
    """Simpler means fewer operations and faults, then fewer actions, then lower indices.

    Each level goes through the stages with ever smaller chunks, and the next level cuts finer. A long
    run thus loses its large parts before any time is spent on single decisions.
    """

    def __init__(self, scenario: Scenario, artifact: ReplayArtifact) -> None:
        if artifact.failure_signature is None:
            raise ArtifactError("the artifact is of a verified run, so there is no failure to shrink")
        self._scenario, self._artifact = scenario, artifact
        self._replayed = replay(scenario, artifact)
        self.bookmark = replace(artifact.shrinking or Bookmark())
        self.runs = 0
        self._tried: set[int] = set()
        self._best = self._attempt(_Edit(artifact.inputs.skipped, tuple(cues_of(artifact)), True))

        def operations() -> range:
            return range(len(self._best.operations))

        def steps() -> range:
            return range(len(self._best.cues))

        self._stages = (
            _Stage(operations, self._without_operations, patience=16),
            _Stage(lambda: self._best.faults, self._without_decisions, patience=16),
            _Stage(steps, self._without_decisions),
            _Stage(lambda: self._best.unusual, self._calmed),
            _Stage(lambda: self._best.unusual, self._lowered, coarse=False),
            _Stage(operations, partial(self._retried, self._without_operations), coarse=False),
            _Stage(lambda: self._best.faults, partial(self._retried, self._without_decisions), coarse=False),
        )

    @property
    def actions(self) -> int:
        return len(self._best.cues)

    def shrink(
        self,
        *,
        max_runs: int | None = None,
        max_seconds: float = limits.SIM_SHRINK_SECONDS,
        progress: Callable[[], object] = lambda: None,
    ) -> None:
        """Search until nothing helps or the budget is spent. By default that is the Scenario's."""
        if self._replayed.outcome is RunOutcome.DIVERGED:
            return
        last_run = self.runs + (self._scenario.budget.shrink_runs if max_runs is None else max_runs)
        deadline, mark = time.monotonic() + max_seconds, self.bookmark
        while chunk := self._next_chunk():
            edits = list(self._stages[mark.stage].edits(chunk))
            for place in range(mark.edit, len(edits)):
                mark.edit = place
                if self.runs >= last_run or time.monotonic() >= deadline:
                    return
                improved = self._try(edits[place])
                progress()
                if improved:  # other items have moved into this chunk's place
                    mark.improved = True
                    break
            else:
                mark.start += mark.size
            mark.edit = 0

    def result(self) -> DeterministicSimulation:
        """The best run so far, traced. If the artifact did not replay, it is that divergence."""
        if self._replayed.outcome is RunOutcome.DIVERGED:
            return self._replayed
        best = self._best.run
        return repeat(self._scenario, best.inputs, best.decisions, self._artifact.failure_signature)

    def _next_chunk(self) -> Sequence[int]:
        mark = self.bookmark
        while not mark.finished:
            pieces = _FIRST_PIECES * 4**mark.level
            if mark.stage >= len(self._stages):
                if not mark.improved:
                    mark.finished = pieces >= max(self.actions, len(self._best.operations))
                    mark.level += 1
                mark.stage, mark.improved = 0, False
                continue
            stage = self._stages[mark.stage]
            items = stage.items()
            if not mark.size:
                mark.size = len(items) if stage.coarse else 1
            affordable = mark.size * pieces * stage.patience >= (len(items) if stage.coarse else self.actions)
            if affordable and mark.start < len(items):
                return items[mark.start : mark.start + mark.size]
            mark.start = 0
            if affordable and mark.size > 1:
                mark.size = (mark.size + 1) // 2
            else:
                mark.stage, mark.size = mark.stage + 1, 0
        return ()

    def _attempt(self, edit: _Edit) -> _Attempt:
        return _Attempt(self._scenario, self._artifact.inputs.seed, edit, len(self._artifact.decisions))

    def _try(self, edit: _Edit) -> bool:
        if (identity := hash(edit)) in self._tried:
            return False
        self._tried.add(identity)
        self.runs += 1
        attempt = self._attempt(edit)
        better = attempt.signature == self._artifact.failure_signature and attempt.cost < self._best.cost
        if better:
            self._best = attempt
        return better

    def _both_ways(self, cues: tuple[Cue, ...], skipped: tuple[str, ...] = ()) -> Iterator[_Edit]:
        skipped = self._best.run.inputs.skipped + skipped
        yield _Edit(skipped, cues, True)
        if cues and cues[-1].time:
            yield _Edit(skipped, cues, False)

    def _without_operations(self, chunk: Sequence[int]) -> Iterator[_Edit]:
        return self._both_ways(self._best.cues, tuple(self._best.operations[place] for place in chunk))

    def _without_decisions(self, chunk: Sequence[int]) -> Iterator[_Edit]:
        gone = set(chunk)
        return self._both_ways(tuple(cue for step, cue in enumerate(self._best.cues) if step not in gone))

    def _calmed(self, chunk: Sequence[int]) -> Iterator[_Edit]:
        """Index 0 all through a stretch, but for its faults."""
        best = self._best
        calm = set(range(chunk[0], chunk[-1] + 1)).difference(best.faults)
        cues = tuple(cue._replace(forced=0) if step in calm else cue for step, cue in enumerate(best.cues))
        if calm:
            yield _Edit(best.run.inputs.skipped, cues, True)

    def _lowered(self, chunk: Sequence[int]) -> Iterator[_Edit]:
        """Let an older action go first. The displaced one keeps its cue."""
        best, step = self._best, chunk[0]
        index = best.run.decisions.indices[step]
        for lower in dict.fromkeys((0, index // 2, index - 1)):
            cues = (*best.cues[:step], best.cues[step]._replace(forced=lower), *best.cues[step:])
            yield _Edit(best.run.inputs.skipped, cues, True)

    def _retried(
        self, edits: Callable[[Sequence[int]], Iterator[_Edit]], chunk: Sequence[int]
    ) -> Iterator[_Edit]:
        """A failure may not need a cause, and yet need another schedule without it."""
        ways = list(edits(chunk))
        return (ways[retry % len(ways)]._replace(retry=retry) for retry in range(1, _RETRIES + 1))
