"""What one conversation makes of each kind of message, and what checking it costs."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from colluders import KEY
from liars import gist
from seated import Seated
from sharness_protocol.communication.messages import (
    Bundle,
    Chunk,
    Fetch,
    Head,
    Page,
    Recall,
    Reminder,
    WantChunk,
)
from sharness_protocol.communication.records import CERTIFIED_RECORD, NO_HASH, Kind, Stance, open_post
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Malformed, encode
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Forgotten, Spent
from workbench import PAIR, THREE, card

LOSS = b"l" * 16
LARGE = limits.SMALL_MESSAGE_BYTES + 1


def ahead(alice, by, *posts, round=0):
    """Bob's proposal for a later height."""
    bundle = alice.proposal(alice.record("bob", *posts or [alice.post("bob")]), round)
    return replace(bundle, height=bundle.height + by)


def reminder(alice, records=1, loss=LOSS):
    alice.heard()
    alice.say("bob", Recall(loss, records, alice.head[1]))
    [(said, to)] = alice.heard(Reminder)
    assert (said.loss, said.records, said.head, to) == (loss, *alice.head, ("bob",))
    return said


def emptied(page):
    certified = CERTIFIED_RECORD.decode(page.records[0])
    return replace(page, records=(encode(replace(certified, signed=replace(certified.signed, posts=()))),))


@pytest.mark.parametrize(
    ("others", "by", "nudge", "fetches"),
    [(PAIR, 5, False, False), (PAIR, 1, True, True), (THREE, 1, False, False), (THREE, 2, False, True)],
)
def test_a_proposal_for_a_later_height_need_not_mean_that_its_author_is_ahead(others, by, nudge, fetches):
    alice = Seated(others)
    alice.say("bob", replace(ahead(alice, by), nudge=nudge))
    assert alice.heard(Fetch) == [(Fetch(1), ("bob",))] * fetches


def test_its_own_recalls_reminders_and_old_nudges_mean_nothing_to_it():
    alice = Seated()
    alice.lose_memory()
    alice.advance()
    before = alice.heard(), dict(alice.storage.rows)
    loss, head = alice.losses.latest.id, alice.head[1]
    for message in Recall(loss, 1, head), Reminder(loss, 1, head=head), Bundle(0, None, (), nudge=True):
        alice.say("alice", message)
    assert (alice.heard(), alice.storage.rows) == ([], before[1])


def test_it_fetches_from_whoever_reminds_it_of_more_even_after_a_restart():
    alice = Seated()
    alice.say("dave", Reminder(LOSS, 2))
    assert alice.heard(Fetch) == [(Fetch(1), ("dave",))]
    alice.lose_memory()
    alice.say("bob", Reminder(alice.losses.latest.id, 2))
    alice.restart()
    alice.heard()
    alice.say("carol", Reminder(alice.losses.latest.id, 1, head=alice.head[1]))
    assert alice.heard(Fetch) == [(Fetch(1), ("bob",))]


def test_an_unsure_member_says_so_and_denies_having_no_file():
    alice = Seated()
    alice.conversation.history.forgot(1, 0, 0)
    for unsure in False, True:
        assert reminder(alice) == Reminder(LOSS, 1, until=1, forgotten=1, unsure=unsure, head=alice.head[1])
        alice.say("bob", WantChunk(NO_HASH, 0))
        assert len(alice.heard(Chunk)) == (not unsure)
        alice.lose_memory()


@pytest.mark.parametrize(
    ("kind", "staged", "used"),
    [(Kind.ACTION, -1, 3), (Kind.DURABLE, -1, 3), (Kind.NEXT_ROUND, -1, 2), (Kind.NEXT_ROUND, 0, 3)],
)
def test_a_reminder_names_the_last_round_that_the_asker_cannot_use_again(kind, staged, used):
    alice = Seated()
    alice.say("bob", Bundle(1, None, (alice.statement("bob", 1, Stance(kind, 3, NO_HASH, staged)),)))
    assert reminder(alice).used == used


