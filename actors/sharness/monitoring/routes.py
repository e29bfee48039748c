"""The monitoring port: `/livez`, `/readyz` and `/metrics`, over plain HTTP."""

import json
import logging
from typing import Any
from urllib.parse import urlsplit

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from sharness_protocol.core import limits

from .monitor import Monitor

_TEXT = "text/plain; version=0.0.4; charset=utf-8"


async def serve_monitor(monitor: Monitor, address: str, *, task_status: trio.TaskStatus[str]) -> None:
    """Serve at `HOST:PORT` until cancelled. Reports its URL, or raises OSError."""
    config = Config()
    config.errorlog = logging.getLogger("sharness.http")
    config.include_server_header = False
    places = trio.CapacityLimiter(limits.MONITOR_CONNECTIONS)

    async def app(scope: Any, _receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})  # type: ignore[no-any-return]
        status, kind, body = await _answer(monitor, scope["path"].rstrip("/"))
        fields = {"content-type": kind, "content-length": str(len(body)), "connection": "close"}
        headers = [(name.encode(), value.encode()) for name, value in fields.items()]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def hang_up(stream: trio.SocketStream) -> None:
        try:
            await trio.sleep(limits.HANDSHAKE_TIMEOUT)
        finally:
            stream.socket.close()  # hypercorn shields its writes from cancellation, but not from this

    async def accept(stream: trio.SocketStream) -> None:
        if not places.available_tokens:
            return
        try:
            async with places, trio.open_nursery() as nursery:
                nursery.start_soon(hang_up, stream)
                await TCPServer(ASGIWrapper(app), config, WorkerContext(None), {}, stream)  # type: ignore[arg-type]
                nursery.cancel_scope.cancel()
        except* Exception:  # whatever a scraper does, the actors go on
            logging.getLogger("sharness").debug("a monitoring connection failed", exc_info=True)

    parts = urlsplit(f"//{address}")
    listeners = await trio.open_tcp_listeners(parts.port or 0, host=parts.hostname)
    task_status.started(f"http://{address.rpartition(':')[0]}:{listeners[0].socket.getsockname()[1]}")
    await trio.serve_listeners(accept, listeners)


async def _answer(monitor: Monitor, path: str) -> tuple[int, str, bytes]:
    if path == "/livez":
        states = {actor: probe.state for actor, probe in monitor.probes.items()}
        return _verdict("failed" not in states.values(), states)
    if path == "/readyz":
        problems = {actor: reading.problem for actor, reading in (await monitor.read()).items()}
        ready = bool(problems) and not any(problems.values())
        return _verdict(ready, {actor: problem or "ready" for actor, problem in problems.items()})
    if path == "/metrics" and monitor.metrics:
        return 200, _TEXT, monitor.metrics.expose(await monitor.read())
    return 404, _TEXT, b"This port serves /livez, /readyz and, with --metrics, /metrics.\n"


def _verdict(ok: bool, actors: dict[str, str]) -> tuple[int, str, bytes]:
    return 200 if ok else 503, "application/json", json.dumps({"ok": ok, "actors": actors}).encode() + b"\n"
