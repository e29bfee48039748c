"""Opens the websocket to an endpoint, directly and never through a proxy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
from anyio.abc import ByteStream
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidURI
from websockets.http11 import Response
from websockets.uri import parse_uri

from sharness_protocol.core import limits

from ..errors import ConnectError, Token, bearer, not_running, refused
from .framing import Closed, FramedSocket

_ENDED = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Problem(msgspec.Struct):
    message: str
    data: dict[str, Any] = {}


class Message(msgspec.Struct):
    """A response or a notification. Its payload stays undecoded until its type is known."""

    id: int | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()
    error: Problem | None = None


_decode = msgspec.json.Decoder(Message | list[Message]).decode


def request(number: int, method: str, params: object) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


class Socket(FramedSocket):
    def __init__(self, protocol: ClientProtocol, stream: ByteStream) -> None:
        super().__init__(protocol, self._read_stream, self._write_stream)
        self._stream = stream

    async def messages(self) -> list[Message]:
        decoded: Message | list[Message] = _decode(await self.receive())
        return decoded if isinstance(decoded, list) else [decoded]

    async def aclose(self) -> None:
        await anyio.aclose_forcefully(self._stream)

    async def _read_stream(self) -> bytes:
        try:
            return await self._stream.receive(limits.ATTACH_BATCH_BYTES // 2)
        except _ENDED:
            raise Closed from None

    async def _write_stream(self, data: bytes) -> None:
        try:
            await self._stream.send(data)
        except _ENDED:
            raise Closed from None


class Dialer:
    def __init__(self, url: str, token: Token) -> None:
        self.url, self._token = url.strip(), token
        try:
            self._uri = parse_uri(self.url)
        except (InvalidURI, ValueError):
            raise ConnectError(
                "invalid_url", f"{url!r} is not a websocket URL, such as ws://127.0.0.1:PORT/ws"
            ) from None

    async def dial(self, patience: float = float("inf")) -> Socket:
        """Connect, trying again for `patience` seconds while the endpoint is away."""
        deadline, delay = anyio.current_time() + patience, limits.RECONNECT_DELAY
        while True:
            try:
                return await self._attempt()
            except ConnectError as error:
                if error.reason != "unavailable" or anyio.current_time() >= deadline:
                    raise
            await anyio.sleep(delay)
            delay = min(2 * delay, limits.CLIENT_RECONNECT_DELAY_MAX)

    async def _attempt(self) -> Socket:
        uri, protocol = self._uri, ClientProtocol(self._uri, max_size=None)
        authorization = bearer(self._token)
        with suppress(Closed, *_ENDED), anyio.fail_after(limits.HANDSHAKE_TIMEOUT):
            stream: ByteStream = await (
                anyio.connect_tcp(uri.host, uri.port, tls=True)
                if uri.secure
                else anyio.connect_tcp(uri.host, uri.port)
            )
            async with closed_on_error(Socket(protocol, stream)) as socket:
                greeting = protocol.connect()
                greeting.headers["Authorization"] = authorization
                protocol.send_request(greeting)
                response = await socket.handshake()
                assert isinstance(response, Response)
                if protocol.handshake_exc:
                    raise refused(self.url, response.status_code)
                return socket
        raise not_running(self.url)


@asynccontextmanager
async def closed_on_error(socket: Socket) -> AsyncIterator[Socket]:
    try:
        yield socket
    except BaseException:
        await socket.aclose()
        raise
