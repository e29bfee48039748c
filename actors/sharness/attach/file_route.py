"""`PUT /files` and `GET /files/SHA256`. Each holds one piece of the file at a time."""

from urllib.parse import parse_qsl

from sharness_protocol.communication.content import Part
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api

from ..client.transfers import describe, too_large
from ..runtime.actor import Actor
from ..serving.http import Asgi, Receive, Send, headers_of, respond, start_download
from ..tools.guidance import explained
from ..tools.rendering import render

_STATUS = {"unknown_file": 404, "pending": 409, "too_large": 413, "overloaded": 503, "interrupted": 503}
_UNSTATED = "application/x-www-form-urlencoded"  # what curl and urllib call any body


def is_file_route(path: str) -> bool:
    return path == "/files" or path.startswith("/files/")


async def serve_file(actor: Actor, scope: Asgi, receive: Receive, send: Send, *, owner: bool = False) -> None:
    body, sha256 = _Body(receive), scope["path"].removeprefix("/files").strip("/")
    try:
        if scope["method"] == "GET" and sha256:
            return await _download(actor, sha256, send, owner)
        if scope["method"] != "PUT" or sha256:
            raise Failure("invalid_request", "use PUT /files?name=NAME, or GET /files/SHA256")
        status, answer = 200, await _upload(actor, scope, body)
    except Failure as failure:
        await body.discard()  # or the answer could be lost
        status, answer = _STATUS.get(failure.reason, 400), explained(failure)
    await respond(scope, send, status, "application/json", render(answer).encode(), connection="close")


class _Body:
    def __init__(self, receive: Receive) -> None:
        self._receive, self._buffer, self._more = receive, bytearray(), True

    async def piece(self) -> tuple[bytes, bool]:
        """And whether it is the last."""
        while self._more and len(self._buffer) <= limits.FILE_CHUNK_BYTES:
            message = await self._receive()
            self._more = message.get("more_body", False)
            if message["type"] != "http.request":
                raise Failure("invalid_request", "the upload was cut short")
            self._buffer += message.get("body", b"")
        data = bytes(self._buffer[: limits.FILE_CHUNK_BYTES])
        del self._buffer[: limits.FILE_CHUNK_BYTES]
        return data, not (self._more or self._buffer)

    async def discard(self) -> None:
        while self._more:
            self._more = (await self._receive()).get("more_body", False)


async def _upload(actor: Actor, scope: Asgi, body: _Body) -> Part:
    headers = dict(headers_of(scope))
    try:
        query = dict(parse_qsl(scope["query_string"].decode(), errors="strict"))
    except UnicodeDecodeError:
        raise Failure("invalid_request", "write the name in UTF-8, and percent-encode it") from None
    if set(query) != {"name"}:
        raise Failure("invalid_request", "use PUT /files?name=NAME, with the file's type as Content-Type")
    kind = headers.get("content-type", "").lower()
    if kind.startswith("multipart/form-data"):
        raise Failure("invalid_request", "send the file itself as the body, and not in a form")
    part = describe(query["name"], None if kind.startswith(_UNSTATED) else kind)
    if int(headers.get("content-length", 0)) > limits.FILE_BYTES:
        raise too_large()
    upload = None
    try:
        while True:
            stored = await actor.call(api.PutFile(*await body.piece(), upload))
            if stored.sha256 is not None:
                return part | {"size": stored.size, "sha256": stored.sha256}
            upload = stored.upload
    except BaseException:
        if upload is not None:  # a short piece that is not the last ends the upload, and frees its place
            actor.submit(api.PutFile(b"", False, upload), lambda _: None)
        raise


async def _download(actor: Actor, sha256: str, send: Send, owner: bool) -> None:
    piece = await actor.call(api.ReadFile(sha256, 0, owner))
    await start_download(send, piece.size)
    for index in range(1, -(-piece.size // limits.FILE_CHUNK_BYTES)):
        await send({"type": "http.response.body", "body": piece.data, "more_body": True})
        try:
            piece = await actor.call(api.ReadFile(sha256, index, owner))
        except Failure:
            return  # the connection ends short of its Content-Length, which every client reports
    await send({"type": "http.response.body", "body": piece.data})
