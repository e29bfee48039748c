"""The pure rules: reductions, schemas, and the contract machine over a history."""

from itertools import permutations

import msgspec
import pytest

from rooms import Room
from sharness_protocol.communication.content import data_part
from sharness_protocol.communication.records import Place
from sharness_protocol.norms import controls as c
from sharness_protocol.norms.collectives import Question, commitment
from sharness_protocol.norms.ledger import Concluded
from sharness_protocol.norms.schemas import misfit, schema_problem


def reduced(how, values):
    outcomes = {f"m{n}": {"status": "answered", "value": value} for n, value in enumerate(values)}
    return Question("all_reduce", 1, reduce=how).result(outcomes | {"z": {"status": "no_answer"}})["value"]


@pytest.mark.parametrize(
    ("how", "values", "expected"),
    [
        ("majority", ["b", "a", "b"], "b"),
        ("majority", ["tea", "coffee"], "coffee"),
        ("majority", [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}, 0], {"a": 1, "b": 2}),
        ("majority", [True, 1, "x", "x"], "x"),
        ("sum", [2**62, 1, 2], 2**62 + 3),
        ("sum", [1e16, 1.0, -1e16], 1.0),
        ("sum", [1e308, 1e308], None),
        ("min", [3, -1.5, 2], -1.5),
        ("max", [3, -1.5, 2], 3),
        ("intersection", [[1, "a", "a"], ["a", 2], ["a", 1]], ["a"]),
        ("intersection", [[1], []], []),
        ("max", [], None),
    ],
)
def test_a_reduction_does_not_depend_on_who_said_what(how, values, expected):
    assert all(reduced(how, order) == expected for order in permutations(values))


@pytest.mark.parametrize(("how", "value"), [("sum", True), ("min", "1"), ("intersection", "ab")])
def test_a_reduction_takes_only_what_it_can_combine(how, value):
    assert how in Question("all_reduce", 1, reduce=how).misfit([data_part(value)])


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "https://schemas.invalid/a.json"}, "nothing is fetched"),
        ({"properties": {"default": {"items": {"$ref": "other.json#/$defs/a"}}}}, "nothing is fetched"),
        ({"items": {"$id": "https://schemas.invalid/"}}, "$id"),
        ({"unevaluatedProperties": False}, "not supported"),
        ({"pattern": r"(a)\1"}, "backreferences"),
        ({"type": "intger"}, "$.type"),
        ({"description": "x" * 20000}, "larger"),
    ],
)
def test_an_unusable_schema_is_refused(schema, cause):
    assert cause in schema_problem(schema)


def test_a_misfit_names_its_field():
    schema = {"properties": {"slots": {"items": {"$ref": "#/$defs/n"}}}, "$defs": {"n": {"type": "integer"}}}
    assert schema_problem(schema) is None
    assert misfit(schema, {"slots": [1]}) is None
    assert misfit(schema, {"slots": [1, "x"]}).startswith("$.slots[1]: ")


def test_costly_schemas_are_cut_short():
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(25)} | {"d25": {}}
    for defs in doubling, {"d0": {"$ref": "#/$defs/d0"}}:
        assert schema_problem(schema := {"$ref": "#/$defs/d0", "$defs": defs}) is None
        assert "too many steps" in misfit(schema, 1)
    assert "does not match" in misfit({"pattern": "^(a+)+$"}, "a" * 5000 + "!")


def test_a_sealed_answer_can_be_neither_changed_nor_copied():
    room, nonce = Room("a", "b", "c"), "0" * 64
    id = room.ask("a", Question("all_gather", 5, sealed=True))
    assert room.ledger.objection(room.draft("b", 7, c.Answer(id)), 0)
    for name in "bc":
        room.post(name, control=c.Commit(id, commitment(id, "b", nonce, [data_part(7)])))
    for name, value in ("b", 8), ("c", 7):
        assert "sealed" in room.ledger.objection(room.draft(name, value, c.Reveal(id, nonce)), 0).message
    room.post("b", 7, c.Reveal(id, nonce))
    room.post("a", control=c.Close(id, "reveals"))
    [concluded] = room.happened
    assert isinstance(concluded, Concluded) and concluded.operation.unrevealed == ["c"]


def test_turns_pass_and_three_missed_ones_end_the_round():
    room = Room("a", "b", "c")
    id = room.agree("round-robin", speakers=["c", "a", "b"])
    assert "not agent:a's turn" in room.ledger.objection(room.draft("a", 1), 0).message
    room.post("c", 1)
    stale = c.Timeout(id, room.run.step, "state")
    assert room.ledger.objection(room.draft("b", control=stale), 119).reason == "early"
    room.post("b", control=stale)
    room.post("c", control=stale)
    assert room.run.describe()["turn"] == ["agent:b"]
    for _ in range(2):
        last = room.post("a", control=c.Timeout(id, room.run.step, "state"))
    [term] = room.audit().terms
    assert (room.run, term.state, term.ended) == (None, "quiet", last)


def test_the_audit_judges_each_thread_by_its_own_contract():
    room, ids, cheats = Room("a", "b"), [], []
    for label in "steel", "brass":
        room.place = Place(label)
        ids.append(room.agree("negotiation", proposer=["a"], responder=["b"]))
        room.post("a", {"offer": 10})
        cheats.append(room.post("a", {"accept": True}))
    room.post("b", {"accept": True})
    room.place = None
    room.post("a", "invoice 17 is overdue")
    found = room.audit()
    assert [(term.thread, bool(term.ended)) for term in found.terms] == [("steel", False), ("brass", True)]
    assert [(each.contract_id, each.post_id) for each in found.breaches] == list(
        zip(ids, cheats, strict=True)
    )


def test_the_audit_names_the_post_that_broke_a_contract_and_no_other():
    room = Room("a", "b")
    room.post("b", "before")
    id = room.agree("negotiation", proposer=["a"], responder=["b"])
    room.post("a", {"offer": 10})
    cheat = room.post("a", {"accept": True})
    room.post("b", {"offer": 12})
    room.post("a", {"accept": True})
    room.post("b", "after")
    room.agree("round-robin", speakers=["a", "b"])
    found = room.audit()
    assert [(term.name, term.state, bool(term.ended)) for term in found.terms] == [
        ("negotiation", "agreed", True),
        ("round-robin", "talking", False),
    ]
    assert [msgspec.structs.astuple(breach)[:3] for breach in found.breaches] == [(id, cheat, "a")]


def test_verify_fails_a_well_signed_history_that_breaks_its_contract(tmp_path):
    from real import ok, refusal, run
    from signed_history import REGISTRY_KEY

    def verify(*options, heights=()):
        (proof := tmp_path / "proof.json").write_bytes(room.history.proof(*heights))
        return run("verify", proof, "--registry-key", REGISTRY_KEY.hex(), *options)

    room = Room("a", "b")
    room.agree("round-robin", speakers=["a", "b"])
    room.post("a", 1)
    assert "no post broke it" in ok(verify("--contract", "round-robin"))
    assert "never in force" in refusal(verify("--contract", "negotiation"))
    cheat = room.post("a", 2)
    assert cheat in refusal(verify())
    assert "not checked" in ok(verify(heights=(0, 3)))
    assert "whole history" in refusal(verify("--contract", "round-robin", heights=(0, 3)))
