"""The firewall at work in an endpoint: what is refused, held or blocked, and what its owner can do."""

import pytest

from sharness_protocol.communication.content import text_part
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.credentials import issue, revoke
from watched import TRIO, Watched, reason

HOLD = "process.deny_text = 'bad'"
RELY = "rely.credentials = {claim = 'a/b', issuer = 'carol'}"


@pytest.fixture
def script():
    return Watched("alice", "bob", "carol")


def to_bob(script, *texts, sender="alice"):
    return script.ask(sender, *(api.SendPost("agent:bob", text) for text in texts))


def held_texts(script):
    return [held.delivery["content"][0]["text"] for held in script.held("bob")]


def checking(gate, default="deny"):
    return f"check = {{file = 'c.py', gates = '{gate}', deadline_seconds = 3, default = '{default}'}}"


def test_each_gate_stops_a_post_in_its_own_way_and_logs_it(script):
    script.set_policy("bob", f"{HOLD}\nsign.deny_text = 'veto'\ndisclose.deny_text = 'secret'")
    refused, held, _ = to_bob(script, "veto", "bad", "fine")
    assert script.send("bob", "agent:alice", "secret")[0].reason == "blocked"
    assert reason(script.send("bob", "agent:alice", "veto, bad")[0]) == "sent"
    assert (script.texts("bob"), held_texts(script), script.texts("alice")) == (
        ["fine"],
        ["bad"],
        ["veto, bad"],
    )
    at, rule, alice = "2030-03-17T17:46:40.000Z", "{}.deny_text: pattern 1".format, "agent:alice"
    assert script.one("bob", api.ReadDecisions()) == [
        api.Decision(at, "sign", "refused", rule("sign"), alice, alice, refused.details["post_id"]),
        api.Decision(at, "process", "held", rule("process"), alice, alice, held.post_id),
        api.Decision(at, "disclose", "blocked", rule("disclose"), None, alice, None),
    ]
    counters = "firewall_refused", "firewall_held", "firewall_blocked", "refuse_signed"
    assert all(script.notes["bob"][counter] for counter in counters)


def test_the_log_keeps_the_latest_decisions_across_a_restart(script, monkeypatch):
    monkeypatch.setattr(limits, "DECISIONS", 4)
    script.set_policy("bob", HOLD)
    ids = [sent.post_id for sent in to_bob(script, *["bad"] * 3)]
    script.restart("bob")
    ids += [sent.post_id for sent in to_bob(script, *["bad"] * 3)]
    for page, limit, count in (512, 100, 4), (512, 2, 2), (512, 0, 1), (3, 100, 3):
        monkeypatch.setattr(limits, "INBOX_PAGE", page)
        assert [each.post_id for each in script.one("bob", api.ReadDecisions(limit))] == ids[-count:]


def test_a_broken_policy_is_reported_and_the_old_one_stays(script):
    script.set_policy("bob", HOLD)
    script.tell("bob", n.PolicyChanged(error="line 1: no"))
    to_bob(script, "bad")
    assert (held_texts(script), script.one("bob", api.GetStatus()).problems) == (
        ["bad"],
        {"policy": "line 1: no"},
    )
    script.set_policy("bob", "")
    to_bob(script, "bad too")
    assert (script.texts("bob"), script.one("bob", api.GetStatus()).problems) == (["bad too"], {})


def test_a_rate_is_per_sender_refills_by_the_minute_and_starts_afresh_with_a_new_policy(script):
    script.set_policy("bob", "process.posts_per_minute = 2")
    to_bob(script, "1", "2", "over")
    to_bob(script, "3", sender="carol")
    script.wait(29.75)
    to_bob(script, "still over")
    script.wait(0.5)
    to_bob(script, "4", "over again")
    script.set_policy("bob", "sign.posts_per_minute = 1\nprocess.posts_per_minute = 1")
    assert [reason(to_bob(script, text)[0]) for text in "56"] == ["sent", "refused"]
    assert script.texts("bob") == list("12345")


