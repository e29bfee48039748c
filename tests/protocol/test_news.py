"""An endpoint reads the bulletin, trusts keys, and gets its own card."""

import pytest
from msgspec.structs import replace

from parts import ALICE, AWAY, BOB, DENIED, Parts, holding, lines, replaced, rotated, row
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Bookmark
from sharness_protocol.identity import registry_wire as w
from sharness_sim.simulated_cluster import KEYS_OF, card_of, keys_of, secret_of

A0, A1, A2, _ = ALICE
MET = row(t.CARDS, BOB[0], "bob")
LINE = rotated(*BOB[:2]), rotated(*BOB[1:3], 2)
LOST = w.Lost.sign(keys_of("carol"), card_of("carol"), b"loss")
ORDER = "replacement.1.order"


def reading(*rows, **settings):
    parts = Parts(*rows, **settings).connect().clear()
    parts.news.read(parts.reply)
    return parts


def test_each_page_is_acted_on_and_bookmarked_before_the_next_is_asked_for():
    parts = reading(MET).publish(LINE[0], replace(LINE[1], generation=9), total=3)
    assert parts.calls() == ["keys_changed", ("retire", [LINE[0]]), ("remind", {"bob"})]
    assert parts.asked() == [w.Follow(0, 0, b""), w.Follow(0, 2, b"mark 2")] and parts.results() == []
    assert parts.stored(t.BOOKMARK) == Bookmark(2, b"mark 2") and parts.keyring.has_met("bob")
    parts.publish(LOST, start=2)
    assert (parts.calls(), parts.asked(), parts.results()) == ([("remind", {"carol"})], [], [None])
    again = reading(parts.storage.rows)
    assert again.asked() == [w.Follow(0, 3, b"mark 3")] and again.keyring.has_met("bob")


def test_an_empty_page_ends_the_reading_and_writes_nothing():
    parts = reading().clear().publish(total=5)
    assert (parts.results(), parts.asked(), parts.calls(), parts.stored(t.BOOKMARK)) == ([None], [], [], None)


def test_whoever_asks_during_a_reading_waits_for_one_more():
    parts = reading()
    parts.news.read(parts.reply)
    parts.news.read(parts.reply)
    assert len(parts.asked()) == 1
    assert (parts.publish().results(), len(parts.asked())) == ([None], 1)
    assert (parts.deny().results(), parts.asked()) == ([DENIED, DENIED], [])


def test_a_reading_that_is_asked_for_as_one_ends_is_made_once():
    parts = Parts().connect()
    parts.news.read(lambda failure: [parts.news.read(parts.reply) for _ in range(2)])
    assert parts.publish().publish().publish().results() == [None, None] and len(parts.asked()) == 3


def test_a_registry_that_went_back_is_taught_every_change_whether_or_not_it_takes_them():
    parts = reading(lines(*LINE), row(t.BOOKMARK, Bookmark(1, b"old"))).clear().publish()
    assert parts.stored(t.BOOKMARK) == Bookmark(0, b"", True)
    assert parts.disconnect().results() == [AWAY] and parts.stored(t.BOOKMARK).must_teach
    parts = reading(parts.storage.rows).clear().publish().deny()
    assert parts.asked() == [w.Announce(0, one) for one in LINE] and parts.results() == []
    assert parts.answer(w.Cards, ()).results() == [None] and parts.stored(t.BOOKMARK) == Bookmark()


def test_its_own_new_key_is_a_loss_and_ends_its_yielding():
    parts, change = reading(**holding(A1)), rotated(A0, A1)
    parts.keyring.yielded = True
    assert parts.publish(change).calls() == ["keys_changed", ("retire", [change]), "declared", "card_changed"]
    assert (parts.keyring.card, parts.keyring.trouble, parts.losses.latest.cause) == (A1, None, "new_key")


def test_it_leaves_the_router_when_its_key_is_retired():
    parts = reading().publish(change := rotated(A0, A1))
    assert parts.calls() == ["keys_changed", ("retire", [change]), "card_changed"] and not parts.losses.latest


def test_a_key_is_trusted_by_its_whole_fingerprint_as_typed():
    parts, whole = Parts(MET, lines(replaced(*BOB[:2]))), BOB[1].id.hex()
    for name, words in ("x" * 99, "of 'x{70}' has not changed"), ("bob", f"not the whole .* is {whole}"):
        with pytest.raises(Failure, match=words):
            parts.news.trust(parts, api.TrustKey(name, whole[:-1]))
    assert (parts.stored(t.ACCEPTED, "bob"), parts.calls()) == (None, [])
    for calls in ["keys_changed", ("remind", {"bob"})], []:
        parts.news.trust(parts, api.TrustKey(" Agent: Bob ", f"{whole[:8]} {whole[8:].upper()}\n"))
        assert (parts.results(), parts.calls(), parts.stored(t.ACCEPTED, "bob")) == ([None], calls, BOB[1].id)


@pytest.mark.parametrize(
    ("rows", "strangers", "policy", "trusted"),
    [
        ({}, True, [], True),
        ({}, False, [], False),
        (row(t.LOST, "deleted"), True, [], False),
        (MET, True, ["carol"], False),
        (MET, False, ["bob"], True),
    ],
)
def test_only_a_stranger_or_a_name_in_the_policy_is_trusted_unasked(rows, strangers, policy, trusted):
    parts = Parts(rows, lines(replaced(*BOB[:2]))).clear()
    parts.trusted_by_policy += policy
    parts.news.trust_unasked(strangers=strangers)
    assert bool(parts.keyring.standing(BOB[0]).current) == trusted
    assert bool(parts.calls()) == (trusted and rows is MET)


