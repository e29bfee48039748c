"""MCP on standard input and output, for hosts that start their servers themselves.

This is a server of its own, not a pipe. Hosts list tools once and give up on a server that fails to
start, so the handshake and the list never need the endpoint. Each call finds the endpoint and its
token afresh, and every post gets a key before its first try, so that a retry cannot send it twice.
"""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import anyio
import mcp_types as types
import trio
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..client.tool_calls import ToolError, Unanswered, call_until
from ..errors import ENDPOINT_IS_DOWN, ClusterError
from ..policy_io.owner_files import read_policy
from ..state.manifest import Agent
from ..tools.table import TOOLS, AnyTool, offered, run_tool
from ..tools.toolkit import JsonObject
from .file_folder import FOLDER_TOOLS, FileFolder
from .mcp_batches import BatchedLines
from .mcp_server import INBOX, build_server


async def serve_stdio(
    name: str, find: Callable[[], Agent], policy: Path, *, structured: bool, files: Path | None = None
) -> None:
    """Serve the runtime tools until input ends. `find` raises `ClusterError` while nothing is running."""
    bridge, own = _Bridge(find, files), FOLDER_TOOLS if files else {}
    server = build_server(
        name,
        lambda: offered("runtime", _lent(policy)) | own,
        bridge.call,
        bridge.listen,
        structured=structured,
    )
    lines: Any = BatchedLines(anyio.wrap_file(sys.stdin.buffer), anyio.wrap_file(sys.stdout.buffer))
    async with stdio_server(lines, lines) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _lent(policy: Path) -> frozenset[str]:
    """From the file, since the list must not need the endpoint. The endpoint judges each call itself."""
    try:
        return read_policy(policy)[0].runtime.allow if policy.exists() else frozenset()
    except ClusterError as error:
        logging.getLogger("sharness").warning("no tool is lent until this is mended: %s", error)
        return frozenset()


class _Bridge:
    def __init__(self, find: Callable[[], Agent], files: Path | None) -> None:
        self._find = find
        self._folder: Any = files and FileFolder(files, find)

    async def call(self, tool: AnyTool, arguments: JsonObject) -> JsonObject:
        if tool.name in FOLDER_TOOLS:
            return await run_tool(self._folder, tool, arguments)
        parsed = tool.parse(arguments)
        key = {"key": parsed["key"] or os.urandom(16).hex()} if "key" in parsed else {}
        started, give_up_at, taken = trio.current_time(), float("inf"), False
        with trio.move_on_after(limits.TOOL_DEADLINE):
            while trio.current_time() < give_up_at:
                again: JsonObject = dict(key)
                if "wait_seconds" in parsed:
                    wait = min(parsed["wait_seconds"], limits.TOOL_WAIT)
                    again["wait_seconds"] = max(0, started + wait - trio.current_time())
                try:
                    with ExitStack() as hang_up:
                        return await trio.to_thread.run_sync(
                            self._once, hang_up, tool.name, arguments | again, abandon_on_cancel=True
                        )
                except (ClusterError, Unanswered) as error:
                    problem = str(error)
                    taken |= isinstance(error, Unanswered) and error.reason == "interrupted"
                except ToolError as error:
                    if error.reason == "interrupted":
                        problem, taken = error.message, True
                    elif taken and error.reason in ("unavailable", "overloaded"):
                        problem = error.message  # these say "nothing was done", which only holds for this try
                    else:
                        raise Failure(error.reason, error.message, **error.details) from None
                give_up_at = min(give_up_at, trio.current_time() + limits.BRIDGE_PATIENCE)
                await trio.sleep(limits.BRIDGE_RETRY_DELAY)
            # The detail goes to the host's log, since it names the folder that holds the keys.
            logging.getLogger("sharness").warning("%s failed: %s", tool.name, problem)
            if tool.read_only or not taken:
                raise Failure("unavailable", ENDPOINT_IS_DOWN)
        raise Failure("interrupted", "the endpoint did not answer, and may have taken the call", **key)

    def _once(self, hang_up: ExitStack, tool: str, arguments: JsonObject) -> JsonObject:
        agent = self._find()
        return call_until(hang_up, agent.mcp_url, agent.runtime_token, tool, arguments)

    async def listen(
        self, context: Any, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        bus = InMemorySubscriptionBus()
        async with trio.open_nursery() as nursery:
            if INBOX in (params.notifications.resource_subscriptions or ()):
                nursery.start_soon(self._watch, bus)
            result = await ListenHandler(bus)(context, params)
            nursery.cancel_scope.cancel()
        return result

    async def _watch(self, bus: InMemorySubscriptionBus) -> None:
        """Polling from a cursor, unlike a subscription of our own, misses nothing across a restart."""
        arguments: JsonObject = {"wait_seconds": limits.TOOL_WAIT, "limit": limits.INBOX_PAGE}
        while True:
            await trio.sleep(limits.BRIDGE_RETRY_DELAY)
            with suppress(Failure):
                page = await self.call(TOOLS["read_inbox"], arguments)
                if page["deliveries"]:
                    arguments["after"] = page["cursor"]
                    await bus.publish(ResourceUpdated(INBOX))
