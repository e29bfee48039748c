"""Which messages reach a conversation, and how a member that is behind catches up with faulty ones."""

import pytest
from msgspec.structs import replace

from colluders import KEY
from liars import THREE, Liars
from sharness_protocol.communication.messages import Bundle, Fetch, Head, Letter, Page
from sharness_protocol.communication.records import CERTIFIED_RECORD, Kind, Stance
from sharness_protocol.communication.router_wire import Delivery, SignedMessage
from sharness_protocol.communication.sealing import encrypt, seal
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_sim.simulated_cluster import card_of, keys_of
from watched import Watched, leftovers, reason

FOUR = "alice", *THREE
ASK = Head(0, ask=True)


@pytest.fixture
def liars():
    return Liars()


def delivery(sender, to, body):
    ids = tuple(card_of(name).id for name in to)
    signed = SignedMessage.sign(keys_of(sender), card_of(sender).id, ids, bytes(16), encode(body))
    return n.Received("router", encode(Delivery(1, encode(signed))))


def letter(sender="bob", members=FOUR, message=ASK, to=("alice",), card=None, writer=None):
    card, writer = card or card_of(sender), keys_of(writer or sender)
    return delivery(sender, to, seal(writer, card, map(card_of, to), encode(Letter(members, message)), bytes))


def keyed(liars, sender="bob", to=FOUR, key=KEY):
    return delivery(
        sender, to, encrypt(liars.id, key, card_of(sender).id, encode(Bundle(9, None, ())), bytes)
    )


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "forge",
    [
        lambda liars: letter(to=("carol",)),
        lambda liars: letter("eve"),
        lambda liars: letter(members=THREE),
        lambda liars: letter("eve", card=replace(card_of("eve"), name="bob")),
        lambda liars: letter("eve", card=card_of("bob"), writer="bob"),
        lambda liars: letter(message=Bundle(9, None, ())),
        lambda liars: keyed(liars, "eve"),
        lambda liars: keyed(liars, to=("alice", "carol")),
        lambda liars: keyed(liars, key=bytes(32)),
    ],
    ids=range(9),
)
def test_mail_that_is_not_a_members_own_is_counted_and_has_no_effect(liars, forge, restart):
    for name in THREE:
        liars.say(name, Head(1, ask=False))
    liars.wait(5)
    if restart:  # so that the mail waits for its conversation to load
        liars.restart()
    liars.heard()
    liars.tell(forge(liars))
    assert (liars.heard(), liars.notes["message_malformed"]) == ([], 1)
    for genuine in letter(), keyed(liars):
        liars.tell(genuine)
        assert liars.heard()


def test_only_a_genesis_for_the_letters_own_members_starts_a_conversation():
    liars = Liars(genesis=False)
    genesis, stored = liars.proposal(liars.record("bob", liars.post("bob"))), dict(liars.storage.rows)
    for mail in letter(), letter(message=Bundle(0, None, ())), keyed(liars), letter("bob", FOUR[:2], genesis):
        liars.tell(mail)
    assert (liars.heard(), liars.storage.rows, liars.notes) == ([], stored, {"message_malformed": 1})
    liars.say("bob", genesis)
    liars.tell(keyed(liars))  # only a member that has committed GENESIS writes under its key
    assert liars.heard(Fetch) == [(Fetch(0), ("bob",))]


def test_an_unfinished_conversation_counts_against_its_sender_until_it_is_finished(monkeypatch):
    monkeypatch.setattr(limits, "UNFINISHED_GENESIS_PER_SENDER", 1)
    script = Watched(*FOUR)
    script.crash("dave")
    script.send("alice", "group:bob,dave", "waits for Dave")
    script.restart("bob")
    over = script.send("alice", "agent:bob", "over the quota", timeout=300)
    script.wait(10)
    assert over == [None] and script.notes["bob"]["message_dropped"]
    script.start("dave")
    assert script.settles() and reason(over[0]) == "sent"
    assert reason(script.send("alice", "group:bob,carol", "one more")[0]) == "sent"


@pytest.mark.parametrize(("limit", "value"), [("MESSAGES", 2), ("BYTES", 1000)])
def test_only_so_much_of_one_senders_mail_waits_for_conversations_to_load(monkeypatch, limit, value):
    monkeypatch.setattr(limits, f"QUEUED_{limit}_PER_SENDER", value)
    script = Watched("alice")
    for times in 1, 2:
        script.tell("alice", *[letter("bob")] * 5, letter("carol"))
        assert script.notes["alice"]["message_dropped"] == 3 * times


