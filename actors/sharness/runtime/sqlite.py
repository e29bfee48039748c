"""The Disk on SQLite: one ordered table of keys and values, fully synced on every commit.

Each row carries a checksum, so a damaged one is reported by the read that meets it, and never
returned. Damage to the index would instead hide a row, and only a pass over the whole file finds that.
A small store gets one as it opens. A large one gets it in the background, or start-up would grow with
history. Whoever meets damage, in any process, leaves a marker file. That makes the running writer
repeat the pass, and every later opening wait for it.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Self
from zlib import crc32

import trio

from sharness_protocol.core import limits
from sharness_protocol.core.node import Claim, Read, Rows, Scan, StorageRequest, Write

from .ports import DiskError

_APPLICATION_ID = 0x53484E53  # "SHNS"
_PUT = (
    "INSERT INTO kv VALUES (?, ?, ?) "
    "ON CONFLICT (key) DO UPDATE SET value = excluded.value, crc = excluded.crc"
)
_KEYS_PER_QUERY = 512


class DamagedStore(DiskError):
    """A store's file does not hold what was written to it."""

    def __init__(self, path: Path, how: object) -> None:
        self.finding = f"{path} is damaged ({how})"
        super().__init__(f"{self.finding}: its endpoint repairs it as it runs, and so does `sharness repair`")


def marker(store: Path) -> Path:
    """The file that says someone has met damage in `store`."""
    return store.with_name(store.name + ".damaged")


def companions(store: Path) -> list[Path]:
    """The files that belong to the one at `store`, and that would harm any other put in its place."""
    return [*(store.with_name(store.name + end) for end in ("-wal", "-shm", "-journal")), marker(store)]


def is_checked_at_once(store: Path) -> bool:
    return store.stat().st_size <= limits.STORE_CHECKED_AT_ONCE_BYTES or marker(store).exists()


def is_sound(key: object, value: object, crc: object) -> bool:
    return type(key) is bytes and type(value) is bytes and crc32(value, crc32(key)) == crc


