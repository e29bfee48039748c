"""Files that only their owner can read, and that a crash leaves either old or new."""

import errno
import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import ClusterError

FORMAT = 1


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of a JSON file that a later sharness may write differently."""

    version: int = FORMAT


V = TypeVar("V", bound=Versioned)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "check the path, its permissions and the disk's free space"
        if error.errno == errno.ENOENT:
            fix = "check the path, or put it back if it was moved"
        raise ClusterError(f"cannot use {path} ({error.strerror}): {fix}") from None


def sync(descriptor: int) -> None:
    """Make a file or a folder's entries durable. On macOS, `fsync` leaves them in the drive's cache."""
    if (full := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on a network share
                raise
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Create `path` and any missing parents, each closed to other users."""
    with explained(path):
        if not path.parent.exists():
            make_folder(path.parent)
        if not path.is_dir():
            path.mkdir(mode=0o700, exist_ok=True)
            sync_folder(path.parent)  # or a power cut could lose the folder, with all that was synced in it


@contextmanager
def _draft(path: Path, data: bytes) -> Iterator[str]:
    """A synced, private file beside `path`, for the block to put in its place."""
    make_folder(path.parent)
    with explained(path):
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                sync(descriptor)
            yield draft
        finally:
            Path(draft).unlink(missing_ok=True)
        sync_folder(path.parent)


def write(path: Path, data: bytes) -> None:
    with _draft(path, data) as draft:
        os.replace(draft, path)


def create_secret(path: Path) -> None:
    """Put 32 random bytes in `path`, as hex, unless it exists. Of two racing callers, one wins."""
    if not path.exists():
        with _draft(path, os.urandom(32).hex().encode()) as draft, suppress(FileExistsError):
            os.link(draft, path)


def read_text(path: Path) -> str:
    with explained(path):
        return path.read_text("utf-8-sig", errors="replace").strip()


def read_secret(path: Path) -> str:
    if not (secret := read_text(path)):
        raise ClusterError(f"{path} is empty: restore it from a backup")
    return secret


def parse_key(text: str) -> bytes | None:
    """The 32 bytes that `text` spells in hex, if it does."""
    try:
        key = bytes.fromhex(text)
    except ValueError:
        return None
    return key if len(key) == 32 else None


def save(path: Path, value: Versioned) -> None:
    write(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def load(path: Path, kind: type[V]) -> V:
    text = read_text(path)
    try:
        if (version := msgspec.json.decode(text, type=Versioned).version) > FORMAT:
            raise ClusterError(
                f"{path} is from a newer sharness (format {version}; this one knows {FORMAT}) "
                "and was left untouched: upgrade sharness"
            )
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise ClusterError(f"{path} is not valid ({error}): correct it, or restore it") from None


@contextmanager
def try_lock(folder: Path, *, shared: bool = False) -> Iterator[bool]:
    """Whether the block holds the lock on `folder`. The kernel frees it however its holder ends."""
    with explained(folder):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(descriptor)
