"""Restoring a backup. It is unpacked apart and checked whole before anything in the folder changes."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sharness_protocol.core.failures import Failure
from sharness_protocol.core.node import Rows, Write, prefix_end
from sharness_protocol.endpoint.store import tables
from sharness_protocol.firewall.credentials import parse_agent
from sharness_protocol.identity.keys import Keys

from ..errors import ClusterError
from ..runtime.sqlite import SqliteDisk, StoreReader
from ..state import files
from ..state.folders import ActorFolder, EndpointSettings, StateFolder
from ..state.later_keys import read_later_keys, save_later_keys
from ..state.staging import new_shelf, workspace
from .backup_file import BackupReader


def restore(folder: StateFolder, backup: BackupReader, actors: list[str]) -> list[str]:
    """Put these actors of an unlocked backup in `folder`. Returns what their owner must know of it."""
    with _made(folder.path), ExitStack() as held:
        held.enter_context(_stopped(folder.path))
        staged = StateFolder(held.enter_context(workspace(folder.restore_space)))
        _finish_killed(folder)
        for actor in actors:
            if not _is_actor(actor):
                raise backup.altered()
            if folder.actor(actor).path.exists():
                held.enter_context(_stopped(folder.actor(actor).path))
                _check_journals(folder.actor(actor))
            files.make_folder(staged.actor(actor).path)
        _unpack(backup, staged, actors)
        _check_identities(folder, staged, actors)
        notes = [
            note for actor in actors for note in _undone(actor, folder.actor(actor), staged.actor(actor))
        ]
        for name in staged.agent_names():
            notes += _keep_later_keys(folder.agent(name), staged.agent(name))
            with SqliteDisk(staged.agent(name).store) as disk:
                disk.run_now([Write(0, {tables.LOST.key(): tables.LOST.encode("restored")})])
                notes += _unsent(name, disk)
        for parent, _, _ in os.walk(staged.path):
            files.sync_folder(Path(parent))
        return [*(f"What it replaced is in {shelf}." for shelf in _swap(folder, staged, actors)), *notes]


@contextmanager
def _made(path: Path) -> Iterator[None]:
    """Create `path` for the block, and take that back if it fails."""
    new = [each for each in (path, *path.parents) if not each.exists()]
    files.make_folder(path)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for each in new:
                each.rmdir()
        raise


@contextmanager
def _stopped(path: Path) -> Iterator[None]:
    with files.try_lock(path) as held:
        if not held:
            raise ClusterError(f"sharness is running in {path}, so nothing was restored: stop it first")
        yield


def _check_journals(folder: ActorFolder) -> None:
    """A command that has one open would go on writing it in `set-aside/`, where nothing reads it."""
    for journal in filter(Path.exists, folder.journals):
        try:
            with closing(sqlite3.connect(journal, timeout=0)) as alone:
                alone.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version")
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                raise ClusterError(
                    f"`serve` or `a2a-gateway` still has {journal} open, so nothing was restored: "
                    "stop it first"
                ) from None


def _is_actor(actor: str) -> bool:
    try:
        return actor in ("registry", "router") or actor == f"agent:{parse_agent(actor)}"
    except Failure:
        return False


def _unpack(backup: BackupReader, staged: StateFolder, actors: list[str]) -> None:
    for entry, data in backup.entries():
        within = Path(os.fsdecode(entry.path))
        if within.is_absolute() or ".." in within.parts or b"\0" in entry.path:
            raise backup.altered()
        if entry.actor in actors:
            path = staged.actor(entry.actor).path / within
            files.make_folder(path.parent)
            path.touch(0o700 if entry.executable else 0o600, exist_ok=False)
            with path.open("wb") as file:
                file.writelines(data)
                file.flush()
                files.sync(file.fileno())


def _check_identities(folder: StateFolder, staged: StateFolder, actors: list[str]) -> None:
    for actor in actors:
        here = _secret(folder.actor(actor))
        if here is not None and here != _secret(staged.actor(actor)):
            raise ClusterError(
                f"{folder.actor(actor).path} has another key than the backup's {actor}, so nothing was "
                "restored: use another --dir, or a backup that was made of this folder"
            )
    if _networks(folder) and _networks(staged) - _networks(folder):
        raise ClusterError(
            f"{folder.path} belongs to another network, so nothing was restored: use another --dir"
        )
    staged.agents()  # whose settings may be from a newer sharness
    if staged.registry.store.exists():
        StoreReader(staged.registry.store).close()  # and so may this


def _undone(actor: str, here: ActorFolder, staged: ActorFolder) -> Iterator[str]:
    """Either side may be the later one, so the owner has to judge."""

    def differs(path: Path) -> bool:
        saved = staged.path / path.name
        if not path.is_file():  # its owner may have deleted it
            return saved.is_file() and here.key.exists()
        return not (saved.is_file() and saved.read_bytes() == path.read_bytes())

    for kind in "runtime", "owner", "admission":
        if differs(here.token(kind)):
            yield (
                f"The {kind} token of {actor} is the backup's again. "
                f"If that one has leaked, run `sharness rotate-token {kind}`."
            )
    for secret in here.token("a2a"), here.path / "webhook.secret":
        if differs(secret):
            yield f"The {secret.name} of {actor} is as in the backup. If that one has leaked, replace it."
    if any(journal.exists() for journal in here.journals):
        yield (
            f"For {actor}, `serve` and `a2a-gateway` remember only what the backup does. "
            "A delivery that `serve` has handled since can run again, marked as recovered."
        )
    if differs(here.policy):
        yield (
            f"The policy of {actor} is as in the backup, and differs from the one that was here. "
            "Compare them before you start it."
        )


def _unsent(name: str, store: SqliteDisk) -> Iterator[str]:
    def rows(prefix: bytes, limit: int | None = None) -> Rows:
        return store.scan(prefix, prefix_end(prefix), limit)

    if count := sum(
        bool(rows(tables.OUTBOX.key(b"", id), 1)) for id in tables.BUSY.all(rows(tables.BUSY.prefix))
    ):
        yield (
            f"agent:{name} had unsent posts in {count} conversation(s). Those that peers lack will be sent, "
            "even if you have cancelled them since. `sharness log` will show them."
        )


def _keep_later_keys(here: ActorFolder, staged: ActorFolder) -> list[str]:
    """The first key names an identity. Those that it made after the backup are the ones that work now."""
    saved = read_later_keys(staged)
    try:
        newer = [key for key in read_later_keys(here) if key not in saved]
    except ClusterError:  # a ruined file is one reason to restore
        return [
            f"The later keys of agent:{here.path.name} could not be read, so it has only the backup's. "
            f"If it has changed its key since, that key is in the {here.later_keys.name} that was replaced."
        ]
    if newer:
        save_later_keys(staged, saved + newer)
    return []


def _secret(folder: ActorFolder) -> bytes | None:
    """None for a key that is missing or ruined, which is one reason to restore."""
    return files.parse_key(files.read_text(folder.key)) if folder.key.exists() else None


def _networks(folder: StateFolder) -> set[str]:
    found = {Keys(secret).signing_key.hex()} if (secret := _secret(folder.registry)) else set()
    for name in folder.agent_names():
        with suppress(ClusterError):  # ruined settings are another
            found.add(files.load(folder.agent(name).settings, EndpointSettings).registry_key)
    return found


def _swap(folder: StateFolder, staged: StateFolder, actors: list[str]) -> list[Path]:
    """No old folder passes through the workspace, which the next restore would clear after a crash."""
    old = StateFolder(folder.path / f".replaced-{os.urandom(8).hex()}")
    replaced: dict[str, Path] = {}
    with ExitStack() as undo:
        undo.callback(_remove_empty, old)
        for actor in actors:
            place, new = folder.actor(actor).path, staged.actor(actor).path
            files.make_folder(place.parent)
            if place.exists():
                files.make_folder(old.actor(actor).path.parent)
                replaced[actor] = place.rename(old.actor(actor).path)
                undo.callback(replaced[actor].rename, place)
            new.rename(place)
            undo.callback(place.rename, new)
            files.sync_folder(place.parent)
        undo.pop_all()
    files.sync_folder(folder.path)
    shelves = [_shelve(old.actor(actor), folder.actor(actor)) for actor in replaced]
    _remove_empty(old)
    return shelves


def _finish_killed(folder: StateFolder) -> None:
    """A folder that a killed restore had moved away may have the only copy of the latest key."""
    for old in folder.replaced():
        for actor in "registry", "router", *(f"agent:{each.name}" for each in old.path.glob("agents/*")):
            if (moved := old.actor(actor)).path.exists():
                if (place := folder.actor(actor)).path.exists():
                    _shelve(moved, place)
                else:
                    files.make_folder(place.path.parent)
                    moved.path.rename(place.path)
        _remove_empty(old)


def _remove_empty(old: StateFolder) -> None:
    for path in old.path / "agents", old.path:
        with suppress(OSError):
            path.rmdir()


def _shelve(old: ActorFolder, new: ActorFolder) -> Path:
    if old.set_aside.exists():
        shutil.move(old.set_aside, new.set_aside)
    shelf = new_shelf(new, "replaced")
    shelf.rmdir()
    old.path.rename(shelf)
    return shelf
