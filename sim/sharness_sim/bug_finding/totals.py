"""What some runs reached between them, and what they never did."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from ..engine.outcomes import FailureSignature, Finding, RunOutcome
from ..engine.run import DeterministicSimulation

_NEVER = {
    "policies": "the Fault Policy {!r} never fired",
    "planned faults": "the planned fault {!r} never struck",
    "milestones": "the milestone {!r} was never reached, so what waits for it did nothing",
    "sometimes": "the Sometimes condition {!r} was never true",
}


class Failure(Struct):
    """How often a campaign met one Failure Signature."""

    signature: FailureSignature
    detail: str
    first_seed: int
    runs: int = 0
    artifact: str | None = None


class RunWarning(Struct):
    """Something that ended no run, such as an exception in a handler. The text is of its first time."""

    name: str
    detail: str
    traceback: str
    first_seed: int
    runs: int = 0
    times: int = 0


class Tally(Struct):
    runs: int = 0
    actions: int = 0
    counters: Counter[str] = field(default_factory=Counter)
    reached: Counter[str] = field(default_factory=Counter)
    facts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    failures: dict[FailureSignature, Failure] = field(default_factory=dict)
    warnings: dict[str, RunWarning] = field(default_factory=dict)
    declared: dict[tuple[str, str], bool] = field(default_factory=dict)
    """By kind and name, all that might never have happened: whether it did in any run."""

    @classmethod
    def of(cls, run: DeterministicSimulation) -> "Tally":
        tally = cls()
        tally.add(run)
        return tally

    def add(self, run: DeterministicSimulation) -> None:
        seed = run.inputs.seed
        self.runs += 1
        self.actions += len(run.decisions)
        self.counters.update(run.counters)
        self.reached.update(name for name, count in run.counters.items() if count)
        for name, value in run.facts.items():
            self.facts[name][value] += 1
        for kind, names in run.reached.items():
            for name, happened in names.items():
                self.declared[kind, name] = happened or self.declared.get((kind, name), False)
        for one in run.warnings:
            kept = self.warnings.setdefault(one.name, RunWarning(one.name, one.detail, one.traceback, seed))
            kept.runs += 1
            kept.times += one.times
        if run.finding:
            first = Failure(run.finding.signature, run.finding.detail, seed)
            self.failures.setdefault(first.signature, first).runs += 1

    def never_reached(self) -> dict[str, list[str]]:
        missed: dict[str, list[str]] = {}
        for (kind, name), happened in self.declared.items():
            if not happened:
                missed.setdefault(kind, []).append(name)
        return missed

    def untested(self) -> list[Finding]:
        detail = f"it was true in none of {self.runs:,} runs: try more, or other faults"
        unmet = self.never_reached().get("sometimes", ())
        return [Finding(FailureSignature(RunOutcome.UNTESTED, name), detail) for name in unmet]


def caveats(never_reached: Mapping[str, Sequence[str]], warnings: Sequence[RunWarning]) -> Iterator[str]:
    """The lines that every kind of report has, about what its outcome does not say."""
    for kind, names in never_reached.items():
        yield from map(_NEVER[kind].format, names)
    for one in warnings:
        yield f"{one.name} (times: {one.times:,}, runs: {one.runs:,}, first seed: {one.first_seed})"
        yield from (f"  {line}" for line in (one.traceback or one.detail).splitlines())
