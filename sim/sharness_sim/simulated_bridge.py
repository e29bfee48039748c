"""Stands in for `sharness mcp-stdio NAME`, when a simulated asyncio agent starts that as a process.

It is the production MCP server and tools, run on the agent's own loop against its simulated endpoint.
"""

import asyncio
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import anyio

from sharness_protocol.core.failures import Failure

from .engine.asyncio_loop import SimulatedLoop
from .engine.model import SystemModel

_NO_PROCESS = 2**31 - 1  # above any real id, so that a signal to it reaches nothing


def spawn_bridge(model: SystemModel, loop: SimulatedLoop, protocol: Any, command: tuple[str, ...]) -> Any:
    if "mcp-stdio" not in command[:-1]:
        return None
    name = command[command.index("mcp-stdio") + 1].removeprefix("agent:")
    process = _Process(protocol)
    protocol.connection_made(process)
    process.task = loop.create_task(_serve(model, name, process, loop))
    return process


class _Input(asyncio.WriteTransport):
    def __init__(self, process: "_Process") -> None:
        super().__init__()
        self._process, self._closing = process, False
        self.lines = asyncio.StreamReader(limit=2**30)

    def write(self, data: Any) -> None:
        self.lines.feed_data(bytes(data))

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self.lines.feed_eof()
            self._process.protocol.pipe_connection_lost(0, None)

    abort = write_eof = close


class _Output(asyncio.ReadTransport):
    def pause_reading(self) -> None:
        pass

    resume_reading = close = pause_reading


class _Process(asyncio.SubprocessTransport):
    def __init__(self, protocol: Any) -> None:
        super().__init__()
        self.protocol, self.input = protocol, _Input(self)
        self.task: asyncio.Task[None] | None = None
        self._status: int | None = None
        self._ended = asyncio.Event()

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport | None:
        return {0: self.input, 1: _Output()}.get(fd)

    def get_pid(self) -> int:
        return _NO_PROCESS

    def get_returncode(self) -> int | None:
        return self._status

    def is_closing(self) -> bool:
        return self._status is not None

    def close(self) -> None:
        if self.task:
            self.task.cancel()

    terminate = kill = close

    async def _wait(self) -> int | None:
        await self._ended.wait()
        return self._status

    def end(self) -> None:
        self._status = 0
        self._ended.set()
        self.input.close()
        self.protocol.pipe_connection_lost(1, None)
        self.protocol.process_exited()


class _Actor:
    """As much of an actor as the runtime tools use."""

    def __init__(self, model: SystemModel, name: str) -> None:
        self._model, self._host, self.news = model, model.host(name), asyncio.Event()
        self._host.on_deliver = self._host.on_restart = self._wake

    def _wake(self, _: object = None) -> None:
        self.news.set()
        self.news = asyncio.Event()

    async def call(self, body: Any) -> Any:
        from sharness.client import SendError

        from .agents import ask

        try:
            return await ask(self._host, body)
        except SendError as error:
            raise Failure(error.reason, error.message, **error.details) from None


async def _serve(model: SystemModel, name: str, process: _Process, loop: SimulatedLoop) -> None:
    from mcp.server.stdio import stdio_server
    from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler

    from sharness.attach.mcp_server import build_server
    from sharness.tools.table import AnyTool, offered, run_tool
    from sharness.tools.toolkit import Context, JsonObject

    async def call(tool: AnyTool, arguments: JsonObject) -> JsonObject:
        if tool.parse(arguments).get("key", True) in ("", None):  # as the bridge does, so that it can retry
            model.counters["sends"] += 1
            arguments = arguments | {"key": f"simulated/{model.counters['sends']}"}
        if tool.name != "read_inbox":
            model.record(f"{name}-agent", f"called {tool.name}: {str(arguments)[:200]}")
        return await run_tool(cast(Context, context), tool, arguments)

    async def read() -> Any:
        while line := await process.input.lines.readline():
            yield line.decode()

    async def write(text: str) -> None:
        process.protocol.pipe_data_received(1, text.encode())

    try:
        context = SimpleNamespace(name=name, actor=_Actor(model, name), role="runtime", lent=frozenset())
        server = build_server(
            name, partial(offered, "runtime", ()), call, ListenHandler(InMemorySubscriptionBus())
        )
        output: Any = SimpleNamespace(write=write, flush=anyio.lowlevel.checkpoint)
        async with stdio_server(read(), output) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    except Exception as error:
        loop.fail(error)
    finally:
        process.end()
