"""The rarer turns of an open height: reminders, slow verdicts, dead proposals, and what is sent how."""

import gc

import pytest

from liars import gist
from seated import Seated
from sharness_protocol.communication.messages import Bundle, Chunk, Head, Recall, Reminder, WantChunk
from sharness_protocol.communication.packing import Unpacking
from sharness_protocol.communication.records import NO_HASH, Kind, Place, Stance
from sharness_protocol.communication.sealing import BODY, Keyed
from sharness_protocol.communication.turns import Turns
from sharness_protocol.core import limits
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Forgotten
from workbench import PAIR, START, THREE, Workbench, card

LOSS = b"l" * 16


def reminder(alice):
    alice.say("bob", Recall(LOSS, *alice.head))
    [(said, _)] = alice.heard(Reminder)
    return said.used, said.until, said.signed, said.staged, said.round, said.ahead


def refuse(alice, post, record, *names, round=0):
    for name in names:
        alice.vote(name, Kind.REFUSE, round, record, post.raw, "policy")


def test_in_a_pair_a_reminder_counts_its_early_votes_until_it_has_staged_them():
    alice = Seated(PAIR)
    alice.write()
    [proposal] = alice.proposed()
    assert reminder(alice) == (-1, 1, True, False, 0, 1)
    alice.write()
    alice.wait(0.5)
    assert reminder(alice) == (-1, 1, True, False, 0, 2)
    alice.vote("bob", Kind.ACTION, 0, proposal.signed.record.hash())
    assert reminder(alice) == (0, 2, True, True, 0, 0)


def test_a_silent_members_reminder_names_the_round_that_it_has_followed_others_to():
    alice = Seated()
    alice.lose_memory()
    for name in "carol", "dave":
        alice.vote(name, Kind.NEXT_ROUND, 3, NO_HASH)
    assert reminder(alice) == (3, 1, False, False, 3, 0)


def test_it_comes_out_of_silence_without_saying_again_which_round_it_is_in():
    alice = Seated()
    for name in "carol", "dave":
        alice.vote(name, Kind.NEXT_ROUND, 3, NO_HASH)
    ballot = alice.row(t.BALLOT)
    alice.lose_memory()
    alice.heard()
    for name in THREE:
        alice.say(name, Reminder(alice.losses.latest.id, 1, head=alice.head[1]))
    assert not alice.conversation.unsure and alice.bundles() == []
    assert alice.row(t.BALLOT) == ballot and alice.answer("bob", alice.post("bob"), round=3) == "ACTION"


def test_a_look_back_waits_for_the_owners_check_of_a_proposal_that_it_has_left():
    alice = Seated()
    asked = []
    alice.gates.screen = lambda gate, subject, then: asked.append(then)
    alice.set_policy("[check]\nfile = 'check.py'\ngates = ['sign']\ndefault = 'deny'")
    post = alice.post("carol", place=Place(if_last=alice.outputs[0].post.id))
    assert alice.answer("carol", post) is None
    alice.answer("carol", alice.post("carol"), round=1)
    asked.pop()(None)
    assert alice.answer("carol", post, round=2) is None and len(asked) == 1
    asked.pop()("check: no")
    alice.advance()
    assert gist(alice.bundles()) == ["h1 ACTION r2"]


def test_the_owners_verdict_does_not_overtake_the_search_for_a_used_post_id():
    alice, asked = Seated(), []
    alice.gates.screen = lambda gate, subject, then: asked.append(then)
    alice.set_policy("[check]\nfile = 'check.py'\ngates = ['sign']\ndefault = 'deny'")
    alice.answer("bob", alice.post("bob"))
    used = alice.proposal(alice.record("bob", alice.outputs[0].post.raw), 1)
    list(alice.incoming.receive("bob", used, 0))
    alice.conversation.advance(has_unread_mail=False)
    asked.pop()(None)
    alice.advance()
    assert asked == [] and gist(alice.bundles()) == ["h1 NEXT_ROUND r1"]


def test_the_failure_of_another_post_leaves_its_proposal_standing():
    alice = Seated()
    alice.write("first")
    second = alice.write("second")
    [proposal] = alice.proposed()
    refuse(alice, second, NO_HASH, "bob")
    refuse(alice, second, NO_HASH, "carol", round=1)
    assert len(alice.conversation.outbox) == 1
    alice.conversation.resend(link_is_new=True)
    alice.advance()
    assert alice.proposed() == [proposal] and not alice.notes["round_changed"]


@pytest.mark.parametrize(("waiting", "ahead"), [(2, []), (3, ["h2"])])
def test_half_a_records_posts_go_ahead_without_a_moments_delay(monkeypatch, waiting, ahead):
    monkeypatch.setattr(limits, "PIPELINE_POSTS", 6)
    alice = Seated(PAIR)
    for _ in range(1 + waiting):
        alice.write()
    assert [line[:2] for line in gist(alice.bundles())] == ["h1", *ahead]


