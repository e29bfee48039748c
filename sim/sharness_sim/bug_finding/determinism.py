"""Finding out whether a run depends on more than its inputs and decisions, and on what."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from random import Random
from typing import Any

import msgspec
from msgspec.structs import replace

from ..engine.choosers import diverged
from ..engine.outcomes import Finding, RunOutcome
from ..engine.run import DeterministicSimulation
from ..engine.scenario import Scenario
from ..engine.trace import Step
from .replaying import origin, repeat
from .report import RunReport
from .totals import RunWarning

_ADVICE = "look for state that outlives a run, the order of a set, or anything read from outside"
_SHOWN = 200


def confirmed(scenario: Scenario, run: DeterministicSimulation) -> DeterministicSimulation:
    """The same run, traced. It has diverged unless two repeats agree with it and with each other."""
    expected = run.finding.signature if run.finding else None
    one = repeat(scenario, run.inputs, run.decisions, expected)
    with _other_addresses():
        other = repeat(scenario, run.inputs, run.decisions, expected)
    detail = _between_traces(one, other) or _between_ledgers(run, one) or _between_counters(one, other)
    for again in (one, other):
        if again.finding and again.outcome is RunOutcome.DIVERGED:
            detail = detail or again.finding.detail + origin(again, len(again.decisions))
    if not detail:
        return one
    detail = f"the model is not deterministic ({_ADVICE}): {detail}"
    if run.finding:  # which may be the cause: a replay never asks a Fault that was not picked
        detail = f"the first run ended in {expected}: {run.finding.detail}\nIf that is not why, {detail}"
    return replace(one, finding=replace(diverged(0, "").finding, detail=detail))


def confirm_in_new_process(report: RunReport) -> None:
    """Have this program replay the report's artifact. Only that shows an order that goes by a string's hash.

    It does nothing if the hash seed is fixed, or if the command did not come from the command line.
    """
    start = len(sys.orig_argv) - len(sys.argv) + 1
    fixed = os.environ.get("PYTHONHASHSEED", "random") not in ("random", "")
    if fixed or report.artifact is None or sys.orig_argv[start:] != sys.argv[1:]:
        return
    line = [sys.executable, *sys.orig_argv[1:start], "replay", os.path.abspath(report.artifact), "--json"]
    result = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True)
    try:
        # The program may have printed something of its own first.
        again = msgspec.json.decode(result.stdout[result.stdout.rfind(b"\n{") + 1 :], type=RunReport)
    except msgspec.DecodeError:
        detail = result.stderr.decode(errors="replace")[-2000:]
        name = "a new process could not replay the artifact"
        return report.warnings.append(RunWarning(name, detail, "", report.seed, runs=1, times=1))
    if again.outcome is RunOutcome.DIVERGED:
        detail = f"the model is not deterministic ({_ADVICE}): in a new process, {again.findings[0].detail}"
        report.findings.append(Finding(again.findings[0].signature, detail))
        if report.outcome is RunOutcome.VERIFIED:
            report.outcome, report.failure_signature = again.outcome, again.failure_signature


@contextmanager
def _other_addresses() -> Iterator[None]:
    """A repeat would put its objects where the last run's were, and so hide an order that goes by `id`."""
    blocks = [bytes(size) for size in range(2, 480, 16) for _ in range(64)]
    Random(0).shuffle(blocks)
    del blocks[::2]
    yield


def _between_traces(one: DeterministicSimulation, other: DeterministicSimulation) -> str:
    assert one.trace and other.trace
    steps = ([trace.boot, *trace.steps] for trace in (one.trace, other.trace))
    for first, second in zip(*steps, strict=False):  # if one is shorter, `repeat` has said why
        if first != second:
            where, *values = _difference("", msgspec.to_builtins(first), msgspec.to_builtins(second))
            return _told(one, first, where, *values)
        inside, inside_other = one.trace.insides.get(first.index), other.trace.insides.get(first.index)
        if inside != inside_other:
            return _told(one, first, *_difference("", inside, inside_other))
    return ""


def _between_counters(one: DeterministicSimulation, other: DeterministicSimulation) -> str:
    for name in one.counters | other.counters:
        if (first := one.counters.get(name, 0)) != (second := other.counters.get(name, 0)):
            return f"{name!r} is counted {first} times in one run, and {second} in the next"
    return ""


def _between_ledgers(untraced: DeterministicSimulation, traced: DeterministicSimulation) -> str:
    """State that is set up once, such as a cache, makes only the first run differ."""
    assert traced.trace
    steps = (step for step in (traced.trace.boot, *traced.trace.steps) for _ in step.entries)
    for step, first, second in zip(steps, untraced.ledger, traced.ledger, strict=False):
        if first.text != second.text:
            return _told(traced, step, "its ledger entry", first.text, second.text)
    return ""


def _difference(path: str, one: Any, other: Any) -> tuple[str, Any, Any]:
    """The innermost part in which two plain values first differ, named from its Event or Effect."""
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        if one.get("type") == other.get("type"):
            named = path if "." in path else one.get("type", "")
            for key in one:
                if one[key] != other[key]:
                    return _difference(f"{named}.{key}" if named else key, one[key], other[key])
    elif isinstance(one, list) and isinstance(other, list):
        for first, second in zip_longest(one, other, fillvalue="(nothing)"):
            if first != second:
                return _difference(path, first, second)
    return path, one, other


def _told(run: DeterministicSimulation, step: Step, what: str, one: object, other: object) -> str:
    first, second = repr(one), repr(other)
    same = next((at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), 0)
    start = max(0, same - _SHOWN // 2)
    place = f"decision {step.index}, {step.key!r}," if step.index >= 0 else "the boot"
    return (
        f"{place} differs in {what}\n  one run:  {first[start : start + _SHOWN]}"
        f"\n  the next: {second[start : start + _SHOWN]}{origin(run, step.index)}"
    )
