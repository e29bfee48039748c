"""Backing up a folder, whether or not its actors are running."""

import logging
import os
import sqlite3
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from sharness_protocol.endpoint.store.read_model import ReadModel
from sharness_protocol.identity.keys import Keys

from ..errors import ClusterError
from ..runtime.sqlite import DamagedStore, StoreReader, check_store, companions, connect_to_read, explained
from ..state import files
from ..state.folders import ActorFolder, EndpointSettings, StateFolder
from ..state.later_keys import all_secrets, parse_later_keys
from ..state.staging import workspace
from .backup_file import MAGIC, BackupReader, BackupWriter, Contents, Entry


def back_up(folder: StateFolder, actors: list[str], output: Path, passphrase: str) -> Contents:
    """`output` is replaced only by a whole backup of sound stores. Raises `OSError` and `DiskError` too."""
    contents = Contents(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", actors)
    output = output.resolve()
    _check_earlier(folder, output, actors, passphrase)
    with workspace(folder.backup_space) as work:
        descriptor, draft = tempfile.mkstemp(dir=output.parent, prefix=f".{output.name}.")
        try:
            with open(descriptor, "wb") as file:
                writer = BackupWriter(file, passphrase, contents)
                for actor in actors:
                    _add_actor(writer, actor, folder.actor(actor), work, output)
                writer.finish()
                file.flush()
                files.sync(descriptor)
            os.replace(draft, output)
        finally:
            Path(draft).unlink(missing_ok=True)
    files.sync_folder(output.parent)
    return contents


def check_output(folder: StateFolder, output: Path) -> None:
    """Refuse a place at which a backup would do harm, or be lost with what it is to save."""
    if output.resolve().is_relative_to(folder.path):
        raise ClusterError(f"{output} is inside the folder that it is to save: give -o a place outside it")
    if not output.resolve().parent.is_dir():
        raise ClusterError(f"there is no folder {output.parent}: create it, or give -o another place")
    if output.exists():
        if output.is_file():
            with output.open("rb") as file:
                if file.read(len(MAGIC)) in (MAGIC, b""):
                    return
        raise ClusterError(f"{output} exists, and is not an earlier backup: give -o the name of a new file")


def _check_earlier(folder: StateFolder, output: Path, actors: list[str], passphrase: str) -> None:
    if not (output.exists() and output.stat().st_size):
        return
    try:
        with output.open("rb") as file:
            earlier = (reader := BackupReader(file, str(output))).unlock(passphrase).actors
            keys = list(_keys_in(reader))
    except ClusterError:
        raise ClusterError(
            f"{output} is a backup that this passphrase does not open, perhaps of another agent: "
            "check the passphrase, give -o another name, or delete that file first"
        ) from None
    if lost := [actor for actor in earlier if actor not in actors]:
        raise ClusterError(
            f"{output} is a backup of {', '.join(lost)}, which this one would lack: "
            "give -o another name, or delete that file first"
        )
    for actor, key in keys:
        if key not in all_secrets(folder.actor(actor)):
            raise ClusterError(
                f"{output} has a key of {actor} that {folder.path} lacks, so it may be of another folder: "
                "give -o another name, or delete that file first"
            )


def _keys_in(backup: BackupReader) -> Iterator[tuple[str, bytes]]:
    """Each actor's secrets, as far as the backup can be read. A ruined one may be replaced."""
    names = ActorFolder(Path())
    with suppress(ClusterError, ValueError):
        for entry, data in backup.entries():
            if entry.path == bytes(names.key):
                yield entry.actor, bytes.fromhex(b"".join(data).decode("utf-8-sig").strip())
            elif entry.path == bytes(names.later_keys):
                for key in parse_later_keys(b"".join(data)):
                    yield entry.actor, bytes.fromhex(key.secret)


def _check_agent(folder: ActorFolder, store: Path, output: Path) -> None:
    """A running agent has read these files already, so it would go on without them until its next start."""
    name = files.load(folder.settings, EndpointSettings).name
    secrets = all_secrets(folder)
    with StoreReader(store) as reader:
        cards = [each.new for each in ReadModel(reader).successions(name) if each.new]
    if cards and cards[-1].signing_key not in {Keys(secret).signing_key for secret in secrets}:
        finding = f"{folder.later_keys} lacks the latest key of agent:{name}"
        if output.exists():
            raise ClusterError(f"{finding}, and {output} may have it: give -o the name of a new file")
        logging.getLogger("sharness").warning("%s, so this backup cannot speak for that name", finding)


def _add_actor(writer: BackupWriter, actor: str, folder: ActorFolder, work: Path, output: Path) -> None:
    if actor != "router":
        folder.secret()  # without it the backup could restore nobody
    # The store goes first, so that the backup has every file that its rows name.
    has_cards = actor == "registry" and folder.published.exists() and not folder.database.exists()
    if folder.store.exists() or has_cards or actor.startswith("agent:"):
        _snapshot(actor, folder.store, copy := work / folder.store.name)
        if actor.startswith("agent:"):
            _check_agent(folder, copy, output)
        with copy.open("rb") as source:
            writer.add(Entry(actor, os.fsencode(folder.store.name)), source)
        copy.unlink()
    for journal in folder.journals:
        if journal.exists() and _snapshot_journal(journal, copy := work / journal.name):
            with copy.open("rb") as source:
                writer.add(Entry(actor, os.fsencode(journal.name)), source)
            copy.unlink()
    for path in _files(folder):
        if path.name.startswith(f".{output.name}.") and path.parent.samefile(output.parent):
            # It would read what it writes, until the disk was full.
            raise ClusterError(f"{path.parent} leads to the place of {output}: give -o a place elsewhere")
        with suppress(FileNotFoundError), path.open("rb") as source:  # its actor may have just removed it
            executable = bool(os.fstat(source.fileno()).st_mode & stat.S_IXUSR)
            writer.add(Entry(actor, os.fsencode(path.relative_to(folder.path)), executable), source)


def _snapshot(actor: str, store: Path, copy: Path) -> None:
    advice = "restore an earlier backup" if actor == "registry" else "run `sharness repair` first"
    if not store.exists():
        raise ClusterError(f"{store} is missing, so no backup was made: {advice}")
    try:
        with StoreReader(store) as reader:
            reader.copy_to(copy)
        check_store(copy)
    except DamagedStore:
        raise ClusterError(f"{store} is damaged, so no backup was made: {advice}") from None


def _snapshot_journal(journal: Path, copy: Path) -> bool:
    """Its files, if read one by one while it is written, would not fit together. False if it is damaged."""
    with explained(journal):
        try:
            with closing(connect_to_read(journal)) as source, closing(sqlite3.connect(copy)) as target:
                source.backup(target)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            logging.getLogger("sharness").warning("%s is damaged, so the backup lacks it", journal)
            return False
    return True


def _files(folder: ActorFolder) -> Iterator[Path]:
    """All but the databases, and what can be rebuilt or means nothing later. Links are followed."""
    databases = folder.store, folder.search_index, *folder.journals
    passing = [folder.set_aside, folder.restart_request, folder.repair_space]
    passing += [path for database in databases for path in (database, *companions(database))]
    for path in sorted(folder.path.iterdir()):
        if path not in passing:
            yield from _beneath(path, (folder.path.resolve(),))


def _beneath(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:
        for child in sorted(path.iterdir()):
            yield from _beneath(child, (*above, path.resolve()))
