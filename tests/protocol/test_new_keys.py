"""Keys that are rotated, replaced, revoked and stolen."""

import pytest
from msgspec.structs import replace

from keepers import FOUR, GROUP, Keepers
from sharness_protocol.communication.members import Members
from sharness_protocol.communication.records import Record
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.identity.successions import Lines, Succession, rotation_hash
from sharness_sim.simulated_cluster import KEYS_OF, REGISTRY_KEY, card_of, keys_of
from watched import reason


@pytest.fixture
def four():
    script = Keepers(*FOUR)
    script.say("alice", GROUP, "group")
    script.say("alice", "agent:bob", "direct")
    return script


def test_peers_follow_a_rotation_by_themselves_whenever_they_are_next_up(four):
    four.crash("alice")
    assert four.rotate("bob") == card_of("bob", 1)
    four.start("alice")
    four.say("bob", "agent:alice", "new")
    four.say("alice", GROUP, "again")
    four.restart("bob")
    four.say("bob", "agent:carol", "first")
    [change] = four.status("alice").keys
    assert (change.change, change.trusted, change.fingerprint) == (
        "rotated",
        True,
        card_of("bob", 1).id.hex(),
    )
    assert four.marks("bob") == [("group", False), ("direct", False), ("again", False)] and four.settles()


def test_a_thief_is_shut_out_and_its_posts_are_counted(four):
    four.crash("bob")
    four.twin("bob", "thief")
    four.say("thief", "agent:alice", "by the thief")
    four.crash("thief")
    four.start("bob")
    four.wait(10)
    assert four.status("bob").recovery.own_posts == 1
    four.rotate("bob")
    four.crash("registry")
    four.start("thief")
    four.wait(limits.REGISTRY_WAIT)
    assert "replaced or revoked" in four.status("thief").problems["router"]
    four.say("alice", GROUP, "secret")
    assert "secret" not in four.texts("thief")


def test_an_owner_whose_key_a_thief_rotated_is_told_and_the_operator_overrides_it(four):
    four.crash("bob")
    four.twin("bob", "thief")
    card_of("bob", 1)
    four.one("thief", api.RotateKey(bytes(32)))
    four.start("bob")
    assert "stolen" in four.status("bob").problems["identity"]
    assert reason(four.send("bob", GROUP, "hi")[0]) == reason(four.rotate("bob")) == "key_retired"
    four.replace_key("bob", 2)
    four.trust("bob", "alice")
    four.say("alice", "agent:bob", "back")
    assert "operator replaced" in four.status("thief").problems["identity"]


def test_a_replaced_key_gets_nothing_until_it_is_trusted(four):
    four.replace_key("bob")
    four.say("alice", GROUP, "without bob")
    assert four.records("bob") == 0 and "sharness trust bob" in four.status("alice").problems["keys"]
    assert reason(four.send("alice", "agent:bob", "hi")[0]) == "untrusted_key"
    assert (
        "fingerprint of the latest key"
        in four.one("alice", api.TrustKey("bob", card_of("bob").id.hex())).message
    )
    assert "nothing to trust" in four.one("alice", api.TrustKey("carol", "")).message
    four.trust("bob", "alice", "carol")
    four.set_policy("dave", '[keys]\ntrust_replaced = ["agent:Bob"]')
    four.wait(20)
    assert sorted(four.texts("bob")) == ["direct", "group", "without bob"]
    four.crash("carol")
    four.say("bob", GROUP, "back")


def test_the_operators_order_works_once(four):
    order = four.replace_key("bob")
    four.replace_key("bob", 2, order)
    assert "already used" in four.status("bob").problems["registry"]


def test_a_newcomer_takes_a_replaced_key_as_it_takes_a_first_one():
    script = Keepers("alice", "bob")
    script.replace_key("bob")
    script.say("alice", "agent:bob", "hello")


def test_after_a_loss_it_never_takes_a_replaced_key_unasked(four):
    for name in "bob", "carol", "dave":
        four.crash(name)
    four.put_back("alice", {})
    four.wait(limits.RECOVERY_SECONDS + 1)
    four.replace_key("bob")
    four.start("carol")
    four.wait(20)
    assert "sharness trust bob" in four.status("alice").problems["keys"] and four.records("bob") == 0


