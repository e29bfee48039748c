"""Proofs of histories in which a member's key changes."""

import json

import pytest

from sharness_protocol.communication.records import Contradiction, Kind, Stance
from sharness_protocol.identity.cards import issue_card
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.successions import Succession, rotation_hash
from sharness_protocol.institutions.proofs import (
    ProofError,
    compare,
    verify,
    write_contradiction,
    write_history,
)
from sharness_protocol.institutions.summaries import summarize
from signed_history import REGISTRY, REGISTRY_KEY, History


class Changing(History):
    def __init__(self):
        super().__init__("a", "b")
        self.line, self.held = [], [self.cards[0]]
        self.add("a", "with the first")

    def change(self, how):
        old, keys = self.held[-1], Keys(b"a%d" % len(self.held))
        new = issue_card(REGISTRY, "a", old.principal, keys.signing_key, keys.encryption_key)
        consent = self.keys["a"].sign(rotation_hash(REGISTRY_KEY, old, new.id)) if how == "rotated" else None
        self.line.append(Succession.issue(REGISTRY, old, new, len(self.held), consent, b""))
        self.keys["a"] = keys
        self.held.append(new)
        return self

    def proof(self, *heights):
        return write_history(REGISTRY_KEY, [self.excerpts[h] for h in heights] or self.excerpts, self.line)


HISTORY = Changing()
for how in "rotated", "replaced", "rotated":
    HISTORY.change(how).add("a", how)
IDS = [card.id.hex() for card in HISTORY.held]


def test_a_proof_shows_which_card_signed_what_and_who_changed_it():
    summary = summarize(verify(HISTORY.proof(), REGISTRY_KEY))
    assert [post["sender_card"] for post in summary["posts"]] == IDS
    assert [post["signed_with"]["agent:a"] for post in summary["posts"]] == IDS
    assert [one["change"] for one in summary["key_changes"]] == ["rotated", "replaced", "rotated"]
    assert f"operator replaced the key of agent:a, first with the card {IDS[2]}" in summary["notices"][-1]


def test_a_proof_holds_only_the_changes_that_it_needs():
    assert HISTORY.proof(0) == History("a", "b").add("a", "with the first").proof()
    assert json.loads(HISTORY.proof(0))["version"] == 1
    report = verify(HISTORY.proof(0, 1), REGISTRY_KEY)
    assert report.successions == tuple(HISTORY.line[:1]) and "rotated its key 1 time" in report.notices[-1]
    assert len(verify(HISTORY.proof(0, 3), REGISTRY_KEY).successions) == 3


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda proof: proof["successions"].pop(1), "does not follow"),
        (lambda proof: proof.update(successions=proof["successions"][2:]), "does not follow"),
        (lambda proof: proof["successions"].pop(), "signature is wrong"),
        (lambda proof: proof["successions"].append(proof["successions"][-1]), "does not follow"),
        (lambda proof: proof["successions"][1].update(change="rotated"), r"successions\[1\].change"),
        (lambda proof: proof["successions"][1].update(consent="00" * 64), "not the Registry's"),
        (lambda proof: proof["successions"][0].update(generation=-1), "successions"),
        (lambda proof: proof["successions"][0].update(generation={}), "successions"),
        (lambda proof: proof["records"][1]["cards"].update(author=IDS[0]), "cards.author"),
        (lambda proof: proof["records"][1].update(cards=[]), "malformed"),
        (lambda proof: proof["notices"].pop(), "notices"),
        (lambda proof: proof.update(version=1), "not proven"),
        (lambda proof: proof.update(successions=proof["successions"] * 400), "more than 1024"),
    ],
)
def test_no_change_of_key_can_be_hidden_or_made_up(edit, cause):
    edit(proof := json.loads(HISTORY.proof()))
    with pytest.raises(ProofError, match=cause):
        verify(json.dumps(proof), REGISTRY_KEY)


def test_a_contradiction_between_two_cards_names_both():
    history = Changing()
    first = history.statement("a", Stance(Kind.ACTION, 0, b"1" * 32), 1)
    second = history.change("replaced").statement("a", Stance(Kind.ACTION, 0, b"2" * 32), 1)
    proof = write_contradiction(
        REGISTRY_KEY, history.cards, Contradiction(1, first, second, None), history.line
    )
    summary = summarize(verify(proof, REGISTRY_KEY))
    assert summary["cards"] == sorted(card.id.hex() for card in history.held)
    assert "operator replaced" in summary["notices"][-1]


def test_a_member_is_not_blamed_for_a_fork_that_another_key_signed():
    ours, theirs = Changing().add("b", "yes"), Changing().change("replaced").add("b", "no")
    found = compare(verify(ours.proof(), REGISTRY_KEY), verify(theirs.proof(), REGISTRY_KEY))
    assert (found.relation, found.signed_both, found.faulty) == ("conflict", ("a", "b"), ("b",))
