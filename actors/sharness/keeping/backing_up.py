"""Backing up a folder, whether or not its actors are running."""

import logging
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from sharness_protocol.endpoint.store.read_model import ReadModel
from sharness_protocol.identity.keys import Keys

from ..errors import ClusterError
from ..runtime.sqlite import DamagedStore, StoreReader, check_store
from ..state import files
from ..state.folders import ActorFolder, EndpointSettings, StateFolder
from ..state.later_keys import all_secrets
from ..state.staging import workspace
from .backup_file import MAGIC, BackupReader, BackupWriter, Contents, Entry


def back_up(folder: StateFolder, actors: list[str], output: Path, passphrase: str) -> Contents:
    """`output` is replaced only by a whole backup of sound stores. Raises `OSError` and `DiskError` too."""
    contents = Contents(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", actors)
    output = output.resolve()
    _check_earlier(output, actors, passphrase)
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


def _check_earlier(output: Path, actors: list[str], passphrase: str) -> None:
    if not (output.exists() and output.stat().st_size):
        return
    try:
        with output.open("rb") as file:
            earlier = BackupReader(file, str(output)).unlock(passphrase).actors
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
    for path in _files(folder):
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


def _files(folder: ActorFolder) -> Iterator[Path]:
    """All but the store, and what can be rebuilt or means nothing later. Links are followed."""
    databases = folder.store.name, folder.search_index.name
    passing = folder.set_aside, folder.restart_request, folder.repair_space
    for path in sorted(folder.path.iterdir()):
        if path not in passing and not path.name.startswith(databases):
            yield from _beneath(path, (folder.path.resolve(),))


def _beneath(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:
        for child in sorted(path.iterdir()):
            yield from _beneath(child, (*above, path.resolve()))
