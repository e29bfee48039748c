"""What some runs reached between them, and what they never did."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from ..engine.mistakes import resembled
from ..engine.outcomes import FailureSignature, Finding, RunOutcome
from ..engine.run import DeterministicSimulation

_NEVER = {
    "policies": "the Fault Policy {!r} never fired",
    "planned faults": "the planned fault {!r} never struck",
    "milestones": "the milestone {!r} was never reached, so what waits for it did nothing",
    "sometimes": "the Sometimes condition {!r} was never true",
    "conditions": "the condition {!r} never began",
    "alternatives": "the fault {!r} never struck, though its Fault Policy often fired",
    "counters": "a condition reads the counter {!r}, which was never counted: a similar name was",
    "requests": "{!r} was never made: every run ended before its time",
    "checks": "the check of {!r} was never asked: does the policy have a [check]?",
}
_UNTESTED = {
    "sometimes": "it was true in none of {:,} runs: try more, or other faults",
    "conditions": "it waits for a milestone that none of {:,} runs reached: check the spelling, or try more",
}
_NO_ACCIDENT = 10
"""An alternative that is due this many picks gets none by chance once in 22,000 campaigns."""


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
    expected_strikes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    struck: set[str] = field(default_factory=set)
    guarded: set[FailureSignature] = field(default_factory=set)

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
        for key, share in run.expected_strikes.items():
            self.expected_strikes[key] += share
        self.struck.update(entry.text for entry in run.ledger if entry.fault)
        self.guarded.update(run.guarded)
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
            # A condition may well say that a counter stays at 0.
            if not happened and (kind != "counters" or resembled(name, tuple(self.counters))):
                missed.setdefault(kind, []).append(name)
        for key, expected in self.expected_strikes.items():
            if expected >= _NO_ACCIDENT and key not in self.struck:
                missed.setdefault("alternatives", []).append(key)
        return missed

    def untested(self) -> list[Finding]:
        return [
            Finding(FailureSignature(RunOutcome.UNTESTED, name), detail.format(self.runs))
            for kind, detail in _UNTESTED.items()
            for name in self.never_reached().get(kind, ())
        ]


def caveats(never_reached: Mapping[str, Sequence[str]], warnings: Sequence[RunWarning]) -> Iterator[str]:
    """The lines that every kind of report has, about what its outcome does not say."""
    for kind, names in never_reached.items():
        yield from map(_NEVER[kind].format, names)
    for one in warnings:
        yield f"{one.name} (times: {one.times:,}, runs: {one.runs:,}, first seed: {one.first_seed})"
        yield from (f"  {line}" for line in (one.traceback or one.detail).splitlines())