@pytest.mark.parametrize(("senders", "delivered"), [(1, 3), (2, 2)])
def test_only_so_many_senders_rates_are_remembered(script, monkeypatch, senders, delivered):
    monkeypatch.setattr(limits, "RATE_SENDERS", senders)
    script.set_policy("bob", "process.posts_per_minute = 1")
    for sender in "alice", "carol", "alice":
        to_bob(script, "hi", sender=sender)
    assert len(script.inbox("bob")) == delivered


def test_an_owner_releases_or_drops_held_posts_by_id_or_address_and_each_only_once(script, monkeypatch):
    monkeypatch.setattr(limits, "INBOX_PAGE", 2)
    script.set_policy("bob", HOLD)
    to_bob(script, "bad 1", "bad 2", "bad 3", "bad 4")
    to_bob(script, "bad 5", sender="carol")
    first, second = script.held("bob")
    assert script.one("bob", api.ReadHeld(limit=0)) == [first]
    assert script.one("bob", api.ReadHeld(first.held_id.upper(), 1)) == [second]
    orders = [
        api.ReleaseOrDrop(True, []),
        api.ReleaseOrDrop(False, [first.held_id.upper()]),
        api.ReleaseOrDrop(True, [second.held_id], "agent:carol"),
        api.ReleaseOrDrop(True, address="Agent: Carol"),
        api.ReleaseOrDrop(True),
        api.ReleaseOrDrop(True),
    ]
    assert script.ask("bob", *orders) == [0, 1, 0, 1, 3, 0]
    assert script.take("bob")[1]["post_id"] == second.delivery["post_id"]
    monkeypatch.setattr(limits, "INBOX_PAGE", 9)
    assert (script.texts("bob"), script.held("bob")) == (["bad 3", "bad 4"], [])
    assert [each[:2] for each in script.decisions("bob")[-5:]] == [("owner", "dropped")] + [
        ("owner", "released")
    ] * 4


@pytest.mark.parametrize("restart", [False, True])
def test_a_sender_counts_while_its_credential_stands_even_one_issued_before_the_policy(script, restart):
    def counts():
        if restart:
            script.restart("bob")
        script.take("bob")
        assert reason(to_bob(script, "hi")[0]) == "sent"
        return bool(script.inbox("bob"))

    to_bob(script, [issue("a/b", "alice")], sender="carol")
    script.set_policy("bob", RELY)
    assert counts()
    to_bob(script, [revoke("a/b", "alice")], sender="carol")
    assert not counts() and script.decisions("bob")[-1][:2] == ("rely", "held")
    to_bob(script, [issue("a/b", "alice")])
    assert not counts()
    to_bob(script, [issue("a/b", "alice")], sender="carol")
    assert counts()
    script.set_policy("bob", f"{RELY}\nprocess.deny = 'alice'")
    assert not counts()


def volley(script, times, peer="alice"):
    for _ in range(times):
        script.send("bob", f"agent:{peer}", "ping")
        to_bob(script, "pong", sender=peer)


def test_the_loop_breaker_holds_one_conversation_until_its_last_held_post_is_settled(script):
    script.set_policy("bob", "loop_breaker.limits = [[2, 600]]")
    to_bob(script, *["no turn"] * 4)
    for _ in range(3):
        script.send("bob", "agent:alice", "ping")
        script.restart("bob")
        to_bob(script, "pong", "and more")
        script.restart("bob")
    volley(script, 4)
    volley(script, 1, "carol")
    assert (len(script.take("bob")), len(script.held("bob")), script.notes["bob"]["loop_broken"]) == (9, 6, 1)
    script.ask("bob", api.ReleaseOrDrop(False, [script.held("bob")[0].held_id]))
    assert (
        "holding agent:alice (loop_breaker.limits"
        in script.one("bob", api.GetStatus()).problems["loop_breaker"]
    )
    script.ask("bob", api.ReleaseOrDrop(False))
    to_bob(script, "free again")
    assert script.texts("bob") == ["free again"] and script.settles()


