"""What an author in a pair sends, and when: early votes, chains, and the rounds that they spend."""

import pytest

from authors import during, lead, led, proposed
from liars import THREE, Liars, gist
from sharness_protocol.communication.messages import Bundle, Proposal
from sharness_protocol.communication.records import NO_HASH, Kind
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from sharness_protocol.firewall import pace


@pytest.fixture
def pair():
    return Liars(("bob",))


def chain(liars, *texts):
    """One record for each. Returns their proposals."""
    return [bundle.proposal for text in texts for bundle in liars.write(text, timeout=0) if bundle.proposal]


def refuse(liars, proposal, *names, reason="policy"):
    for name in names:
        signed = proposal.signed
        liars.vote(name, Kind.REFUSE, proposal.round, signed.record.hash(), signed.posts[0], reason)


def reconnect(liars):
    liars.tell(n.LinkDown("router"))
    liars.welcome()


@pytest.mark.parametrize("others", [THREE[:1], THREE[:2]])
def test_a_leader_sends_its_peers_one_message_and_its_votes_with_it(others):
    liars = Liars(others)
    liars.ask(api.SendPost(liars.address, "a"))
    [(bundle, recipients)] = liars.heard(Bundle)
    assert (gist([bundle]), recipients) == ([led(1, 0, "a")], others)
    assert proposed(liars.write("b", timeout=0)) == ([led(2, 0, "b")] if len(others) == 1 else [])


def test_a_recipient_commits_on_that_one_message(pair):
    lead(pair, "bob")
    assert (pair.head[0], gist(pair.bundles())) == (2, ["h1 ACTION r0, DURABLE r0"])


def test_posts_gather_for_a_moment_before_they_go_ahead_in_one_record(pair):
    pair.write("a")
    for height in 2, 3:
        assert pair.write("b") + during(pair, 0.6 * limits.CHAIN_DELAY) + pair.write("c") == []
        assert gist(during(pair, 0.6 * limits.CHAIN_DELAY)) == [led(height, 0, "b c")]
        assert during(pair, 5 * limits.CHAIN_DELAY) == []
    assert pair.notes["record_chained"] == 2


def test_a_post_whose_sender_may_leave_takes_the_waiting_ones_along_and_hurries_no_later_one(pair):
    pair.write("a")
    assert gist(pair.write("b") + pair.write("c", timeout=0)) == [led(2, 0, "b c")]
    assert during(pair, 2 * limits.CHAIN_DELAY) + pair.write("d") == []


def test_a_chain_is_committed_link_by_link_without_another_word(pair):
    for height, proposal in enumerate(chain(pair, *"abc"), 1):
        pair.endorse(proposal)
        assert (pair.head[0], pair.bundles()) == (height + 1, [])
    assert not tables.CHAIN.all(pair.storage.rows, pair.id) and not pair.notes["chain_abandoned"]


def test_a_tick_repeats_only_the_open_height_and_then_each_link_follows_its_answer(pair):
    first, second, third = chain(pair, *"abc")
    assert proposed(during(pair, 1.5 * limits.DIRECT_DELAY)) == [led(1, 0, "a")]
    for answered, again in (first, [led(2, 0, "b")]), (second, [led(3, 0, "c")]), (third, []):
        pair.endorse(answered)
        assert proposed(pair.bundles()) == again
    first, _ = chain(pair, *"de")
    pair.endorse(first)
    assert pair.bundles() == []


@pytest.mark.parametrize("again", [reconnect, Liars.restart])
def test_a_new_link_repeats_the_whole_chain_once(pair, again):
    proposals = chain(pair, *"abc")
    again(pair)
    assert [bundle.proposal for bundle in pair.bundles() if bundle.proposal] == proposals
    pair.endorse(proposals[0])
    assert pair.bundles() == []


