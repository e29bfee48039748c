"""Profiles, finding agents, and finding the members of a conversation that an endpoint does not know."""

import pytest
from msgspec.structs import replace

from parts import ALICE, AWAY, BOB, DENIED, NOW, Parts, holding, lines, replaced, rotated, row
from sharness_protocol.communication.members import conversation_id
from sharness_protocol.communication.messages import Bundle, Fetch, Head, Letter, Proposal, Recall
from sharness_protocol.communication.router_wire import SignedMessage
from sharness_protocol.communication.sealing import Keyed
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.strangers import Strangers, speaks_of_a_past
from sharness_protocol.identity import registry_wire as w
from sharness_protocol.identity.cards import issue_card
from sharness_protocol.identity.profiles import Profile
from sharness_sim.simulated_cluster import KEYS_OF, REGISTRY_KEY, card_of, keys_of

A0, B0, CAROL, DAVE = ALICE[0], BOB[0], card_of("carol"), card_of("dave")


def profile(card, about, version=1):
    return Profile.sign(KEYS_OF[card.id], card, about, version)


def test_each_profile_is_newer_than_the_last_and_is_kept_once_the_registry_has_it():
    parts = Parts().connect()
    for typed, about, later in (" I\n translate ", "I translate", 0), ("x" * 500, "x" * 500, 1):
        parts.directory.publish(parts, typed)
        made = profile(A0, about, int(NOW * 1000) + later)
        parts.answer(w.Profiles, (profile(B0, "another's", 2**50), replace(made, version=2**50)))
        assert (parts.asked(), parts.results()) == ([w.ReadProfiles(0, ("alice",)), w.Publish(0, made)], [])
        assert (parts.answer(w.Cards, ()).results(), parts.stored(t.PROFILE)) == ([None], made)
    parts.directory.publish(parts, "refused")
    assert (parts.answer(w.Profiles, ()).deny().results(), parts.stored(t.PROFILE)) == ([DENIED], made)
    parts.directory.publish(parts, "unasked")
    assert parts.deny().results() == [DENIED]


@pytest.mark.parametrize(
    ("about", "words"), [("x" * 501, "not 501"), ("a\x1b", "control"), ("a\ud800", "control")], ids=range(3)
)
def test_a_profile_is_short_and_printable(about, words):
    with pytest.raises(Failure, match=words):
        Parts().directory.publish(None, about)


@pytest.mark.parametrize(
    ("card", "bulletin", "reason"), [(None, True, "unavailable"), (A0, False, "unsupported")]
)
def test_a_profile_needs_a_card_and_a_registry_that_keeps_them(card, bulletin, reason):
    parts = Parts(card=card).connect(bulletin)
    parts.directory.publish(parts, "hello")
    if bulletin:
        parts.answer(w.Profiles, ()).asked()
    assert ([one[0] for one in parts.results()], parts.asked()) == ([reason], [])


@pytest.mark.parametrize("bulletin", [True, False])
def test_a_profile_is_published_again_under_the_current_key_as_no_newer_than_it_was(bulletin):
    old = profile(A0, "hello", 7)
    parts = Parts(row(t.PROFILE, old), lines(rotated(*ALICE[:2])), **holding(ALICE[1])).connect(bulletin)
    parts.directory.publish_again()
    assert parts.asked() == [w.Publish(0, profile(ALICE[1], "hello", 7))] * bulletin
    assert (parts.answer(w.Cards, ()) if bulletin else parts).stored(t.PROFILE) == old


def finding(*rows, bulletin=True, **query):
    parts = Parts(*rows).connect(bulletin)
    parts.directory.find(parts, api.FindAgents(**query))
    return parts


def found(parts):
    [page] = parts.results()
    return [one.card for one in page.agents], page.cursor


@pytest.mark.parametrize(
    ("words", "matches"),
    [
        ("Agent:BOB,owner", True),
        ("resume TRANS", True),
        ("lates", False),
        ("翻訳", True),
        ("bob carol", False),
    ],
)
def test_every_word_must_start_a_word_of_the_name_the_principal_or_the_profile(words, matches):
    about = "Translates résumés, pdf翻訳"
    parts = finding(words=words).answer(w.Cards, (B0,)).answer(w.Profiles, (profile(B0, about),))
    assert parts.results() == [
        api.FoundAgents([api.FoundAgent("agent:bob", B0.principal, about, B0)] * matches, None)
    ]


@pytest.mark.parametrize(
    "shown",
    [replace(profile(BOB[1], "x"), about="spy"), profile(B0, "spy"), profile(BOB[1], "forbidden spy")],
)
def test_a_profile_that_is_forged_outdated_or_refused_is_neither_shown_nor_searched(shown):
    for words, agents in ("bob", [api.FoundAgent("agent:bob", B0.principal, "", BOB[1])]), ("spy", []):
        parts = finding(lines(rotated(*BOB[:2]), replaced(CAROL, None)), words=words)
        assert parts.answer(w.Cards, (B0, CAROL)).answer(w.Profiles, (shown,)).results()[0].agents == agents


def test_a_profile_counts_only_on_a_card_of_this_network():
    stranger = issue_card(keys_of("bob"), "bob", B0.principal, B0.signing_key, B0.encryption_key)
    assert not profile(stranger, "hello").issued_by(REGISTRY_KEY)


