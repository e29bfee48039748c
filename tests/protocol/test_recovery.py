"""Stores that are lost, restored, damaged or copied."""

import pytest

from keepers import FOUR, GROUP, Keepers
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.losses import CAUSES
from sharness_protocol.endpoint.store import tables
from watched import data, reason


@pytest.fixture
def pair():
    script = Keepers("alice", "bob")
    script.say("alice", "agent:bob", "one")
    return script


@pytest.fixture
def four():
    script = Keepers(*FOUR)
    script.say("alice", GROUP, "one")
    return script


def test_a_deleted_store_gets_every_conversation_back_and_says_so(four):
    four.say("carol", "agent:bob", "direct")
    four.say("bob", GROUP, "mine")
    four.put_back("bob", {})
    four.wait(10)
    assert sorted(four.marks("bob")) == [("direct", True), ("one", True)]
    status = four.status("bob")
    assert (status.problems, status.recovery.cause, status.recovery.own_posts) == (
        {},
        "the store was lost",
        1,
    )
    four.say("carol", "agent:bob", "later")
    assert four.marks("bob") == [("later", False)] and four.settles()


@pytest.mark.parametrize("told", ["restored", None])
def test_an_older_store_marks_what_comes_again_and_sends_nothing_twice(pair, told):
    backup, cursor = pair.backup("bob"), pair.one("bob", api.ReadInbox()).cursor
    pair.say("alice", "agent:bob", "two")
    paid = pair.say("bob", "agent:alice", "pay 10")
    pair.take("bob")
    pair.put_back("bob", backup, told)
    assert pair.say("bob", "agent:alice", "pay 10") == paid and pair.texts("alice") == ["pay 10"]
    assert len(pair.one("bob", api.ReadInbox(cursor)).deliveries) == 1
    assert pair.marks("bob") == [("one", True), ("two", True)]
    assert reason(pair.send("bob", "agent:alice", "pay 20", key="pay 10")[0]) == "key_conflict"


def test_a_key_that_is_repeated_before_the_history_is_back_finds_its_post(pair):
    backup, paid = pair.backup("bob"), pair.say("bob", "agent:alice", "pay 10")
    pair.crash("alice")
    pair.put_back("bob", backup, "restored")
    again = pair.send("bob", "agent:alice", "pay 10", key="pay 10")
    assert "must hear from agent:alice" in pair.status("bob").problems["recovery"]
    pair.start("alice")
    pair.wait(10)
    assert again == [paid] and pair.texts("alice") == ["pay 10"] and pair.settles()


def test_runs_that_end_before_the_registry_answers_do_not_hide_a_rollback(pair):
    backup = pair.backup("bob")
    pair.say("alice", "agent:bob", "two")
    pair.wait(60)
    pair.lose_answer = lambda recipient, label: label == "witnessed"
    pair.crash("alice")
    pair.put_back("bob", backup)
    for _ in range(9):
        pair.crash("bob")
        pair.start("bob")
    pair.lose_answer = lambda recipient, label: False
    pair.crash("bob")
    pair.start("bob")
    assert pair.status("bob").recovery.cause == CAUSES["rolled_back"]


def test_with_the_registry_away_its_own_signature_shows_the_rollback(pair):
    backup = pair.backup("bob")
    pair.say("alice", "agent:bob", "two")
    pair.crash("registry")
    pair.put_back("bob", backup)
    pair.wait(5)
    pair.say("alice", "agent:bob", "three")
    assert "its signature" in pair.status("bob").recovery.cause
    assert pair.marks("bob")[:2] == [("one", True), ("two", True)]


def test_in_a_pair_it_lets_the_record_that_it_alone_committed_go_first(pair):
    backup = pair.backup("bob")
    pair.lose = lambda recipient, label: recipient == "alice"
    pair.send("alice", "agent:bob", "two")
    committed = pair.backup("bob")[pair.keys("bob", tables.RECORDS)[1]]
    pair.crash("bob")
    pair.restart("router")
    pair.put_back("bob", backup, "restored")
    pair.send("bob", "agent:alice", "mine")
    pair.lose = lambda recipient, label: False
    pair.wait(20)
    assert pair.backup("alice")[pair.keys("alice", tables.RECORDS)[1]] == committed
    assert pair.texts("alice") == ["mine"]


