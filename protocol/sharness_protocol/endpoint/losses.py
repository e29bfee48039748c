"""Whether this endpoint may have said things that it no longer knows of, and why."""

from collections.abc import Callable

from msgspec.structs import replace

from ..core import limits
from ..core.io import Io, Then
from ..core.node import Rows
from .store import tables as t
from .store.rows import Loss

CAUSES = {
    "restored": "the store was restored from a backup",
    "repaired": "the store was damaged, and has been repaired",
    "deleted": "the store was lost",
    "rolled_back": "the store is older than one that this agent has run with",
    "forgotten": "a peer holds its signature on something that it does not know of: either the store has "
    "gone back in time, or the key is stolen",
    "twin": "another copy of this identity has been running",
    "new_key": "its key was changed",
}


class Losses:
    """`new_delivery_id` gives an id that is above every one so far."""

    def __init__(self, io: Io, new_delivery_id: Callable[[], str], on_declared: Then) -> None:
        self._io, self._new_delivery_id, self._on_declared = io, new_delivery_id, on_declared
        self.latest: Loss | None = None
        self.declared_in_this_run = False
        self._forks: dict[str, str] = {}  # by address: the member that holds another history

    def boot(self, rows: Rows) -> None:
        self.latest = t.LOSS.get(rows)
        self._forks = {address.decode(): peer for address, peer in t.FORKS.all(rows).items()}
        if cause := t.LOST.get(rows):
            self._io.delete(t.LOST.key())
            self.declare(cause)
        elif self.latest and not self.latest.begun:
            self._on_declared()

    @property
    def recent(self) -> Loss | None:
        """While there is one, a conversation that it does not know may be one that it has forgotten."""
        loss = self.latest
        return loss if loss and self._io.now < loss.at + limits.RECOVERY_SECONDS else None

    def declare(self, cause: str) -> None:
        """A new key loses nothing, but whoever else held the old one may have spoken."""
        earlier = self.recent
        loss = Loss(self._io.random(16), cause, self._io.now, own_posts=earlier.own_posts if earlier else 0)
        if cause != "new_key":
            self.declared_in_this_run = True
            loss = replace(loss, seen_below=self._new_delivery_id(), seen_before=self._io.now_ms)
        elif earlier:
            loss = replace(loss, seen_below=earlier.seen_below, seen_before=earlier.seen_before)
        self._store(loss)
        self._io.note("recovery_started")
        self._on_declared()

    @property
    def fork_problem(self) -> str | None:
        if not self._forks:
            return None
        address, peer = min(self._forks.items())
        return (
            f"agent:{peer} says that it holds another history of {address}, as it does if every member lost "
            "the first one and a backup has brought it back. If nothing is certified there, one side must "
            "give way: export a proof, stop the endpoint, move its store.db away, and start it again"
        )

    def forked(self, address: str, peer: str) -> None:
        if self._forks.get(address) != peer:
            self._forks[address] = peer
            t.FORKS.put(self._io, peer, address)
            self._io.changed("status")

    def agreed(self, address: str) -> None:
        if address in self._forks:
            del self._forks[address]
            self._io.delete(t.FORKS.key(address))
            self._io.changed("status")

    def begun(self) -> None:
        """Every stored conversation is marked as having work."""
        if self.latest:
            self._store(replace(self.latest, begun=True))

    def found_own_post(self) -> None:
        if self.latest:
            self._store(replace(self.latest, own_posts=self.latest.own_posts + 1))

    def _store(self, loss: Loss) -> None:
        self.latest = loss
        t.LOSS.put(self._io, loss)
        self._io.changed("status")
