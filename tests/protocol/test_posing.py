"""A member holds the conversation key, and a lying Router passes its messages on in another's name."""

import pytest

from liars import Liars
from sharness_protocol.communication import members
from sharness_protocol.communication.messages import Bundle, Fetch, Head
from sharness_protocol.communication.records import NO_HASH, Kind, Stance, Statement
from sharness_protocol.endpoint.conversation.timeouts import Timeouts

VOTE = Stance(Kind.ACTION, 0, NO_HASH)


@pytest.mark.parametrize("kind", ["proposal", "nudge", "height"])
def test_only_the_true_sender_gets_an_answer(kind):
    liars = Liars()
    liars.commit("bob", liars.post("bob"))
    bundle, answer = {
        "proposal": (liars.proposal(liars.record("bob", liars.post("bob"))), Bundle),
        "nudge": (Bundle(1, None, (), nudge=True), Head),
        "height": (Bundle(9, None, ()), Fetch),
    }[kind]
    liars.say("bob", bundle, signer="carol")
    assert not liars.heard() and liars.notes["message_malformed"] == 1
    liars.say("bob", bundle)
    assert liars.heard(answer)


def test_an_absent_member_cannot_be_made_to_seem_present(monkeypatch):
    liars, present = Liars(), []
    liars.say("bob", Bundle(1, None, (old := liars.statement("bob", 1, VOTE),)))
    monkeypatch.setattr(Timeouts, "heard", lambda self, sender: present.append(sender))
    forged = Statement("bob", Stance(Kind.DURABLE, 0, NO_HASH), bytes(64))
    for said in (
        (),
        (old,),
        (forged,),
        (Statement("bob", VOTE, bytes(64)),),
        (liars.statement("carol", 1, VOTE),),
    ):
        liars.say("bob", Bundle(1, None, said), signer="carol")
    assert not present
    liars.say("bob", Bundle(1, None, ()))
    assert present == ["bob"]


def test_a_vote_costs_one_signature_check_and_a_stale_one_none(monkeypatch):
    liars, checks, verify = Liars(), [], members.verify
    liars.commit("bob", liars.post("bob"))
    monkeypatch.setattr(members, "verify", lambda *args: checks.append(args) or verify(*args))
    for height in 1, 2:
        liars.say("bob", Bundle(height, None, (liars.statement("bob", height, VOTE),)))
    assert len(checks) == 1
