"""Faults that the recovery campaign once found, each retold as a script."""

import pytest

from keepers import Keepers
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables


def test_a_genesis_that_it_alone_committed_is_signed_again_after_its_key_is_lost():
    pair = Keepers("alice", "bob")
    pair.lose = lambda recipient, label: recipient == "alice" and label.startswith("bob")
    sent = pair.send("alice", "agent:bob", "one", timeout=300)
    assert (pair.records("alice"), pair.records("bob")) == (0, 1)
    pair.crash("bob")
    pair.restart("router")
    pair.damage("bob", *(key for key in pair.backup("bob") if key.endswith(b"charter")))
    pair.lose = lambda recipient, label: False
    pair.wait(60)
    assert isinstance(sent[0], api.Sent) and pair.settles()


def test_a_record_is_delivered_that_takes_the_place_of_one_which_only_a_damaged_store_held():
    pair = Keepers("alice", "bob")
    pair.say("alice", "agent:bob", "one")
    pair.lose = lambda recipient, label: recipient == "alice" and label.startswith("bob")
    pair.send("alice", "agent:bob", "two", timeout=300)
    assert pair.marks("bob") == [("one", False), ("two", False)]
    pair.set_policy("bob", 'sign.deny_text = ["two"]')
    pair.crash("bob")
    pair.restart("router")
    pair.damage("bob", pair.keys("bob", tables.RECORDS)[1])
    pair.lose = lambda recipient, label: False
    pair.wait(60)
    pair.say("alice", "agent:bob", "three")
    assert [text for text, _ in pair.marks("bob")] == ["three"]


@pytest.mark.parametrize("crashes_again", [False, True])
def test_a_head_from_before_a_loss_does_not_pass_for_the_peers_answer(crashes_again):
    pair = Keepers("alice", "carol")
    pair.wait(10)
    backup = pair.backup("alice")
    pair.send("carol", "agent:alice", "one")
    pair.crash("carol")
    pair.wait(1.5)  # alice's head now waits at the Router
    pair.put_back("alice", backup, "restored")
    pair.wait(1)
    router = pair.nodes.pop("router")  # so that carol reads the bulletin first
    pair.start("carol")
    pair.wait(0.1)
    if crashes_again:
        pair.crash("carol")
        pair.start("carol")
    pair.nodes["router"] = router
    pair.tell("carol", n.LinkUp("router"))
    pair.tell("router", n.LinkUp("carol"))
    pair.wait(60)
    assert pair.texts("alice") == ["one"]
