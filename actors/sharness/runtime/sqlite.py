"""The Disk on SQLite: one ordered table of keys and values, fully synced on every commit.

Each row carries a checksum, so a damaged one is reported by the read that meets it, and never
returned. Damage to the index would instead hide a row, and only a pass over the whole file finds that.
A small store gets one as it opens. A large one gets it in the background, or start-up would grow with
history; if that fails, a marker file makes every later opening wait for the pass.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self
from zlib import crc32

import trio

from sharness_protocol.core import limits
from sharness_protocol.core.node import Claim, Read, Rows, Scan, StorageRequest, Write

from .ports import DiskError

_APPLICATION_ID = 0x53484E53  # "SHNS"
_KEYS_PER_QUERY = 512


def _create(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute("CREATE TABLE kv (key BLOB NOT NULL UNIQUE, value BLOB NOT NULL, crc INTEGER NOT NULL)")


def _allow_chains(db: sqlite3.Connection) -> None:
    """No row changes. But version 1 would overlook the votes in a chain, and contradict them."""


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create, _allow_chains]
"""Entry i takes a store from version i to i + 1. They run together, in one transaction."""
OLDEST_READABLE = 1
"""Raise it with any migration that changes rows."""


class StoreReader:
    """A read-only view of a store, usable beside the actor that writes it. Raises `DiskError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            self._db = self._connect()
            try:
                self._prepare(self._version())
            except BaseException:
                self._db.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def get(self, key: bytes) -> bytes | None:
        return self.read([key]).get(key)

    def read(self, keys: Sequence[bytes]) -> Rows:
        rows: Rows = {}
        with self._explained():
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT key, value, crc FROM kv WHERE key IN ({','.join('?' * len(some))})"
                rows.update(self._checked(self._db.execute(query, some)))
        return rows

    def scan(
        self,
        start: bytes,
        end: bytes,
        limit: int | None = None,
        max_bytes: int | None = None,
        *,
        reverse: bool = False,
    ) -> Rows:
        """The rows with `start <= key < end`, as `Scan` defines them."""
        order = "DESC" if reverse else "ASC"
        query = f"SELECT key, value, crc FROM kv WHERE key >= ? AND key < ? ORDER BY key {order} LIMIT ?"
        rows: Rows = {}
        size = 0
        with self._explained():
            cursor = self._db.execute(query, (start, end, -1 if limit is None else limit))
            for key, value in self._checked(cursor):
                rows[key] = value
                size += len(value)
                if max_bytes is not None and size > max_bytes:
                    break
            cursor.close()
        return rows

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.resolve().as_uri()}?mode=ro"
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)

    def _prepare(self, version: int) -> None:
        if version < OLDEST_READABLE:
            raise DiskError(f"{self.path} is from an older sharness: start its owner once to upgrade it")

    def _version(self) -> int:
        version: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        tables = self._db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if tables and self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise DiskError(f"{self.path} is not a sharness store: move it away")
        if version > len(MIGRATIONS):
            raise DiskError(
                f"{self.path} is from a newer sharness (format {version}; this one knows "
                f"{len(MIGRATIONS)}) and was left untouched: upgrade sharness"
            )
        return version

    def _checked(self, rows: Iterable[tuple[bytes, bytes, int]]) -> Iterator[tuple[bytes, bytes]]:
        for key, value, crc in rows:
            if type(key) is not bytes or type(value) is not bytes or crc32(value, crc32(key)) != crc:
                raise self._damaged("a row fails its checksum")
            yield key, value

    def _damaged(self, how: object) -> DiskError:
        return DiskError(
            f"{self.path} is damaged ({how}) and will not be served: see the manual's guarantees"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._damaged(error) from None
            full = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
            advice = "free some space on its disk; nothing stored is lost" if full else "check the path"
            raise DiskError(f"cannot use {self.path} ({error}): {advice}") from None


class SqliteDisk(StoreReader):
    """Creates or upgrades the store at `path`. Commits run inline: a thread would cost more than they do."""

    async def run(self, requests: Sequence[StorageRequest]) -> list[Rows]:
        if all(isinstance(request, Read | Scan) for request in requests):
            return [self._perform(request) for request in requests]
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            return [self._perform(request) for request in requests]

    def _perform(self, request: StorageRequest) -> Rows:
        match request:
            case Read(_, keys):
                return self.read(keys)
            case Scan(_, start, end, limit, max_bytes):
                return self.scan(start, end, limit, max_bytes)
            case Claim(_, key, value):
                row = key, value, crc32(value, crc32(key))
                self._db.execute("INSERT OR IGNORE INTO kv VALUES (?, ?, ?)", row)
                return self.read([key])
            case Write(_, changes):
                self._db.executemany(
                    "INSERT INTO kv VALUES (?, ?, ?) "
                    "ON CONFLICT (key) DO UPDATE SET value = excluded.value, crc = excluded.crc",
                    [
                        (key, data, crc32(data, crc32(key)))
                        for key, data in changes.items()
                        if data is not None
                    ],
                )
                if gone := [(key,) for key, data in changes.items() if data is None]:
                    self._db.executemany("DELETE FROM kv WHERE key = ?", gone)
                return {}

    def _connect(self) -> sqlite3.Connection:
        if not self.path.exists():
            self._create_file()
        elif not self.path.stat().st_size:
            raise self._damaged("it is empty")
        return sqlite3.connect(self.path, isolation_level=None)

    def _create_file(self) -> None:
        """Under another name first, so that an empty file at `path` always means lost data."""
        draft = self.path.with_name(self.path.name + ".new")
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        with closing(sqlite3.connect(draft, isolation_level=None)) as db:
            _migrate(db, 0)
        draft.rename(self.path)

    def _prepare(self, version: int) -> None:
        self._unchecked = self.path.stat().st_size > limits.STORE_CHECKED_AT_ONCE_BYTES
        if not self._unchecked or self._marker.exists():
            self._check_whole(self._db)
            self._marker.unlink(missing_ok=True)
            self._unchecked = False
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute("PRAGMA fullfsync = ON")
        if version < len(MIGRATIONS):
            _migrate(self._db, version)

    async def finish_checking(self) -> None:
        """Check the whole of a store that was too large to check as it opened. Raises `DiskError`."""
        if self._unchecked:
            try:
                await trio.to_thread.run_sync(self._check_beside, abandon_on_cancel=True)
            except DiskError:
                self._marker.touch()
                raise

    def _check_beside(self) -> None:
        with StoreReader(self.path) as reader, self._explained():
            self._check_whole(reader._db)

    @property
    def _marker(self) -> Path:
        return self.path.with_name(self.path.name + ".damaged")

    def _check_whole(self, db: sqlite3.Connection) -> None:
        if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise self._damaged(" ".join(verdict.split()))


def _migrate(db: sqlite3.Connection, version: int) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        for migrate in MIGRATIONS[version:]:
            migrate(db)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
