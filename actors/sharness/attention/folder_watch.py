"""Follows every agent in a state folder from outside, as its owner. `watch` and the console share this."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import trio

from sharness_protocol.core import limits

from ..client.tool_calls import ToolError, Unanswered, call_tool
from ..errors import ClusterError, EndpointError
from ..state.folders import StateFolder
from ..state.manifest import Agent, Manifest, read_manifest
from .owner_notices import Notice, problem

_SILENT = "it has stopped, or is too busy to answer"


class Standing(msgspec.Struct, frozen=True):
    """How one agent stands."""

    notices: list[Notice]
    cursor: str = ""
    """It changes with anything that the owner can see. Empty while the endpoint does not answer."""


class FolderWatch:
    def __init__(self, folder: StateFolder, only: str | None = None) -> None:
        self.folder, self._only = folder, only
        self.manifest: Manifest | None = None
        self.trouble = ""
        """Why there is no manifest."""
        self.standings: dict[str, Standing] = {}
        self.changed = trio.Event()
        """Set, and replaced, when any of the above changes. Take it before reading."""
        self._threads = trio.CapacityLimiter(math.inf)  # each agent keeps one waiting

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Reports once it has looked at each agent. It outlasts restarts, and finds added agents."""
        async with trio.open_nursery() as nursery:
            await self._look_around(nursery)
            task_status.started()
            while True:
                await trio.sleep(limits.WATCH_POLL)
                await self._look_around(nursery)

    def agent(self, name: str) -> Agent:
        """Raises `ToolError` unless its endpoint is running."""
        agent = self.manifest.agents.get(name) if self.manifest else None
        if agent is None:
            raise ToolError("unavailable", self.trouble or f"{name} is not running here: restart the cluster")
        if agent.state != "running":
            fix = ": restart the cluster" if agent.state == "failed" else ""
            raise ToolError("unavailable", f"{name}'s endpoint is {agent.state} ({agent.error}){fix}")
        return agent

    async def call(self, name: str, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        agent = self.agent(name)
        call = agent.mcp_url, agent.owner_token, tool, arguments
        return await trio.to_thread.run_sync(call_tool, *call, abandon_on_cancel=True, limiter=self._threads)

    async def _look_around(self, nursery: trio.Nursery) -> None:
        before = self.manifest, self.trouble
        try:
            self.manifest, self.trouble = read_manifest(self.folder), ""
            names = list(self.manifest.agents)
        except ClusterError as error:
            self.manifest, self.trouble = None, str(error)
            names = list(self.standings or self.folder.agents())
        if (self.manifest, self.trouble) != before:
            self._announce()
        async with trio.open_nursery() as starting:
            for name in names:
                if name not in self.standings and self._only in (None, name):
                    starting.start_soon(nursery.start, self._follow, name)

    async def _follow(self, name: str, *, task_status: trio.TaskStatus[None]) -> None:
        self.standings[name] = Standing([problem("endpoint", "it has not answered yet")])
        with trio.move_on_after(limits.HEALTH_TIMEOUT):  # one that is stuck must not keep the others waiting
            await self._look_at(name)
        self._announce()
        task_status.started()
        while True:
            await trio.sleep(limits.CHANGE_GATHER if self.standings[name].cursor else limits.WATCH_POLL)
            await self._look_at(name)

    async def _look_at(self, name: str) -> None:
        waiting = {"cursor": self.standings[name].cursor, "wait_seconds": limits.WATCH_WAIT}
        standing = Standing([problem("endpoint", _SILENT)])
        try:
            with trio.move_on_after(2 * limits.WATCH_WAIT):
                standing = msgspec.convert(await self.call(name, "read_notices", waiting), Standing)
        except (EndpointError, ClusterError) as error:
            standing = Standing([problem("endpoint", _why_silent(error))])
        if standing != self.standings[name]:
            self.standings[name] = standing
            self._announce()

    def _announce(self) -> None:
        self.changed.set()
        self.changed = trio.Event()


def _why_silent(error: EndpointError | ClusterError) -> str:
    if isinstance(error, Unanswered) and error.reason in ("unavailable", "interrupted"):
        return _SILENT
    older = isinstance(error, EndpointError) and error.reason in ("unknown_tool", "invalid_request")
    return "it runs an older sharness: restart it" if older else str(error)