def test_in_a_group_it_stays_out_of_a_height_where_others_have_signed(four):
    four.lose = lambda recipient, label: "DURABLE" in label
    four.send("alice", GROUP, "two")
    four.put_back("bob", {})
    four.said.clear()
    four.wait(5)
    four.lose = lambda recipient, label: False
    four.wait(30)
    assert not [label for label in four.said if label.startswith("bob: h1 ACTION")]
    four.crash("dave")
    four.say("bob", GROUP, "three")
    assert four.texts("carol") == ["one", "two", "three"]


def test_two_that_recover_at_once_do_not_wait_for_each_other(four):
    backups = {name: four.backup(name) for name in ("bob", "carol")}
    four.crash("bob")
    four.crash("carol")
    sent = four.send("alice", GROUP, "two")
    for name, rows in backups.items():
        four.put_back(name, rows, "restored")
    four.wait(25)
    assert reason(sent[0]) == "sent" and four.settles()


def test_a_damaged_record_is_fetched_again_and_nothing_is_delivered_twice(pair):
    pair.say("alice", "agent:bob", "two", "three")
    pair.take("bob")
    before = pair.keys("bob", tables.RECORDS)
    pair.damage("bob", before[1])
    pair.wait(10)
    assert (pair.keys("bob", tables.RECORDS), pair.take("bob")) == (before, []) and pair.settles()


def test_a_damaged_delivery_comes_again_without_any_peer(pair):
    pair.crash("alice")
    pair.damage("bob", *pair.keys("bob", tables.INBOX))
    assert pair.marks("bob") == [("one", True)]


def test_of_two_copies_the_older_stops_and_both_say_so(pair):
    pair.twin("bob", "copy")
    pair.wait(5)
    assert "so this one has stopped" in pair.status("bob").problems["identity"]
    assert "beside this one" in pair.status("copy").problems["identity"]
    assert reason(pair.send("bob", "agent:alice", "hi")[0]) == "unavailable"
    pair.say("alice", "agent:bob", "two")
    assert (pair.texts("bob"), pair.texts("copy")) == (["one"], ["one", "two"])
    pair.crash("copy")
    pair.restart("bob")
    pair.wait(10)
    assert pair.marks("bob") == [("one", True), ("two", True)] and not pair.status("bob").problems


def test_a_gather_from_before_a_loss_still_gets_its_answers():
    script = Keepers("alice", "bob", "carol")
    [asked] = script.send(
        "alice", "group:bob,carol", "?", operation={"kind": "gather", "deadline_seconds": 60}
    )
    script.send("bob", "agent:alice", data(1), answers=asked.operation_id)
    backup = script.backup("alice")
    script.put_back("alice", {})
    script.wait(5)
    script.send("carol", "agent:alice", data(2), answers=asked.operation_id)
    script.wait(60 + limits.OUTAGE_GRACE)

    def answers():
        [result] = script.take("alice")
        assert result["recovered"] and result["operation_id"] == asked.operation_id
        return sorted(each["value"] for each in result["outcomes"].values())

    assert answers() == [1, 2]
    script.put_back("alice", backup, "restored")
    script.wait(5)
    assert answers() == [1, 2] and script.settles()


@pytest.mark.parametrize("later", [[], ["b"], ["b", "c"]], ids=len)
def test_two_histories_of_one_conversation_are_reported_on_both_sides_until_one_gives_way(pair, later):
    pair.say("alice", "agent:bob", "two")
    backup = pair.backup("bob")
    pair.crash("bob")
    pair.put_back("alice", {})
    pair.put_back("bob", {})
    pair.say("alice", "agent:bob", "a", *later)
    pair.put_back("bob", backup, "restored")
    pair.wait(10)
    assert all("another history" in pair.status(name).problems["history"] for name in ("alice", "bob"))
    pair.put_back("bob", {})
    pair.say("alice", "agent:bob", "agreed")
    assert pair.status("alice").problems == {}


