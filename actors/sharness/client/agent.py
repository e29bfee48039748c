"""Conveniences over any HarnessEndpoint. They use only the event loop's clock, so they can be simulated."""

import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sized
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, Literal, overload

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from sharness_protocol.core import limits

from ..errors import SendError, SetAside
from ..terminal import printable
from .interface import Content, Delivery, HarnessEndpoint, Sent
from .shared_reader import SharedReader, reader_of

Handler = Callable[[Delivery], Awaitable[object]]
OnError = Callable[[Delivery, Exception], object]

ERROR_LISTENERS: list[Callable[[Exception], object]] = []
"""Each is told of every exception that any `serve` retries, whatever its `on_error` does."""

UNHANDLED: ContextVar[Sized] = ContextVar("UNHANDLED")
"""Inside a handler: its delivery, and those of its conversation that wait behind it."""


@overload
async def reply(
    endpoint: HarnessEndpoint,
    delivery: Delivery,
    content: Content,
    slot: int = 0,
    *,
    if_last: Literal[False] = False,
    **params: Any,
) -> Sent: ...


@overload
async def reply(
    endpoint: HarnessEndpoint,
    delivery: Delivery,
    content: Content,
    slot: int = 0,
    *,
    if_last: bool | str,
    **params: Any,
) -> Sent | None: ...


async def reply(
    endpoint: HarnessEndpoint,
    delivery: Delivery,
    content: Content,
    slot: int = 0,
    *,
    if_last: bool | str = False,
    **params: Any,
) -> Sent | None:
    """Post in the delivery's conversation and thread, at most once per delivery and slot.

    The first wording wins. `reply_to=True` names the delivery's post. With `if_last=True`, this returns
    None unless this very content is posted, with no other member's post since the delivery's. An id in
    place of either True goes to `send` as it is.
    """
    params["if_last"] = if_last
    for name in ("reply_to", "if_last"):
        if (given := params.pop(name, None)) is True and delivery.post_id is None:
            raise SendError("invalid_request", f"this delivery is of no post: leave out {name}")
        if given:
            params[name] = delivery.post_id if given is True else given
    if delivery.thread and "reply_to" not in params:
        params.setdefault("thread", delivery.thread)
    key = f"reply/{delivery.delivery_id}/{slot}"
    try:
        return await endpoint.send(delivery.address, content, key=key, **params)
    except SendError as error:
        # After a conflict, the earlier wording may have lost its race, or claimed something else.
        if if_last is True and error.reason in ("stale", "key_conflict"):
            return None
        if if_last or error.reason != "key_conflict" or error.post_id is None:
            raise
        return Sent(error.post_id, delivery.address)


def _log(delivery: Delivery, error: Exception) -> None:
    logging.getLogger("sharness").error(
        "delivery %s in %s failed", delivery.delivery_id, delivery.address, exc_info=error
    )


async def serve(
    endpoint: HarnessEndpoint,
    handler: Handler,
    *,
    on_error: OnError = _log,
    attempts: int | None = None,
    retry_delay: float = limits.HANDLER_RETRY_DELAY,
) -> None:
    """Call `handler` for each delivery, and acknowledge it when the handler returns.

    Each conversation is handled in order, and different ones concurrently. An exception goes to
    `on_error` and the delivery is retried with backoff, holding up its own conversation only. After
    `attempts` failures, or at once if the handler raises `SetAside`, it is left to the owner.
    """
    with reader_of(endpoint) as reader:
        async with plain_task_group() as tasks:
            backlog = _Backlog(tasks, reader, handler, on_error, attempts, retry_delay)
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
    def __init__(
        self,
        tasks: TaskGroup,
        reader: SharedReader,
        handler: Handler,
        on_error: OnError,
        attempts: int | None,
        retry_delay: float,
    ) -> None:
        self._tasks, self._handler, self._on_error = tasks, handler, on_error
        self._reader, self._attempts, self._retry_delay = reader, attempts, retry_delay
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
        UNHANDLED.set(waiting := self._conversations[address])
        turn_ends = anyio.current_time() + limits.HANDLER_TURN
        while waiting:
            # The reader keeps the result of an `ask` for that call.
            if not (await self._reader.release(waiting[0]) and await self._handle(waiting[0])):
                self._bytes -= len(waiting.popleft().json)
                self._room.set()
                continue
            # The next handler does not wait for this acknowledgment's fsync, so many share one.
            self._handled.append(waiting.popleft())
            self._tasks.start_soon(self._acknowledge, name="acknowledge")
            # A handler need not await anything. Yielding after each would cap it at one per loop pass.
            if anyio.current_time() >= turn_ends:
                await anyio.lowlevel.checkpoint()
                turn_ends = anyio.current_time() + limits.HANDLER_TURN
        del self._conversations[address]

    async def _handle(self, delivery: Delivery) -> bool:
        """False if it was set aside."""
        try:
            await self._insist(self._handler, delivery, self._attempts)
            return True
        except SetAside as given_up:
            reason = str(given_up) or "the handler set it aside"
        await self._insist(lambda failed: failed.set_aside(reason), delivery)
        logging.getLogger("sharness").warning(
            "a delivery in %s was set aside, and `sharness held` lists it: %.500s",
            delivery.address,
            printable(reason),
        )
        return False

    async def _acknowledge(self) -> None:
        delivery = self._handled.popleft()  # the oldest, in whatever order these tasks start
        await self._insist(lambda handled: handled.ack(), delivery)
        self._bytes -= len(delivery.json)
        self._room.set()

    async def _insist(self, action: Handler, delivery: Delivery, attempts: int | None = None) -> None:
        delay, failures = self._retry_delay, 0
        while True:
            try:
                await action(delivery)
                return
            except SetAside:
                raise
            except Exception as error:
                for listener in ERROR_LISTENERS:
                    listener(error)
                self._on_error(delivery, error)
                failures += 1
                if attempts is not None and failures >= attempts:
                    cause = str(error) or type(error).__name__
                    raise SetAside(f"given up after attempt {failures}: {cause}") from None
            await anyio.sleep(delay)
            delay = min(2 * delay, max(self._retry_delay, limits.HANDLER_RETRY_DELAY_MAX))
