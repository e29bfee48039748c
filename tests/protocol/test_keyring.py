"""Which card speaks for a name, what is kept about a loss, and what the owner is told of both."""

import pytest

from parts import ALICE, AWAY, BOB, NOW, Parts, holding, lines, replaced, rotated, row
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.keyring import Standing
from sharness_protocol.endpoint.losses import CAUSES
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Loss, Summary
from sharness_protocol.endpoint.upkeep import owner_reports as reports
from sharness_protocol.identity import registry_wire as w
from sharness_sim.simulated_cluster import KEYS_OF, card_of

B0, B1, B2, B3 = BOB


@pytest.mark.parametrize(
    ("line", "accepted", "cards", "state"),
    [
        ([], None, 1, "trusted"),
        ([rotated(B0, B1), rotated(B1, B2, 2)], None, 3, "trusted"),
        ([replaced(B0, B1)], None, 1, "untrusted"),
        ([replaced(B0, B1), rotated(B1, B2, 2)], None, 1, "untrusted"),
        ([replaced(B0, B1), rotated(B1, B2, 2)], B1, 3, "trusted"),
        ([replaced(B0, B1), replaced(B1, B2, 2)], B1, 2, "untrusted"),
        ([replaced(B0, B1), replaced(B1, B2, 2)], B2, 3, "trusted"),
        ([rotated(B3, B1)], None, 1, "untrusted"),
        ([rotated(B0, B1), replaced(B1, None, 2)], None, 2, "revoked"),
        ([replaced(B0, B1), replaced(B1, None, 2)], None, 1, "untrusted"),
    ],
)
def test_a_card_counts_if_the_one_before_signed_for_it_or_the_owner_accepted_it(line, accepted, cards, state):
    keyring = Parts(lines(*line), row(t.ACCEPTED, accepted.id, "bob") if accepted else {}).keyring
    assert keyring.standing(B0) == Standing(tuple(BOB[:cards]), state)
    assert keyring.standing(B0).current == (BOB[cards - 1] if state == "trusted" else None)


def test_its_own_replaced_key_needs_no_trust_and_is_not_reported():
    keyring = Parts(lines(replaced(*ALICE[:2])), **holding(ALICE[1])).keyring
    assert keyring.meet(ALICE[0]) == Standing(tuple(ALICE[:2]), "trusted") and keyring.changes() == []
    assert (keyring.first_card, keyring.card, keyring.keys) == (*ALICE[:2], KEYS_OF[ALICE[1].id])


def test_a_card_with_its_keys_and_another_principal_is_not_its_own():
    assert Parts(principal="someone else").keyring.own_card_in(ALICE[0]) is None
    assert Parts(lines(replaced(ALICE[0], None))).keyring.own_card_in(ALICE[0]) == ALICE[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (rotated(*ALICE[:2]), "this key was rotated by another holder"),
        (replaced(*ALICE[:2]), "the hub's operator replaced this key"),
        (replaced(ALICE[0], None), "the hub's operator revoked this key"),
    ],
)
def test_a_retired_key_says_who_retired_it(change, words):
    trouble = Parts(lines(change)).keyring.trouble
    assert trouble.reason == "key_retired" and trouble.message.startswith(words)


def test_the_status_changes_once_for_each_thing_that_is_learnt_met_or_accepted():
    parts = Parts()
    keyring, change = parts.keyring, replaced(B0, B1)
    assert keyring.meet(B0).current == B0 and not keyring.accept("bob") and not parts.told()
    assert (keyring.learn(change), parts.told(), keyring.changes()) == (True, {"status"}, [])
    assert (keyring.learn(change), parts.told()) == (False, set())
    for told in {"status"}, set():
        assert (keyring.meet(B0).current, parts.told()) == (None, told)
    assert keyring.changes() == [api.KeyChange("agent:bob", "replaced", False, B1.id.hex(), B0.id.hex())]
    assert (keyring.accept("bob"), parts.told()) == (True, {"status"})
    assert (keyring.accept("bob"), parts.told()) == (False, set())
    assert parts.restarted().keyring.standing(B0).current == B1
    keyring.learn(replaced(B1, None, 2))
    assert keyring.changes() == [api.KeyChange("agent:bob", "revoked", True, B1.id.hex(), B1.id.hex())]


def test_a_loss_is_declared_at_boot_once_and_its_work_is_begun_until_that_is_stored():
    parts = Parts(row(t.LOST, "restored"))
    loss = parts.stored(t.LOSS)
    assert loss == Loss(loss.id, "restored", NOW, "at 0", NOW * 1000, False, 0) and len(loss.id) == 16
    assert (parts.calls(), parts.told()) == (["declared"], {"status", "recovery_started"})
    again = parts.restarted()
    assert (again.calls(), again.losses.latest, again.losses.declared_in_this_run) == (
        ["declared"],
        loss,
        False,
    )
    again.losses.begun()
    assert again.restarted().calls() == []


def test_without_a_loss_there_is_nothing_to_count():
    parts = Parts()
    parts.losses.begun()
    parts.losses.found_own_post()
    assert (parts.stored(t.LOSS), parts.calls(), parts.told()) == (None, [], set())
    assert reports.recovery_status(parts.losses, {}) is None


