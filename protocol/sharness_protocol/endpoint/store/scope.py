"""One conversation's share of the Node's `Io`: its own rows and timers, and the waits that wake it."""

from collections.abc import Callable
from typing import ParamSpec

from ...core.io import Io
from ...core.node import Rows
from .tables import Table, V

P = ParamSpec("P")


class Scope:
    """`wake` is called whenever a wait that began here ends, so no part has to ask for another look."""

    def __init__(self, io: Io, id: bytes, wake: Callable[[bytes], object]) -> None:
        self.io, self.id, self._wake = io, id, wake
        self.wrote = False
        self._timers: set[str] = set()
        self._tag = "/" + id[:8].hex()

    def wake(self) -> None:
        self._wake(self.id)

    def waking(self, then: Callable[P, object]) -> Callable[P, None]:
        def woken(*args: P.args, **kwargs: P.kwargs) -> None:
            self._wake(self.id)
            then(*args, **kwargs)

        return woken

    def get(self, table: Table[V], rows: Rows) -> V | None:
        return table.get(rows, b"", self.id)

    def put(self, table: Table[V], value: V, name: bytes | str = b"") -> None:
        self.wrote = True
        table.put(self.io, value, name, self.id)

    def delete(self, table: Table[V], name: bytes | str = b"") -> None:
        self.io.delete(table.key(name, self.id))

    def set_timer(self, name: str, delay: float, then: Callable[[], object]) -> None:
        self._timers.add(name)
        self.io.set_timer(name + self._tag, delay, self.waking(then))

    def set_alarm(self, name: str, at: float, then: Callable[[], object]) -> None:
        self._timers.add(name)
        self.io.set_alarm(name + self._tag, at, self.waking(then))

    def close(self) -> None:
        for name in sorted(self._timers):
            self.cancel_timer(name)

    def cancel_timer(self, name: str) -> None:
        self.io.cancel_timer(name + self._tag)

    def has_timer(self, name: str) -> bool:
        return self.io.has_timer(name + self._tag)
