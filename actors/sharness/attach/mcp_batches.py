"""JSON-RPC batches, which a server of revision 2025-03-26 must take and the SDK does not.

A batch is taken apart in front of the SDK, which runs its messages side by side as if each had come
alone. Their answers go back as one array.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
import msgspec
import trio

from sharness_protocol.core import limits

from ..serving.http import App, Asgi, Receive, Send, respond

_REVISION = b"2025-03-26"  # later ones forbid batches, and name themselves in a header
_INVALID_REQUEST, _PARSE_ERROR = -32600, -32700
Id = int | str
T = TypeVar("T")


class _Message(msgspec.Struct):
    id: Id | msgspec.UnsetType = msgspec.UNSET
    method: str | None = None
    params: Any = None


def _error(why: str, code: int = _INVALID_REQUEST) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": why}})


class _Unreadable(Exception):
    """Holds the one answer to a message or batch of which nothing is run."""


def _decode(text: bytes, type: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=type)
    except (ValueError, RecursionError) as error:
        raise _Unreadable(_error(f"this is not JSON: {error}", _PARSE_ERROR)) from None


@dataclass
class _Batch:
    messages: list[bytes]
    unanswered: set[Id]
    answers: list[bytes]

    @classmethod
    def parse(cls, text: bytes) -> "_Batch":
        items = _decode(text, list[msgspec.Raw])
        if not 1 <= len(items) <= limits.MCP_BATCH_MESSAGES:
            raise _Unreadable(_error(f"a batch holds 1 to {limits.MCP_BATCH_MESSAGES} messages"))
        batch = cls([], set(), [])
        for item in map(bytes, items):
            message = _read(item)
            if message is None or message.method is None or message.id in batch.unanswered:
                batch.answers.append(_error("this is neither a notification nor a request with a new id"))
                continue
            batch.messages.append(item)
            if message.id is not msgspec.UNSET:
                batch.unanswered.add(message.id)
        return batch

    def answer(self) -> bytes:
        return b"[" + b",".join(self.answers) + b"]"


def _read(text: bytes | str) -> _Message | None:
    try:
        return msgspec.json.decode(text, type=_Message)
    except (ValueError, RecursionError):
        return None


async def serve_batches(app: App, scope: Asgi, receive: Receive, send: Send) -> None:
    """Pass a request to `app`, which answers in JSON: whole, or a message at a time if it is a batch."""
    if (
        scope["method"] != "POST"
        or dict(scope["headers"]).get(b"mcp-protocol-version", _REVISION) != _REVISION
    ):
        return await app(scope, receive, send)
    body, last = bytearray(), {"type": "http.request", "more_body": True}
    while last.get("more_body") and len(body) <= limits.ATTACH_FRAME_BYTES:
        body += (last := await receive()).get("body", b"")
    if len(body) > limits.ATTACH_FRAME_BYTES or not body.lstrip().startswith(b"["):
        return await app(scope, _starting_with(last | {"body": bytes(body)}, receive), send)
    try:
        batch = _Batch.parse(bytes(body))
    except _Unreadable as error:
        return await respond(scope, send, 400, "application/json", error.args[0])
    async with trio.open_nursery() as nursery:

        async def give_up_with_the_caller() -> None:
            await receive()  # after the body, only a disconnection can come
            nursery.cancel_scope.cancel()

        nursery.start_soon(give_up_with_the_caller)
        async with trio.open_nursery() as calls:
            for message in batch.messages:
                calls.start_soon(_post, app, scope, message, batch.answers)
        nursery.cancel_scope.cancel()
    status, answer = (200, batch.answer()) if batch.answers else (202, b"")
    await respond(scope, send, status, "application/json", answer)


def _starting_with(first: Asgi, then: Receive) -> Receive:
    unread = [first]

    async def receive() -> Asgi:
        return unread.pop() if unread else await then()

    return receive


async def _post(app: App, scope: Asgi, message: bytes, answers: list[bytes]) -> None:
    answer = bytearray()

    async def send(part: Asgi) -> None:
        answer.extend(part.get("body", b""))

    headers = [header for header in scope["headers"] if header[0] != b"content-length"]
    receive = _starting_with({"type": "http.request", "body": message}, trio.sleep_forever)
    await app(scope | {"headers": headers}, receive, send)
    if answer:
        answers.append(bytes(answer) if _read(bytes(answer)) else _error(answer.decode(errors="replace")))


class BatchedLines:
    """Stands between the SDK and a pair of streams, as both its input file and its output file."""

    def __init__(self, source: anyio.AsyncFile[bytes], sink: anyio.AsyncFile[bytes]) -> None:
        self._source, self._sink = source, sink
        self._batches: dict[Id, _Batch] = {}
        self._writing = trio.Lock()

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._source:
            for message in await self._split(line) if line.strip() else []:
                yield message.decode(errors="replace")
                notice = _read(message) if self._batches else None
                if notice and notice.method == "notifications/cancelled" and isinstance(notice.params, dict):
                    await self._settle(notice.params.get("requestId"), [])  # it will get no answer

    async def write(self, line: str) -> None:
        answer = _read(line) if self._batches else None
        if not (answer and answer.method is None and await self._settle(answer.id, [line.strip().encode()])):
            await self._put(line.strip().encode())

    async def flush(self) -> None:
        """Each line is flushed as it is written."""

    async def _split(self, line: bytes) -> list[bytes]:
        try:
            if not line.lstrip().startswith(b"["):
                _decode(line, msgspec.Raw)  # the SDK drops what is not JSON, and tells nobody
                return [line]
            batch = _Batch.parse(line)
        except _Unreadable as error:
            await self._put(error.args[0])
            return []
        self._batches |= dict.fromkeys(batch.unanswered, batch)
        await self._put_if_complete(batch)
        return batch.messages

    async def _settle(self, id: object, answers: list[bytes]) -> bool:
        """Whether a batch was waiting for request `id`."""
        if not isinstance(id, Id) or (batch := self._batches.pop(id, None)) is None:
            return False
        batch.unanswered.remove(id)
        batch.answers += answers
        await self._put_if_complete(batch)
        return True

    async def _put_if_complete(self, batch: _Batch) -> None:
        if batch.answers and not batch.unanswered:
            await self._put(batch.answer())

    async def _put(self, line: bytes) -> None:
        async with self._writing:
            await self._sink.write(line + b"\n")
            await self._sink.flush()
