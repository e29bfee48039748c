"""From the text of a pattern, an owner's or a schema's, to a tree whose leaves each stand for one character.

It is read as RE2 does, or as ECMA-262 does in Unicode mode. The second also takes what only RE2 has, such as
`(?i)` and `\\pL`, since Pydantic passes those on. Members must agree on what a schema costs, so the work
that is spent here is part of the protocol.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from .work import TooCostly, Work

DEEPEST = 128

# What may hold at a place between two characters. Each look-around of a pattern takes the next free bit.
START, END, LINE_START, LINE_END, WORD_EDGE, FIRST_LOOK = (1 << bit for bit in range(6))


class Unusable(Exception):
    """A pattern or schema is wrong, or asks for something that is not supported."""


class Character(Struct, frozen=True):
    source: str
    """In RE2, which alone says what a class or an escape matches."""
    written: str = ""
    """The character, if it stands for itself."""
    wildcard: bool = False

    @property
    def key(self) -> str:
        """The character if nothing else matches, or else the source."""
        exact = self.written and (self.source[0] == "[" or unicodedata.category(self.written) == "Lo")
        return self.written if exact else self.source


class Condition(Struct, frozen=True):
    bit: int
    holds: bool = True


class Repeat(Struct, frozen=True):
    body: "Tree"
    least: int
    most: int | None


class Choice(Struct, frozen=True):
    """Any one of several sequences."""

    options: "list[list[Tree]]"


Tree = Character | Condition | Repeat | Choice
Direction = Literal["ahead", "behind"]

_ESCAPE = r"""\\(?: [pPxu]\{[^}]{0,60}\} | [pP][A-Z] | x[0-9a-fA-F]{2} | c[a-zA-Z] | [0-7]{1,3}
                  | u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2} | u[0-9a-fA-F]{4} | . )"""
_TOKEN = re.compile(
    rf"""(?P<repeat> [*+?] | \{{ (?P<least>0|[1-9][0-9]{{0,8}}) (?P<most>,(?:0|[1-9][0-9]{{0,8}})?)? \}} ) \??
       | \(\? (?P<on>[imsU]*) (?:-(?P<off>[imsU]+))? (?P<scope>[:)])
       | \(\? (?P<look> <?[=!] )
       | (?P<group> \( (?:\?P?<[^>()]+>)? )
       | \\Q (?P<quoted>.*?) (?:\\E|\Z)
       | {_ESCAPE} | .""",
    re.VERBOSE | re.DOTALL,
)
_CLASS_TOKEN = re.compile(rf"\[:\^?[a-z]{{4,6}}:\] | {_ESCAPE} | .", re.VERBOSE | re.DOTALL)
_WILDCARD = re.compile(r"[.[]|\\[CdDsSwWpP]")
_SEVERAL = re.compile(r"\[:|\\[dDsSwWpP]")  # in a class, what cannot begin a range
_COUNTS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CONDITIONS = {
    "^": Condition(START),
    "$": Condition(END),
    r"\A": Condition(START),
    r"\z": Condition(END),
    r"\b": Condition(WORD_EDGE),
    r"\B": Condition(WORD_EDGE, holds=False),
}
_ANY, _NONE = r"[\x00-\x{10ffff}]", r"[^\x00-\x{10ffff}]"
_SPACE = r"\t-\r \xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}"
_NOT_SPACE = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}"
    r"\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}"
)
_CATEGORIES = dict(
    pair.split("=")
    for pair in """Letter=L Uppercase_Letter=Lu Lowercase_Letter=Ll Titlecase_Letter=Lt Modifier_Letter=Lm
    Other_Letter=Lo Mark=M Combining_Mark=M Nonspacing_Mark=Mn Spacing_Mark=Mc Enclosing_Mark=Me Number=N
    Decimal_Number=Nd digit=Nd Letter_Number=Nl Other_Number=No Punctuation=P punct=P Connector_Punctuation=Pc
    Dash_Punctuation=Pd Open_Punctuation=Ps Close_Punctuation=Pe Initial_Punctuation=Pi Final_Punctuation=Pf
    Other_Punctuation=Po Symbol=S Math_Symbol=Sm Currency_Symbol=Sc Modifier_Symbol=Sk Other_Symbol=So
    Separator=Z Space_Separator=Zs Line_Separator=Zl Paragraph_Separator=Zp Other=C Control=Cc cntrl=Cc
    Format=Cf Surrogate=Cs Private_Use=Co""".split()  # noqa: SIM905
)


class Syntax:
    """Parses one pattern. Raises `Unusable` with the cause."""

    def __init__(self, source: str, work: Work, *, ecma: bool = False) -> None:
        self._source, self._ecma, self._work = source, ecma, work
        self._at = 0
        self.conditions = 0
        """The bits of all that the pattern asks about."""
        self.looks: list[tuple[int, Direction, Tree]] = []
        """Each look-around with its bit, after any that it holds."""
        self.tree = self._choice(frozenset(), 0)

    def _next(self, tokens: re.Pattern[str]) -> re.Match[str] | None:
        self._work.spend(3)
        if token := tokens.match(self._source, self._at):
            self._at = token.end()
        return token

    def _choice(self, flags: frozenset[str], depth: int) -> Choice:
        if depth > DEEPEST:
            raise TooCostly
        options: list[list[Tree]] = [[]]
        repeated = False
        while (token := self._next(_TOKEN)) and token[0] != ")":
            items = options[-1]
            if token["repeat"]:
                if not items or repeated:
                    raise Unusable(f"{token[0]} has nothing to repeat")
                items[-1] = Repeat(items[-1], *_counts(token))
            elif token["scope"]:
                changed = flags.union(token["on"]).difference(token["off"] or "")
                if token["scope"] == ":":
                    items.append(self._choice(changed, depth + 1))
                else:
                    flags = changed
            elif look := token["look"]:
                body = self._choice(flags, depth + 1)
                bit = FIRST_LOOK << len(self.looks)
                self.looks.append((bit, "behind" if look[0] == "<" else "ahead", body))
                items.append(self._condition(Condition(bit, look[-1] == "=")))
            elif token["group"]:
                items.append(self._choice(flags, depth + 1))
            elif token["quoted"] is not None:
                self._work.spend(3 * len(token["quoted"]))
                items += (_character(_literal(ord(one)), flags, one) for one in token["quoted"])
            elif token[0] == "|":
                options.append([])
            elif token[0] in "^$" and "m" in flags:
                items.append(self._condition(Condition(LINE_START if token[0] == "^" else LINE_END)))
            elif token[0] in _CONDITIONS:
                items.append(self._condition(_CONDITIONS[token[0]]))
            else:
                source, wildcard = self._one_character(token[0], flags), bool(_WILDCARD.match(token[0]))
                written = token[0] if len(token[0]) == 1 and not wildcard else ""
                items.append(_character(source, flags, written, wildcard=wildcard))
            repeated = bool(token["repeat"])
        if (token is None) != (depth == 0):
            raise Unusable("its parentheses do not pair")
        return Choice(options)

    def _condition(self, condition: Condition) -> Condition:
        self.conditions |= condition.bit
        return condition

    def _one_character(self, token: str, flags: frozenset[str]) -> str:
        if token == "[":
            return self._class()
        if token == ".":
            breaks = r"\n" if not self._ecma else r"\n\r\x{2028}\x{2029}"
            return _ANY if "s" in flags else f"[^{breaks}]"
        if token == "\\":
            raise Unusable("it ends in a backslash")
        return f"[{self._escape(token) if len(token) > 1 else _literal(ord(token))}]"

    def _class(self) -> str:
        inside, may_range, in_range = "", False, False
        while token := self._next(_CLASS_TOKEN):
            if in_range and token[0].startswith("[:") and not self._ecma:  # RE2 ends the range at the bracket
                inside, self._at, may_range, in_range = inside + "[", token.start() + 1, False, False
                continue
            dash = may_range and token[0] == "-"
            may_range = not (dash or in_range or _SEVERAL.match(token[0]) or (not inside and token[0] == "^"))
            in_range = dash
            if token[0] == "]" and inside not in ("", "^"):
                return f"[{inside}]"
            if token[0] == "]" and self._ecma:  # to RE2, a bracket that comes first is a member
                return _ANY if inside else _NONE
            inside += self._escape(token[0]) if token[0][0] == "\\" else token[0]
        raise Unusable("a [ is not closed")

    def _escape(self, token: str) -> str:
        """An escape as RE2 spells it between brackets. RE2 refuses those that neither knows."""
        letter, rest = token[1:2], token[2:].strip("{}")
        if letter in ("p", "P") and rest and not self._ecma:
            return rf"\{letter}{{{rest}}}"
        if not self._ecma or not letter:
            return token
        if letter in "123456789k":
            raise Unusable(f"backreferences such as {token} are not supported")
        if letter in "pP":
            name = re.sub(r"^(General_Category|gc|Script|sc)=", "", rest)
            return rf"\{letter}{{{_CATEGORIES.get(name, name)}}}"
        if letter == "u" and token[6:8] == r"\u":
            return _literal(ord(bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")))
        if letter == "u":
            return rf"\x{{{rest}}}" if rest else token
        if letter == "c" and rest:
            return _literal(ord(rest) % 32)
        if not letter.isascii():
            return _literal(ord(letter))
        return {"s": _SPACE, "S": _NOT_SPACE, "b": r"\x08"}.get(letter, token)


def _counts(token: re.Match[str]) -> tuple[int, int | None]:
    if token["least"] is None:
        return _COUNTS[token["repeat"]]
    least, most = int(token["least"]), token["most"] or f",{token['least']}"
    if most != "," and int(most[1:]) < least:
        raise Unusable(f"the counts of {token['repeat']} are out of order")
    return least, None if most == "," else int(most[1:])


def _literal(code: int) -> str:
    return rf"\x{{{code:x}}}"


def _character(source: str, flags: frozenset[str], written: str, *, wildcard: bool = False) -> Character:
    return Character(f"(?i){source}" if "i" in flags else source, written, wildcard)


def walk(root: Tree) -> Iterator[tuple[Tree, int, int]]:
    """Each node, how deep it lies, and how many copies of it there are once counts are written out."""
    todo = [(root, 0, 1)]
    while todo:
        node, depth, copies = todo.pop()
        yield node, depth, copies
        if isinstance(node, Repeat):
            todo.append((node.body, depth + 1, copies * max(1, node.most or node.least)))
        elif isinstance(node, Choice):
            todo += ((item, depth + 1, copies) for option in node.options for item in option)
