"""An actor's connections: dialling with backoff, accepting, and one bounded queue out of each."""

from collections import deque
from collections.abc import Sequence
from itertools import count, cycle
from random import Random

import trio

from sharness_protocol.core import limits
from sharness_protocol.core.node import LinkDown, LinkUp, Received

from .mailbox import Mailbox
from .ports import Connection, LinkClosed, Network

_DRAIN_TIMEOUT = 2.0


class _Link:
    def __init__(self, scope: trio.CancelScope) -> None:
        self.scope = scope
        self.queue: deque[bytes] = deque()
        self.size = 0
        self.closing = False
        self.reason = "the connection closed"
        self.writer = trio.lowlevel.ParkingLot()

    def end(self, reason: str) -> None:
        self.reason = reason
        self.scope.cancel()

    def next_frame(self) -> list[bytes]:
        """What is ready, since a frame costs far more than a message. But none of a frame's messages
        arrives before all have, so it is kept short enough for a slow link."""
        frame = [self.queue.popleft()]
        size = len(frame[0])
        while self.queue and len(frame) < limits.FRAME_MESSAGES:
            if size + len(self.queue[0]) > limits.FRAME_BATCH_BYTES:
                break
            frame.append(self.queue.popleft())
            size += len(frame[-1])
        self.size -= size
        return frame


class Links:
    def __init__(self, network: Network, mailbox: Mailbox, seed: bytes) -> None:
        self._network = network
        self._mailbox = mailbox
        self._jitter = Random(seed)
        self._open: dict[str, _Link] = {}
        self._accepted = count(1)

    def send(self, name: str, message: bytes) -> None:
        link = self._open.get(name)
        if link is None or link.closing:
            return
        if link.size + len(message) > limits.LINK_QUEUE_BYTES:
            link.closing = True
            link.end("the peer is not reading")
            return
        link.queue.append(message)
        link.size += len(message)
        link.writer.unpark()

    def close(self, name: str) -> None:
        if (link := self._open.get(name)) and not link.closing:
            link.closing = True
            link.scope.deadline = trio.current_time() + _DRAIN_TIMEOUT
            link.writer.unpark()

    async def accept(self, connection: Connection) -> None:
        name = f"#{next(self._accepted)}"
        reason = "the connection was lost"
        try:
            reason = await self._carry(name, connection)
        finally:
            self._mailbox.put_now([LinkDown(name, reason)])

    async def dial(self, name: str, urls: Sequence[str]) -> None:
        """Keep link `name` connected to one of `urls`."""
        delay = limits.RECONNECT_DELAY
        for url in cycle(urls):
            opened, reason = trio.current_time(), ""
            try:
                async with self._network.connect(url) as connection:
                    reason = await self._carry(name, connection)
            except LinkClosed as error:
                reason = reason or str(error)
            self._mailbox.put_now([LinkDown(name, reason)])
            lasted = trio.current_time() - opened > limits.RECONNECT_DELAY_MAX
            delay = limits.RECONNECT_DELAY if lasted else min(1.5 * delay, limits.RECONNECT_DELAY_MAX)
            await trio.sleep(delay * self._jitter.uniform(0.5, 1))

    async def _carry(self, name: str, connection: Connection) -> str:
        try:
            async with trio.open_nursery() as nursery:
                link = self._open[name] = _Link(nursery.cancel_scope)
                self._mailbox.put_now([LinkUp(name)])
                nursery.start_soon(self._write, link, connection)
                try:
                    while not link.closing:
                        await self._mailbox.put(
                            [Received(name, message) for message in await connection.receive()]
                        )
                except LinkClosed as error:
                    link.end(str(error))
        finally:
            del self._open[name]
        return link.reason

    async def _write(self, link: _Link, connection: Connection) -> None:
        try:
            while link.queue or not link.closing:
                if link.queue:
                    await connection.send(link.next_frame())
                else:
                    await link.writer.park()
            link.end("this side closed the connection")
        except LinkClosed as error:
            link.end(str(error))
