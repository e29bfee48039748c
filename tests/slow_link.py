"""A TCP proxy on loopback that is as slow as a real network, for tests and benchmarks.

    with SlowLink(router.url, delay=0.1, download=40 * 1024) as link:
        run("invite", ..., "--router-url", link.url)

It runs in a thread of its own, so it serves blocking, Trio and asyncio callers alike.
"""

import math
import threading
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import urlsplit

import trio

_CHUNK_BYTES = 64 * 1024
_CHUNK_SECONDS = 0.02
"""A limited direction is read in chunks that take this long, so that its bytes come evenly."""
_CHUNKS_UNDER_WAY = 4096


class SlowLink:
    """Passes each connection at `url` on to `target`, a URL with a host and a port.

    `delay` is in seconds each way. `upload` (towards the target) and `download` are bytes a second, for each
    connection. All three may be changed while it runs. `carried` counts the bytes passed on, by direction.
    Connecting itself is not delayed, and nothing is lost.
    """

    def __init__(self, target, *, delay=0.0, upload=math.inf, download=math.inf):
        self._target = urlsplit(target)
        if not (self._target.hostname and self._target.port):
            raise ValueError(f"{target!r} is not a URL with a host and a port")
        if not (delay >= 0 and upload > 0 and download > 0):
            raise ValueError("the delay must not be negative, and each rate must be above zero")
        self.delay, self.upload, self.download = delay, upload, download
        self.carried = {"upload": 0, "download": 0}

    def __enter__(self):
        self._listening, self._ended = Future(), Future()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self.url = self._target._replace(netloc=f"127.0.0.1:{self._listening.result()}").geturl()
        return self

    def __exit__(self, *_):
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._scope.cancel)
        self._thread.join()
        self._ended.result()

    def _run(self):
        try:
            self._ended.set_result(trio.run(self._serve))
        except BaseException as error:  # for the caller's thread to raise
            (self._ended if self._listening.done() else self._listening).set_exception(error)

    async def _serve(self):
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        with trio.CancelScope() as self._scope:
            self._token = trio.lowlevel.current_trio_token()
            self._listening.set_result(listener.socket.getsockname()[1])
            await trio.serve_listeners(self._connect, [listener])

    async def _connect(self, near):
        try:
            far = await trio.open_tcp_stream(self._target.hostname, self._target.port)
        except OSError:
            return  # which closes `near`, as a proxy does whose target is down
        try:
            async with far, trio.open_nursery() as nursery:
                for direction, source, sink in ("upload", near, far), ("download", far, near):
                    sender, receiver = trio.open_memory_channel(_CHUNKS_UNDER_WAY)
                    nursery.start_soon(self._read, direction, source, sender)
                    nursery.start_soon(self._write, direction, receiver, sink)
        except* trio.BrokenResourceError:
            pass  # one side has gone, and now the other is closed too

    async def _read(self, direction, source, under_way):
        """Give each chunk its time of arrival: it takes its turn on the wire, and then travels."""
        wire_free_at = -math.inf
        async with under_way:
            with suppress(trio.BrokenResourceError):  # what is under way still arrives
                while True:
                    size = min(_CHUNK_BYTES, getattr(self, direction) * _CHUNK_SECONDS)
                    if not (chunk := await source.receive_some(math.ceil(size))):
                        break
                    start = max(wire_free_at, trio.current_time())
                    wire_free_at = start + len(chunk) / getattr(self, direction)
                    await under_way.send((wire_free_at + self.delay, chunk))
                    await trio.sleep_until(start)  # so the rest waits at the sender

    async def _write(self, direction, under_way, sink):
        async for due, chunk in under_way:
            await trio.sleep_until(due)
            self.carried[direction] += len(chunk)
            await sink.send_all(chunk)
        await sink.send_eof()
