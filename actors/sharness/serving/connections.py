"""Accepted connections, whose clients cannot hold a process up by their number or by not reading."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from sharness_protocol.core import limits

_READ_BYTES = 256 * limits.KIB


class ClientStream(trio.abc.Stream):
    def __init__(self, stream: trio.SocketStream) -> None:
        self.socket = stream.socket  # which SocketStream has given TCP_NODELAY
        self._stream = stream
        self._unread = b""

    async def starts_with(self, prefix: bytes) -> bool:
        """Look at the first bytes, leaving them to be read."""
        while len(self._unread) < len(prefix) and (data := await self._stream.receive_some()):
            self._unread += data
        return self._unread.startswith(prefix)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        size = max_bytes or _READ_BYTES
        data, self._unread = self._unread[:size], self._unread[size:]
        return data or await self._stream.receive_some(size)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with trio.move_on_after(limits.ATTACH_WRITE_TIMEOUT):
            return await self._stream.send_all(data)
        self.socket.close()
        raise trio.BrokenResourceError("the client stopped reading")

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def send_eof(self) -> None:
        await self._stream.send_eof()

    async def linger(self) -> None:
        """Closing with input unread resets the connection, and the client may never see why it ended."""
        with (
            trio.move_on_after(limits.ATTACH_CLOSE_TIMEOUT),
            suppress(trio.BrokenResourceError, trio.ClosedResourceError),
        ):
            await self.send_eof()
            while await self.receive_some():
                pass

    async def aclose(self) -> None:
        await self._stream.aclose()


async def serve_connections(
    listeners: list[trio.SocketListener],
    serve: Callable[[ClientStream], Awaitable[None]],
    most: int,
    busy: bytes = b"",
) -> None:
    """Serve `most` connections at a time, and say only `busy` to any more. Cancelling closes all at once."""
    streams: set[ClientStream] = set()

    async def accept(accepted: trio.SocketStream) -> None:
        stream = ClientStream(accepted)
        try:
            if len(streams) >= most:
                await stream.send_all(busy)
            else:
                streams.add(stream)
                await serve(stream)
        except* (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError):
            pass
        except* Exception:
            logging.getLogger("sharness").exception("a connection failed")
        finally:
            streams.discard(stream)

    async with trio.open_nursery() as handlers:
        try:
            await trio.serve_listeners(accept, listeners, handler_nursery=handlers)
        finally:
            for stream in streams:
                stream.socket.close()  # hypercorn shields its writes from cancellation, but not from this
