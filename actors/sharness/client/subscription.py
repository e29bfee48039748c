"""The iterator behind `messages()`.

It has a connection of its own, which it reads only when asked for a delivery. So a slow reader is
held back by TCP, with no queue to grow, while the answers to its sends and acks still get through.
"""

import os
from collections import deque
from collections.abc import Callable
from typing import Self

import anyio
import anyio.lowlevel

from sharness_protocol.core import limits

from ..errors import EndpointError, Superseded
from .dial import Dialer, Socket, closed_on_error, request
from .framing import Closed
from .interface import Delivery


class Subscription:
    def __init__(
        self, dialer: Dialer, to_delivery: Callable[[bytes], Delivery], previous: "Subscription | None"
    ) -> None:
        self._dialer, self._to_delivery, self._previous = dialer, to_delivery, previous
        self._reader = os.urandom(12).hex()
        self._socket: Socket | None = None
        self._ready: deque[Delivery] = deque()
        self._after: str | None = None
        self._resume = False
        self._ended: Exception | None = None
        self._waiting = anyio.CancelScope()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if previous := self._previous:
            self._previous = None
            await previous.end(Superseded())
        while not self._ended:
            if self._ready:
                return self._ready.popleft()
            with anyio.CancelScope() as self._waiting:
                await self._read()
        raise self._ended

    async def aclose(self) -> None:
        await self.end(StopAsyncIteration())

    async def end(self, why: Exception) -> None:
        """Make this iterator, and any that it has yet to displace, raise `why` from now on."""
        subscription: Subscription | None = self
        while subscription:
            subscription._ended = subscription._ended or why
            subscription._waiting.cancel()
            await subscription._hang_up()
            subscription = subscription._previous

    async def _hang_up(self) -> None:
        socket, self._socket = self._socket, None
        if socket:
            await socket.aclose()

    async def _read(self) -> None:
        try:
            if self._socket is None:
                async with closed_on_error(await self._dialer.dial()) as socket:
                    params = {"reader": self._reader, "resume": self._resume, "after": self._after}
                    await socket.send(deque([request(1, "subscribe", params)]))
                self._socket = socket
            messages = await self._socket.messages()
        except Closed:
            await self._hang_up()
            await anyio.sleep(limits.RECONNECT_DELAY)
            return
        self._resume = True
        for message in messages:
            reason = message.error and message.error.data.get("reason")
            if message.method == "delivery":
                self._ready.append(self._to_delivery(bytes(message.params)))
                self._after = self._ready[-1].delivery_id
            elif "superseded" in (message.method, reason):
                await self.end(Superseded())
            elif message.error:
                await self.end(EndpointError(reason or "invalid_request", message.error.message))
