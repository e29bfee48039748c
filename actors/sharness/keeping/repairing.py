"""Replacing an endpoint's damaged store with one that holds what can be trusted of it.

The new store is built apart. Once it is whole it takes the name `store.db.repaired`, and from then on any
later attempt finishes the swap. So a crash leaves either the damaged store or the repaired one.
"""

import logging
from pathlib import Path

from sharness_protocol.endpoint.store.salvage import salvage

from ..runtime import sqlite
from ..runtime.sqlite import DamagedStore, SqliteDisk, StoreReader
from ..state import files
from ..state.folders import ActorFolder
from ..state.staging import new_shelf, workspace
from .sound_rows import copy_sound_rows

_log = logging.getLogger("sharness")


def mend(folder: ActorFolder, *, thorough: bool = False) -> bool:
    """Repair the store if it needs it, and say whether it did. The caller holds the folder's lock.

    Unless `thorough`, a large store in which nobody has met damage is not read whole.
    """
    repaired = folder.store.with_name(folder.store.name + ".repaired")
    with sqlite.explained(folder.store):
        if not repaired.exists():
            if (finding := _examine(folder, thorough)) is None:
                return False
            _say(folder, "store_damaged", f"{finding}: repairing it")
            _rebuild(folder, repaired)
        _swap(folder, repaired)
    return True


def _examine(folder: ActorFolder, thorough: bool) -> str | None:
    if not folder.store.exists():
        # An agent is given its store before its settings.
        return f"{folder.store} is missing" if folder.settings.exists() else None
    try:
        if Path(f"{folder.store}-journal").exists():
            # A crash cut its first opening short, and only a writer can undo that.
            SqliteDisk(folder.store).close()
        with StoreReader(folder.store) as reader:  # a writer would fold the log into the damaged file
            if thorough or sqlite.is_checked_at_once(folder.store):
                reader.check()
                sqlite.marker(folder.store).unlink(missing_ok=True)
    except DamagedStore as damage:
        return damage.finding
    return None


def _rebuild(folder: ActorFolder, repaired: Path) -> None:
    with workspace(folder.repair_space) as work:
        damaged = copy_sound_rows(folder.store, work / "sound.db")
        with StoreReader(work / "sound.db") as sound:
            sqlite.create_store(work / "new.db", salvage(sound, damaged))
        (work / "new.db").rename(repaired)
    files.sync_folder(folder.path)


def _swap(folder: ActorFolder, repaired: Path) -> None:
    for cache in (folder.search_index, *sqlite.companions(folder.search_index), sqlite.marker(folder.store)):
        cache.unlink(missing_ok=True)
    kept = ""
    if old := [path for path in (folder.store, *sqlite.companions(folder.store)) if path.exists()]:
        shelf = new_shelf(folder, "damaged")
        for path in old:
            path.rename(shelf / path.name)
        files.sync_folder(folder.path)
        kept = f", and what was there is in {shelf}"
    repaired.rename(folder.store)
    files.sync_folder(folder.path)
    _say(folder, "store_repaired", f"{folder.store} is repaired{kept}")


def _say(folder: ActorFolder, event: str, text: str) -> None:
    _log.warning("%s", text, extra={"event": event, "actor": f"agent:{folder.path.name}"})
