"""Which conversations are in memory and in the store, and which mail may bring one there."""

import pytest
from msgspec.structs import replace

from colluders import KEY
from keepers import FOUR, GROUP, Keepers
from liars import Liars
from sharness_protocol.communication.members import conversation_id
from sharness_protocol.communication.messages import Bundle, Head
from sharness_protocol.communication.router_wire import Delivery, SignedMessage
from sharness_protocol.communication.sealing import encrypt
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from sharness_sim.simulated_cluster import REGISTRY_KEY, card_of, keys_of
from watched import Watched, reason

HOUR = limits.RETRY_DELAY_MAX


def meet(liars, *others):
    """Go on in another conversation."""
    liars.others, liars.members = others, ("alice", *others)
    liars.cards, liars.id = tuple(map(card_of, liars.members)), conversation_id(REGISTRY_KEY, liars.members)


def invite(liars, other):
    """Bob proposes a GENESIS that has expired, and so comes to nothing. Whether it was taken in."""
    meet(liars, "bob", other)
    liars.say("bob", liars.proposal(liars.record("bob", liars.post("bob", expires_at=1))))
    return liars.id in unfinished(liars)


def unfinished(liars):
    return tables.UNFINISHED.all(liars.storage.rows)


@pytest.fixture
def invited(monkeypatch):
    monkeypatch.setattr(limits, "UNFINISHED_GENESIS_PER_SENDER", 1)
    liars = Liars(genesis=False)
    assert invite(liars, "carol")
    return liars


@pytest.mark.parametrize(("late", "kept"), [(0, True), (1, False)])
@pytest.mark.parametrize("restart", [True, False])
def test_a_conversation_that_came_to_nothing_is_given_up_after_its_time(invited, late, kept, restart):
    first = invited.id
    invited.wait(limits.UNFINISHED_SECONDS + late)
    if restart:
        invited.restart()
    else:
        assert not invite(invited, "dave") and invited.notes["message_dropped"] == 1
    assert (tables.CHARTER.key(b"", first) in invited.storage.rows) is kept
    assert invite(invited, "dave") is not kept


def test_a_sender_over_its_quota_has_its_conversations_looked_at_once_an_hour(invited):
    invited.wait(limits.UNFINISHED_SECONDS)
    for seconds, left in (0, 1), (HOUR, 1), (1, 0):
        invited.wait(seconds)
        assert (invite(invited, "dave"), len(unfinished(invited))) == (False, left)


def test_an_invitation_that_the_first_release_stored_has_its_time_from_the_upgrade(invited):
    invited.storage.perform(n.Write(0, {tables.INVITED_AT.key(b"", invited.id): None}))
    for seconds, left in (2 * limits.UNFINISHED_SECONDS, 1), (limits.UNFINISHED_SECONDS, 1), (1, 0):
        invited.now += seconds
        invited.restart()
        assert len(unfinished(invited)) == left


def test_an_old_invitation_is_kept_while_the_agent_has_a_post_for_it(invited):
    invited.ask(api.SendPost("group:bob,carol", "mine"))
    invited.now += limits.UNFINISHED_SECONDS + 1
    invited.restart()
    assert list(unfinished(invited)) == [invited.id] and len(invited.ask(api.ReadOutbox())) == 1


def test_a_member_that_has_answered_in_a_conversation_that_it_gave_up_does_not_use_that_round_again():
    liars = Liars(genesis=False)
    assert liars.answer("bob", liars.post("bob", "first")) == "ACTION"
    liars.now += limits.UNFINISHED_SECONDS + 1
    liars.restart()
    assert [key for key in liars.storage.rows if liars.id in key] == [tables.SPENT.key(b"", liars.id)]
    assert liars.answer("bob", liars.post("bob", "second")) is None
    assert liars.answer("bob", liars.post("bob", "third"), round=1) == "ACTION"


def test_a_pairs_later_proposal_starts_no_conversation():
    liars = Liars(("bob",), genesis=False)
    later = replace(liars.proposal(liars.record("bob", liars.post("bob"))), height=1)
    stored = dict(liars.storage.rows)
    liars.say("bob", Head(0, False), change=lambda letter: encode(replace(letter, message=later)))
    assert (liars.storage.rows, liars.heard(), liars.notes["message_malformed"]) == (stored, [], 0)


def keyed(liars, sender, bundle):
    """The mail, and its size."""
    body = encode(encrypt(liars.id, KEY, card_of(sender).id, encode(bundle), bytes))
    ids = tuple(card.id for card in liars.cards)
    signed = SignedMessage.sign(keys_of(sender), card_of(sender).id, ids, bytes(16), body)
    return n.Received("router", encode(Delivery(99, encode(signed)))), len(body)


@pytest.mark.parametrize(
    ("small", "room", "taken"), [(0, -1, True), (-1, -1, False), (-1, 0, True)], ids=["small", "over", "fits"]
)
def test_only_a_large_proposal_needs_room_and_it_may_take_all_that_is_left(monkeypatch, small, room, taken):
    liars = Liars()
    mail, size = keyed(liars, "bob", liars.proposal(liars.record("bob", liars.post("bob"))))
    monkeypatch.setattr(limits, "SMALL_MESSAGE_BYTES", size + small)
    monkeypatch.setattr(limits, "PINNED_BYTES_PER_SENDER", size + room)
    liars.tell(mail)
    assert (bool(liars.bundles()), liars.notes["message_dropped"]) == (taken, not taken)