def test_a_search_goes_on_through_full_pages(monkeypatch):
    monkeypatch.setattr(limits, "DIRECTORY_PAGE", 3)
    parts = finding(words="carol", after=" Agent:A ").answer(w.Cards, (A0, B0, CAROL)).answer(w.Profiles, ())
    assert found(parts.answer(w.Cards, ())) == ([CAROL], None)
    names = "alice", "bob", "carol"
    assert parts.asked() == [w.Browse(0, "", "a"), w.ReadProfiles(0, names), w.Browse(0, "", "carol")]


@pytest.mark.parametrize(("limit", "count", "cursor"), [(0, 1, "alice"), (2, 2, "bob"), (9, 3, "carol")])
def test_a_cursor_names_the_last_agent_if_there_are_more(monkeypatch, limit, count, cursor):
    monkeypatch.setattr(limits, "DIRECTORY_PAGE", 3)
    parts = finding(limit=limit, bulletin=False).answer(w.Cards, (A0, B0, CAROL))
    assert found(parts.answer(w.Cards, (DAVE,)) if count == 3 else parts) == ([A0, B0, CAROL][:count], cursor)


def test_a_search_fails_as_its_questions_do():
    assert finding().deny().results() == [DENIED]
    assert finding().answer(w.Cards, (B0,)).disconnect().results() == [AWAY]


def test_words_and_cursors_have_their_limits():
    assert finding(words="x" * 500, after="x" * 63).asked() == [w.Browse(0, "", "x" * 63)]
    for query in {"words": "x" * 501}, {"after": "x" * 64}, {"after": "é"}:
        with pytest.raises(Failure, match="too long"):
            finding(**query)
    parts = Parts().connect()
    parts.registry.browse(parts, w.WHAT_ELSE, "")
    assert (parts.results(), parts.asked()) == ([[]], [])


PROPOSAL, KEYED = Proposal(0, None), Keyed(b"", b"", b"")


@pytest.mark.parametrize(
    ("members", "said", "past"),
    [
        ("abc", Bundle(0, None, (), True), False),
        ("ab", Bundle(1, PROPOSAL, ()), False),
        ("ab", Bundle(1, None, ()), True),
        ("ab", Bundle(1, PROPOSAL, (), True), True),
        ("abc", Bundle(1, PROPOSAL, ()), True),
        ("ab", Head(0, True), False),
        ("ab", Head(1, False), True),
        ("ab", Recall(b"", 0), True),
        ("ab", Fetch(1), False),
    ],
)
def test_which_mail_speaks_of_a_past(members, said, past):
    assert speaks_of_a_past(Letter(tuple(members), said)) == past


class Seeking(Parts):
    def __init__(self):
        super().__init__()
        self.strangers = Strangers(self.io, self.settings, self.registry)

    def seek(self, body, names=("alice", "bob"), sender=B0):
        message = SignedMessage(sender.id, (A0.id,), b"", b"", b"")
        id = conversation_id(REGISTRY_KEY, names)
        self.strangers.find(id, message, body, lambda members: self.reply(members and members.names))
        return self


def letter(*names):
    return Letter(names, Head(1, False))


def test_a_letters_members_must_be_those_of_its_conversation_and_be_several():
    parts = Seeking().connect()
    assert parts.seek(letter("alice", "bob")).deny().results() == [None]
    assert parts.seek(letter("alice", "bob")).answer(w.Cards, (B0,)).results() == [("alice", "bob")]
    assert parts.seek(letter("alice", "bob"), ("alice", "carol")).results() == [None]
    assert parts.seek(letter("alice", "alice"), ("alice",)).results() == [None]
    alias = issue_card(keys_of("registry"), "rob", B0.principal, B0.signing_key, B0.encryption_key)
    names = "alice", "bob", "rob"
    assert parts.seek(letter(*names), names).answer(w.Cards, (alias,)).results() == [None]


@pytest.mark.parametrize("last", [(), (CAROL,), (A0, CAROL), None])
def test_the_search_for_a_senders_name_ends_with_the_directory(monkeypatch, last):
    monkeypatch.setattr(limits, "DIRECTORY_PAGE", 2)
    parts = Seeking().connect().seek(KEYED, sender=DAVE).answer(w.Cards, (B0, CAROL))
    assert (parts.deny() if last is None else parts.answer(w.Cards, last)).results() == [None]
    assert parts.asked() == [w.Browse(0, "", ""), w.Browse(0, "", "carol")]


def test_a_short_page_is_the_last():
    parts = Seeking().connect().seek(KEYED).answer(w.Cards, (A0,))
    assert (parts.results(), len(parts.asked())) == ([None], 1)


def test_each_sender_may_cause_only_so_many_questions(monkeypatch):
    monkeypatch.setattr(limits, "STRANGE_MAIL", limits.STRANGE_MAIL_PER_SECOND + 2)
    parts, pair = Seeking(), letter("alice", "bob")
    assert parts.seek(pair).results() == [None]
    parts.connect()
    for body, asked in (KEYED, 1), (KEYED, 0), (pair, 1), (pair, 1), (pair, 0):
        assert (len(parts.seek(body).asked()), parts.results()) == (asked, [] if asked else [None])
    assert parts.seek(KEYED, sender=CAROL).asked()
    parts.at(1)
    assert parts.seek(KEYED).asked()
