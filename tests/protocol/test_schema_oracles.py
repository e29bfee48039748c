"""Schemas beside independent judges: `jsonschema` for the drafts, and RE2 and `re` for patterns."""

import re
from random import Random

import jsonschema
import pytest
import re2

from sharness_protocol.firewall.patterns import options
from sharness_protocol.firewall.syntax import Unusable
from sharness_protocol.firewall.work import Work
from sharness_protocol.norms.schemas import FIRST, STANDARD, schema_problem
from sharness_protocol.norms.schemas.checking import Check
from sharness_protocol.norms.schemas.compiling import Reading
from sharness_protocol.norms.schemas.pattern_matching import Patterns

JUDGES = {
    4: jsonschema.Draft4Validator,
    6: jsonschema.Draft6Validator,
    7: jsonschema.Draft7Validator,
    2019: jsonschema.Draft201909Validator,
    2020: jsonschema.Draft202012Validator,
}
INT, TEXT = {"type": "integer"}, {"type": "string"}
VALUES = [
    *(None, True, False, -1, 0, 1, 2, 3, 1.5, 0.75, "", "a", "ab", "abc"),
    *([], [1], ["a"], [1, 1], [1, "a"], ["a", 1], [1, 2, 3], [1, "a", "b"], [[1], [1]], [[1], [2]]),
    *([{"a": 1}, {"a": 1}], [[{}], [1], [{}]], [1, True], [1, 2, 1]),
    *({}, {"a": 1}, {"a": "a"}, {"b": 1}, {"a": 1, "b": "a"}, {"ab": 1, "b": 1, "c": "a"}),
]
BOUNDS = "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"
COUNTS = [end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")]
SCHEMAS = [
    *({"type": name} for name in ("null", "boolean", "integer", "number", "string", "array", "object")),
    *({name: 2} for name in (*BOUNDS, *COUNTS)),
    *({"minimum": 1, "exclusiveMinimum": strict} for strict in (True, False)),
    *({"maximum": 1, "exclusiveMaximum": strict} for strict in (True, False)),
    *({"uniqueItems": unique} for unique in (True, False)),
    *({name: [INT, {"minimum": 1}, {"maximum": 2}]} for name in ("allOf", "anyOf", "oneOf")),
    *(
        {name: inner}
        for name in ("items", "contains", "additionalProperties", "additionalItems", "not", "propertyNames")
        for inner in (INT, {"maxLength": 1}, True, False)
    ),
    *({"items": [INT], "additionalItems": rest} for rest in (TEXT, False)),
    *({"prefixItems": [INT], "items": rest} for rest in (TEXT, False)),
    *({"contains": INT, name: count} for name in ("minContains", "maxContains") for count in (0, 2)),
    *({"if": INT, branch: {"enum": [1, "a"]}} for branch in ("then", "else")),
    *({name: {"a": ["b"]}} for name in ("dependencies", "dependentRequired")),
    *({name: {"a": {"required": ["b"]}}} for name in ("dependencies", "dependentSchemas")),
    {"type": ["null", "array"]},
    {"multipleOf": 0.5},
    {"const": 1},
    {"enum": [None, False, 1.5, [1], {"a": 1}]},
    {"format": "email", "pattern": "b"},
    {"items": INT, "additionalItems": False},
    {"required": ["a", "b"]},
    {"properties": {"a": INT, "b": False}},
    {"properties": {"a": {}}, "additionalProperties": TEXT},
    {"patternProperties": {"^a": INT, "c": TEXT}, "additionalProperties": False},
    {"definitions": {"n": INT}, "$ref": "#/definitions/n", "minimum": 2},
    {"definitions": {"a/~": INT, "a": TEXT}, "items": {"$ref": "#/definitions/a~1~0"}},
    {"anyOf": [INT, {"type": "array", "items": {"$ref": "#/anyOf/0"}}]},
]


def declared(draft):
    meta = JUDGES[draft].META_SCHEMA
    return {"$schema": meta.get("$id") or meta["id"]}


@pytest.mark.parametrize(("draft", "rules"), [*((draft, STANDARD) for draft in JUDGES), (2020, FIRST)])
def test_each_keyword_gives_the_verdicts_of_its_draft(draft, rules):
    judge, work, compared = JUDGES[draft], Work(10**9), 0
    well_formed = judge(judge.META_SCHEMA).is_valid
    for schema in SCHEMAS:
        if not well_formed(schema) or (rules == FIRST and schema_problem(schema, FIRST)):
            continue
        root = Reading(declared(draft) | schema, rules, work, Patterns(rules, work)).root
        ours = [value for value in VALUES if Check(rules, work).fault(root, value) is None]
        assert repr(ours) == repr(list(filter(judge(schema).is_valid, VALUES))), schema
        compared += 1
    assert compared > 0.75 * len(SCHEMAS)


SETTINGS = [True, -1, 0, 1.5, 1, "a", [], ["a"], [{}], {}, {"a": {}}, {"a": ["b"]}, {"a": 1}]
KEYWORDS = [
    *BOUNDS,
    *("minLength", "maxContains", "uniqueItems", "required", "type", "enum", "examples", "title", "readOnly"),
    *("items", "prefixItems", "additionalItems", "contains", "propertyNames", "if", "anyOf", "properties"),
    *("dependentRequired", "dependentSchemas", "$anchor", "$vocabulary"),
]


@pytest.mark.parametrize("draft", [2019, 2020])
def test_a_setting_is_usable_if_the_meta_schema_says_so(draft):
    well_formed = JUDGES[draft](JUDGES[draft].META_SCHEMA).is_valid
    for schema in ({keyword: setting} for keyword in KEYWORDS for setting in SETTINGS):
        assert (schema_problem(declared(draft) | schema) is None) == well_formed(schema), schema


PIECES = r"""a a b b A é . \. \d \W \s \pL \PL \p{Lu} [ab] [^a] []a] [^]a] [\d.] [[:upper:]] \x61 \x{e9} \141
    \n \Qa.\E ^ $ \A \z \b \B ( ( (?: (?i: (?s: (?P<n> ) ) ) ) | | (?i) (?-i) (?s) (?m) (?m) (?=
    * + ? *? {2} {0} {1,2} {2,} {0,1} {2,2} {2,1} {,2} { ] [ \ """


def compiled(source, rules):
    try:
        return Patterns(rules, Work(10**9))[source]
    except Unusable:
        return None


def texts(chance, letters):
    return ["".join(chance.choices(letters, k=length)) for length in (0, 1, 1, 2, 2, 3, 3, 4, 5)]


def test_the_first_rules_read_a_pattern_as_re2_does():
    chance, found = Random(1), []
    for _ in range(800):
        source = chance.choice(["%s", "^%s$"]) % "".join(
            chance.choices(PIECES.split(), k=chance.randint(1, 4))
        )
        try:
            theirs = re2.compile(source.encode(), options())
        except re2.error:
            theirs = None
        ours = compiled(source, FIRST)
        assert (ours is None) == (theirs is None), source
        for text in texts(chance, "aaabbAé1. \n]") if ours else ():
            found.append(theirs.search(text.encode()) is not None)
            assert ours.search(text) == found[-1], (source, text)
    assert 300 < sum(found) < len(found) - 300


@pytest.mark.parametrize("source", ["[!-[:alpha:]]", "[-[:alpha:]]", r"[\d-[:alpha:]]", "[0-1-[:alpha:]]"])
def test_the_first_rules_end_a_class_where_re2_does(source):
    for text in "!]", "b", "-", "b]":
        assert compiled(source, FIRST).search(text) == bool(re2.search(source, text)), text


def test_the_standard_rules_look_around_as_python_does():
    chance, found = Random(2), []

    def pattern(depth):
        one = chance.choice(["a", "b", "[ab]", r"\w", " ", r"\n"])
        inner = pattern(depth - 1) + pattern(depth - 1) if depth else one
        shapes = [one, one, one + "*", "^", "$", r"\b", f"(?={inner})", f"(?!{inner})", f"(?:{inner}|b)"]
        return chance.choice([*shapes, f"(?<={one}a)", f"(?<!{one})", f"({inner}){{1,2}}"])

    for _ in range(300):
        source = "(?m)" + pattern(2) + pattern(1) + pattern(0)
        ours = compiled(source, STANDARD)
        for text in texts(chance, "aabb \n"):
            found.append(re.search(source, text) is not None)
            assert ours.search(text) == found[-1], (source, text)
    assert 300 < sum(found) < len(found) - 300


@pytest.mark.parametrize("rules", [FIRST, STANDARD])
def test_counts_classes_and_flags_mean_what_they_do_in_python(rules):
    counts = ["?", "*", "+", "{0}", "{2}", "{2,}", "{0,2}", "{2,2}", "{1,3}?"]
    sources = [f"^{item}{count}$" for item in ("a", "(a|b)") for count in counts]
    sources += [
        "^[a-c]$",
        r"^[\^\]-]$",
        "^[^^]$",
        "^(?i:a)a$",
        "(?i)^a(?-i:a)$",
        "(?s)^.$",
        r"a\Ba",
        r"^\x41\/?$",
    ]
    for source in sources:
        ours = compiled(source, rules)
        for text in "", "a", "b", "A", "^", "]", "-", "aa", "Aa", "aA", "aaa", "abab":
            assert ours.search(text) == bool(re.search(source, text)), (source, text)
