"""The monitoring port: `/livez`, `/readyz` and `/metrics`, over plain HTTP."""

import json
import logging
from urllib.parse import urlsplit

import trio

from sharness_protocol.core import limits

from ..serving.connections import ClientStream, serve_connections
from ..serving.http import Asgi, Receive, Send, respond, serve_http
from .monitor import Monitor

_TEXT = "text/plain; version=0.0.4; charset=utf-8"


async def serve_monitor(monitor: Monitor, address: str, *, task_status: trio.TaskStatus[str]) -> None:
    """Serve at `HOST:PORT` until cancelled. Reports its URL, or raises OSError."""

    async def app(scope: Asgi, _receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        await respond(scope, send, *await _answer(monitor, scope["path"].rstrip("/")), connection="close")

    async def serve(stream: ClientStream) -> None:
        try:
            with trio.move_on_after(limits.HANDSHAKE_TIMEOUT):
                await serve_http(stream, app)
        except* Exception:  # whatever a scraper does, the actors go on
            logging.getLogger("sharness").debug("a monitoring connection failed", exc_info=True)

    parts = urlsplit(f"//{address}")
    listeners = await trio.open_tcp_listeners(parts.port or 0, host=parts.hostname)
    task_status.started(f"http://{address.rpartition(':')[0]}:{listeners[0].socket.getsockname()[1]}")
    await serve_connections(listeners, serve, limits.MONITOR_CONNECTIONS)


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
