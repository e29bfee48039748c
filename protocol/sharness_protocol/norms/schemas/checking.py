"""Whether a value fits a schema that has been read.

The first rules count *steps* as well as work. Steps say little about cost, but a value that takes too many
does not fit, so they must come out exactly as they do in the first release. That is why those rules go on
after a fault wherever that release does.
"""

import json
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice, pairwise
from typing import Any

from msgspec import Struct

from ...core import limits
from ...firewall.work import TooCostly, Work
from ..equality import spelling, spellings
from .rules import FIRST, Rules

_DEEPEST = {1: 64, 2: 160}  # keywords within keywords, by the rules
_SHOWN = 120
_PER_ITEM = ("items", "contains", "propertyNames", "additionalProperties")
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
_TYPES |= {int: "number", float: "number"}


class TooManySteps(Exception):
    pass


class Fault(Struct, gc=False):
    """Most are dropped unseen, so it is put into words only when it is shown."""

    words: str
    value: Any
    setting: Any = None
    path: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        path = "".join(f"[{step}]" if type(step) is int else f".{step}" for step in self.path)
        return f"${path[:199]}: {self.words.format(_shown(self.value), _shown(self.setting))}"


def _shown(value: Any) -> str:
    """The start of a value, found without reading the rest."""

    def pieces(item: Any) -> Iterator[str]:
        if type(item) not in (list, dict):
            yield json.dumps(item[:_SHOWN] if type(item) is str else item, ensure_ascii=False)
            return
        opening, closing = "[]" if type(item) is list else "{}"
        yield opening
        for index, inner in enumerate(item):
            yield ", " if index else ""
            yield from pieces(inner)
            if type(item) is dict:
                yield from chain(": ", pieces(item[inner]))
        yield closing

    text = "".join(islice(chain.from_iterable(pieces(value)), _SHOWN + 1))
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"


