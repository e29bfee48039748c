"""A tool is declared once, and `/tools`, MCP and the commands all follow from that."""

import sys
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import httpx2
import pytest
import trio

from attached import agents, until
from sharness import tools
from sharness.attach import http_server
from sharness.cli.options import call
from sharness.client.tool_calls import ToolError, call_over_mcp, call_tool
from sharness.errors import ClusterError
from sharness.tools import table
from sharness.tools.toolkit import Context, tool
from sharness_protocol.core import limits

DECLARATION = '''
from typing import Annotated

from msgspec import Struct

from sharness_protocol.endpoint import api

from .toolkit import Context, about, tool


class Count(Struct):
    agents: int


@tool("owner", read_only=True)
async def count_agents(context: Context, prefix: Annotated[str, about("The start of a name.")] = "") -> Count:
    """Count the registered agents."""
    return Count(len(await context.actor.call(api.SearchAgents(prefix))))
'''


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "new_tools.py").write_text(text)
        monkeypatch.setattr(tools, "__path__", [*tools.__path__, str(tmp_path)])
        monkeypatch.setattr(table, "TOOLS", table.declared())
        return import_module("sharness.tools.new_tools")

    yield write
    del sys.modules["sharness.tools.new_tools"]


def in_thread(function, *args, **kwargs):
    return trio.to_thread.run_sync(partial(function, *args, **kwargs))


def entry(agent):
    return SimpleNamespace(mcp_url=agent.mcp_url, owner_token=agent.tokens.owner)


def http(agent, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx2.AsyncClient(base_url=f"http://127.0.0.1:{agent.port}", headers=headers, trust_env=False)


async def test_one_declaration_reaches_commands_scripts_and_mcp(tmp_path, write_module):
    new = write_module(DECLARATION)
    async with agents(tmp_path, "alice", "bob") as (alice, _):
        assert await in_thread(call, entry(alice), new.count_agents) == new.Count(2)
        assert await in_thread(call, entry(alice), new.count_agents, "b") == new.Count(1)
        for way in call_tool, call_over_mcp:
            ask = partial(in_thread, way, alice.mcp_url)
            assert await ask(alice.tokens.owner, "count_agents", {"prefix": "a"}) == {"agents": 1}
            with pytest.raises(ToolError, match=r"call count_agents\(prefix\?\)"):
                await ask(alice.tokens.owner, "count_agents", {"prefix": 1})
            with pytest.raises(ToolError, match="no such tool"):
                await ask(alice.tokens.runtime, "count_agents", {})


def test_a_name_cannot_be_declared_twice(write_module):
    with pytest.raises(AssertionError, match="twice"):
        write_module(DECLARATION.replace("count_agents", "status"))


async def test_both_ways_give_the_same_results_and_failures(tmp_path):
    def outcome(way, *arguments):
        try:
            return way(alice.mcp_url, alice.tokens.owner, *arguments)
        except ToolError as error:
            return error.reason, error.message, error.details

    async with agents(tmp_path, "alice", "bob") as (alice, bob):
        await bob.tool("send_message", to="agent:alice", text="<hi>", data={"n": 1.0})
        await alice.tool("read_inbox", wait_seconds=20)
        for arguments in [
            ("read_inbox", {}),
            ("search_agents", {}),
            ("read_history", {"address": "agent:bob"}),
            ("send_message", {"to": "agent:bob", "text": ""}),
            ("absent", {}),
        ]:
            plain = await in_thread(outcome, call_tool, *arguments)
            assert plain == await in_thread(outcome, call_over_mcp, *arguments)


async def test_a_call_loads_no_mcp_unless_the_endpoint_lacks_the_route(tmp_path, monkeypatch):
    loaded = []
    monkeypatch.setattr(
        http_server, "import_module", lambda *name: loaded.append(name) or import_module(*name)
    )
    async with agents(tmp_path, "alice") as (alice,):
        card = await alice.tool("register")
        assert not loaded
        monkeypatch.setattr(http_server, "PREFIX", "/elsewhere/")
        assert await alice.tool("register") == card and loaded
        with pytest.raises(ToolError) as failed:  # the 404 comes while this is still being sent
            await alice.tool("inspect_proof", proof="x" * limits.MIB)
        assert failed.value.reason == "invalid_proof"


async def test_the_route_is_guarded_and_explains_bad_requests(tmp_path):
    async with agents(tmp_path, "alice") as (alice,), http(alice, alice.tokens.owner) as owner:
        assert (await owner.post("/tools/status")).json()["address"] == "agent:alice"
        for headers, status in [
            ({"Authorization": "Bearer wrong"}, 401),
            ({"Origin": "http://example.test"}, 403),
            ({"Host": "example.test"}, 403),
        ]:
            assert (await owner.post("/tools/status", headers=headers)).status_code == status
        for method, body, reason in [
            ("GET", b"", "invalid_request"),
            ("POST", b"[]", "invalid_request"),
            ("POST", b"{", "invalid_request"),
            ("POST", b'{"a": "\xff"}', "invalid_request"),
            ("POST", b'{"a":' + b"[" * 100_000, "invalid_request"),
            ("POST", b" " * (limits.ATTACH_FRAME_BYTES + 1), "too_large"),
        ]:
            answer = await owner.request(method, "/tools/status", content=body)
            assert (answer.status_code, answer.json()["reason"]) == (400, reason)


async def test_a_tool_that_breaks_or_is_abandoned_or_answers_oddly(tmp_path, monkeypatch):
    running = []

    @tool("owner")
    async def broken(context: Context) -> dict[str, int]:
        raise KeyError("private")

    @tool("owner")
    async def odd(context: Context) -> dict[str, int]:
        return {"count": "many"}

    @tool("owner")
    async def endless(context: Context) -> dict[str, int]:
        running.append(True)
        try:
            await trio.sleep_forever()
        finally:
            running.clear()

    monkeypatch.setattr(table, "TOOLS", {each.name: each for each in (broken, odd, endless)})
    async with agents(tmp_path, "alice") as (alice,), http(alice, alice.tokens.owner) as owner:
        with pytest.raises(ToolError) as failed:
            await alice.tool("broken")
        assert failed.value.reason == "internal" and "private" not in failed.value.message
        with pytest.raises(ClusterError, match="another release"):
            await in_thread(call, entry(alice), odd)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(owner.post, "/tools/endless")
            await until(lambda: running)
            nursery.cancel_scope.cancel()
        with trio.fail_after(limits.TOOL_DEADLINE / 2):
            await until(lambda: not running)
