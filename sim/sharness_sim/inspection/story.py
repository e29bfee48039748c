"""What both views tell of a run: its rows, its Messages, and the periods that faults lasted."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from msgspec import Struct, field

from ..bug_finding.totals import Tally, caveats
from ..engine.model import LedgerEntry
from ..engine.outcomes import RunOutcome
from ..engine.run import WHILE_IDLE, DeterministicSimulation
from ..engine.trace import Step, Transmission
from .lies import remarks
from .post_paths import Mark, PostPaths
from .repeats import Fold, find_folds
from .wording import brief, gist, seconds, type_of

_KIND_OF_EVENT = {
    "Received": "message",
    "StorageCompleted": "storage",
    "TimerFired": "timer",
    "LinkUp": "connection",
    "LinkDown": "connection",
}
_KIND_OF_VERB = {"task": "task", "connect": "connection", "deliver": "message"}
_DURATION = re.compile(r" for [0-9.e+-]+s$")
_LOSSES = {
    "crash": "{subject} crashed, which closed the connection",
    "suspend": "{subject} went to sleep, which closed the connection",
    "partition": "a partition cut off {subject}",
    "disconnect": "the connection {subject} broke",
    "lose": "the network dropped it",
}


class Row(Struct):
    """A Step, with what it added to the ledger and what it did to Messages."""

    step: Step
    entries: list[LedgerEntry]
    sent: list[Transmission]
    arrived: list[Transmission]
    lost: list[Transmission]
    marks: list[Mark] = field(default_factory=list)

    @property
    def lied(self) -> bool:
        return any(mark.tone == "lie" for mark in self.marks)

    @property
    def taken(self) -> bool:
        """Whether something on a Link took the Message that was about to arrive."""
        return self.step.key.startswith("deliver ") and not (self.step.handled or self.arrived or self.lost)

    @property
    def fault(self) -> bool:
        return self.step.fault or any(entry.fault for entry in self.entries)

    @property
    def kind(self) -> str:
        if self.fault:
            return "fault"
        if self.arrived:
            return "message"
        event = type_of(self.step.handled[0].event) if self.step.handled else ""
        return _KIND_OF_EVENT.get(event) or _KIND_OF_VERB.get(self.step.key.partition(" ")[0], "other")

    @property
    def gist(self) -> list[str]:
        if self.taken:
            return ["a message is held back on its link"]
        return list(dict.fromkeys(phrase for handling in self.step.handled for phrase in gist(handling)))


class Period(Struct):
    """A lane was `down`, `partitioned`, or behind a `link` fault, from one Step to another or to the end."""

    kind: str
    lane: str
    start: int
    end: int | None = None


class Story:
    def __init__(self, run: DeterministicSimulation) -> None:
        if run.trace is None:
            raise ValueError("this run has no Trace to explain: simulate or replay it with trace=True")
        self.trace = trace = run.trace
        self.recorded = "recorded" in run.facts
        """Whether real actors did this. Then there is no seed, and no condition was checked."""
        self.outcome = run.outcome.value
        if self.recorded and not run.finding:
            self.outcome = "replays exactly"
        elif self.recorded and run.outcome is not RunOutcome.DIVERGED:
            self.outcome = "a Node crashed"
        self.duration = seconds(run.virtual_time) + ("" if self.recorded else " of virtual time")
        ledger = iter(run.ledger)
        self.rows = [
            Row(step, list(islice(ledger, len(step.entries))), [], [], [])
            for step in (trace.boot, *trace.steps)
        ]
        """The boot comes first, so Step `i` is at `i + 1`."""
        for transmission in trace.transmissions.values():
            self.rows[transmission.sent_in + 1].sent.append(transmission)
            for index in transmission.arrived_in:
                self.rows[index + 1].arrived.append(transmission)
            if transmission.lost_in is not None:
                self.rows[transmission.lost_in + 1].lost.append(transmission)
        # The other outcomes are about what did not happen, so no one Step is to blame.
        blamed = run.outcome in (RunOutcome.SAFETY_VIOLATION, RunOutcome.MODEL_ERROR)
        self.culprit = self.rows[-1] if blamed else None
        if self.recorded and blamed:  # other actors went on, so it need not be the last
            raised = (row for row in self.rows for entry in row.entries if entry.text.startswith("raised "))
            self.culprit = next(raised)
        tally = Tally.of(run)
        self.warnings = list(caveats(tally.never_reached(), list(tally.warnings.values())))
        nodes = {handling.node for row in self.rows for handling in row.step.handled}
        self.agents = set(trace.lanes) - nodes
        self.posts = PostPaths(trace, self.agents)
        self._mark()

    def _mark(self) -> None:
        for index, mark in [*self.posts.marks, *remarks(self.trace)]:
            self.rows[index + 1].marks.append(mark)
        for row in self.rows:
            if row.step.key.startswith("choose ") and row.step.lane in self.agents:
                row.marks.append(Mark(f"chose {row.step.key.split(' ', 2)[2]}", "choice", agents=True))

    def label(self, message: Transmission) -> str:
        """A label that is only the name of a type gains the fields, if they are short."""
        bare = message.label and type_of(message.message) == message.label
        return brief(message.message) if bare else message.label

    def why_missing(self, message: Transmission) -> str:
        """Why a Message was lost or never arrived. Empty if it was neither."""
        if message.lost_in is None:
            if message.arrived_in:
                return ""
            if self.recorded:
                return "no recording shows it arriving"
            if self._last_taken.get(f"deliver {message.source}>{message.target}", -1) > message.sent_in:
                return "it was held back on its link, and never let through"
            return "it was still on its way when the run ended"
        step = self.rows[message.lost_in + 1].step
        verb, _, subject = _DURATION.sub("", step.key.removesuffix(WHILE_IDLE)).partition(" ")
        if step.fault:
            return _LOSSES.get(verb, "the fault {verb} {subject} struck").format(verb=verb, subject=subject)
        for handling in step.handled:
            if any(type_of(effect) == "Close" for effect in handling.effects):
                return f"{handling.node} closed the connection"
        lasting = {
            period.kind
            for period in self.periods
            if period.start <= step.index <= (step.index if period.end is None else period.end)
            and period.lane in (message.target, message.source if period.kind == "partitioned" else None)
        }
        if "down" in lasting:
            return f"{message.target} was down"
        if "link" in lasting:
            return "a link fault dropped it"
        return "a partition lay between the two" if lasting else f"the step {step.key} dropped it"

    @cached_property
    def _last_taken(self) -> dict[str, int]:
        return {row.step.key: row.step.index for row in self.rows if row.taken}

    def agents_view(self) -> list[Row]:
        """What agents sent, got and chose, with the faults and the failure."""
        return [
            row
            for row in self.rows
            if row.entries or row.fault or row is self.culprit or any(mark.agents for mark in row.marks)
        ]

    def actor(self, row: Row) -> str:
        """The lane of the agent that a Step is about. An endpoint's step may be its agent's doing."""
        agent = f"{row.step.lane}-agent"
        return agent if agent in self.agents and not row.fault else row.step.lane

    def results(self, row: Row, *, agents: bool = False) -> list[str]:
        """What came of a Step, in words. With `agents`, only what an agent could have noticed."""
        marks = [mark.text for mark in row.marks if mark.agents or not agents]
        entries = [entry.text for entry in row.entries if agents or entry.text != row.step.key]
        return [*marks, *entries] if agents else [*self._traffic(row), *marks, *entries]

    def _traffic(self, row: Row) -> Iterator[str]:
        for message in row.arrived:
            yield f"got {self.label(message)}" + ("" if message.arrived_in[0] == row.step.index else " again")
        for message in row.lost:
            route = f"from {message.source} to {message.target}"
            yield f"lost {self.label(message)} {route}: {self.why_missing(message)}"
        yield from row.gist[row.kind == "timer" :]  # the key already names the Timer
        for message in row.sent:
            yield f"sent {self.label(message)} to {message.target}"

    def folds(self, rows: Sequence[Row], *, agents: bool = False) -> list[Fold]:
        """Where `rows` say the same again and again. A fault and the failure are never folded away."""
        return find_folds(
            [
                row.step.index
                if row.fault or row is self.culprit
                else (self.actor(row) if agents else row.step.key, *self.results(row, agents=agents))
                for row in rows
            ]
        )

    def lanes(self) -> list[str]:
        """In the order of the setup, except that `alice-agent` stands beside `alice`."""
        named = [*self.trace.lanes, *(row.step.lane for row in self.rows)]
        places = {name: place for place, name in enumerate(dict.fromkeys(filter(None, named)))}
        return sorted(places, key=lambda name: (places.get(name.rpartition("-")[0], places[name]), len(name)))

    @cached_property
    def periods(self) -> list[Period]:
        periods: list[Period] = []
        awaiting: dict[str, list[Period]] = {}
        for index, entry in self._fault_entries():
            for period in awaiting.pop(entry.text, ()):
                period.end = index
            verb, _, subject = _DURATION.sub("", entry.text).partition(" ")
            if verb == "crash":
                ending, begun = f"restart {subject}", [Period("down", subject, index)]
            elif verb == "partition":
                ending, begun = (
                    f"heal {subject}",
                    [Period("partitioned", n, index) for n in subject.split(",")],
                )
            elif verb == "link":
                ending, begun = f"end link {subject.partition(' ')[2]}", [Period("link", entry.lane, index)]
            else:
                continue
            awaiting.setdefault(ending, []).extend(begun)
            periods += begun
        return periods

    def _fault_entries(self) -> Iterator[tuple[int, LedgerEntry]]:
        return ((row.step.index, entry) for row in self.rows for entry in row.entries if entry.fault)
