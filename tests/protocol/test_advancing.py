"""What a conversation holds back while it is unsure, rests or is over, and what it stores meanwhile."""

import pytest
from msgspec.structs import replace

from seated import Seated
from sharness_protocol.communication.content import file_part
from sharness_protocol.communication.messages import Bundle, Fetch, Head, Page, Reminder, WantChunk
from sharness_protocol.communication.records import NO_HASH, Kind, Place, open_post
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Malformed
from sharness_protocol.endpoint.conversation.outputs import Committed, PostFailed
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Forgotten, Replaying
from workbench import PAIR, START, THREE

WITH_FILE = [file_part("a.txt", "text/plain", 3, "0" * 64)]


@pytest.fixture
def alice():
    return Seated()


def open_operation(alice):
    question = {"kind": "all_gather", "deadline_seconds": 60}
    control = {"kind": "request", "question": question, "deadline_at": int(1000 * alice.now) + 60_000}
    alice.fetch("bob", alice.post("bob", "?", control=control))
    for name in THREE:
        alice.say(name, Head(2, ask=False))
    alice.wait(limits.ANNOUNCE_DELAY)
    assert alice.conversation.busy and not alice.conversation.only_waiting
    assert alice.conversation.next_deadline > START + 60 and list(alice.timers) == ["norms"]


def test_an_unsure_member_has_no_duties(alice):
    open_operation(alice)
    alice.lose_memory()
    alice.advance()
    assert list(alice.timers) == ["recall"]


def test_a_conversation_without_a_quorum_fails_its_posts_and_comes_to_rest(alice):
    open_operation(alice)
    alice.answer("bob", alice.post("bob"))
    alice.write()
    for name, over in ("carol", False), ("dave", True):
        alice.stand(name, "revoked")
        alice.advance()
        assert (alice.conversation.is_over, alice.conversation.busy, bool(alice.timers)) == (
            over,
            *[not over] * 2,
        )
    assert [one.reason for one in alice.outputs if isinstance(one, PostFailed)] == ["revoked"]


@pytest.mark.parametrize("genesis", [False, True])
def test_a_reminder_is_stored_only_in_a_conversation_that_is(genesis):
    alice = Seated(genesis=genesis)
    alice.scope.wrote = False  # as after a restart
    alice.lose_memory()
    alice.say("bob", Reminder(alice.losses.latest.id, 0))
    assert bool(alice.row(t.RECOVERY)) == bool(alice.row(t.CHARTER)) == genesis


def test_its_old_signatures_are_expected_while_it_is_unsure():
    alice = Seated(PAIR)
    alice.lose_memory()
    alice.fetch("bob", alice.post("bob"))
    assert alice.head[0] == 2 and alice.notes["recovery_started"] == 1


def test_without_a_loss_an_own_post_that_it_has_given_up_on_is_only_committed(alice):
    alice.outputs.clear()
    alice.fetch("alice", alice.post("alice"))
    assert [(type(one), one.seen) for one in alice.outputs] == [(Committed, "no")]


def test_only_the_record_for_its_head_is_taken_from_a_page(alice):
    old = alice.page(alice.record("bob", alice.post("bob")))
    alice.say("bob", old)
    new = alice.page(alice.record("bob", alice.post("bob")))
    alice.say("bob", replace(old, start=5))
    alice.say("bob", Page(1, old.records + new.records, 3, None))
    assert alice.head[0] == 3 and alice.notes["record_fetched"] == 2 and alice.stored(t.FORKS) == {}


def test_a_page_that_follows_another_record_is_a_fork(alice):
    signed = alice.record("bob", alice.post("bob"))
    page = alice.page(replace(signed, record=replace(signed.record, previous=NO_HASH)))
    with pytest.raises(Malformed, match="misplaced"):
        alice.say("carol", page)
    assert alice.stored(t.FORKS) == {alice.seat.address.encode(): "carol"}


def test_what_its_owner_had_forgotten_stays_so_after_a_repair(alice):
    alice.fetch("bob", alice.post("bob", "kept"))
    alice.lose_memory()
    alice.scope.delete(t.HEAD)
    alice.scope.put(t.FORGOTTEN, Forgotten(1, 0))
    alice.scope.put(t.REPLAY, Replaying(2, 0))
    alice.restart()
    alice.outputs.clear()
    alice.conversation.advance(has_unread_mail=False)
    assert alice.conversation.busy and not alice.conversation.only_waiting
    alice.advance()
    assert [one.post.post.content[0]["text"] for one in alice.outputs] == ["kept"]


