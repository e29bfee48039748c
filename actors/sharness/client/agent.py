"""Conveniences over any HarnessEndpoint. They use only the event loop's clock, so they can be simulated."""

import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from sharness_protocol.core import limits

from ..errors import SendError
from .interface import Content, Delivery, HarnessEndpoint, Sent
from .shared_reader import SharedReader, reader_of

Handler = Callable[[Delivery], Awaitable[object]]
OnError = Callable[[Delivery, Exception], object]

ERROR_LISTENERS: list[Callable[[Exception], object]] = []
"""Each is told of every exception that any `serve` retries, whatever its `on_error` does."""


async def reply(
    endpoint: HarnessEndpoint, delivery: Delivery, content: Content, slot: int = 0, **params: Any
) -> Sent:
    """Post in the delivery's conversation, at most once per delivery and slot: the first wording wins."""
    key = f"reply/{delivery.delivery_id}/{slot}"
    try:
        return await endpoint.send(delivery.address, content, key=key, **params)
    except SendError as error:
        if error.reason != "key_conflict" or error.post_id is None:
            raise
        return Sent(error.post_id, delivery.address)


def _log(delivery: Delivery, error: Exception) -> None:
    logging.getLogger("sharness").error(
        "delivery %s in %s failed, and will be retried",
        delivery.delivery_id,
        delivery.address,
        exc_info=error,
    )


async def serve(endpoint: HarnessEndpoint, handler: Handler, *, on_error: OnError = _log) -> None:
    """Call `handler` for each delivery, and acknowledge it when the handler returns.

    Each conversation is handled in order, and different ones concurrently. An exception goes to
    `on_error` and the delivery is retried with backoff, holding up its own conversation only.
    """
    with reader_of(endpoint) as reader:
        async with plain_task_group() as tasks:
            backlog = _Backlog(tasks, reader, handler, on_error)
            with reader.reading():
                async for delivery in endpoint.messages():
                    if not reader.take(delivery):
                        await backlog.add(delivery)


@asynccontextmanager
async def plain_task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises a lone exception as itself, so that `except SendError` works outside it."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    raise error


class _Backlog:
    def __init__(self, tasks: TaskGroup, reader: SharedReader, handler: Handler, on_error: OnError) -> None:
        self._tasks, self._handler, self._on_error = tasks, handler, on_error
        self._reader = reader
        self._conversations: dict[str, deque[Delivery]] = {}
        self._handled: deque[Delivery] = deque()
        self._bytes = 0
        self._room = anyio.Event()

    async def add(self, delivery: Delivery) -> None:
        if delivery.address not in self._conversations:
            self._conversations[delivery.address] = deque()
            self._tasks.start_soon(self._work, delivery.address, name=f"serve {delivery.address}")
        self._conversations[delivery.address].append(delivery)
        self._bytes += len(delivery.json)
        while self._bytes > limits.SERVE_BACKLOG_BYTES:
            self._room = anyio.Event()
            await self._room.wait()

    async def _work(self, address: str) -> None:
        waiting = self._conversations[address]
        turn_ends = anyio.current_time() + limits.HANDLER_TURN
        while waiting:
            if not await self._reader.release(waiting[0]):  # it was the result of an `ask`
                self._bytes -= len(waiting.popleft().json)
                self._room.set()
                continue
            await self._insist(self._handler, waiting[0])
            # The next handler does not wait for this acknowledgment's fsync, so many share one.
            self._handled.append(waiting.popleft())
            self._tasks.start_soon(self._acknowledge, name="acknowledge")
            # A handler need not await anything. Yielding after each would cap it at one per loop pass.
            if anyio.current_time() >= turn_ends:
                await anyio.lowlevel.checkpoint()
                turn_ends = anyio.current_time() + limits.HANDLER_TURN
        del self._conversations[address]

    async def _acknowledge(self) -> None:
        delivery = self._handled.popleft()  # the oldest, in whatever order these tasks start
        await self._insist(lambda handled: handled.ack(), delivery)
        self._bytes -= len(delivery.json)
        self._room.set()

    async def _insist(self, action: Handler, delivery: Delivery) -> None:
        delay = limits.HANDLER_RETRY_DELAY
        while True:
            try:
                await action(delivery)
                return
            except Exception as error:
                for listener in ERROR_LISTENERS:
                    listener(error)
                self._on_error(delivery, error)
            await anyio.sleep(delay)
            delay = min(2 * delay, limits.HANDLER_RETRY_DELAY_MAX)
