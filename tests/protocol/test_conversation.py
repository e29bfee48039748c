"""One conversation as the switchboard sees it, and verdicts that wait for a file, a read or the Registry."""

from hashlib import sha256

import pytest

from liars import gist
from seated import Seated
from sharness_protocol.communication.content import data_part, file_part
from sharness_protocol.communication.messages import Bundle, Chunk, Head, Recall, Reminder, WantChunk
from sharness_protocol.communication.records import NO_HASH, Kind, Place, Stance, open_post
from sharness_protocol.core import limits
from sharness_protocol.endpoint.api import PutFile
from sharness_protocol.endpoint.conversation.outputs import AnswerStaged, Committed, OwnPostFound, PostFailed
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Mark, Offered, Replaying, Spent
from workbench import PAIR, START, THREE

FILE = sha256(b"abc").digest()
WITH_FILE = [file_part("a.txt", "text/plain", 3, FILE.hex())]
EVERYONE = [f"agent:{name}" for name in THREE]


@pytest.fixture
def alice():
    return Seated()


def verdicts(alice):
    alice.advance()
    stances = [said.stance for bundle in alice.bundles() for said in bundle.statements]
    return [one.reason or "ACTION" for one in stances if one.kind in (Kind.ACTION, Kind.REFUSE)]


def outputs(alice, kind):
    return [one for one in alice.outputs if isinstance(one, kind)]


def request(alice, kind="gather", **question):
    question = {"kind": kind, "deadline_seconds": 60} | question
    return {"kind": "request", "question": question, "deadline_at": int(1000 * alice.now) + 60_000}


def test_a_first_post_that_it_refused_is_abandoned_with_all_but_the_rounds_that_it_used():
    alice = Seated(PAIR, genesis=False)
    alice.set_policy("sign.deny = 'bob'")
    assert alice.conversation.is_blank and alice.answer("bob", alice.post("bob")) == "policy"
    alice.scope.put(t.SPENT_BY_PEER, Spent(3, 0))
    alice.lose_memory()
    alice.say("bob", Reminder(alice.losses.latest.id, 0))
    assert not alice.conversation.is_blank and alice.row(t.RECOVERY) and alice.conversation.abandon()
    assert alice.row(t.SPENT) == Spent(0, 1) and alice.stored(t.MARKS) == {}
    assert [key for key in alice.storage.rows if key.startswith(t.LIVE)] == [t.SPENT.key(b"", alice.id)]


@pytest.mark.parametrize("stake", ["history", "own post", "staged"])
def test_a_conversation_in_which_it_has_a_stake_is_not_abandoned(stake):
    alice = Seated(genesis=stake == "history")
    if stake == "own post":
        alice.write()
    elif stake == "staged":
        signed = alice.record("bob", alice.post("bob"))
        alice.say("bob", alice.proposal(signed))
        for name in THREE:
            alice.vote(name, Kind.ACTION, 0, signed.record.hash())
    assert not alice.conversation.abandon() and alice.row(t.CHARTER)


def test_an_unsure_member_says_whom_it_waits_for_and_counts_on_nobody_to_hold_a_record(alice):
    conversation = alice.conversation
    for name in THREE:
        alice.say(name, Head(1, ask=False))
    alice.wait(10)
    assert (conversation.recovery_waits_for, conversation.not_known_to_hold(0)) == (None, [])
    assert not (conversation.busy or conversation.only_waiting)
    alice.lose_memory()
    for name, awaited in zip(THREE, [EVERYONE[1:], EVERYONE[2:], EVERYONE], strict=True):
        alice.say(name, Reminder(alice.losses.latest.id, 1, signed=True, head=alice.head[1]))
        assert conversation.waiting_for() == conversation.recovery_waits_for == awaited
        assert conversation.busy and conversation.only_waiting
    assert conversation.not_known_to_hold(0) == list(THREE)


def test_its_marker_ends_its_doubt_and_only_then_does_its_post_go_out(alice):
    alice.lose_memory()
    alice.write()
    for name in THREE:
        alice.say(name, Reminder(alice.losses.latest.id, 1, signed=True, head=alice.head[1]))
    [marker] = alice.proposed()
    alice.changes.clear()
    alice.say("bob", alice.page(marker.signed))
    assert not alice.conversation.unsure and gist(alice.bundles()) == ["h2 PROPOSE r0 [mine]", "h2 nudge"]
    assert alice.row(t.RECOVERY).doubt_below == 2 and "status" in alice.changes
    assert alice.notes["marker_committed"] == alice.notes["conversation_recovered"] == 1


def test_anothers_record_is_no_marker(alice):
    alice.lose_memory()
    alice.link.caught_up = False
    for name in THREE:
        alice.say(name, Reminder(alice.losses.latest.id, 1, signed=True, head=alice.head[1]))
    alice.fetch("bob", alice.post("bob"))
    assert alice.head[0] == 2 and alice.conversation.unsure


