"""Repeating a run from its Decision Stream alone, and saying where a repeat went its own way."""

from msgspec.structs import replace

from ..engine.choosers import Replayer, diverged
from ..engine.outcomes import FailureSignature, RunOutcome
from ..engine.run import DecisionStream, DeterministicSimulation, simulate
from ..engine.scenario import Inputs, Scenario
from .artifact import ReplayArtifact


def repeat(
    scenario: Scenario, inputs: Inputs, decisions: DecisionStream, expected: FailureSignature | None
) -> DeterministicSimulation:
    """Trace a run that was made before. Unless it ends in the same place and way, it has diverged."""
    run = simulate(scenario, inputs, Replayer(decisions), trace=True)
    made, signature = len(run.decisions), run.finding.signature if run.finding else None
    if run.outcome is RunOutcome.DIVERGED or (made == len(decisions) and signature == expected):
        return run
    ending = f"{signature} ({run.finding.detail})" if run.finding else "verified"
    if made < len(decisions):
        return _diverged(run, made, f"recorded {decisions.keys[made]!r}, but the run had ended as {ending}")
    how = f"the run now ends after it as {ending}, not as {expected or 'verified'}"
    return _diverged(run, max(made - 1, 0), how)


def replay(scenario: Scenario, artifact: ReplayArtifact) -> DeterministicSimulation:
    """Repeat an artifact's run, with a Trace. Raises ArtifactError if the two are incompatible."""
    artifact.compatibility.require(scenario)
    run = repeat(scenario, artifact.inputs, artifact.stream(), artifact.failure_signature)
    again = ReplayArtifact.of(scenario, run)
    # A changed Event or Effect comes before, and so explains, any change in what is enabled.
    later = f"; then {run.finding.detail}" if run.finding and run.outcome is RunOutcome.DIVERGED else ""
    if again.boot != artifact.boot:
        return _diverged(
            run, 0, f"before it, the Nodes booted with other Events or Effects{later}{origin(run, -1)}"
        )
    for step, (now, then) in enumerate(zip(again.decisions, artifact.decisions, strict=False)):
        if now != then:
            return _diverged(
                run, step, f"{now.key!r} now has another time, Event or Effects{later}{origin(run, step)}"
            )
    if not later and again.trace_digest != artifact.trace_digest:
        return _diverged(run, len(run.decisions), "the recording ends here, with another trace digest")
    return run


def origin(run: DeterministicSimulation, step: int) -> str:
    """A line that names the user's code behind a step, or else the last that ran before it."""
    origins = run.trace.origins if run.trace else {}
    known = max((index for index in origins if index <= step), default=None)
    if known is None:
        return ""
    return f"\n  {'at' if known == step else 'after'} {origins[known]}"


def _diverged(run: DeterministicSimulation, step: int, how: str) -> DeterministicSimulation:
    traceback = run.finding.traceback if run.finding else ""
    return replace(run, finding=replace(diverged(step, how).finding, traceback=traceback))
