"""Virtual Time, and the actions that are enabled now or scheduled for later."""

import heapq
from collections.abc import Callable
from itertools import count

VirtualTime = float
"""Seconds since the start of a run."""


class EnabledAction:
    """Something that the engine can do next. Its `key` says what, in words that other schedules share."""

    __slots__ = ("key", "lane")
    key: str
    lane: str
    """The Node or agent that it happens at."""
    waits_in_pause = True

    def run(self) -> None:
        raise NotImplementedError


class Call(EnabledAction):
    __slots__ = ("_function",)

    def __init__(self, key: str, lane: str, function: Callable[[], object]) -> None:
        self.key, self.lane, self._function = key, lane, function

    def run(self) -> None:
        self._function()


class Agenda:
    """Time stands still while anything is enabled, so every order of simultaneous actions can occur."""

    def __init__(self) -> None:
        self.now: VirtualTime = 0.0
        self.ready: list[EnabledAction] = []
        """Oldest first."""
        self._later: list[tuple[float, int, EnabledAction]] = []
        self._scheduled: dict[EnabledAction, int] = {}
        self._order = count()
        self.paused: dict[str, list[EnabledAction]] = {}
        """By lane: the actions that fell due during its Pause."""

    def __len__(self) -> int:
        return len(self.ready) + len(self._scheduled)

    def add(self, action: EnabledAction, due: VirtualTime) -> None:
        if due <= self.now:
            self.ready.append(action)
        else:
            self._scheduled[action] = order = next(self._order)
            heapq.heappush(self._later, (due, order, action))

    def remove(self, action: EnabledAction) -> None:
        if self._scheduled.pop(action, None) is None:
            for due in (self.ready, self.paused.get(action.lane, [])):
                if action in due:
                    due.remove(action)

    def hold_paused(self) -> None:
        for action in [a for a in self.ready if a.lane in self.paused and a.waits_in_pause]:
            self.ready.remove(action)
            self.paused[action.lane].append(action)

    def resume(self, lane: str) -> None:
        self.ready += self.paused.pop(lane, ())

    def next_due(self) -> VirtualTime:
        later = self._later
        while later and self._scheduled.get(later[0][2]) != later[0][1]:
            heapq.heappop(later)
        return later[0][0] if later else float("inf")

    def advance_to(self, time: VirtualTime) -> None:
        self.now = time
        while self.next_due() <= time:
            action = heapq.heappop(self._later)[2]
            del self._scheduled[action]
            self.ready.append(action)
