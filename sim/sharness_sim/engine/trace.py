"""The Trace: what each action was, and what came of it."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time, timedelta
from enum import Enum
from hashlib import sha256
from numbers import Number
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Struct, field

from sharness_protocol.core import node as n

from . import origins
from .conditions import Watcher
from .outcomes import without_addresses

_SHOWN_BYTES = 48
_OBJECTS_OPENED = 50


class Transmission(Struct):
    """An Envelope, or a Message on a Link, and each attempt to deliver it."""

    id: int
    source: str
    target: str
    label: str
    sent_in: int
    """The index of a Step, or -1 for the boot before the first."""
    arrived_in: list[int] = field(default_factory=list)
    lost_in: int | None = None
    message: Any = None
    """Bytes as they are, and anything else as `plain` shows it."""


class Handling(Struct):
    """One Event at one Node. Values are plain JSON, with the name of their type under `type`."""

    node: str
    event: Any
    effects: list[Any]


class Step(Struct):
    index: int
    time: float
    key: str
    lane: str
    fault: bool
    handled: list[Handling] = field(default_factory=list)
    entries: list[str] = field(default_factory=list)
    """What this Step added to the ledger."""


def plain(value: object, depth: int = 0, closed: list[Any] | None = None) -> Any:
    """Any value as JSON that is the same in every process. Long bytes become their size and hash.

    An object of which that shows only the type is added to `closed`.
    """
    if value is None or isinstance(value, bool | str | int):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if isinstance(value, bytes):
        if len(value) <= _SHOWN_BYTES and value.isascii() and value.decode().isprintable():
            return value.decode()
        return f"<{len(value)} bytes {sha256(value).hexdigest()[:16]}>"
    if depth > 12:
        return "…"
    if isinstance(value, Mapping):
        return {
            str(plain(key, depth + 1, closed)): plain(item, depth + 1, closed) for key, item in value.items()
        }
    if isinstance(value, set | frozenset):
        return sorted((plain(item, depth + 1) for item in value), key=repr)
    if isinstance(value, list | tuple | range) and not hasattr(value, "_fields"):
        return [plain(item, depth + 1, closed) for item in value]
    if isinstance(value, BaseException):
        return {"type": type(value).__name__, "message": without_addresses(str(value))}
    names = next(
        (
            getattr(value, a)
            for a in ("__struct_fields__", "__dataclass_fields__", "_fields")
            if hasattr(value, a)
        ),
        (),
    )
    if isinstance(value, n.Choose) and value.weights is None:
        names = ("name", "options")  # as in the digests of artifacts from before there were weights
    if not names and closed is not None:
        closed.append(value)
    fields = {name: plain(getattr(value, name), depth + 1, closed) for name in names}
    return {**fields, "type": type(value).__name__}


def opened(closed: list[Any]) -> list[Any]:
    """What `plain` left out. It cannot join the digest, which existing artifacts must go on matching."""
    found: list[Any] = []
    for value in closed:  # which grows meanwhile, and for ever if the objects form a cycle
        if len(found) == _OBJECTS_OPENED:
            break
        fields: dict[str, object] = {}
        if isinstance(value, Enum | Number | UUID | date | time | timedelta):
            fields = {"value": str(value)}
        elif isinstance(value, bytearray | deque):
            fields = {"items": list(value)}
        elif not callable(value) and origins.is_users_class(type(value)):
            slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
            fields = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
        found.append({**plain(fields, 0, closed), "type": type(value).__name__})
    return found


def contents(value: object) -> object:
    """Equal to an earlier result unless the value has been changed since."""
    closed: list[Any] = []
    return plain(value, 0, closed), opened(closed)


class Trace(Watcher):
    """Every action, Event and Effect of a run, with a digest."""

    def __init__(self, describe: Callable[[Any], str | None] | None) -> None:
        self.lanes: list[str] = []
        self.boot = Step(-1, 0.0, "boot", "", False)
        self.steps: list[Step] = []
        self.transmissions: dict[int, Transmission] = {}
        self.origins: dict[int, str] = {}
        """By Step: the place in the user's code that it came from. It is no part of the digest."""
        self.insides: dict[int, list[Any]] = {}
        """By Step: what is inside the objects of which it shows only the type. Nor is this."""
        self.deliveries: list[tuple[str, object, object]] = []
        """Each Node and item of a Deliver, with the item's `contents` at the time."""
        self.writes: list[tuple[int, str, Mapping[bytes, bytes | None]]] = []
        """Each Step in which a Node's storage changed, with the Node and the changes."""
        self.counted: dict[int, list[str]] = {}
        """By Step: those of the things counted in it that `inspect` has asked to hear of."""
        self.faulty: list[str] = []
        """The Nodes that `inspect` has found to be made to lie."""
        self._describe = describe
        self._step = self.boot

    def digest(self) -> str:
        """Equal for two runs only if every action, Event and Effect was."""
        hashed = sha256()
        for step in (self.boot, *self.steps):
            hashed.update(msgspec.json.encode(step))
        return hashed.hexdigest()

    def begin(self, time: float, key: str, lane: str, fault: bool) -> None:
        self._step = Step(len(self.steps), time, key, lane, fault)
        self.steps.append(self._step)

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        closed: list[Any] = []
        self._step.handled.append(Handling(node, plain(event, 0, closed), plain(effects, -1, closed)))
        if closed:
            self.insides.setdefault(self._step.index, []).extend(opened(closed))

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        self.writes.append((self._step.index, node, changes))

    def came_from(self, origin: str) -> None:
        if origin:
            self.origins.setdefault(self._step.index, origin)

    def recorded(self, entry: str) -> None:
        self._step.entries.append(entry)

    def sent(self, id: int, source: str, target: str, message: object) -> None:
        label = self._describe(message) if self._describe else None
        kept = message if isinstance(message, bytes) else plain(message)
        if label is None:
            shown = plain(kept) if kept is message else kept
            label = shown.get("type") if isinstance(shown, dict) else None
            label = label if isinstance(label, str) else str(shown)[:40]
        self.transmissions[id] = Transmission(id, source, target, label, self._step.index, message=kept)

    def arrived(self, id: int, arrived: bool) -> None:
        if arrived:
            self.transmissions[id].arrived_in.append(self._step.index)
        else:
            self.transmissions[id].lost_in = self._step.index
