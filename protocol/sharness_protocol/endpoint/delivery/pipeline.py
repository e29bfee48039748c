"""The gates before the agent: the loop breaker, the process and rely rules, and the owner's check."""

from collections import deque

from msgspec.structs import replace

from ...core import limits
from ...core.node import Rows
from ...firewall.loops import Exchange
from ...firewall.policy import Subject
from ..gatekeeper import Gatekeeper
from ..store import tables as t
from ..store.rows import Fields, Unscreened
from ..store.scope import Scope
from .held import HeldDeliveries
from .inbox import Inbox


class Pipeline:
    """Every delivery passes through one, and keeps its order there. Each conversation has its own."""

    def __init__(self, gates: Gatekeeper, inbox: Inbox, held: HeldDeliveries, scope: Scope, rows: Rows):
        self._gates, self._inbox, self._held, self._scope = gates, inbox, held, scope
        self._exchange = scope.get(t.EXCHANGE, rows) or Exchange()
        self._waiting = deque(t.UNSCREENED.all(rows, scope.id).values())
        self._passed = 0  # how many subjects of the first in line the owner's check has allowed
        self._screen_next()

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def spoke(self) -> None:
        """The local agent's post was certified."""
        if not self._exchange.spoke:
            self._exchange = replace(self._exchange, spoke=True)
            self._scope.put(t.EXCHANGE, self._exchange)

    def offer(self, fields: Fields, subjects: list[Subject]) -> None:
        """Deliver or hold. `subjects` are the peers' words that the delivery contains."""
        rule = self._runaway(fields["address"]) if fields["sender"] else None
        for subject in subjects:
            rule = rule or self._gates.refusal("process", subject)
        if rule is None and len(self._waiting) >= limits.SCREENING_POSTS:
            rule = f"check: {limits.SCREENING_POSTS} posts are already waiting for it"
        if rule is not None:
            self._held.hold(fields, rule)
        elif self._waiting or (subjects and self._gates.screens("process")):
            waiting = Unscreened(self._inbox.new_id(), fields, subjects)
            self._scope.put(t.UNSCREENED, waiting, waiting.id)
            self._waiting.append(waiting)
            if len(self._waiting) == 1:
                self._screen_next()
        else:
            self._inbox.add(fields)

    def _screened(self, rule: str | None) -> None:
        self._passed += 1
        if rule is not None:
            self._held.hold(self._dequeue(), rule)
        self._screen_next()

    def _screen_next(self) -> None:
        while self._waiting:
            subjects = self._waiting[0].subjects
            if self._passed < len(subjects) and self._gates.screens("process"):
                then = self._scope.waking(self._screened)
                return self._gates.screen("process", subjects[self._passed], then)
            self._inbox.add(self._dequeue())

    def _dequeue(self) -> Fields:
        done, self._passed = self._waiting.popleft(), 0
        self._scope.delete(t.UNSCREENED, done.id)
        return done.fields

    def _runaway(self, address: str) -> str | None:
        breaker = self._gates.policy.loop_breaker
        if not breaker.enabled:
            return None
        if self._exchange.spoke and address not in self._held.tripped:
            self._exchange, rule = self._exchange.turn(breaker, self._scope.io.now)
            self._scope.put(t.EXCHANGE, self._exchange)
            if rule is not None:
                self._held.trip(address, rule)
        return self._held.tripped.get(address)
