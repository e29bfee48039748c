"""The one port. A connection's first bytes decide whether it is `/ws` or goes to the HTTP server."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import trio

from sharness_protocol.core import limits

from ..attention.notice_source import NoticeSource
from ..history.archive import Archive
from ..history.erasing import Eraser
from ..history.gated_export import GatedExporter
from ..runtime.actor import Actor
from ..serving.connections import ClientStream, serve_connections
from ..tools.toolkit import Context
from .http_server import HttpServer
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
    notices: NoticeSource,
    scrub: Callable[[], Awaitable[None]],
    tokens: Callable[[], Tokens],
    port: int,
    task_status: trio.TaskStatus[int] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve `/ws`, `/mcp`, `/tools` and `/files` for one life of an endpoint's actor, until cancelled.

    Reports the port that it bound, or raises OSError. `tokens` is called for every request and
    frame, so it should be cheap. Cancelling closes every connection at once.
    """
    with (
        socket.create_server(("127.0.0.1", port), backlog=limits.ATTACH_CONNECTIONS) as bound,
        closing(trio.socket.from_stdlib_socket(bound.dup())) as listening,
        closing(Archive(store, search_index, name)) as archive,
    ):
        async with trio.open_nursery() as nursery:
            report = partial(notices.report, "retention")
            eraser = Eraser(actor, archive, notices.folder, scrub, report, nursery)
            http = HttpServer(Context(actor, name, archive, exporter, notices, eraser), tokens, nursery)
            websocket = WebsocketServer(actor, name, tokens)

            async def serve(stream: ClientStream) -> None:
                with trio.fail_after(limits.HANDSHAKE_TIMEOUT):
                    is_websocket = await stream.starts_with(b"GET /ws")
                await (websocket if is_websocket else http).serve(stream)

            nursery.start_soon(archive.keep_indexed)
            nursery.start_soon(notices.run)
            nursery.start_soon(eraser.retain, exporter.live)
            task_status.started(bound.getsockname()[1])
            await serve_connections([trio.SocketListener(listening)], serve, limits.ATTACH_CONNECTIONS, _BUSY)
