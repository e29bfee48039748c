"""Finds the Send behind each Received, though many messages may have the same bytes."""

from collections import defaultdict

from msgspec import Struct

from .lives import Life

SERVICES = "registry", "router"


class _Connection(Struct):
    """One end of it. An endpoint names its links after the services, and a service numbers its own."""

    owner: str
    peer: str | None
    closed: bool = False


class Matcher:
    def __init__(self) -> None:
        self._open: dict[tuple[Life, str], _Connection] = {}
        self._unclaimed: dict[bytes, dict[int, _Connection]] = defaultdict(dict)

    def sent(self, id: int, life: Life, link: str, message: bytes) -> None:
        self._unclaimed[message][id] = self._end(life, link)

    def closed(self, life: Life, link: str) -> None:
        self._end(life, link).closed = True
        del self._open[life, link]

    def received(self, life: Life, link: str, message: bytes) -> int | None:
        """The id of the oldest that fits, from a connection that is still open if there is one."""
        here, waiting = self._end(life, link), self._unclaimed.get(message, {})
        fitting = [
            id
            for id, there in waiting.items()
            if there.peer in (None, here.owner)
            and here.peer in (None, there.owner)
            and (here.peer or there.peer)
        ]
        if not fitting:
            return None
        there = waiting.pop(id := min(fitting, key=lambda id: waiting[id].closed))
        if len(fitting) == 1 and not there.closed:
            here.peer, there.peer = there.owner, here.owner
        return id

    def _end(self, life: Life, link: str) -> _Connection:
        owner = life.heading.lane
        return self._open.setdefault((life, link), _Connection(owner, None if owner in SERVICES else link))