@pytest.mark.parametrize("answered", [False, True])
def test_a_post_made_after_a_loss_is_in_doubt_after_a_restart_only_until_someone_has_answered(
    alice, answered
):
    alice.lose_memory()
    alice.write(expires_at=int(1000 * START) + 500)
    if answered:
        alice.say("bob", Reminder(alice.losses.latest.id, 1, head=alice.head[1]))
    alice.restart()
    alice.wait(0.5)
    assert [one.reason for one in outputs(alice, PostFailed)] == ["expired"] * answered


def test_a_post_in_doubt_is_on_offer_up_to_the_last_height_that_its_peer_names():
    alice = Seated(PAIR)
    alice.link.caught_up = False
    alice.write()
    alice.lose_memory()
    alice.say("bob", Reminder(alice.losses.latest.id, 1, 0, 4, head=alice.head[1]))
    assert (alice.row(t.OFFERED), alice.row(t.SPENT)) == (Offered(1, 4), Spent(4, 0))


@pytest.mark.parametrize("event", ["new link", "peer's loss", "own loss"])
def test_it_asks_again_at_once_when_its_recall_may_have_been_lost(alice, event):
    alice.lose_memory()
    alice.advance()
    alice.wait(0.5)
    alice.heard()
    {
        "new link": lambda: alice.conversation.resend(link_is_new=True),
        "peer's loss": lambda: alice.conversation.start_again_with(["bob"]),
        "own loss": alice.lose_memory,
    }[event]()
    alice.advance()
    assert [to for _, to in alice.heard(Recall)] == [THREE]
    assert alice.patience.waited == 0.5 * (event == "new link")


def test_it_recovers_a_first_height_at_which_others_have_moved_on():
    alice = Seated(genesis=False)
    alice.lose_memory()
    for name in "bob", "carol":
        assert alice.heard() == []
        alice.vote(name, Kind.NEXT_ROUND, 1, NO_HASH)
    assert alice.heard() == [(Recall(alice.losses.latest.id, 0), THREE)]
    for name in THREE:
        alice.say(name, Reminder(alice.losses.latest.id, 0))
    assert gist(alice.bundles()) == ["h0 NEXT_ROUND r1"] and not alice.notes["conversation_recovered"]


def test_after_a_repair_each_post_says_whether_the_agent_has_had_it(alice):
    alice.fetch("alice", alice.post("alice", "delivered"))
    alice.fetch("alice", alice.post("alice", "stored"))
    alice.lose_memory()
    alice.scope.delete(t.HEAD)
    alice.scope.put(t.REPLAY, Replaying(3, 2))
    alice.restart()
    alice.outputs.clear()
    alice.say("bob", Head(3, ask=False))
    assert [one.seen for one in outputs(alice, Committed)] == ["yes", "yes", "perhaps"]
    assert [one.is_news for one in outputs(alice, OwnPostFound)] == [False, True]
    assert [type(message) for message, _ in alice.heard()] == [Recall]


@pytest.mark.parametrize("kind", ["propose", "decide", "close"])
def test_of_its_forgotten_controls_only_the_owners_are_reported(alice, kind):
    alice.lose_memory()
    alice.fetch("alice", alice.post("alice", None, control={"kind": kind}))
    assert len(outputs(alice, OwnPostFound)) == (kind != "close")


def test_a_staged_answer_is_reported_once():
    alice = Seated(PAIR)
    asked = alice.write("?", control=request(alice))
    alice.endorse(alice.proposed()[0])
    answer = alice.post("bob", [data_part(1)], control={"kind": "answer", "operation": asked.id})
    signed = alice.record("bob", answer)
    alice.say("bob", alice.proposal(signed))
    alice.vote("bob", Kind.ACTION, 0, signed.record.hash())
    alice.advance()
    [staged] = outputs(alice, AnswerStaged)
    assert (staged.post.raw, staged.operation) == (answer, asked.id)
    assert staged.outcome == {"status": "answered", "value": 1}


def test_a_file_stays_in_the_outbox_until_the_last_post_that_has_it_has_left(alice):
    alice.link.caught_up = False
    alice.shelf.upload(PutFile(b"abc", True))
    alice.shelf.attach(alice.id, FILE, "alice")
    for seconds in 1, 2:
        alice.write(WITH_FILE, expires_at=int(1000 * (START + seconds)))
    assert alice.conversation.next_deadline == START + 1
    for in_outbox in True, False:
        alice.wait(1)
        assert [use.in_outbox for use in alice.stored(t.USES).values()] == [in_outbox]


@pytest.mark.parametrize(
    ("author", "known", "heights"), [("bob", False, []), ("bob", True, [2]), ("alice", False, [1])]
)
def test_a_certified_file_that_the_policy_refuses_is_kept_only_if_it_is_its_own_or_takes_no_room(
    alice, author, known, heights
):
    if known:
        alice.fetch("bob", alice.post("bob", WITH_FILE))
    alice.set_policy("files.max_mib = 0")
    alice.fetch(author, alice.post(author, WITH_FILE))
    assert [use.height for use in alice.stored(t.USES).values()] == heights


