"""Who is faulty, and in which Steps it lied. A run only counts its lies, so `inspect` listens for each."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from sharness_protocol.core import node as n

from ..engine.conditions import Watcher
from ..engine.host import Host
from ..engine.mistakes import require_plain
from ..engine.model import SystemModel
from ..engine.scenario import Scenario
from ..engine.trace import Trace
from ..scenarios.faulty import TACTICS, FaultyMember
from ..scenarios.forgeries import FORGED
from ..scenarios.lying_router import LyingRouter
from .post_paths import Mark

_WORDS = {
    "faulty_equivocate": "backs two different records in one round",
    "faulty_withhold": "withholds a message, or its posts",
    "faulty_silence": "stays silent",
    "faulty_subsets": "tells only some members",
    "faulty_replay": "repeats an old message or post",
    "faulty_lie_in_rounds": "misstates its round, or what it has staged",
    "faulty_lie_in_catch_up": "misstates its history",
    "faulty_flood": "floods the others with junk",
    "faulty_first": "rushes in with an invented post",
    "faulty_refuse": "refuses a post for no reason",
    "faulty_forge": "forges a signature",
    "faulty_boast": "claims records that it will not hand over",
    "faulty_spoil": "spoils the round",
    "router_hid": "hides a message from a member",
    "router_shuffled": "holds a message back, to change the order",
}
_LIES = dict.fromkeys([*_WORDS, *(f"faulty_{t}" for t in TACTICS), *(f"forged_{kind}" for kind in FORGED)])
_HANDLER_ERROR = "handler_error"


def watching_lies(scenario: Scenario) -> Scenario:
    """The same Scenario, whose Traces also say who lied and where, and where a handler raised."""

    def setup(model: SystemModel) -> None:
        require_plain(scenario.setup, "the Scenario's setup")
        scenario.setup(model)
        if model.trace is not None:
            model.watchers.append(_Listener(model, model.trace))

    return replace(scenario, setup=setup)


class _Listener(Watcher):
    def __init__(self, model: SystemModel, trace: Trace) -> None:
        self._model, self._trace = model, trace
        for name in (*_LIES, _HANDLER_ERROR):
            model.on_count.setdefault(name, []).append(partial(self._counted, name))

    def _counted(self, name: str) -> None:
        if self._model.trace is not None:  # it is not, while the run's tasks are being reaped
            self._trace.counted.setdefault(len(self._trace.steps) - 1, []).append(name)

    def stepped(self, node: str, event: n.Event, effects: object) -> None:
        first = isinstance(event, n.Boot) and node not in self._trace.faulty
        host = self._model.processes.get(node)  # a Node that a real actor runs has no Host
        if first and isinstance(host, Host) and isinstance(host.node, FaultyMember | LyingRouter):
            self._trace.faulty.append(node)


def remarks(trace: Trace) -> Iterator[tuple[int, Mark]]:
    for index, names in trace.counted.items():
        for name in dict.fromkeys(names):
            if name == _HANDLER_ERROR:
                yield index, Mark("a handler raised an exception", "fault", agents=True)
            else:
                yield index, Mark(f"lie: {_WORDS.get(name) or name.replace('_', ' ')}", "lie")
