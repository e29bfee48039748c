"""The Disk on PostgreSQL, which several Registry processes can share.

Each request is a transaction of its own. One transaction for a whole batch would deadlock two
Registries that claim the same two names in opposite orders. psycopg blocks, so every call runs in
a thread, and one that outlasts its deadline is abandoned: that is a Crash like any failed write.

Nothing is kept in the session, neither a setting nor a prepared statement, because a pooler such as
PgBouncer may give each transaction to another one.
"""

import os
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeVar

import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict

from sharness_protocol.core import limits
from sharness_protocol.core.node import Claim, Read, Rows, Scan, StorageRequest, Write

from ..runtime.ports import DiskError
from ..runtime.supervisor import Outage

T = TypeVar("T")

_MIGRATIONS = ["CREATE TABLE sharness_kv (key bytea PRIMARY KEY, value bytea NOT NULL)"]
"""Entry i takes a database from format i to i + 1. They run together, in one transaction."""

_SCHEMA_LOCK = 0x53484E53  # "SHNS"
_INSERT = "INSERT INTO sharness_kv VALUES (%s, %s) ON CONFLICT (key) DO "
_DURABLY = (  # a card that was handed out must not be forgotten
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class DatabaseAway(DiskError, Outage):
    """The server cannot be reached, or takes no writes, as during a failover."""


@asynccontextmanager
async def open_postgres(url: str) -> AsyncIterator["PostgresDisk"]:
    """Connect, and create or upgrade the tables. Raises `DiskError`, which never holds the password."""
    disk = PostgresDisk(url)
    try:
        await disk._in_thread(disk._connect)
        yield disk
    finally:
        threading.Thread(target=disk._close, daemon=True).start()  # an abandoned call may hold the lock


class PostgresDisk:
    """Made by `open_postgres`."""

    def __init__(self, url: str) -> None:
        self._options = _parse(url)
        self._db: psycopg.Connection[Any]
        self._lock = threading.Lock()
        host, port = self._options.get("host", "this machine"), self._options.get("port", 5432)
        self.place = f"the database {self._options.get('dbname', 'of this user')} at {host}:{port}"

    async def run(self, requests: Sequence[StorageRequest]) -> list[Rows]:
        return [await self._in_thread(partial(self._perform, request)) for request in requests]

    async def adopt(self, rows: Rows) -> list[bytes]:
        """Store all of `rows`, or none if some key has another value here. Returns those keys."""

        def adopt() -> list[bytes]:
            with self._writing():
                self._db.cursor().executemany(_INSERT + "NOTHING", sorted(rows.items()))
                held = self._read(list(rows))
                if conflicts := [key for key, value in rows.items() if held[key] != value]:
                    raise psycopg.Rollback
            return conflicts

        return await self._in_thread(adopt, limits.DATABASE_MOVE_TIMEOUT)

    def _perform(self, request: StorageRequest) -> Rows:
        match request:
            case Read(_, keys):
                return self._read(keys)
            case Scan():
                return self._scan(request)
            case Claim(_, key, value):
                # Two statements, because only a later one sees the row of a rival that it waited for.
                with self._writing():
                    self._db.execute(_INSERT + "NOTHING", (key, value))
                    return self._read([key])
            case Write(_, changes):
                kept = [(key, data) for key, data in sorted(changes.items()) if data is not None]
                gone = [key for key, data in changes.items() if data is None]
                with self._writing():
                    self._db.cursor().executemany(_INSERT + "UPDATE SET value = excluded.value", kept)
                    self._db.execute("DELETE FROM sharness_kv WHERE key = ANY(%s)", (gone,))
                return {}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._db.transaction():
            self._db.execute(_DURABLY)
            yield

    def _read(self, keys: Sequence[bytes]) -> Rows:
        return dict(self._db.execute("SELECT key, value FROM sharness_kv WHERE key = ANY(%s)", (list(keys),)))

    def _scan(self, scan: Scan) -> Rows:
        query = """
            SELECT key, value FROM (
                SELECT key, value, sum(length(value)) OVER (ORDER BY key) - length(value) AS earlier
                FROM sharness_kv WHERE key >= %s AND key < %s ORDER BY key LIMIT %s
            ) AS page WHERE coalesce(earlier <= %s::bigint, true) ORDER BY key
        """
        return dict(self._db.execute(query, (scan.start, scan.end, scan.limit, scan.max_bytes)))

    def _connect(self) -> None:
        defaults = {"application_name": "sharness", "connect_timeout": int(limits.DATABASE_TIMEOUT)}
        options: dict[str, Any] = defaults | self._options | _trust(self._options)
        db = self._db = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        db.isolation_level = psycopg.IsolationLevel.READ_COMMITTED  # psycopg says so in each BEGIN
        with self._writing():
            db.execute("SELECT pg_advisory_xact_lock(%s)", (_SCHEMA_LOCK,))
            if db.execute("SELECT to_regclass('sharness_format')").fetchall() == [(None,)]:
                db.execute("CREATE TABLE sharness_format AS SELECT 0 AS version")
            [(version,)] = db.execute("SELECT version FROM sharness_format").fetchall()
            if version > len(_MIGRATIONS):
                raise DiskError(
                    f"{self.place} is from a newer sharness (format {version}; this one knows "
                    f"{len(_MIGRATIONS)}) and was left untouched: upgrade sharness"
                )
            for step in _MIGRATIONS[version:]:
                db.execute(step)
                db.execute("UPDATE sharness_format SET version = version + 1")

    def _close(self) -> None:
        with self._lock:
            if hasattr(self, "_db"):
                self._db.close()

    async def _in_thread(self, work: Callable[[], T], deadline: float = limits.DATABASE_TIMEOUT) -> T:
        def alone() -> T:
            with self._lock:
                return work()

        why, fix = f"no answer in {deadline:g} s", "check the URL, and that PostgreSQL is running"
        with trio.move_on_after(deadline):
            try:
                return await trio.to_thread.run_sync(alone, abandon_on_cancel=True)
            except psycopg.Error as error:
                why = str(error).partition("\n")[0]
                if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                    fix = "give the URL of the primary"
                elif not isinstance(error, psycopg.OperationalError):
                    raise DiskError(
                        f"cannot use {self.place} ({why}): check this user's rights in it"
                    ) from None
                elif "certificate" in why:
                    fix = "check the host's name, and name a private CA with ?sslrootcert=FILE"
        raise DatabaseAway(f"cannot use {self.place} ({why}): {fix}")


def _trust(options: dict[str, Any]) -> dict[str, str]:
    """Check the server against the system's CAs, if it is to be checked in full and no others are named.

    libpq has no such default, and its own `system` looks in the wrong place when it comes from a wheel.
    """
    mode, roots = (
        options.get(name) or os.environ.get(f"PG{name.upper()}") for name in ("sslmode", "sslrootcert")
    )
    unnamed = not roots and not os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    if (mode == "verify-full" and unnamed) or (roots == "system" and mode in (None, "verify-full")):
        return {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}
    return {}


def _parse(url: str) -> dict[str, Any]:
    # libpq quotes what it cannot parse, and takes the tail of a password with @ or / for a host or database.
    try:
        options = conninfo_to_dict(url.strip())
        misread = any("@" in str(options.get(name)) for name in ("host", "port", "dbname"))
        if url.strip().startswith(("postgresql://", "postgres://")) and not misread:
            return options
    except (psycopg.Error, ValueError):
        pass
    raise DiskError(
        "that is not a database URL: write postgresql://[USER[:PASSWORD]@]HOST[:PORT]/DATABASE, "
        "with any of @ / % in the password percent-encoded, and only libpq's parameters after a ?"
    )