def test_a_file_that_is_here_counts_against_nobodys_room_again(alice):
    alice.set_policy(f"files.mib_per_sender = {limits.SMALLEST_FILE_BYTES / limits.MIB}")
    assert alice.answer("bob", alice.post("bob", WITH_FILE)) is None and alice.conversation.only_waiting
    alice.say("bob", Chunk(FILE, 0, b"abc"))
    assert verdicts(alice) == ["ACTION"]
    assert alice.answer("bob", alice.post("bob", [WITH_FILE[0] | {"sha256": "0" * 64}]), round=1) == "policy"
    alice.set_policy("files.mib_per_sender = 0")
    assert alice.answer("bob", alice.post("bob", WITH_FILE), round=2) == "ACTION"


def test_a_file_is_asked_for_on_each_new_link_and_no_more_once_its_height_is_lost(alice):
    alice.answer("bob", alice.post("bob", WITH_FILE))
    alice.conversation.resend(link_is_new=True)
    for ready in False, True:
        alice.link.caught_up = ready
        alice.advance()
        assert alice.heard(WantChunk) == [(WantChunk(FILE, 0), ("bob",))] * ready
    alice.fetch("carol", alice.post("carol"))
    assert not alice.conversation.files.busy


@pytest.mark.parametrize(("upgraded", "verdict"), [(THREE, "ACTION"), (THREE[:2], "unsupported")])
def test_a_post_in_a_thread_waits_for_the_registrys_word_on_who_could_read_it(alice, upgraded, verdict):
    alice.registry.knows_upgraded = lambda names: False
    assert alice.answer("bob", alice.post("bob", place=Place("thread"))) is None
    for answer in None, upgraded:
        for _ in range(2):
            alice.wait(60)
        assert len(alice.inquiries) == 1 and verdicts(alice) == []
        alice.inquiries.pop()(answer)
    assert verdicts(alice) == [verdict]
    assert alice.answer("bob", alice.post("bob", place=Place("thread")), round=1) is None


@pytest.mark.parametrize(
    ("others", "novelty", "asks"),
    [(THREE, "file", True), (THREE, "rules", True), (THREE, "", False), (THREE[:2], "rules", False)],
)
def test_the_registry_is_asked_only_about_novelties_that_could_outvote_a_member(others, novelty, asks):
    alice = Seated(others)
    alice.registry.knows_upgraded = lambda names: False
    control = request(alice, "all_gather", **{"schema_rules": 2} if novelty == "rules" else {})
    alice.answer("bob", alice.post("bob", WITH_FILE if novelty == "file" else "?", control=control))
    assert len(alice.inquiries) == asks


def test_a_verdict_that_the_first_release_left_at_an_earlier_height_binds_nothing(alice):
    posts = [open_post(alice.post("bob")) for _ in range(2)]
    for post, judged in zip(posts, [posts[0].hash, NO_HASH], strict=True):
        t.MARKS.put(alice.io, Mark(0, judged, "policy"), t.mark_name(alice.id, post.id))
    assert alice.answer("bob", *(post.raw for post in posts)) == "ACTION"


def test_whether_a_post_is_last_is_judged_anew_at_each_height(alice):
    post = alice.post("carol", place=Place(if_last=alice.outputs[0].post.id))
    assert alice.answer("carol", post) == "ACTION"
    alice.fetch("dave", alice.post("dave"))
    assert alice.answer("carol", post) == "stale"


def test_it_looks_back_for_any_number_of_posts_at_one_height(alice, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_POSTS", 1)
    last = alice.outputs[0].post.id
    for round, (since, verdict) in enumerate([(last, "ACTION"), ("0" * 40, "stale")] * 3):
        assert alice.answer("carol", alice.post("carol", place=Place(if_last=since)), round=round) == verdict


@pytest.mark.parametrize(("between", "asked_again"), [(3, False), (4, True)])
def test_the_sign_gates_word_is_remembered_for_a_record_from_each_member(monkeypatch, between, asked_again):
    alice = Seated()
    monkeypatch.setattr(limits, "RECORD_POSTS", 1)
    posts = [alice.post("bob", WITH_FILE) for _ in range(between + 1)]
    for round, post in enumerate(posts):
        assert alice.answer("bob", post, round=round) is None
    alice.wait(60)  # so that what waits for its file is judged again
    alice.set_policy("sign.deny = 'bob'")
    assert alice.answer("bob", posts[0], round=9) == ("policy" if asked_again else None)


def test_a_peer_that_cannot_judge_a_schema_is_named_as_one_who_must_upgrade():
    for question, reason in ({"schema_rules": 2}, "unsupported"), ({}, "refused"):
        alice = Seated(PAIR)
        post = alice.write("?", control=request(alice, **question))
        record = alice.proposed()[0].signed.record
        refusal = Stance(Kind.REFUSE, 0, record.hash(), post=post.hash, reason="invalid_control")
        alice.say("bob", Bundle(1, None, (alice.statement("bob", 1, refusal),)))
        [failed] = outputs(alice, PostFailed)
        assert failed.reason == reason and failed.message.startswith("agent:bob ")
