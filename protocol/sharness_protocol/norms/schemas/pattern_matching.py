"""A schema's patterns, matched in counted work.

RE2 is linear in the text, but what it spends can be neither counted nor foreseen. It compiles `\\pL` anew
for each place in `\\pL{1,64}`, and takes over a second on twenty times `a{0,1000}`. So here it only says
which classes a character is in. The rest is a Thompson automaton, whose sets of states are kept as they
are met.
"""

import re
from typing import Any

from ...firewall import syntax
from ...firewall.syntax import Character, Choice, Condition, Repeat, Syntax, Tree, Unusable
from ...firewall.work import TooCostly, Work
from .rules import FIRST, Rules

_NAMED_CLASS = re.compile(r"\\[pP]")
_RE2_INSTRUCTIONS = 50_000  # safely fewer than fit in the 1 MiB that the first release gives a pattern
_WORD = r"[\w]"
_NO_CHARACTER = 0  # the kind that follows the last one

# One state: (_TAKE, class, next), (_TEST, bit, holds, next), (_FORK, next, …) or (_DONE,).
State = tuple[int, ...]
_TAKE, _TEST, _FORK, _DONE = range(4)


def _re2_set() -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return re2.Set.FullMatchSet(options)


def _re2_accepts(patterns: Any, source: str) -> bool:
    """Adding a pattern to a Set parses it, and compiles nothing."""
    import re2

    try:
        patterns.Add(source)
    except re2.error:
        return False
    return True


def _parsing_cost(source: str) -> int:
    """At most. RE2 copies a table for each named class, and to ignore case it goes through each range."""
    if re.search(r"\(\?[msU]*i", source):
        return 20 + 800 * len(_NAMED_CLASS.findall(source)) + 100 * source.count("-") + len(source)
    return 20 + 80 * len(_NAMED_CLASS.findall(source)) + len(source) // 2