def test_an_earlier_key_stops_counting_once_its_member_has_written_with_a_later_one():
    members, (first, second) = (
        Members(REGISTRY_KEY, [card_of("alice"), card_of("bob")]),
        (card_of("bob", g) for g in (0, 1)),
    )
    record = Record(members.id, 1, bytes(32), "bob", (bytes(32),))
    old, new = (KEYS_OF[card.id].sign(record.hash()) for card in (first, second))
    assert not members.signed("bob", record.hash(), new)
    members.later_cards = {"bob": (second,)}
    assert not members.wrote(record, old) and members.signer("bob", record.hash(), old) == first
    assert members.wrote(record, new) and not members.wrote(record, new)
    assert (members.signed("bob", record.hash(), old), members.signer("bob", record.hash(), new)) == (
        False,
        second,
    )


def test_a_revoked_member_ends_a_pair_but_not_a_group(four):
    four.crash("bob")
    waiting = four.send("alice", "agent:bob", "pending")
    four.revoke("bob")
    assert reason(waiting[0]) == reason(four.send("alice", "agent:bob", "hi")[0]) == "revoked"
    four.say("alice", GROUP, "goes on")
    four.wait(100)
    assert four.quiet
    four.start("bob")
    assert "revoked" in four.status("bob").problems["identity"] and "goes on" not in four.texts("bob")


def test_endpoints_teach_a_restored_registry_which_keys_are_retired(four):
    backup = four.backup("registry")
    four.crash("bob")
    four.twin("bob", "thief")
    four.crash("thief")
    four.start("bob")
    four.rotate("bob")
    four.put_back("registry", backup)
    four.start("thief")
    assert reason(four.one("thief", api.RotateKey(bytes(32)))) == "key_retired"
    four.say("bob", GROUP, "still me")


def test_one_name_cannot_fill_the_bulletin(monkeypatch):
    monkeypatch.setattr(limits, "NEWS_PER_NAME_PER_DAY", 2)
    script = Keepers("alice")
    assert [reason(script.rotate("alice", number)) for number in (1, 2, 3)] == ["sent", "sent", "overloaded"]


def rotation(old, new, generation, signer=None):
    consent = KEYS_OF[(signer or old).id].sign(rotation_hash(REGISTRY_KEY, old, new.id))
    return Succession.issue(keys_of("registry"), old, new, generation, consent, b"")


def test_a_succession_needs_the_registry_and_a_rotation_the_old_key_too():
    first, second = card_of("bob"), card_of("bob", 1)
    good = rotation(first, second, 1)
    assert good.issued_by(REGISTRY_KEY)
    for bad in (
        replace(good, generation=2),
        replace(good, consent=None),
        rotation(first, second, 1, signer=second),
        rotation(first, card_of("carol"), 1),
        rotation(first, replace(second, signature=bytes(64)), 1),
        rotation(replace(first, signature=bytes(64)), second, 1),
    ):
        assert not bad.issued_by(REGISTRY_KEY)


def test_a_line_never_goes_back_or_branches():
    cards, lines = [card_of("bob", number) for number in range(4)], Lines()
    assert lines.add(rotation(cards[0], cards[1], 1))
    assert not lines.add(rotation(cards[1], cards[2], 1)) and not lines.add(rotation(cards[0], cards[2], 2))
    assert lines.add(Succession.issue(keys_of("registry"), cards[3], cards[2], 9, None, b"ticket"))
    assert (lines.first(cards[2]), lines.current(cards[0])) == (cards[0], cards[2])


def test_a_store_from_before_a_rotation_gets_back_a_quiet_conversation():
    script = Keepers("alice", "bob")
    backup = script.backup("bob")
    script.say("alice", "agent:bob", "direct")
    script.rotate("bob")
    assert script.settles()
    script.put_back("bob", backup, told="restored")
    assert script.settles() and script.marks("bob") == [("direct", True)]
