"""JSON-RPC batches, which a server of revision 2025-03-26 must take and the SDK does not.

A batch is taken apart in front of the SDK, which runs its messages side by side as if each had come
alone. Their answers go back as one array.
"""

import json
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import anyio
import msgspec
import trio

from sharness_protocol.core import limits

from ..serving.http import App, Asgi, Receive, Send, respond

_REVISION = b"2025-03-26"  # later ones forbid batches, and name themselves in a header
_INVALID_REQUEST, _PARSE_ERROR = -32600, -32700
Id = int | str


class _Message(msgspec.Struct):
    id: Id | msgspec.UnsetType = msgspec.UNSET
    method: str | None = None
    params: Any = None


def _error(why: str, code: int = _INVALID_REQUEST) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": why}})


class _Unreadable(Exception):
    """Holds the one answer to a message or batch of which nothing is run."""


@contextmanager
def _as_json() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise _Unreadable(_error(f"this is not JSON in UTF-8: {error}", _PARSE_ERROR)) from None


@dataclass
class _Batch:
    messages: list[bytes]
    unanswered: set[Id]
    answers: list[bytes]

    @classmethod
    def parse(cls, text: bytes) -> "_Batch":
        with _as_json():
            items = msgspec.json.decode(text, type=list[msgspec.Raw])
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
        self._calls: dict[Id, trio.Event] = {}
        self._writing = trio.Lock()

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._source:
            for text in await self._split(line.removeprefix(BOM_UTF8)) if line.strip() else []:
                message = _read(text) or _Message()
                if message.method == "tools/call" and message.id is not msgspec.UNSET:
                    self._calls.setdefault(message.id, trio.Event())
                yield text.decode()
                if message.method == "notifications/cancelled" and isinstance(message.params, dict):
                    await self._settle(id := message.params.get("requestId"), [])  # it will get no answer
                    self._end_call(id)
        # The SDK would answer "Connection closed" to calls that may yet send their posts.
        with trio.move_on_after(limits.TOOL_DEADLINE):
            for call in list(self._calls.values()):
                await call.wait()

    async def write(self, line: str) -> None:
        answer = _read(line) if self._batches or self._calls else None
        id = answer.id if answer and answer.method is None else None
        if not await self._settle(id, [line.strip().encode()]):
            await self._put(line.strip().encode())
        self._end_call(id)

    def _end_call(self, id: object) -> None:
        if isinstance(id, Id) and id in self._calls:
            self._calls.pop(id).set()

    async def flush(self) -> None:
        """Each line is flushed as it is written."""

    async def _split(self, line: bytes) -> list[bytes]:
        try:
            with _as_json():  # the SDK drops what is not, and tells nobody
                if not isinstance(json.loads(line.decode()), list):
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
