"""A simulated endpoint's uploads and downloads, as Requests."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import count
from typing import Any

from sharness.client import EndpointError, SendError
from sharness.client.transfers import Take, Transfers
from sharness_protocol.communication.content import Part
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api


class SimulatedFiles(Transfers):
    def __init__(self, ask: Callable[[object], Awaitable[Any]]) -> None:
        self._ask = ask

    async def _put(self, pieces: Iterator[bytes], part: Part) -> Part:
        upload, buffer = None, b""
        for piece in pieces:
            if len(buffer := buffer + piece) > limits.FILE_CHUNK_BYTES:
                whole, buffer = buffer[: limits.FILE_CHUNK_BYTES], buffer[limits.FILE_CHUNK_BYTES :]
                upload = (await self._request(api.PutFile(whole, False, upload))).upload
        stored: api.Uploaded = await self._request(api.PutFile(buffer, True, upload))
        return part | {"size": stored.size, "sha256": stored.sha256}

    async def _get(self, sha256: str, take: Take) -> None:
        for index in count():
            piece: api.FilePiece = await self._request(api.ReadFile(sha256, index))
            take(piece.data)
            if (index + 1) * limits.FILE_CHUNK_BYTES >= piece.size:
                return

    async def _request(self, body: api.PutFile | api.ReadFile) -> Any:
        try:
            return await self._ask(body)
        except SendError as error:
            # A Crash ends an upload, as it ends a real client's connection.
            lost = isinstance(body, api.PutFile) and error.reason == "invalid_request"
            raise EndpointError("interrupted" if lost else error.reason, error.message) from None
