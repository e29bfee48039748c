"""An allowance of work: for one post at one gate, or for one judgement by a schema.

Work is counted, never timed, and no cache lessens the count, so a post always gets the same verdict.
Whatever takes time is paid for before it is done, at its worst-case price. At a gate a step is about a
nanosecond, and for a schema it is about what one simple keyword takes.
"""

from ..core import limits


class TooCostly(Exception):
    """The allowance has run out."""


class Work:
    __slots__ = ("_allowance", "left")

    def __init__(self, allowance: int | None = None) -> None:
        """By default, a gate's."""
        self.left = self._allowance = limits.GATE_STEPS if allowance is None else allowance

    @property
    def steps(self) -> int:
        """How many are spent."""
        return self._allowance - max(0, self.left)

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooCostly
