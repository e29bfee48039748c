"""Sends that wait for the owner, deliveries that the agent sets aside, and reading in turn."""

import msgspec
import pytest

from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from watched import Watched, reason

ORDER = "Purchase order 17"


@pytest.fixture
def script():
    script = Watched("alice", "bob", "carol")
    script.set_policy("alice", "[disclose]\nask_text = ['(?i)purchase order']")
    return script


def waiting(script):
    return script.one("alice", api.ReadApprovals())


def test_a_post_waits_across_a_restart_and_is_then_sent_once(script):
    [first] = script.send("alice", "agent:bob", ORDER, key="k")
    assert (first.reason, first.details["waiting_for"]) == ("pending", ["owner"])
    assert first.details["cause"] == "owner"
    script.send("alice", "agent:bob", "a later one")
    script.restart("alice")
    assert reason(script.send("alice", "agent:bob", ORDER, key="k")[0]) == "pending"
    [one] = waiting(script)
    assert (one.address, one.content[0]["text"], one.rule) == (
        "agent:bob",
        ORDER,
        "disclose.ask_text: pattern 1",
    )
    answers = script.ask("alice", api.DecideApproval(one.id, True), api.DecideApproval(one.id, True))
    assert [reason(each) for each in answers] == [None, "unknown_post"]
    assert script.send("alice", "agent:bob", ORDER, key="k")[0].post_id == one.id == first.details["post_id"]
    assert script.texts("bob") == ["a later one", ORDER] and script.inbox("bob")[1]["post_id"] == one.id
    assert not waiting(script) and script.settles()


@pytest.mark.parametrize(("end", "why"), [("reject", "blocked"), ("wait", "expired"), ("deny", "blocked")])
def test_the_agent_is_told_when_it_is_never_sent(script, end, why):
    script.send("alice", "agent:bob", ORDER, key="k")
    [one] = waiting(script)
    if end == "wait":
        script.wait(limits.APPROVAL_SECONDS + 1)
    else:
        script.set_policy("alice", "[disclose]\ndeny_text = ['17']")
        script.ask("alice", api.DecideApproval(one.id, end == "deny"))
    assert [(each["kind"], each["reason"]) for each in script.inbox("alice")] == [("failure", why)]
    assert reason(script.send("alice", "agent:bob", ORDER, key="k")[0]) == why
    assert not script.inbox("bob") and not waiting(script)


@pytest.mark.parametrize("end", ["refused", "expired", "reject", "certified"])
def test_the_owner_can_see_that_a_post_failed_after_it_was_asked(script, end):
    script.send("alice", "agent:bob", "hello")
    script.send("alice", "agent:bob", ORDER)
    [one] = waiting(script)
    if end == "refused":
        script.set_policy("bob", "[sign]\ndeny = ['alice']")
    if end == "expired":
        script.wait(limits.APPROVAL_SECONDS + 1)
    else:
        script.ask("alice", api.DecideApproval(one.id, end != "reject"))
        script.wait(10)
    failed = [each for each in script.one("alice", api.ReadDecisions()) if each.action == "failed"]
    expected = [("send", end, None, "agent:bob", one.id)] if end in ("refused", "expired") else []
    assert [(d.gate, d.rule, d.sender, d.address, d.post_id) for d in failed] == expected


def test_cancelling_a_post_that_waits_says_what_to_do_instead(script):
    [first] = script.send("alice", "agent:bob", ORDER)
    assert "reject it" in script.one("alice", api.CancelPost(first.details["post_id"])).message
    assert len(waiting(script)) == 1


def test_a_rule_asks_only_for_its_recipients(script):
    script.set_policy("alice", "[[disclose.rules]]\nto = 'bob'\nask_text = 'order'")
    sends = [script.send("alice", to, ORDER)[0] for to in ("agent:bob", "agent:carol", "group:bob,carol")]
    assert list(map(reason, sends)) == ["pending", "sent", "pending"]


def test_the_owners_check_can_ask(script):
    script.set_policy("alice", "[check]\nfile = 'x.py'\ngates = ['disclose']\ndefault = 'deny'")
    script.send("alice", "agent:bob", "500 euros")
    script.tell("alice", n.Verdict(script.screens.pop("alice")[0].id, False, "too dear", ask=True))
    [one] = waiting(script)
    script.ask("alice", api.DecideApproval(one.id, True))
    assert (one.rule, script.texts("bob")) == ("check asks: too dear", ["500 euros"])


def test_waiting_posts_are_bounded(script, monkeypatch):
    monkeypatch.setattr(limits, "APPROVALS", 1)
    assert [reason(script.send("alice", "agent:bob", ORDER)[0]) for _ in "12"] == ["pending", "overloaded"]


def test_a_delivery_that_is_set_aside_is_held_once_and_can_be_released(script):
    script.send("bob", "agent:alice", "hard")
    order = api.SetAside(script.inbox("alice")[0]["delivery_id"], "exit status 1")
    script.ask("alice", order, order)
    assert [held.rule for held in script.held("alice")] == ["runtime: exit status 1"]
    assert not script.inbox("alice")
    script.ask("alice", api.ReleaseOrDrop(True))
    assert script.texts("alice") == ["hard"]


def test_reading_in_turn_finds_a_friend_behind_a_flood(script):
    script.ask("bob", *(api.SendPost("agent:alice", f"flood {i}") for i in range(600)))
    script.wait(1)
    script.send("carol", "agent:alice", "a friend")
    read = []
    for limit in (1, 1, 3):
        page = script.one("alice", api.ReadInbox(limit=limit, in_turn=True))
        read += map(msgspec.json.decode, page.deliveries)
        script.ask("alice", api.Acknowledge([each["delivery_id"] for each in read]))
    assert [each["content"][0]["text"] for each in read] == [
        "flood 0",
        "a friend",
        "flood 1",
        "flood 2",
        "flood 3",
    ]


@pytest.mark.parametrize("leaves", ["never", "at once", "later", "another"])
def test_a_failure_becomes_a_delivery_once_its_caller_has_gone(script, leaves):
    script.send("alice", "agent:bob", "hello")
    script.set_policy("bob", "[sign]\ndeny = ['alice']")
    script.crash("bob")
    leave = api.StopWaiting([len(script._replies) + 99 * (leaves == "another")])
    script.ask("alice", api.SendPost("agent:bob", "anyone?", timeout=300), *[leave] * (leaves == "at once"))
    if leaves in ("later", "another"):
        assert script.ask("alice", leave) == [None]
    script.start("bob")
    script.wait(60)
    told = [each["reason"] for each in script.inbox("alice")], script.decisions("alice")
    gone = leaves in ("at once", "later")
    assert told == ((["refused"], [("send", "failed", "refused")]) if gone else ([], []))


@pytest.mark.parametrize(("text", "logged"), [("hello", ["unknown_agent"]), (ORDER, [])])
def test_a_send_that_is_turned_down_after_its_caller_has_gone_is_logged(script, text, logged):
    to = "agent:nobody" if logged else "agent:bob"
    script.ask("alice", api.SendPost(to, text), api.StopWaiting([len(script._replies)]))
    assert [rule for _, action, rule in script.decisions("alice") if action == "failed"] == logged