def test_the_loop_breaker_can_be_turned_off(script):
    script.set_policy("bob", "loop_breaker = {enabled = false, limits = [[1, 600]]}")
    volley(script, 3)
    assert len(script.inbox("bob")) == 3


def test_the_owners_check_sees_posts_one_at_a_time_and_they_wait_for_it_across_a_restart(script):
    script.set_policy("bob", checking("process"))
    to_bob(script, "one", "two", "three")
    subject = script.judge("bob", True)
    assert (subject.sender, subject.principal, subject.content) == (
        "alice",
        "alice's owner",
        [text_part("one")],
    )
    script.wait(2.5)
    script.restart("bob")
    assert script.texts("bob") == ["one"]
    script.judge("bob", False, "x" * 300)
    script.judge("bob", True)
    assert (script.texts("bob"), script.held("bob")[0].rule) == (["one", "three"], "check: " + "x" * 200)
    assert script.settles()


@pytest.mark.parametrize(("default", "delivered"), [("allow", ["failed", "slow"]), ("deny", [])])
def test_the_default_is_the_verdict_of_a_check_that_fails_or_is_late(script, default, delivered):
    script.set_policy("bob", checking("process", default))
    to_bob(script, "denied", "failed", "slow")
    script.judge("bob", False)
    script.judge("bob", None, "it raised")
    script.wait(3)
    script.judge("bob", default == "deny")
    rules = ["check: denied", "check.default: it raised", "check.default: no verdict before the deadline"]
    assert (script.texts("bob"), [held.rule for held in script.held("bob")]) == (
        delivered,
        rules[: 3 - len(delivered)],
    )


def test_the_line_for_the_check_is_bounded_and_keeps_its_order_when_the_check_is_removed(script, monkeypatch):
    monkeypatch.setattr(limits, "SCREENING_POSTS", 3)
    script.set_policy("bob", f"{HOLD}\n{checking('process')}")
    to_bob(script, "1", "2")
    script.set_policy("bob", HOLD)
    to_bob(script, "3", "over", "bad")
    script.judge("bob", True)
    assert script.texts("bob") == ["1", "2", "3"]
    assert [held.rule[:10] for held in script.held("bob")] == ["check: 3 p", "process.de"]


def test_a_check_at_the_sign_gate_is_asked_once_about_each_post_of_a_peer(script):
    script.set_policy("bob", f"sign.deny_text = 'veto'\n{checking('sign')}")
    assert reason(script.send("bob", "agent:alice", "its own")[0]) == "sent"
    results = to_bob(script, "good", "denied", "veto")
    asked = [script.judge("bob", allow).content[0]["text"] for allow in (True, False)]
    assert script.settles() and (asked, script.screens["bob"]) == (["good", "denied"], [])
    assert list(map(reason, results)) == ["sent", "refused", "refused"]


def test_a_check_at_the_disclose_gate_sees_each_send_in_turn_before_anything_leaves(script):
    script.set_policy("alice", checking("disclose"))
    results = to_bob(script, "one", "two")
    later = to_bob(script, "three")
    assert script.said == [] and script.judge("alice", True).sender == "alice"
    script.judge("alice", False, "no")
    script.judge("alice", True)
    assert [*map(reason, results + later), *script.texts("bob")] == [
        "sent",
        "blocked",
        "sent",
        "one",
        "three",
    ]
    assert script.decisions("alice") == [("disclose", "blocked", "check: no")]


@pytest.mark.parametrize(("busy", "ends"), [(2, None), (2.25, "overloaded")])
def test_a_send_is_not_put_to_the_check_long_after_its_timeout(script, busy, ends):
    script.set_policy("alice", checking("disclose"))
    results = script.ask("alice", *[api.SendPost(TRIO, "hi", timeout=1)] * 2)
    script.wait(busy)
    script.judge("alice", True)
    assert reason(results[1]) == ends
