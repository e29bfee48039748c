"""The attach port's HTTP: the guards, in front of files and of two ways to call a tool.

`/tools/NAME` is a plain POST. `/mcp` is loaded when it is first needed: its SDK costs a second and
50 MiB to import, which an endpoint with a websocket agent never pays.
"""

from collections.abc import Callable
from importlib import import_module
from typing import get_args

import trio
from msgspec.structs import replace

from sharness_protocol.core import limits

from ..serving.connections import ClientStream
from ..serving.http import App, Asgi, Receive, Send, headers_of, serve_http
from ..tools.toolkit import Context, Role
from .file_route import is_file_route, serve_file
from .guard import Pass, Refusal, admit, not_found
from .mcp_batches import serve_batches
from .tokens import Tokens
from .tool_route import PREFIX, serve_tool


class HttpServer:
    def __init__(self, context: Context, tokens: Callable[[], Tokens], nursery: trio.Nursery) -> None:
        self._contexts = {role: replace(context, role=role) for role in get_args(Role)}
        self._tokens, self._nursery = tokens, nursery
        self._apps: dict[Role, App] = {}
        self._loading = trio.Lock()

    async def serve(self, stream: ClientStream) -> None:
        with trio.CancelScope(relative_deadline=limits.HANDSHAKE_TIMEOUT) as connection:

            async def app(scope: Asgi, receive: Receive, send: Send) -> None:
                try:
                    admitted = self._admit(scope)
                except Refusal as refusal:
                    return await refusal.answer(scope, send)
                connection.deadline = float("inf")  # only a client with a token may stay
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(hang_up_once_revoked, admitted)
                    if scope["path"].startswith(PREFIX):
                        await serve_tool(self._contexts[admitted.role], scope, receive, send)
                    elif is_file_route(scope["path"]):
                        actor = self._contexts[admitted.role].actor
                        await serve_file(actor, scope, receive, send, owner=admitted.role == "owner")
                    else:
                        await serve_batches(await self._mcp(admitted.role), scope, receive, send)
                    nursery.cancel_scope.cancel()

            async def hang_up_once_revoked(admitted: Pass) -> None:
                await admitted.revoked()
                stream.socket.close()
                connection.cancel()

            await serve_http(stream, app)

    def _admit(self, scope: Asgi) -> Pass:
        # Hosts probe for OAuth metadata, and take anything but a 404 for an invitation to log in.
        path = scope["path"]
        if scope["type"] != "http" or not (
            path in ("/mcp", "/mcp/") or path.startswith(PREFIX) or is_file_route(path)
        ):
            raise not_found()
        return admit(self._tokens, headers_of(scope))

    async def _mcp(self, role: Role) -> App:
        async with self._loading:
            if role not in self._apps:
                # In a thread, so that posts are still certified meanwhile.
                mcp = await trio.to_thread.run_sync(
                    import_module, ".mcp_server", __package__, abandon_on_cancel=True
                )
                self._apps[role] = await self._nursery.start(mcp.run_mcp, self._contexts[role])
        return self._apps[role]
