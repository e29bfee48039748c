"""Keeps the gates from holding the actor, however many posts arrive at once.

A post's allowance is its own, so its verdict never depends on the posts around it. Between posts,
gates that have done enough work rest, and the actor attends to everything else.
"""

from collections import deque

from ..core import limits
from ..core.io import Io, Then
from .work import Work

_TIMER = "gates"


class Pace:
    def __init__(self, io: Io) -> None:
        self._io = io
        self._steps = 0
        self._waiting: deque[Then] = deque()

    @property
    def must_rest(self) -> bool:
        return self._steps > limits.GATE_STEPS_BEFORE_REST

    def count(self, work: Work) -> None:
        self._steps += work.steps
        if self.must_rest and not self._io.has_timer(_TIMER):
            self._io.set_timer(_TIMER, 0, self._rested)

    def after_rest(self, then: Then) -> None:
        """Those who wait take turns, so a conversation full of costly posts cannot starve another."""
        self._waiting.append(then)

    def _rested(self) -> None:
        self._steps = 0
        while self._waiting and not self.must_rest:
            self._waiting.popleft()()
