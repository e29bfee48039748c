"""What an endpoint settles with the Registry on each link, and how it notices another store of its own."""

import pytest
from msgspec.structs import replace

from parts import ALICE, BOB, DENIED, Parts, holding, lines, replaced, rotated, row
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import WIRE_VERSION, Malformed
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.identity import registry_wire as w
from sharness_sim.simulated_cluster import REGISTRY_KEY, keys_of

A0, A1, *_ = ALICE
DELETED = row(t.LOST, "deleted")


def counts(parts):
    return [(one.life.count, one.yields) for one in parts.asked()]


def kinds(parts):
    return [type(one) for one in parts.asked()]


def witness(parts, count=0, run=b"other"):
    return parts.answer(w.Witnessed, w.Life(A0.id, count, run))


def confirmed(*rows, **settings):
    """It had counted to 5, and has checked in with 6."""
    parts = Parts(row(t.LIFE, 5), *rows, **settings).connect()
    parts.witness.check_in(parts.reply)
    return witness(witness(parts, 5), 5).clear()


@pytest.mark.parametrize(
    ("rows", "theirs", "then", "cause"),
    [
        ({}, 0, 6, None),
        ({}, 5, 6, None),
        ({}, 6, 7, "rolled_back"),
        (DELETED, 9, 10, "deleted"),
        ({}, 2**53, 2**53, "rolled_back"),
    ],
)
def test_a_run_asks_first_and_then_counts_past_what_it_was_told(rows, theirs, then, cause):
    parts = Parts(row(t.LIFE, 5), rows).connect()
    parts.witness.check_in(parts.reply)
    assert counts(witness(parts, theirs)) == [(5, False), (then, False)] and parts.results() == []
    assert witness(parts, theirs).results() == [None] and parts.keyring.trouble is None
    assert (parts.stored(t.LIFE), getattr(parts.losses.latest, "cause", None)) == (then, cause)


def test_only_a_store_that_has_counted_has_checked_in():
    found = [Parts(rows).witness.has_checked_in for rows in ({}, row(t.LIFE, 1))]
    assert found == [False, True]


@pytest.mark.parametrize(("count", "own", "yields"), [(6, False, False), (7, True, False), (7, False, True)])
def test_it_yields_to_a_higher_count_from_another_run(count, own, yields):
    parts = confirmed()
    parts.hear(w.Look("life"))
    [asked] = parts.asked()
    witness(parts, count, asked.life.run if own else b"other")
    assert (asked.life.count, len(asked.life.run), parts.keyring.yielded) == (6, 16, yields)
    assert (parts.stored(t.LOST), parts.witness.problem) == ("twin" if yields else None, None)
    assert (counts(parts), parts.calls()) == (([(6, True)], ["card_changed"]) if yields else ([], []))
    assert parts.told() == ({"status", "twin_found"} if yields else set())
    if yields:
        assert (counts(witness(parts, 8)), parts.calls()) == ([], [])


def test_a_count_under_the_key_before_is_no_reason_to_yield():
    parts = confirmed(**holding(A1))
    parts.hear(w.Look("twin")).hear(w.Look("life"))
    assert parts.witness.problem.startswith("another copy") and parts.told() == {"status", "twin_found"}
    parts.keyring.learn(rotated(A0, A1))
    assert (witness(parts, 99).keyring.trouble, parts.witness.problem) == (None, None)


@pytest.mark.parametrize(("rows", "card"), [({}, None), (lines(rotated(A0, A1)), A0)])
def test_without_a_current_card_it_does_not_check_in(rows, card):
    parts = Parts(rows, card=card).connect()
    parts.witness.check_in(parts.reply)
    assert (parts.results(), parts.asked()) == ([None], [])
    assert bool(parts.hear(w.Look("twin")).witness.problem) == bool(card)


def test_a_denied_check_in_is_shown_until_one_is_taken_and_a_lost_one_is_not():
    parts = confirmed()
    for _ in range(3):
        parts.witness.check_in(parts.reply)
    assert (parts.deny().registry.trouble, parts.told(), parts.results()) == (DENIED[1], {"status"}, [None])
    assert (witness(parts).registry.trouble, parts.results()) == (None, [None])
    assert (parts.disconnect().registry.trouble, parts.told(), parts.results()) == ("gone", set(), [None])


def test_work_is_checked_in_at_once_and_again_only_if_it_went_on():
    parts = confirmed()
    for _ in range(3):
        parts.witness.at_work()
    assert (counts(parts), parts.timers) == ([(7, False)], {"check-in": limits.CHECK_IN_DELAY})
    parts.fire("check-in")
    assert counts(parts) == [(8, False)]
    parts.fire("check-in")
    assert (counts(parts), parts.timers) == ([], {})


def test_work_is_checked_in_only_with_a_registry_that_has_answered_and_can_still():
    older = confirmed().disconnect().connect(bulletin=False)
    for parts in Parts(row(t.LIFE, 6)).connect(), confirmed().disconnect(), older:
        parts.witness.at_work()
        assert (parts.asked(), parts.timers, parts.stored(t.LIFE)) == ([], {}, 6)


@pytest.mark.parametrize(
    ("gap", "yields"), [(limits.RESTART_WINDOW - 1, True), (limits.RESTART_WINDOW, False)]
)
def test_it_yields_when_the_router_displaces_it_twice_in_a_short_time(gap, yields):
    parts = Parts().connect(bulletin=False)
    parts.witness.displaced()
    assert parts.witness.problem and (parts.losses.latest.cause, parts.calls()) == ("twin", ["declared"])
    parts.at(gap)
    parts.witness.displaced()
    assert (parts.keyring.yielded, parts.asked()) == (yields, [])


