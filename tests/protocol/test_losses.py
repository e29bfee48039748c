"""Any one thing may go wrong at any point in a post's journey, and it costs only a few seconds."""

from itertools import count

import pytest

from liars import Liars
from sharness_protocol.communication.messages import Bundle, Fetch, Page
from sharness_protocol.communication.records import Kind
from sharness_protocol.communication.router_wire import TO_ROUTER, Accepted, weight
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_sim.simulated_cluster import card_of
from watched import Watched, reason

NAMES = "alice", "bob", "carol", "dave"


def talking(size):
    script = Watched(*NAMES[:size])
    script.to = {name: "group:" + ",".join(script.names) for name in script.names}
    if size == 2:
        script.to = {"alice": "agent:bob", "bob": "agent:alice"}
    script.send("alice", script.to["alice"], "genesis")
    assert script.settles()
    script.said.clear()
    return script


def journeys(size, authors, lost):
    """One for each delivery that the Router makes. `lost` is given how far past that one a delivery is."""
    for unlucky in count():
        script, numbers = talking(size), count()
        script.lose = lambda to, label, numbers=numbers, unlucky=unlucky: lost(next(numbers) - unlucky)
        script.crash("router")
        for name in authors:
            script.send(name, script.to[name], name)
        script.start("router")
        script.lose = lambda to, label: False
        if next(numbers) <= unlucky:
            return
        yield script


def arrived(script, authors):
    return all(
        sorted(text for text in script.texts(name) if text != "genesis") == sorted(set(authors) - {name})
        for name in script.names
    )


@pytest.mark.parametrize(("size", "authors"), [(2, NAMES[:1]), (2, NAMES[:2]), (3, NAMES[1:2])])
def test_one_lost_delivery_is_made_good_quickly(size, authors):
    for script in journeys(size, authors, lambda past: past == 0):
        script.wait(3)
        assert arrived(script, authors) and script.settles()


@pytest.mark.parametrize("restarted", ["alice", "bob", "router"])
def test_a_post_that_was_cut_off_goes_on_as_soon_as_anyone_is_back(restarted):
    for script in journeys(2, ["alice"], lambda past: past >= 0):
        script.restart(restarted)
        script.wait(3)
        assert arrived(script, ["alice"]) and script.settles()


def test_authors_who_start_together_need_no_timer():
    for size in 2, 3, 4:
        script = talking(size)
        script.crash("router")
        results = [script.send(name, script.to[name], name) for name in script.names]
        script.start("router")
        script.wait(0)
        assert [reason(result[0]) for result in results] == ["sent"] * size
        assert not any(notes["grace_ran_out"] for notes in script.notes.values())
        assert size < 4 or not any(notes["round_changed"] for notes in script.notes.values())


def test_two_who_each_start_the_conversation_end_up_in_one():
    script = Watched("alice", "bob")
    script.crash("router")
    for name, to in ("alice", "agent:bob"), ("bob", "agent:alice"):
        script.send(name, to, name)
    script.start("router")
    script.wait(3)
    assert arrived(script, script.names) and script.settles()


def test_a_member_that_has_only_answered_keeps_the_height_alive_across_a_restart():
    liars = Liars()
    liars.answer("bob", liars.post("bob"))
    liars.restart()
    assert any(bundle.nudge and bundle.statements for bundle, _ in liars.heard(Bundle))


def test_an_author_whose_peer_is_away_backs_off_but_never_gives_up():
    script = talking(2)
    script.lose = lambda to, label: to == "bob"
    script.send("alice", "agent:bob", "alice")
    script.wait(600)
    assert len(script.said) < 150
    script.lose = lambda to, label: False
    script.wait(1200)
    assert arrived(script, ["alice"])


def test_a_member_that_was_away_catches_up_page_by_page(monkeypatch):
    monkeypatch.setattr(limits, "CATCH_UP_RECORDS", 2)
    script = talking(4)
    script.crash("dave")
    for text in "12345":
        script.send("alice", script.to["alice"], text)
    script.wait(100)
    script.restart("router")
    script.start("dave")
    script.wait(1)
    assert script.texts("dave") == ["genesis", *"12345"] and script.notes["dave"]["record_fetched"] == 5


def test_an_author_that_dies_in_its_turn_holds_up_the_next_only_for_a_moment():
    liars = Liars()
    first = liars.post("carol")
    assert liars.answer("carol", first) == "ACTION"
    assert liars.answer("dave", liars.post("dave")) is None
    liars.commit("carol", first)
    assert liars.answer("bob", liars.post("bob")) is None
    liars.wait(limits.GRACE + 2 * limits.DELAY_PER_MEMBER + 0.01)
    assert [said.stance.kind for bundle, _ in liars.heard(Bundle) for said in bundle.statements] == [
        Kind.ACTION
    ]
    assert liars.notes["grace_ran_out"] == 1


def test_members_who_spoil_every_round_cannot_make_rounds_spin():
    liars = Liars()
    liars.ask(api.SendPost(liars.address, "mine"))
    for round in range(2 * limits.PROMPT_ROUNDS):
        for name in "bob", "carol":
            liars.vote(name, Kind.REFUSE, round, bytes(32), b"another post", "policy")
        if liars.notes["round_changed"] > round:
            for name in "bob", "carol":
                liars.vote(name, Kind.NEXT_ROUND, round + 1, bytes(32))
        else:
            break
    assert liars.notes["round_changed"] == limits.PROMPT_ROUNDS
    liars.wait(1)
    assert liars.notes["round_changed"] == limits.PROMPT_ROUNDS + 1


