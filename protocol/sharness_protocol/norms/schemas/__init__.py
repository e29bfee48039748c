"""JSON Schemas that come from peers: never fetched from outside, and never allowed to run for long.

All members must reach one verdict, and some may run the first release. So a question or a contract names
the `Rules` by which its schemas are judged. The first release refuses one that names any, so the standard
rules are named only where the first could give another verdict: see `rules_for`.

No library does the checking, since none can bound its own work or be held to one verdict across versions.
"""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from ...core import limits
from ...firewall.syntax import Unusable
from ...firewall.work import TooCostly, Work
from .checking import Check, TooManySteps
from .compiling import Reading
from .pattern_matching import Patterns
from .rules import FIRST, STANDARD, Rules, Schema

__all__ = [
    "FIRST",
    "STANDARD",
    "TOO_COSTLY",
    "Rules",
    "Schema",
    "first_problem",
    "misfit",
    "misfits",
    "rules_for",
    "schema_problem",
]

TOO_COSTLY = "$: checking it against the schema takes too many steps"
_FIRST_SET = 600  # about the most items that the first rules have the steps to compare with each other


def schema_problem(schema: Schema, rules: Rules = STANDARD) -> str | None:
    """Why `schema` cannot be used, or None."""
    found = first_problem([schema], rules)
    return found and found[1]


def first_problem(schemas: Sequence[Schema], rules: Rules) -> tuple[int, str] | None:
    """Which of the schemas of one post cannot be used, and why. Together they get half of the work."""
    work = Work(limits.SCHEMA_WORK // 2)
    patterns = Patterns(rules, work)
    for index, schema in enumerate(schemas):
        try:
            Reading(schema, rules, work, patterns)
        except Unusable as cause:
            return index, str(cause)
        except TooCostly:
            others = " and those before it" if index else ""
            return index, f"reading it{others} takes too much work: use fewer patterns, or smaller counts"
    return None


def misfit(schema: Schema, value: object, rules: Rules = STANDARD, *, agreed: bool = True) -> str | None:
    """Where and how `value` fails a schema that has no `schema_problem`, or None if it fits.

    A verdict that need not be `agreed` with other members is free of the first release's limit on steps.
    """
    found = misfits([schema], value, rules, agreed=agreed)
    return found[0] if found else None


def misfits(
    schemas: Sequence[Schema], value: object, rules: Rules, *, agreed: bool = True
) -> tuple[str, ...]:
    """How `value` fails each schema, up to the first that it fits. They share one allowance of work."""
    return _misfits(msgspec.msgpack.encode((schemas, value)), rules, agreed)


@lru_cache(maxsize=2)  # a post is judged when it is signed, and again when it is committed
def _misfits(case: bytes, rules: Rules, agreed: bool) -> tuple[str, ...]:
    schemas, value = msgspec.msgpack.decode(case)
    work, found = Work(limits.SCHEMA_WORK), []
    patterns = Patterns(rules, work)
    try:
        for reading in [Reading(schema, rules, work, patterns) for schema in schemas]:
            try:
                if (fault := Check(rules, work, agreed=agreed).fault(reading.root, value)) is None:
                    break
                found.append(str(fault))
            except TooManySteps:
                found.append(
                    "$: it takes too many steps, or leads too deep, to be checked against the schema"
                )
    except TooCostly:
        found += [TOO_COSTLY] * (len(schemas) - len(found))
    except Unusable:
        return ("$: the schema cannot be applied to it",) * len(schemas)
    return tuple(found)


def rules_for(schemas: Sequence[Schema]) -> Rules:
    """The first rules if they give the standard verdicts on these schemas, and otherwise the standard ones.

    Any member may run the first release, so the first rules will also do
    if they are wrong only about rare values: sets of hundreds, unusual white space, and enormous numbers.
    A large set is not rare if the schema gives its size.
    """
    try:
        (first, old), (standard, _) = _read(schemas, FIRST), _read(schemas, STANDARD)
    except (Unusable, TooCostly):
        return STANDARD
    if [one.applied for one in first] != [one.applied for one in standard]:
        return STANDARD
    if not all(pattern.suits_re2() for pattern in old.values()):
        return STANDARD
    for reading in standard:
        sets = {place for place, name, setting in reading.applied if name == "uniqueItems" and setting}
        for place, name, setting in reading.applied:
            if name in ("minItems", "maxItems") and place in sets and setting > _FIRST_SET:
                return STANDARD
            if name == "multipleOf" and setting * 1024 % 1:  # 0.5 is exact in binary, and 0.1 is not
                return STANDARD
            if name == "pattern" and "[]" in setting.replace("[^", "[").replace("\\[", ""):
                return STANDARD
    return FIRST


def _read(schemas: Sequence[Schema], rules: Rules) -> tuple[list[Reading], Patterns]:
    work = Work(limits.SCHEMA_WORK // 2)
    patterns = Patterns(rules, work)
    return [Reading(schema, rules, work, patterns) for schema in schemas], patterns
