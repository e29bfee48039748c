"""Keeps peers from holding the actor, however much they send at once.

A post's allowance is its own, so its verdict never depends on the posts around it. Between messages,
records and posts, an endpoint that has done enough work rests, and the actor attends to everything else.
"""

from collections import deque

from ..core import limits
from ..core.io import Io, Then

TIMER = "gates"


class Pace:
    def __init__(self, io: Io) -> None:
        self._io = io
        self._steps = 0
        self._waiting: dict[object, deque[Then]] = {}

    @property
    def must_rest(self) -> bool:
        return self._steps > limits.GATE_STEPS_BEFORE_REST

    def count(self, steps: int) -> None:
        self._steps += steps
        if self.must_rest and not self._io.has_timer(TIMER):
            self._io.set_timer(TIMER, 0, self._rested)

    def after_rest(self, sender: object, then: Then) -> None:
        """Senders take turns, so one with costly posts in many conversations cannot starve another."""
        self._waiting.setdefault(sender, deque()).append(then)

    def give_turn(self) -> bool:
        """Let the next in line go on. False if nobody may."""
        if self.must_rest or not self._waiting:
            return False
        line = self._waiting.pop(sender := next(iter(self._waiting)))
        then = line.popleft()
        if line:
            self._waiting[sender] = line
        then()
        return True

    def _rested(self) -> None:
        self._steps = 0
