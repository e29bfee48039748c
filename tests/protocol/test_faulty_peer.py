"""Among two or three, a faulty member can stop its own conversation, and must be able to do no more."""

from random import Random

import pytest

from colluders import Surrounded
from sharness_protocol.communication.content import text_part
from sharness_protocol.communication.messages import Bundle
from sharness_protocol.communication.records import NO_HASH, Kind, OpenPost, Post, Stance, make_salt
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables


def begun(*others):
    alice = Surrounded(Random(0), others)
    first = OpenPost.of(Post("bob", make_salt(1, bytes(16)), [text_part("genesis")], 1, None, None))
    alice.say("bob", genesis := alice.proposal(alice.record("bob", first.raw)))
    alice.endorse(genesis.proposal)
    assert alice.head[0] == 1
    alice.sent.clear()
    return alice


@pytest.mark.parametrize("others", [("bob",), ("bob", "carol")])
@pytest.mark.parametrize("back", [0, 1, 2])
def test_a_peer_that_jumps_to_the_last_round_does_not_crash_the_endpoint(others, back):
    alice = begun(*others)
    vote = alice.statement("bob", 1, Stance(Kind.NEXT_ROUND, limits.ROUNDS - back, NO_HASH))
    alice.say("bob", Bundle(1, None, (vote,)))
    alice.ask(api.SendPost(alice.address, "hello", timeout=0))
    alice.restart()


def test_an_expired_post_appears_only_with_proof_against_the_peer():
    alice = begun("bob")
    alice.ask(api.SendPost(alice.address, "offer", timeout=0, expires_in=1))
    said = [alice._tap.submitted(sent.message) for sent in alice.sent]
    [proposal] = [s.message.proposal for s in said if s and getattr(s.message, "proposal", None)]
    alice.wait(1.5)
    alice.say("bob", Bundle(1, None, (alice.statement("bob", 1, Stance(Kind.NEXT_ROUND, 1, NO_HASH)),)))
    failed = b'"expired"' in b"".join(alice.ask(api.ReadInbox()).deliveries)
    alice.say("bob", alice.page(proposal.signed))  # made of alice's early votes and his own; he never refused
    assert not (failed and alice.head[0] == 2) or tables.EVIDENCE.all(alice.storage.rows)