def test_a_peer_that_is_behind_or_asks_is_told_the_head(liars):
    for message, told in (
        (Head(0, ask=False), True),
        (Head(1, ask=True), True),
        (Head(1, ask=False), False),
        (Bundle(0, None, (), nudge=True), True),
        (Bundle(0, None, ()), False),
        (Head(2, ask=True), False),
    ):
        liars.say("bob", message)
        assert liars.heard(Head) == [(Head(1, ask=False), ("bob",))] * told


@pytest.mark.parametrize(("limit", "value", "served"), [("RECORDS", 2, 2), ("BYTES", 1, 1)])
def test_history_is_served_in_pages_and_the_key_only_with_genesis(liars, monkeypatch, limit, value, served):
    monkeypatch.setattr(limits, f"CATCH_UP_{limit}", value)
    for _ in range(3):
        liars.commit("bob", liars.post("bob"))
    for start, key in (0, KEY), (1, None):
        liars.say("carol", Fetch(start))
        [(page, to)] = liars.heard(Page)
        heights = [CERTIFIED_RECORD.decode(row).signed.record.height for row in page.records]
        assert (heights, page.total, page.key, to) == ([*range(start, start + served)], 4, key, ("carol",))


def test_a_large_page_is_not_served_again_while_it_is_on_its_way(liars):
    liars.commit("bob", liars.post("bob", "x" * 40_000))
    for name in "carol", "carol", "dave":
        liars.say(name, Fetch(1))
    assert [to for _, to in liars.heard(Page)] == [("carol",), ("dave",)]


def sources(liars):
    return [name for _, (name,) in liars.heard(Fetch)]


def changed(page, **fields):
    return replace(page, records=(encode(replace(CERTIFIED_RECORD.decode(page.records[0]), **fields)),))


def misplaced(liars, signed, **fields):
    record = replace(signed.record, **fields)
    page = liars.page(replace(signed, record=record, signature=keys_of("bob").sign(record.hash())))
    return replace(page, start=1)


@pytest.mark.parametrize(
    "forge",
    [
        lambda liars, signed: misplaced(liars, signed, previous=bytes(32)),
        lambda liars, signed: misplaced(liars, signed, height=2),
        lambda liars, signed: changed(
            liars.page(signed), action=liars.certificate(Kind.CARRY, 0, signed.record)
        ),
        lambda liars, signed: replace(liars.page(signed), start=2),
        lambda liars, signed: Page(1, (), 9, None),
    ],
    ids=range(5),
)
def test_a_source_that_gives_a_useless_page_is_dropped_for_another(liars, forge):
    signed = liars.record("bob", liars.post("bob"))
    for name in "bob", "carol":
        liars.say(name, Head(2, ask=False))
    liars.say("bob", forge(liars, signed))
    assert (liars.head[0], sources(liars)) == (1, ["bob", "carol"])
    liars.say("carol", liars.page(signed))
    liars.wait(60)
    assert (liars.delivered, liars.notes["record_fetched"], sources(liars)) == (2, 1, [])


def test_a_page_that_was_asked_for_in_an_earlier_life_is_taken(liars):
    liars.say("dave", liars.page(liars.record("bob", liars.post("bob"))))
    assert liars.head[0] == 2


@pytest.mark.parametrize(("key", "records"), [(KEY, 1), (bytes(32), 0), (None, 0)])
def test_a_fetched_genesis_comes_with_its_own_key(key, records):
    liars = Liars(("bob",), genesis=False)
    signed = liars.record("bob", liars.post("bob"))
    liars.say("bob", liars.proposal(signed))
    liars.say("bob", Head(1, ask=False))
    liars.say("bob", replace(liars.page(signed), key=key))
    assert liars.head[0] == records


def test_a_silent_source_is_dropped_and_each_next_one_gets_longer(liars):
    for name in THREE:
        liars.say(name, Head(5, ask=False))
    assert sources(liars) == ["bob"]
    for timeouts, asked in (0.75, []), (0.25, ["carol"]), (1.75, []), (0.25, ["dave"]), (4, []), (99, []):
        liars.wait(timeouts * limits.FETCH_TIMEOUT)
        assert sources(liars) == asked


@pytest.mark.parametrize(
    ("changed", "second"), [({}, "carol"), ({"CATCH_UP_RECORDS": 2}, "bob"), ({"CATCH_UP_BYTES": 99}, "bob")]
)
def test_a_source_is_kept_only_while_it_gives_full_pages(liars, monkeypatch, changed, second):
    for limit, value in changed.items():
        monkeypatch.setattr(limits, limit, value)
    for name in "bob", "carol":
        liars.say(name, Head(9, ask=False))
    liars.say("bob", replace(liars.page(liars.record("bob", liars.post("bob"))), total=9))
    assert sources(liars) == ["bob", second]