@pytest.mark.parametrize(
    ("cause", "later", "kept"),
    [
        ("twin", 5, ("at 5", (NOW + 5) * 1000, 1)),
        ("new_key", limits.RECOVERY_SECONDS - 1, ("at 0", NOW * 1000, 1)),
        ("new_key", limits.RECOVERY_SECONDS, ("", 0, 0)),
    ],
)
def test_a_loss_takes_over_what_a_recent_one_had_found(cause, later, kept):
    parts = Parts(row(t.LOST, "deleted"))
    parts.losses.found_own_post()
    parts = parts.restarted()
    parts.at(later)
    parts.losses.declare(cause)
    loss = parts.stored(t.LOSS)
    assert (loss.seen_below, loss.seen_before, loss.own_posts) == kept
    assert parts.losses.declared_in_this_run == (cause != "new_key")


def test_a_fork_is_reported_until_each_conversation_agrees_again():
    parts = Parts()
    for told in {"status"}, set():
        parts.losses.forked("agent:carol", "carol")
        parts.losses.forked("agent:bob", "bob")
        assert parts.told() == told
    parts = parts.restarted()
    assert parts.losses.fork_problem.startswith("agent:bob says that it holds another history of agent:bob,")
    for told in {"status"}, set():
        parts.losses.agreed("agent:bob")
        assert parts.told() == told
    for losses in parts.losses, parts.restarted().losses:
        assert losses.fork_problem.startswith("agent:carol says")


def test_an_old_loss_is_reported_only_while_a_conversation_waits():
    parts, waiting = Parts(row(t.LOST, "deleted")), {"agent:bob": ["agent:bob"]}
    said = CAUSES["deleted"], "2030-03-17T17:46:40.000Z"
    assert reports.recovery_status(parts.losses, {}) == api.Recovered(*said, {}, 0)
    parts.at(limits.RECOVERY_SECONDS)
    assert reports.recovery_status(parts.losses, {}) is None
    assert reports.recovery_status(parts.losses, waiting) == api.Recovered(*said, waiting, 0)


@pytest.mark.parametrize(
    ("waiting", "untold", "problem"),
    [
        ({}, None, None),
        ({}, "untold", "lost; untold"),
        ({"x": "edc", "y": "cba"}, None, "lost; 2 conversation(s) must hear from a, b, c, d, e first"),
        ({"x": "abcdef"}, "u", "lost; 1 conversation(s) must hear from a, b, c, d, e and 1 more first; u"),
    ],
)
def test_a_recovery_is_a_problem_while_it_waits_or_peers_are_untold(waiting, untold, problem):
    assert reports.recovery_problem(api.Recovered("lost", "", waiting, 0), untold) == problem


def test_the_owner_is_shown_how_to_trust_the_first_key_that_waits():
    changes = [api.KeyChange(f"agent:{name}", "replaced", name == "a", "", "") for name in "abc"]
    assert reports.key_problem(changes[:1]) is None
    assert "key of b, c, which" in (said := reports.key_problem(changes)) and said.endswith("trust b`")


@pytest.fixture
def asking(monkeypatch):
    monkeypatch.setattr(limits, "MEMBERS", 2)
    parts = Parts(row(t.SUMMARIES, Summary(b"", ("alice", "bob", "carol", "dave"), 1, b"", 1, 0), "group"))
    return parts, lambda: reports.find_outdated(parts.io, "alice", parts.registry, parts)


def test_peers_are_asked_after_a_few_at_a_time_and_only_until_they_are_upgraded(asking):
    parts, find = asking
    parts.connect()
    find()
    parts.answer(w.Upgraded, ("carol", "unasked")).answer(w.Upgraded, ("dave",))
    assert parts.asked() == [w.Inquire(0, ("bob", "carol")), w.Inquire(0, ("dave",))]
    assert parts.results() == [["agent:bob"]]
    find()
    parts.answer(w.Upgraded, ())
    assert (parts.asked(), parts.results()) == ([w.Inquire(0, ("bob", "carol"))], [["agent:bob"]])
    registry = parts.restarted().registry
    assert registry.knows_upgraded(("carol", "dave")) and not registry.knows_upgraded(("unasked",))


def test_under_a_registry_of_the_first_release_every_peer_is_outdated(asking):
    parts, find = asking
    parts.connect(bulletin=False)
    find()
    assert (parts.asked(), parts.results()) == ([], [["agent:bob", "agent:carol", "agent:dave"]])


def test_with_the_registry_away_nobody_is_called_outdated(asking):
    parts, find = asking
    parts.disconnect()
    find()
    [timer] = parts.run().timers
    parts.fire(timer)
    assert parts.results() == [("unavailable", AWAY[1].removesuffix(": try again"))]


def test_first_cards_are_asked_for_once_and_come_in_the_order_of_their_names():
    parts, carol = Parts().connect(), card_of("carol")
    parts.registry.resolve(("carol", "alice", "bob"), parts.reply)
    parts.answer(w.Cards, (B0, carol))
    assert (parts.asked(), parts.results()) == ([w.Lookup(0, ("bob", "carol"))], [[carol, ALICE[0], B0]])
    parts.registry.resolve(("alice", "bob"), parts.reply)
    assert (parts.asked(), parts.results(), parts.timers) == ([], [[B0, ALICE[0]]], {})


def test_a_copy_that_has_yielded_must_not_speak():
    keyring = Parts().keyring
    keyring.yielded = True
    assert keyring.trouble.reason == "unavailable" and "so this one has stopped" in keyring.trouble.message
