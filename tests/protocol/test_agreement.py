"""The protocol's rules, one short story each."""

import pytest

from script import Script
from sharness_protocol.communication.members import quorum
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api

FOUR = ("alice", "bob", "carol", "dave")
GROUP = "group:alice,bob,carol,dave"


@pytest.fixture
def four():
    script = Script(*FOUR)
    script.send("alice", GROUP, "genesis")
    script.wait(10)
    script.said.clear()
    return script


def test_quorums():
    assert [quorum(n) for n in (2, 3, 4, 5, 6, 7, 10, 32)] == [2, 3, 3, 4, 5, 5, 7, 22]


def test_a_post_takes_three_trips_and_then_all_goes_quiet(four):
    (sent,) = four.send("bob", GROUP, "hello")
    assert sent.address == GROUP
    assert sorted(four.said) == sorted(
        ["bob: h1 PROPOSE r0", *(f"{name}: h1 {kind} r0" for name in FOUR for kind in ("ACTION", "DURABLE"))]
    )
    assert four.texts("carol") == ["genesis", "hello"]
    assert four.texts("bob") == ["genesis"]
    four.wait(30)
    assert four.quiet


def test_posts_that_arrive_together_share_a_record(four):
    four.ask("alice", *(api.SendPost(GROUP, str(number), f"key{number}") for number in range(50)))
    assert four.texts("dave")[1:] == [str(number) for number in range(50)]
    assert four.records("dave") == 2


def test_genesis_waits_for_everyone_and_says_for_whom():
    script = Script(*FOUR)
    script.crash("dave")
    result = script.send("alice", GROUP, "hello", key="k", timeout=20)
    script.wait(21)
    assert (result[0].reason, result[0].details["waiting_for"]) == ("pending", ["agent:dave"])
    script.start("dave")
    script.wait(30)
    assert script.send("alice", GROUP, "hello", key="k")[0].post_id == result[0].details["post_id"]
    assert script.texts("dave") == ["hello"]


def test_a_pending_send_names_the_router_when_that_is_what_is_missing(four):
    four.crash("router")
    result = four.send("alice", GROUP, "hello", timeout=5)
    four.wait(6)
    assert result[0].reason == "pending"
    assert "cannot reach the Router" in result[0].message and "agent:" not in result[0].message
    four.start("router")
    four.wait(10)
    assert four.texts("bob") == ["genesis", "hello"]


def test_a_record_staged_by_one_member_is_carried_while_its_author_is_down(four):
    four.lose = lambda to, label: "DURABLE" in label or to == "dave" or ("ACTION" in label and to != "bob")
    four.send("alice", GROUP, "staged at bob")
    four.crash("alice")
    four.lose = lambda to, label: False
    four.crash("router")  # with its backlog
    four.start("router")
    four.wait(10)
    assert any(label.startswith("carol: h1 CARRY") for label in four.said), four.said
    assert four.texts("dave") == ["genesis", "staged at bob"]


def test_the_last_record_before_a_silence_reaches_a_member_that_heard_nothing(four):
    four.lose = lambda to, label: to == "dave"
    four.send("alice", GROUP, "last words")
    four.wait(100)
    assert four.records("dave") == 1
    four.lose = lambda to, label: False
    four.wait(110)
    assert four.texts("dave") == ["genesis", "last words"]
    assert four.quiet


def test_a_refused_post_is_cut_from_its_batch_and_the_rest_keep_their_order(four):
    for name in ("bob", "carol"):
        four.set_policy(name, '[sign]\ndeny_text = ["veto"]')
    results = four.ask("alice", *(api.SendPost(GROUP, text, text) for text in ("one", "veto", "two")))
    assert [getattr(result, "reason", "sent") for result in results] == ["sent", "refused", "sent"]
    assert four.texts("dave") == ["genesis", "one", "two"]
    assert four.send("alice", GROUP, "veto", key="veto")[0].reason == "refused"


def test_one_refusal_in_four_stops_nothing(four):
    four.set_policy("bob", '[sign]\ndeny = ["agent:alice"]')
    assert four.send("alice", GROUP, "hello")[0].post_id


@pytest.mark.parametrize("posts", [1, 20])
def test_posts_that_a_minority_refuses_wait_quietly_for_whoever_is_away(four, posts):
    four.set_policy("bob", '[sign]\ndeny = ["agent:alice"]')
    four.crash("dave")
    four.ask("alice", *(api.SendPost(GROUP, str(number)) for number in range(posts)))
    four.wait(7200)
    four.said.clear()
    four.wait(3600)
    assert four.inbox("alice") == [] and len(four.said) < 40
    four.start("dave")
    four.wait(10)
    assert four.texts("carol")[1:] == [str(number) for number in range(posts)]


def test_two_such_posts_do_not_change_rounds_for_ever(four):
    four.set_policy("bob", '[sign]\ndeny = ["agent:alice", "agent:carol"]')
    four.crash("dave")
    for name in "alice", "carol":
        four.send(name, GROUP, name)
    four.wait(7200)
    four.said.clear()
    four.wait(3600)
    assert len(four.said) < 300
    four.start("dave")
    four.wait(60)
    assert sorted(four.texts("bob")) == ["alice", "carol", "genesis"]


def test_such_a_post_holds_up_no_other_author(four):
    four.set_policy("bob", '[sign]\ndeny = ["agent:alice"]')
    four.crash("dave")
    four.send("alice", GROUP, "waits")
    four.wait(600)
    result = four.send("carol", GROUP, "passes")
    four.wait(10)
    assert result[0].post_id and four.texts("bob") == ["genesis", "passes"]


