"""The allowance for reading one post at one gate.

Work is counted, never timed, so a post always gets the same verdict. Whatever takes time is paid for
before it is done, at its worst-case price. A step is about a nanosecond.
"""

from ..core import limits


class TooCostly(Exception):
    """The post cannot be checked within the allowance, so the gate stops it."""


class Work:
    def __init__(self) -> None:
        self.steps = 0

    def spend(self, steps: int) -> None:
        if self.steps + steps > limits.GATE_STEPS:
            raise TooCostly
        self.steps += steps
