"""What an author is told about a schema, or about a value that does not fit, and the edges of each rule."""

import json

import pytest

from sharness_protocol.core import limits
from sharness_protocol.firewall.work import Work
from sharness_protocol.norms import schemas
from sharness_protocol.norms.schemas import FIRST, STANDARD, first_problem, misfit, rules_for, schema_problem
from sharness_protocol.norms.schemas.compiling import Reading
from sharness_protocol.norms.schemas.pattern_matching import Patterns

INT = {"type": "integer"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_6 = {"$schema": "http://json-schema.org/draft-06/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


@pytest.mark.parametrize("rules", [FIRST, STANDARD])
@pytest.mark.parametrize(
    ("schema", "value", "told"),
    [
        ({"enum": ["é", 2]}, None, '$: null is not one of ["é", 2]'),
        ({"const": {"a": 1, "b": []}}, [], '$: [] is not {"a": 1, "b": []}'),
        ({"minimum": 5, "multipleOf": 2}, 1, "$: 1 is less than the minimum of 5"),
        ({"items": {"items": INT}}, [[1], [2, "a", "b"], ["c"]], '$[1][1]: "a" is not of type "integer"'),
        ({"prefixItems": [{}], "items": False}, [1, 2], "$: [1, 2] has more than 1 items"),
        ({"properties": {"a": False}}, {"a": 1}, "$.a: 1 is not allowed"),
        ({"additionalProperties": False}, {"a": 1, "b": 2}, '$: the property "a" is not allowed'),
        ({"allOf": [{"required": ["a", "b"]}]}, {}, '$: "a" is a required property'),
        ({"anyOf": [INT, False]}, "a", '$: "a" fits none of [{"type": "integer"}, false]'),
        ({"oneOf": [{}, True]}, 1, "$: 1 fits more than one of [{}, true]"),
        (
            {"anyOf": [INT, {"items": {"const": 1}}, {"items": {"const": 2}}, False]},
            [3],
            "$[0]: 3 is not 1",
        ),
    ],
    ids=range(11),
)
def test_a_misfit_names_the_first_fault_and_its_place(schema, value, told, rules):
    assert misfit(schema, value, rules) == told


@pytest.mark.parametrize("value", [lambda n: "x" * (n - 2), lambda n: ["x" * (n - 7), 1]])
def test_a_value_is_quoted_whole_up_to_120_characters(value):
    def quoted(length):
        return misfit(INT, value(length)).removeprefix("$: ").partition(" is not")[0]

    assert quoted(120) == json.dumps(value(120))
    for length in 121, 5000:
        assert quoted(length) == json.dumps(value(length))[:120] + "…"


@pytest.mark.parametrize(
    "schema",
    [
        DRAFT_4 | {"id": "urn:me", "definitions": {"n": INT}, "items": {"$ref": "urn:me#/definitions/n"}},
        DRAFT_4 | {"definitions": {"n": {"id": "#n"} | INT}, "items": {"$ref": "#n"}},
        DRAFT_4 | {"id": 7, "items": {"id": 7, "$id": "ignored"} | INT},
        DRAFT_6 | {"definitions": {"n": {"$id": "#n"} | INT}, "items": {"$ref": "#n", "id": "ignored"}},
        DRAFT_7 | {"definitions": {"n": {"$id": "#n", "items": INT}}, "$ref": "#n", "minItems": "ignored"},
        DRAFT_7 | {"items": DRAFT_7 | INT, "unevaluatedItems": False, "$anchor": 7},
        DRAFT_2019 | {"$recursiveAnchor": True, "$dynamicRef": "ignored", "items": INT},
        DRAFT_2020 | {"$recursiveRef": "ignored", "dependencies": 7, "items": DRAFT_2020 | INT},
        {"$defs": {"n": {"$dynamicAnchor": "n"} | INT}, "items": {"$ref": "#n"}},
        {"$id": "urn:me#", "$defs": {"n": INT}, "items": {"$ref": "urn:me#/$defs/n"}},
        {"elsewhere": [*[False] * 10, INT], "items": {"$ref": "#/elsewhere/10"}},
        {"elsewhere": {"0": INT}, "items": {"$ref": "#/elsewhere/0"}},
    ],
    ids=range(12),
)
def test_each_draft_has_its_own_ways_to_say_a_list_of_integers(schema):
    assert schema_problem(schema) is None
    assert (misfit(schema, [1]), misfit(schema, ["a"])) == (None, '$[0]: "a" is not of type "integer"')


@pytest.mark.parametrize(
    ("schema", "rules", "cause"),
    [
        ({"$schema": "urn:mine"}, STANDARD, "'urn:mine' is not supported"),
        ({"$id": "urn:me#part"}, STANDARD, "a URI without a fragment"),
        (DRAFT_2019 | {"$id": "#part"}, STANDARD, "a URI without a fragment"),
        (DRAFT_2019 | {"$recursiveRef": "#"}, STANDARD, "$recursiveRef is not supported"),
        (DRAFT_2019 | {"unevaluatedItems": {}}, STANDARD, "unevaluatedItems is not supported"),
        (DRAFT_4 | {"items": {"id": "other"}}, STANDARD, "id is not supported inside"),
        (DRAFT_4 | {"exclusiveMaximum": 1}, STANDARD, "true or false"),
        (DRAFT_6 | {"exclusiveMinimum": True}, STANDARD, "a number"),
        ({"$recursiveAnchor": True}, STANDARD, "a name"),
        (DRAFT_6 | {"exclusiveMaximum": True}, STANDARD, "a number"),
        (DRAFT_4 | {"exclusiveMinimum": 1}, STANDARD, "true or false"),
        (DRAFT_7 | {"dependencies": {"a": 1}}, STANDARD, "schemas or lists of names"),
        ({"$id": "me", "items": {"$ref": "#me"}}, STANDARD, "names no schema"),
        ({"$ref": "urn:other#"}, STANDARD, "nothing is fetched"),
        *(
            ({"allOf": [{}], "$ref": f"#/allOf/{step}"}, STANDARD, "names no schema")
            for step in ("1", "00", "a", "0/a/b")
        ),
        ({"title": "ab", "$ref": "#/title/0"}, STANDARD, "names no schema"),
        ({"allOf": [True] * limits.SCHEMA_OBJECTS}, STANDARD, "subschemas"),
        ({"examples": [{"a": True}] * (limits.SCHEMA_OBJECTS // 2)}, FIRST, "subschemas"),
        ({"properties": {"a": {"$ref": "#"}}}, FIRST, "$ref must name"),
        ({"dependencies": 7}, FIRST, "schemas or lists of names"),
        ({"$recursiveRef": 7}, FIRST, "a string"),
        ({"unknown": {"pattern": "("}}, FIRST, "parentheses"),
        ({"$defs": ["a"], "$ref": "#/$defs/a"}, FIRST, "$ref must name"),
        ({"pattern": "a)"}, STANDARD, "parentheses"),
        ({"pattern": "|*"}, STANDARD, "nothing to repeat"),
        ({"pattern": "a\\"}, STANDARD, "ends in a backslash"),
        ({"pattern": "[a\\"}, STANDARD, "not closed"),
        ({"pattern": r"\p{Nonsense}{0}"}, STANDARD, "Nonsense"),
        *(({"pattern": escape}, STANDARD, "not a supported character") for escape in (r"\u", r"\c")),
    ],
)
def test_an_unusable_schema_is_refused_with_its_cause(schema, rules, cause):
    assert cause in schema_problem(schema, rules)


def test_the_first_rules_allow_what_they_ignore():
    assert schema_problem({"$recursiveRef": "#", "unknown": {"$recursiveRef": "#"}}, FIRST) is None
    assert schema_problem({"examples": [True] * (limits.SCHEMA_OBJECTS - 1)}, FIRST) is None


def test_reading_gets_half_of_the_work_and_names_the_schema_at_which_it_ran_out(monkeypatch):
    schema, work = {"pattern": "a{500}"}, Work(10**6)
    Reading(schema, STANDARD, work, Patterns(STANDARD, work))
    monkeypatch.setattr(limits, "SCHEMA_WORK", 2 * (10**6 - work.left))
    index, cause = first_problem([schema, INT], STANDARD)
    assert index == 1 and cause.startswith("reading it and those before it takes")
    assert rules_for([{"pattern": "a{450}"}]) == FIRST and rules_for([schema, INT]) == STANDARD
    monkeypatch.setattr(limits, "SCHEMA_WORK", limits.SCHEMA_WORK - 1)
    assert schema_problem(schema).startswith("reading it takes")


def test_a_value_is_judged_by_each_schema_up_to_the_first_that_it_fits():
    told = schemas.misfits([{"minimum": 2}, {"maximum": 0}, {}, INT | {"const": 2}], 1, STANDARD)
    assert len(told) == 2 and "minimum" in told[0] and "maximum" in told[1]
    told = schemas.misfits([INT, {"items": {"anyOf": [False] * 200 + [True]}}, {}], [1] * 999, STANDARD)
    assert "integer" in told[0] and told[1:] == (schemas.TOO_COSTLY,) * 2


@pytest.mark.parametrize("rules", [FIRST, STANDARD])
def test_numbers_are_equal_by_value_at_every_size(rules):
    for number in 1, -(2**63), 2**63, 2**64 - 2048:
        assert misfit({"const": number}, float(number), rules) is None
        assert misfit({"const": [number]}, [float(number)], rules) is None
    assert misfit({"const": 1}, 1.5, rules) and misfit({"const": 2**64 - 1}, 2.0**64, rules)
    assert misfit({"multipleOf": 2}, 4.0, rules) is None and misfit({"multipleOf": 2}, 2**60 + 1, rules)
    assert misfit({"multipleOf": 0.5}, 1e308, rules) is None and misfit(
        {"multipleOf": 0.375}, 2.0**1023, rules
    )


def test_references_are_followed_160_deep_so_that_all_members_give_up_alike():
    def chain(depth):
        defs = {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(1, depth)} | {f"{depth}": INT}
        return {"$ref": "#/$defs/1", "$defs": defs}

    assert misfit(chain(160), 1) is None and "leads too deep" in misfit(chain(161), 1)
    assert "leads too deep" in misfit({"$ref": "#"}, 1)


@pytest.mark.parametrize(
    ("opening", "closing", "most"),
    [
        *((opening, ")", 127) for opening in ("(", "(?:", "(?i:")),
        ("(?=", ")", 128),
        *(("(", f"){count}", 63) for count in ("*", "?", "{1}", "{0}")),
    ],
)
def test_a_pattern_is_at_most_128_deep_counting_groups_repeats_and_their_character(opening, closing, most):
    assert schema_problem({"pattern": opening * most + "a" + closing * most}) is None
    assert "too much work" in schema_problem({"pattern": opening * (most + 1) + "a" + closing * (most + 1)})


@pytest.mark.parametrize("keyword", ["items", "additionalProperties"])
def test_a_schema_that_asks_nothing_of_each_item_costs_nothing_for_each(keyword, monkeypatch):
    monkeypatch.setattr(limits, "SCHEMA_WORK", 400)
    value = [7] * 600 if keyword == "items" else dict.fromkeys(map(str, range(600)))
    assert misfit({keyword: {"title": "anything"}}, value) is None
    assert misfit({keyword: {"minimum": 0}}, value) == schemas.TOO_COSTLY


def test_the_standard_rules_stop_at_the_first_fault_and_the_first_go_on():
    endless = {"$ref": "#/$defs/a"}
    for schema in {"minimum": 2} | endless, {"allOf": [{"minimum": 2}, endless]}:
        schema |= {"$defs": {"a": endless}}
        assert "minimum" in misfit(schema, 1) and "too many steps" in misfit(schema, 1, FIRST)


@pytest.mark.parametrize(
    "around",
    [
        lambda inner: {"not": inner},
        lambda inner: {"if": inner},
        lambda inner: {"oneOf": [{}, inner]},
        lambda inner: {"contains": inner, "minContains": 0},
    ],
)
def test_the_first_rules_stop_too_where_only_yes_or_no_is_asked(around):
    endless = {"$ref": "#/$defs/a"}
    assert misfit(around({"type": "null"} | endless) | {"$defs": {"a": endless}}, [1], FIRST) is None


@pytest.mark.parametrize(
    ("schema", "rules"),
    [
        ({"uniqueItems": False, "title": "[]", "const": "[]", "minimum": 0.1}, FIRST),
        ({"uniqueItems": True, "maxItems": 256}, FIRST),
        ({"uniqueItems": True, "maxItems": 257}, FIRST),
        ({"uniqueItems": True, "items": {"enum": list(range(257))}}, FIRST),
        ({"uniqueItems": True, "items": {"enum": []}}, FIRST),
        ({"multipleOf": 1 / 1024}, FIRST),
        ({"multipleOf": 1 / 2048}, STANDARD),
        ({"pattern": r"\[]"}, FIRST),
        ({"pattern": "[]a]"}, STANDARD),
        ({"pattern": r"^\pL{20}(a|b)*\b"}, FIRST),
        *(({"pattern": rf"(\b|\pL){counts}"}, STANDARD) for counts in ("{0,40}", "{40,}")),
    ],
)
def test_the_first_rules_are_named_only_where_they_are_sure(schema, rules):
    assert rules_for([schema]) == rules
