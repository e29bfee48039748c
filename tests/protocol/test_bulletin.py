"""What the Registry and the Router do about new keys, lost stores, check-ins and profiles."""

import pytest
from msgspec.structs import replace

from colluders import Hosted
from sharness_protocol.communication import router_wire as r
from sharness_protocol.communication.router import Router
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.identity import registry_wire as w
from sharness_protocol.identity.admission import make_invitation, objection
from sharness_protocol.identity.cards import agent_id, issue_card
from sharness_protocol.identity.profiles import Profile
from sharness_protocol.identity.registry import Registry, card_key
from sharness_protocol.identity.successions import Succession, rotation_hash
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, KEYS_OF, REGISTRY_KEY, card_of, keys_of

BOB = [card_of("bob", generation) for generation in range(4)]
LATER = 2 * 10**9


class Hub(Hosted):
    def __init__(self, shared=False):
        make = lambda: Registry(keys_of("registry"), ADMISSION_TOKEN, shared=shared)  # noqa: E731
        super().__init__(make, {card_key("bob"): encode(BOB[0])})
        for link in "one", "two":
            self.tell(n.LinkUp(link))
        self.sent.clear()

    def heard(self, link):
        said = [each for each in self.sent if each.link == link]
        for each in said:
            self.sent.remove(each)
        return [w.FROM_REGISTRY.decode(each.message) for each in said]

    def answer(self, question, link="one"):
        self.tell(n.Received(link, encode(question)))
        return self.heard(link)[-1]

    def refusal(self, question):
        denied = self.answer(question)
        assert isinstance(denied, w.Denied), denied
        return f"{denied.reason}: {denied.message}"

    def news(self, count=0, mark=b"", link="one"):
        return self.answer(w.Follow(1, count, mark), link)


def rotate(old, new, *, consent=None, proof=None):
    hashed = rotation_hash(REGISTRY_KEY, old, new.id)
    signatures = (KEYS_OF[card.id].sign(hashed) for card in (consent or old, proof or new))
    return w.Rotate(1, old, new.signing_key, new.encryption_key, *signatures)


def replacement(card, number=0, principal=None):
    principal = principal or card.principal
    order = make_invitation(ADMISSION_TOKEN, card.name, principal, LATER + number, "replacement")
    proof = KEYS_OF[card.id].sign(w.enrolment_hash(REGISTRY_KEY, card.name, principal, card.encryption_key))
    return w.Enrol(1, card.name, principal, card.signing_key, card.encryption_key, order, proof)


def revocation(name="bob", number=0):
    return w.Revoke(1, name, make_invitation(ADMISSION_TOKEN, name, "", LATER + number, "revocation"))


def check_in(card, count, run, *, yields=False, signer=None):
    life = w.Life(card.id, count, run)
    return w.CheckIn(
        1, card, life, yields, KEYS_OF[(signer or card).id].sign(w.check_in_hash(card, life, yields))
    )


def lost(card, loss=b"loss"):
    return w.Announce(1, w.Lost.sign(KEYS_OF[card.id], card, loss))


@pytest.fixture
def hub():
    return Hub()


def test_a_rotation_needs_both_keys_and_the_current_one_and_may_be_repeated(hub, monkeypatch):
    for forged in rotate(BOB[0], BOB[1], consent=BOB[1]), rotate(BOB[0], BOB[1], proof=BOB[0]):
        assert "not proven" in hub.refusal(forged)
    assert "used before" in hub.refusal(rotate(BOB[0], BOB[0]))
    assert "key_retired" in hub.refusal(rotate(BOB[2], BOB[1]))
    assert "unknown_agent" in hub.refusal(rotate(card_of("ann"), card_of("ann", 1)))
    assert hub.answer(rotate(BOB[0], BOB[1])) == hub.answer(rotate(BOB[0], BOB[1])) == w.Cards(1, (BOB[1],))
    assert "key_retired" in hub.refusal(rotate(BOB[0], BOB[2]))
    assert "used before" in hub.refusal(rotate(BOB[1], BOB[0]))
    monkeypatch.setattr(limits, "KEY_CHANGES", 2)
    assert hub.answer(rotate(BOB[1], BOB[2])).cards == (BOB[2],)
    assert "too_large" in hub.refusal(rotate(BOB[2], BOB[3]))
    assert [(one.kind, one.generation) for one in hub.news().entries] == [("rotated", 1), ("rotated", 2)]
    assert hub.answer(w.Lookup(1, ("bob",))).cards == (BOB[0],)


