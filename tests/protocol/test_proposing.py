"""Whose turn it is among three or more, and what the author sends when."""

import pytest

from authors import during, lead, led, proposed
from liars import THREE, Liars, gist
from sharness_protocol.communication.messages import Bundle, Proposal
from sharness_protocol.communication.records import NO_HASH, Kind, Place, Stance, open_post
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables

GRACE = limits.GRACE + 2 * limits.DELAY_PER_MEMBER


def stage(liars, bundle):
    record = bundle.proposal.signed.record
    liars.say(record.author, bundle)
    for name in "bob", "carol":
        liars.vote(name, Kind.ACTION, bundle.proposal.round, record.hash())


def next_in_line(round=0, **fields):
    """The endpoint has proposed after bob, and staged his record. Returns what it sent on staging."""
    liars = Liars()
    bobs = liars.proposal(liars.record("bob", liars.post("bob", **fields)), round)
    liars.say("bob", bobs)
    for mine in liars.write("a"):
        if mine.proposal:
            liars.say("alice", mine)
    stage(liars, bobs)
    return liars, bobs.proposal, liars.heard(Bundle)


def test_the_next_in_line_proposes_as_soon_as_it_has_staged_and_only_once():
    liars, bobs, heard = next_in_line()
    [(ahead, recipients)] = [each for each in heard if each[0].proposal]
    assert (gist([ahead]), recipients) == (["h2 PROPOSE r0 [a]"], liars.members)
    liars.say("alice", ahead)
    liars.endorse(bobs)
    assert gist(liars.bundles()) == ["h2 ACTION r0"]
    assert not liars.ask(api.ReadOutbox())[0].can_cancel


@pytest.mark.parametrize("how", [{"round": 1}, {"content": None, "control": {"kind": "withdraw"}}])
def test_nobody_proposes_ahead_of_a_later_round_or_a_control(how):
    _, _, heard = next_in_line(**how)
    assert f"h1 DURABLE r{how.get('round', 0)}" in gist(bundle for bundle, _ in heard)
    assert all(bundle.height == 1 for bundle, _ in heard)


def test_a_proposal_that_was_built_on_the_losing_record_is_made_anew():
    liars, _, _ = next_in_line()
    liars.say("carol", liars.page(liars.record("carol", liars.post("carol")), round=1))
    [bundle] = [bundle for bundle in liars.bundles() if bundle.proposal]
    assert (gist([bundle]), bundle.proposal.signed.record.previous) == (["h2 PROPOSE r0 [a]"], liars.head[1])


def test_an_author_that_is_not_next_proposes_nothing_ahead():
    liars = Liars()
    bobs, carols = (liars.proposal(liars.record(name, liars.post(name))) for name in ("bob", "carol"))
    liars.say("bob", bobs)
    liars.say("carol", carols)
    liars.write("a")
    stage(liars, bobs)
    assert gist(liars.bundles()) == ["h1 DURABLE r0"]


def test_a_member_that_has_staged_a_record_carries_it_once_in_each_round_instead_of_its_own():
    liars, bobs, _ = next_in_line()
    for round in 1, 2:
        for name in THREE:
            liars.vote(name, Kind.NEXT_ROUND, round, NO_HASH)
        [carried] = [bundle.proposal for bundle in liars.bundles() if bundle.proposal]
        assert (carried.round, carried.signed, carried.lock.round) == (round, bobs.signed, 0)


def test_a_fresh_proposal_waits_for_a_quorum_that_has_staged_nothing():
    liars = Liars()
    liars.write("a")
    staged = liars.statement("bob", 1, Stance(Kind.NEXT_ROUND, 1, bytes(range(32)), 0))
    liars.say("bob", Bundle(1, None, (staged,)))
    liars.vote("carol", Kind.NEXT_ROUND, 1, NO_HASH)
    assert gist(liars.bundles()) == ["h1 NEXT_ROUND r1"]
    liars.vote("dave", Kind.NEXT_ROUND, 1, NO_HASH)
    assert gist(liars.bundles()) == ["h1 PROPOSE r1 [a], NEXT_ROUND r1"]


