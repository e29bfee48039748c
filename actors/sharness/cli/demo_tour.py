"""What `sharness demo` shows. Every line reports something that has just happened."""

import hashlib
import json
import logging
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import trio
from rich.console import Console
from rich.text import Text

from ..client import HarnessEndpoint
from ..client.tool_calls import call_over_mcp
from ..cluster.local import Cluster, launch_cluster
from ..cluster.processes import spawn
from ..errors import ClusterError
from ..state.folders import StateFolder
from ..state.manifest import Health
from ..terminal import printable

_COLOURS = {"alice": "cyan", "bob": "green", "carol": "magenta", "dave": "yellow"}
_ON_WEBSOCKET = ("alice", "carol")
_GROUP = "group:" + ",".join(_COLOURS)
_PATIENCE = 120
_POLL = 0.05


async def tour() -> None:
    logging.getLogger("sharness").setLevel(logging.ERROR)  # the tour tells of its own kills
    console = Console(highlight=False, markup=False, soft_wrap=True)
    console.print("1. Start a Registry, a Router and four endpoints, each in its own process", style="bold")
    with TemporaryDirectory(prefix="sharness-demo-") as folder:
        async with launch_cluster(StateFolder.find(folder), _COLOURS, spawn) as cluster:
            with trio.move_on_after(_PATIENCE) as waited:
                async with AsyncExitStack() as stack:
                    sockets = {n: await stack.enter_async_context(cluster.connect(n)) for n in _ON_WEBSOCKET}
                    await _Tour(console, cluster, sockets).run()
            if waited.cancelled_caught:
                raise ClusterError(f"the demo did not finish in {_PATIENCE} s: check the machine's load")
    console.print("\nTo run your own: sharness up alice bob")


class _Tour:
    def __init__(self, console: Console, cluster: Cluster, sockets: dict[str, HarnessEndpoint]) -> None:
        self._console, self._cluster, self._sockets = console, cluster, sockets
        self._group_posts: set[str] = set()

    async def run(self) -> None:
        cluster = self._cluster
        self._line("registry", f"pid {cluster.registry.pid}", "issues each name's identity card")
        self._line("router", f"pid {cluster.router.pid}", "orders messages that it cannot read")
        for name, agent in cluster.agents.items():
            self._line(name, f"pid {agent.pid}", agent.ws_url if name in self._sockets else agent.mcp_url)

        self._step("2. Talk directly. A send returns once the post is signed and stored by both")
        await self._say("alice", "Can you review the launch plan?", "agent:bob")
        await self._hear("bob")
        await self._say("bob", "Yes. Let's bring in the others.", "agent:alice")
        await self._hear("alice")

        self._step("3. Talk as a group, all at once")
        await self._say("alice", "Which day shall we launch?")
        await self._together(bob="Tuesday.", carol="Tuesday or Friday.", dave="Any day but Friday.")

        self._step("4. Kill dave's endpoint. Three of four are a quorum, so the rest go on")
        await self._kill("dave", cluster.agents["dave"])
        await self._say("carol", "Tuesday it is.")
        await self._say("bob", "I'll book the room.")
        await self._recovery("dave", cluster.agents["dave"])

        self._step("5. Kill the Router. Posts wait in their authors' outboxes until it is back")
        await self._kill("router", cluster.router)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._recovery, "router", cluster.router)
            await self._together(alice="I'll write the announcement.", dave="Caught up. Tuesday suits me.")

        self._step("6. Compare each member's own copy of the group's history")
        await self._compare()

    async def _say(self, name: str, text: str, to: str = _GROUP) -> None:
        if name not in self._sockets:
            await self._tool(name, "status")  # an endpoint loads MCP at its first call: leave that untimed
        began = trio.current_time()
        if name in self._sockets:
            post_id = (await self._sockets[name].send(to, text, timeout=_PATIENCE)).post_id
        else:
            post_id = (await self._tool(name, "send_message", to=to, text=text))["post_id"]
        if to == _GROUP:
            self._group_posts.add(post_id)
        took = f"certified in {1000 * (trio.current_time() - began):.0f} ms"
        self._line(name, f"to {'all' if to == _GROUP else to}: {text}", f"{self._way(name)}, {took}")

    async def _together(self, **texts: str) -> None:
        async with trio.open_nursery() as nursery:
            for name, text in texts.items():
                nursery.start_soon(self._say, name, text)

    async def _hear(self, name: str) -> None:
        if name in self._sockets:
            async for delivery in self._sockets[name].messages():
                sender, text = delivery.sender, delivery.text
                await delivery.ack()
                break
        else:
            (read,) = (await self._tool(name, "read_inbox", wait_seconds=20))["deliveries"]
            sender, text = read["sender"], read["content"][0]["text"]
            await self._tool(name, "acknowledge", delivery_ids=[read["delivery_id"]])
        self._line(name, f"from {sender}: {text}", f"{self._way(name)}, acknowledged")

    async def _kill(self, name: str, actor: Health) -> None:
        assert actor.pid is not None
        os.kill(actor.pid, signal.SIGKILL)
        self._line(name, f"SIGKILL to pid {actor.pid}", style="red")
        await _until(lambda: actor.state != "running" or actor.restarts > 0)

    async def _recovery(self, name: str, actor: Health) -> None:
        await _until(lambda: actor.state == "running")
        self._line(name, f"is back, as pid {actor.pid}", "restarted by its supervisor")

    async def _compare(self) -> None:
        histories = []
        for name in _COLOURS:
            posts: list[dict[str, Any]] = []
            while not self._group_posts <= {post["post_id"] for post in posts}:
                await trio.sleep(_POLL)
                posts = (await self._tool(name, "read_history", address=_GROUP))["posts"]
            digest = hashlib.sha256(json.dumps(posts, sort_keys=True).encode()).hexdigest()
            self._line(name, f"{len(posts)} posts", f"SHA-256 {digest[:32]}")
            histories.append(posts)
        if any(each != histories[0] or len(each) != len(self._group_posts) for each in histories):
            raise ClusterError("the members' histories differ: this is a bug in sharness, please report it")
        self._console.print(
            f"\nAll four members hold the same {len(posts)} posts, in one order: none lost, none doubled.",
            style="bold green",
        )

    async def _tool(self, name: str, tool: str, **arguments: object) -> dict[str, Any]:
        agent = self._cluster.agents[name]
        call = partial(call_over_mcp, agent.mcp_url, agent.owner_token, tool, arguments)
        return await trio.to_thread.run_sync(call, abandon_on_cancel=True)

    def _way(self, name: str) -> str:
        return "websocket" if name in self._sockets else "MCP"

    def _step(self, title: str) -> None:
        self._console.print(f"\n{title}", style="bold")

    def _line(self, name: str, text: str, note: str = "", style: str = "") -> None:
        who = f"   {name:<9}", _COLOURS.get(name, "blue")
        self._console.print(Text.assemble(who, (printable(text), style), (note and f"  ({note})", "dim")))


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await trio.sleep(_POLL / 10)
