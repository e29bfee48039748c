"""The one port. A connection's first bytes decide whether it is `/ws` or goes to the HTTP server."""

import logging
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import trio

from sharness_protocol.core import limits

from ..history.archive import Archive
from ..history.gated_export import GatedExporter
from ..runtime.actor import Actor
from ..tools.toolkit import Context
from .http_server import HttpServer
from .stream import ClientStream
from .tokens import Tokens
from .ws_server import WebsocketServer

_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\nRetry-After: 1\r\n\r\n"
)


async def serve_attach(
    actor: Actor,
    *,
    name: str,
    store: Path,
    search_index: Path,
    exporter: GatedExporter,
    tokens: Callable[[], Tokens],
    port: int,
    task_status: trio.TaskStatus[int] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve `/ws` and `/mcp` for one life of an endpoint's actor, until cancelled.

    Reports the port that it bound, or raises OSError. `tokens` is called for every request and
    frame, so it should be cheap. Cancelling closes every connection at once.
    """
    with (
        socket.create_server(("127.0.0.1", port), backlog=limits.ATTACH_CONNECTIONS) as bound,
        closing(trio.socket.from_stdlib_socket(bound.dup())) as listening,
        closing(Archive(store, search_index, name)) as archive,
    ):
        async with trio.open_nursery() as nursery:
            http = HttpServer(Context(actor, name, archive, exporter), tokens, nursery)
            door = _Door(WebsocketServer(actor, name, tokens), http)
            nursery.start_soon(archive.keep_indexed)
            nursery.start_soon(trio.serve_listeners, door.accept, [trio.SocketListener(listening)])
            task_status.started(bound.getsockname()[1])
            try:
                await trio.sleep_forever()
            finally:
                # hypercorn shields its writes from cancellation, but not from their socket closing.
                for stream in door.streams:
                    stream.socket.close()


class _Door:
    def __init__(self, websocket: WebsocketServer, http: HttpServer) -> None:
        self._websocket, self._http = websocket, http
        self.streams: set[ClientStream] = set()

    async def accept(self, accepted: trio.SocketStream) -> None:
        stream = ClientStream(accepted)
        if len(self.streams) >= limits.ATTACH_CONNECTIONS:
            with suppress(trio.BrokenResourceError):
                await stream.send_all(_BUSY)
            return
        self.streams.add(stream)
        try:
            with trio.fail_after(limits.HANDSHAKE_TIMEOUT):
                is_websocket = await stream.starts_with(b"GET /ws")
            await (self._websocket if is_websocket else self._http).serve(stream)
        except* (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError):
            pass
        except* Exception:
            logging.getLogger("sharness").exception("a connection to the endpoint failed")
        finally:
            self.streams.remove(stream)
