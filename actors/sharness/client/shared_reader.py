"""Where `serve` and any number of `ask` calls share an endpoint's one subscription.

`serve` reads it if it is running, and otherwise one of the asks does, passing over what is not
wanted: that stays unacknowledged, so it comes again. A result can overtake the answer to its own
`send`, so results wait here until every ask that might own them knows its operation id.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio

from sharness_protocol.core import limits

from ..errors import EndpointError, Superseded
from .interface import Delivery, HarnessEndpoint

_ENDINGS = ("result", "failure")


class Waiter:
    """One `ask` that waits for its result."""

    operation_id: str | None = None
    outcome: Delivery | Superseded | None = None


def _ending(delivery: Delivery) -> tuple[str, str] | None:
    id = delivery.fields.get("operation_id")
    return (id, delivery.kind) if id and delivery.kind in _ENDINGS else None


class SharedReader:
    def __init__(self, endpoint: HarnessEndpoint) -> None:
        self._endpoint = endpoint
        self._waiters: list[Waiter] = []
        self._unowned: dict[tuple[str, str], Delivery] = {}
        self.left: dict[str, Delivery] = {}
        """Results that an ask left unacknowledged, by operation. A subscription brings each only once."""
        self._reading = self.users = 0
        self._changed = anyio.Event()

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._reading += 1
        try:
            yield
        except Superseded as superseded:
            if self._reading == 1:  # by a stranger, from whom the next ask must not snatch it back
                for waiter in self._waiters:
                    waiter.outcome = waiter.outcome or superseded
            raise
        finally:
            self._reading -= 1
            self._notify()

    @contextmanager
    def waiter(self) -> Iterator[Waiter]:
        self._waiters.append(waiter := Waiter())
        try:
            yield waiter
        finally:
            self._waiters.remove(waiter)
            self._notify()

    def take(self, delivery: Delivery) -> bool:
        """Offer a delivery as it arrives. True if an ask has taken it."""
        if (ending := _ending(delivery)) is None:
            return False
        owners = [waiter for waiter in self._waiters if waiter.operation_id == ending[0]]
        for waiter in owners:
            waiter.outcome = waiter.outcome or delivery
        if owners:
            self._notify()
        else:
            self._unowned[ending] = delivery
        return bool(owners)

    async def release(self, delivery: Delivery) -> bool:
        """Whether a delivery that was not taken on arrival is now the handler's."""
        if (ending := _ending(delivery)) is None:
            return True
        earlier = list(self._waiters)
        while any(waiter.operation_id is None and waiter in self._waiters for waiter in earlier):
            await self._changed.wait()
        return self._unowned.pop(ending, None) is not None

    async def outcome(self, waiter: Waiter, operation_id: str) -> Delivery:
        """The `result` or `failure` delivery of this operation."""
        waiter.operation_id = operation_id
        waiter.outcome = waiter.outcome or self.left.get(operation_id)
        for kind in _ENDINGS:
            waiter.outcome = waiter.outcome or self._unowned.pop((operation_id, kind), None)
        self._notify()
        while waiter.outcome is None:
            if self._reading:
                await self._changed.wait()
            else:
                with suppress(Superseded), self.reading():
                    await self._read(waiter)
        if isinstance(waiter.outcome, Superseded):
            raise waiter.outcome
        return waiter.outcome

    async def _read(self, waiter: Waiter) -> None:
        messages = self._endpoint.messages()
        try:
            async for delivery in messages:
                self.take(delivery)
                if waiter.outcome:
                    return
            raise EndpointError("unavailable", "the client closed before the result came")
        finally:
            if close := getattr(messages, "aclose", None):
                with anyio.move_on_after(limits.ATTACH_CLOSE_TIMEOUT, shield=True):
                    await close()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


_READERS: dict[int, SharedReader] = {}  # by identity, since a HarnessEndpoint need not be hashable


@contextmanager
def reader_of(endpoint: HarnessEndpoint) -> Iterator[SharedReader]:
    reader = _READERS.get(id(endpoint)) or _READERS.setdefault(id(endpoint), SharedReader(endpoint))
    reader.users += 1
    try:
        yield reader
    finally:
        reader.users -= 1
        if not reader.users:
            del _READERS[id(endpoint)]