def test_a_reply_to_a_post_that_is_not_back_yet_can_be_tried_again(pair):
    backup, asked = pair.backup("bob"), pair.say("alice", "agent:bob", "two")
    pair.crash("alice")
    pair.put_back("bob", backup, "restored")
    assert reason(pair.send("bob", "agent:alice", "yes", reply_to=asked.post_id)[0]) == "unavailable"


def test_without_the_registry_the_router_shows_two_copies_to_each_other(pair):
    pair.crash("registry")
    pair.twin("bob", "copy")
    for name in "copy", "bob", "copy":
        pair.wait(limits.REGISTRY_WAIT)
        pair.reconnect(name)
    pair.wait(limits.REGISTRY_WAIT)
    told = [pair.status(name).problems["identity"] for name in ("bob", "copy")]
    assert sorted("has stopped" in problem for problem in told) == [False, True]


def test_mail_under_a_conversations_key_brings_it_back_without_the_bulletin(four, monkeypatch):
    monkeypatch.setattr(limits, "DIRECTORY_PAGE", 3)
    monkeypatch.setattr(limits, "NEWS_PER_NAME_PER_DAY", 0)
    four.put_back("bob", {})
    assert "peers have not been told" in four.status("bob").problems["recovery"] and not four.records("bob")
    four.lose = lambda recipient, label: recipient == "bob" and label.endswith("head")
    four.say("alice", GROUP, "two")
    assert four.texts("bob") == ["one", "two"]


def test_a_member_that_cannot_answer_a_recall_is_asked_for_its_head_instead(pair):
    del pair.storage["registry"].rows[b"life/alice"]
    pair.lose = lambda recipient, label: label.endswith("recall")
    backup = pair.backup("bob")
    assert pair.one("bob", api.FindOutdated()) == ["agent:alice"]
    pair.said.clear()
    pair.put_back("bob", backup, "restored")
    pair.crash("registry")
    pair.wait(10)
    pair.say("bob", "agent:alice", "back")
    assert not [
        label for label in pair.said if label.startswith("bob: h1") and (" r0" in label or " r1" in label)
    ]


def test_a_round_that_only_a_member_of_the_first_release_has_entered_is_skipped(pair):
    backup = pair.backup("bob")
    pair.crash("bob")
    pair.send("alice", "agent:bob", "two", timeout=0)
    del pair.storage["registry"].rows[b"life/alice"]
    pair.lose = lambda recipient, label: label.endswith(("recall", "head"))
    pair.said.clear()
    pair.put_back("bob", backup, "restored")
    pair.wait(60)
    assert any(label.startswith("alice: h1") and "NEXT_ROUND r1" in label for label in pair.said)
    pair.lose = lambda recipient, label: label.endswith("recall")
    pair.wait(120)
    assert pair.texts("bob") == ["one", "two"]
    signed = " ".join(label for label in pair.said if label.startswith("bob: h1"))
    assert [round for round in range(4) if f" r{round}" in signed] == [3]


def test_a_repair_keeps_the_keys_of_waiting_sends_and_frees_those_of_lost_ones(pair):
    pair.crash("router")
    for key in "kept", "lost":
        pair.send("alice", "agent:bob", key, key=key, timeout=0)
    outbox = [key for key in pair.keys("alice", tables.OUTBOX) if b"outbox/" in key]
    pair.damage("alice", outbox[1], tables.RECEIPTS.key("kept"))
    pair.start("router")
    pair.say("alice", "agent:bob", "one", "kept", "lost")
    assert pair.texts("bob") == ["one", "kept", "lost"]


def test_a_post_that_was_approved_after_the_backup_is_not_called_expired(pair):
    pair.set_policy("bob", "[disclose]\nask_text = ['pay']")
    [waiting] = pair.send("bob", "agent:alice", "pay 10", key="k")
    backup, id = pair.backup("bob"), waiting.details["post_id"]
    pair.one("bob", api.DecideApproval(id, True))
    pair.crash("alice")
    pair.wait(limits.APPROVAL_SECONDS + 1)
    pair.put_back("bob", backup, "restored")
    pair.wait(100)
    pair.start("alice")
    pair.wait(10)
    assert (pair.texts("bob"), pair.one("bob", api.ReadApprovals())) == (["one"], [])
    assert pair.send("bob", "agent:alice", "pay 10", key="k")[0].post_id == id


