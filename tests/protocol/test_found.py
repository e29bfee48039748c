"""Faults that campaigns once found, each retold as a script, so that it outlives changes to the protocol."""

from random import Random

import pytest
from msgspec.structs import replace

from script import Script
from sharness_protocol.communication.messages import Bundle, Proposal
from sharness_protocol.communication.records import CERTIFIED_RECORD
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_sim.checkers import stored_rows
from sharness_sim.scenarios.voice import Voice

FOUR = ("alice", "bob", "carol", "dave")
GROUP = "group:alice,bob,carol,dave"


@pytest.fixture
def four():
    script = Script(*FOUR)
    script.send("dave", GROUP, "genesis")
    script.wait(10)
    script.said.clear()
    return script


def lose_without_spinning(script, lost):
    """A Script's time stands still while Messages flow, so a spin would never end by itself."""
    start = script.now

    def lose(to, label):
        assert len(script.said) < 1000 * (1 + script.now - start), "rounds spin as fast as the network"
        return lost(to, label)

    script.lose = lose


def test_an_ill_formed_proposal_does_not_hide_its_proposers_next_one(four):
    stored = four.storage["dave"].rows
    (genesis,) = (
        CERTIFIED_RECORD.decode(row).signed for key, row in stored.items() if stored_rows.record_place(key)
    )
    dave = Voice("dave", FOUR, Random(0), lambda: stored)
    again = replace(genesis.record, height=1, previous=genesis.record.hash(), cards=(), key_hash=bytes(32))
    (send,) = dave.say(Bundle(1, Proposal(0, dave.signed(again, *genesis.posts)), ()))
    four.tell("router", n.Received("dave", send.message))
    assert four.texts("alice") == ["genesis"]
    four.send("dave", GROUP, "next")
    four.wait(30)
    assert four.texts("alice") == ["genesis", "next"]
    assert four.quiet


def test_queues_of_refused_posts_do_not_stall_a_group_with_a_silent_member(four):
    four.set_policy("bob", '[sign]\ndeny = ["agent:alice", "agent:carol"]')
    four.lose = lambda to, label: label.startswith("dave")
    queues = [four.ask(name, *[api.SendPost(GROUP, name, timeout=300)] * 12) for name in ("alice", "carol")]
    four.send("bob", GROUP, "mine")
    four.wait(30)
    assert "mine" in four.texts("carol")
    four.lose = lambda to, label: False
    four.wait(60)
    assert all(result.post_id for queue in queues for result in queue)


def test_rounds_that_split_every_time_do_not_spin(four):
    def from_the_other_half(to, label):
        return "PROPOSE" in label and label.startswith("bob" if to in ("alice", "carol") else "alice")

    lose_without_spinning(four, from_the_other_half)
    four.crash("router")
    for name in ("alice", "bob"):
        four.send(name, GROUP, name)
    four.start("router")
    four.wait(3)
    assert four.texts("carol") == ["genesis"]
    four.lose = lambda to, label: False
    four.wait(60)
    assert sorted(four.texts("carol")) == ["alice", "bob", "genesis"]


def test_a_refusal_that_its_author_cannot_hear_does_not_make_rounds_spin(four):
    for name in ("bob", "carol"):
        four.set_policy(name, '[sign]\ndeny_text = ["veto"]')
    lose_without_spinning(four, lambda to, label: to == "alice" and "REFUSE" in label and "NEXT" not in label)
    result = four.send("alice", GROUP, "veto", timeout=300)
    four.wait(3)
    four.lose = lambda to, label: False
    four.wait(60)
    assert result[0].reason == "refused"
    assert four.quiet
