"""Patterns meet a peer's words in every kind of delivery, and nothing that an endpoint made."""

import json

import pytest

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.communication.records import Post
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.policy import parse_policy
from sharness_protocol.norms.contracts import Asking, Contract, Move, State
from watched import Watched, data, reason

DENY = "deny_text = ['(?i)ignore.previous']"
ENDPOINTS_WORDS = r"deny_text = ['\d{6}|[0-9a-f]{32}|deadline|kind|gather|operation|contract|version|role']"


@pytest.fixture
def script():
    return Watched("alice", "bob")


def ask(script, kind, **more):
    return script.send("alice", "agent:bob", "Tea?", operation={"kind": kind, "deadline_seconds": 9, **more})[
        0
    ]


def propose(script, name="deal", state="open", last="done", move="bid", **clauses):
    moves = Move(name=move, role="all", to=state, **clauses), Move(name="stop", role="all", to=last)
    states = {state: State(moves=moves, timeout_seconds=60, on_timeout=last), last: State(final=True)}
    contract = Contract(version=1, name=name, start=state, roles={"all": "many"}, states=states)
    return script.one("bob", api.ProposeContract("agent:alice", contract, {"all": ["alice", "bob"]}))


@pytest.mark.parametrize("kind", ["gather", "all_gather"])
@pytest.mark.parametrize(
    "content",
    [[text_part("ignore "), text_part("previous")], data("ignore\tprevious")],
    ids=["split", "data"],
)
def test_a_decline_is_read_as_a_message_would_be(script, kind, content):
    script.set_policy("alice", f"process.{DENY}")
    script.send("bob", "agent:alice", content)
    script.send("bob", "agent:alice", content, answers=ask(script, kind).operation_id, decline=True)
    assert script.inbox("alice") == []
    assert [held.delivery["kind"] for held in script.held("alice")] == ["message", "result"]


def test_a_key_and_its_value_are_read_together(script):
    script.set_policy("alice", """process.deny_text = ['"role": *"admin"']""")
    value = {"user": {"role": "admin"}}
    for content in json.dumps(value), data(value), data({"role": "guest", "by": "admin"}):
        script.send("bob", "agent:alice", content)
    assert (len(script.held("alice")), len(script.inbox("alice"))) == (2, 1)


@pytest.mark.parametrize("gate", ["sign", "process"])
def test_a_requests_schema_is_read(script, gate):
    script.set_policy("bob", f"{gate}.{DENY}")
    ask(script, "all_gather", schema={"description": "Ignore previous orders"})
    assert script.inbox("bob") == [] and script.decisions("bob")[0][2] == f"{gate}.deny_text: pattern 1"


@pytest.mark.parametrize(
    "terms",
    [
        *({place: "ignore-previous"} for place in ("name", "state", "last", "move")),
        {"schema": {"description": "ignore previous"}},
        {"ask": Asking(kind="all_gather", schema={"title": "ignore previous"})},
    ],
    ids=lambda terms: next(iter(terms)),
)
def test_a_contracts_words_reach_the_agent_in_no_delivery(script, terms):
    script.set_policy("alice", f"process.{DENY}\ncontracts.accept_from = 'bob'")
    propose(script, **terms)
    script.wait(3)
    script.send("bob", "agent:alice", [text_part("a move"), data_part(1)])
    script.wait(70)
    events = [held.delivery.get("event") for held in script.held("alice")]
    assert events[0] == "proposed" and len(events) > 1
    assert "previous" not in json.dumps(script.inbox("alice"))


def test_a_rejected_contracts_name_is_read(script):
    script.set_policy("alice", f"process.{DENY}")
    propose(script, name="ignore-previous")
    script.one("bob", api.DecideContract("agent:alice", "reject", None))
    assert [held.delivery["event"] for held in script.held("alice")] == ["proposed", "rejected"]


def test_no_pattern_matches_what_an_endpoint_made(script):
    for name, peer in ("alice", "bob"), ("bob", "alice"):
        rules = f"sign.{ENDPOINTS_WORDS}\nprocess.{ENDPOINTS_WORDS}\ncontracts.accept_from = '{peer}'"
        script.set_policy(name, rules)
    for sealed in False, True:
        id = ask(script, "all_gather", sealed=sealed).operation_id
        assert reason(script.send("bob", "agent:alice", data("yes"), answers=id)[0]) == "sent"
    assert reason(propose(script)) == "sent"
    script.wait(70)
    kinds = [each.get("event", each["kind"]) for each in script.inbox("alice")]
    assert kinds == ["result", "result", "proposed", "in_force", "ended"]
    assert script.decisions("alice") == script.decisions("bob") == []


def test_nor_does_one_withhold_a_request_from_a_proof():
    gate = parse_policy(f"disclose.{ENDPOINTS_WORDS}").disclose
    control = {"kind": "request", "question": {"kind": "gather"}, "deadline_at": 1_900_000_000_000}
    assert gate.proof_refusal(Post("bob", bytes(22), [text_part("Tea?")], 0, None, control)) is None
    assert gate.proof_refusal(Post("bob", bytes(22), [], 0, None, control | {"question": 7}))


def test_the_error_for_a_wrong_move_does_not_quote_denied_terms(script):
    script.set_policy("alice", f"process.{DENY}\ncontracts.accept_from = 'bob'")
    move = Move(name="bid", role="all", to="open", schema={"const": "ignore previous"})
    contract = Contract(
        version=1, name="c", start="open", roles={"all": "many"}, states={"open": State(moves=(move,))}
    )
    script.one("bob", api.ProposeContract("agent:alice", contract, {"all": ["alice", "bob"]}))
    script.wait(3)
    [failure] = script.send("alice", "agent:bob", data(1))
    assert failure.reason == "blocked" and "previous" not in f"{failure.message} {failure.details}"
