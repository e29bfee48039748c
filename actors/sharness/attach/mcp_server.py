"""The tools and the inbox resource, on the official SDK. Each role has a server of its own."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
import trio
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated
from mcp.shared.exceptions import MCPError

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..tools.guidance import explained, instructions
from ..tools.rendering import render
from ..tools.table import TOOLS, AnyTool, find_tool, offered, run_tool
from ..tools.toolkit import Context, JsonObject
from .fitting import Call, fitted

INBOX = "sharness://inbox"
_JSON = "application/json"


Offer = Callable[[], dict[str, AnyTool]]
Listen = Callable[[Any, types.SubscriptionsListenRequestParams], Awaitable[types.SubscriptionsListenResult]]


def build_server(
    name: str, offer: Offer, call: Call, listen: Listen, *, structured: bool = True
) -> Server[Any]:
    """What a host sees, by any transport. `call` runs a tool, here or elsewhere, or raises `Failure`."""
    handlers = _Handlers(offer, call, structured)
    return Server(
        "sharness",
        version=version("sharness"),
        instructions=instructions(name),
        get_tool_input_schema=handlers.schema,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        on_list_resources=handlers.list_resources,
        on_list_resource_templates=handlers.list_resource_templates,
        on_read_resource=handlers.read_resource,
        on_subscriptions_listen=listen,
    )


async def run_mcp(context: Context, *, task_status: trio.TaskStatus[Any]) -> None:
    """Report an ASGI app that does no authentication, then announce changes to the inbox."""
    bus = InMemorySubscriptionBus()
    listen = ListenHandler(bus, max_subscriptions=limits.ATTACH_CONNECTIONS)
    server = build_server(
        context.name, lambda: offered(context.role, context.lent), partial(run_tool, context), listen
    )
    # Stateless, because hosts do not recover their sessions after a restart.
    manager = StreamableHTTPSessionManager(
        server,
        stateless=True,
        json_response=True,
        json_cancel_on_disconnect=True,
        max_request_body_size=limits.ATTACH_FRAME_BYTES,
    )
    async with manager.run():
        news = context.actor.news
        task_status.started(manager.handle_request)
        while True:
            await news.wait()
            news = context.actor.news
            await bus.publish(ResourceUpdated(INBOX))
            await trio.sleep(limits.INBOX_PUSH_INTERVAL)


class _Handlers:
    def __init__(self, offer: Offer, call: Call, structured: bool) -> None:
        self._offer, self._call, self._structured = offer, call, structured

    def schema(self, name: str) -> dict[str, Any] | None:
        return tool.schema if (tool := self._offer().get(name)) else None

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.schema,
                annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
            )
            for tool in self._offer().values()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        offer, arguments = self._offer(), params.arguments or {}
        # A program that takes the structure, and says how much it wants, has no context to overflow.
        whole = _is_call_tool(context.request) or (
            self._shows_structure(context.request) and arguments.get("limit")
        )
        try:
            tool = find_tool(offer, params.name)
            work = partial(self._call if whole else partial(fitted, self._call), tool, arguments)
            result = await (work() if context.request is None else _while_connected(context.request, work))
        except Failure as failure:
            if params.name not in offer and not _is_call_tool(context.request):
                raise MCPError(types.INVALID_PARAMS, failure.message, {"reason": failure.reason}) from None
            return self._result(context.request, explained(failure), failed=True)
        return self._result(context.request, result, failed=False)

    def _result(self, request: Any, result: JsonObject, *, failed: bool) -> types.CallToolResult:
        # Some hosts show a model only the text and others only the structure, so both say everything.
        shown = types.CallToolResult(content=[types.TextContent(text=render(result))], is_error=failed)
        if self._shows_structure(request):
            shown.structured_content = result
        return shown

    def _shows_structure(self, request: Any) -> bool:
        """It cannot be escaped without changing its values, so a host may ask to go without it."""
        return self._structured and (request is None or "text-only" not in request.query_params)

    async def list_resources(self, *_: object) -> types.ListResourcesResult:
        description = "The oldest unacknowledged deliveries, as read_inbox returns them."
        inbox = types.Resource(name="inbox", uri=INBOX, description=description, mime_type=_JSON)
        return types.ListResourcesResult(resources=[inbox])

    async def list_resource_templates(self, *_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def read_resource(
        self, _: object, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        if params.uri != INBOX:
            raise MCPError(types.INVALID_PARAMS, f"the only resource is {INBOX}", {"uri": params.uri})
        try:
            text = render(await fitted(self._call, TOOLS["read_inbox"], {}))
        except Failure as failure:
            raise MCPError(types.INTERNAL_ERROR, failure.message, {"reason": failure.reason}) from None
        contents = types.TextResourceContents(uri=INBOX, mime_type=_JSON, text=text)
        return types.ReadResourceResult(contents=[contents])


async def _while_connected(request: Any, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
    """The SDK would run a call to its end, and drop its failure, though the host had gone."""

    async def give_up_with_the_caller() -> None:
        await request.receive()  # after the body, only a disconnection can come
        nursery.cancel_scope.cancel()

    failure = Failure("interrupted", "the host has gone")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(give_up_with_the_caller)
        try:
            return await work()
        except Failure as raised:
            failure = raised
        finally:
            nursery.cancel_scope.cancel()
    raise failure


def _is_call_tool(request: Any) -> bool:
    """Whether these are the headers of `sharness.call_tool`, which finds a `reason` only in a tool error."""
    headers = {} if request is None else request.headers
    return headers.get("accept-encoding") == "identity" and "user-agent" not in headers
