"""A stream that tells what the websocket library does not: when it last heard, and that it ended."""

import trio


class WatchedStream(trio.abc.Stream):
    def __init__(self, inner: trio.abc.Stream) -> None:
        self._inner = inner
        self.heard_at = trio.current_time()
        """When bytes last came, even if they were only a part of a frame."""
        self.until_it_ends = trio.CancelScope()
        """Cancelled once either side has closed the stream, or it has broken."""

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        try:
            data = await self._inner.receive_some(max_bytes)
        except trio.BrokenResourceError:
            self.until_it_ends.cancel()
            raise
        if data:
            self.heard_at = trio.current_time()
        else:
            self.until_it_ends.cancel()
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await self._inner.send_all(data)
        except trio.BrokenResourceError:
            self.until_it_ends.cancel()
            raise

    async def wait_send_all_might_not_block(self) -> None:
        await self._inner.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        self.until_it_ends.cancel()
        await self._inner.aclose()
