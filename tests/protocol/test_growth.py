"""Finished work leaves nothing in a Node's memory, and work that arrives together shares its reads."""

import gc
from collections import deque

from sharness_protocol.communication.feed import Append, Follow, MemoryFeed, Trim
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from watched import TRIO, Watched, data

CONTAINERS = dict, list, set, deque


def entries(node):
    """How many items all the containers in a Node hold."""
    seen, pending, total = set(), [node], 0
    while pending:
        value = pending.pop()
        ours = type(value).__module__.startswith("sharness_protocol")
        if id(value) not in seen and (ours or isinstance(value, (*CONTAINERS, tuple))):
            seen.add(id(value))
            total += len(value) if isinstance(value, CONTAINERS) else 0
            pending += (
                [*vars(value).values()] if ours and hasattr(value, "__dict__") else gc.get_referents(value)
            )
    return total


def a_days_work(script, day):
    script.send("alice", "agent:bob", "hello", key=f"key {day}")
    script.send("alice", f"agent:nobody{day}", "hello", key=f"unused {day}")
    script.send("alice", "agent:bob", f"veto {day}")
    script.send("alice", "agent:bob", "hold")
    script.ask("bob", api.ReleaseOrDrop(False), api.SearchAgents())
    for kind, to, sealed in ("gather", "agent:alice", False), ("all_gather", TRIO, True):
        operation = {"kind": kind, "deadline_seconds": 5, "sealed": sealed}
        script.send(
            "bob", to, data(1), answers=script.send("alice", TRIO, "?", operation=operation)[0].post_id
        )
    script.crash("router")
    script.send("alice", "agent:bob", "pending", timeout=1)
    script.wait(2)
    script.start("router")
    assert script.settles()


def test_an_endpoint_holds_no_more_after_three_days_than_after_one():
    script = Watched("alice", "bob", "carol")
    script.set_policy("bob", "sign.deny_text = 'veto'\nprocess.deny_text = 'hold'")
    script.set_policy("alice", "check = {file = 'c.py', deadline_seconds = 0.1, default = 'allow'}")
    sizes = []
    for day in range(3):
        a_days_work(script, day)
        sizes.append({name: entries(script.nodes[name]) for name in (*script.names, "registry")})
    assert sizes[0] == sizes[2] and sizes[0]["alice"] > 10


def test_conversations_that_are_unloaded_leave_nothing(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_CONVERSATIONS", 0)
    script = Watched("alice", "bob", "carol")
    assert script.settles()
    before = entries(script.nodes["alice"])
    for peer in "bob", "carol":
        script.send("alice", f"agent:{peer}", "hello")
        script.send(peer, "agent:alice", "hello")
    assert script.settles() and entries(script.nodes["alice"]) == before


def test_a_hundred_sends_at_once_take_no_more_storage_requests_than_one():
    script, counts = Watched("alice", "bob"), []
    for number in 1, 1, 100:
        script.stored.clear()
        script.ask(
            "alice", *(api.SendPost("agent:bob", "hello", f"{len(counts)} {key}") for key in range(number))
        )
        assert script.settles()
        counts.append(
            [sum(isinstance(each, kind) for each in script.stored["alice"]) for kind in (n.Read, n.Write)]
        )
    assert counts[1] == counts[2]


def test_a_feed_that_is_always_full_does_not_grow_and_forgets_its_senders_when_it_is_read(monkeypatch):
    monkeypatch.setattr(limits, "TOTAL_BACKLOG_BYTES", 30_000)
    feed, sizes = MemoryFeed(b"life"), []
    feed.run(Follow(b"ann", 1, b"", 0), 0)
    empty = entries(feed)
    for id in range(600):
        feed.run(Append(b"%d" % (id % 3), b"%d" % id, (b"ann",), bytes(3000 + id * 7 % 999)), 0)
        sizes.append(entries(feed))
    feed.run(Trim(b"ann", 600), 0)
    assert max(sizes) < 2 * sizes[20] and entries(feed) < empty + 10
