"""What `serve` and the gateway must remember across a restart, in a SQLite file of their own."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..state import files

V = TypeVar("V")


@contextmanager
def open_journal(path: Path) -> Iterator[sqlite3.Connection]:
    """Each statement is stored before it returns."""
    if not path.exists():
        files.write(path, b"")  # SQLite would let other users read it
    with closing(sqlite3.connect(path, isolation_level=None)) as journal:
        try:
            journal.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            if journal.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
        except sqlite3.Error as error:
            raise ClusterError(f"cannot use {path} ({error}): delete it to start afresh") from None
        yield journal


class Notes(Generic[V]):
    """A table of values by key. One that has not been written for `keep` seconds is forgotten."""

    def __init__(
        self, journal: sqlite3.Connection, table: str, kind: type[V], keep: float | None = limits.A2A_KEEP
    ) -> None:
        self._keep = keep
        self._run, self._table, self._decode = journal.execute, table, msgspec.msgpack.Decoder(kind).decode
        self._run(f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, at REAL, value BLOB)")
        self._run(f"CREATE INDEX IF NOT EXISTS {table}_at ON {table} (at)")

    def get(self, key: str) -> V | None:
        row = self._run(f"SELECT value FROM {self._table} WHERE key = ?", (key,)).fetchone()
        return self._decode(row[0]) if row else None

    def put(self, key: str, value: V) -> None:
        now, encoded = time.time(), msgspec.msgpack.encode(value)
        self._run(f"REPLACE INTO {self._table} VALUES (?, ?, ?)", (key, now, encoded))
        if self._keep is not None:
            self._run(f"DELETE FROM {self._table} WHERE at < ?", (now - self._keep,))

    def delete(self, key: str) -> None:
        self._run(f"DELETE FROM {self._table} WHERE key = ?", (key,))

    def newest_first(self) -> Iterator[V]:
        for (value,) in self._run(f"SELECT value FROM {self._table} ORDER BY at DESC, rowid DESC"):
            yield self._decode(value)
