"""Whose proposal to answer, so that no author starves and members seldom split.

In round 0 authors queue in the order that their proposals arrived. The Router gives every member
the same order, so all keep the same line without saying a word about it. When that fails, so does
the round; later rounds then rotate through everyone who has proposed at this height.

None of this is stored, and none of it matters to safety.
"""

from collections.abc import Collection, Iterable

from ..core import limits
from .members import quorum


class Turns:
    def __init__(self, names: tuple[str, ...], height: int) -> None:
        self._names = names
        self._height = height
        self._line: dict[str, None] = {}
        self._rivals: set[str] = set()
        self._served = dict.fromkeys(names, height - 1)
        self._missed = dict.fromkeys(names, 0)

    def saw(self, proposer: str, height: int) -> None:
        """Note a proposal for this height or an earlier one. A late one still shows who is waiting."""
        if height > self._served[proposer]:
            self._line.setdefault(proposer)
        if height == self._height:
            self._rivals.add(proposer)

    def preferred(self, round: int) -> str | None:
        return next(iter(self._line), None) if round == 0 else self._first(self._rivals, round)

    def after(self, author: str) -> str | None:
        """Who is first in line once `author` has been served."""
        return next((name for name in self._line if name != author), None)

    def next_round_of(self, name: str, height: int, least: int) -> int:
        """The first round, from `least` on, in which the rotation prefers `name` to everyone."""
        return least + (self._names.index(name) - height - least) % len(self._names)

    def must_wait(self, author: str) -> bool:
        """Whether `author` already has a place in the line, and it is not the first."""
        return author in self._line and author != self.preferred(0)

    def choose(self, proposers: Collection[str], round: int, grace_is_over: bool) -> str | None:
        """Which of `proposers`, in order of arrival, to answer now."""
        if (preferred := self.preferred(round)) in proposers:
            return preferred
        if not grace_is_over:
            return None
        return next(iter(proposers), None) if round == 0 else self._first(proposers, round)

    def grace(self, round: int) -> float:
        """How long to wait for the preferred proposer. It grows each time that it was too short."""
        doublings = round - 1 if round else self._missed.get(self.preferred(0) or "", 0)
        base = limits.GRACE + limits.DELAY_PER_MEMBER * len(self._names) / 2
        return min(base * 2.0 ** min(doublings, 8), limits.GRACE_MAX)

    def grace_ran_out(self, round: int) -> None:
        """A height at which every post is refused never ends, so a rival that has no more must be let go.

        Its next proposal brings it back.
        """
        if round > len(self._names):
            self._rivals.discard(self.preferred(round) or "")

    def committed(self, author: str, round: int, grace_ran_out: bool) -> None:
        absent = self.preferred(0)
        everyone = quorum(len(self._names)) == len(self._names)
        if round > 0 and not everyone:
            self._line.clear()  # the members' lines may differ, so all start again
        elif grace_ran_out and absent is not None:
            del self._line[absent]
            self._missed[absent] += 1
        self._line.pop(author, None)
        if everyone:  # leaders do not hear their own proposals back, so only a rotation is common to all
            start = self._names.index(author)
            rotated = self._names[start:] + self._names[:start]
            self._line = {name: None for name in rotated if name in self._line}
        self._served[author], self._missed[author] = self._height, 0
        self._rivals.clear()
        self._height += 1

    def _first(self, names: Iterable[str], round: int) -> str | None:
        start, n = self._height + round, len(self._names)
        return min(names, key=lambda name: (self._names.index(name) - start) % n, default=None)