def test_such_a_post_is_withdrawn_when_it_expires_and_the_next_goes_on(four):
    four.set_policy("bob", '[sign]\ndeny_text = ["veto"]')
    four.crash("dave")
    first = four.send("alice", GROUP, "veto", expires_in=500, timeout=600)
    four.wait(499)
    assert first == [None]
    four.wait(10)
    assert (first[0].reason, four.records("carol"), four.texts("carol")) == ("expired", 2, ["genesis"])
    results = four.ask("alice", api.SendPost(GROUP, "veto", expires_in=5), api.SendPost(GROUP, "fine"))
    four.wait(20)
    assert (results[0].reason, four.texts("carol")) == ("expired", ["genesis", "fine"])


def test_a_queue_that_more_than_f_members_refuse_fails_as_it_goes(four):
    for name in "bob", "carol":
        four.set_policy(name, '[sign]\ndeny_text = ["veto"]')
    results = four.ask("alice", *(api.SendPost(GROUP, text) for text in ["veto"] * 20 + ["fine"]))
    four.wait(15)
    assert [getattr(result, "reason", "sent") for result in results] == ["refused"] * 20 + ["sent"]


def test_a_pending_post_that_expires_comes_back_as_a_failure():
    script = Script("alice", "bob")
    script.crash("bob")
    result = script.send("alice", "agent:bob", "lunch?", timeout=1, expires_in=5)
    script.wait(10)
    script.start("bob")
    script.wait(20)
    (failure,) = script.inbox("alice")
    assert (failure["kind"], failure["reason"], failure["sender"]) == ("failure", "expired", None)
    assert failure["post_id"] == result[0].details["post_id"]
    assert script.inbox("bob") == []


def test_a_key_means_one_post_even_when_repeated_at_once_or_after_a_crash(four):
    same = api.SendPost(GROUP, "once", "k")
    first, second, other = four.ask("alice", same, same, api.SendPost(GROUP, "else", "k"))
    assert first == second
    assert (other.reason, other.details["post_id"]) == ("key_conflict", first.post_id)
    four.crash("alice")
    four.start("alice")
    assert four.ask("alice", same) == [first]
    assert four.texts("bob") == ["genesis", "once"]


def test_a_registry_outage_blocks_only_new_names():
    script = Script("alice", "bob", "carol", "dave")
    script.send("alice", "group:bob,carol", "hello")
    script.crash("registry")
    assert script.send("bob", "agent:carol", "a new conversation")[0].post_id
    result = script.send("bob", "agent:dave", "a new name")
    script.wait(limits.LOOKUP_TIMEOUT + 1)
    assert result[0].reason == "unavailable"


def test_waiting_authors_take_turns(four):
    four.crash("router")
    for name in FOUR:
        four.ask(
            name, *(api.SendPost(GROUP, "x" * limits.CONTENT_BYTES, f"k{number}") for number in range(9))
        )
    four.start("router")
    four.wait(60)
    senders = []
    while page := four.inbox("alice"):
        senders += [delivery["sender"] for delivery in page]
        four.ask("alice", api.Acknowledge([delivery["delivery_id"] for delivery in page]))
    assert len(senders) == 27
    assert len(set(senders[:9])) == 3


def test_idle_conversations_are_forgotten_and_load_again(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_CONVERSATIONS", 0)
    script = Script("alice", "bob")
    for text in ("one", "two", "three"):
        script.send("alice", "agent:bob", text)
        script.wait(30)
        assert script.quiet
    assert script.texts("bob") == ["one", "two", "three"]


def test_a_sender_has_a_quota_of_unfinished_conversations(monkeypatch):
    monkeypatch.setattr(limits, "UNFINISHED_GENESIS_PER_SENDER", 1)
    script = Script(*FOUR)
    script.crash("dave")
    script.send("alice", "group:bob,dave", "never finished")
    assert script.send("alice", "agent:bob", "over the quota") == [None]
    assert script.send("carol", "agent:bob", "from another sender")[0].post_id


def test_a_full_outbox_refuses_quickly(monkeypatch):
    monkeypatch.setattr(limits, "OUTBOX_POSTS", 2)
    script = Script("alice", "bob")
    script.crash("bob")
    results = script.ask("alice", *[api.SendPost("agent:bob", "hello")] * 3)
    assert (results[:2], results[2].reason) == ([None, None], "overloaded")


def test_an_author_whose_unseen_proposal_failed_still_gets_its_next_post_in(four):
    # bob refuses the first post in round 0. It expires, and only alice sees what she proposes in round 1.
    four.set_policy("bob", '[sign]\ndeny_text = ["veto"]')
    four.lose = lambda to, label: "PROPOSE r0" in label if to == "alice" else "PROPOSE r1" in label
    results = four.ask("alice", api.SendPost(GROUP, "veto", expires_in=0.5), api.SendPost(GROUP, "next"))
    four.wait(3)
    four.lose = lambda to, label: False
    four.wait(20)
    assert results[0].reason == "expired"
    assert four.texts("carol") == ["genesis", "next"]


def test_an_author_that_alone_has_staged_its_record_answers_when_it_carries_it():
    script = Script("alice", "bob", "carol")
    script.lose = lambda recipient, label: (
        recipient != "alice" and "alice" not in label and "ACTION r0" in label
    )
    sent = script.send("alice", "group:bob,carol", "hello", timeout=300)
    script.wait(60)
    assert sent[0].post_id and "alice: h0 CARRY r1" in " ".join(script.said)
