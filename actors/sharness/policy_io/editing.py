"""Changing `policy.toml` for its owner, with its comments and layout kept."""

import hashlib
import io
import threading
from pathlib import Path
from typing import Any

from sharness_protocol.core import limits
from sharness_protocol.firewall.credentials import parse_agent
from sharness_protocol.firewall.policy import PolicyError, parse_policy

from ..errors import ClusterError
from ..state import files
from .owner_files import read_policy, read_saved, stamp

_GATES = ("sign", "process")
"""Both, since a large group can certify a post that this endpoint refuses to sign."""
_one_at_a_time = threading.RLock()


def read_source(path: Path) -> tuple[str, str]:
    """The file's text, valid or not, and its SHA-256. Both are empty if there is no file."""
    if stamp(path) is None:
        return "", ""
    data = read_saved(path, limits.POLICY_BYTES)
    return data.decode("utf-8-sig", errors="replace"), hashlib.sha256(data).hexdigest()


def save_source(path: Path, text: str, replacing: str) -> str:
    """Replace the file whose SHA-256 is `replacing`, and return the new one's. Raises `PolicyError` too."""
    parse_policy(text)
    with _one_at_a_time:
        if read_source(path)[1] != replacing:
            raise ClusterError(f"{path} has changed since it was read: read it again, and repeat the edit")
        files.write(path.resolve(), data := text.encode())  # a link stays a link
    return hashlib.sha256(data).hexdigest()


def set_blocked(path: Path, name: str, blocked: bool) -> str | None:
    """Put an agent on the `deny` lists, or take it off. Returns the file's SHA-256 if that changed it."""
    import tomlkit

    with _one_at_a_time:
        text, sha256 = read_source(path)
        if sha256:
            read_policy(path)  # a broken file is for its owner to correct
        document = tomlkit.parse(io.StringIO(text, newline=None).read())
        changes = [_edit(document, gate, name, blocked) for gate in _GATES]
        if not any(changes):
            return None
        edited = tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n")
        try:
            policy = parse_policy(edited)
            if (name in policy.sign.deny, name in policy.process.deny) != (blocked, blocked):
                raise PolicyError("its layout is unusual")
        except PolicyError as error:
            raise ClusterError(f"cannot edit {path} ({error}): change its `deny` lists by hand") from None
        return save_source(path, edited, sha256)


def _edit(document: Any, gate: str, name: str, blocked: bool) -> bool:
    found = document.get(gate, {}).get("deny", [])
    listed = found if isinstance(found, list) else [found]
    places = [place for place, each in enumerate(listed) if parse_agent(str(each)) == name]
    if bool(places) == blocked:
        return False
    for place in reversed(places):
        del listed[place]
    if blocked:
        listed.append(f"agent:{name}")
    if gate not in document:
        document[gate] = {}
    if listed is not document[gate].get("deny"):
        document[gate]["deny"] = listed
    return True