@pytest.mark.parametrize(("spare", "links"), [(-1, 1), (0, 2)])
def test_a_chain_stops_where_a_largest_record_might_not_fit_and_grows_as_it_is_answered(
    pair, monkeypatch, spare, links
):
    first, second = chain(pair, *"ab")
    weight = len(second.signed.posts[0]) + limits.KIB
    monkeypatch.setattr(limits, "CHAIN_BYTES", limits.RECORD_BYTES + weight + spare)
    assert len(chain(pair, *"cde")) == links - 1
    pair.endorse(first)
    assert proposed(pair.bundles()) == [led(2 + links, 0, "c d e"[2 * links - 2 :])]


@pytest.mark.parametrize("restart", [False, True])
def test_a_refusal_kills_the_chain_and_spends_its_rounds(pair, restart):
    first, *_ = chain(pair, "no", "b", "c")
    refuse(pair, first, "bob")
    [again] = [bundle for bundle in pair.bundles() if bundle.proposal]
    assert gist([again]) == [led(1, 1, "b c")] and pair.notes["chain_abandoned"] == 1
    pair.endorse(again.proposal)
    if restart:
        pair.restart()
    for height, round in (2, 2), (3, 1), (4, 0):  # in round r, member (h + r) mod 2 leads
        [bundle] = [bundle for bundle in pair.write("d") if bundle.proposal]
        assert gist([bundle]) == [led(height, round, "d")]
        assert bool(tables.SPENT.get(pair.storage.rows, b"", pair.id)) == (height < 4)
        pair.endorse(bundle.proposal)


def test_a_member_says_nothing_more_in_a_round_that_its_dead_chain_has_spent(pair):
    first, _ = chain(pair, "no", "b")
    refuse(pair, first, "bob")
    pair.endorse(next(bundle.proposal for bundle in pair.bundles() if bundle.proposal))
    lead(pair, "bob")
    assert gist(pair.bundles()) == ["h2 NEXT_ROUND r1"]
    lead(pair, "bob", round=1)
    assert pair.head[0] == 3


@pytest.mark.parametrize("restart", [False, True])
def test_rounds_that_the_peers_chain_has_spent_are_avoided(pair, restart):
    lead(pair, "bob", ahead=2)
    if restart:
        pair.restart()
    for height, round in (1, 1), (2, 2), (3, 1), (4, 0):
        [bundle] = [bundle for bundle in pair.write("a") if bundle.proposal]
        assert gist([bundle]) == [led(height, round, "a")]
        assert bool(tables.SPENT_BY_PEER.get(pair.storage.rows, b"", pair.id)) == (height < 4)
        pair.endorse(bundle.proposal)
        during(pair, 0.5)


