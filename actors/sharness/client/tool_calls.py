"""Calls one MCP tool, for short-lived commands that cannot spend a second importing the SDK."""

import json
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

from sharness_protocol.core import limits

from ..errors import ConnectError, EndpointError, bearer, not_running, refused

_REVISION = "2026-07-28"
_META = {
    "io.modelcontextprotocol/protocolVersion": _REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class ToolError(EndpointError):
    """A tool failed. The reason is `unavailable` when the endpoint is not running."""


class Unanswered(ToolError):
    """The endpoint gave no answer, as opposed to answering with a failure."""


def call_tool(
    mcp_url: str, token: str, name: str, arguments: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the tool's structured result, or raise `ToolError`. This blocks the thread."""
    params = {"name": name, "arguments": dict(arguments or {}), "_meta": _META}
    try:
        body = json.dumps(
            {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            ensure_ascii=False,
            allow_nan=False,
        ).encode()
    except (TypeError, ValueError) as error:
        raise ToolError("invalid_request", f"the arguments are not valid JSON text: {error}") from None
    if len(body) > limits.ATTACH_FRAME_BYTES:
        raise ToolError("too_large", f"the request is over {limits.ATTACH_FRAME_BYTES} bytes: split it up")
    try:
        answer = _post(mcp_url, token, name, body)
    except ConnectError as error:
        raise Unanswered(error.reason, error.message) from None
    if "error" in answer:
        raise ToolError("invalid_request", answer["error"]["message"])
    result: dict[str, Any] = answer["result"]["structuredContent"]
    if answer["result"].get("isError"):
        raise ToolError(result.pop("reason"), result.pop("message"), result)
    return result


def _split(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        plain = url.isascii() and len(url.split()) == 1
        if plain and parts.scheme == "http" and parts.hostname and parts.port != 0:
            return parts
    raise ConnectError("invalid_url", f"{url!r} is not an MCP URL, such as http://127.0.0.1:PORT/mcp")


def _post(url: str, token: str, name: str, body: bytes) -> Any:
    headers = {
        "Authorization": bearer(token),
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": _REVISION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": quote(name),
    }
    parts = _split(url)
    patience = limits.TOOL_DEADLINE + limits.CLIENT_ANSWER_GRACE
    with closing(HTTPConnection(parts.netloc, timeout=patience)) as connection:
        try:
            connection.connect()
        except OSError:
            raise not_running(url) from None
        try:
            connection.request("POST", parts.path, body, headers)
            response = connection.getresponse()
            if response.getheader("Content-Type") != "application/json":
                raise refused(url, response.status)
            return json.loads(response.read())
        except (OSError, HTTPException):
            raise ConnectError("interrupted", f"{url} stopped before it answered: try again") from None
