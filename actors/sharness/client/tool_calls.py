"""Calls one tool of an endpoint, with no event loop."""

import json
import socket
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

from sharness_protocol.core import limits

from ..errors import ConnectError, EndpointError, bearer, not_running, refused

_JSON = "application/json"


class ToolError(EndpointError):
    """A tool failed. The reason is `unavailable` when the endpoint is not running."""


class Unanswered(ToolError):
    """The endpoint gave no answer, as opposed to answering with a failure."""


def call_tool(
    mcp_url: str, token: str, name: str, arguments: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the tool's structured result, or raise `ToolError`. This blocks the thread."""
    return call_until(None, mcp_url, token, name, arguments)


def call_until(
    hang_up: ExitStack | None, mcp_url: str, token: str, name: str, arguments: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The same, but another thread can end it by closing `hang_up`. The endpoint then knows nobody waits."""
    try:
        status, answer = _post(mcp_url, token, dict(arguments or {}), name, hang_up)
    except Unanswered as error:
        if error.reason != "invalid_url":
            raise
        return call_over_mcp(mcp_url, token, name, arguments or {})  # the first release has no `/tools`
    return _result(answer, failed=status != 200)


def call_over_mcp(mcp_url: str, token: str, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The same call, as an MCP host makes it."""
    params = {"name": name, "arguments": dict(arguments)}
    _, answer = _post(mcp_url, token, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    if "error" in answer:
        raise ToolError("invalid_request", answer["error"]["message"])
    return _result(answer["result"]["structuredContent"], failed=answer["result"].get("isError"))


def _result(answer: dict[str, Any], *, failed: bool) -> dict[str, Any]:
    if failed:
        raise ToolError(answer.pop("reason"), answer.pop("message"), answer)
    return answer


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):  # it has ended by itself
        connection.shutdown(socket.SHUT_RDWR)


def _split(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        plain = url.isascii() and len(url.split()) == 1
        if plain and parts.scheme == "http" and parts.hostname and parts.port != 0:
            return parts
    raise Unanswered("invalid_url", f"{url!r} is not an MCP URL, such as http://127.0.0.1:PORT/mcp")


def _post(
    url: str, token: str, message: object, tool: str | None = None, hang_up: ExitStack | None = None
) -> tuple[int, dict[str, Any]]:
    """Post to the `tool`'s own route, which is beside `url`, or else to `url` itself."""
    parts = _split(url)
    try:
        body = json.dumps(message, ensure_ascii=False, allow_nan=False).encode()
        beside = parts.path.rstrip("/").removesuffix("/mcp")
        path = parts.path if tool is None else f"{beside}/tools/{quote(tool, safe='')}"
    except (TypeError, ValueError) as error:
        raise ToolError("invalid_request", f"the arguments are not valid JSON text: {error}") from None
    if len(body) > limits.ATTACH_FRAME_BYTES:
        raise ToolError("too_large", f"the request is over {limits.ATTACH_FRAME_BYTES} bytes: split it up")
    patience = limits.TOOL_DEADLINE + limits.CLIENT_ANSWER_GRACE
    with closing(HTTPConnection(parts.netloc, timeout=patience)) as connection:
        connected = False
        try:
            headers = {"Authorization": bearer(token), "Content-Type": _JSON, "Accept": _JSON}
            connection.connect()
            connected = True
            if hang_up is not None:
                hang_up.callback(_shut, connection.sock)
            with suppress(ConnectionError):  # a refusal can come before a long body is sent
                connection.request("POST", path, body, headers)
            response = connection.getresponse()
            if response.getheader("Content-Type") != _JSON:
                raise refused(url, response.status)
            return response.status, json.loads(response.read())
        except ConnectError as error:
            raise Unanswered(error.reason, error.message) from None
        except (OSError, HTTPException):
            if not connected:
                raise Unanswered("unavailable", not_running(url).message) from None
            raise Unanswered("interrupted", f"{url} stopped before it answered: try again") from None
