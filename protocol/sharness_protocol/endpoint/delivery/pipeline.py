"""The gates before the agent: the loop breaker, the process and rely rules, and the owner's check."""

from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from ...communication.content import Part
from ...core import limits
from ...core.encoding import encode
from ...core.node import Rows
from ...firewall.loops import Exchange
from ...firewall.policy import Subject
from ..gatekeeper import Gatekeeper
from ..store import tables as t
from ..store.rows import Fields, Unscreened
from ..store.scope import Scope
from .held import HeldDeliveries
from .inbox import Inbox


class _Waiting(Struct):
    row: Unscreened
    size: int
    unread: deque[Subject]
    """By the patterns."""
    unchecked: deque[Subject]
    """By the owner's check."""
    with_owner: bool = False


class Pipeline:
    """Every delivery passes through one, and keeps its order there. Each conversation has its own.

    A delivery waits in line, and in the store, for the owner's check or while the patterns rest.
    """

    def __init__(self, gates: Gatekeeper, inbox: Inbox, held: HeldDeliveries, scope: Scope, rows: Rows):
        self._gates, self._inbox, self._held, self._scope = gates, inbox, held, scope
        self._exchange = scope.get(t.EXCHANGE, rows) or Exchange()
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = 0
        for row in t.UNSCREENED.all(rows, scope.id).values():
            self._enqueue(row, deque(row.subjects))
        self._screen_next()

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def spoke(self, content: list[Part]) -> None:
        """The local agent's post was certified."""
        self._exchange = self._exchange.saw(content)
        if not self._exchange.spoke:
            self._exchange = replace(self._exchange, spoke=True)
            self._scope.put(t.EXCHANGE, self._exchange)

    def offer(self, fields: Fields, subjects: list[Subject]) -> None:
        """Deliver or hold. `subjects` are the peers' words in the delivery.

        One that has no sender is a quotation, and only meets the patterns.
        """
        rule = self._runaway(fields) if fields["sender"] else None
        posts = [subject for subject in subjects if subject.sender]
        for subject in posts:
            rule = rule or self._gates.refusal("process", replace(subject, words=[]))
        unread = deque(subjects if self._gates.policy.process.deny_text else ())
        rule = rule or self._read(unread) or self._overflow()
        if rule is not None:
            self._held.hold(fields, rule)
        elif self._waiting or unread or (posts and self._gates.screens("process")):
            row = Unscreened(self._inbox.new_id(), fields, subjects)
            self._scope.put(t.UNSCREENED, row, row.id)
            self._enqueue(row, unread)
            if len(self._waiting) == 1:
                self._screen_next()
        else:
            self._inbox.add(fields)

    def _read(self, unread: deque[Subject]) -> str | None:
        """Match the patterns against one subject after another, until they must rest."""
        while unread and not self._gates.pace.must_rest:
            if rule := self._gates.text_refusal(unread.popleft().said):
                return rule
        return None

    def _overflow(self) -> str | None:
        if self._waiting_bytes >= limits.SCREENING_BYTES and not self._waiting[0].with_owner:
            return "process.deny_text: too many posts are already waiting to be checked"
        if len(self._waiting) >= limits.SCREENING_POSTS and (
            self._waiting[0].with_owner or self._gates.screens("process")
        ):
            return f"check: {limits.SCREENING_POSTS} posts are already waiting for it"
        return None

    def _screened(self, rule: str | None) -> None:
        self._waiting[0].with_owner = False
        if rule is not None:
            self._held.hold(self._dequeue(), rule)
        self._screen_next()

    def _screen_next(self) -> None:
        while self._waiting:
            first = self._waiting[0]
            if rule := self._read(first.unread):
                self._held.hold(self._dequeue(), rule)
            elif first.unread:
                return self._gates.pace.after_rest(self._scope.waking(self._screen_next))
            elif first.unchecked and self._gates.screens("process"):
                first.with_owner, then = True, self._scope.waking(self._screened)
                return self._gates.screen("process", first.unchecked.popleft(), then)
            else:
                self._inbox.add(self._dequeue())

    def _enqueue(self, row: Unscreened, unread: deque[Subject]) -> None:
        posts = deque(subject for subject in row.subjects if subject.sender)
        self._waiting.append(_Waiting(row, len(encode(row)), unread, posts))
        self._waiting_bytes += self._waiting[-1].size

    def _dequeue(self) -> Fields:
        done = self._waiting.popleft()
        self._waiting_bytes -= done.size
        self._scope.delete(t.UNSCREENED, done.row.id)
        return done.row.fields

    def _runaway(self, fields: Fields) -> str | None:
        breaker, address = self._gates.policy.loop_breaker, fields["address"]
        if not breaker.enabled:
            return None
        self._exchange = self._exchange.saw(fields["content"])
        if self._exchange.spoke and address not in self._held.tripped:
            plain = fields["kind"] == "message" and "contract" not in fields
            chat = plain and all(part["type"] == "text" for part in fields["content"])
            self._exchange, rule = self._exchange.turn(breaker, self._scope.io.now, chat=chat)
            self._scope.put(t.EXCHANGE, self._exchange)
            if rule is not None:
                self._held.trip(address, rule)
        return self._held.tripped.get(address)
