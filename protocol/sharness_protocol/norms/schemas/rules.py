"""The two sets of rules by which a schema is judged, and the count of work that bounds both."""

from typing import Any, Final, Literal

Schema = dict[str, Any]

Rules = Literal[1, 2]
FIRST: Final = 1
"""The first release's rules, faults and all: its members still judge by them, and its histories too."""
STANDARD: Final = 2
"""JSON Schema as its drafts define it."""


class Unusable(Exception):
    """The schema is wrong, or asks for something that is not supported."""


class TooCostly(Exception):
    pass


class Work:
    """Work is counted and never timed, and no cache lessens the count, so that all members stop alike.

    A unit is about what one simple keyword takes. Whatever takes longer spends more, before it starts.
    """

    __slots__ = ("left",)

    def __init__(self, units: int) -> None:
        self.left = units

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise TooCostly
