"""Addresses, cards, and what the Registry issues and refuses."""

import pytest
from msgspec.structs import replace

from applicants import application
from colluders import Hosted
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.identity.addresses import format_address, parse_address, parse_name
from sharness_protocol.identity.admission import make_invitation, objection
from sharness_protocol.identity.keys import verify
from sharness_protocol.identity.registry import Registry
from sharness_protocol.identity.registry_wire import FROM_REGISTRY, Browse, Lookup
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, card_of, keys_of


def group(size):
    return "group:" + ",".join(f"{number:0{limits.NAME_LENGTH}}" for number in range(size - 1))


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        (" Agent : ZED ", "agent:zed"),
        ("agent:bob", "agent:bob"),
        ("GROUP: zed, agent:bob", "group:bob,me,zed"),
        ("group:me,zed,bob", "group:bob,me,zed"),
        (group(limits.MEMBERS), group(limits.MEMBERS) + ",me"),
    ],
    ids=range(5),
)
def test_an_address_is_taken_as_typed(typed, canonical):
    assert format_address(parse_address(typed, "me"), "me") == canonical


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        (" ", "is not an address"),
        ("agent: ", "is not an address"),
        ("team:bob", "is not an address"),
        ("agent:me", "your own address"),
        ("bob", "so write agent:bob"),
        ("bob,zed", "so write group:bob,me,zed"),
        ("group:bob,zed,bob", "repeated: write group:bob,me,zed"),
        ("agent:bob,zed", "one name: write group:bob,me,zed"),
        ("group:bob", "at least 3 members: write agent:bob"),
        ("agent:-bob", "not a name"),
        ("agent:\u212aate", "not a name"),  # the Kelvin sign, whose lower case is k
        ("agent:" + "b" * (limits.NAME_LENGTH + 1), "not a name"),
        (group(limits.MEMBERS + 1), "this one has 33"),
        ("agent:bob".ljust(4 * limits.MEMBERS * limits.NAME_LENGTH + 1), "too long"),
    ],
    ids=range(14),
)
def test_a_wrong_address_gets_advice(typed, advice):
    with pytest.raises(Failure, match=advice) as caught:
        parse_address(typed, "me")
    assert caught.value.reason == "invalid_address"


@pytest.mark.parametrize("parse", [parse_name, lambda text: parse_address(text + ":", "me")])
def test_an_error_quotes_only_the_start_of_what_was_typed(parse):
    with pytest.raises(Failure, match=r"^'!{80}' is not"):
        parse("!" * 500)


@pytest.mark.parametrize("field", ["id", "name", "principal", "signing_key", "encryption_key", "signature"])
def test_a_card_binds_every_field(field):
    assert card_of("ann").issued_by(REGISTRY_KEY)
    assert not replace(card_of("ann"), **{field: getattr(card_of("ben"), field)}).issued_by(REGISTRY_KEY)


def test_a_signature_is_of_one_hash_by_one_key_and_has_one_length():
    key, hashed = keys_of("ann").signing_key, b"h" * 32
    signature = keys_of("ann").sign(hashed)
    assert verify(key, hashed, signature)
    assert not verify(key, bytes(32), signature) and not verify(REGISTRY_KEY, hashed, signature)
    assert not verify(key, hashed[1:], signature + hashed[:1]) and not verify(key + b"x", hashed, signature)


def test_an_invitation_is_for_one_name_and_principal_until_it_expires():
    invitation = make_invitation("token", "ann", "acme", 100)
    assert objection("token", invitation, "ann", "acme", 100) is None
    assert "expired" in objection("token", invitation, "ann", "acme", 100.5)
    for token, name, principal in ("other", "ann", "acme"), ("token", "ben", "acme"), ("token", "ann", "x"):
        assert "not made by this Registry" in objection(token, invitation, name, principal, 0)
    for odd in "100.x", "invitation.soon.x", "invitation.\u0661.x", f"invitation.{10**15}.x":
        assert "neither" in objection("token", odd, "ann", "acme", 0)


class Desk(Hosted):
    def __init__(self):
        super().__init__(lambda: Registry(keys_of("registry"), ADMISSION_TOKEN))
        self.tell(n.LinkUp("link"))

    def answer(self, question):
        self.sent.clear()
        self.tell(n.Received("link", encode(question)))
        [said] = self.sent
        return FROM_REGISTRY.decode(said.message)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"at": bytes(32)}, "not proven"),
        ({"box": bytes(32)}, "not proven"),
        ({"principal": "two\nlines"}, "cannot be printed"),
        ({"credential": "a guess"}, "neither"),
    ],
)
def test_a_bad_application_is_denied_and_takes_no_name(change, cause):
    desk = Desk()
    denied = desk.answer(application("ann", **change))
    assert (denied.id, denied.reason) == (7, "not_admitted") and cause in denied.message
    assert desk.answer(Lookup(8, ("ann",))).cards == () and desk.notes["enrolment_denied"] == 1


def test_a_name_is_issued_once_and_again_only_to_its_holder():
    desk = Desk()
    assert desk.answer(application("ann")).cards == desk.answer(application("ann")).cards == (card_of("ann"),)
    for rival in application("ann", "ben"), application("ann", principal="someone else"):
        assert desk.answer(rival).message == "ann belongs to another agent"
    invitation = make_invitation(ADMISSION_TOKEN, "ann", "ann's owner", 2 * 10**9)
    assert "already used" in desk.answer(application("ann", "ben", credential=invitation)).message


def test_browsing_pages_through_a_prefix(monkeypatch):
    monkeypatch.setattr(limits, "DIRECTORY_PAGE", 2)
    desk = Desk()
    for name in "ann", "b", "ben", "bob", "cat":
        desk.answer(application(name))
    for after, names in ("", ["b", "ben"]), ("ben", ["bob"]), ("bob", []):
        assert [card.name for card in desk.answer(Browse(1, "b", after)).cards] == names


def test_a_link_that_floods_or_talks_nonsense_is_closed_and_then_ignored(monkeypatch):
    monkeypatch.setattr(limits, "REGISTRY_REQUESTS_PER_SECOND", 2)
    registry, question = Registry(keys_of("registry"), ADMISSION_TOKEN), encode(Lookup(1, ()))
    for link in "flood", "nonsense", "gone":
        registry.handle(n.LinkUp(link), 0)
    reads = [registry.handle(n.Received("flood", question), 0)[0] for _ in range(4)]
    assert len({read.id for read in reads}) == 4
    for link, message in ("flood", question), ("nonsense", b"?"):
        assert registry.handle(n.Received(link, message), 0) == [n.Note("link_refused"), n.Close(link)]
    registry.handle(n.LinkDown("gone"), 0)
    for link in "flood", "nonsense", "gone":
        assert registry.handle(n.Received(link, question), 9) == []
