"""The Network on trio-websocket. A frame is one binary message: a msgpack array of byte strings.

A link is alive while any bytes come. Each end sends a heartbeat, which is a pong that nobody asked for
(RFC 6455, 5.5.3). Pings would not do: on a slow link the answer waits for minutes behind what is queued,
and the library stops reading until it has sent one, so two busy ends would wait for each other for ever.
"""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Annotated, TypeVar
from urllib.parse import urlsplit, urlunsplit

import trio
from msgspec import Meta
from trio_websocket import (
    ConnectionClosed,
    HandshakeError,
    WebSocketConnection,
    wrap_client_stream,
    wrap_server_stream,
)

from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Codec, Malformed, encode

from .dialling import (
    basic_login,
    http_status,
    open_stream,
    proxy_for,
    shown_url,
    spell_status,
    split_url,
    system_trust,
)
from .eager_tcp import EagerTcpStream
from .meter import Meter, MeteredStream
from .ports import Connection, Handler, LinkClosed
from .supervisor import root_cause
from .watched_stream import WatchedStream

_FRAME: Codec[list[bytes]] = Codec(Annotated[list[bytes], Meta(max_length=limits.FRAME_MESSAGES)])
_SIZES = {"message_queue_size": 1, "max_message_size": limits.FRAME_BYTES, "receive_buffer_size": 64 * 1024}
_CLOSE_TIMEOUT = 1.0
T = TypeVar("T")


def _why(error: BaseException) -> str:
    cause = root_cause(error.__cause__ or error)
    return getattr(cause, "strerror", None) or str(cause) or "timed out"


async def _handshake(stream: WatchedStream, step: Awaitable[T]) -> T:
    """Left to itself, the library goes on waiting for a handshake after the stream has ended."""
    with stream.until_it_ends:
        return await step
    raise LinkClosed("the connection closed during the handshake")


class _Dialled(WatchedStream):
    """Names the status of a refusal, which the library drops unless the page after it ends properly."""

    _answered = False

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        data = await super().receive_some(max_bytes)
        if not self._answered:
            self._answered = True
            if (status := http_status(data) or 0) >= 500:
                raise LinkClosed(
                    f"it answered {spell_status(status)}, so the service behind its proxy is down"
                )
            if status >= 200:
                fix = "check the URL's path, and that any proxy passes websockets on"
                raise LinkClosed(f"it answered {spell_status(status)}: {fix}")
        return data


class _Websocket:
    def __init__(self, socket: WebSocketConnection, on_frame: Callable[[], None]) -> None:
        self._socket, self._on_frame = socket, on_frame

    async def send(self, messages: list[bytes]) -> None:
        try:
            await self._socket.send_message(encode(messages))
        except ConnectionClosed:
            raise LinkClosed("the connection closed") from None

    async def receive(self) -> list[bytes]:
        try:
            frame = await self._socket.get_message()
            self._on_frame()
            if isinstance(frame, str):
                raise Malformed("it is text")
            return _FRAME.decode(frame)
        except ConnectionClosed:
            raise LinkClosed("the connection closed") from None
        except Malformed as error:
            raise LinkClosed(f"a frame is malformed: {error}") from None


