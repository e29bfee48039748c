"""Where a Registry keeps its cards: SQLite in its folder, or a PostgreSQL database.

A name must be issued once, so a network's cards must never be in two places. A database is bound
to the first Registry key that uses it, and a folder whose cards are in a database says so.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from sharness_protocol.core.node import Claim, Read, Rows
from sharness_protocol.identity.registry import card_key

from ..errors import ClusterError
from ..runtime.ports import Disk
from ..runtime.sqlite import SqliteDisk
from ..state import files
from ..state.folders import ActorFolder
from .lifetime import exclusive
from .provision import registry_key

if TYPE_CHECKING:
    from ..backends.postgres import PostgresDisk

_OWNER = b"registry-key"
_CARDS = card_key("")


class _Elsewhere(files.Versioned, frozen=True, kw_only=True):
    place: str


@asynccontextmanager
async def open_cards(folder: ActorFolder, database: str | None) -> AsyncIterator[Disk]:
    """The Registry's Disk. The caller holds the folder's lock."""
    if database is None:
        if folder.database.exists():
            place = files.load(folder.database, _Elsewhere).place
            raise ClusterError(
                f"this Registry's cards are in {place}: run `sharness registry --database URL`"
            )
        with SqliteDisk(folder.store) as local:
            yield local
        return
    if not folder.database.exists() and _local_cards(folder, limit=1):
        raise ClusterError(f"{folder.store} holds cards: run `sharness move-registry --database URL` first")
    async with _open_own(folder, database) as shared:
        _check_owner(folder, shared, *await shared.run([Claim(0, _OWNER, registry_key(folder))]))
        files.save(folder.database, _Elsewhere(place=shared.place))
        yield shared


async def move_cards(folder: ActorFolder, database: str) -> tuple[int, str]:
    """Copy the folder's cards into `database` in one transaction. Returns how many, and where they are."""
    if not (folder.key.exists() and folder.store.exists()):
        raise ClusterError(f"there is no SQLite Registry in {folder.path.parent}: give its folder with --dir")
    async with exclusive(folder.path), _open_own(folder, database) as shared:
        cards = _local_cards(folder)
        if conflicts := await shared.adopt({_OWNER: registry_key(folder), **cards}):
            name = conflicts[-1].removeprefix(_CARDS).decode()
            raise ClusterError(
                f"{shared.place} has another card for {name}, so nothing was moved: use an empty database"
            )
        files.save(folder.database, _Elsewhere(place=shared.place))
        return sum(key.startswith(_CARDS) for key in cards), shared.place


@asynccontextmanager
async def _open_own(folder: ActorFolder, database: str) -> AsyncIterator["PostgresDisk"]:
    from ..backends.postgres import open_postgres

    async with open_postgres(database) as shared:
        _check_owner(folder, shared, *await shared.run([Read(0, [_OWNER])]))
        yield shared


def _check_owner(folder: ActorFolder, shared: "PostgresDisk", rows: Rows) -> None:
    if _OWNER not in rows and folder.database.exists():
        place = files.load(folder.database, _Elsewhere).place
        raise ClusterError(
            f"{shared.place} is empty, and this Registry's cards went to {place}: "
            "give that database, or restore it from a backup"
        )
    if _OWNER in rows and rows[_OWNER] != registry_key(folder):
        raise ClusterError(
            f"{shared.place} belongs to the Registry with key {rows[_OWNER].hex()}: "
            f"copy that Registry's private.key and admission.token into {folder.path}"
        )


def _local_cards(folder: ActorFolder, limit: int | None = None) -> Rows:
    if not folder.store.exists():
        return {}
    with SqliteDisk(folder.store) as local:
        return local.scan(b"", b"\xff", limit)
