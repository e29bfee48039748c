"""Dropping a conversation's content."""

import pytest

from keepers import FOUR, GROUP, Keepers
from sharness_protocol.endpoint import api
from watched import data


@pytest.fixture
def pair():
    script = Keepers("alice", "bob")
    script.say("alice", "agent:bob", "first secret", "second secret")
    return script


def holds(script, name, text):
    return any(text.encode() in row for row in script.storage[name].rows.values())


def test_content_leaves_the_records_the_inbox_and_the_held_list(pair):
    pair.set_policy("bob", "[process]\ndeny_text = ['third']")
    pair.say("alice", "agent:bob", "third secret")
    assert pair.one("bob", api.Forget("agent:alice")) == api.Forgot(3, 3, 0, [])
    assert not holds(pair, "bob", "secret") and pair.records("bob") == 3
    pair.restart("bob")
    pair.say("bob", "agent:alice", "it goes on")
    assert pair.one("bob", api.Forget("agent:nobody")) == api.Forgot(0, 0, 0, []) and pair.settles()


def test_it_stops_at_the_date_and_may_keep_what_is_unread(pair):
    assert pair.one("bob", api.Forget("agent:alice", pair.now - 10, keep_unread=True)) == api.Forgot(
        1, 0, 1, []
    )
    assert pair.texts("bob") == ["first secret", "second secret"]


def test_a_date_in_the_future_does_not_keep_what_follows(pair):
    pair.clock_errors["alice"], pair.router_tells_time = 10**6, False
    pair.say("alice", "agent:bob", "from the future")
    pair.say("bob", "agent:alice", "after it")
    assert pair.one("bob", api.Forget("agent:alice", pair.now)).posts == 4


def test_it_keeps_what_a_member_may_still_need():
    script = Keepers(*FOUR)
    script.say("alice", GROUP, "first")
    script.crash("dave")
    script.say("alice", GROUP, "second")
    assert script.one("alice", api.Forget(GROUP)) == api.Forgot(1, 0, 1, ["agent:dave"])


def test_it_keeps_an_operation_that_is_still_open(pair):
    pair.send("alice", "agent:bob", "?", operation={"kind": "all_gather", "deadline_seconds": 600})
    pair.wait(10)
    assert pair.one("alice", api.Forget("agent:bob")) == api.Forgot(2, 0, 1, ["norms"])


def test_a_gathers_result_goes_with_any_conversation_that_it_quotes():
    script = Keepers("alice", "bob", "carol")
    [asked] = script.send(
        "alice", "group:bob,carol", "?", operation={"kind": "gather", "deadline_seconds": 60}
    )
    for name in "bob", "carol":
        script.send(name, "agent:alice", data(f"{name}'s secret"), answers=asked.operation_id)
    script.wait(10)
    assert script.one("alice", api.Forget("agent:bob")).deliveries == 1 and not holds(
        script, "alice", "bob's secret"
    )


def test_a_lost_store_recovers_from_a_peer_that_has_forgotten(pair):
    pair.one("alice", api.Forget("agent:bob", pair.now - 10))
    pair.put_back("bob", {})
    pair.wait(10)
    assert (pair.texts("bob"), pair.records("bob")) == (["second secret"], 2)
    pair.say("alice", "agent:bob", "back")


def test_one_member_that_has_forgotten_does_not_cost_a_recovering_one_the_content():
    script = Keepers(*FOUR)
    script.say("alice", GROUP, "first", "second")
    for name in "alice", "carol":
        assert script.one(name, api.Forget(GROUP)).posts == 2
    script.put_back("bob", {})
    script.wait(20)
    assert script.texts("bob") == ["first", "second"]