def test_a_fetch_is_made_again_after_a_reconnect_or_if_its_page_was_overtaken(liars):
    for name in "bob", "carol":
        liars.say(name, Head(9, ask=False))
    liars.tell(n.LinkDown("router"))
    liars.welcome()
    assert sources(liars) == ["bob", "bob"]
    page = liars.page(liars.record("bob", post := liars.post("bob")))
    liars.commit("bob", post)
    liars.say("bob", replace(page, total=9))
    liars.wait(limits.FETCH_TIMEOUT)
    assert liars.heard(Fetch) == [(Fetch(2), ("carol",)), (Fetch(2), ("bob",))]


@pytest.mark.parametrize("by_page", [False, True])
@pytest.mark.parametrize(
    ("changed", "kept"),
    [({}, True), ({"EARLY_MESSAGES_PER_SENDER": 2}, False), ({"EARLY_BYTES_PER_SENDER": 500}, False)],
)
def test_a_proposal_that_comes_early_is_answered_when_its_height_opens(
    liars, monkeypatch, by_page, changed, kept
):
    for limit, value in changed.items():
        monkeypatch.setattr(limits, limit, value)
    first, post = liars.record("bob", liars.post("bob")), liars.post("carol")
    second = liars.record("carol", post)
    record = replace(second.record, height=2, previous=first.record.hash())
    liars.say("bob", bundle := liars.proposal(first))
    liars.say(
        "carol",
        liars.proposal(replace(second, record=record, signature=keys_of("carol").sign(record.hash()))),
    )
    forged = liars.statement("carol", 7, Stance(Kind.ACTION, 0, record.hash()))
    for statements in (forged,), ():
        liars.say("carol", Bundle(2, None, statements))
    if by_page:
        liars.say("carol", liars.page(first))
    else:
        liars.endorse(bundle.proposal)
    signed = [said.stance.record for bundle, _ in liars.heard(Bundle) for said in bundle.statements]
    assert (record.hash() in signed, liars.notes["message_malformed"]) == (kept, 1)


def test_the_head_is_announced_until_each_member_has_it_even_across_a_restart(liars):
    def told(seconds):
        for _ in range(seconds):
            liars.wait(1)
        return [to for _, to in liars.heard(Head)]

    liars.say("bob", Head(1, ask=False))
    assert told(1) == [THREE]
    reminders = told(25)
    assert set(reminders) == {("carol", "dave")} and 4 <= len(reminders) <= 5
    liars.restart()
    assert told(1) == [THREE]
    for name in THREE:
        assert leftovers(liars.storage)
        liars.say(name, Head(1, ask=False))
    liars.wait(limits.ACKNOWLEDGE_DELAY)
    assert (liars.timers, leftovers(liars.storage)) == ({}, [])


def test_the_head_is_announced_again_on_a_new_link(liars):
    liars.wait(limits.ANNOUNCE_DELAY)
    liars.heard()
    liars.tell(n.LinkDown("router"))
    liars.welcome()
    assert (Head(1, ask=True), THREE) in liars.heard(Head)


def test_a_fetch_keeps_its_conversation_loaded_and_ends_when_its_source_stays_silent(monkeypatch):
    liars = Liars(("bob", "carol"), genesis=False)
    signed = liars.record("bob", liars.post("bob"))
    liars.say("carol", liars.proposal(signed))  # not hers to propose, so the conversation is idle
    liars.say("bob", Head(1, ask=False))
    for _ in range(5):
        liars.wait(60)
    assert sources(liars) == ["bob"]
    liars.say("bob", Head(1, ask=False))
    monkeypatch.setattr(limits, "IDLE_CONVERSATIONS", 0)
    liars.say("carol", Head(0, ask=False))
    liars.say("bob", liars.page(signed))
    assert liars.head[0] == 1


def test_a_page_that_answers_gives_back_the_usual_patience(liars):
    for name in THREE:
        liars.say(name, Head(5, ask=False))
    liars.wait(limits.FETCH_TIMEOUT)
    liars.say("carol", replace(liars.page(liars.record("bob", liars.post("bob"))), total=5))
    liars.wait(limits.FETCH_TIMEOUT)
    assert sources(liars) == [*THREE, "carol"]


def test_a_peer_that_asks_twice_at_once_is_served_once():
    script = Watched("alice", "bob")
    script.send("alice", "agent:bob", "hello")
    script.crash("bob")
    script.tell("alice", *[letter(members=FOUR[:2], message=Fetch(0))] * 2)
    assert script.said.count("alice: page") == 1
