"""The Run Report: what a command found, for programs and for people."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, field

from sharness.terminal import printable

from ..engine import ENGINE_VERSION
from ..engine.model import LedgerEntry
from ..engine.outcomes import FailureSignature, Finding, RunOutcome
from ..engine.run import DeterministicSimulation
from ..engine.scenario import Scenario
from .artifact import ArtifactTooLarge, Bookmark, ReplayArtifact
from .totals import Failure, RunWarning, Tally, caveats

DEFAULT_FOLDER = Path("sim-artifacts")
_LAST_ENTRIES = 3
_STATUS = {RunOutcome.VERIFIED: 0, RunOutcome.SAFETY_VIOLATION: 1, RunOutcome.LIVENESS_VIOLATION: 1}


class Counted(Struct, frozen=True):
    total: int
    runs: int
    """How many runs reached it at least once."""


class Shrinkage(Struct, frozen=True):
    original_actions: int
    finished: bool
    """False if the budget ran out first. Shrinking the new artifact goes on from there."""


class RunReport(Struct, kw_only=True):
    """`runs`, `total_actions`, `counters`, `runs_by_fact`, `failures`, `never_reached` and `warnings`
    cover every run. The rest is about the reported one: the first that failed, or else the last.
    """

    report_version: int = 1
    engine_version: int = ENGINE_VERSION
    scenario: str
    scenario_version: int
    outcome: RunOutcome
    failure_signature: str | None
    findings: list[Finding]
    seed: int
    actions: int
    virtual_time: float
    trace_digest: str
    artifact: str | None = None
    artifact_checksum: str | None = None
    facts: dict[str, str]
    runs: int
    total_actions: int
    counters: dict[str, Counted]
    runs_by_fact: dict[str, dict[str, int]]
    failures: list[Failure]
    never_reached: dict[str, list[str]] = field(default_factory=dict)
    """By kind, such as `policies` or `milestones`: what no run reached."""
    warnings: list[RunWarning] = field(default_factory=list)
    shrinking: Shrinkage | None = None
    ledger: list[LedgerEntry]

    @classmethod
    def of(cls, scenario: Scenario, run: DeterministicSimulation, tally: Tally | None = None) -> "RunReport":
        """With the `tally` of a campaign, a verified run is not enough: no condition may be untested."""
        assert run.trace is not None
        findings = [run.finding] if run.finding else tally.untested() if tally else []
        tally = tally or Tally.of(run)
        return cls(
            scenario=scenario.name,
            scenario_version=scenario.version,
            outcome=findings[0].signature.outcome if findings else run.outcome,
            failure_signature=str(findings[0].signature) if findings else None,
            findings=findings,
            seed=run.inputs.seed,
            actions=len(run.decisions),
            virtual_time=run.virtual_time,
            trace_digest=run.trace.digest(),
            facts=run.facts,
            runs=tally.runs,
            total_actions=tally.actions,
            counters={name: Counted(n, tally.reached[name]) for name, n in sorted(tally.counters.items())},
            runs_by_fact={name: dict(values) for name, values in tally.facts.items()},
            failures=list(tally.failures.values()),
            never_reached=tally.never_reached(),
            warnings=list(tally.warnings.values()),
            ledger=run.ledger,
        )

    @property
    def exit_status(self) -> int:
        return _STATUS.get(self.outcome, 3)

    def text(self) -> str:
        return "\n".join(printable(line) for line in self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"{self.scenario}: {self.failure_signature or self.outcome}"
        for finding in self.findings:
            if finding is not self.findings[0] and finding.signature.outcome is RunOutcome.UNTESTED:
                continue  # the warnings list them
            yield from (f"  {line}" for line in (finding.traceback or finding.detail).splitlines())
        if self.outcome in (RunOutcome.LIVENESS_VIOLATION, RunOutcome.QUIESCENT) and self.ledger:
            # These say only what did not happen. The cause, such as a handler that raises, is often here.
            yield "  the ledger ends with:"
            yield from (f"    {one.time:g} s  {one.lane}: {one.text}" for one in self.ledger[-_LAST_ENTRIES:])
        size = f"{self.actions:,} actions"
        if self.shrinking:
            size += f" (from {self.shrinking.original_actions:,})"
        rows = {
            "runs": f"{self.runs:,}",
            "seed": f"{self.seed}: {size}, {self.virtual_time:g} s of Virtual Time",
            **self.facts,
            "digest": self.trace_digest,
            "artifact": self.artifact or "none",
        }
        if self.shrinking and not self.shrinking.finished:
            rows["unfinished"] = "shrink the new artifact to go on from here"
        yield from (f"{name:<10} {value}" for name, value in rows.items())
        if lines := list(caveats(self.never_reached, self.warnings)):
            yield "warnings"
            yield from (f"  {line}" for line in lines)


def record(
    scenario: Scenario,
    run: DeterministicSimulation,
    path: str | os.PathLike[str],
    tally: Tally | None = None,
    bookmark: Bookmark | None = None,
) -> RunReport:
    """Write a traced run's artifact, and report on it. A run that diverged could not be replayed."""
    report = RunReport.of(scenario, run, tally)
    if run.outcome is RunOutcome.DIVERGED:
        return report
    artifact = ReplayArtifact.of(scenario, run, bookmark)
    try:
        artifact.save(path, scenario.budget.artifact_bytes)
    except ArtifactTooLarge as error:
        report.findings.append(
            Finding(FailureSignature(RunOutcome.BUDGET_EXHAUSTED, "artifact_bytes"), str(error))
        )
        first = report.findings[0].signature
        report.outcome, report.failure_signature = first.outcome, str(first)
    else:
        report.artifact, report.artifact_checksum = os.fspath(path), artifact.checksum()
    return report


def artifact_name(scenario: Scenario, seed: int, suffix: str = "") -> str:
    return re.sub(r"[^\w.-]+", "-", scenario.name).lstrip(".-") + f"-{seed}{suffix}.json"
