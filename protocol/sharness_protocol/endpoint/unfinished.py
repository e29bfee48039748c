"""The conversations that peers have begun and not finished. Each peer has a quota of them."""

from collections import Counter
from collections.abc import Iterator

from ..core import limits
from ..core.io import Io
from ..core.node import Rows
from .store import tables as t


class Unfinished:
    def __init__(self, io: Io) -> None:
        self._io = io
        self._senders: dict[bytes, str] = {}
        self._begun_by: Counter[str] = Counter()

    def __contains__(self, id: bytes) -> bool:
        return id in self._senders

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._senders)

    def boot(self, rows: Rows) -> None:
        self._senders = t.UNFINISHED.all(rows)
        self._begun_by.update(self._senders.values())

    def admit(self, id: bytes, sender: str) -> bool:
        """False if that would take `sender` past its quota."""
        if id not in self._senders:
            if self._begun_by[sender] >= limits.UNFINISHED_GENESIS_PER_SENDER:
                return False
            self._senders[id] = sender
            self._begun_by[sender] += 1
            t.UNFINISHED.put(self._io, sender, id)
            t.INVITED_AT.put(self._io, self._io.now, b"", id)
        return True

    def remove(self, id: bytes) -> None:
        self._begun_by[self._senders.pop(id)] -= 1
        self._io.delete(t.UNFINISHED.key(id))
        self._io.delete(t.INVITED_AT.key(b"", id))
