"""One budget for the unfinished frames of all the connections that a listener has accepted."""

import trio

from sharness_protocol.core import limits

from .watched_stream import WatchedStream

_HEARTBEAT_BYTES = 16  # not counted, or an idle connection would look like a very old frame


class Meter:
    """Past the budget, the connection whose frame is oldest is closed: an honest frame does not linger."""

    def __init__(self) -> None:
        self._held: dict[MeteredStream, int] = {}
        self._total = 0

    async def add(self, stream: "MeteredStream", size: int) -> None:
        self._held[stream] = self._held.get(stream, 0) + size
        self._total += size
        while self._total > limits.UNFINISHED_FRAMES_BYTES:
            oldest = next(iter(self._held))
            self.release(oldest)
            await trio.aclose_forcefully(oldest)

    def release(self, stream: "MeteredStream") -> None:
        self._total -= self._held.pop(stream, 0)


class MeteredStream(WatchedStream):
    def __init__(self, inner: trio.abc.Stream, meter: Meter) -> None:
        super().__init__(inner)
        self._meter = meter

    def finished_frame(self) -> None:
        self._meter.release(self)

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        data = await super().receive_some(max_bytes)
        if len(data) > _HEARTBEAT_BYTES:
            await self._meter.add(self, len(data))
        return data

    async def aclose(self) -> None:
        self.finished_frame()
        await super().aclose()
