"""HTTP on one accepted connection. This is the only use of hypercorn's private classes.

Its public `serve` must own the port, so `/ws` would have to go through it too. An echo server
then takes 370 µs of CPU a message, against 140 µs on `FramedSocket` (the median of three runs of 4,000
messages of 200 bytes). Nor can `serve` limit connections, or drop a client that has stopped reading.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from sharness_protocol.core import limits

from .connections import ClientStream

Asgi = dict[str, Any]
"""A request's scope, or one message of it."""
Receive = Callable[[], Awaitable[Asgi]]
Send = Callable[[Asgi], Awaitable[None]]
App = Callable[[Asgi, Receive, Send], Awaitable[None]]


@cache
def _connection_class() -> Any:
    from hypercorn.trio.tcp_server import TCPServer

    class Connection(TCPServer):
        async def _read_data(self) -> None:
            await super()._read_data()
            # The client has gone. Left alone, hypercorn would still wait out the keep-alive timeout.
            await self.context.terminated.set()

    return Connection


async def serve_http(stream: ClientStream, app: App) -> None:
    from hypercorn.app_wrappers import ASGIWrapper
    from hypercorn.config import Config
    from hypercorn.trio.worker_context import WorkerContext

    config = Config()
    config.errorlog = logging.getLogger("sharness.http")
    config.include_server_header = False
    config.keep_alive_timeout = limits.ATTACH_IDLE_TIMEOUT
    await _connection_class()(ASGIWrapper(app), config, WorkerContext(None), {}, stream)  # type: ignore[arg-type]


def headers_of(scope: Asgi) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]


async def respond(scope: Asgi, send: Send, status: int, kind: str, body: bytes, **headers: str) -> None:
    layer = "http" if scope["type"] == "http" else "websocket.http"
    fields = {"content-type": kind, "content-length": str(len(body)), **headers}
    encoded = [(name.lower().encode(), value.encode()) for name, value in fields.items()]
    await send({"type": f"{layer}.response.start", "status": status, "headers": encoded})
    await send({"type": f"{layer}.response.body", "body": body})


async def start_download(send: Send, size: int) -> None:
    """A peer chose the bytes, so no browser may render them, whatever type the peer claimed."""
    headers = [
        (b"content-type", b"application/octet-stream"),
        (b"content-length", b"%d" % size),
        (b"content-disposition", b"attachment"),
        (b"x-content-type-options", b"nosniff"),
        (b"content-security-policy", b"sandbox; default-src 'none'"),
        (b"cache-control", b"no-store"),
    ]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
