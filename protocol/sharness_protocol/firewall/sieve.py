"""Finds where a pattern may match in a long text, at a cost that can be counted.

RE2 takes from 2 ns to several µs a byte, depending on the text, and cannot be interrupted. The sieve
follows a pattern at every position at once: a set of positions is one integer, with a bit for each,
so matching a character is an AND and a shift. It may report too many places, and never too few.
"""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from string import ascii_letters, digits

from . import syntax
from .syntax import Character, Condition, Repeat, Tree
from .work import Work

SEPARATOR = "\0"
_FEW = 64  # a class with more members beyond ASCII is taken to match everything beyond ASCII
_ASCII = frozenset(map(chr, range(128)))
_ONE_FOR_A_QUESTION_MARK = bytes(ord("1" if code == ord("?") else "0") for code in range(256))

Members = Callable[[str], Collection[str]]
"""The characters that a `Character.key` matches, among ASCII and the others of the text."""


def _bit_planes(column: bytes) -> list[int]:
    """For each of a byte's bits, the positions that have it set: a transposition of 8 by 8 blocks."""
    rows = [int.from_bytes(column[offset::8], "little") for offset in range(8)]
    for distance, pattern in (1, b"\x55"), (2, b"\x33"), (4, b"\x0f"):
        mask = int.from_bytes(pattern * (len(column) // 8 + 1))
        for row in (row for row in range(8) if not row & distance):
            swapped = (rows[row] >> distance ^ rows[row + distance]) & mask
            rows[row + distance] ^= swapped
            rows[row] ^= swapped << distance
    return rows


class Sieve:
    """Several texts, end to end. `foreign` holds their characters beyond ASCII."""

    def __init__(self, texts: Collection[str], foreign: Collection[str], work: Work) -> None:
        self._work, self._alphabet = work, foreign
        size = sum(map(len, texts)) + len(texts)
        work.spend(20_000 + size * (12 if foreign else 6))
        self._text = text = SEPARATOR.join(texts) + SEPARATOR
        self._price = 400 + size // 28  # of one operation on a set of positions
        self._everywhere = (1 << size) - 1
        self._planes = _bit_planes(text.encode("ascii", "replace"))[:7]
        self._foreign = 0
        if foreign:
            marked = text.replace("?", " ").encode("ascii", "replace")
            self._foreign = int(marked.translate(_ONE_FOR_A_QUESTION_MARK)[::-1], 2)
        self._prefixes: dict[tuple[bool, int, int], int] = {}
        self._classes: dict[str, int] = {}
        self._gaps = self._where(SEPARATOR)
        # If a text holds the separator itself, matches are allowed to run on from one text to the next.
        self._inside = self._everywhere ^ (self._gaps if self._gaps.bit_count() == len(texts) else 0)

    def ends(self, pattern: Tree, members: Members) -> int:
        """The positions at which a match may end."""
        return self._after(pattern, self._everywhere, members)

    def _after(self, node: Tree, starts: int, members: Members) -> int:
        self._work.spend(self._price)
        if isinstance(node, Character):
            return (starts & self._class(node.key, members)) << 1
        if isinstance(node, Condition):
            return starts & self._edges[node.bit] if node.holds else starts
        if isinstance(node, Repeat):
            return self._repeated(node, starts, members)
        ends = 0
        for branch in node.options:
            self._work.spend(self._price)
            reached = starts
            for item in branch:
                if not (reached := self._after(item, reached, members)):
                    break
            ends |= reached
        return ends

    def _repeated(self, repeat: Repeat, reached: int, members: Members) -> int:
        item, more = repeat.body, None if repeat.most is None else repeat.most - repeat.least
        for _ in range(repeat.least):
            reached = reached and self._after(item, reached, members)
        if more is None and isinstance(item, Character):
            self._work.spend(2 * self._price)
            run = self._class(item.key, members)
            return ((reached & run) + run) ^ run | reached  # the carry travels to the end of each run
        fresh = reached
        while fresh and more != 0:
            self._work.spend(self._price)
            grown = reached | self._after(item, fresh, members)
            fresh, reached, more = grown ^ reached, grown, more and more - 1
        return reached

    @cached_property
    def _edges(self) -> dict[int, int]:
        self._work.spend(8 * self._price)
        word, lines = self._any_of(ascii_letters + digits + "_"), self._gaps | self._where("\n")
        return {
            syntax.START: self._gaps << 1 | 1,
            syntax.END: self._gaps,
            syntax.LINE_START: lines << 1 | 1,
            syntax.LINE_END: lines,
            syntax.WORD_EDGE: word ^ word << 1,
        }

    def _class(self, source: str, members: Members) -> int:
        if source not in self._classes:
            matched = members(source)
            self._work.spend(3000 + 100 * len(matched) + 4 * self._price)
            plain = _ASCII.intersection(matched)
            if len(plain) <= len(_ASCII) // 2:
                found = self._any_of(plain)
            else:
                found = self._everywhere ^ self._foreign ^ self._any_of(_ASCII - plain)
            others = [each for each in matched if each not in plain and each in self._alphabet]
            whole = len(others) > _FEW or len(others) == len(self._alphabet)
            self._classes[source] = (
                found | (self._foreign if whole else self._any_of(others))
            ) & self._inside
        return self._classes[source]

    def _any_of(self, characters: Iterable[str]) -> int:
        found = 0
        for character in characters:
            self._work.spend(self._price)
            found |= self._where(character)
        return found

    def _where(self, character: str) -> int:
        return self._starting(not character.isascii(), ord(character), 0)

    def _starting(self, foreign: bool, high_bits: int, left_out: int) -> int:
        """Where the characters are whose code, less its last `left_out` bits, is `high_bits`."""
        planes = self._foreign_planes if foreign else self._planes
        key = foreign, high_bits, left_out
        if key not in self._prefixes:
            self._work.spend(2 * self._price)
            if left_out == len(planes):
                self._prefixes[key] = self._foreign if foreign else self._everywhere ^ self._foreign
            else:
                wider = self._starting(foreign, high_bits >> 1, left_out + 1)
                ones = wider & planes[left_out]
                self._prefixes[key] = ones if high_bits & 1 else wider ^ ones
        return self._prefixes[key]

    @cached_property
    def _foreign_planes(self) -> list[int]:
        """Of the low 16 bits, which tell nearly all characters apart."""
        self._work.spend(40_000 + 18 * len(self._text))
        codes = self._text.encode("utf-32-le")
        return _bit_planes(codes[::4]) + _bit_planes(codes[1::4])