def test_only_a_pairs_early_votes_in_a_round_that_leaves_room_spend_anything(pair):
    trio = Liars(THREE[:2])
    lead(trio, "bob", ahead=1)
    bare = lead(pair, "bob", round=limits.ROUNDS // 2 + 1, ahead=1)
    pair.say("bob", Bundle(2, Proposal(0, bare.signed), ()))
    assert proposed(pair.write("a")) == proposed(trio.write("a")) == [led(1, 0, "a")]


def test_a_later_round_is_justified_for_a_member_that_will_not_answer_otherwise(pair):
    first, _ = chain(pair, "no", "b")
    refuse(pair, first, "bob")
    assert "h1 NEXT_ROUND r1" in gist(pair.bundles())
    pair.vote("bob", Kind.NEXT_ROUND, 1, NO_HASH)
    [bundle] = pair.bundles()
    assert gist([bundle]) == [led(1, 1, "b")] and len(bundle.proposal.justification) == 2
    pair.say("bob", Bundle(1, None, ()))
    assert pair.bundles() == []


def test_an_author_answers_a_peer_that_proposed_first_and_then_takes_its_turn(pair):
    signed = pair.record("bob", pair.post("bob"))
    pair.say("bob", bundle := pair.proposal(signed))
    assert not any(bundle.statements[1:] for bundle in pair.write("a"))
    pair.endorse(bundle.proposal)
    assert proposed(pair.bundles())[-1] == led(2, 0, "a")


def test_a_peer_that_wants_a_turn_holds_the_chain_back_for_a_while(pair):
    pair.write("a")
    pair.say("bob", pair.proposal(pair.record("bob", pair.post("bob"))))
    assert pair.write("b") + during(pair, limits.DIRECT_DELAY / 4) == []
    assert led(2, 0, "b") in gist(during(pair, limits.DIRECT_DELAY))


def test_an_author_may_build_on_a_peers_record_that_it_has_staged(pair):
    signed = pair.record("bob", pair.post("bob"))
    pair.say("bob", bundle := pair.proposal(signed))
    pair.vote("bob", Kind.ACTION, 0, signed.record.hash())
    assert proposed(pair.write("a", timeout=0)) == [led(2, 0, "a")]
    pair.endorse(bundle.proposal)
    assert (pair.head[0], pair.bundles()) == (2, [])


def test_a_chain_holds_nothing_that_the_norms_will_forbid_by_then(pair, monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS_PER_REQUESTER", 2)
    question = {"kind": "all_gather", "deadline_seconds": 600}
    for restart in False, False, True:
        if restart:
            pair.restart()
            pair.heard()
        assert len(proposed(pair.write("?", operation=question, timeout=0))) == (not restart)


def test_a_post_on_offer_outlives_its_expiry_until_the_peer_says_so(pair):
    [bundle] = pair.write("a", expires_in=1, timeout=0)
    during(pair, 5)
    pair.restart()
    assert proposed(pair.bundles()) == [led(1, 0, "a")] and pair.delivered == 1
    refuse(pair, bundle.proposal, "bob", reason="expired")
    [_, failure] = pair.ask(api.ReadInbox()).deliveries
    assert b'"expired"' in failure and b"clock" not in failure


def test_posts_of_a_dead_chain_are_no_longer_on_offer(pair):
    [first] = chain(pair, "no")
    pair.write("b", expires_in=1, timeout=0)
    during(pair, 1.5)
    assert len(pair.ask(api.ReadOutbox())) == 2
    refuse(pair, first, "bob")
    assert pair.ask(api.ReadOutbox()) == [] and proposed(pair.bundles()) == []


def test_a_dead_chain_leaves_no_trace_in_what_the_norms_are_expected_to_allow(pair, monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS_PER_REQUESTER", 2)
    [first] = chain(pair, "no")
    for text in "ab":
        pair.write(text, operation={"kind": "all_gather", "deadline_seconds": 600}, timeout=0)
    refuse(pair, first, "bob")
    assert proposed(pair.bundles()) == [led(1, 1, "a"), led(2, 2, "b")]


def test_votes_that_went_ahead_outlive_a_crash_in_the_rest_after_a_commit(pair, monkeypatch):
    first, _ = chain(pair, "a" * 50_000, "b")
    monkeypatch.setattr(limits, "GATE_STEPS_BEFORE_REST", 50_000 * limits.STEPS_PER_TEXT_BYTE)
    rested = pace.Pace._rested
    monkeypatch.setattr(pace.Pace, "_rested", lambda self: pair.head[0] == 2 or rested(self))
    pair.endorse(first)
    assert pair.head[0] == 2 and tables.BALLOT.get(pair.storage.rows, b"", pair.id)
    monkeypatch.undo()
    pair.restart()
    assert gist(pair.bundles()) == [led(2, 0, "b"), "h2 ACTION r0, DURABLE r0, nudge"]


def test_a_refusal_is_sent_though_its_signer_leads_the_next_round_at_once(pair):
    pair.set_policy('[sign]\ndeny = ["agent:bob"]')
    pair.write("a")
    lead(pair, "bob", round=2)
    assert gist(pair.bundles())[1:3] == ["h1 REFUSE r2", led(1, 3, "a")]
