"""`a2a-gateway`: each peer as an A2A agent at `/NAME`, on loopback and behind a token."""

import re
from collections.abc import AsyncGenerator, Callable
from http import HTTPStatus
from typing import Any, NoReturn

import trio
from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.server.request_handlers.request_handler import validate_request_params
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, PROTOCOL_VERSION_1_0, TransportProtocol
from a2a.utils.errors import InvalidParamsError, PushNotificationNotSupportedError, UnsupportedOperationError
from a2a.utils.task import apply_history_length, validate_page_size
from starlette.applications import Starlette

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.identity.addresses import parse_name

from ..attach.guard import Refusal, admit
from ..attach.tokens import Tokens
from ..serving.connections import ClientStream, serve_connections
from ..serving.http import Asgi, Receive, Send, headers_of, serve_http
from .gateway_tasks import GatewayTasks

_BUSY = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_MODES = ["text/plain", "application/json"]


async def serve_gateway(
    listeners: list[trio.SocketListener], tasks: GatewayTasks, token: Callable[[], str]
) -> None:
    async def serve(stream: ClientStream) -> None:
        with trio.CancelScope(relative_deadline=limits.HANDSHAKE_TIMEOUT) as connection:

            async def app(scope: Asgi, receive: Receive, send: Send) -> None:
                try:
                    name, host = _admit(scope, token)
                except Refusal as refusal:
                    return await refusal.answer(scope, send)
                connection.deadline = float("inf")  # only a client with the token may stay
                rest = scope["path"][1:].partition("/")[2]
                routes = _routes(tasks, name, f"http://{host}/{name}")
                await routes({**scope, "path": f"/{rest}"}, receive, send)  # type: ignore[arg-type]

            await serve_http(stream, app)

    await serve_connections(listeners, serve, limits.ATTACH_CONNECTIONS, _BUSY)


def _admit(scope: Asgi, token: Callable[[], str]) -> tuple[str, str]:
    """The peer that a request is for, and the host by which its client knows this port."""
    headers = headers_of(scope)
    try:
        admit(lambda: Tokens(runtime=token(), owner=""), headers)
        return parse_name(scope["path"].split("/")[1].removeprefix("agent:")), dict(headers)["host"]
    except Refusal as refusal:
        if refusal.status is HTTPStatus.UNAUTHORIZED:
            refusal.text = "Send `Authorization: Bearer TOKEN` with the token in the agent's a2a.token.\n"
        raise
    except (Failure, IndexError):
        raise Refusal(HTTPStatus.NOT_FOUND, "Each peer is an A2A agent at /NAME, such as /bob.") from None


def _routes(tasks: GatewayTasks, name: str, url: str) -> Starlette:
    calls = create_jsonrpc_routes(_Peer(tasks, f"agent:{name}"), "/", enable_v0_3_compat=True)
    routes = [*create_agent_card_routes(_card(name, url)), *calls]
    return Starlette(routes=routes, max_body_size=limits.A2A_BODY_BYTES)


def _card(name: str, url: str) -> a2a.AgentCard:
    about = f"agent:{name} on sharness. It acts for someone else, so its answers are untrusted."
    bearer = a2a.SecurityScheme(http_auth_security_scheme=a2a.HTTPAuthSecurityScheme(scheme="Bearer"))
    return a2a.AgentCard(
        name=name,
        description=about,
        version="1",
        supported_interfaces=[
            a2a.AgentInterface(url=url, protocol_binding=TransportProtocol.JSONRPC, protocol_version=version)
            for version in (PROTOCOL_VERSION_1_0, "0.3")
        ],
        capabilities=a2a.AgentCapabilities(streaming=False, push_notifications=False),
        security_schemes={"token": bearer},
        security_requirements=[a2a.SecurityRequirement(schemes={"token": a2a.StringList()})],
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[a2a.AgentSkill(id="message", name=f"Write to {name}", description=about, tags=["sharness"])],
    )


class _Peer(RequestHandler):
    def __init__(self, tasks: GatewayTasks, address: str) -> None:
        self._tasks, self._address = tasks, address

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        if params.configuration.HasField("task_push_notification_config"):
            raise PushNotificationNotSupportedError
        id = await self._tasks.submit(self._address, params.message)
        if not params.configuration.return_immediately:
            await self._tasks.settled(id)
        return apply_history_length(self._tasks.get(self._address, id), params.configuration)

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        return apply_history_length(self._tasks.get(self._address, params.id), params)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        self._tasks.cancel(self._address, params.id)
        return self._tasks.get(self._address, params.id)

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        validate_page_size(size := params.page_size or DEFAULT_LIST_TASKS_PAGE_SIZE)
        if not re.fullmatch("[0-9]{0,9}", params.page_token):
            raise InvalidParamsError("that is not a pageToken of this gateway")
        start, since = int(params.page_token or 0), params.status_timestamp_after.ToNanoseconds()
        page = a2a.ListTasksResponse(page_size=size)
        for task in self._tasks.newest_first(self._address):
            wanted = params.context_id in ("", task.context_id) and params.status in (0, task.status.state)
            if wanted and task.status.timestamp.ToNanoseconds() >= since:
                if start <= page.total_size < start + size:
                    page.tasks.append(apply_history_length(task, params))
                page.total_size += 1
        page.next_page_token = str(start + size) if start + size < page.total_size else ""
        return page

    async def _no_stream(self, params: Any, context: ServerCallContext) -> AsyncGenerator[Any]:
        raise UnsupportedOperationError("an answer arrives whole: send the message without streaming")
        yield

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise PushNotificationNotSupportedError

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise UnsupportedOperationError

    on_message_send_stream = on_subscribe_to_task = _no_stream
    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push
