"""Makes one run of several actors' recordings, so that it can be inspected as a simulated one is."""

import heapq
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count

from sharness.runtime.recording_format import EndpointRecipe
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint.store import tables
from sharness_protocol.identity.cards import agent_id
from sharness_protocol.identity.keys import Keys

from ..bug_finding.artifact import ArtifactError
from ..checkers import stored_rows
from ..engine.outcomes import FailureSignature, Finding, RunOutcome, finding_for
from ..engine.run import DecisionStream, DeterministicSimulation
from ..engine.scenario import Inputs, Scenario
from ..engine.trace import Trace
from ..engine.world import LedgerEntry, Warned
from ..simulated_cluster import KEYS_OF, NAME_OF
from ..wiretap import CONVERSATION_KEYS, NETWORK_OF, describe
from .lives import Life, Replayed
from .matching import SERVICES, Matcher

RECORDED = Scenario("recording", lambda model: None, "What real actors did", describe=describe)


def _introduce(life: Life) -> None:
    """Let the wiretap open this agent's mail."""
    if isinstance(recipe := life.heading.recipe, EndpointRecipe):
        for keys in map(Keys, recipe.secrets):
            id = agent_id(keys.signing_key, keys.encryption_key, recipe.principal)
            NAME_OF[id], KEYS_OF[id], NETWORK_OF[id] = recipe.name, keys, recipe.registry_key


def _learn(rows: n.Rows | dict[bytes, bytes | None], network: bytes) -> None:
    for key, row in rows.items():
        if row and stored_rows.table(key) == "charter":
            charter = tables.CHARTER.decode(row)
            for card in charter.cards:
                NAME_OF[card.id], NETWORK_OF[card.id] = card.name, network
            if charter.key:
                CONVERSATION_KEYS[key[len(tables.LIVE) :][:32]] = charter.key


def _steps(life: Life) -> Iterator[tuple[float, Life, Replayed]]:
    latest = 0.0
    for step in life.replay():
        latest = max(latest, step.now)  # a clock that is set back must not reorder one actor's steps
        yield latest, life, step


def _key(actor: str, event: n.Event, source: str) -> str:
    match event:
        case n.Received():
            return f"deliver {source}>{actor}"
        case n.TimerFired(timer):
            return f"timer {actor} {timer}"
        case n.StorageCompleted():
            return f"storage {actor}"
    return f"{'restart' if isinstance(event, n.Boot) else type(event).__name__.lower()} {actor}"


def merge(lives: list[Life]) -> DeterministicSimulation:
    """Steps go by each machine's clock. A message is matched to its arrival by its bytes."""
    trace, decisions, counters = Trace(describe), DecisionStream(), Counter[str]()
    ledger, faults, ids = list[LedgerEntry](), list[int](), count()
    trace.lanes = sorted({life.heading.lane for life in lives}, key=lambda a: (a not in SERVICES, a))
    matcher = Matcher()
    writes: dict[tuple[str, int], n.Write] = {}
    booted: set[str] = set()
    for life in lives:
        _introduce(life)
    start = time = None
    for time, life, step in heapq.merge(*map(_steps, lives), key=lambda item: item[0]):
        actor, event, start = life.heading.lane, step.event, start or time
        if len(decisions) >= limits.INSPECT_PAGE_STEPS:
            raise ArtifactError(
                f"these hold over {limits.INSPECT_PAGE_STEPS:,} steps: inspect fewer, or use read_incident"
            )
        source, arrived = event.link if isinstance(event, n.Received) else "", None
        if isinstance(event, n.Received):
            if (arrived := matcher.received(life, event.link, event.message)) is not None:
                source, trace.transmissions[arrived].target = trace.transmissions[arrived].source, actor
        elif isinstance(event, n.LinkDown):
            matcher.closed(life, event.link)
        again = isinstance(event, n.Boot) and actor in booted
        booted.add(actor)
        trace.begin(time - start, key := _key(actor, event, source), actor, again)
        if again:
            faults.append(len(decisions))
            ledger.append(LedgerEntry(time - start, actor, key, True))
            trace.recorded(key)
        decisions.indices.append(0)
        decisions.keys.append(key)
        if arrived is not None:
            trace.arrived(arrived, True)
        network = getattr(life.heading.recipe, "registry_key", b"")
        if isinstance(event, n.StorageCompleted):
            _learn(event.rows, network)
            if write := writes.pop((actor, event.request), None):
                trace.stored(actor, write.changes)
        trace.stepped(actor, event, step.effects)
        if step.raised:
            ledger.append(
                LedgerEntry(time - start, actor, text := f"raised {type(step.raised).__name__}", False)
            )
            trace.recorded(text)
        for effect in step.effects:
            if isinstance(effect, n.Send):
                trace.sent(id := next(ids), actor, effect.link, effect.message)
                matcher.sent(id, life, effect.link, effect.message)
            elif isinstance(effect, n.Write):
                _learn(effect.changes, network)
                writes[actor, effect.id] = effect
            elif isinstance(effect, n.Note):
                counters[effect.name] += 1
    for sent in trace.transmissions.values():
        if sent.target not in trace.lanes:
            sent.target = "elsewhere"
    trace.lanes += ["elsewhere"] * any(sent.target == "elsewhere" for sent in trace.transmissions.values())
    seconds = (time or 0) - (start or 0)
    facts = {
        "recorded": f"from {datetime.fromtimestamp(start or 0, UTC):%Y-%m-%d %H:%M:%S} UTC"
        if start
        else "no step"
    }
    run = DeterministicSimulation(
        Inputs(0), _finding(lives), decisions, seconds, dict(counters), facts, ledger, [], trace, faults
    )
    run.warnings.extend(Warned(life.path.name, life.shortfall, "", 1) for life in lives if life.shortfall)
    return run


def _finding(lives: list[Life]) -> Finding | None:
    for life in lives:
        if life.divergence:
            return Finding(
                FailureSignature(RunOutcome.DIVERGED, "recording"), f"{life.path.name}: {life.divergence}"
            )
    return next((finding_for(life.crash) for life in lives if life.crash), None)