@pytest.mark.parametrize(
    ("round", "heights"),
    [
        (limits.ROUNDS // 2 - 1, [1, 2]),
        (limits.ROUNDS // 2 + 1, [1]),
        (limits.ROUNDS - 1, [1]),
        (limits.ROUNDS, []),
    ],
)
def test_a_peer_that_jumps_to_the_last_rounds_gets_no_votes_that_could_not_be_followed(round, heights):
    alice = Seated(PAIR)
    alice.vote("bob", Kind.NEXT_ROUND, round, NO_HASH)
    for _ in range(2):
        alice.write()
    alice.wait(limits.DIRECT_DELAY / 2)
    assert [proposal.signed.record.height for proposal in alice.proposed()] == heights


def test_the_head_counts_posts_with_content_and_what_is_forgotten_is_written_only_when_it_changes():
    alice = Seated()
    alice.wait(1)
    alice.fetch("bob", alice.post("bob"), alice.post("bob", None, control={"kind": "novelty"}))
    history = alice.conversation.history
    assert (history.head.posts, history.head.last_sent_at) == (2, 1000 * (START + 1))
    history.forgot(0, 0, 0)
    assert alice.io.finish() == []
    history.forgot(2, 1, 1)
    assert (alice.row(t.FORGOTTEN), alice.row(t.HEAD).posts) == (Forgotten(2, 1), 1)


def test_a_refusal_that_names_a_post_after_the_fact_is_evidence_against_a_signer():
    alice = Seated()
    post = alice.post("bob")
    signed = alice.record("bob", post)
    alice.vote("carol", Kind.REFUSE, 0, NO_HASH, post, "policy")
    alice.say("bob", alice.page(signed, 1))
    [(name, kept)] = alice.stored(t.EVIDENCE, alice.id).items()
    assert (name, kept.height, kept.record) == (b"carol", 1, signed.record)
    assert kept.first == alice.statement("carol", 1, Stance(Kind.ACTION, 1, signed.record.hash()))


class Sending(Workbench):
    """Its seat really sends."""

    def __init__(self, others=THREE):
        super().__init__(others)
        del self.seat.send
        self.seat.use_key(bytes(32))

    def sent(self, message, to=THREE):
        """The lane, topic, recipients, body and id that the link is given, if any."""
        given = []
        self.link.send = lambda *each: given.extend(each)
        self.seat.send(message, to)
        return given


def test_it_writes_only_to_trusted_keys_and_only_while_its_own_is_one():
    alice, votes = Sending(), Bundle(1, None, ())
    assert isinstance(BODY.decode(alice.sent(votes)[3]), Keyed)
    alice.stand("bob", "untrusted")
    _, _, recipients, body, _ = alice.sent(votes)
    assert recipients == (card("carol").id, card("dave").id) and not isinstance(BODY.decode(body), Keyed)
    assert alice.sent(votes, ["bob"]) == []
    alice.stand("alice", "revoked")
    assert alice.sent(votes) == []


def test_a_waiting_message_is_replaced_only_by_a_later_one_of_its_kind():
    alice, window = Sending(), 2 * limits.FILE_CHUNKS_AHEAD

    def places(*messages):
        return len({tuple(alice.sent(message, ["bob"])[:2]) for message in messages})

    assert places(Head(1, False), Head(2, True)) == places(Bundle(1, None, ()), Bundle(2, None, ())) == 1
    assert places(Head(1, False), Bundle(1, None, ()), WantChunk(NO_HASH, 0), Chunk(NO_HASH, 0, None)) == 4
    assert places(*(Chunk(NO_HASH, index, None) for index in range(3 * window))) == window


def test_a_chunk_that_is_sent_again_keeps_its_id_so_that_the_router_holds_one_copy():
    alice = Sending()
    messages = Chunk(NO_HASH, 0, b""), Chunk(NO_HASH, 1, b""), Chunk(b"f" * 32, 0, b""), WantChunk(NO_HASH, 0)
    ids = [alice.sent(message)[4] for message in messages * 2]
    assert len(set(ids)) == 4 and ids[:4] == ids[4:]


def test_a_grace_that_ran_out_with_nobody_in_line_counts_against_nobody():
    turns = Turns(("alice", *THREE), 1)
    grace = turns.grace(0)
    turns.committed("bob", 0, grace_ran_out=True)
    turns.saw("carol", 2)
    assert (turns.preferred(0), turns.grace(0)) == ("carol", grace)


@pytest.mark.parametrize("collects", [False, True])
def test_unpacking_leaves_the_collector_as_it_found_it(collects):
    before = gc.isenabled()
    try:
        (gc.enable if collects else gc.disable)()
        with Unpacking():
            assert not gc.isenabled()
        assert gc.isenabled() == collects
    finally:
        (gc.enable if before else gc.disable)()
