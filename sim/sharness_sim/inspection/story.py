"""What both views tell of a run: its rows, its Messages, and the periods that faults lasted."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from msgspec import Struct

from ..bug_finding.totals import Tally, caveats
from ..engine.model import LedgerEntry
from ..engine.outcomes import RunOutcome
from ..engine.run import DeterministicSimulation
from ..engine.trace import Step, Transmission
from .wording import brief, gist, type_of

_KIND_OF_EVENT = {
    "Received": "message",
    "StorageCompleted": "storage",
    "TimerFired": "timer",
    "LinkUp": "connection",
    "LinkDown": "connection",
}
_KIND_OF_VERB = {"task": "task", "connect": "connection", "deliver": "message"}
_DURATION = re.compile(r" for [0-9.e+-]+s$")


class Row(Struct):
    """A Step, with what it added to the ledger and what it did to Messages."""

    step: Step
    entries: list[LedgerEntry]
    sent: list[Transmission]
    arrived: list[Transmission]
    lost: list[Transmission]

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
        tally = Tally.of(run)
        self.warnings = list(caveats(tally.never_reached(), list(tally.warnings.values())))

    @cached_property
    def labels(self) -> dict[int, str]:
        """By Transmission. A label that is only the name of a type gains the fields, if they are short."""
        labels = {}
        for row in self.rows:
            payloads, sent = defaultdict(list), defaultdict(list)
            for handling in row.step.handled:
                for effect in handling.effects:
                    if type_of(effect) == "Send":
                        payloads[handling.node, effect["link"]].append(effect["message"])
            for message in row.sent:
                sent[message.source, message.target].append(message)
                labels[message.id] = message.label
            for route, messages in sent.items():
                if len(messages) == len(payloads[route]):  # a Send on a closed Link is no Transmission
                    for message, payload in zip(messages, payloads[route], strict=True):
                        if message.label and type_of(payload) == message.label:
                            labels[message.id] = brief(payload)
        return labels

    def lanes(self) -> list[str]:
        """In the order of the setup, except that `alice-agent` stands beside `alice`."""
        named = [*self.trace.lanes, *(row.step.lane for row in self.rows)]
        places = {name: place for place, name in enumerate(dict.fromkeys(filter(None, named)))}
        return sorted(places, key=lambda name: (places.get(name.rpartition("-")[0], places[name]), len(name)))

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
