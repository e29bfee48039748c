"""Reading every row that is still sound out of a damaged store.

SQLite keeps the rows in one tree, by row id, and their keys in another. A query ends at the first bad page
of either. So each tree is walked from both ends and again beyond each bad page, and then every row that the
keys name and the walk missed is asked for alone. Whatever is read must still pass its checksum.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..runtime.sqlite import connect_to_read, create_store, is_sound

_LAST_ID = 2**63 - 1
_ROWS = "SELECT rowid, key, value, crc FROM kv WHERE "
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG


def copy_sound_rows(store: Path, scratch: Path) -> set[bytes] | None:
    """Make `scratch` a store of them. Returns the keys of the others, or None if some may go unnamed."""
    create_store(scratch)
    if not store.exists() or not store.stat().st_size:
        return None
    with closing(connect_to_read(store)) as source, closing(sqlite3.connect(scratch)) as copy, copy:
        source.text_factory = bytes
        copy.execute("PRAGMA synchronous = OFF")
        return _Rescue(source, copy).run()


class _Rescue:
    def __init__(self, source: sqlite3.Connection, copy: sqlite3.Connection) -> None:
        self._source, self._copy = source, copy
        self._broke = False
        """Whether the last query ended at damage."""

    def run(self) -> set[bytes] | None:
        for pragma in "writable_schema", "cell_size_check":  # the first lets a file that was cut short open
            list(self._ask(f"PRAGMA {pragma} = ON"))
        self._copy.execute("CREATE TABLE seen (id INTEGER PRIMARY KEY, sound INTEGER, indexed INTEGER)")
        self._walk_rows()
        lacking = self._walk_keys("ASC")
        if self._broke:
            self._walk_keys("DESC")
            return None
        if self._copy.execute("SELECT 1 FROM seen WHERE NOT indexed").fetchone():
            return None  # the keys are not all there, so they may not name all that is lost
        return lacking

    def _walk_rows(self) -> None:
        start, leap = 0, 1
        while start <= _LAST_ID:
            last = self._take("rowid >= ? ORDER BY rowid", start)
            if not self._broke:
                break
            if last is not None and last >= start:
                start, leap = last + 1, 1
            start, leap = start + leap, 2 * leap
            if start <= _LAST_ID:
                self._take("rowid < ? AND rowid > ? ORDER BY rowid DESC", start, start - leap)

    def _walk_keys(self, order: str) -> set[bytes]:
        """Fetch each row that the walk of the rows missed. Returns the keys that are left without one."""
        lacking, broke = set(), False
        for row_id, key in self._ask(f"SELECT rowid, key FROM kv ORDER BY key {order}"):
            if type(row_id) is not int or type(key) is not bytes:
                broke = True
                continue
            if not self._has(key):
                self._take("rowid = ?", row_id)
                if not self._has(key):
                    lacking.add(key)
                    broke |= self._has_row(row_id)
            self._copy.execute("UPDATE seen SET indexed = 1 WHERE id = ?", (row_id,))
        self._broke |= broke
        return lacking

    def _has(self, key: bytes) -> bool:
        return bool(self._copy.execute("SELECT 1 FROM kv WHERE key = ?", (key,)).fetchone())

    def _has_row(self, row_id: int) -> bool:
        """If it has, under another key, then it is the tree of keys that is damaged."""
        return bool(self._copy.execute("SELECT 1 FROM seen WHERE id = ? AND sound", (row_id,)).fetchone())

    def _take(self, condition: str, *bounds: int) -> int | None:
        """Copy the sound rows that a query reaches. Returns the id of the last that it read."""
        row_id = None
        for row_id, *row in self._ask(_ROWS + condition, *(min(bound, _LAST_ID) for bound in bounds)):
            sound = is_sound(*row)
            self._copy.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, 0)", (row_id, sound))
            if sound:
                self._copy.execute("INSERT OR IGNORE INTO kv VALUES (?, ?, ?)", row)
        return row_id

    def _ask(self, query: str, *values: int) -> Iterator[Any]:
        """The rows of a query up to the first damage, which `_broke` then reports."""
        count, broke = 0, True
        with _to_the_damage():
            for row in self._source.execute(query, values):
                yield row
                count += 1
            broke = False
        if broke:
            with _to_the_damage():  # Python reads one row ahead, and so drops the last sound one
                yield from self._source.execute(f"{query} LIMIT 1 OFFSET {count}", values)
        self._broke = broke


@contextmanager
def _to_the_damage() -> Iterator[None]:
    """A full disk or a refused file is no damage, and must not cost a row: those errors are raised."""
    try:
        yield
    except UnicodeDecodeError:
        pass
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF not in _DAMAGE:
            raise