def test_among_three_nobody_leads_once_a_member_has_staged_another_record():
    liars = Liars(THREE[:2])
    staged = liars.statement("bob", 1, Stance(Kind.NEXT_ROUND, 1, bytes(range(32)), 0))
    liars.say("bob", Bundle(1, None, (staged,)))
    assert proposed(liars.write("a") + during(liars, 2 * GRACE)) == []


def test_among_three_the_next_in_line_waits_for_the_commit_and_then_leads():
    liars = Liars(THREE[:2])
    bobs = liars.proposal(liars.record("bob", liars.post("bob")))
    liars.say("bob", bobs)
    for mine in liars.write("a"):
        liars.say("alice", mine)
    stage(liars, bobs)
    assert gist(liars.bundles()) == ["h1 DURABLE r0"]
    liars.endorse(bobs.proposal)
    assert gist(liars.bundles()) == [led(2, 0, "a")]


def with_carol_first_in_line(others):
    liars = Liars(others)
    late = liars.proposal(liars.record("carol", liars.post("carol")))
    liars.commit("bob", liars.post("bob"))
    liars.say("carol", late)
    return liars


def test_a_leader_is_answered_at_once_whoever_is_first_in_line():
    liars = with_carol_first_in_line(THREE[:2])
    lead(liars, "bob")
    assert gist(liars.bundles()) == ["h2 ACTION r0"]


@pytest.mark.parametrize("others", [THREE[:2], THREE])
def test_a_grace_runs_once_however_much_is_said_meanwhile(others):
    liars = with_carol_first_in_line(others)
    liars.say("bob", liars.proposal(liars.record("bob", liars.post("bob"))))
    assert during(liars, 0.6 * GRACE) == []
    liars.say("bob", Bundle(2, None, ()))
    assert gist(during(liars, 0.5 * GRACE)) == ["h2 ACTION r0"]
    during(liars, 5)
    assert liars.notes["grace_ran_out"] == 1


def test_an_author_among_three_queues_behind_an_absent_member_and_leads_after_the_grace():
    liars = with_carol_first_in_line(THREE[:2])
    assert gist(liars.write("a")) == ["h2 PROPOSE r0 [a]"]
    assert gist(during(liars, GRACE)) == ["h2 ACTION r0, DURABLE r0"]


def test_a_carried_record_is_signed_without_asking_the_firewall():
    liars = Liars()
    liars.set_policy("sign.deny = 'bob'")
    signed = liars.record("bob", raw := liars.post("bob"))
    assert liars.answer("bob", raw) == "policy" and liars.notes["refuse_signed"] == 1
    lock, why = (
        liars.certificate(Kind.ACTION, 0, signed.record),
        liars.proposal(signed, 1).proposal.justification,
    )
    liars.say("carol", Bundle(1, Proposal(1, signed, None, why, lock, lock), ()))
    assert "CARRY r1" in gist(liars.bundles())[-1] and liars.notes["carry_signed"] == 1


@pytest.mark.parametrize("ahead", [False, True])
def test_an_expired_post_fails_once_every_height_for_which_it_was_offered_has_committed(ahead):
    liars = Liars()
    bobs = liars.proposal(liars.record("bob", liars.post("bob")))
    liars.say("bob", bobs)
    liars.say("alice", liars.write("a", expires_in=0.1)[-1])
    if ahead:
        stage(liars, bobs)
    during(liars, 0.2)
    assert len(liars.ask(api.ReadOutbox())) == 1
    liars.endorse(bobs.proposal)
    assert len(liars.ask(api.ReadOutbox())) == ahead
    liars.say("carol", liars.page(liars.record("carol", liars.post("carol"))))
    assert liars.ask(api.ReadOutbox()) == []


@pytest.mark.parametrize(("genesis", "proposers", "contested"), [(False, 1, 0), (False, 2, 1), (True, 2, 0)])
def test_only_rival_proposals_for_a_genesis_count_as_a_contest(genesis, proposers, contested):
    liars = Liars(genesis=genesis)
    names = THREE[:proposers]
    for round, order in (0, names), (4, names[::-1]):  # round 4 prefers bob, so carol's is not answered first
        for name in order:
            liars.say(name, liars.proposal(liars.record(name, liars.post(name)), round))
    assert bool(liars.notes["genesis_contested"]) == contested


