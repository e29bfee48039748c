"""Which rules for schemas the endpoints name, and that they reach one result by them."""

from random import Random

import pytest

from sharness_protocol.communication.content import text_part
from sharness_protocol.endpoint import api
from sharness_protocol.norms import controls as c
from sharness_protocol.norms.collectives import Question
from sharness_protocol.norms.contracts import Contract, Move, State, to_json
from sharness_protocol.norms.ledger import Ledger
from signed_history import History
from watched import TRIO, Watched, data, reason

PRICE = {"multipleOf": 0.01}
SET = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}


def contract(move):
    return Contract(version=1, name="c", start="s", roles={"r": "one"}, states={"s": State(moves=(move,))})


@pytest.mark.parametrize(
    ("schema", "value", "wrong"),
    [
        (PRICE, 19.99, 19.995),
        ({"items": {"pattern": r"^\p{L}{1,64}$"}}, ["Łódź"], ["1"]),
        (SET | {"maxItems": 1000}, list(range(700)), [*range(700), 1]),
    ],
)
def test_all_reach_one_result_across_a_restart(schema, value, wrong):
    script = Watched("alice", "bob", "carol")
    operation = {"kind": "all_gather", "deadline_seconds": 60, "schema": schema}
    id = script.send("alice", TRIO, "?", operation=operation)[0].operation_id
    assert script.take("bob")[0]["schema"] == schema
    script.restart(*script.names)
    assert reason(script.send("bob", TRIO, data(wrong), answers=id)[0]) == "invalid_content"
    for name in "bob", "carol":
        assert reason(script.send(name, TRIO, data(value), answers=id)[0]) == "sent"
    for name in script.names:
        assert [outcome["value"] for outcome in script.inbox(name)[-1]["outcomes"].values()] == [value] * 2


def test_a_gather_takes_a_large_set_without_naming_rules():
    script = Watched("alice", "bob")
    operation = {"kind": "gather", "deadline_seconds": 60, "schema": SET}
    id = script.send("alice", "agent:bob", "?", operation=operation)[0].operation_id
    numbers = list(range(3000))
    assert "twice" in script.send("bob", "agent:alice", data([*numbers, 1]), answers=id)[0].message
    assert reason(script.send("bob", "agent:alice", data(numbers), answers=id)[0]) == "sent"
    assert script.inbox("alice")[-1]["outcomes"] == {"agent:bob": {"status": "answered", "value": numbers}}
    # A released member computes this result too, and gives up.
    assert "steps" in Question("all_gather", 5, SET).settled().misfit(data(numbers))


def test_a_contract_keeps_its_rules_across_a_restart():
    script = Watched("alice", "bob")
    terms = contract(Move(name="bid", role="r", to="s", schema=PRICE))
    id = script.one("alice", api.ProposeContract("agent:bob", terms, {"r": ["agent:alice"]})).post_id
    script.one("bob", api.DecideContract("agent:alice", "accept", id))
    script.restart(*script.names)
    ends = [reason(script.send("alice", "agent:bob", data(price))[0]) for price in (19.99, 19.995)]
    assert ends == ["sent", "blocked"]


def request(history, question):
    sent_at = history.post("a", "?").post.sent_at
    return history.post("a", [text_part("?")], control=to_json(c.Request(question, sent_at + 5000)))


def test_nobody_signs_an_answer_that_a_released_member_might_judge_otherwise():
    history, ledger = History("a", "b"), Ledger(("a", "b"))
    asked = request(history, Question("all_gather", 5, {"pattern": "a[ab]{1000}c"}))
    ledger.apply(asked, 0)
    noise = "".join(Random(0).choices("ab", k=16000))
    answer = history.post("b", data(noise), control=to_json(c.Answer(asked.id)))
    assert ledger.objection(answer, 0).reason == "invalid_content"
    assert ledger.objection(answer, None) is None
