"""What an endpoint writes, what it leaves unwritten, and when it has to read a conversation again."""

import pytest

from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from watched import Watched, data, outside


def written(script, name):
    writes = [each for each in script.stored.pop(name, []) if isinstance(each, n.Write)]
    return [key for write in writes for key in write.changes]


def loads(script, name):
    """How often a conversation's rows were scanned. Boot scans those of no conversation, under zeros."""
    starts = [each.start for each in script.stored.pop(name) if isinstance(each, n.Scan)]
    return sum(start.startswith(b"live/") and start != b"live/" + bytes(32) for start in starts)


def test_the_summary_for_outside_readers_counts_records_and_posts_with_content():
    script = Watched("alice", "bob")
    script.send("alice", "agent:bob", "?", operation={"kind": "all_gather", "deadline_seconds": 1})
    script.wait(10)
    script.crash("router")
    for text in "ab":
        script.wait(1)
        script.send("alice", "agent:bob", text)
    script.restart("alice")
    script.start("router")
    summary = outside(script.storage["bob"]).summary("agent:alice")
    assert (summary.members, summary.records, summary.posts) == (script.names, 3, 3)
    assert summary.last_sent_at == 1000 * script.now


def test_outside_readers_find_conversations_records_and_certified_posts(monkeypatch):
    script = Watched("alice", "bob", "carol")
    script.set_policy("bob", "sign.deny_text = 'veto'")
    *sent, refused = (script.send("alice", "agent:bob", text)[0] for text in ("0", "1", "2", "3", "veto"))
    script.send("carol", "agent:bob", "hello")
    store = outside(script.storage["bob"])
    assert [address for address, _ in store.summaries()] == ["agent:alice", "agent:carol"]
    assert [address for address, _ in store.summaries("agent:b")] == ["agent:carol"]
    id = store.summary("agent:alice").conversation
    monkeypatch.setattr(limits, "RECORD_BYTES", 1)  # so that each takes a scan of its own
    assert list(store.records(id, 1, 2)) == [store.record(id, 1), store.record(id, 2)]
    assert store.record(id, 4) is store.summary("agent:nobody") is None
    posts = sent[2].post_id, refused.details["post_id"], "0" * 40
    assert [store.height_of(id, post) for post in posts] == [2, None, None]


def test_an_ordinary_post_writes_nothing_that_it_does_not_change():
    script = Watched("alice", "bob")
    script.send("alice", "agent:bob", "genesis")
    script.settles()
    script.stored.clear()
    script.send("alice", "agent:bob", "hello")
    script.settles()
    for name in script.names:
        keys = written(script, name)
        assert not [
            key for key in keys if key.startswith((b"card/", b"key/", b"self", b"unfinished/", b"decision"))
        ]
        assert not [key for key in keys if key.endswith((b"charter", b"contracts", b"exchange", b"refusals"))]
        assert not [key for key in keys if b"screening/" in key]
        assert sum(key.startswith(b"busy/") for key in keys) == 2
        script.restart(name)
        script.ask(name, api.GetStatus(), api.ReadInbox())
        script.ask(name, api.ReadContracts("agent:bob" if name == "alice" else "agent:alice"))
        script.wait(limits.ACKNOWLEDGE_DELAY)
        assert script.quiet and written(script, name) == [b"life"]


def test_only_the_longest_idle_conversation_is_unloaded(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_CONVERSATIONS", 2)
    script = Watched("alice", "bob", "carol", "dave")
    counts = []
    for peer in "bob", "carol", "bob", "dave", "bob", "carol":
        script.send("alice", f"agent:{peer}", "hello")
        script.wait(10)
        script.ask("alice", api.ReadContracts(f"agent:{peer}"))
        counts.append(loads(script, "alice"))
    assert counts == [1, 1, 0, 1, 0, 1]


@pytest.mark.parametrize("idle", [0, 1])
def test_unloading_never_loses_work(monkeypatch, idle):
    monkeypatch.setattr(limits, "IDLE_CONVERSATIONS", idle)
    script, peers = Watched("alice", "bob", "carol", "dave"), ("bob", "carol", "dave")
    for peer in peers:
        script.send("alice", f"agent:{peer}", "hello")
        script.wait(10)
    script.set_policy("alice", "check = {file = 'c.py', gates = 'disclose', default = 'allow'}")
    script.crash("dave")
    results = script.ask(
        "alice", *(api.SendPost(f"agent:{peer}", data(1), timeout=300) for peer in peers * 2)
    )
    for _ in range(20):
        script.send("bob", "agent:alice", "meanwhile")
        script.wait(3)
    script.start("dave")
    assert script.settles() and all(isinstance(result, api.Sent) for result in results)


def test_a_restart_loads_only_the_conversations_that_have_work():
    script = Watched("alice", "bob", "carol")
    script.send("alice", "agent:bob", "finished")
    script.settles()
    script.crash("carol")
    script.send("alice", "agent:carol", "pending")
    script.stored.clear()
    script.restart("alice")
    assert loads(script, "alice") == 1


def test_a_first_send_that_is_blocked_stores_no_conversation():
    script = Watched("alice", "bob")
    script.set_policy("alice", "disclose.deny_text = 'secret'")
    assert script.send("alice", "agent:bob", "secret")[0].reason == "blocked"
    assert not [key for key in written(script, "alice") if key.startswith((b"live/", b"busy/"))]
