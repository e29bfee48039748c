"""Frames of JSON-RPC messages on a websocket, for both ends of `/ws`.

The `websockets` library does the protocol, without I/O. Driving it from the caller's own task saves
the hops through a reader task that its ready-made connections add to every message.
"""

from collections import deque
from collections.abc import Awaitable, Callable

import anyio
from websockets.frames import Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import Protocol, State

from sharness_protocol.core import limits


class Closed(Exception):
    """The connection is over."""


class FramedSocket:
    """`read` and `write` move bytes, and raise `Closed` or return nothing at the end of the stream."""

    def __init__(
        self,
        protocol: Protocol,
        read: Callable[[], Awaitable[bytes]],
        write: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self._protocol, self._read, self._write = protocol, read, write
        self._events: deque[Request | Response | Frame] = deque()
        self._message = bytearray()
        self._writing = anyio.Lock(fast_acquire=True)

    async def handshake(self) -> Request | Response:
        """The other end's half of the opening handshake."""
        while not self._events:
            await self._fill()
        event = self._events.popleft()
        assert not isinstance(event, Frame)
        return event

    async def receive(self) -> bytearray:
        """The next whole message. Cancelling this loses nothing."""
        while True:
            while not self._events:
                await self._fill()
            frame = self._events.popleft()
            if isinstance(frame, Frame) and frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                self._message += frame.data
                if frame.fin:
                    message, self._message = self._message, bytearray()
                    return message

    async def send(self, messages: deque[bytes]) -> int:
        """Take one frame's worth from the front of `messages`, send it, and return its size."""
        if self._protocol.state is not State.OPEN:
            raise Closed
        batch = [messages.popleft()]
        size = len(batch[0])
        for _ in range(min(len(messages), limits.ATTACH_FRAME_MESSAGES - 1)):
            if size + len(messages[0]) > limits.ATTACH_BATCH_BYTES:
                break
            size += len(messages[0])
            batch.append(messages.popleft())
        self._protocol.send_text(batch[0] if len(batch) == 1 else b"[%b]" % b",".join(batch))
        await self.flush()
        return size

    async def close(self, code: int, reason: str = "") -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(code, reason)
            await self.flush()

    async def flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            async with self._writing:
                await self._write(data)

    async def _fill(self) -> None:
        protocol = self._protocol
        await self.flush()  # pongs, and the answer to a close or a bad frame
        if protocol.close_rcvd or protocol.parser_exc or protocol.handshake_exc:
            raise Closed
        if not (data := await self._read()):
            raise Closed
        protocol.receive_data(data)
        self._events.extend(protocol.events_received())