def test_a_stuck_member_is_answered_but_not_as_often_as_it_asks():
    liars = Liars()
    liars.answer("bob", liars.post("bob"))
    for seconds, repeats in (0, 1), (limits.RESEND_DELAY / 4, 0), (limits.RESEND_DELAY / 4, 1):
        liars.wait(seconds)
        for _ in range(3):
            liars.say("carol", Bundle(1, None, (), nudge=True))
        assert len(liars.heard(Bundle)) == repeats


def submitted(liars):
    said = [TO_ROUTER.decode(sent.message) for sent in liars.sent if sent.link == "router"]
    liars.sent.clear()
    return [weight(each.message) for each in said if getattr(each, "message", None)]


def test_a_large_post_is_not_sent_again_until_the_router_has_it_or_the_link_is_new():
    liars = Liars(("bob",), genesis=False)
    liars.storage.perform(n.Write(0, {b"card/bob": encode(card_of("bob"))}))

    def copies(seconds):
        for _ in range(seconds):
            liars.wait(1)
        return [size for size in submitted(liars) if size > 50_000]

    liars.ask(api.SendPost("agent:bob", "x" * 50_000))
    [size] = copies(30)
    liars.tell(n.Received("router", encode(Accepted(size))))
    assert copies(30) == []
    liars.tell(n.Received("router", encode(Accepted(size + 1024))))  # with the marker
    assert len(copies(30)) == 1
    liars.tell(n.LinkDown("router"))
    assert copies(30) == []
    liars.welcome()
    assert len(copies(30)) == 1


def test_what_waited_for_a_link_that_went_down_does_not_block_the_next():
    liars = Liars()
    liars.commit("bob", liars.post("bob", "x" * 40_000))
    for _ in range(2):
        liars.say("carol", Fetch(1))
        assert liars.heard(Page)
        liars.tell(n.LinkDown("router"))
        liars.welcome()


def test_small_messages_may_fill_three_windows_and_then_only_the_latest_waits(monkeypatch):
    monkeypatch.setattr(limits, "SEND_WINDOW_BYTES", 1024)
    liars = Liars()
    liars.tell(n.LinkDown("router"))
    liars.welcome()
    for _ in range(9):
        liars.say("bob", Bundle(0, None, (), nudge=True))
    assert submitted(liars) == [1024] * 2  # beside the marker
    liars.tell(n.Received("router", encode(Accepted(2048))))
    assert submitted(liars) == []
    liars.tell(n.Received("router", encode(Accepted(3072))))
    assert submitted(liars) == [1024]


def test_an_author_proposes_the_record_that_it_signed_again_after_a_restart():
    liars = Liars()
    liars.ask(api.SendPost(liars.address, "first"))
    [(bundle, _)] = liars.heard(Bundle)
    liars.say("alice", bundle)
    liars.ask(api.SendPost(liars.address, "second"))
    liars.heard()
    liars.restart()
    assert {again.proposal for again, _ in liars.heard(Bundle)} - {None} == {bundle.proposal}


def test_giving_up_a_post_leaves_nothing_behind_for_the_next_height():
    script = talking(4)
    script.set_policy("bob", "sign.deny_text = 'veto'")
    script.crash("dave")
    for records in 2, 3:
        result = script.send("alice", script.to["alice"], "veto", expires_in=5)
        script.wait(20)
        assert (reason(result[0]), script.records("carol")) == ("expired", records)


def proposals(liars):
    return [bundle.proposal for bundle, _ in liars.heard(Bundle) if bundle.proposal]


def test_a_proposal_that_came_too_late_still_earns_its_author_the_next_turn():
    liars = Liars()
    late = liars.proposal(liars.record("dave", liars.post("dave")))
    liars.commit("carol", liars.post("carol"))
    liars.say("dave", late)
    assert liars.answer("bob", liars.post("bob")) is None
    assert liars.answer("dave", liars.post("dave")) == "ACTION"


def test_an_author_that_is_not_first_in_line_holds_its_proposal_until_the_grace_is_over():
    liars = Liars()
    liars.answer("carol", first := liars.post("carol"))
    liars.answer("dave", liars.post("dave"))
    liars.ask(api.SendPost(liars.address, "mine"))
    liars.say("alice", Bundle(1, proposals(liars)[0], ()))
    liars.say("carol", bundle := liars.proposal(liars.record("carol", first)))
    liars.endorse(bundle.proposal)
    assert (liars.head[0], proposals(liars)) == (2, [])
    liars.wait(limits.GRACE + 2 * limits.DELAY_PER_MEMBER + 0.01)
    assert len(proposals(liars)) == 1


def test_a_post_that_has_failed_is_never_proposed_again():
    liars = Liars()
    liars.ask(api.SendPost(liars.address, "refused"))
    [signed] = (proposal.signed for proposal in proposals(liars))
    liars.ask(api.SendPost(liars.address, "next"))
    for name in "bob", "carol":
        liars.vote(name, Kind.REFUSE, 0, signed.record.hash(), signed.posts[0], "policy")
    for _ in range(10):
        liars.wait(5)
    assert signed not in [proposal.signed for proposal in proposals(liars)]
