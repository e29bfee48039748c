"""The gates before the agent: the loop breaker, the process and rely rules, and the owner's check."""

from collections import deque

from msgspec import Raw, Struct
from msgspec.msgpack import Decoder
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
    """The row stays encoded, since a peer's data can take 100 times its size when it is not."""

    row: bytes
    sender: str | None
    read: int
    """How many of its subjects the patterns have read."""
    checked: int = 0
    """How many of its posts the owner's check has been given."""
    with_owner: bool = False

    def open(self) -> Unscreened:
        return t.UNSCREENED.decode(self.row)


class _Outline(Struct):
    sender: str | None


_OUTLINE = Decoder(tuple[str, _Outline, Raw])


class Pipeline:
    """Every delivery passes through one, and keeps its order there. Each conversation has its own.

    A delivery waits in line, and in the store, for the owner's check or while the patterns rest.
    """

    def __init__(self, gates: Gatekeeper, inbox: Inbox, held: HeldDeliveries, scope: Scope, rows: Rows):
        self._gates, self._inbox, self._held, self._scope = gates, inbox, held, scope
        self._exchange = scope.get(t.EXCHANGE, rows) or Exchange()
        self._waiting: deque[_Waiting] = deque()
        prefix = t.UNSCREENED.key(b"", scope.id)
        for key, row in rows.items():
            if key.startswith(prefix):
                self._enqueue(row, _OUTLINE.decode(row)[1].sender, 0)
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

    def offer(self, fields: Fields, subjects: list[Subject], *, replayed: bool = False) -> None:
        """Deliver or hold. `subjects` are the peers' words in the delivery.

        One that has no sender is a quotation, and only meets the patterns. One that is `replayed`,
        as a history is fetched again, is no turn in a loop.
        """
        rule = self._runaway(fields) if fields["sender"] and not replayed else None
        posts = [subject for subject in subjects if subject.sender]
        for subject in posts:
            rule = rule or self._gates.refusal("process", replace(subject, words=[]))
        unread = deque(subjects if self._gates.policy.process.deny_text else ())
        rule = rule or self._read(unread) or self._overflow(fields["sender"])
        if rule is not None:
            self._held.hold(fields, rule)
        elif self._waiting or unread or (posts and self._gates.screens("process")):
            row = encode(Unscreened(id := self._inbox.new_id(), fields, subjects))
            self._scope.io.put(t.UNSCREENED.key(id, self._scope.id), row)
            self._enqueue(row, fields["sender"], len(subjects) - len(unread))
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

    def _overflow(self, sender: str | None) -> str | None:
        if self._gates.unscreened[sender] >= limits.SCREENING_BYTES and (sender or self._waiting):
            gate = "check" if self._gates.screens("process") else "process.deny_text"
            return f"{gate}: too many posts are already waiting to be checked"
        if len(self._waiting) >= limits.SCREENING_POSTS and (
            self._waiting[0].with_owner or self._gates.screens("process")
        ):
            return f"check: {limits.SCREENING_POSTS} posts are already waiting for it"
        return None

    def _screened(self, rule: str | None) -> None:
        self._waiting[0].with_owner = False
        if rule is not None:
            self._held.hold(self._dequeue(self._open_first()), rule)
        self._screen_next()

    def _screen_next(self) -> None:
        while self._waiting:
            first, pace = self._waiting[0], self._gates.pace
            if pace.must_rest:
                return pace.after_rest(first.sender, self._scope.waking(self._screen_next))
            row = first.open()
            unread = deque(row.subjects[first.read :])
            rule = self._read(unread)
            first.read = len(row.subjects) - len(unread)
            unchecked = [subject for subject in row.subjects if subject.sender][first.checked :]
            pace.count(len(first.row) * limits.STEPS_PER_DATA_BYTE // 4)
            if rule:
                self._held.hold(self._dequeue(row), rule)
            elif unread:
                continue
            elif unchecked and self._gates.screens("process"):
                first.with_owner, first.checked = True, first.checked + 1
                return self._gates.screen("process", unchecked[0], self._scope.waking(self._screened))
            else:
                self._inbox.add(self._dequeue(row), was=row.id)

    def _open_first(self) -> Unscreened:
        self._gates.pace.count(len(self._waiting[0].row) * limits.STEPS_PER_DATA_BYTE // 4)
        return self._waiting[0].open()

    def _enqueue(self, row: bytes, sender: str | None, read: int) -> None:
        self._waiting.append(_Waiting(row, sender, read))
        self._gates.unscreened[sender] += len(row)

    def _dequeue(self, row: Unscreened) -> Fields:
        done, sizes = self._waiting.popleft(), self._gates.unscreened
        sizes[done.sender] -= len(done.row)
        if not sizes[done.sender]:
            del sizes[done.sender]
        self._scope.delete(t.UNSCREENED, row.id)
        return row.fields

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
