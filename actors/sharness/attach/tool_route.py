"""`POST /tools/NAME`: a tool's arguments in, and its result or its failure out, each a JSON object."""

import logging

import msgspec
import trio

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..serving.http import Asgi, Receive, Send, respond
from ..tools.guidance import explained
from ..tools.rendering import render
from ..tools.table import find_tool, offered, run_tool
from ..tools.toolkit import Context, JsonObject

PREFIX = "/tools/"


async def serve_tool(context: Context, scope: Asgi, receive: Receive, send: Send) -> None:
    async def give_up_with_the_caller() -> None:
        await receive()  # after the body, only a disconnection can come
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        try:
            arguments = await read_arguments(scope, receive)
            nursery.start_soon(give_up_with_the_caller)
            tool = find_tool(offered(context.role, context.lent), scope["path"].removeprefix(PREFIX))
            status, answer = 200, await run_tool(context, tool, arguments)
        except Failure as failure:
            status, answer = 400, explained(failure)  # never 404, which means that there is no `/tools`
        except Exception:
            logging.getLogger("sharness").exception("a tool failed")
            status, answer = 500, explained(Failure("internal", "the endpoint failed: its log says why"))
        with trio.CancelScope(shield=True):  # hypercorn reports the end of a response as a disconnection
            await respond(
                scope, send, status, "application/json", render(answer).encode(), connection="close"
            )
        nursery.cancel_scope.cancel()


async def read_arguments(scope: Asgi, receive: Receive) -> JsonObject:
    body, more = bytearray(), True
    while more:
        message = await receive()
        more = message.get("more_body", False)
        if len(body) <= limits.ATTACH_FRAME_BYTES:  # the rest is read too, or the answer could be lost
            body += message.get("body", b"")
    if scope["method"] != "POST" or message["type"] != "http.request":
        raise Failure("invalid_request", "a tool is called with a complete POST")
    if len(body) > limits.ATTACH_FRAME_BYTES:
        raise Failure("too_large", f"the request is over {limits.ATTACH_FRAME_BYTES} bytes: split it up")
    try:
        return msgspec.json.decode(body or b"{}", type=JsonObject)
    except (ValueError, RecursionError) as error:
        raise Failure("invalid_request", f"the body is not a JSON object of arguments: {error}") from None
