"""After a repair, a conversation's state is built again from the records that are still in its store."""

from collections.abc import Callable, Iterator

from ...communication.messages import Page
from ...core import limits
from ...core.encoding import Malformed, ordinal
from ...core.node import Rows
from ..store import tables as t
from ..store.scope import Scope
from .seat import Seat


class Rebuilding:
    """`take` commits a page's records, and pauses wherever it must rest."""

    def __init__(self, scope: Scope, seat: Seat, take: Callable[[Page], Iterator[None]], rows: Rows) -> None:
        self._scope, self._seat, self._take = scope, seat, take
        self._row = scope.get(t.REPLAY, rows)
        self._tried = -1
        self._taking: Iterator[None] | None = None
        self.busy = False

    def covers(self, height: int) -> bool:
        return self._row is not None and height < self._row.stored

    def was_delivered(self, height: int) -> bool:
        return self._row is not None and height < self._row.delivered

    def advance(self, records: int) -> None:
        if self._row is None:
            return
        if self._taking:
            try:
                for _ in self._taking:
                    return
            except Malformed:
                pass  # a peer has that one
            self._taking, self.busy = None, False
            self._scope.wake()
        elif self.busy:
            pass
        elif records >= max(self._row.stored, self._row.delivered):
            self._row = None
            self._scope.delete(t.REPLAY)
        elif records > self._tried:
            self._tried, self.busy, prefix = records, True, t.RECORDS.key(b"", self._scope.id)
            self._scope.io.scan(
                prefix,
                self._scope.waking(self._found),
                start=prefix + ordinal(records),
                limit=limits.CATCH_UP_RECORDS,
                max_bytes=limits.CATCH_UP_BYTES,
            )

    def _found(self, rows: Rows) -> None:
        self._taking = self._take(Page(self._tried, tuple(rows.values()), 0, self._seat.key))
