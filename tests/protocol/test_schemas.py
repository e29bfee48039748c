"""The first release's rules for a schema: what is refused, and the exact count of steps."""

from functools import partial

import pytest

from sharness_protocol.core import limits
from sharness_protocol.norms import schemas

schema_problem = partial(schemas.schema_problem, rules=schemas.FIRST)

DRAFT = "https://json-schema.org/draft/2020-12/schema"


def misfit(schema, value):
    schemas._misfits.cache_clear()  # some tests change the limits
    return schemas.misfit(schema, value, schemas.FIRST)


@pytest.mark.parametrize(
    "schema",
    [
        {"$id": "mine", "$schema": DRAFT},
        {"const": {"$ref": "elsewhere"}, "examples": [{"patternProperties": 1}]},
        {"properties": {"$ref": {}, "pattern": {}, "$id": {}}},
        {"$ref": "#/definitions/a", "definitions": {"a": {}}},
        {"description": "(" * (limits.SCHEMA_BYTES - 18)},
        {"allOf": [True] * (limits.SCHEMA_OBJECTS - 1)},
    ],
)
def test_a_usable_schema(schema):
    assert schema_problem(schema) is None


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"description": "x" * (limits.SCHEMA_BYTES - 17)}, "larger"),
        ({"allOf": [True, {}] * (limits.SCHEMA_OBJECTS // 2)}, "subschemas"),
        ({"anyOf": [{"unevaluatedItems": False}]}, "unevaluatedItems is not supported"),
        ({"not": {"$schema": DRAFT}}, "$schema is not supported"),
        ({"$ref": "#/$defs/b", "$defs": {"a": {}}}, "$ref must name"),
        ({"$ref": "#/definitions/a", "$defs": {"a": {}}}, "$ref must name"),
        ({"pattern": "(" * 99}, f"'{'(' * 60}' cannot be used"),
        ({"unknown": {"pattern": 7}}, "a pattern is a string"),
        ({"pattern": "(?=a)"}, "not valid RE2"),
        ({"unknown": {"properties": [{"$dynamicRef": "#"}]}}, "not supported"),
    ],
)
def test_an_unusable_schema(schema, cause, capfd):
    assert cause in schema_problem(schema)
    assert capfd.readouterr().err == ""


def test_a_pattern_is_searched_for_in_strings_only():
    fits = [misfit({"pattern": "b+"}, value) is None for value in ("abba", "a", 7)]
    assert fits == [True, False, True]


def test_a_schema_cannot_choose_another_draft_or_stop_the_endpoint():
    old = {"$schema": "http://json-schema.org/draft-04/schema#", "dependencies": {"a": ["b"]}}
    assert misfit(old, {"a": 1}) is None
    assert misfit({"multipleOf": 0}, 1) == "$: the schema cannot be applied to it"


def test_an_error_about_a_large_value_stays_short():
    assert len(misfit({"additionalProperties": {"type": "null"}}, {"k" * 999: "v" * 999})) < 400
    assert len(schema_problem({"minimum": "v" * 999})) < 200


@pytest.mark.parametrize(
    ("schema", "value", "steps"),
    [
        ({"minimum": 0, "maximum": 5}, 1, 2),
        ({"minLength": 0}, "x" * 128, 3),
        ({"uniqueItems": True}, list(range(8)), 9),
        ({"items": {"type": "integer"}}, [1, 2, 3], 7),
        ({"enum": list(range(16))}, 1, 3),
        ({"type": "integer"}, 1, 1),
        ({"description": "free", "const": "a long text"}, "a long text", 1),
    ],
)
def test_the_steps_that_a_check_takes(monkeypatch, schema, value, steps):
    monkeypatch.setattr(limits, "SCHEMA_STEPS", steps)
    assert misfit(schema, value) is None
    monkeypatch.setattr(limits, "SCHEMA_STEPS", steps - 1)
    assert "too many steps" in misfit(schema, value)


def test_depth_is_bounded_and_breadth_is_not_taken_for_it():
    def chain(length):
        defs = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(1, length)} | {f"d{length}": {}}
        return {"$ref": "#/$defs/d1", "$defs": defs}

    assert misfit(chain(65), 1) is None and "too many steps" in misfit(chain(66), 1)
    assert misfit({"items": {"type": "integer"}}, [1] * 200) is None


@pytest.mark.parametrize(
    ("schema", "value", "first"),
    [
        ({"multipleOf": 0.01}, 19.99, False),
        ({"uniqueItems": True}, list(range(700)), False),
        ({"uniqueItems": True}, [[1], [True], [1]], True),
        ({"pattern": r"^\s$"}, "\xa0", False),
        ({"pattern": "^.$"}, "\r", True),
        ({"pattern": r"\B"}, "aéa", True),
    ],
)
def test_the_first_rules_keep_their_faults(schema, value, first):
    assert (misfit(schema, value) is None) == first
    assert (schemas.misfit(schema, value) is None) != first
