"""Real endpoints that are away or on a slow link, and the outbox in which posts wait for them."""

import json

import pytest
import trio

from hub import Service, joined, metrics
from real import PATIENCE, Running, ok, refusal, texts, until
from sharness import SendError
from sharness_protocol.core import limits
from slow_link import SlowLink


@pytest.fixture
def hub(tmp_path):
    """The Router. Its `dir` is where invitations are made."""
    with Service("registry", tmp_path / "hub"), Service("router", tmp_path / "hub", "--metrics") as router:
        router.dir = tmp_path / "hub"
        yield router


def awake(home):
    return Running(home, program="sharnessd")


def enrolled(hub, name):
    """The state folder of an agent that has joined, and is not running."""
    with joined(hub.dir, home := hub.dir.parent / name, [name]):
        return home


def outbox(running, name):
    return running.tool(name, "read_outbox", limit=500)["posts"]


def queue(running, name, to, words):
    async def send():
        async with running.connect(name) as endpoint:
            for word in words:
                with pytest.raises(SendError, match="still waiting"):
                    await endpoint.send(to, word, timeout=0)

    trio.run(send)


def test_two_endpoints_that_are_never_up_together_exchange_100_posts_each(hub):
    homes = {name: enrolled(hub, name) for name in ("ann", "ben")}
    words = {name: [f"{name} {number}" for number in range(100)] for name in homes}

    def turn(name, other, *, write, read):
        with awake(homes[name]) as running:
            if read:
                until(lambda: running.tool(name, "status")["pending_deliveries"] == 100, f"{name}'s inbox")
                inbox = running.tool(name, "read_inbox", limit=500)["deliveries"]
                assert texts(inbox) == words[other]
            if write:
                queue(running, name, f"agent:{other}", words[name])
                until(
                    lambda: not any(post["can_cancel"] for post in outbox(running, name)), "the posts to go"
                )
            until_router_is_quiet(hub)
            return running.history(name, f"agent:{other}"), outbox(running, name)

    assert texts(turn("ann", "ben", write=True, read=False)[1]) == words["ann"]
    turn("ben", "ann", write=True, read=True)
    anns = turn("ann", "ben", write=False, read=True)
    with awake(homes["ben"]) as running:
        until(lambda: not outbox(running, "ben"), "the last certificates")
        assert anns == (running.history("ben", "agent:ann"), [])
    assert texts(anns[0]) == words["ann"] + words["ben"]


def until_router_is_quiet(hub):
    """Wait until it has taken nothing between several looks, so that no message is still on its way."""
    counts = []

    def quiet():
        counts.append(metrics(hub)["sharness_routed_bytes_count", "router"])
        return len(counts) > 10 and counts[-10] == counts[-1]

    until(quiet, "the Router to go quiet")


def test_a_large_post_crosses_a_slow_link_once(hub, tmp_path):
    text = "x" * 250_000
    with (
        SlowLink(hub.url, download=40 * limits.KIB) as link,
        joined(hub.dir, tmp_path / "near", ["ann"]) as near,
        joined(hub.dir, tmp_path / "far", ["ben"], "--router-url", link.url) as far,
    ):
        ok(near.run("send", "agent:ben", "-", "--timeout", PATIENCE - 5, input=text))
        ok(near.run("send", "agent:ben", "behind any second copy"))
        assert texts(until(lambda: far.history("ben", "agent:ann")))[0] == text
        assert len(text) < link.carried["download"] < 1.1 * len(text)


def test_the_owner_lists_unsent_posts_and_cancels_one_that_has_not_left(hub, tmp_path):
    enrolled(hub, "ben")
    with joined(hub.dir, tmp_path / "ann", ["ann"]) as ann:
        assert "no unsent posts" in ok(ann.run("outbox"))
        gone = ann.json("send", "agent:ben", "gone", "--no-wait")
        assert gone["pending"]
        until(lambda: not outbox(ann, "ann")[0]["can_cancel"], "the post to leave")
        hub.stop()
        until(lambda: not ann.tool("ann", "status")["router_connected"])
        regretted = ann.json("send", "agent:ben", "regretted", "--no-wait", "--key", "k")["post_id"]

        first, second = ann.json("outbox", "--address", "agent:ben")["posts"]
        assert (first["post_id"], first["waiting_for"]) == (gone["post_id"], ["agent:ben"])
        assert (second["post_id"], second["can_cancel"]) == (regretted, True)
        page = ann.tool("ann", "read_outbox", limit=1)
        assert ann.tool("ann", "read_outbox", cursor=page["cursor"]) == {"posts": [second], "cursor": None}

        assert "may be certified" in refusal(ann.run("outbox", "cancel", gone["post_id"]))
        assert ann.json("outbox", "cancel", regretted) == {"cancelled": regretted}
        assert "is in the outbox" in refusal(ann.run("outbox", "cancel", regretted))
        again = ann.run("send", "agent:ben", "regretted", "--no-wait", "--key", "k", "--json")
        assert refusal(again) and json.loads(again.stdout)["error"]["reason"] == "cancelled"
        listed = ok(ann.run("outbox"))
        assert "too late to cancel" in listed and "    gone" in listed and "regretted" not in listed
