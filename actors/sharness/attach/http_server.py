"""`/mcp`'s HTTP: the guards, in front of an MCP server that is loaded when it is first needed.

The SDK costs a second and 50 MiB to import, which an endpoint with a websocket agent never pays.
"""

import logging
from collections.abc import Callable
from importlib import import_module
from typing import Any

import trio

from sharness_protocol.core import limits

from ..tools.toolkit import Context
from .guard import Pass, Refusal, admit, not_found
from .stream import ClientStream
from .tokens import Role, Tokens


class HttpServer:
    def __init__(self, context: Context, tokens: Callable[[], Tokens], nursery: trio.Nursery) -> None:
        self._context, self._tokens, self._nursery = context, tokens, nursery
        self._apps: dict[Role, Any] = {}
        self._loading = trio.Lock()

    async def serve(self, stream: ClientStream) -> None:
        from hypercorn.app_wrappers import ASGIWrapper
        from hypercorn.config import Config
        from hypercorn.trio.tcp_server import TCPServer
        from hypercorn.trio.worker_context import WorkerContext

        config = Config()
        config.errorlog = logging.getLogger("sharness.http")
        config.include_server_header = False
        config.keep_alive_timeout = limits.ATTACH_IDLE_TIMEOUT
        with trio.CancelScope(relative_deadline=limits.HANDSHAKE_TIMEOUT) as connection:

            async def app(scope: Any, receive: Any, send: Any) -> None:
                try:
                    admitted = self._admit(scope)
                except Refusal as refusal:
                    return await _refuse(refusal, scope, send)
                connection.deadline = float("inf")  # only a client with a token may stay
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(hang_up_once_revoked, admitted)
                    await (await self._app(admitted.role))(scope, receive, send)
                    nursery.cancel_scope.cancel()

            async def hang_up_once_revoked(admitted: Pass) -> None:
                await admitted.revoked()
                stream.socket.close()
                connection.cancel()

            await TCPServer(ASGIWrapper(app), config, WorkerContext(None), {}, stream)  # type: ignore[arg-type]

    def _admit(self, scope: Any) -> Pass:
        # Hosts probe for OAuth metadata, and take anything but a 404 for an invitation to log in.
        if scope["type"] != "http" or scope["path"] not in ("/mcp", "/mcp/"):
            raise not_found()
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        return admit(self._tokens, headers)

    async def _app(self, role: Role) -> Any:
        async with self._loading:
            if role not in self._apps:
                # In a thread, so that posts are still certified meanwhile.
                mcp = await trio.to_thread.run_sync(
                    import_module, ".mcp_server", __package__, abandon_on_cancel=True
                )
                self._apps[role] = await self._nursery.start(mcp.run_mcp, self._context, role)
        return self._apps[role]


async def _refuse(refusal: Refusal, scope: Any, send: Any) -> None:
    kind = "http" if scope["type"] == "http" else "websocket.http"
    body = refusal.text.encode()
    fields = {"Content-Type": "text/plain", "Content-Length": str(len(body)), **refusal.headers}
    headers = [(name.lower().encode(), value.encode()) for name, value in fields.items()]
    await send({"type": f"{kind}.response.start", "status": refusal.status.value, "headers": headers})
    await send({"type": f"{kind}.response.body", "body": body})