def test_a_key_that_nothing_can_be_encrypted_to_is_no_successor(hub):
    keys = KEYS_OF[BOB[1].id]
    hashed = rotation_hash(REGISTRY_KEY, BOB[0], agent_id(keys.signing_key, bytes(32), BOB[0].principal))
    asked = w.Rotate(1, BOB[0], keys.signing_key, bytes(32), keys_of("bob").sign(hashed), keys.sign(hashed))
    assert "not proven" in hub.refusal(asked)


def test_each_of_the_operators_orders_is_for_one_name_and_is_carried_out_once(hub):
    assert "not made by this Registry" in hub.refusal(replace(revocation("ann"), name="bob"))
    assert "neither" in hub.refusal(w.Revoke(1, "bob", ADMISSION_TOKEN))
    assert "principal of bob is" in hub.refusal(replacement(BOB[1], principal="someone else"))
    assert hub.answer(revocation()) == hub.answer(revocation()) == w.Cards(1, (BOB[0],))
    assert "used before" in hub.refusal(replacement(BOB[0]))
    assert hub.answer(replacement(BOB[1])) == hub.answer(replacement(BOB[1])) == w.Cards(1, (BOB[1],))
    for again in revocation(), replacement(BOB[2]):
        assert "already used" in hub.refusal(again)
    first, second = hub.news().entries
    assert (first.kind, second.kind, second.old) == ("revoked", "replaced", BOB[0])
    assert (first.generation, second.generation) == (int(hub.now), int(hub.now) + 1)
    assert "has expired" in objection(
        ADMISSION_TOKEN, revocation().credential, "bob", "", LATER + 1, "revocation"
    )


def test_the_bulletin_comes_in_pages_and_from_the_start_to_whoever_has_read_another(hub, monkeypatch):
    monkeypatch.setattr(limits, "NEWS_PAGE", 2)
    hub.news(link="two")
    for loss in b"a", b"b", b"b", b"c":
        hub.answer(lost(BOB[0], loss))
    assert hub.heard("two") == [w.Look("news")] * 3
    first = hub.news()
    second = hub.news(2, first.mark)
    assert [(page.start, len(page.entries), page.total) for page in (first, second)] == [(0, 2, 3), (2, 1, 3)]
    assert hub.news(3, second.mark) == w.News(1, 3, (), second.mark, 3)
    assert hub.news(2, second.mark) == hub.news(4, second.mark) == first
    hub.tell(n.LinkDown("two"))
    hub.answer(lost(BOB[0], b"d"))
    assert hub.heard("two") == [] and hub.timers == {}


def test_only_true_and_current_entries_are_taken(hub):
    good = lost(BOB[0]).entry
    stranger = issue_card(keys_of("bob"), "bob", BOB[0].principal, BOB[0].signing_key, BOB[0].encryption_key)
    for forged in replace(good, loss=b"other"), w.Lost.sign(keys_of("bob"), stranger, b"loss"):
        assert "not proven" in hub.refusal(w.Announce(1, forged))
    hub.answer(rotate(BOB[0], BOB[1]))
    [succession] = hub.news().entries
    assert "key_retired" in hub.refusal(lost(BOB[0]))
    branch = Succession.issue(keys_of("registry"), BOB[0], BOB[2], 1, None, b"")
    assert "key_retired" in hub.refusal(w.Announce(1, branch))
    assert hub.answer(w.Announce(1, succession)).cards == (BOB[1],) and hub.news().total == 1


def test_a_names_allowance_of_news_comes_back_over_a_day(hub, monkeypatch):
    monkeypatch.setattr(limits, "NEWS_PER_NAME_PER_DAY", 2)
    for loss in b"a", b"b":
        hub.answer(lost(BOB[0], loss))
    hub.wait(86400 / 2 - 1)
    assert "overloaded" in hub.refusal(lost(BOB[0], b"c"))
    hub.wait(2)
    assert isinstance(hub.answer(lost(BOB[0], b"c")), w.Cards)


def test_registries_that_share_a_store_hear_of_each_others_entries():
    one, two = Hub(shared=True), Hub(shared=True)
    two.storage = one.storage
    two.news()
    one.answer(rotate(BOB[0], BOB[1]))
    two.wait(limits.NEWS_POLL)
    assert two.heard("one") == [w.Look("news")] and "key_retired" in two.refusal(rotate(BOB[0], BOB[2]))
    two.tell(n.LinkDown("one"))
    two.wait(limits.NEWS_POLL)
    assert two.timers == {}