@pytest.mark.parametrize(("round", "kept"), [(limits.ROUNDS // 2, True), (limits.ROUNDS // 2 + 1, False)])
def test_a_reminder_covers_the_peers_early_votes_up_to_their_last_height(round, kept):
    alice = Seated(PAIR)
    vote = alice.statement("bob", 2, Stance(Kind.ACTION, round, NO_HASH))
    alice.say("bob", replace(ahead(alice, 1, round=round), statements=(vote,)))
    for height in 1, 2:
        said = reminder(alice, height)
        assert (said.used, said.until) == ((round, 2) if kept else (-1, height))
        assert alice.row(t.SPENT_BY_PEER) == (Spent(2, round) if kept else None)
        alice.commit("bob", alice.post("bob"))
    assert reminder(alice, 3).used == -1 and alice.row(t.SPENT_BY_PEER) is None


def test_it_repeats_itself_once_for_each_loss_of_a_member_that_has_reached_its_head():
    alice, repeats = Seated(), []
    alice.answer("carol", alice.post("carol"))
    for loss, records in (LOSS, 0), (LOSS, 1), (LOSS, 1), (bytes(16), 1):
        alice.wait(0.01)
        alice.say("bob", Recall(loss, records, alice.head[1]))
        repeats.append((gist(alice.bundles()), alice.patience.waited == 0))
    assert repeats == [([], False), (["h1 ACTION r0, nudge"], True)] * 2


@pytest.mark.parametrize(
    ("sizes", "held"), [([60, 40], 100), ([60, 41], 41), ([30, 30, 90], 90), ([101], 0), ([1] * 9, 8)]
)
def test_only_the_latest_of_a_members_early_bundles_are_kept(monkeypatch, sizes, held):
    monkeypatch.setattr(limits, "EARLY_BYTES_PER_SENDER", 100)
    alice = Seated()
    for sender, size in [("carol", 7), *(("bob", size) for size in sizes)]:
        alice.say(sender, Bundle(5, None, ()), size)
    assert alice.conversation.pinned() == {"bob": held, "carol": 7}


def steps_of(alice, message, size=0):
    """The work that is counted for it, and whether it was found malformed."""
    steps = []
    alice.gates.pace.count = steps.append
    try:
        list(alice.incoming.receive("bob", message, size))
    except Malformed:
        return sum(steps), True
    return sum(steps), False


def test_the_posts_of_a_large_proposal_are_checked_on_arrival_and_the_work_is_counted():
    alice, small = Seated(), LARGE - 1
    good, bad = alice.post("bob"), b"no post"
    guess, exact = small * limits.STEPS_PER_DATA_BYTE // 4, open_post(good).steps
    assert steps_of(alice, ahead(alice, 1, good, bad), small) == (guess, False)
    assert steps_of(alice, ahead(alice, 1, good), LARGE) == (exact, False)
    assert steps_of(alice, ahead(alice, 0, good), LARGE) == (exact, False)
    assert steps_of(alice, ahead(alice, 1, good, bad), LARGE) == (
        exact + 7 * limits.STEPS_PER_DATA_BYTE,
        True,
    )
    assert steps_of(alice, ahead(alice, -1, good, bad), LARGE) == (0, False)
    assert not alice.seat.members.opened_ahead


def test_every_signature_that_comes_with_a_proposal_is_counted():
    alice = Seated()
    bundle = ahead(alice, 1, round=1)
    backing = alice.certificate(Kind.ACTION, 0, bundle.proposal.signed.record)
    carried = replace(bundle, proposal=replace(bundle.proposal, lock=backing, action=backing))
    assert [steps_of(alice, one)[0] / limits.STEPS_PER_SIGNATURE for one in (bundle, carried)] == [3, 9]


def test_a_record_that_votes_decide_while_its_page_is_being_checked_is_committed_once(monkeypatch):
    alice = Seated()
    post = alice.post("bob")
    page = alice.page(alice.record("bob", post))
    monkeypatch.setattr(limits, "SMALL_MESSAGE_BYTES", 0)
    monkeypatch.setattr(limits, "GATE_STEPS_BEFORE_REST", 6 * limits.STEPS_PER_SIGNATURE)
    checking = alice.incoming.receive("carol", page, 0)
    next(checking)
    alice.commit("bob", post)
    list(checking)
    assert alice.head[0] == 2 and not alice.notes["record_fetched"]


def test_a_record_without_content_is_taken_only_once_everyone_says_that_it_is_forgotten():
    alice = Seated(genesis=False)
    alice.others = ()  # so that everyone signs
    alice.lose_memory()
    signed = alice.record("bob", alice.post("bob"))
    page = alice.page(signed)
    alice.say("bob", emptied(page))
    assert alice.head[0] == 0 and alice.conversation.recovery_waits_for == [f"agent:{name}" for name in THREE]
    for name in THREE:
        alice.say(name, Reminder(alice.losses.latest.id, 2, forgotten=1))
    alice.say("bob", page)
    assert alice.head == (1, signed.record.hash()) and alice.outputs == [] and alice.seat.key == KEY
    assert alice.row(t.FORGOTTEN) == Forgotten(1, 1)
    alice.say("bob", emptied(alice.page(alice.record("bob", alice.post("bob")))))
    assert alice.head[0] == 1


@pytest.mark.parametrize(
    ("others", "genesis", "rotated", "outcome"),
    [
        (PAIR, True, False, "forgotten"),
        (PAIR, False, True, "forgotten"),
        (PAIR, True, True, "malformed"),
        (THREE, True, False, "forgotten"),
        (THREE, False, True, "forgotten"),
        (THREE, True, True, "committed"),
    ],
)
def test_a_signature_that_it_does_not_remember_is_a_loss_unless_the_key_was_retired(
    others, genesis, rotated, outcome
):
    alice = Seated(others, genesis)
    if rotated:
        alice.stand("alice", "trusted", card("alice", 1))
    alice.others = ()  # so that everyone signs
    page = alice.page(alice.record("bob", alice.post("bob")))
    malformed = steps_of(alice, page)[1]
    assert (malformed, alice.head[0]) == (outcome == "malformed", genesis + (outcome != "malformed"))
    alice.run()
    assert alice.notes["recovery_started"] == (outcome == "forgotten")


def test_votes_in_rounds_that_it_has_spent_are_no_sign_of_a_new_loss():
    alice = Seated(PAIR)
    alice.scope.put(t.SPENT, Spent(2, 0))
    alice.restart()
    for round in 0, 1:
        alice.say("bob", alice.page(alice.record("bob", alice.post("bob")), round))
        assert alice.notes["record_fetched"] == 1 + round and bool(alice.losses.latest) == bool(round)


@pytest.mark.parametrize(("head", "forked"), [(None, False), (NO_HASH, True)])
@pytest.mark.parametrize("kind", [Recall, Reminder])
def test_another_hash_for_a_record_that_it_holds_is_a_fork_until_the_next_commit(kind, head, forked):
    alice = Seated()
    alice.say("bob", kind(LOSS, 2))
    alice.say("carol", kind(LOSS, 1, head=head or alice.head[1]))
    assert list(alice.stored(t.FORKS).values()) == ["carol"] * forked
    alice.commit("bob", alice.post("bob"))
    assert alice.stored(t.FORKS) == {}


def test_a_page_that_fails_ends_its_fetch_but_keeps_what_was_good():
    alice = Seated()
    for name in "bob", "carol":
        alice.say(name, Head(9, ask=False))
    good = alice.page(alice.record("bob", alice.post("bob"))).records
    with pytest.raises(Malformed, match="misplaced"):
        alice.say("bob", Page(1, good * 2, 9, None))
    alice.advance()
    assert alice.heard(Fetch) == [(Fetch(1), ("bob",)), (Fetch(2), ("carol",))]


@pytest.mark.parametrize(
    ("height", "signer", "nudge", "outcome"),
    [
        (0, "bob", False, False),
        (0, "bob", True, "forged"),
        (1, "bob", False, True),
        (1, "bob", True, "forged"),
        (1, "carol", False, "forged"),
        (2, "bob", False, "forged"),
    ],
)
def test_only_a_senders_own_new_vote_stands_in_for_its_signature_on_the_message(
    height, signer, nudge, outcome
):
    alice = Seated()
    vote = alice.statement(signer, height, Stance(Kind.ACTION, 0, NO_HASH))
    unsigned = SimpleNamespace(hash=lambda: NO_HASH, signature=bytes(64))

    def hears():
        try:
            return alice.incoming.hears("bob", Bundle(height, None, (vote,), nudge), unsigned)
        except Malformed:
            return "forged"

    assert [hears(), hears()] == [outcome, outcome and "forged"]


def test_pages_that_come_late_or_fit_are_no_fork():
    alice = Seated(PAIR, genesis=False)
    alice.lose_memory()
    pages = []
    for _ in range(2):
        pages.append(alice.page(alice.record("bob", alice.post("bob"))))
        for page in pages:
            alice.say("bob", page)
    alice.say("bob", pages[1])
    assert alice.head[0] == 2 and alice.changes.count("status") == 1


def test_a_peer_that_recalls_its_head_is_sent_the_whole_chain_again():
    alice = Seated(PAIR)
    for _ in range(2):
        alice.write()
    alice.wait(0.5)
    chain = alice.proposed()
    alice.say("bob", Recall(LOSS, *alice.head))
    assert len(chain) == 2 and alice.proposed() == chain


def test_it_rests_after_each_costly_post_of_a_large_proposal(monkeypatch):
    alice, rests = Seated(), 0
    alice.gates.pace.count(limits.GATE_STEPS_BEFORE_REST)
    monkeypatch.setattr(limits, "GATE_STEPS_BEFORE_REST", 0)
    for _ in alice.incoming.receive("bob", ahead(alice, 1, alice.post("bob"), alice.post("bob")), LARGE):
        rests += 1
        alice.wait(0)
    assert rests == 3