@pytest.mark.parametrize("why", ["mail", "router", "rest"])
def test_it_neither_fetches_nor_proposes_nor_drops_early_bundles_while_it_is_not_free(alice, why):
    list(alice.incoming.receive("bob", Bundle(5, None, ()), 7))
    alice.link.caught_up = why != "router"
    alice.gates.pace.count((limits.GATE_STEPS_BEFORE_REST + 1) * (why == "rest"))
    alice.conversation.advance(has_unread_mail=why == "mail")
    assert alice.conversation.pinned() == {"bob": 7}
    alice.conversation.post(open_post(alice.post("alice")), None, None, hurry=False)
    alice.conversation.advance(has_unread_mail=why == "mail")
    assert alice.heard() == [] and alice.conversation.listening == (why != "rest")
    alice.link.caught_up = True
    alice.advance()
    assert [type(message) for message, _ in alice.heard()] == [Bundle, Fetch]


def test_a_refused_file_is_logged_and_its_post_stays_refused_without_another_word(alice):
    alice.set_policy("files.max_mib = 0")
    post = alice.post("bob", WITH_FILE)
    assert [alice.answer("bob", post, round=round) for round in range(2)] == ["policy"] * 2
    assert [(one.gate, one.rule) for one in alice.stored(t.DECISIONS).values()] == [
        ("sign", "files.max_mib: 3 bytes")
    ]


def test_its_own_post_passes_no_gate_and_needs_no_file_or_look_back(alice):
    alice.set_policy("sign.deny = 'alice'\nfiles.max_mib = 0")
    post = alice.post("alice", WITH_FILE, place=Place(if_last="0" * 40))
    assert alice.answer("alice", post) == "ACTION" and alice.heard(WantChunk) == []


def test_the_oldest_verdicts_go_first_even_across_a_restart(alice, monkeypatch):
    monkeypatch.setattr(limits, "JUDGED_POSTS", 2)
    alice.set_policy("sign.deny = 'bob'")
    a, b, c, d = sorted((open_post(alice.post("bob")) for _ in range(4)), key=lambda post: post.id)
    for round, post in enumerate([c, b, c, a, d]):
        assert alice.answer("bob", post.raw, round=round) == "policy"
        alice.restart()
    assert alice.stored(t.JUDGED, alice.id) == {a.id.encode(): 3, d.id.encode(): 4}


def test_undecided_records_are_pinned_once_each_by_whoever_brought_them(alice):
    posts = {name: alice.post(name, name * 10) for name in ("bob", "carol")}
    for name, post in posts.items():
        alice.answer(name, post)
    assert alice.conversation.pinned() == {name: len(post) for name, post in posts.items()}
    alice.vote("bob", Kind.ACTION, 0, NO_HASH)
    assert alice.conversation.waiting_for() == ["agent:carol", "agent:dave"]
    alice.link.connected = False
    assert alice.conversation.waiting_for() == [f"agent:{name}" for name in THREE]


def test_a_member_that_has_lost_its_store_is_asked_for_its_head_again(alice):
    open_operation(alice)
    alice.heard()
    alice.conversation.start_again_with(["carol"])
    alice.wait(0)
    assert alice.heard() == [(Head(2, ask=True), ("carol",))]


@pytest.mark.parametrize("event", ["backlog", "new link", "recovery", "same link"])
def test_after_it_was_cut_off_it_lets_nobody_end_the_time_for_a_move_at_once(alice, event, monkeypatch):
    monkeypatch.setattr(alice.conversation.duties.ledger, "objection", lambda post, now: None)
    alice.link.caught_up = event != "backlog"
    if "link" in event:
        alice.conversation.resend(link_is_new=event == "new link")
    if event == "recovery":
        alice.lose_memory()
        for name in THREE:
            alice.say(name, Reminder(alice.losses.latest.id, 1, head=alice.head[1]))
    alice.advance()
    timeout = alice.post("bob", None, control={"kind": "timeout"})
    assert alice.answer("bob", timeout) == ("ACTION" if event == "same link" else "early")