def test_a_check_in_is_told_the_highest_earlier_count_and_other_runs_hear_of_it(hub):
    def before(*said, link="one", **how):
        life = hub.answer(check_in(BOB[0], *said, **how), link).life
        return life.count, life.run

    assert hub.answer(w.Inquire(1, ("ann", "bob"))).names == ()
    assert [before(2, b"a"), before(3, b"a")] == [(0, b""), (2, b"a")]
    assert hub.answer(w.Inquire(1, ("ann", "bob"))).names == ("bob",)
    assert before(3, b"b", link="two") == (3, b"a") and hub.heard("one") == []
    assert before(4, b"b", link="two") == (3, b"a") and hub.heard("one") == [w.Look("life")]
    assert before(5, b"b", link="two") == (4, b"b") and hub.heard("one") == []
    assert before(9, b"a", yields=True) == (5, b"b") and hub.heard("two") == [w.Look("twin")]
    hub.tell(n.LinkDown("two"))
    assert before(6, b"a") == (5, b"b") and hub.heard("two") == []


def test_a_check_in_needs_the_current_key_and_a_new_key_starts_its_count_again(hub):
    stranger = issue_card(keys_of("bob"), "bob", BOB[0].principal, BOB[0].signing_key, BOB[0].encryption_key)
    for forged in check_in(BOB[0], 1, b"a", signer=BOB[1]), check_in(stranger, 1, b"a"):
        assert "not proven" in hub.refusal(forged)
    assert "name_taken" in hub.refusal(check_in(BOB[1], 1, b"a"))
    hub.answer(check_in(BOB[0], 2**53, b"thief"))
    hub.answer(rotate(BOB[0], BOB[1]))
    assert "key_retired" in hub.refusal(check_in(BOB[0], 1, b"a"))
    del hub.storage.rows[card_key("bob")]
    hub.storage._keys.remove(card_key("bob"))
    assert hub.answer(check_in(BOB[1], 1, b"a")).life == w.Life()
    assert hub.answer(w.Lookup(1, ("bob",))).cards == (BOB[0],) and hub.notes["card_restored"] == 1


def test_a_profile_is_its_agents_own_and_an_old_one_cannot_be_put_back(hub):
    def publish(card, about, version):
        hub.answer(w.Publish(1, Profile.sign(KEYS_OF[card.id], card, about, version)))
        return [profile.about for profile in hub.answer(w.ReadProfiles(1, ("ann", "bob"))).profiles]

    assert [publish(BOB[0], *each) for each in (("new", 5), ("old", 4), ("same", 5))] == [["new"]] * 3
    assert "not proven" in hub.refusal(w.Publish(1, Profile.sign(keys_of("ann"), BOB[0], "forged", 9)))
    hub.answer(rotate(BOB[0], BOB[1]))
    assert publish(BOB[0], "thief", 9) == ["new"] and publish(BOB[1], "later key", 1) == ["later key"]


def test_the_router_shuts_out_a_card_that_the_registry_has_retired():
    router = Hosted(lambda: Router(REGISTRY_KEY))

    def say(link, said):
        router.sent.clear()
        router.tell(n.Received(link, encode(said)))
        return {each.link: r.FROM_ROUTER.decode(each.message) for each in reversed(router.sent)}

    def connect(link, card):
        router.tell(n.LinkUp(link))
        nonce = r.FROM_ROUTER.decode(router.sent[-1].message).nonce
        return say(link, r.Hello(card, KEYS_OF[card.id].sign(r.hello_hash(REGISTRY_KEY, nonce)), b"", 0))[
            link
        ]

    true = Succession.issue(keys_of("registry"), BOB[0], BOB[1], 1, None, b"")
    assert connect("old", BOB[0]).retired == connect("ann", card_of("ann")).retired == 0
    assert list(say("ann", r.Retire((replace(true, generation=2),)))) == ["ann"]
    connect("ann", card_of("ann"))
    assert say("ann", r.Retire((true,))) == {"old": r.Dismissed("this key was replaced or revoked")}
    assert "replaced or revoked" in connect("again", BOB[0]).reason and connect("new", BOB[1]).retired == 1
