"""Schemas as Pydantic and Zod write them, and which rules a question or contract names for them."""

import msgspec
import pytest

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.norms.collectives import Question
from sharness_protocol.norms.contracts import Asking, Contract, Move, Run, State, to_json
from sharness_protocol.norms.schemas import FIRST, STANDARD, misfit, rules_for, schema_problem

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
PRICE = {"multipleOf": 0.01}
ZOD_DURATION = (
    r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"
)


def tree(depth):
    return {"kids": [tree(depth - 1)] if depth else None}


@pytest.mark.parametrize(
    ("schema", "fits", "fails"),
    [
        ({"items": PRICE}, [cents / 100 for cents in range(2001)], [19.995]),
        ({"multipleOf": 1e-8}, 1e308, 1e-9),
        ({"properties": {"from": INTEGER, "to": {"$ref": "#/properties/from"}}}, {"to": 1}, {"to": "1"}),
        ({"prefixItems": [INTEGER, {"$ref": "#/prefixItems/0"}]}, [1, 2], [1, "2"]),
        ({"$defs": {"a/b c~": INTEGER}, "$ref": "#/$defs/a~1b%20c~0"}, 1, "1"),
        ({"$defs": {"a": {"$anchor": "n"} | INTEGER}, "$ref": "#n"}, 1, "1"),
        ({"$id": "urn:me", "elsewhere": INTEGER, "$ref": "urn:me#/elsewhere"}, 1, "1"),
        (
            {
                "type": "object",
                "properties": {"kids": {"anyOf": [{"items": {"$ref": "#"}}, {"type": "null"}]}},
            },
            tree(15),
            {"kids": [1]},
        ),
        ({"dependentRequired": {"pattern": ["b"]}}, {"pattern": 1, "b": 2}, {"pattern": 1}),
        ({"discriminator": {"mapping": {"$ref": "a", "pattern": "("}}} | INTEGER, 1.0, 1.5),
        ({"items": INTEGER, "uniqueItems": True}, list(range(3000)), [*range(3000), 7.0]),
        ({"uniqueItems": True}, [1, True, [0], [False], 1e300], [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]),
        ({"enum": [[1], 2**63]}, float(2**63), [True]),
        ({"patternProperties": {"^x": INTEGER}, "additionalProperties": False}, {"xy": 1}, {"y": 1}),
        ({"patternProperties": {"^x": INTEGER}}, {"y": ""}, {"xy": ""}),
        ({"contains": INTEGER, "minContains": 2, "maxContains": 2}, [1, "", 2], [1, 2, 3]),
        ({"oneOf": [INTEGER, {"minimum": 2}]}, 1, 3),
        ({"if": INTEGER, "then": {"not": {"const": 1}}, "else": STRING}, 2, 1),
        (DRAFT_7 | {"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        (DRAFT_7 | {"dependencies": {"a": {"maxProperties": 1}}}, {"a": 1}, {"a": 1, "b": 1}),
        (DRAFT_7 | {"items": [STRING], "additionalItems": INTEGER}, ["a", 1], ["a", "b"]),
        (DRAFT_7 | {"definitions": {"n": INTEGER}, "$ref": "#/definitions/n", "maximum": 0}, 1, "1"),
        (DRAFT_7 | {"prefixItems": [STRING], "maxItems": 1}, [1], [1, 2]),
        (DRAFT_4 | {"minimum": 0, "exclusiveMinimum": True, "const": 9}, 1, 0),
        *(
            ({"pattern": pattern}, fits, fails)
            for pattern, fits, fails in [
                (r"^[\u4e00-\u9fff]+$", "会议", "a"),
                (r"^\p{L}{1,64}$", "Łódź" * 16, "a" * 65),
                (r"^\p{Script=Greek}\p{Decimal_Number}\P{Letter}$", "λ٣!", "l3!"),
                (r"^\ud83d\ude00\u{1F600}\cJ[\b]\ü$", "😀😀\n\bü", "😀"),
                (r"^\s[\S][^][^\S]$", "\u3000a\n\v", "aa\n "),
                ("a[]|b", "b", "a]"),
                (r"^\w\d$", "a1", "é1"),
                ("^a$", "a", "a\n"),
                (r"(?im)^k\b", "a\nK!", "a\nKa"),
                (ZOD_DURATION, "P1DT2H", "P1DT"),
                (r"(?<=\$)(?<!-\$)\d", "$1", "-$1"),
                (".{1,500}", "a" * 5000, "\n"),
            ]
        ),
    ],
)
def test_a_schema_is_judged_as_its_draft_says(schema, fits, fails):
    question = Question("gather", 5, schema, schema_rules=STANDARD)
    assert question.problem() is None
    assert question.outcome([data_part(fits)])["status"] == "answered"
    assert question.outcome([data_part(fails)])["status"] == "invalid"
    assert "steps" not in question.misfit([data_part(fails)])


@pytest.mark.parametrize(
    ("schema", "name"),
    [
        ({"unevaluatedProperties": False}, "unevaluatedProperties"),
        ({"items": {"$dynamicRef": "#a"}}, "$dynamicRef"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "draft-03"),
        ({"items": DRAFT_7}, "$schema"),
        ({"items": {"$id": "other"}}, "$id"),
        ({"$ref": "#/properties/gone"}, "#/properties/gone"),
        ({"$ref": "#gone"}, "#gone"),
        ({"$ref": "#/title", "title": "text"}, "names no schema"),
        ({"$ref": "#/const", "const": {"minimum": "1"}}, "$.const.minimum"),
        ({"pattern": r"\p{Extended_Pictographic}"}, "Extended_Pictographic"),
        ({"pattern": r"(?<a>.)\k<a>"}, "backreferences"),
        ({"pattern": "a{2,1}"}, "out of order"),
        ({"pattern": "a**"}, "nothing to repeat"),
        ({"pattern": "[a"}, "not closed"),
        ({"items": [{}]}, "$.items"),
        ({"items": [{}]}, DRAFT_7["$schema"]),
        ({"minimum": 0, "exclusiveMinimum": True}, DRAFT_4["$schema"]),
    ],
)
def test_what_is_not_supported_is_refused_by_name(schema, name, capfd):
    assert name in Question("gather", 5, schema).settled().problem()
    assert capfd.readouterr().err == ""


def test_a_fault_in_an_optional_field_names_its_place():
    schema = {"properties": {"to": {"anyOf": [{"properties": {"lat": INTEGER}}, {"type": "null"}]}}}
    assert (
        misfit(schema, {"to": {"lat": {"a": [None]}}}) == '$.to.lat: {"a": [null]} is not of type "integer"'
    )


@pytest.mark.parametrize(
    ("schema", "rules"),
    [
        ({"enum": ["tea", "coffee"]}, FIRST),
        (DRAFT_7 | {"properties": {"a": {"pattern": r"^\p{L}\d+\.$"}}, "required": ["a"]}, FIRST),
        ({"items": {"enum": [1, 2]}, "uniqueItems": True}, FIRST),
        ({"maxItems": 9, "uniqueItems": True, "items": {"multipleOf": 5}}, FIRST),
        ({"uniqueItems": True}, FIRST),
        ({"pattern": r"^\S+@.+$"}, FIRST),
        ({"multipleOf": 0.5}, FIRST),
        ({"maxItems": 600, "uniqueItems": True}, FIRST),
        ({"maxItems": 601, "items": {"uniqueItems": True}}, FIRST),
        ({"maxItems": 601, "uniqueItems": False}, FIRST),
        ({"maxItems": 601, "uniqueItems": True}, STANDARD),
        ({"items": {"minItems": 601, "uniqueItems": True}}, STANDARD),
        (PRICE, STANDARD),
        ({"pattern": r"^\p{L}{1,64}$"}, STANDARD),
        ({"pattern": "[^]a]"}, STANDARD),
        ({"items": {"$ref": "#"}}, STANDARD),
        (DRAFT_7 | {"dependencies": {"a": ["b"]}}, STANDARD),
        (DRAFT_7 | {"contains": {}, "minContains": 2}, STANDARD),
    ],
)
def test_the_standard_rules_are_named_only_where_they_matter(schema, rules):
    assert schema_problem(schema) is None
    assert rules_for([schema]) == rules
    posted = to_json(Question("gather", 5, schema, schema_rules=STANDARD).settled())
    assert ("schema_rules" in posted) == (rules == STANDARD)


def contract(*moves):
    return Contract(version=1, name="c", start="s", roles={"r": "one"}, states={"s": State(moves=moves)})


def test_a_contract_names_its_rules_and_keeps_its_hash():
    terms = contract(Move(name="bid", role="r", to="s", schema=PRICE))
    proposed = msgspec.convert(to_json(terms.settled()), Contract)
    assert (proposed.schema_rules, proposed.hash()) == (STANDARD, terms.hash())
    made = [
        Run("id", one, {"r": ["a"]}, "s").match("a", [data_part(19.99)], None) for one in (proposed, terms)
    ]
    assert made[0].name == "bid" and "not a multiple" in made[1]


def test_a_requester_cannot_choose_older_rules_than_the_contract():
    ask = Asking(kind="all_gather", schema=PRICE)
    run = Run("id", contract(Move(name="ask", role="r", to="s", ask=ask)).settled(), {"r": ["a"]}, "s")
    question = Question("all_gather", 5, PRICE)
    assert "contract's rules" in run.match("a", [text_part("?")], question)
    assert run.match("a", [text_part("?")], question.settled()).name == "ask"
    assert Question("all_gather", 5, INTEGER).settled(at_least=STANDARD).schema_rules == STANDARD