def test_an_endpoint_always_has_room_for_its_own_mail_and_for_history(monkeypatch):
    liars = Liars()
    monkeypatch.setattr(limits, "SMALL_MESSAGE_BYTES", 0)
    monkeypatch.setattr(limits, "PINNED_BYTES_PER_SENDER", 0)
    liars.say("alice", liars.write("mine")[0])
    liars.say("bob", liars.page(liars.record("bob", liars.post("bob"))))
    assert (liars.head[0], liars.notes["message_dropped"]) == (2, 0)


def test_a_strangers_mail_under_an_unknown_key_is_no_hint_of_a_history(invited):
    invited.heard()
    invited.tell(keyed(invited, "eve", Bundle(9, None, ()))[0])
    assert invited.heard() == []


@pytest.mark.parametrize("begun", [True, False])
def test_a_key_that_is_not_trusted_yet_starts_nothing_and_is_not_heard(begun):
    pair = Keepers("alice", "bob", "carol")
    to = "agent:alice" if begun else "group:alice,carol"
    pair.say("bob", "agent:alice", "hello")
    pair.take("alice")
    pair.replace_key("bob")
    pair.wait(5)
    pair.notes.clear()
    result = pair.send("bob", to, "it is me", timeout=3000)
    pair.wait(5)
    assert pair.notes["alice"]["retired_key_ignored"] and pair.keys("alice", tables.UNFINISHED) == []
    assert (result, pair.take("alice")) == ([None], [])


@pytest.fixture
def waiting():
    """Alice's post is parked, since nothing of hers reaches Bob."""
    script = Keepers("alice", "bob", "carol")
    script.say("carol", "agent:alice", "hello")
    script.say("alice", "agent:bob", "hello")
    script.lose = lambda to, label: to == "bob"
    script.send("alice", "agent:bob", "waiting")
    while not script.notes["alice"]["conversation_parked"]:
        script.wait(limits.PARK_AFTER / 3)
    script.lose = lambda to, label: False
    return script


def test_a_change_of_keys_brings_back_a_conversation_with_parked_posts(waiting):
    waiting.rotate("carol")
    assert waiting.texts("bob") == ["hello", "waiting"]


def test_a_parked_post_is_in_the_status_and_the_outbox(waiting):
    assert waiting.status("alice").outbox == [api.Stalled("agent:bob", 1, ["agent:bob"])]
    assert [one.address for one in waiting.one("alice", api.ReadOutbox())] == ["agent:bob"]
    assert waiting.status("alice").outbox == [api.Stalled("agent:bob", 1, ["agent:bob"])]


@pytest.mark.parametrize("gate", ["process", "disclose"])
def test_a_conversation_is_not_parked_while_the_owners_check_has_a_post_of_its(monkeypatch, gate):
    monkeypatch.setattr(limits, "PARK_AFTER", 3)
    script = Watched("alice", "bob")
    check = f"check = {{file = 'c.py', gates = ['{gate}'], deadline_seconds = 20, default = 'allow'}}"
    script.set_policy("alice", check * (gate == "process"))
    script.send("bob", "agent:alice", "hello")
    script.crash("bob")
    script.send("alice", "agent:bob", "waiting")
    script.set_policy("alice", check)
    result = script.send("alice", "agent:bob", "next", timeout=25)
    script.wait(19)
    assert not script.notes["alice"]["conversation_parked"]
    script.wait(20)
    assert script.notes["alice"]["conversation_parked"]
    assert (script.texts("alice"), reason(result[0])) == (["hello"], "pending")


def test_a_conversation_is_not_unloaded_in_the_middle_of_a_message(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_CONVERSATIONS", 0)
    monkeypatch.setattr(limits, "GATE_STEPS_BEFORE_REST", 0)
    monkeypatch.setattr(limits, "SMALL_MESSAGE_BYTES", 0)
    liars = Liars()
    for name in liars.others:
        liars.say(name, Head(1, ask=False))
    liars.wait(5)
    liars.say("bob", liars.page(liars.record("bob", *(liars.post("bob") for _ in range(3)))))
    liars.commit("bob", *(liars.post("bob") for _ in range(3)))
    assert liars.delivered == 7


@pytest.mark.parametrize("begun", [True, False], ids=["keyed", "genesis"])
def test_a_proposal_that_arrives_after_its_key_was_revoked_is_ignored(begun):
    four = Keepers(*FOUR)
    if begun:
        four.say("alice", GROUP, "hello")
    labels = []
    four.lose = lambda to, label: label.startswith("dave") and not labels.append(label)
    four.send("dave", GROUP, "late")
    four.crash("dave")
    four.revoke("dave")
    four.wait(5)
    four.said.clear()
    four.arrive_late("alice", labels[0])
    assert (four.notes["alice"]["retired_key_ignored"], four.said) == (1, [])
    assert four.keys("alice", tables.UNFINISHED) == []


def test_a_change_of_keys_does_not_disturb_a_conversation_that_has_no_post_to_send():
    four = Keepers(*FOUR)
    four.lose = lambda to, label: to != "alice"
    four.send("bob", "group:alice,carol", "only alice answers")
    four.crash("bob")
    while not four.notes["alice"]["conversation_parked"]:
        four.wait(limits.PARK_AFTER / 3)
    four.send("alice", "agent:carol", "in memory")
    four.said.clear()
    four.rotate("dave")
    assert [label for label in four.said if label.startswith("alice")] == ["alice: retire"]
