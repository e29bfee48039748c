"""A TCP stream that spends fewer turns of the event loop on each message than Trio's own.

It is kept for this measurement: to send and receive one 400-byte frame takes 110 µs of CPU with it, and
140 µs with `trio.SocketStream`. (Both ends of a `WebsocketNetwork` link in one process, on loopback
without TLS, one frame in flight; medians of seven alternating runs of 3,000 frames; Python 3.11.)
"""

import os

import trio


class EagerTcpStream(trio.abc.Stream):
    """A link is nearly always writable and nearly never readable, so it writes first and waits first.

    `send_all` is no checkpoint when the data fits, which breaks Trio's rule. So use it only under a
    lock, as the websocket and TLS do: taking the lock is always a checkpoint.
    """

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream, self._socket = stream, stream.socket

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            sent = os.write(self._socket.fileno(), data)
        except OSError:
            sent = 0  # Trio's own call waits for room, or says what is wrong
        if sent < len(data):
            await self._stream.send_all(memoryview(data)[sent:])

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if max_bytes and (descriptor := self._socket.fileno()) >= 0:
            await trio.lowlevel.wait_readable(descriptor)
            try:
                return os.read(self._socket.fileno(), max_bytes)
            except OSError:
                pass
        return await self._stream.receive_some(max_bytes)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()
