"""The owner's tools that a policy lends to the agent, and what they keep from it."""

import json

import httpx2
import pytest
import trio

import sharness
from owners import owners, words
from sharness.client.tool_calls import ToolError
from sharness.tools.table import TOOLS
from sharness_protocol.firewall.gates import LENDABLE
from sharness_protocol.firewall.policy import PolicyError, parse_policy

ALL = f"[runtime]\nallow = {json.dumps(LENDABLE)}\n"
WAITS = """import pathlib, time
def check(post):
    while not pathlib.Path(__file__).with_name("go").exists():
        time.sleep(0.01)
    return True
"""


def test_only_tools_that_read_can_be_lent():
    assert all(TOOLS[name].read_only for name in LENDABLE)
    assert parse_policy("[runtime]\nallow = ' Read-History'").runtime.allow == {"read_history"}
    for name in "release_held", "list_held", "export_proof", "read_histroy":
        with pytest.raises(PolicyError, match=r"line 2.*no tool that can be lent.*read_history"):
            parse_policy(f"[runtime]\nallow = ['{name}']")


async def listed(owner):
    headers = {"Authorization": f"Bearer {owner.entry.runtime_token}", "Accept": "application/json"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as client:
        answer = await client.post(
            owner.entry.mcp_url, json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        )
    return {tool["name"] for tool in answer.json()["result"]["tools"]}


async def all_that_it_sees(bob):
    return json.dumps(
        [
            await bob.as_agent("read_history", address="agent:alice", events=True),
            await bob.as_agent("read_history", address="agent:alice", latest=True),
            await bob.as_agent("search_history", query="order", limit=1),
            await bob.as_agent("search_history", query="poison"),
            await bob.as_agent("search_conversations"),
            await bob.as_agent("recent_conversations"),
        ]
    )


async def test_what_is_held_or_dropped_changes_nothing_that_the_agent_sees(tmp_path):
    async with owners(tmp_path, "bob", "alice", "eve") as (bob, alice, eve):
        first = await alice.send("agent:bob", "an order")
        for tool, arguments in (
            ("search_agents", {}),
            ("read_piece", {"id": first.post_id, "address": "agent:alice"}),
        ):
            with pytest.raises(ToolError, match=r"no such tool|if you have read_history"):
                await bob.as_agent(tool, **arguments)
        before = await listed(bob)
        await bob.set_policy(ALL + "[process]\ndeny_text = ['poison']")
        assert await listed(bob) - before == set(LENDABLE)
        assert len((await bob.as_agent("search_agents"))["agents"]) == 3
        seen = await all_that_it_sees(bob)
        assert "an order" in seen

        kept = await alice.send("agent:bob", "poison order")
        await alice.send("agent:bob", "more poison")
        await eve.send("agent:bob", "poison order")
        await bob.sorted_out(4)
        assert await all_that_it_sees(bob) == seen
        with pytest.raises(ToolError, match="no post"):
            await bob.as_agent("read_piece", id=kept.post_id, address="agent:alice")
        assert len((await bob.tool("search_history", query="poison"))["posts"]) == 3

        ids = {words(each["delivery"]): each["held_id"] for each in (await bob.held())[::-1]}
        await bob.tool("drop_held", held_ids=[ids["poison order"]])
        assert await all_that_it_sees(bob) == seen
        await bob.tool("release_held", held_ids=[ids["more poison"]])
        await bob.send("agent:alice", "my own poison")
        found = await bob.as_agent("search_history", query="poison")
        assert list(map(words, found["posts"])) == ["my own poison", "more poison"]

        await bob.send("agent:alice", "price?", operation={"kind": "gather", "deadline_seconds": 60})
        async for request in alice.endpoint.messages():
            if request.kind == "request":
                await sharness.answer(alice.endpoint, request, "poison answer")
                break
        assert "poison answer" not in await all_that_it_sees(bob)


async def test_a_post_is_hidden_until_the_owners_check_has_read_it(tmp_path):
    async with owners(tmp_path, "bob", "alice") as (bob, alice):
        await bob.set_policy(
            ALL + "[check]\nfile = 'check.py'\ndefault = 'deny'\ndeadline_seconds = 20", WAITS
        )
        await alice.send("agent:bob", "hello")
        while not (await bob.tool("read_history", address="agent:alice"))["posts"]:
            await trio.sleep(0.02)
        assert (await bob.as_agent("read_history", address="agent:alice"))["posts"] == []
        bob.policy.with_name("go").touch()
        await bob.sorted_out(1)
        assert len((await bob.as_agent("read_history", address="agent:alice"))["posts"]) == 1
