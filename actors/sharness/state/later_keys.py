"""`later-keys.json`: the keys that an agent has made since its first, oldest first.

A key is stored before the Registry hears of it, and is never taken out: an answer may be lost.
"""

import fcntl
import os

from msgspec import Struct, json

from sharness_protocol.core import limits

from ..errors import ClusterError
from . import files
from .folders import ActorFolder, HexKey


class LaterKey(Struct, frozen=True, omit_defaults=True):
    secret: HexKey
    order: str = ""
    """Names the operator's invitation for which it was made, if there was one."""


class _LaterKeys(files.Versioned, frozen=True, kw_only=True):
    keys: list[LaterKey]


def read_later_keys(folder: ActorFolder) -> list[LaterKey]:
    return files.load(folder.later_keys, _LaterKeys).keys if folder.later_keys.exists() else []


def parse_later_keys(data: bytes) -> list[LaterKey]:
    """Raises `ValueError`."""
    return json.decode(data.decode("utf-8-sig"), type=_LaterKeys).keys


def all_secrets(folder: ActorFolder) -> tuple[bytes, ...]:
    """The first key's, and then each later one's."""
    return folder.secret(), *(bytes.fromhex(key.secret) for key in read_later_keys(folder))


def save_later_keys(folder: ActorFolder, keys: list[LaterKey]) -> None:
    files.save(folder.later_keys, _LaterKeys(keys=keys))


def add_later_key(folder: ActorFolder, order: str = "") -> bytes:
    """A new secret, once it is stored. An `order` that is repeated gets the same one again."""
    with files.explained(folder.key), folder.key.open("rb") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # or of two at once, one would write over the other's key
        return _add(folder, order)


def _add(folder: ActorFolder, order: str) -> bytes:
    keys = read_later_keys(folder)
    if not (key := next((key for key in keys if order and key.order == order), None)):
        if len(keys) >= limits.LATER_KEYS:
            raise ClusterError(
                f"{folder.later_keys} is full, with {len(keys)} keys: "
                "ask the hub's operator for `sharness invite --replace`, and join in a new folder"
            )
        save_later_keys(folder, [*keys, key := LaterKey(os.urandom(32).hex(), order)])
    return bytes.fromhex(key.secret)