@pytest.mark.parametrize("approved", [True, False])
def test_a_post_from_before_the_backup_is_rejected_only_once_it_is_known_to_be_unsent(pair, approved):
    pair.set_policy("bob", "[disclose]\nask_text = ['pay']")
    [waiting] = pair.send("bob", "agent:alice", "pay 10")
    backup, id = pair.backup("bob"), waiting.details["post_id"]
    pair.one("bob", api.DecideApproval(id, approved))
    pair.crash("alice")
    pair.put_back("bob", backup, "restored")
    too_soon = pair.one("bob", api.DecideApproval(id, False))
    assert too_soon.reason == "pending" and "once agent:alice has answered" in too_soon.message
    pair.start("alice")
    pair.wait(10)
    assert reason(pair.one("bob", api.DecideApproval(id, False))) == ("unknown_post" if approved else None)
    assert [each["kind"] for each in pair.inbox("bob")].count("failure") == (not approved)
    assert pair.texts("alice").count("pay 10") == approved


def test_a_restored_registry_learns_its_agents_again(pair):
    pair.put_back("registry", {})
    assert [card.name for card in pair.one("alice", api.SearchAgents())] == ["alice", "bob"]


def test_an_agent_whose_name_was_given_away_is_told(pair):
    pair.crash("bob")
    pair.put_back("registry", {b"card/bob": pair.backup("registry")[b"card/alice"]})
    pair.start("bob")
    assert "given the name bob to another" in pair.status("bob").problems["registry"]
    assert reason(pair.one("bob", api.Register())) == "name_taken"


def test_verdicts_on_refused_posts_are_bounded_and_end_with_their_height(pair, monkeypatch):
    monkeypatch.setattr(limits, "JUDGED_POSTS", 2)
    pair.set_policy("bob", "[sign]\ndeny_text = ['veto']")
    for _ in range(4):
        assert reason(pair.send("alice", "agent:bob", "veto")[0]) == "refused"
    assert len(pair.keys("bob", tables.MARKS)) == 3
    pair.restart("bob")
    pair.say("alice", "agent:bob", "two")
    assert len(pair.keys("bob", tables.MARKS)) == 2 and pair.settles()


def test_a_refused_first_post_frees_its_quota_in_the_end(monkeypatch):
    monkeypatch.setattr(limits, "UNFINISHED_SECONDS", 3600)
    script = Keepers("alice", "bob")
    script.set_policy("bob", "[sign]\ndeny_text = ['veto']")
    assert reason(script.send("alice", "agent:bob", "veto")[0]) == "refused"
    script.wait(3 * 3600)
    script.restart("bob")
    assert script.keys("bob", tables.UNFINISHED) == [] and len(script.keys("bob", tables.CHARTER)) == 1
    script.say("alice", "agent:bob", "hello")
    assert script.keys("alice", tables.EVIDENCE) == []


def test_after_a_sleep_it_reads_the_bulletin_before_its_mail(pair):
    pair.said.clear()
    pair.crash("registry")
    pair.tell("bob", n.ClockJumped())
    assert "bob: hello" not in pair.said
    pair.wait(limits.REGISTRY_WAIT)
    assert "bob: hello" in pair.said


@pytest.mark.parametrize("damaged", [[1], [2], [1, 2]])
def test_posts_of_a_damaged_record_that_only_their_recipient_had_committed_are_taken_again(pair, damaged):
    pair.lose = lambda recipient, label: recipient == "alice"
    for text in "two", "three":
        pair.send("alice", "agent:bob", text, timeout=0)
    assert (pair.records("alice"), pair.records("bob")) == (1, 3)
    pair.crash("alice")
    pair.damage("bob", *(pair.keys("bob", tables.RECORDS)[height] for height in damaged))
    pair.crash("router")
    pair.lose = lambda recipient, label: False
    pair.start("router")
    pair.start("alice")
    assert pair.settles() and pair.status("alice").outbox == []
    assert {text for text, _ in pair.marks("bob")} == {"one", "two", "three"}