def connect_to_read(path: Path) -> sqlite3.Connection:
    uri = f"{path.resolve().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def create_store(path: Path, rows: Iterable[tuple[bytes, bytes]] = ()) -> None:
    """Make a store of `rows`. It has another name at first, so an empty file always means lost data."""
    draft = path.with_name(path.name + ".new")
    with explained(path):
        for leftover in (draft, *companions(draft), *companions(path)):
            leftover.unlink(missing_ok=True)
        try:
            draft.touch(0o600)
            with closing(sqlite3.connect(draft, isolation_level=None)) as db, db:
                db.execute("PRAGMA secure_delete = ON")  # only some builds of SQLite have it by default
                db.execute("BEGIN IMMEDIATE")
                _migrate(db, 0)
                db.executemany(_PUT, ((key, value, crc32(value, crc32(key))) for key, value in rows))
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Raise what goes wrong with the store at `path` as a `DiskError`."""
    try:
        yield
    except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        # SQLite quotes a damaged schema in its message, which may then not be text.
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or isinstance(error, UnicodeDecodeError):
            raise _found_damaged(path, error) from None
        full = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        advice = "free some space on its disk; nothing stored is lost" if full else "check the path"
        raise DiskError(f"cannot use {path} ({error}): {advice}") from None


def _found_damaged(path: Path, how: object) -> DamagedStore:
    with suppress(OSError):  # the caller is told in any case
        marker(path).touch(0o600)
    return DamagedStore(path, how)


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
            # One flipped bit turns a blob into text, which must reach the checksum to be reported.
            self._db.text_factory = lambda data: data.decode(errors="replace")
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

    def check(self) -> None:
        """Read the whole file. Raises `DamagedStore` unless its structure and every row are sound."""
        with self._explained():
            if (verdict := self._db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise self._damaged(" ".join(verdict.split()))
            with closing(self._db.execute("SELECT key, value, crc FROM kv")) as rows:
                for _ in self._checked(rows):
                    pass

    def copy_to(self, path: Path) -> None:
        """Write the store, as it is at one moment, to a new file. Its writer is not held up."""
        with self._explained():
            path.touch(0o600)
            with closing(sqlite3.connect(path)) as copy:
                self._db.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")

    def _connect(self) -> sqlite3.Connection:
        return connect_to_read(self.path)

    def _prepare(self, version: int) -> None:
        if version < OLDEST_READABLE:
            raise DiskError(f"{self.path} is from an older sharness: start its owner once to upgrade it")

    def _version(self) -> int:
        if not self.path.stat().st_size:
            raise self._damaged("it is empty")
        with self._schema_expected():
            version: int = self._db.execute("PRAGMA user_version").fetchone()[0]
            tables = self._db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if tables and self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise DiskError(f"{self.path} is not a sharness store: move it away")
        if version > len(MIGRATIONS):
            raise DiskError(
                f"{self.path} is from a newer sharness (format {version}; this one knows "
                f"{len(MIGRATIONS)}) and was left untouched: upgrade sharness"
            )
        with self._schema_expected():
            self._db.execute("SELECT key, value, crc FROM kv LIMIT 0")
        if version < 1:
            raise self._damaged("it has no version")
        return version

    @contextmanager
    def _schema_expected(self) -> Iterator[None]:
        """SQLite takes an altered name or format number for a mistake in the query."""
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:
                raise self._damaged(error) from None
            raise

    def _checked(self, rows: Iterable[tuple[bytes, bytes, int]]) -> Iterator[tuple[bytes, bytes]]:
        for key, value, crc in rows:
            if not is_sound(key, value, crc):
                raise self._damaged("a row fails its checksum")
            yield key, value

    def _damaged(self, how: object) -> DamagedStore:
        return _found_damaged(self.path, how)

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self.path)


class SqliteDisk(StoreReader):
    """Creates or upgrades the store at `path`. Commits run inline: a thread would cost more than they do."""

    async def run(self, requests: Sequence[StorageRequest]) -> list[Rows]:
        if not self._rewriting.locked():
            return self.run_now(requests)
        async with self._rewriting:
            return self.run_now(requests)

    def run_now(self, requests: Sequence[StorageRequest]) -> list[Rows]:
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
                    _PUT,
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
            create_store(self.path)
        return sqlite3.connect(self.path, isolation_level=None)

    def _prepare(self, version: int) -> None:
        self._rewriting = trio.Lock()
        self._unchecked = not is_checked_at_once(self.path)
        if not self._unchecked:
            self.check()
            marker(self.path).unlink(missing_ok=True)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute("PRAGMA fullfsync = ON")
        self._db.execute("PRAGMA secure_delete = ON")  # FAST would leave the pages of a large row as they are
        if version < len(MIGRATIONS):
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                _migrate(self._db, version)

    async def tend(self) -> None:
        """Run beside the actor, until cancelled. Raises `DamagedStore` once the store is known to be."""
        log = companions(self.path)[0]
        while True:
            if self._unchecked or marker(self.path).exists():
                await trio.to_thread.run_sync(check_store, self.path, abandon_on_cancel=True)
                marker(self.path).unlink(missing_ok=True)
                self._unchecked = False
            await trio.sleep(limits.FOLDER_POLL)
            with self._explained():
                if not self.path.exists():
                    raise DamagedStore(self.path, "it has been deleted")
                if log.exists() and log.stat().st_size > limits.STORE_LOG_BYTES:
                    self._empty_log()

    async def scrub(self) -> None:
        """Return once no byte of a deleted row is left in the store's files.

        Zeroing what is deleted is not enough: as SQLite moves rows between pages, it leaves stray copies. So
        the file is written anew, while requests wait. Then the log is emptied, once no reader needs it.
        """

        def rewrite() -> None:
            with self._explained(), closing(sqlite3.connect(self.path, isolation_level=None)) as db:
                db.execute("PRAGMA secure_delete = ON")
                db.execute("PRAGMA fullfsync = ON")
                db.execute("VACUUM")

        async with self._rewriting:
            await trio.to_thread.run_sync(rewrite)
        while not self._empty_log():
            await trio.sleep(limits.FOLDER_POLL)

    def _empty_log(self) -> bool:
        """False if a reader still needs the log. Waiting for one here would stop the actor."""
        with self._explained():
            [(patience,)] = self._db.execute("PRAGMA busy_timeout")
            self._db.execute("PRAGMA busy_timeout = 0")
            try:
                return not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                self._db.execute(f"PRAGMA busy_timeout = {patience}")


def check_store(path: Path) -> None:
    with StoreReader(path) as reader:
        reader.check()


def _migrate(db: sqlite3.Connection, version: int) -> None:
    for migrate in MIGRATIONS[version:]:
        migrate(db)
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