def booted(*rows, **settings):
    parts = Parts(*rows, present=True, **settings)
    parts.presence.boot(parts.hook("settled"), wait=True)
    assert parts.clear().timers == {"settle": limits.REGISTRY_WAIT}
    return parts


def present(*rows):
    return witness(witness(booted(*rows).connect().publish().clear()))


def test_news_and_the_check_in_come_before_the_router_and_before_other_questions():
    parts = booted(lines(replaced(*BOB[:2])))
    parts.registry.when_open("", parts.reply)
    assert kinds(witness(parts.connect().publish())) == [w.Follow, w.CheckIn, w.CheckIn]
    assert parts.calls() == [] and parts.stored(t.ACCEPTED, "bob") is None
    assert witness(parts).calls() == ["present", "go_ahead", "settled"] and kinds(parts) == [w.Lookup]
    assert parts.answer(w.Cards, ()).results() == [None] and parts.timers == {}
    assert parts.stored(t.ACCEPTED, "bob") == BOB[1].id


def test_a_registry_of_the_first_release_is_only_asked_whether_it_knows_the_agent():
    parts = booted(DELETED).connect(bulletin=False).answer(w.Cards, (A0,))
    parts.presence.registered()
    assert (kinds(parts), parts.calls()) == ([w.Lookup], ["present", "go_ahead", "settled"])
    assert parts.presence.problem.startswith("until the Registry is upgraded")
    parts.presence.down()
    assert parts.calls() == [] and parts.disconnect().presence.problem is None


@pytest.mark.parametrize("card", [A0, None])
@pytest.mark.parametrize("read", [False, True])
def test_a_link_that_ends_half_way_settles_nothing_but_the_boot(card, read):
    parts = booted(card=card).connect()
    (parts.publish() if read else parts).clear().presence.down()
    assert (parts.disconnect().calls(), parts.timers, parts.asked()) == (["go_ahead", "settled"], {}, [])


def test_it_goes_no_further_without_the_news():
    for card in A0, None:
        parts = booted(card=card).connect().deny()
        assert (kinds(parts), parts.calls()) == ([w.Follow], [])


def test_the_router_waits_for_news_only_after_a_link_that_had_some():
    parts = present().clear()
    parts.presence.down()
    assert parts.disconnect().calls() == ["wait_for_registry"]
    parts.presence.down()
    parts.presence.registered()
    assert (parts.calls(), parts.stored(t.LIFE)) == ([], 1)


def test_a_card_that_comes_late_is_checked_in():
    parts = present().clear()
    parts.presence.registered()
    assert (counts(parts), witness(parts).calls()) == ([(2, False)], ["present", "go_ahead"])


def test_a_strangers_key_is_taken_after_a_look_only_if_all_the_news_came():
    parts = present().hear(w.Look("news")).publish(replaced(*BOB[:2]), total=2).deny()
    assert parts.stored(t.ACCEPTED, "bob") is None
    assert parts.hear(w.Look("news")).publish(start=1).stored(t.ACCEPTED, "bob") == BOB[1].id


def test_a_loss_is_announced_until_the_registry_takes_it():
    parts = present(DELETED)
    announce = w.Announce(0, w.Lost.sign(keys_of("alice"), A0, parts.losses.latest.id))
    assert parts.asked()[-1] == announce and parts.clear().presence.problem is None
    assert parts.deny().presence.problem == f"peers have not been told: {DENIED[1]}"
    assert (parts.timers, parts.told()) == ({"announce-loss": limits.RETRY_DELAY_MAX}, {"status"})
    parts.presence.announce_loss()
    assert (parts.asked(), parts.timers) == ([announce], {})
    assert parts.answer(w.Cards, ()).presence.problem is None
    assert parts.disconnect().connect(bulletin=False).presence.problem is None


def test_a_refusal_is_no_problem_for_a_later_loss_or_once_the_link_is_gone():
    later, gone = present(DELETED), present(DELETED).disconnect()
    later.losses.declare("twin")
    for parts in later.deny(), gone:
        assert (parts.presence.problem, parts.timers) == (None, {})


@pytest.mark.parametrize(("since", "announced"), [(0, True), (limits.RECOVERY_SECONDS, False)])
def test_a_new_key_is_announced_only_if_it_comes_on_top_of_a_loss(since, announced):
    parts = present(DELETED).deny()
    parts.at(since)
    parts.losses.declare("new_key")
    parts.clear().presence.announce_loss()
    assert (kinds(parts), bool(parts.presence.problem)) == ([w.Announce] * announced, announced)


def test_a_loss_is_not_announced_without_the_right_to_speak():
    for parts in Parts(DELETED, card=None), Parts(DELETED, lines(rotated(A0, A1))):
        parts.connect().presence.announce_loss()
        assert parts.asked() == []


def test_only_the_bulletin_by_name_makes_a_registry_a_later_one():
    parts = Parts()
    assert not parts.registry.has_bulletin and parts.hear(w.Look("twin")).told() == set()
    parts.hear(w.Greeting(WIRE_VERSION, REGISTRY_KEY)).answer(w.Abilities, ("other",))
    assert not parts.registry.has_bulletin
    parts.registry.reconnect()
    assert parts.calls() == [n.Close("registry")]


@pytest.mark.parametrize(("present", "question"), [(False, w.Browse(0, "", "")), (True, w.Lookup(0, ()))])
def test_abilities_answer_only_the_first_question(present, question):
    parts = Parts(present=present).connect()
    parts.registry.ask(lambda id: replace(question, id=id), parts.reply)
    with pytest.raises(Malformed, match="another question"):
        (parts.deny() if present else parts).answer(w.Abilities, ())
