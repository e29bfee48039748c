"""Notices a store that has gone back in time, and a second copy of this identity.

The endpoint stores a count, raises it whenever it has been at work, and has the Registry remember it.
A higher count from another run means that some other store has spoken for this agent. A run asks before it
first raises the count, or a few short runs could climb past the one that gives a rollback away.
"""

from functools import partial

from ...core import limits
from ...core.failures import Failure
from ...core.io import Io, Then
from ...core.node import Rows
from ...identity import registry_wire as w
from ..keyring import Keyring
from ..links.registry_link import RegistryLink
from ..links.router_link import RouterLink
from ..losses import Losses
from ..store import tables as t

_TIMER = "check-in"


class Witness:
    def __init__(self, io: Io, keyring: Keyring, losses: Losses, registry: RegistryLink, router: RouterLink):
        self._io, self._keyring, self._losses, self._registry, self._router = (
            io,
            keyring,
            losses,
            registry,
            router,
        )
        self._run = io.random(16)
        self._count = self._known = 0  # the highest that it has stored, and that it can account for
        self.confirmed = False
        """Whether the Registry has answered in this run."""
        self._worked = False
        self._displaced_at = float("-inf")
        self._twin_of: bytes | None = None

    def boot(self, rows: Rows) -> None:
        self._count = self._known = t.LIFE.get(rows) or 0

    @property
    def has_checked_in(self) -> bool:
        return self._count > 0

    @property
    def problem(self) -> str | None:
        if self._keyring.card and self._keyring.card.id == self._twin_of and not self._keyring.yielded:
            return (
                "another copy of this identity has been running beside this one. Stop it, and start this one "
                "again. If it is not yours, run `sharness rotate-key`"
            )
        return None

    def at_work(self) -> None:
        """It checks in at once, and again after a while if the work has gone on."""
        if self._io.has_timer(_TIMER):
            self._worked = True
        elif self.confirmed and self._registry.connected and self._registry.has_bulletin:
            self._worked = False
            self._io.set_timer(
                _TIMER, limits.CHECK_IN_DELAY, lambda: self.at_work() if self._worked else None
            )
            self.check_in(lambda: None)

    def check_in(self, then: Then, *, rise: bool = True) -> None:
        keyring = self._keyring
        if (card := keyring.card) is None or keyring.lines.current(card) != card:
            then()
            return
        if rise and self.confirmed and not keyring.yielded:
            self._count = min(self._count + 1, 2**53)
            t.LIFE.put(self._io, self._count)
        life, yields = w.Life(card.id, self._count, self._run), keyring.yielded
        signature = keyring.keys.sign(w.check_in_hash(card, life, yields))
        self._registry.ask(
            lambda id: w.CheckIn(id, card, life, yields, signature), partial(self._told, life, then)
        )

    def displaced(self) -> None:
        """The Router gave its place to another link. Once, that may have been an old one of its own."""
        if self._io.local_now - self._displaced_at < limits.RESTART_WINDOW:
            self._yield()
        else:
            self._displaced_at = self._io.local_now
            self.saw_twin()
            self._losses.declare("twin")

    def saw_twin(self) -> None:
        self._twin_of = self._keyring.card.id if self._keyring.card else None
        self._io.note("twin_found")
        self._io.changed("status")

    def _told(self, said: w.Life, then: Then, answer: w.Witnessed | Failure) -> None:
        if isinstance(answer, Failure):
            if self._registry.connected:
                self._registry.denial = answer
                self._io.changed("status")
            then()
            return
        self._registry.denial, before, first = None, answer.life, not self.confirmed
        foreign, self.confirmed = before.run != self._run and before.count > self._known, True
        if foreign and first:
            if not self._losses.declared_in_this_run:
                self._losses.declare("rolled_back")
            self._known, self._count = before.count, max(self._count, before.count)
        if first:
            return self.check_in(then)
        if foreign and self._keyring.card and self._keyring.card.id == said.card:
            self._yield()
        self._known = max(self._known, said.count)
        then()

    def _yield(self) -> None:
        if not self._keyring.yielded:
            self._keyring.yielded = True
            t.LOST.put(self._io, "twin")  # so that its next run finds out what the other has said
            self.saw_twin()
            self._router.card_changed()
            if self._registry.has_bulletin:
                self.check_in(lambda: None)
