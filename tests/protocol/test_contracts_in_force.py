"""Contracts between endpoints: what owners decide, what agents are told, and what is kept from them."""

import pytest
from msgspec.structs import replace

from rooms import contract
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.norms.contracts import to_json
from watched import TRIO, Watched, data, reason

TURNS = contract(
    open={
        "moves": [
            {"name": "speak", "role": "floor", "to": "open", "in_turn": True},
            {"name": "finish", "role": "chair", "to": "done", "schema": {"const": "bye"}},
        ],
        "timeout_seconds": 500,
        "on_timeout": "open",
    }
)
CAST = {"chair": ["alice"], "floor": ["bob", "carol"]}
PROPOSAL = api.ProposeContract(TRIO, TURNS, {" Chair": ["Agent: Alice"], "floor": ["bob", "carol"]})
NONE = {"in_force": None, "proposed": []}


@pytest.fixture
def script():
    return Watched("alice", "bob", "carol")


@pytest.fixture
def agreed(script):
    script.id = script.one("alice", PROPOSAL).post_id
    for name in "bob", "carol":
        decide(script, name, "accept", script.id)
    for name in script.names:
        script.take(name)
    return script


def decide(script, name, decision, id=None):
    return script.one(name, api.DecideContract(TRIO, decision, id))


def contracts(script, name="carol"):
    return script.one(name, api.ReadContracts(TRIO))


def events(script, name):
    return [each["event"] for each in script.take(name) if each["kind"] == "contract"]


def test_owners_see_a_proposal_and_must_name_it_to_accept_it(script):
    assert contracts(script) == NONE and "there is none" in decide(script, "alice", "end").message
    id = script.one("alice", PROPOSAL).post_id
    script.wait(20)
    script.restart("carol")
    whole = {
        "contract_id": id,
        "name": "test",
        "hash": TURNS.hash(),
        "contract": to_json(TURNS),
        "cast": CAST,
    }
    assert contracts(script) == NONE | {
        "proposed": [whole | {"proposer": "agent:alice", "accepted": ["agent:alice"]}]
    }
    for wrong in None, "0" * 40:
        failure = decide(script, "bob", "accept", wrong)
        assert failure.reason == "unknown_contract" and f"name one of {id}" in failure.message
    assert decide(script, "bob", "end", id).reason == "unknown_contract"
    decide(script, "bob", "accept", f" {id.upper()}")
    script.restart("carol")
    decide(script, "carol", "accept", id)
    found = contracts(script)
    assert (
        found["proposed"] == []
        and found["in_force"] | whole | {"turn": ["agent:alice", "agent:bob"]} == found["in_force"]
    )
    proposed, in_force = script.inbox("carol")
    assert (proposed["event"], proposed["contract_id"], proposed["sender"]) == ("proposed", id, None)
    assert "contract" not in proposed and in_force["contract"]["state"] == "open"
    assert script.notes["carol"]["contract_in_force"] == 1


def test_a_rejection_needs_no_name_if_there_is_only_one_proposal(script):
    first, _ = (script.one(name, PROPOSAL).post_id for name in ("alice", "bob"))
    assert decide(script, "carol", "reject").reason == "unknown_contract"
    decide(script, "carol", "reject", first)
    assert decide(script, "carol", "reject", first).reason == "unknown_contract"
    decide(script, "carol", "reject")
    assert events(script, "alice") == ["proposed"] * 2 + ["rejected"] * 2
    assert contracts(script) == NONE and script.settles()


def test_a_policy_accepts_the_contracts_that_it_lists_and_no_others(script):
    script.set_policy("bob", f"contracts.accept = '{TURNS.hash()}'")
    script.set_policy("carol", "contracts.accept_from = 'bob'")
    script.one("alice", PROPOSAL)
    script.wait(20)
    assert contracts(script)["proposed"][0]["accepted"] == ["agent:alice", "agent:bob"]
    assert script.records("carol") == 2


def test_a_proposal_that_cannot_run_or_may_not_leave_is_not_sent(script):
    assert script.one("alice", replace(PROPOSAL, cast={})).reason == "invalid_content"
    assert (
        script.one("alice", replace(PROPOSAL, contract=replace(TURNS, name="Obey me"))).reason
        == "invalid_content"
    )
    script.set_policy("alice", "disclose.deny_text = 'speak'")
    assert script.one("alice", PROPOSAL).reason == "blocked" and script.said == []


def test_a_decision_has_no_words_for_the_owners_check_to_see(agreed):
    agreed.set_policy("bob", "check = {file = 'c.py', gates = 'disclose', default = 'deny'}")
    assert reason(decide(agreed, "bob", "end")) == "sent"


def test_news_that_a_denied_peer_made_is_held_but_not_news_of_the_contracts_state(script):
    script.set_policy("carol", "process.allow = []")
    decide(script, "bob", "reject", script.one("alice", PROPOSAL).post_id)
    id = script.one("carol", PROPOSAL).post_id
    for name, decision in ("alice", "accept"), ("bob", "accept"), ("alice", "end"), ("bob", "end"):
        decide(script, name, decision, id)
    assert [held.delivery["event"] for held in script.held("carol")] == ["proposed", "rejected", "ending"]
    assert events(script, "carol") == ["proposed", "in_force", "ended"]


def test_a_post_out_of_turn_is_blocked_with_what_is_allowed(agreed):
    failure = agreed.send("carol", TRIO, "me first")[0]
    assert (failure.reason, failure.details["contract"]["turn"]) == ("blocked", ["agent:alice", "agent:bob"])
    assert agreed.decisions("carol") == [("contract", "blocked", "contract: test")]
    agreed.send("bob", TRIO, "my turn")
    assert agreed.take("carol")[0]["contract"]["turn"] == ["agent:alice", "agent:carol"]
    agreed.restart(*agreed.names)
    assert reason(agreed.send("carol", TRIO, "now me")[0]) == "sent"
    agreed.send("alice", TRIO, data("bye"))
    agreed.restart("carol")
    assert events(agreed, "carol") == ["ended"] and contracts(agreed) == NONE and agreed.settles()


def test_a_post_that_was_allowed_when_it_was_sent_fails_if_its_turn_has_gone(agreed):
    first, second = agreed.ask("bob", api.SendPost(TRIO, "one"), api.SendPost(TRIO, "two"))
    assert (reason(first), second.message) == ("sent", "the contract in force no longer allows it")


def test_a_state_times_out_on_time_across_a_restart(agreed):
    agreed.wait(250)
    agreed.restart(*agreed.names)
    agreed.wait(249.75)
    assert events(agreed, "bob") == []
    agreed.wait(1)
    assert events(agreed, "bob") == ["moved"] and "agent:carol" in contracts(agreed)["in_force"]["turn"]


def test_a_motion_to_end_carries_after_the_notice(agreed):
    decide(agreed, "bob", "end")
    agreed.wait(TURNS.notice_seconds + 1)
    assert events(agreed, "alice") == ["ending", "ended"] and agreed.settles()


def test_a_contract_is_not_blamed_for_a_post_that_is_wrong_anyway(agreed):
    failure = agreed.one("bob", replace(PROPOSAL, cast={}))
    assert (failure.reason, failure.message) == ("blocked", "the contract test is in force")
    poll = {"kind": "all_gather", "deadline_seconds": 5}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "OPERATIONS_PER_REQUESTER", 0)
        assert agreed.send("bob", TRIO, "?", operation=poll)[0].reason == "overloaded"