def applying(*rows, given=None, known=(), **settings):
    parts = Parts(*rows, **settings).connect()
    parts.enrolment.ensure(given, parts.reply, patient=False)
    assert parts.asked() == [w.Lookup(0, ("alice",))]
    return parts.answer(w.Cards, known)


@pytest.mark.parametrize(
    ("card", "credential", "line", "needed"),
    [
        (None, None, [], True),
        (A0, None, [], False),
        (A0, "token", [], False),
        (A0, ORDER, [], True),
        (A0, ORDER, [replaced(A0, None)], True),
        (A0, ORDER, [replaced(A0, A1)], True),
        (A0, ORDER, [replaced(A0, A1), replaced(A1, A2, 2)], False),
    ],
)
def test_it_applies_without_a_card_or_with_an_order_that_is_not_carried_out(card, credential, line, needed):
    assert Parts(lines(*line), card=card, credential=credential, **holding(A2)).enrolment.needed == needed


def test_a_first_card_is_taken_once_the_bulletin_is_read():
    parts = applying(card=None, given=f" {'x' * 256}\n", **holding(A1))
    [enrol] = parts.asked()
    assert (enrol.credential, enrol.signing_key, parts.stored(t.APPLIED)) == ("x" * 256, A0.signing_key, b"")
    assert parts.answer(w.Cards, (A0,)).results() == [] and parts.stored(t.SELF) is None
    assert (parts.publish().results(), parts.calls(), parts.told()) == ([A0], ["card_changed"], {"status"})
    assert [parts.stored(table) for table in (t.SELF, t.APPLIED, t.LOSS)] == [A0, None, None]


@pytest.mark.parametrize(
    ("rows", "card", "cause"),
    [
        ({}, A0, "deleted"),
        (row(t.APPLIED, b""), A0, None),
        (row(t.APPLIED, b"") | lines(rotated(A0, A1)), A1, "deleted"),
    ],
)
def test_a_card_that_this_store_never_applied_for_shows_a_loss(rows, card, cause):
    parts = applying(rows, card=None, known=(A0,), **holding(A1))
    assert (parts.results(), parts.asked(), getattr(parts.stored(t.LOSS), "cause", None)) == (
        [card],
        [],
        cause,
    )


@pytest.mark.parametrize("issued", [False, True])
def test_an_application_that_is_cut_short_is_no_loss(issued):
    parts = applying(card=None)
    (parts.answer(w.Cards, (A0,)) if issued else parts).disconnect()
    assert (parts.results(), parts.registry.denial, parts.keyring.card) == ([AWAY], None, None)
    parts.clear().connect().enrolment.ensure(None, parts.reply, patient=False)
    assert parts.answer(w.Cards, (A0,)).results() == [A0] and parts.losses.latest is None


@pytest.mark.parametrize(
    ("card", "given", "start", "shown"),
    [
        (None, None, "registering takes", False),
        (None, "x" * 257, "registering takes", True),
        (A0, None, "the Registry no longer knows this agent:alice", True),
    ],
    ids=range(3),
)
def test_without_a_credential_it_does_not_apply(card, given, start, shown):
    parts = applying(card=card, given=given, credential=None)
    [(reason, message)] = parts.results()
    assert reason == "not_admitted" and message.startswith(start) and parts.asked() == []
    assert parts.registry.trouble == (message if shown else None)


def test_a_denial_is_shown_until_it_has_a_card():
    parts = applying(given="x").deny()
    assert (parts.results(), parts.registry.trouble, parts.stored(t.APPLIED)) == ([DENIED], DENIED[1], None)
    parts.enrolment.ensure(None, parts.reply, patient=False)
    assert (parts.answer(w.Cards, (A0,)).results(), parts.registry.trouble, parts.calls()) == ([A0], None, [])


@pytest.mark.parametrize("cards", [(), (A1,), (BOB[0],), (A0, A0)])
def test_it_takes_no_card_but_the_one_that_it_applied_for(cards):
    [(_, message)] = applying(card=None).answer(w.Cards, cards).results()
    assert message == "the Registry answered with another agent's card"


def test_a_retired_card_is_no_registration_but_one_that_has_yielded_is():
    [(reason, _)] = applying(lines(rotated(A0, A1)), known=(A0,)).results()
    parts = Parts().connect()
    parts.keyring.yielded = True
    parts.enrolment.ensure(None, parts.reply, patient=False)
    assert (reason, parts.answer(w.Cards, (A0,)).results()) == ("key_retired", [A0])


def test_an_order_of_replacement_is_used_with_the_newest_key():
    parts = applying(known=(A0,), given=ORDER, **holding(A1, A2))
    assert [(one.signing_key, one.credential) for one in parts.asked()] == [(A2.signing_key, ORDER)]
    assert parts.answer(w.Cards, (A2,)).publish(replaced(A0, A2)).results() == [A2]
    assert parts.keyring.keys is KEYS_OF[A2.id]


def test_a_rotation_needs_a_card_a_registry_that_can_and_a_link_that_lasts():
    order = api.RotateKey(secret_of("alice", 1))
    with pytest.raises(Failure, match="no key to rotate"):
        Parts(card=None).enrolment.rotate(order, None)
    old, new = Parts().connect(bulletin=False), Parts().connect()
    for parts in old, new:
        parts.enrolment.rotate(order, parts.reply)
    unsupported = "unsupported", "the Registry cannot change keys: its operator must upgrade it"
    assert (old.results(), old.asked(), new.disconnect().results()) == ([unsupported], [], [AWAY])


def test_it_does_not_apply_if_it_cannot_be_looked_up():
    parts = Parts(card=None).disconnect()
    parts.enrolment.ensure(None, parts.reply, patient=False)
    assert (parts.results(), parts.stored(t.APPLIED)) == ([AWAY], None)
