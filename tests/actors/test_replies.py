"""Threads, replies and `if_last`, from the Python client and the tools."""

import pytest
import trio

import sharness
from owners import eventually, owners, words
from sharness.client.tool_calls import ToolError


async def test_replies_keep_their_thread_and_one_racer_wins(tmp_path):
    async with owners(tmp_path, "alice", "bob", "carol") as (alice, bob, carol):
        room = "group:alice,bob,carol"
        asked = await alice.as_agent("send_message", to=room, text="who?", thread=" Steel  Order")
        await alice.send(room, "who else?")
        got = {each: await anext(each.endpoint.messages()) for each in (bob, carol)}
        assert (got[bob].thread, got[bob].reply_to) == ("steel order", None)
        outcomes = {}

        async def race(member):
            outcomes[member] = await sharness.reply(member.endpoint, got[member], "me", if_last=True)

        async with trio.open_nursery() as nursery:
            for member in got:
                nursery.start_soon(race, member)
        winner, loser = sorted(got, key=lambda member: outcomes[member] is None)
        won = outcomes[winner]
        assert won and outcomes[loser] is None
        for member in got:  # as after a crash
            assert await sharness.reply(member.endpoint, got[member], "me", if_last=True) == outcomes[member]
            assert await sharness.reply(member.endpoint, got[member], "I", if_last=True) is None
        await eventually(lambda: posts(loser, room, "steel order", 2))
        with pytest.raises(sharness.SendError) as stale:
            await sharness.reply(loser.endpoint, got[loser], "late", 1, if_last=asked["post_id"])
        assert (stale.value.reason, stale.value.missed) == ("stale", [won.post_id])
        with pytest.raises(ToolError) as failed:
            await loser.as_agent("send_message", to=room, text="late", if_last=asked["post_id"])
        assert failed.value.details["missed"] == [won.post_id] and "missed" in failed.value.details["advice"]

        await sharness.reply(loser.endpoint, got[loser], "good", 2)
        await sharness.reply(loser.endpoint, got[loser], "who said", 3, reply_to=True)
        thread = await eventually(lambda: posts(alice, room, "STEEL ORDER", 4))
        assert [(words(each), each.get("reply_to"), each.get("if_last")) for each in thread] == [
            ("who?", None, None),
            ("me", None, asked["post_id"]),
            ("good", None, None),
            ("who said", asked["post_id"], None),
        ]
        found = await alice.tool("search_history", query="who", thread="steel order")
        assert list(map(words, found["posts"])) == ["who said", "who?"]


async def posts(member, address, thread, count):
    found = (await member.tool("read_history", address=address, thread=thread))["posts"]
    return len(found) >= count and found
