"""An owner's patterns, matched within an allowance of work.

RE2 decides every match. At worst it runs each instruction of a pattern on each byte, and that is what
it is paid. Short texts can afford it. Longer ones go through the sieve, and RE2 sees only what is left.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import re2

from ..core import limits
from .normalization import Texts
from .syntax import WORD_EDGE, Character, Choice, Condition, Syntax, Tree, walk
from .work import TooCostly, Work

_NARROW = 8  # a pattern with a greater width is a wide one
_DEEPEST = 64  # the sieve recurses, so it leaves patterns that are nested deeper to RE2
_NEARBY = 256  # most matches are shorter than this many characters
_CALL, _INSTRUCTION = 8000, 20  # RE2's prices
_BEYOND_ASCII = re.compile(r"\\[pPDSW]|\[(?:\^|.*(?:\\x|[^ -~]))")  # classes that cost more to ask about
_WITHOUT_SIEVE = 2_000_000  # the most that is spent on giving RE2 everything
_EMPTY = Choice([[]])
_MANY_WORDS = 40  # with so many, it pays to look for them in a text's vocabulary first


def options(memory: int = 8 * limits.MIB, *, capture: bool = False) -> Any:
    chosen = re2.Options()
    chosen.log_errors, chosen.never_capture, chosen.max_mem = False, not capture, memory
    return chosen


def parse(pattern: str) -> Choice | None:
    """The tree of a pattern that RE2 accepts, or None if it is nested too deeply to be read."""
    try:
        return Syntax(pattern, Work()).tree
    except TooCostly:
        return None


def _suits_the_sieve(pattern: Choice) -> bool:
    """It recurses, and it reads whole characters where `\\C` takes a byte."""
    return all(
        depth < _DEEPEST and not (isinstance(node, Character) and node.source.endswith(r"[\C]"))
        for node, depth, _ in walk(pattern)
    )


def _width(pattern: Choice | None) -> int:
    """How many places a pattern has, beyond its literal text, once its counts are written out."""
    places = ((node, copies) for node, _, copies in walk(pattern or _EMPTY) if isinstance(node, Character))
    return sum(copies - (not node.wildcard) for node, copies in places)


def check_pattern(pattern: str) -> str:
    """The pattern as it will be used. Raises `ValueError` with the cause."""
    if not 0 < len(pattern) <= limits.PATTERN_LENGTH:
        raise ValueError(f"a pattern has 1 to {limits.PATTERN_LENGTH} characters")
    if "\b" in pattern:
        raise ValueError(r"between double quotes \b is a backspace: put the pattern in 'single quotes'")
    pattern = unicodedata.normalize("NFC", pattern)
    try:
        compiled = re2.compile(pattern, options())
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]  # the rest quotes the pattern
        raise ValueError(f"not an RE2 pattern ({cause}); RE2 has no look-around or backreferences") from None
    if (width := _width(parse(pattern))) > limits.PATTERN_WIDTH:
        raise ValueError(
            f"with its counts in {{…}} multiplied out, the pattern has {width} wildcards or repeats, "
            f"and at most {limits.PATTERN_WIDTH} are fast on any text: use * or + in place of a count"
        )
    if compiled.programsize > limits.PATTERN_INSTRUCTIONS:
        raise ValueError("the pattern is too complex: use smaller counts in {…}")
    return pattern


def _compile_set(made: Any, sources: Iterable[str]) -> Any:
    for source in sources:
        made.Add(source)
    try:
        made.Compile()
    except re2.error:
        raise ValueError("these patterns are too complex together: use fewer or simpler ones") from None
    return made


def _check_widths(widths: list[int]) -> None:
    for which, width, most in (
        ("these patterns", sum(widths), limits.PATTERNS_WIDTH),
        ("the wide patterns", sum(each for each in widths if each > _NARROW), limits.WIDE_PATTERNS_WIDTH),
    ):
        if width > most:
            raise ValueError(
                f"together {which} have more than {most} wildcards or repeats: "
                "use * or + in place of counts in {…}"
            )


def _in_a_word(node: Tree) -> bool:
    return node.written.isalnum() if isinstance(node, Character) else node == Condition(WORD_EDGE)


def _words(pattern: Choice) -> list[list[Tree]]:
    """Words, or parts of words, of which every match holds at least one. An empty one is found anywhere."""
    words: list[list[Tree]] = []
    for branch in pattern.options:
        runs = [[list(run)] for within, run in groupby(branch, _in_a_word) if within]
        choices = [*runs, *(_words(item) for item in branch if isinstance(item, Choice))]
        words += max(choices, key=lambda choice: min(map(len, choice)), default=[[]])
    return words


class _Classes:
    """Asks RE2 which characters belong to each class of some patterns."""

    def __init__(self, patterns: Iterable[Choice]) -> None:
        used = {node for tree in patterns for node, _, _ in walk(tree) if isinstance(node, Character)}
        self._sources = sorted({node.key for node in used if len(node.key) > 1})
        wide = {node.key for node in used if node.wildcard and _BEYOND_ASCII.search(node.source)}
        self._set = _compile_set(re2.Set.FullMatchSet(options(64 * limits.MIB)), self._sources)
        self.ascii = self.members(map(chr, range(128)))
        self.price = 4000 + sum(300 if source in wide else 30 for source in self._sources)
        """Of asking about one character."""

    def members(self, characters: Iterable[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for character in characters:
            for index in self._set.Match(character.encode()) or ():
                found[self._sources[index]].append(character)
        return found


class Patterns:
    """A list of patterns."""

    def __init__(self, sources: Sequence[str] = (), *, limited: bool = True) -> None:
        self.sources, self.limited = tuple(sources), limited
        trees = list(map(parse, sources))
        if limited:
            _check_widths(list(map(_width, trees)))
        self._all = _compile_set(re2.Set.SearchSet(options()), sources)
        self._each = [re2.compile(source.encode(), options()) for source in sources]
        self._size = sum(compiled.programsize for compiled in self._each)
        self._trees = [tree if tree and _suits_the_sieve(tree) else None for tree in trees]
        self._classes = _Classes(filter(None, self._trees))
        words = [_words(tree or _EMPTY) for tree in self._trees]
        many = limited and sum(len(each) for each in words if all(each)) >= _MANY_WORDS
        self._words = [Choice(each) if many and all(each) else None for each in words]

    def __bool__(self) -> bool:
        return bool(self.sources)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patterns) and self.sources == other.sources

    def __hash__(self) -> int:
        return hash(self.sources)

    def __repr__(self) -> str:
        return f"<{len(self.sources)} patterns>"  # a pattern may itself be the secret

    def matching(self, texts: Texts) -> Iterator[int]:
        """The index of each pattern that matches any of `texts`, in order. Raises `TooCostly`."""
        if not self.sources:
            return
        price = len(texts.all) * (_CALL + _INSTRUCTION * self._size) + texts.size * _INSTRUCTION * self._size
        if price <= _WITHOUT_SIEVE:
            texts.work.spend(price)
            yield from sorted({index for text in texts.all for index in self._all.Match(text.encode()) or ()})
            return
        texts.work.spend(len(texts.foreign) * self._classes.price)
        plain, foreign = self._classes.ascii, self._classes.members(texts.foreign)

        def members(source: str) -> Collection[str]:
            return source if len(source) == 1 else [*plain.get(source, ()), *foreign.get(source, ())]

        for index, (compiled, tree) in enumerate(zip(self._each, self._trees, strict=True)):
            if (words := self._words[index]) and not texts.vocabulary.ends(words, members):
                continue
            if tree is None:
                places: Iterable[tuple[str, int]] = ((text, len(text)) for text in texts.all)
            else:
                places = texts.first_in_each(texts.sieve.ends(tree, members))
            if any(_confirmed(compiled, text, end, texts) for text, end in places):
                yield index


def _confirmed(compiled: Any, text: str, end: int, texts: Texts) -> bool:
    """Whether a pattern matches `text`. It probably does just before `end`, so that is tried first."""

    def search(start: int, stop: int) -> bool:
        # The character on each side is there for anchors to see, and is not searched.
        before, within = text[max(0, start - 1) : start].encode(), text[start:stop].encode()
        texts.work.spend(_CALL + (len(within) + 1) * _INSTRUCTION * compiled.programsize)
        whole = before + within + text[stop : stop + 1].encode()
        return compiled.search(whole, len(before), len(before) + len(within)) is not None

    if len(text) > _NEARBY and any(search(max(0, end - size), end) for size in (_NEARBY // 8, _NEARBY)):
        return True
    return search(0, len(text))
