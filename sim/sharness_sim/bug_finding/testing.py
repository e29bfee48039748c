"""The simulator from a test: these raise AssertionError, and need no plugin."""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from msgspec import Struct, field

from sharness.terminal import printable
from sharness_protocol.core import limits

from ..engine.outcomes import FailureSignature, RunOutcome
from ..engine.run import DeterministicSimulation, simulate
from ..engine.scenario import Scenario
from .artifact import ReplayArtifact
from .determinism import confirmed
from .exploration import Search, campaign
from .fault_sweep import FaultSweep
from .loose_replay import Follower, cues_of
from .report import DEFAULT_FOLDER, RunReport, artifact_name, record
from .shrinker import Shrinker
from .totals import RunWarning, Tally, caveats


class SimulationWarning(UserWarning):
    """Every run was verified, but something was never tested, or went wrong without ending a run."""


class SimulationFailed(AssertionError):
    """A run or a campaign was not verified. `report.artifact` is the path of a failed run's artifact."""

    def __init__(self, message: str, report: RunReport) -> None:
        super().__init__(message)
        self.report = report


class RegressionCheck(Struct, frozen=True):
    """How many of the `recorded` decisions were `followed`, and how many `schedules` were run."""

    followed: int
    recorded: int
    schedules: int
    faults: list[str] = field(default_factory=list)
    """The recorded faults that happened near their places."""
    missed_faults: list[str] = field(default_factory=list)
    """Why each of the others did not."""
    never_reached: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[RunWarning] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"followed {self.followed} of {self.recorded} recorded decisions; made {len(self.faults)} of "
            f"{len(self.faults) + len(self.missed_faults)} faults happen; ran {self.schedules} schedules"
        )


def explore(
    scenario: Scenario,
    runs: int = 100,
    *,
    seed: int = 0,
    strategy: Search = "mixed",
    jobs: int = 1,
    out: str | os.PathLike[str] = DEFAULT_FOLDER,
    shrink_seconds: float = limits.SIM_SHRINK_SECONDS,
) -> RunReport:
    """Explore seeds from `seed` on. A failure is shrunk, written under `out`, and raised."""
    __tracebackhide__ = True
    tally, (run,) = campaign(scenario, range(seed, seed + runs), strategy=strategy, jobs=jobs)
    if run.finding:
        _fail(scenario, run, Path(out), shrink_seconds, tally)
    report = RunReport.of(scenario, run, tally)
    if report.findings:
        raise SimulationFailed(report.text(), report)
    _warn(scenario, caveats(report.never_reached, report.warnings))
    return report


def check_regression(
    scenario: Scenario,
    artifact: ReplayArtifact | str | os.PathLike[str],
    *,
    nearby: int = 100,
    at_least: float = 0.5,
    require_faults: bool = True,
    out: str | os.PathLike[str] = DEFAULT_FOLDER,
    shrink_seconds: float = limits.SIM_SHRINK_SECONDS,
) -> RegressionCheck:
    """Check that a recorded failure stays fixed, although the fix has changed the run.

    It follows the recorded keys that are still enabled. It makes each recorded fault happen where it did,
    and at up to `nearby` steps and waits around there. Then it tries `nearby` schedules that stray. Every
    run must be verified. It fails too if the recording no longer tests this Scenario: if it could follow
    less than the share `at_least`, or could not make a fault happen. Without `require_faults`, the
    latter is a warning. It fails if no condition could see the recorded kind of failure any more. The
    Scenario's name and version need not match.
    """
    __tracebackhide__ = True
    recording = artifact if isinstance(artifact, ReplayArtifact) else ReplayArtifact.load(artifact)
    cues, tally = cues_of(recording), Tally()

    def judge(run: DeterministicSimulation) -> None:
        __tracebackhide__ = True
        tally.add(run)
        if run.finding:
            same = run.finding.signature == recording.failure_signature
            what = "The recorded failure is back" if same else "Another failure is near"
            heading = f"{what} (in schedule {tally.runs}).\n"
            _fail(scenario, confirmed(scenario, run), Path(out), shrink_seconds, tally, heading)

    def follow(attempt: int, stray: float = 0) -> Follower:
        __tracebackhide__ = True
        follower = Follower(cues, timed=attempt % 2 == 0, stray=stray, seed=attempt)
        judge(simulate(scenario, recording.inputs, follower))
        return follower

    timed, untimed = follow(0), follow(1)
    sweep = FaultSweep(scenario, recording, timed.offered, timed=timed.followed >= untimed.followed)
    for run in sweep.runs(nearby, at_least):
        judge(run)
    strays = (follow(attempt, (0.03, 0.1, 0.3)[attempt % 3]).followed for attempt in range(2, 2 + nearby))
    followed = max(timed.followed, untimed.followed, *strays)
    never_reached, warned = tally.never_reached(), list(tally.warnings.values())
    check = RegressionCheck(followed, len(cues), tally.runs, sweep.made, sweep.missed, never_reached, warned)
    notes = "".join(f"\n  {printable(line)}" for line in (*sweep.missed, *caveats(never_reached, warned)))
    if followed < at_least * len(cues) or (sweep.missed and require_faults):
        raise AssertionError(
            f"The artifact no longer fits {scenario.name} ({check}). Record it again.{notes}"
        )
    renamed = _require_guard(scenario, recording.failure_signature, tally)
    print(f"{scenario.name}: {check}{notes}")
    # One recording is not meant to reach everything.
    _warn(scenario, [*sweep.missed, *renamed, *caveats({}, warned)])
    return check


def _require_guard(scenario: Scenario, failure: FailureSignature | None, tally: Tally) -> list[str]:
    """Raises if the condition that failed is gone. If it may only have been renamed, that is a warning."""
    __tracebackhide__ = True
    watched = (RunOutcome.SAFETY_VIOLATION, RunOutcome.LIVENESS_VIOLATION, RunOutcome.QUIESCENT)
    if failure is None or failure.outcome not in watched or failure in tally.guarded:
        return []
    if re.fullmatch(r"\w+ in \S+\.\S+", failure.name):  # an assert, which is never declared
        return []
    line = f"no run checked {failure.name!r}, the condition that failed"
    never_began = ("conditions", failure.name) in tally.declared
    if never_began or all(other.outcome != failure.outcome for other in tally.guarded):
        raise AssertionError(printable(f"The artifact no longer tests {scenario.name}: {line}."))
    return [f"{line}: was it renamed?"]


def _warn(scenario: Scenario, lines: Iterable[str]) -> None:
    if text := "".join(f"\n  {printable(line)}" for line in lines):
        warnings.warn(f"{scenario.name} is verified, but:{text}", SimulationWarning, stacklevel=3)


def _fail(
    scenario: Scenario,
    run: DeterministicSimulation,
    out: Path,
    seconds: float,
    tally: Tally | None,
    heading: str = "",
) -> NoReturn:
    __tracebackhide__ = True
    bookmark = None
    if run.outcome is not RunOutcome.DIVERGED:
        shrinker = Shrinker(scenario, ReplayArtifact.of(scenario, run))
        shrinker.shrink(max_seconds=seconds)
        run, bookmark = shrinker.result(), shrinker.bookmark
    path = out.absolute() / artifact_name(scenario, run.inputs.seed, ".shrunk")
    report = record(scenario, run, path, tally, bookmark)
    raise SimulationFailed(heading + report.text(), report)
