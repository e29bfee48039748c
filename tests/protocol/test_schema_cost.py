"""What a peer's schema can cost. Cost is counted in Python's calls and memory, never by a clock."""

import sys
import tracemalloc
from random import Random

import pytest

from sharness_protocol.communication.content import data_part
from sharness_protocol.core import limits
from sharness_protocol.norms.collectives import Question
from sharness_protocol.norms.contracts import Contract, Move, Run, State
from sharness_protocol.norms.schemas import FIRST, STANDARD, TOO_COSTLY, misfit, schema_problem

MOST_CALLS = 5 * limits.SCHEMA_WORK
NOISE = "".join(Random(0).choices("ab", k=16000))
WIDE = {str(key): 0 for key in range(1500)}


def counted(function, *arguments):
    """The result, and how many calls it took, of Python's functions and of built-in ones."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        return function(*arguments), calls
    finally:
        sys.setprofile(None)


def fanned(leaf, depth=20):
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(depth)}
    return {"$ref": "#/$defs/d0", "$defs": doubling | {f"d{depth}": leaf}}


COSTLY_CHECKS = {
    "a wide pattern": ({"pattern": "a[ab]{1000}c"}, NOISE),
    "many kinds of character": ({"pattern": r"^\pL+$"}, "".join(map(chr, range(0x20000, 0x26000)))),
    "one pattern often": (fanned({"pattern": "a"}), "a"),
    "references": (fanned({}), 1),
    "false": ({"items": {"anyOf": [False] * 200 + [True]}}, [1] * 8000),
    "large constants": (fanned({"not": {"const": 1}}), WIDE),
    "dependencies": (fanned({"dependentRequired": {"0": list(WIDE)}}), WIDE),
    "big numbers": ({"items": {"multipleOf": 5e-324}}, [1e308] * 2600),
    "sets": (fanned({"uniqueItems": True}), [list(range(3000))]),
}


@pytest.mark.parametrize("rules", [FIRST, STANDARD])
@pytest.mark.parametrize("case", COSTLY_CHECKS)
def test_a_costly_check_is_given_up(case, rules):
    schema, value = COSTLY_CHECKS[case]
    assert schema_problem(schema, rules) is None
    verdict, calls = counted(misfit, schema, value, rules)
    assert verdict == TOO_COSTLY and calls < MOST_CALLS


@pytest.mark.parametrize("case", COSTLY_CHECKS)
def test_work_alone_bounds_the_check_of_a_gather(case):
    schema, value = COSTLY_CHECKS[case]
    verdict, calls = counted(lambda: misfit(schema, value, FIRST, agreed=False))
    assert verdict == TOO_COSTLY and calls < MOST_CALLS


@pytest.mark.parametrize("rules", [FIRST, STANDARD])
@pytest.mark.parametrize(
    "pattern",
    [
        "a{0,1000}" * 30,
        "a{1000}" * 2000,
        "((){999}){999}",
        "(" * 5000,
        "a" + "*(?)" * 500,
        "[" + r"\pL" * 4000 + "]",
    ],
)
def test_a_costly_pattern_is_refused(pattern, rules):
    problem, calls = counted(schema_problem, {"pattern": pattern}, rules)
    assert "too much work" in problem and calls < MOST_CALLS


def test_many_patterns_share_their_classes():
    schema = {"items": {"allOf": [{"pattern": rf"^\pL{{0,30}}x{{0,{n}}}"} for n in range(1, 100)]}}
    verdict, calls = counted(misfit, schema, ["a"] * 6, FIRST)
    assert verdict is None and calls < MOST_CALLS


@pytest.mark.parametrize(
    ("schema", "value", "most"),
    [
        (fanned({"allOf": [False] * 200}, depth=5), [["\x7f" * 16000]], limits.MIB),
        ({"pattern": "a[ab]{1000}c"}, NOISE + "a", 12 * limits.MIB),
    ],
    ids=["faults", "states"],
)
def test_a_check_takes_little_memory(schema, value, most):
    tracemalloc.start()
    try:
        assert misfit(schema, value, FIRST)
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def contract(schemas):
    moves = tuple(Move(name=f"m{n}", role="r", to="s", schema=schema) for n, schema in enumerate(schemas))
    return Contract(version=1, name="c", start="s", roles={"r": "one"}, states={"s": State(moves=moves)})


def test_the_schemas_of_a_contract_share_one_allowance():
    schemas = [{"pattern": f"{n}a{{1,1000}}b{{1,1000}}"} for n in range(16)]
    assert not any(map(schema_problem, schemas))
    assert "and those before it" in contract(schemas).problem()
    terms = contract([{"items": {"minimum": 0}, "maxItems": n} for n in range(15)] + [{}])
    verdict, calls = counted(Run("id", terms, {"r": ["a"]}, "s").match, "a", [data_part([1] * 20000)], None)
    assert verdict.endswith(TOO_COSTLY) and calls < MOST_CALLS  # and the last move is not taken instead


def test_only_an_answer_that_the_first_release_might_accept_is_undecided():
    schema, value = COSTLY_CHECKS["a wide pattern"]
    assert Question("gather", 5, schema).is_undecided([data_part(value)])
    assert not Question("gather", 5, schema).is_undecided([data_part("b")])
    assert not Question("gather", 5, schema, schema_rules=STANDARD).is_undecided([data_part(value)])


@pytest.mark.parametrize("how", ["majority", "intersection"])
def test_the_largest_poll_is_reduced_without_a_call_for_each_item(how):
    outcomes = {f"a{n}": {"status": "answered", "value": [[], 0, {}] * 2000} for n in range(31)}
    result, calls = counted(Question("all_reduce", 5, reduce=how).result, outcomes)
    assert result["value"][:3] == [[], 0, {}] and calls < 2000


@pytest.mark.parametrize(
    ("values", "winner"),
    [([2e30, 11], 11), ([1e30, 11], 1e30), ([[1e30, 2], [1e30, 10]], [1e30, 10]), ([1e22, 1e21], 1e21)],
)
def test_a_tie_goes_to_the_first_spelling_with_whole_numbers_written_out(values, winner):
    outcomes = {f"a{n}": {"status": "answered", "value": value} for n, value in enumerate(values)}
    assert Question("all_reduce", 5, reduce="majority").result(outcomes)["value"] == winner
