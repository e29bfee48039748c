"""The structure of a valid RE2 pattern. What a class or an escape matches is left for RE2 to say."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

_NUMBER = r"(?:0|[1-9][0-9]{0,8})"
_NAMED_CLASS = r"\\[dDsSwW] | \\[pP](?:\{[^}]*\}|.)"
_MEMBER = rf"\[:\^?\w+:\] | {_NAMED_CLASS} | (?:\\.|.) (?:-(?:\\.|[^]]))?"
_TOKEN = re.compile(
    rf"""\(\?(?P<flags>[a-zA-Z-]*)\) | (?P<open> \( (?:\?(?P<inner>[a-zA-Z-]*): | \?P?<[^>]*>)? )
      | (?P<repeat> [*+?] | \{{ (?P<least>{_NUMBER}) (?:(?P<comma>,) (?P<most>{_NUMBER})?)? \}} ) \??
      | (?P<wildcard> \. | \\C | {_NAMED_CLASS} | \[\^?+ (?>{_MEMBER}) (?>(?!\])(?:{_MEMBER}))* \] )
      | \\Q(?P<quoted>.*?)(?:\\E|\Z) | \\x\{{\w+\}} | \\x.. | \\[0-7]{{1,3}} | \\. | .""",
    re.VERBOSE | re.DOTALL,
)
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class Character(Struct, frozen=True):
    source: str
    """The character itself if nothing else matches, or else a longer RE2 pattern."""
    wildcard: bool = False
    letter: bool = False
    """Whether it is one letter or digit, perhaps in either case."""


class Edge(Struct, frozen=True):
    """Matches between characters."""

    kind: Literal["start", "end", "line start", "line end", "word", "anywhere"]


class Repeat(Struct, frozen=True):
    item: "Node"
    least: int
    most: int | None


class Group(Struct):
    flags: frozenset[str]
    branches: list[list["Node"]] = field(default_factory=lambda: [[]])


Node = Character | Edge | Repeat | Group

_EDGES = {r"\A": Edge("start"), r"\z": Edge("end"), r"\b": Edge("word"), r"\B": Edge("anywhere")}


def parse(pattern: str) -> Group:
    groups = [Group(frozenset())]
    for token in _TOKEN.finditer(pattern):
        group, text = groups[-1], token[0]
        branch, flags = group.branches[-1], group.flags
        if token["flags"] is not None:
            group.flags = _changed(flags, token["flags"])
        elif token["open"]:
            groups.append(Group(_changed(flags, token["inner"] or "")))
            branch.append(groups[-1])
        elif text == ")":
            groups.pop()
        elif text == "|":
            group.branches.append([])
        elif token["repeat"]:
            branch.append(Repeat(branch.pop(), *_counts(token)))
        elif text == "^":
            branch.append(Edge("line start" if "m" in flags else "start"))
        elif text == "$":
            branch.append(Edge("line end" if "m" in flags else "end"))
        elif text in _EDGES:
            branch.append(_EDGES[text])
        elif text == r"\C":  # one byte, which is all of a character or part of one
            branch.append(Repeat(Character("(?s:.)", wildcard=True), 0, 1))
        elif token["quoted"] is not None:
            branch += (_literal(character, flags) for character in token["quoted"])
        elif len(text) == 1 and not token["wildcard"]:
            branch.append(_literal(text, flags))
        else:
            branch.append(Character(f"(?{''.join(sorted(flags))}:{text})", bool(token["wildcard"])))
    return groups[0]


def _changed(flags: frozenset[str], change: str) -> frozenset[str]:
    on, _, off = change.partition("-")
    return flags.union(on).difference(off)


def _counts(token: re.Match[str]) -> tuple[int, int | None]:
    if token["least"] is None:
        return _COUNTS[token["repeat"]]
    least = int(token["least"])
    return least, int(token["most"]) if token["most"] else None if token["comma"] else least


def _literal(character: str, flags: frozenset[str]) -> Character:
    caseless = "i" not in flags or unicodedata.category(character) == "Lo"
    source = character if caseless else rf"(?i:\x{{{ord(character):x}}})"
    return Character(source, letter=character.isalnum())


def walk(root: Node) -> Iterator[tuple[Node, int, int]]:
    """Each node, how deep it lies, and how many copies of it there are once counts are written out."""
    todo = [(root, 0, 1)]
    while todo:
        node, depth, copies = todo.pop()
        yield node, depth, copies
        if isinstance(node, Repeat):
            todo.append((node.item, depth + 1, copies * max(1, node.most or node.least)))
        elif isinstance(node, Group):
            todo += ((item, depth + 1, copies) for branch in node.branches for item in branch)
