"""Reading the files that an owner edits, and that may be in the middle of being saved."""

import fcntl
import hashlib
import io
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from sharness_protocol.core import limits
from sharness_protocol.firewall.policy import Policy, PolicyError, parse_policy
from sharness_protocol.firewall.secrets import exactly

from ..errors import ClusterError
from ..state import files
from ..state.folders import ActorFolder
from ..state.later_keys import read_later_keys

Stamp = tuple[int, ...] | None


class StillSaving(ClusterError):
    """A program has the file open for writing, so what it holds may be only the start."""


def stamp(path: Path) -> Stamp:
    """Changes whenever the file does. None if nothing has that name, not even a broken link."""
    try:
        found = os.stat(path)
    except OSError as error:
        absent = isinstance(error, FileNotFoundError) and not os.path.islink(path)
        return None if absent else ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def read_saved(path: Path, limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if _has_writer(file.fileno()):
                raise StillSaving(f"{path} is still being written: let the program that has it open finish")
            data = file.read(limit + 1)
    except OSError as error:
        raise ClusterError(f"cannot read {path} ({error.strerror}): check its path and permissions") from None
    if len(data) > limit:
        raise ClusterError(f"{path} is larger than {limit // limits.KIB} KiB")
    return data


def _has_writer(descriptor: int) -> bool:
    """Linux refuses a read lease while any process has the file open for writing. Closing ends the lease."""
    if sys.platform == "linux":
        with suppress(OSError):  # another user's file, or a file system without leases
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would be fatal
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
    return False


def read_policy(path: Path) -> tuple[Policy, str]:
    """The policy, and the file's SHA-256. Raises `ClusterError`, with the line."""
    data = read_saved(path, limits.POLICY_BYTES)
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
        return parse_policy(text), hashlib.sha256(data).hexdigest()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ClusterError(f"{path}, line {line}: this is not UTF-8: save the file as UTF-8") from None
    except PolicyError as error:
        raise ClusterError(f"{path}{', ' if error.line else ': '}{error}") from None


def own_secrets(path: Path) -> set[str]:
    """The keys, tokens and credential in an endpoint's folder. What cannot be read is not in use."""
    folder, found = ActorFolder(path), set()
    for file in folder.key, folder.token("runtime"), folder.token("owner"):
        with suppress(ClusterError):
            found.add(files.read_text(file))
    with suppress(ClusterError):
        found.update(key.secret for key in read_later_keys(folder))
    with suppress(ClusterError, ValueError, KeyError, TypeError):
        found.add(str(json.loads(files.read_text(folder.settings))["credential"]))
    return found


def with_own_secrets(policy: Policy, secrets: set[str]) -> Policy:
    if not policy.disclose.deny_secrets:
        return policy
    return replace(policy, disclose=replace(policy.disclose, own_secrets=exactly(secrets)))
