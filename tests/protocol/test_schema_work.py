"""The exact work of each keyword. Members must give up alike, so a change here is a change of the rules."""

from itertools import pairwise

import pytest

from sharness_protocol.firewall.syntax import Unusable
from sharness_protocol.firewall.work import Work
from sharness_protocol.norms.schemas import FIRST, STANDARD, schema_problem
from sharness_protocol.norms.schemas.checking import Check
from sharness_protocol.norms.schemas.compiling import Reading
from sharness_protocol.norms.schemas.pattern_matching import Patterns

INT, WORDS, MANY = {"type": "integer"}, "ab " * 30, list(range(40))
WIDE = {f"k{n}": n for n in range(42)}
REF = {"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [INT, {"items": {"$ref": "#/$defs/a"}}]}}}


def spent(schema, fitting, misfitting, rules):
    """On reading the schema, and on each value. None if these rules cannot use it."""
    work = Work(10**9)
    left = [work.left]
    try:
        root = Reading(schema, rules, work, Patterns(rules, work)).root
    except Unusable:
        return None
    left.append(work.left)
    for value in fitting, misfitting:
        assert (Check(rules, work).fault(root, value) is None) == (value is fitting)
        left.append(work.left)
    return tuple(before - after for before, after in pairwise(left))


CASES = [
    ({"minimum": 1, "exclusiveMaximum": 3}, 1, 3, (36, 3, 4), (36, 3, 4)),
    ({"multipleOf": 3}, 9, 10, (27, 2, 3), (27, 2, 3)),
    ({"multipleOf": 0.25}, 2.5e30, 0.3, (27, 2, 3), (27, 12, 10)),
    ({"minLength": 2, "maxLength": 90}, WORDS, WORDS + "x", (36, 3, 4), (36, 3, 4)),
    ({"enum": [*MANY, WIDE]}, WIDE, WORDS, (236, 124, 3), (236, 124, 3)),
    ({"const": MANY}, MANY, MANY[1:], (109, 42, 42), (109, 42, 42)),
    ({"uniqueItems": True}, MANY, [[1], [2], [1]], (27, 69, 22), (27, 69, 13)),
    ({"items": INT, "minItems": 40}, MANY, [*MANY, "x"], (53, 85, 89), (53, 85, 89)),
    ({"prefixItems": [INT], "items": False}, [1], [1, 2], (62, 7, 8), (62, 7, 8)),
    ({"contains": INT, "minContains": 2, "maxContains": 3}, [1, "x", 2], MANY, (62, 9, 11), (62, 9, 11)),
    ({"properties": dict.fromkeys(WIDE, INT)}, WIDE, {"k3": ""}, (785, 95, 15), (785, 95, 15)),
    ({"required": list(WIDE), "maxProperties": 42}, WIDE, {}, (80, 10, 11), (80, 10, 11)),
    ({"additionalProperties": INT}, WIDE, {"a": ""}, (44, 96, 9), (44, 96, 9)),
    (
        {"patternProperties": {"^k": INT, "z": {}}, "additionalProperties": False},
        WIDE,
        {"a": 1},
        None,
        (223, 1554, 75),
    ),
    ({"propertyNames": {"maxLength": 3}}, WIDE, {"long": 1}, (44, 88, 8), (44, 88, 8)),
    ({"dependentRequired": {"k1": ["k2"]}}, WIDE, {"k1": 1}, (33, 6, 5), (33, 6, 5)),
    ({"dependentSchemas": {"k1": {"minProperties": 2}}}, WIDE, {"k1": 1}, (47, 8, 10), (47, 8, 10)),
    ({"allOf": [INT, {"not": {"const": 1}}]}, 2, 1, (82, 11, 12), (82, 11, 12)),
    ({"oneOf": [INT, {"minimum": 0}]}, -1, 1, (65, 7, 7), (65, 7, 7)),
    ({"if": INT, "then": {"minimum": 0}, "else": False}, 1, "x", (85, 6, 7), (85, 6, 7)),
    (REF | {"type": "array"}, [[1], [[2]]], 1, (152, 57, 8), (152, 57, 8)),
    ({"pattern": "^(ab )+$"}, WORDS, WORDS + "!", (231, 117, 68), (207, 117, 68)),
    ({"pattern": r"^[a-c]{2,4}\b\s\w*?|x\d"}, WORDS, "é" * 40, (305, 149, 89), (395, 149, 79)),
    ({"pattern": r"^\p{L}[\p{Lu}0-9-]?$"}, "éA", "1", (3733, 47, 32), (3543, 47, 32)),
    ({"pattern": r"(?i)^[a-z]\p{L}-"}, "Aé-", "1", (3764, 59, 32), (2728, 59, 32)),
    ({"pattern": "^(?=a(?!c))(?:ab|b) (?<=b )"}, WORDS, "ac ", None, (282, 346, 118)),
]


@pytest.mark.parametrize(
    ("schema", "fitting", "misfitting", "first", "standard"), CASES, ids=range(len(CASES))
)
def test_the_verdict_and_the_work(schema, fitting, misfitting, first, standard):
    assert [spent(schema, fitting, misfitting, rules) for rules in (FIRST, STANDARD)] == [first, standard]


@pytest.mark.parametrize(
    ("keyword", "good", "bad"),
    [
        ("minItems", [0, 2.0], [-1, 0.5, True, "1"]),
        ("multipleOf", [0.5], [0, -1, True]),
        ("allOf", [[True]], [[], [{}, 1], {"a": {}}]),
        ("properties", [{}], [{"a": {}, "b": 1}, []]),
        ("required", [[], ["a"]], [["a", "a"], ["a", 1], "a"]),
        ("type", [["null", "string"]], [[], ["null", "null"], ["null", "text"]]),
        ("dependentRequired", [{"a": ["b"]}], [{"a": "b"}]),
        ("uniqueItems", [False], [0]),
        ("$anchor", ["a"], ["1", 1]),
    ],
)
def test_a_keyword_takes_only_settings_of_its_shape(keyword, good, bad):
    assert [setting for setting in good + bad if schema_problem({keyword: setting}) is None] == good
