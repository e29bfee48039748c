"""Tool calls as models and their hosts really make them."""

import json
import re
import subprocess
import sys
from functools import partial

import httpx2
import pytest

from attached import agents, rpc
from sharness.client.tool_calls import ToolError
from sharness.tools.guidance import explained
from sharness.tools.table import TOOLS
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

HELLO = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "", "version": ""}}
READY = {"jsonrpc": "2.0", "method": "notifications/initialized"}
SAMPLES = {"string": "x", "array": ["x"], "object": {}, "integer": 1, "number": 1, "boolean": True}


def http(agent):
    headers = {"Authorization": f"Bearer {agent.tokens.runtime}"}
    return httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60)


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_every_argument_has_one_type_and_a_filler_leaves_it_out(tool):
    fields, required = tool.schema["properties"], tool.schema["required"]
    assert all(field["type"] in SAMPLES for field in fields.values())
    needed = {name: SAMPLES[fields[name]["type"]] for name in required}
    for filler in None, "":
        assert tool.parse(dict.fromkeys(fields, filler) | needed) == tool.parse(needed)


def test_null_spelt_out_is_a_filler_except_where_it_could_be_text():
    assert TOOLS["read_inbox"].parse({"limit": "null", "wait_seconds": " "}) == TOOLS["read_inbox"].parse({})
    post = TOOLS["send_message"].parse({"to": "agent:bob", "text": "null", "data": "null"})
    assert (post["text"], post["data"]) == ("null", None)
    with pytest.raises(Failure, match="unknown field"):
        TOOLS["read_inbox"].parse({"wait": ""})


async def test_fillers_add_nothing_to_a_post_and_null_can_be_an_answer(tmp_path):
    async with agents(tmp_path, "alice", "bob") as (alice, bob):

        async def take(agent):
            [delivery] = (await agent.tool("read_inbox", wait_seconds=20, limit="", after=""))["deliveries"]
            await agent.tool("acknowledge", delivery_ids=delivery["delivery_id"])
            return delivery

        await alice.tool("send_message", to="agent:bob", text="hi", data="", key="")
        assert (await take(bob))["content"] == [{"type": "text", "text": "hi"}]
        for types, given, meant in [
            (["string", "null"], None, None),
            (["string", "null"], "null", None),
            (["string", "null"], '"null"', "null"),
            (["string", "null"], "", ""),
            ("string", "null", "null"),
        ]:
            fillers = {"deadline_seconds": "", "sealed": "", "include_self": ""}
            await alice.tool("ask_group", to="agent:bob", text="?", schema={"type": types}, **fillers)
            id = (await take(bob))["operation_id"]
            await bob.tool("answer_request", operation_id=id, value=given, to="agent:alice")
            assert (await take(alice))["outcomes"]["agent:bob"] == {"status": "answered", "value": meant}


@pytest.mark.parametrize(("kind", "given"), [("number", "42"), ("string", "null")])
async def test_an_answer_can_be_repeated_with_its_key(tmp_path, kind, given):
    async with agents(tmp_path, "alice", "bob") as (alice, bob):
        await alice.tool("ask_group", to="agent:bob", text="?", schema={"type": kind})
        [request] = (await bob.tool("read_inbox", wait_seconds=20))["deliveries"]
        answer = partial(bob.tool, "answer_request", operation_id=request["operation_id"], key="k")
        assert await answer(value=given) == await answer(value=given)
        with pytest.raises(ToolError, match="key was already used"):
            await answer(value="43")


@pytest.mark.parametrize(
    ("details", "advice"),
    [
        ({}, "Do not send it again.*can be reached"),
        ({"cause": "something newer"}, "Do not send it again.*can be reached"),
        ({"cause": "members"}, "Do not send it again.*can be reached.*sharness trust"),
        ({"cause": "router"}, "Do not send it again.*is connected"),
        ({"cause": "owner"}, "Do not send it again.*approves"),
        ({"cause": "file"}, "Call again later"),
        ({"cause": "recovery"}, "Call again later"),
    ],
)
def test_the_advice_on_what_is_pending_fits_its_cause(details, advice):
    assert re.match(advice, explained(Failure("pending", "", **details))["advice"])


def outcomes(answers):
    return sorted((str(each["id"]), each.get("error", {}).get("code", 0)) for each in answers)


MIXED = [rpc(1, "ping"), READY, rpc("a", "tools/list"), rpc(2, "absent"), 7, rpc(1, "ping")]
MIXED_OUTCOMES = [("1", 0), ("2", -32601), ("None", -32600), ("None", -32600), ("a", 0)]
TOO_MANY = [rpc(id, "ping") for id in range(limits.MCP_BATCH_MESSAGES + 1)]


async def test_batches_over_http(tmp_path):
    async with agents(tmp_path, "alice") as (alice,), http(alice) as client:
        assert outcomes((await client.post(alice.mcp_url, json=MIXED)).json()) == MIXED_OUTCOMES
        [read] = (await client.post(alice.mcp_url, json=[rpc(1, "tools/call", name="read_inbox")])).json()
        assert json.loads(read["result"]["content"][0]["text"])["self"] == "agent:alice"
        quiet = await client.post(alice.mcp_url, json=[READY])
        assert (quiet.status_code, quiet.content) == (202, b"")
        for batch in [], TOO_MANY:
            refused = await client.post(alice.mcp_url, json=batch)
            assert refused.status_code == 400 and "1 to" in refused.json()["error"]["message"]
        later = await client.post(alice.mcp_url, json=MIXED, headers={"MCP-Protocol-Version": "2025-06-18"})
        assert later.status_code == 400


def test_batches_on_standard_input(tmp_path):
    command = [sys.executable, "-m", "sharness", "mcp-stdio", "alice", "--dir", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def exchange(*lines):
            print(*map(json.dumps, lines), sep="\n", file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        assert exchange(rpc(0, "initialize", **HELLO))["result"]["protocolVersion"] == "2025-03-26"
        assert outcomes(exchange([READY], MIXED)) == MIXED_OUTCOMES
        assert exchange(TOO_MANY)["error"]["code"] == -32600
        assert exchange(rpc(6, "tools/call", name="status"))["error"]["code"] == -32602
        waiting = [rpc(3, "tools/call", name="read_inbox"), rpc(4, "ping")]
        assert exchange(waiting, rpc(5, "ping"))["id"] == 5
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 3}}
        assert outcomes(exchange(cancel)) == [("4", 0)]
    assert server.returncode == 0
