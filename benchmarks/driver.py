"""Real sharness processes, and a lean `/ws` client for them.

The client shares the cores with what it measures, so it has none of the Python client's keys,
validation and reconnecting.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from sharness.history.reader import History
from sharness.state.folders import StateFolder
from sharness.state.manifest import Manifest, read_manifest
from sharness_protocol.core import limits

from .load import text
from .processes import BIN, child, cpu_seconds, expect, output, resident_mib


class Client:
    """Requests that are made in one turn of the event loop share a frame."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket, self._ids = socket, count()
        self._unsent: list[dict[str, Any]] = []
        self._unanswered: dict[int, asyncio.Future[Any]] = {}
        self._writable, self._progress = asyncio.Event(), asyncio.Event()
        self.sent = self.acknowledged = 0

    async def send(self, to: str) -> None:
        await self._call("send", to=to, content=text(), timeout=120)
        self.sent += 1

    async def subscribe(self) -> None:
        """From now on, acknowledge each frame of deliveries as it comes."""
        await self._call("subscribe")

    async def received(self, posts: int) -> None:
        """Wait until this many posts have come, and their acknowledgements are stored."""
        while self.acknowledged < posts:
            self._progress.clear()
            await self._progress.wait()

    def _call(self, method: str, **params: object) -> asyncio.Future[Any]:
        request = next(self._ids)
        self._unsent.append({"jsonrpc": "2.0", "id": request, "method": method, "params": params})
        self._writable.set()
        answer = self._unanswered[request] = asyncio.get_running_loop().create_future()
        return answer

    async def _write(self) -> None:
        while await self._writable.wait():
            self._writable.clear()
            frame, self._unsent = msgspec.json.encode(self._unsent), []
            await self._socket.send_frame(frame, aiohttp.WSMsgType.TEXT)

    async def _read(self, tasks: asyncio.TaskGroup) -> None:
        async for frame in self._socket:
            decoded, deliveries = msgspec.json.decode(frame.data), []
            for message in decoded if isinstance(decoded, list) else [decoded]:
                if "result" in message:
                    if not (answer := self._unanswered.pop(message["id"])).cancelled():
                        answer.set_result(message["result"])
                elif message.get("params", {}).get("kind") == "message":
                    deliveries.append(message["params"]["delivery_id"])
                else:
                    raise RuntimeError(f"the endpoint said {message}")
            if deliveries:
                tasks.create_task(self._acknowledge(deliveries))
        raise RuntimeError("the endpoint closed the connection")

    async def _acknowledge(self, deliveries: list[str]) -> None:
        await self._call("ack", delivery_ids=deliveries)
        self.acknowledged += len(deliveries)
        self._progress.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Client"]:
        async with asyncio.TaskGroup() as tasks:
            loops = tasks.create_task(self._read(tasks)), tasks.create_task(self._write())
            yield self
            await asyncio.gather(*(each for each in self._unanswered.values() if not each.cancelled()))
            for loop in loops:
                loop.cancel()


@dataclass(frozen=True)
class Running:
    """A `sharness up` or `sharnessd` that is ready."""

    folder: StateFolder
    manifest: Manifest
    start_seconds: float

    @asynccontextmanager
    async def connect(self, name: str) -> AsyncIterator[Client]:
        agent = self.manifest.agents[name]
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {agent.runtime_token}"}) as http,
            http.ws_connect(agent.ws_url, max_msg_size=limits.ATTACH_FRAME_BYTES) as socket,
            Client(socket).running() as client,
        ):
            yield client

    async def settle(self) -> None:
        """Wait out background work: endpoints index what they stored once they have been quiet a while."""
        await asyncio.sleep(2 * limits.INDEX_QUIET)
        while True:
            before = cpu_seconds(self.manifest.pid)
            await asyncio.sleep(0.25)
            if cpu_seconds(self.manifest.pid) - before < 0.08:  # indexing takes a whole core
                return

    def memory_mib(self, name: str) -> float:
        pid = self.manifest.agents[name].pid
        assert pid is not None
        return resident_mib(pid)

    def records(self, name: str, address: str) -> int:
        """How many records this agent has stored in a conversation."""
        with History(self.folder.agent(name).store, name) as history:
            summary = history.summary(address)
        assert summary is not None
        return summary.records


@asynccontextmanager
async def _running(dir: Path, *command: object) -> AsyncIterator[Running]:
    start = time.perf_counter()
    async with child(*command, "--dir", dir) as process:
        await expect(process, "Ready")
        seconds, folder = time.perf_counter() - start, StateFolder(dir)
        yield Running(folder, read_manifest(folder), seconds)


def up(dir: Path, *arguments: object) -> AbstractAsyncContextManager[Running]:
    return _running(dir, BIN / "sharness", "up", *arguments)


def daemon(dir: Path) -> AbstractAsyncContextManager[Running]:
    return _running(dir, BIN / "sharnessd")


@asynccontextmanager
async def service(kind: str, hub: Path) -> AsyncIterator[str]:
    """Run `sharness registry` or `sharness router`, and yield its URL."""
    async with child(BIN / "sharness", kind, "--dir", hub, "--listen", "127.0.0.1:0") as process:
        yield await expect(process, "listening at ")


async def join(hub: Path, name: str, dir: Path, *options: str) -> None:
    """Give an agent a folder of its own, so that `daemon` can start and stop it alone."""
    invitation = await output(BIN / "sharness", "invite", name, "--principal", name, "--dir", hub, *options)
    await output(BIN / "sharness", "join", invitation, "--dir", dir)


def names(agents: int) -> list[str]:
    return [f"a{number:02}" for number in range(agents)]


def address(members: Sequence[str]) -> str:
    """The conversation of these members, as the first of them names it."""
    return f"agent:{members[1]}" if len(members) == 2 else "group:" + ",".join(sorted(members))