class _Alphabet(dict[str, int]):
    """Gives each character its kind. Characters of one kind are in the same classes."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._set, self._compiled = _re2_set(), False
        self._numbers: dict[str, int] = {}
        self._kinds: dict[frozenset[int], int] = {}
        self.classes: list[frozenset[int]] = [frozenset()]
        """For each kind, the numbers of its classes."""

    def number(self, source: str) -> int:
        """Of a class. All must be numbered before a character is looked up."""
        if source not in self._numbers:
            self._work.spend(_parsing_cost(source) + len(source) + 1600 * len(_NAMED_CLASS.findall(source)))
            if not _re2_accepts(self._set, source):
                raise Unusable(f"{source[:60]} is not a supported character or class")
            self._numbers[source] = len(self._numbers)
        return self._numbers[source]

    def __missing__(self, character: str) -> int:
        self._work.spend(6 + len(self._numbers) // 4)
        if not self._compiled:
            self._set.Compile()
            self._compiled = True
        classes = frozenset(self._set.Match(character.encode()) or ()) if self._numbers else frozenset()
        if classes not in self._kinds:
            self._kinds[classes] = len(self.classes)
            self.classes.append(classes)
        self[character] = self._kinds[classes]
        return self._kinds[classes]


class _Stage(dict[int, tuple["_Stage", bool]]):
    """The states reached at one place. By symbol: the next stage, and whether a match ends here."""

    __slots__ = ("states",)
    states: frozenset[int]


class _Automaton:
    """Reads symbols. A symbol is a character's kind, with the conditions that hold before it."""

    def __init__(self, tree: Tree, alphabet: _Alphabet, work: Work, shift: int, *, backwards: bool) -> None:
        self._alphabet, self._work, self._shift, self._backwards = alphabet, work, shift, backwards
        self._states: list[State] = [(_DONE,)]
        self._first = self._build(tree, 0, 0)
        self._stages: dict[frozenset[int], _Stage] = {}

    def _add(self, *state: int) -> int:
        self._states.append(state)
        return len(self._states) - 1

    def _build(self, tree: Tree, then: int, depth: int) -> int:
        """The state from which `tree` leads to the state `then`."""
        self._work.spend(2)
        if depth > syntax.DEEPEST:
            raise TooCostly
        if isinstance(tree, Character):
            return self._add(_TAKE, self._alphabet.number(tree.source), then)
        if isinstance(tree, Condition):
            return self._add(_TEST, tree.bit, tree.holds, then)
        if isinstance(tree, Choice):
            self._work.spend(len(tree.options))
            firsts = []
            for option in tree.options:
                first = then
                for item in option if self._backwards else reversed(option):
                    first = self._build(item, first, depth + 1)
                firsts.append(first)
            return firsts[0] if len(firsts) == 1 else self._add(_FORK, *firsts)
        first = then
        if tree.most == 0:
            self._build(tree.body, then, depth + 1)  # it is never reached, but must be as sound as the rest
        if tree.most is None:
            first = self._add()
            self._states[first] = (_FORK, self._build(tree.body, first, depth + 1), then)
        for _ in range(tree.least, tree.most or 0):
            first = self._add(_FORK, self._build(tree.body, first, depth + 1), then)
        for _ in range(tree.least):
            first = self._build(tree.body, first, depth + 1)
        return first

    def _stage(self, states: frozenset[int]) -> _Stage:
        if (stage := self._stages.get(states)) is None:
            stage = self._stages[states] = _Stage()
            stage.states = states
        return stage

    def _learn(self, stage: _Stage, symbol: int) -> tuple[_Stage, bool]:
        classes = self._alphabet.classes[symbol >> self._shift]
        waiting, seen, reached = [self._first, *stage.states], set(), set()
        for number in waiting:
            if number not in seen:
                seen.add(number)
                state = self._states[number]
                if state[0] == _TAKE:
                    if state[1] in classes:
                        reached.add(state[2])
                elif state[0] == _FORK:
                    waiting += state[1:]
                elif state[0] == _TEST and bool(symbol & state[1]) == state[2]:
                    waiting.append(state[3])
        self._work.spend(6 + len(waiting) * 2 // 3)
        stage[symbol] = self._stage(frozenset(reached)), 0 in seen
        return stage[symbol]

    def ends(self, kinds: list[int], conditions: list[int], *, once: bool = False) -> list[bool]:
        """For each place in a text, whether a match ends there. Read backwards, whether one starts there.

        With `once`, the list stops at the first match.
        """
        self._work.spend(2 + len(kinds) // 3)
        order = -1 if self._backwards else 1
        stage, shift, found = self._stage(frozenset()), self._shift, []
        for kind, holding in zip([*kinds[::order], _NO_CHARACTER], conditions[::order], strict=True):
            symbol = kind << shift | holding
            stage, done = stage.get(symbol) or self._learn(stage, symbol)
            found.append(done)
            if done and once:
                break
        return found[::order]


class Pattern:
    def __init__(self, source: str, rules: Rules, alphabet: _Alphabet, work: Work) -> None:
        self._rules, self._alphabet, self._work = rules, alphabet, work
        self.syntax = parsed = Syntax(source, work, ecma=rules != FIRST)
        shift = (syntax.FIRST_LOOK << len(parsed.looks)).bit_length()
        self._main = _Automaton(parsed.tree, alphabet, work, shift, backwards=False)
        self._looks = [
            (bit, _Automaton(body, alphabet, work, shift, backwards=direction == "ahead"))
            for bit, direction, body in parsed.looks
        ]
        self._word = alphabet.number(_WORD) if parsed.conditions & syntax.WORD_EDGE else None
        if rules == FIRST:
            work.spend(_parsing_cost(source))
            if not _re2_accepts(_re2_set(), source):
                raise Unusable("it is not valid RE2")

    def search(self, text: str) -> bool:
        self._work.spend(8 + len(text) // 16)
        kinds = list(map(self._alphabet.__getitem__, text))
        if self._main.ends(kinds, self._conditions(text, kinds), once=True)[-1]:
            return True
        # RE2 reads bytes, so it also finds `\B` in the middle of a character.
        inside = self._rules == FIRST and self._word is not None and not text.isascii()
        return inside and self._main.ends([], [0])[0]

    def _conditions(self, text: str, kinds: list[int]) -> list[int]:
        """The bits that hold at each place, from before the first character to after the last."""
        holding = [0] * (len(text) + 1)
        holding[0] |= syntax.START | syntax.LINE_START
        holding[-1] |= syntax.END | syntax.LINE_END
        if self.syntax.conditions & (syntax.LINE_START | syntax.LINE_END | syntax.WORD_EDGE):
            self._work.spend(len(text) // 2)
            in_word = False
            for place, kind in enumerate([*kinds, _NO_CHARACTER]):
                if in_word != (in_word := self._word in self._alphabet.classes[kind]):
                    holding[place] |= syntax.WORD_EDGE
                if text[place : place + 1] == "\n":
                    holding[place] |= syntax.LINE_END
                    holding[place + 1] |= syntax.LINE_START
        for bit, look in self._looks:
            self._work.spend(2 + len(text) // 6)
            holding = [old | bit * new for old, new in zip(holding, look.ends(kinds, holding), strict=True)]
        return holding

    def suits_re2(self) -> bool:
        """Whether RE2 would surely compile it in the memory that the first release allows."""
        return _instructions(self.syntax.tree) <= _RE2_INSTRUCTIONS


def _instructions(tree: Tree) -> int:
    if isinstance(tree, Character):
        return 10 + len(tree.source) + 1400 * len(_NAMED_CLASS.findall(tree.source))
    if isinstance(tree, Repeat):
        return (1 + _instructions(tree.body)) * max(1, tree.least, tree.most or 0)
    if isinstance(tree, Choice):
        return sum(1 + sum(map(_instructions, option)) for option in tree.options)
    return 1


class Patterns(dict[str, Pattern]):
    """By their source. All must be looked up once before any searches. Raises `Unusable`."""

    def __init__(self, rules: Rules, work: Work) -> None:
        self._rules, self._work = rules, work
        self._alphabet: _Alphabet | None = None

    def __missing__(self, source: str) -> Pattern:
        if self._alphabet is None:
            self._alphabet = _Alphabet(self._work)
        self._work.spend(30)
        try:
            self[source] = Pattern(source, self._rules, self._alphabet, self._work)
        except Unusable as cause:
            raise Unusable(f"the pattern {source[:60]!a} cannot be used: {cause}") from None
        return self[source]