class Keyword(Struct):
    apply: "Callable[[Check, Keyword, Any], Fault | None]"
    about: tuple[type, ...]
    """The types of value on which it bears."""
    name: str
    setting: Any
    prepared: Any
    steps: int
    per_item: bool

    @classmethod
    def of(cls, name: str, setting: Any, prepared: Any) -> "Keyword":
        steps = 1 + (len(setting) // 8 if type(setting) in (list, dict) else 0)
        return cls(*KEYWORDS[name], name, setting, prepared, steps, name in _PER_ITEM)


class Node(Struct):
    possible: bool
    """False for the schema `false`."""
    keywords: list[Keyword]


def identity(value: Any, work: Work) -> Hashable:
    """Equal for equal values. No tuple or float, since a peer could make those collide in a set."""
    if type(value) in (str, int) or value is None:
        return value  # type: ignore[no-any-return]
    if type(value) is float and value.is_integer() and -(2.0**63) <= value < 2.0**64:
        return int(value)
    spelled = spelling(value)
    work.spend(3 + len(spelled) // 3)
    return spelled


class Check:
    """One value against one schema. Raises `TooCostly` or `TooManySteps`."""

    __slots__ = ("depth", "first", "steps", "work")

    def __init__(self, rules: Rules, work: Work, *, agreed: bool = True) -> None:
        self.first, self.work = rules == FIRST, work
        self.steps, self.depth = limits.SCHEMA_STEPS if agreed else sys.maxsize, _DEEPEST[rules]

    def fault(self, node: Node, value: Any, *, brief: bool = False) -> Fault | None:
        """With `brief`, even the first rules stop at the first keyword that fails."""
        work = self.work
        work.left -= 1 + len(node.keywords)
        if work.left < 0:
            raise TooCostly
        if not node.keywords:
            return None if node.possible else Fault("{} is not allowed", value)
        if self.depth < 0:
            raise TooManySteps
        self.depth -= 1
        found, kind, first = None, type(value), self.first
        size = len(value) if first and kind in (list, dict, str) else 0
        for keyword in node.keywords:
            if first:
                self.steps -= keyword.steps
                if size:
                    self.steps -= size // 64 + size * keyword.per_item
                    self.steps -= size * size // 8 if keyword.name == "uniqueItems" else 0
                if self.steps < 0:
                    raise TooManySteps
            if kind in keyword.about and (fault := keyword.apply(self, keyword, value)) is not None:
                work.left -= 1
                found = found or fault
                if brief or not first:
                    break
        self.depth += 1
        return found

    def all(self, cases: Iterable[tuple[Node, Any, str | int | None]]) -> Fault | None:
        """The first fault among several values, each with its schema and its key or index."""
        found = None
        self.work.left -= 2
        for node, value, step in cases:
            if (fault := self.fault(node, value)) is not None and found is None:
                found = fault
                fault.path = fault.path if step is None else (step, *fault.path)
                if not self.first:
                    break
        return found


def _type(check: Check, keyword: Keyword, value: Any) -> Fault | None:
    name, allowed = _TYPES[type(value)], keyword.prepared
    if name in allowed or (name == "number" and "integer" in allowed and value % 1 == 0):
        return None
    return Fault("{} is not of type {}", value, keyword.setting)


def _enum(check: Check, keyword: Keyword, value: Any) -> Fault | None:
    if identity(value, check.work) in keyword.prepared:
        return None
    return Fault("{} is not one of {}" if keyword.name == "enum" else "{} is not {}", value, keyword.setting)


def _bound(holds: Callable[[Any, Any], bool], words: str, *, of_size: bool = False) -> Any:
    def apply(check: Check, keyword: Keyword, value: Any) -> Fault | None:
        fits = holds(len(value) if of_size else value, keyword.setting)
        return None if fits else Fault(words, value, keyword.setting)

    return apply


def _multiple_of(check: Check, keyword: Keyword, value: Any) -> Fault | None:
    unit = keyword.setting
    if type(unit) is int and (check.first or type(value) is int):
        fits = value % unit == 0
    elif not check.first:  # the numbers as they were written, so that 19.99 is 1999 hundredths
        (a, b), (c, d) = (Decimal(repr(number)).as_integer_ratio() for number in (value, unit))
        check.work.spend(7 + (a * b * c * d).bit_length() // 32)
        fits = a * d % (b * c) == 0
    elif abs(value / unit) != float("inf"):
        fits = (value / unit).is_integer()
    else:
        check.work.spend(60)
        fits = (Fraction(value) / Fraction(unit)).denominator == 1
    return None if fits else Fault("{} is not a multiple of {}", value, unit)


def _pattern(check: Check, keyword: Keyword, value: str) -> Fault | None:
    return None if keyword.prepared.search(value) else Fault("{} does not match {}", value, keyword.setting)


def _unique_items(check: Check, keyword: Keyword, value: list[Any]) -> Fault | None:
    if not keyword.setting:
        return None
    spelled = spellings(value)
    size = sum(map(len, spelled))
    check.work.spend(4 + len(value) + size // 3)
    unique = len(set(spelled)) == len(value)
    if check.first and not unique and set(map(type, value)) == {list}:
        # The first release sorts, and compares only neighbours. So [true] between [1] and [1] hides them.
        check.work.spend(size)
        with suppress(TypeError):
            order = sorted(range(len(value)), key=value.__getitem__)
            unique = all(spelled[one] != spelled[other] for one, other in pairwise(order))
    return None if unique else Fault("{} has an item twice", value)


def _prefix_items(check: Check, keyword: Keyword, value: list[Any]) -> Fault | None:
    return check.all(zip(keyword.prepared, value, range(len(value)), strict=False))


def _items(check: Check, keyword: Keyword, value: list[Any]) -> Fault | None:
    node, start = keyword.prepared
    if not node.possible:
        return Fault("{} has more than {} items", value, start) if len(value) > start else None
    if not node.keywords:
        return None
    return check.all((node, value[index], index) for index in range(start, len(value)))


def _contains(check: Check, keyword: Keyword, value: list[Any]) -> Fault | None:
    node, least, most = keyword.prepared
    count = 0
    for item in value:
        count += check.fault(node, item, brief=True) is None
        if most is not None and count > most:
            return Fault("{} has more than {} items that fit `contains`", value, most)
    return Fault("{} has fewer than {} items that fit `contains`", value, least) if count < least else None


def _properties(check: Check, keyword: Keyword, value: dict[str, Any]) -> Fault | None:
    check.work.spend(len(keyword.prepared) // 6)
    return check.all((node, value[key], key) for key, node in keyword.prepared.items() if key in value)


def _pattern_properties(check: Check, keyword: Keyword, value: dict[str, Any]) -> Fault | None:
    check.work.spend(len(keyword.prepared) // 2)
    pairs = keyword.prepared
    return check.all(
        (node, value[key], key) for pattern, node in pairs for key in value if pattern.search(key)
    )


def _additional_properties(check: Check, keyword: Keyword, value: dict[str, Any]) -> Fault | None:
    node, named, patterns = keyword.prepared
    check.work.spend(1 + len(value) // 6)
    others = [key for key in value if key not in named]
    for pattern in patterns:
        check.work.spend(1)
        others = [key for key in others if not pattern.search(key)]
    if others and not node.possible:
        return Fault("the property {} is not allowed", others[0])
    return check.all((node, value[key], key) for key in others) if node.keywords else None


def _property_names(check: Check, keyword: Keyword, value: dict[str, Any]) -> Fault | None:
    return check.all((keyword.prepared, key, None) for key in value)


def _missing(check: Check, names: list[str], value: dict[str, Any]) -> Fault | None:
    check.work.spend(len(names) // 6)
    for name in names:
        if name not in value:
            return Fault("{} is a required property", name)
    return None


def _dependencies(check: Check, keyword: Keyword, value: dict[str, Any]) -> Fault | None:
    """Each property that is present calls for either other properties, or a schema."""
    check.work.spend(1 + len(keyword.prepared))
    needs = [need for key, need in keyword.prepared.items() if key in value]
    names = [name for need in needs if type(need) is list for name in need]
    nodes = [need for need in needs if type(need) is not list]
    return _missing(check, names, value) or check.all((node, value, None) for node in nodes)


def _any_of(check: Check, keyword: Keyword, value: Any) -> Fault | None:
    nodes, deepest = iter(keyword.prepared), None
    for node in nodes:
        if (fault := check.fault(node, value)) is None:
            break
        if deepest is None or len(fault.path) > len(deepest.path):
            deepest = fault
    else:
        return deepest if deepest and deepest.path else Fault("{} fits none of {}", value, keyword.setting)
    if keyword.name == "oneOf" and sum(check.fault(node, value, brief=True) is None for node in nodes):
        return Fault("{} fits more than one of {}", value, keyword.setting)
    return None


def _not(check: Check, keyword: Keyword, value: Any) -> Fault | None:
    fits = check.fault(keyword.prepared, value, brief=True) is None
    return Fault("{} must not fit {}", value, keyword.setting) if fits else None


def _if(check: Check, keyword: Keyword, value: Any) -> Fault | None:
    condition, then, otherwise = keyword.prepared
    node = then if check.fault(condition, value, brief=True) is None else otherwise
    return None if node is None else check.fault(node, value)


_ANY, _NUMBER = tuple(_TYPES), (int, float)
KEYWORDS: dict[str, tuple[Callable[[Check, Keyword, Any], Fault | None], tuple[type, ...]]] = {
    "$ref": (lambda check, keyword, value: check.fault(keyword.prepared, value), _ANY),
    "allOf": (lambda check, keyword, value: check.all((one, value, None) for one in keyword.prepared), _ANY),
    "anyOf": (_any_of, _ANY),
    "oneOf": (_any_of, _ANY),
    "not": (_not, _ANY),
    "if": (_if, _ANY),
    "type": (_type, _ANY),
    "enum": (_enum, _ANY),
    "const": (_enum, _ANY),
    "format": (lambda check, keyword, value: None, ()),  # it checks nothing, but is a step
    "minimum": (_bound(operator.ge, "{} is less than the minimum of {}"), _NUMBER),
    "maximum": (_bound(operator.le, "{} is greater than the maximum of {}"), _NUMBER),
    "exclusiveMinimum": (_bound(operator.gt, "{} is not greater than {}"), _NUMBER),
    "exclusiveMaximum": (_bound(operator.lt, "{} is not less than {}"), _NUMBER),
    "multipleOf": (_multiple_of, _NUMBER),
    "minLength": (_bound(operator.ge, "{} is too short: the least is {}", of_size=True), (str,)),
    "maxLength": (_bound(operator.le, "{} is too long: the most is {}", of_size=True), (str,)),
    "pattern": (_pattern, (str,)),
    "minItems": (_bound(operator.ge, "{} has fewer than {} items", of_size=True), (list,)),
    "maxItems": (_bound(operator.le, "{} has more than {} items", of_size=True), (list,)),
    "uniqueItems": (_unique_items, (list,)),
    "prefixItems": (_prefix_items, (list,)),
    "items": (_items, (list,)),
    "additionalItems": (_items, (list,)),
    "contains": (_contains, (list,)),
    "minProperties": (_bound(operator.ge, "{} has fewer than {} properties", of_size=True), (dict,)),
    "maxProperties": (_bound(operator.le, "{} has more than {} properties", of_size=True), (dict,)),
    "required": (lambda check, keyword, value: _missing(check, keyword.setting, value), (dict,)),
    "properties": (_properties, (dict,)),
    "patternProperties": (_pattern_properties, (dict,)),
    "additionalProperties": (_additional_properties, (dict,)),
    "propertyNames": (_property_names, (dict,)),
    "dependentRequired": (_dependencies, (dict,)),
    "dependentSchemas": (_dependencies, (dict,)),
    "dependencies": (_dependencies, (dict,)),
}
