"""Finds the loops in a run, so that each is told once."""

from collections.abc import Hashable, Sequence

from msgspec import Struct

from sharness_protocol.core import limits

_FEWEST_TIMES = 3
_FEWEST_HIDDEN = 4


class Fold(Struct, frozen=True):
    """The items from `start` up to `again` are repeated, whole, from there up to `end`."""

    start: int
    again: int
    end: int

    def words(self, steps: Sequence[int]) -> str:
        """`steps` has the number of each item from `start` up to `end`."""
        length = self.again - self.start
        loop = f"steps {steps[0]} to {steps[length - 1]} repeat" if length > 1 else f"step {steps[0]} repeats"
        return f"{loop} {len(steps) // length - 1:,} more times, up to step {steps[-1]}"


def find_folds(items: Sequence[Hashable]) -> list[Fold]:
    """From the first item on, the loop that hides the most. Folds never overlap."""
    numbers: dict[Hashable, int] = {}
    same = [numbers.setdefault(item, len(numbers)) for item in items]
    folds, start = [], 0
    while start < len(same):
        loops = (
            _loop(same, start, again)
            for again in range(start + 1, min(start + limits.INSPECT_LOOP_STEPS + 1, len(same)))
            if same[again] == same[start]
        )
        if best := max(filter(None, loops), key=lambda fold: fold.end - fold.again, default=None):
            folds.append(best)
        start = best.end if best else start + 1
    return folds


def _loop(items: list[int], start: int, again: int) -> Fold | None:
    body, end = items[start:again], again
    while items[end : end + len(body)] == body:
        end += len(body)
    worth_it = end - start >= _FEWEST_TIMES * len(body) and end - again >= _FEWEST_HIDDEN
    return Fold(start, again, end) if worth_it else None
