"""Schemas beside the release: the first rules give its very verdicts, and it refuses the standard ones."""

import sys
from random import Random

import pytest

from integration.released_nodes import RELEASED, load, released, released_node
from integration.released_source import extract
from script import Script
from sharness_protocol.core import limits
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.norms import schemas
from sharness_protocol.norms.schemas import FIRST, misfit, schema_problem
from watched import data, reason

PIECES = (
    r"a b A é k . ^ $ | ( ) (?: (?i) (?m) (?s) (?i: (?-i) (?P<n> * + ? *? {2} {1,2} {2,} {,2} {0} { [ ] [^ - "
    r"[a-b] [[:alpha:]] \d \w \W \s \S \b \B \A \z \pL \p{Lu} \P{^L} \Q \E \x41 \x{e9} \101 \n \. \] \ (?="
)
SCALARS = [0, 1, 1.0, True, False, None, 2, 2.5, 19.99, 1e308, -1, "a", "ab", "", "x" * 70, 2**63, 2.0**63]
BOUNDS = [
    end + what for end in ("min", "max") for what in ("imum", "Length", "Items", "Properties", "Contains")
]
SETTINGS = {
    "type": ["integer", "array", "object", ["string", "null"], "number"],
    "enum": [SCALARS[:9], [[1], {}]],
    "multipleOf": [2, 0.5, 0.01, 1e-300],
    "uniqueItems": [True, False],
    "required": [["a", "b"]],
    "dependentRequired": [{"a": ["b"]}],
    "format": ["date"],
    "pattern": ["^a"],
    "$ref": ["#/$defs/a"],
} | dict.fromkeys(BOUNDS, (0, 1, 3))


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    if RELEASED not in sys.modules:
        load(extract(tmp_path_factory.mktemp("released"), "protocol"))
    return released("norms.schemas")


def draw_value(random, depth=2):
    kind = random.randrange(4 if depth else 2)
    if kind < 2:
        return random.choice(SCALARS)
    items = [draw_value(random, depth - 1) for _ in range(random.randrange(4))]
    return items * random.choice([1, 3]) if kind == 2 else dict(zip("abc", items, strict=False))


def draw_schema(random, depth):
    def inner():
        return random.random() < 0.5 if random.random() < 0.15 else draw_schema(random, depth - 1)

    schema = {name: random.choice(SETTINGS[name]) for name in random.sample(list(SETTINGS), 1)}
    for _ in range(random.randrange(3) if depth else 0):
        one = ["items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"]
        schema |= random.choice(
            [
                {random.choice(one): inner()},
                {random.choice(["allOf", "anyOf", "oneOf", "prefixItems"]): [inner(), inner()]},
                {random.choice(["properties", "dependentSchemas", "dependencies"]): {"a": inner()}},
            ]
        )
    if random.random() < 0.03:
        schema[random.choice(list(schema))] = draw_value(random)
    return schema


def test_patterns(release):
    random, compared = Random(0), 0
    for _ in range(2000):
        schema = {"pattern": "".join(random.choices(PIECES.split(), k=random.randrange(1, 7)))}
        usable = release.schema_problem(schema) is None
        assert (schema_problem(schema, FIRST) is None) == usable, schema
        for _ in range(4 * usable):
            text = "".join(random.choices("aaabbAéÉK\u212a1 \n\r.-]\xa0{", k=random.randrange(5)))
            assert bool(misfit(schema, text, FIRST)) == bool(release.misfit(schema, text)), (schema, text)
            compared += 1
    assert compared > 2000


def test_keywords_and_steps(release, monkeypatch):
    random, fits = Random(0), []
    for _ in range(500):
        schema = draw_schema(random, 2) | {"$defs": {"a": draw_schema(random, 1)}}
        usable = release.schema_problem(schema) is None
        assert (schema_problem(schema, FIRST) is None) == usable, schema
        for _ in range(6 * usable):
            value, steps = draw_value(random), random.choice([50000, random.randrange(20)])
            for package in limits, released("core.limits"):
                monkeypatch.setattr(package, "SCHEMA_STEPS", steps)
            schemas._misfits.cache_clear()
            fits.append(release.misfit(schema, value) is None)
            assert (misfit(schema, value, FIRST) is None) == fits[-1], (schema, value, steps)
    assert min(fits.count(True), fits.count(False)) > 500


def with_released_bob(monkeypatch):
    def endpoint(settings, policy):
        return released_node("bob") if settings.name == "bob" else Endpoint(settings, policy)

    monkeypatch.setattr("script.Endpoint", endpoint)
    return Script("alice", "bob")


@pytest.mark.parametrize("kind", ["gather", "all_gather"])
def test_a_released_member_is_named_and_then_asked_what_it_can_judge(release, monkeypatch, kind):
    script = with_released_bob(monkeypatch)

    def ask(schema):
        operation = {"kind": kind, "deadline_seconds": 60, "schema": schema}
        return script.send("alice", "agent:bob", "?", operation=operation)[0]

    assert reason(ask({"type": "integer"})) == "sent"
    failure = ask({"multipleOf": 0.01})
    assert failure.reason == "unsupported" and "agent:bob must upgrade" in failure.message
    id = ask({"uniqueItems": True}).operation_id
    assert reason(script.send("bob", "agent:alice", data([1, 2]), answers=id)[0]) == "sent"
    script.wait(1)
    assert script.inbox("alice")[-1]["outcomes"]["agent:bob"]["value"] == [1, 2]