class WebsocketNetwork:
    """`trust` checks the servers of `wss://` URLs (default: the system's CAs). `identity` serves TLS."""

    def __init__(
        self,
        *,
        trust: ssl.SSLContext | None = None,
        identity: ssl.SSLContext | None = None,
        keepalive: float = limits.KEEPALIVE,
    ) -> None:
        self._trust, self._identity, self._keepalive = trust, identity, keepalive
        self._accepted = 0
        self._meter = Meter()

    @asynccontextmanager
    async def connect(self, url: str) -> AsyncIterator[Connection]:
        parts, shown = split_url(url), shown_url(url)
        host, secure = parts.hostname or "", parts.scheme == "wss"
        port, proxy = parts.port or (443 if secure else 80), None
        try:
            proxy = proxy_for(host, port) if secure else None  # a proxy is not given what it could read
            with trio.fail_after(limits.HANDSHAKE_TIMEOUT):
                stream = await open_stream(host, port, proxy)
        except LinkClosed as error:
            raise LinkClosed(f"cannot reach {shown}: {error}") from None
        except (OSError, trio.TooSlowError) as error:
            way = f" through the proxy at {proxy.hostname}" if proxy else ""
            raise LinkClosed(f"cannot reach {shown}{way}: {_why(error)}") from None
        if secure:
            self._trust = self._trust or system_trust()
            stream = trio.SSLStream(stream, self._trust, server_hostname=host, https_compatible=True)
        dialled, resource = _Dialled(stream), urlunsplit(("", "", parts.path or "/", parts.query, ""))
        authority = parts.netloc.rpartition("@")[2]
        headers = [(b"Authorization", basic_login(parts).encode())] if parts.username else []
        options = {"extra_headers": headers, **_SIZES}
        async with self._session(stream, shown) as nursery:
            opening = wrap_client_stream(nursery, dialled, authority, resource, **options)  # type: ignore[arg-type]
            async with self._opened(await _handshake(dialled, opening), dialled, nursery) as connection:
                yield connection

    async def serve(self, address: str, handler: Handler, *, task_status: trio.TaskStatus[str]) -> None:
        parts = urlsplit(f"//{address}")
        listeners = await trio.open_tcp_listeners(parts.port or 0, host=parts.hostname)
        host, port = address.rpartition(":")[0], listeners[0].socket.getsockname()[1]
        task_status.started(f"{'wss' if self._identity else 'ws'}://{host}:{port}")
        await trio.serve_listeners(partial(self._accept, handler), listeners)

    async def _accept(self, handler: Handler, socket: trio.SocketStream) -> None:
        if self._accepted >= limits.LINKS:
            return
        stream: trio.abc.Stream = EagerTcpStream(socket)
        if self._identity:
            stream = trio.SSLStream(stream, self._identity, server_side=True, https_compatible=True)
        metered = MeteredStream(stream, self._meter)
        self._accepted += 1
        try:
            async with self._session(stream, "the client") as nursery:
                request = await _handshake(metered, wrap_server_stream(nursery, metered, **_SIZES))
                async with self._opened(
                    await request.accept(), metered, nursery, metered.finished_frame
                ) as connection:
                    await handler(connection)
        except LinkClosed:
            pass
        finally:
            self._accepted -= 1
            metered.finished_frame()

    @asynccontextmanager
    async def _session(self, stream: trio.abc.Stream, peer: str) -> AsyncIterator[trio.Nursery]:
        """Own the stream and the library's tasks. Whatever goes wrong in them ends this link alone."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.cancel_scope.relative_deadline = limits.HANDSHAKE_TIMEOUT
                if isinstance(stream, trio.SSLStream):
                    await stream.do_handshake()
                yield nursery
            if nursery.cancel_scope.deadline < float("inf"):
                raise LinkClosed(f"{peer} did not finish the handshake in time")
        except ExceptionGroup as group:
            error = group.exceptions[0]
            why = error.__cause__ or error if isinstance(error, trio.BrokenResourceError) else error
            if isinstance(error, HandshakeError | ConnectionClosed):
                why = LinkClosed("it does not speak sharness's websocket protocol")
            raise LinkClosed(f"the link to {peer} failed: {why}") from None
        finally:
            await trio.aclose_forcefully(stream)

    @asynccontextmanager
    async def _opened(
        self,
        socket: WebSocketConnection,
        stream: WatchedStream,
        nursery: trio.Nursery,
        on_frame: Callable[[], None] = lambda: None,
    ) -> AsyncIterator[Connection]:
        nursery.cancel_scope.deadline = float("inf")
        nursery.start_soon(self._beat, socket)
        nursery.start_soon(self._expect_bytes, stream)
        yield _Websocket(socket, on_frame)
        with trio.move_on_after(_CLOSE_TIMEOUT):
            await socket.aclose()
        nursery.cancel_scope.cancel()

    async def _beat(self, socket: WebSocketConnection) -> None:
        with suppress(ConnectionClosed):
            while True:
                await trio.sleep(self._keepalive)
                with trio.move_on_after(limits.FRAME_WRITE_TIMEOUT) as wait:
                    await socket.pong()
                if wait.cancelled_caught:
                    raise LinkClosed("the peer is not reading")

    async def _expect_bytes(self, stream: WatchedStream) -> None:
        patience = 2 * self._keepalive
        while (deadline := stream.heard_at + patience) > trio.current_time():
            await trio.sleep_until(deadline)
        raise LinkClosed(f"nothing was heard for {patience:g} s")