@pytest.mark.parametrize(("params", "reason"), [({}, "refused"), ({"expires_in": 99}, "expired")])
def test_a_post_that_its_authors_next_one_has_overtaken_fails(params, reason):
    liars = Liars()
    liars.write("a", timeout=0, **params)
    liars.write("b")
    during(liars, 0)
    _, second = tables.OUTBOX.all(liars.storage.rows, liars.id).values()
    liars.say("bob", liars.page(liars.record("alice", second.raw)))
    assert f'"reason":"{reason}"'.encode() in liars.ask(api.ReadInbox()).deliveries[-1]


def test_a_round_whose_proposal_has_failed_gets_the_authors_next_one():
    liars = Liars()
    signed = liars.write("no")[0].proposal.signed
    for name in THREE:
        liars.vote(name, Kind.NEXT_ROUND, 1, NO_HASH)
    liars.write("next")
    for name in "bob", "carol":
        liars.vote(name, Kind.REFUSE, 0, signed.record.hash(), signed.posts[0], "policy")
    assert proposed(during(liars, 1)) == ["h1 PROPOSE r1 [next], NEXT_ROUND r1"]


def test_an_author_whose_post_is_in_dispute_proposes_nothing_ahead():
    liars = Liars()
    liars.say("bob", bobs := liars.proposal(liars.record("bob", liars.post("bob"))))
    liars.say("alice", mine := liars.write("a")[-1])
    signed = mine.proposal.signed
    liars.vote("dave", Kind.REFUSE, 0, signed.record.hash(), signed.posts[0], "policy")
    stage(liars, bobs)
    assert gist(liars.bundles()) == ["h1 DURABLE r0"]


def test_no_grace_runs_against_the_first_in_line_while_its_proposal_is_being_judged():
    liars = Liars()
    late = {name: liars.proposal(liars.record(name, liars.post(name))) for name in ("carol", "alice")}
    liars.commit("bob", liars.post("bob"))
    for name, bundle in late.items():
        liars.say(name, bundle)
    liars.set_policy("check = {file = 'c.py', gates = ['sign'], deadline_seconds = 20, default = 'allow'}")
    assert liars.answer("carol", liars.post("carol")) is None
    assert proposed(liars.write("a") + during(liars, 3 * GRACE)) == [] and not liars.notes["grace_ran_out"]


def test_an_author_stops_waiting_in_line_behind_a_post_that_only_an_absent_member_can_decide():
    liars = Liars()
    liars.say("carol", liars.proposal(liars.record("carol", liars.post("carol"))))
    bobs = liars.proposal(liars.record("bob", liars.post("bob")))
    liars.say("bob", bobs)
    for mine in liars.write("a"):
        liars.say("alice", mine)
    liars.say("dave", liars.page(liars.record("carol", liars.post("carol"))))
    bobs = liars.proposal(liars.record("bob", raw := liars.post("bob")))
    liars.say("bob", bobs)
    assert proposed(liars.bundles()) == []
    liars.vote("carol", Kind.REFUSE, 0, bobs.proposal.signed.record.hash(), raw, "policy")
    assert proposed(liars.bundles()) == ["h2 PROPOSE r0 [a], ACTION r0"]


def test_a_conditional_post_is_not_signed_in_company():
    liars = Liars()
    liars.commit("bob", last := liars.post("bob"))
    conditional = liars.post("bob", place=Place(if_last=open_post(last).id))
    assert liars.answer("bob", liars.post("bob"), conditional) is None
    assert liars.answer("bob", conditional) == "ACTION"


def test_a_post_that_went_ahead_stays_on_offer_though_its_record_was_built_on_a_loser():
    liars, _, _ = next_in_line()
    liars.tell(n.LinkDown("router"))
    liars.say("carol", liars.page(liars.record("carol", liars.post("carol")), round=1))
    assert not liars.ask(api.ReadOutbox())[0].can_cancel
