"""Serves the console on loopback, to whoever has its private URL and to nobody else.

The secret is the first step of every path. A cookie would not do: browsers send one to every port of a host.
"""

import hmac
import logging
import secrets
import tempfile
from importlib.resources import files

import msgspec
import trio

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..attach.guard import LOOPBACK_HOST
from ..attach.tool_route import read_arguments
from ..attention.folder_watch import FolderWatch
from ..cluster.lifetime import ungrouped
from ..cluster.listening import listen_on_loopback
from ..errors import ClusterError, EndpointError
from ..serving.connections import ClientStream, serve_connections
from ..serving.http import Asgi, Receive, Send, headers_of, respond, serve_http, start_download
from ..state.folders import StateFolder
from .page_calls import PageCalls

_KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_PRIVATE = b"This page is private. Open the whole URL that `sharness console` printed when it last started.\n"


class ConsoleUrls(msgspec.Struct, frozen=True):
    private: str
    once: str
    """Leads there, one time. It is for a browser's command line, which other users can read."""


async def serve_console(folder: StateFolder, port: int, *, task_status: trio.TaskStatus[ConsoleUrls]) -> None:
    """Serve until cancelled. With `port` 0, it takes a free one."""
    listeners, origin = await listen_on_loopback(port)
    async with trio.open_nursery() as nursery:
        await nursery.start((watch := FolderWatch(folder)).run)
        site = _Site(PageCalls(watch))
        task_status.started(ConsoleUrls(f"{origin}/{site.secret}/", f"{origin}/{site.ticket}"))
        await serve_connections(listeners, site.serve, limits.CONSOLE_CONNECTIONS)


class _Site:
    def __init__(self, calls: PageCalls) -> None:
        self._calls = calls
        self.secret, self.ticket = secrets.token_hex(16), secrets.token_hex(16)
        self._files = {each.name: each.read_bytes() for each in (files(__package__) / "page").iterdir()}

    async def serve(self, stream: ClientStream) -> None:
        with trio.CancelScope(relative_deadline=limits.HANDSHAKE_TIMEOUT) as connection:

            async def app(scope: Asgi, receive: Receive, send: Send) -> None:
                async def answer(status: int, kind: str, body: bytes, **headers: str) -> None:
                    await respond(scope, send, status, f"{kind}; charset=utf-8", body, **_HEADERS, **headers)

                key, slash, path = scope["path"].removeprefix("/").partition("/")
                if not (_is_local(scope) and (_same(key, self.secret) or self._use_ticket(key))):
                    return await answer(403, "text/plain", _PRIVATE, connection="close")
                connection.deadline = float("inf")
                if key != self.secret or not slash:
                    await answer(303, "text/plain", b"", location=f"/{self.secret}/")
                elif path.startswith("api/"):
                    status, result = await self._call(path.removeprefix("api/"), scope, receive)
                    await answer(status, "application/json", msgspec.json.encode(result))
                elif path.startswith("files/"):
                    try:
                        await self._download(path.removeprefix("files/"), send)
                    except (EndpointError, ClusterError, Failure) as error:
                        await answer(400, "application/json", msgspec.json.encode({"message": str(error)}))
                elif (name := path or "index.html") in self._files:
                    await answer(200, _KINDS.get(name.rpartition(".")[2], "text/plain"), self._files[name])
                else:
                    await answer(404, "text/plain", b"The console has no such page.\n")

            await serve_http(stream, app)

    async def _download(self, path: str, send: Send) -> None:
        """By way of a nameless file, so that the browser gets nothing until the hash is known to be right."""
        with tempfile.TemporaryFile() as file:
            await self._calls.save_file(path, file)
            await start_download(send, file.tell())
            file.seek(0)
            while piece := file.read(limits.FILE_CHUNK_BYTES):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})

    def _use_ticket(self, key: str) -> bool:
        if valid := _same(key, self.ticket):
            self.ticket = secrets.token_hex(16)
        return valid

    async def _call(self, name: str, scope: Asgi, receive: Receive) -> tuple[int, object]:
        try:
            with ungrouped():
                return 200, await self._calls.call(name, await read_arguments(scope, receive))
        except (EndpointError, Failure) as error:
            return 400, {**error.details, "reason": error.reason, "message": error.message}
        except (ClusterError, msgspec.ValidationError) as error:
            return 400, {"reason": "invalid_request", "message": str(error)}
        except Exception:
            logging.getLogger("sharness").exception("a call from the console failed")
            return 500, {"reason": "internal", "message": "the console failed: its terminal says why"}


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)


def _is_local(scope: Asgi) -> bool:
    """Whether it is addressed to this machine, and comes from no page but the console's own."""
    headers = dict(headers_of(scope))
    own = f"http://{(host := headers.get('host', ''))}"
    return (
        scope["type"] == "http" and bool(LOOPBACK_HOST.fullmatch(host)) and headers.get("origin", own) == own
    )
