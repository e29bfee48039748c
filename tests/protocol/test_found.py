"""Faults that campaigns once found, each retold as a script, so that it outlives changes to the protocol."""

from random import Random

import pytest
from msgspec.structs import replace

from script import Script
from sharness_protocol.communication.messages import Bundle, Head, Proposal
from sharness_protocol.communication.records import CERTIFIED_RECORD
from sharness_protocol.communication.router_wire import TO_ROUTER, Delivery
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_protocol.identity.addresses import format_address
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


@pytest.mark.parametrize("size", [4, 12, 32])
def test_answers_to_nudges_leave_room_on_the_slowest_link(size):
    names = [f"m{number:02}" for number in range(size)]
    group, script = "group:" + ",".join(names), Script(*names)
    script.send("m00", group, "genesis")
    script.wait(10)
    script.lose = lambda to, label: "DURABLE" in label  # so that each has something to repeat
    script.send("m00", group, "stuck")
    voice = Voice("m00", tuple(names), Random(0), lambda: script.storage["m00"].rows)
    script.said.clear()
    seconds = 9
    for _ in range(4 * seconds):  # as they come out of a full queue
        (nudge,) = voice.say(Bundle(1, None, (), nudge=True))
        script.tell("router", n.Received("m00", nudge.message))
        script.wait(0.25)
    repeats = [label for label in script.said if "DURABLE" in label]
    assert len(repeats) >= 3 * (size - 1)
    assert len(repeats) * len(nudge.message) < 0.75 * seconds * limits.SLOWEST_LINK_BYTES_PER_SECOND


def test_one_repeat_serves_many_members_that_catch_up_together():
    names = tuple(f"m{number:02}" for number in range(16))
    group, script = "group:" + ",".join(names), Script(*names)
    script.lose = lambda to, label: to == "m00" and ("head" in label or "h1" in label)
    script.send("m00", group, "genesis")
    script.lose = lambda to, label: to == "m00" or label.startswith("m00")
    script.send("m00", group, "unheard")
    script.wait(20)
    script.said.clear()
    for name in names[1:]:
        (head,) = Voice(name, names, Random(0), lambda name=name: script.storage[name].rows).say(
            Head(1, False)
        )
        script.tell("m00", n.Received("router", encode(Delivery(0, TO_ROUTER.decode(head.message).message))))
    assert script.said.count("m00: h1 PROPOSE r0") == 1
    script.wait(1)  # the rest get theirs once the pause is over
    assert script.said.count("m00: h1 PROPOSE r0") == 2


@pytest.mark.parametrize("names", [FOUR[1:3], FOUR[:3], FOUR])
def test_refused_posts_do_not_each_wait_for_a_rival_that_has_no_more(names):
    script = Script(*names)
    script.send("bob", format_address(names, "bob"), "genesis")
    for name in names:
        script.set_policy(name, f"[sign]\ndeny = {[f'agent:{one}' for one in FOUR[1:3] if one != name]}")
    script.send("bob", format_address(names, "bob"), "refused")
    script.wait(10)
    results = script.ask("carol", *[api.SendPost(format_address(names, "carol"), "no", timeout=300)] * 30)
    script.wait(15)
    assert [result and result.reason for result in results] == ["refused"] * 30


def test_three_authors_that_each_hear_only_the_next_do_not_spin():
    names = FOUR[:3]
    script = Script(*names)
    script.send("alice", format_address(names, "alice"), "genesis")
    script.wait(10)
    hears = {"alice": "bob", "bob": "carol", "carol": "alice"}
    script.lose = lambda to, label: True
    results = []
    for name in names:
        script.set_policy(name, f'[sign]\ndeny = ["agent:{hears[name]}"]')
        results.append(script.send(name, format_address(names, name), name, timeout=300))
    lose_without_spinning(script, lambda to, label: not label.startswith((to, hears[to])))
    script.wait(20)
    proposals = [label for label in script.said if label.startswith("alice") and "PROPOSE" in label]
    assert len(proposals) < limits.PROMPT_ROUNDS + 20 * limits.PROMPT_ROUNDS_PER_SECOND
    script.lose = lambda to, label: False
    script.wait(100)
    assert [result.reason for (result,) in results] == ["refused"] * 3
