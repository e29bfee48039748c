"""What a run did that another might not have, in terms that need no help from the model.

A *signal* is a kind of step: a counter going up, a task's step, the answer to a Choice Point, or a Node
answering one type of Event with certain types of Effect. A *state* is "this signal has now come n times
since that one last did". So a third election is new after runs with two, and so is a second with no
commit in between.
"""

from bisect import bisect_right
from collections.abc import Sequence

from sharness_protocol.core import node as n

from ..engine.conditions import Watcher
from ..engine.model import SystemModel

State = tuple[str, str, int]

LONGEST_STREAK = 8
_ROUTINE = 32
"""A signal that has come this often in one run makes no more states."""


def _shape(value: object) -> str:
    if isinstance(value, n.Send | n.Received):
        message = value.message
        tag = message[0] if type(message) is tuple and message else message
        if type(message) is dict:
            tag = message.get("type", message.get("kind"))
        named = isinstance(tag, str) and tag.isalpha()
        return f"{type(value).__name__} {tag if named else type(message).__name__}"
    return type(value).__name__


class Novelty(Watcher):
    """Follows one run. `others` are the signals that streaks are counted since."""

    def __init__(self, others: Sequence[str]) -> None:
        self.step = 0
        self.states: dict[State, int] = {}
        """Each with the number of decisions that it took to get there."""
        self._others = ("", *others)
        self._times: dict[str, list[int]] = {}
        self._last: dict[str, int] = {}
        self._counters: dict[str, int] = {}

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if effects:
            self.signal(f"{_shape(event)}: {', '.join(sorted(set(map(_shape, effects))))}")

    def read_counters(self, model: SystemModel) -> None:
        if self._counters.items() != model.counters.items():
            for name, count in model.counters.items():
                if self._counters.get(name) != count:
                    self._counters[name] = count
                    self.signal(name)

    def signal(self, name: str) -> None:
        step, last, times = self.step, self._last, self._times.setdefault(name, [])
        if len(times) < _ROUTINE:
            times.append(step)
            for other in self._others:
                streak = len(times) - bisect_right(times, last.get(other, -1))
                if 0 < streak <= LONGEST_STREAK:
                    self.states.setdefault((name, other, streak), step)
        last[name] = step
