"""Checks what members say in one conversation, and passes it to the part that it is for.

Bundles for later heights are *early*. A few are kept, in case that height opens soon.
"""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from ...communication.agreement import Body
from ...communication.messages import Bundle, Chunk, Fetch, Head, Message, Page, Recall, Reminder, WantChunk
from ...communication.records import (
    CERTIFIED_RECORD,
    CertifiedRecord,
    OpenPost,
    Stance,
    key_hash,
    open_post,
)
from ...communication.router_wire import SignedMessage
from ...core import limits
from ...core.encoding import Malformed, require
from ...firewall.pace import Pace
from ..losses import Losses
from ..store.scope import Scope
from .catchup import CatchUp
from .file_exchange import FileExchange
from .patience import Patience
from .recovery import Recovery
from .seat import Seat
from .stored_history import StoredHistory
from .voting import Voting

_Opened = dict[bytes, OpenPost]


class Incoming:
    """`commit` is given each record that a page brings."""

    def __init__(
        self,
        scope: Scope,
        seat: Seat,
        history: StoredHistory,
        voting: Voting,
        catch_up: CatchUp,
        recovery: Recovery,
        files: FileExchange,
        patience: Patience,
        losses: Losses,
        pace: Pace,
        commit: Callable[[CertifiedRecord, Body], None],
    ) -> None:
        self._io, self._seat, self._history, self._voting = scope.io, seat, history, voting
        self._catch_up, self._recovery, self._files, self._patience = catch_up, recovery, files, patience
        self._losses, self._pace, self._commit = losses, pace, commit
        self._early: dict[str, deque[tuple[Bundle, int, _Opened]]] = {}
        self.met_empty_record = False
        self._recalls: dict[str, tuple[bytes, int]] = {}

    def early_sizes(self) -> Counter[str]:
        return Counter({name: sum(size for _, size, _ in bundles) for name, bundles in self._early.items()})

    def drop_early(self) -> None:
        self._early.clear()

    def hears(self, sender: str, bundle: Bundle, signed: SignedMessage) -> bool:
        """Whether a keyed bundle matters. Raises `Malformed` unless `sender` is shown to have spoken.

        Any member can encrypt in another's name. But bare votes only tell that their sender is at this
        height, and the first of them proves that, at no further cost if it must be checked anyway.
        """
        agreement = self._voting.agreement
        if bundle.proposal is None and not bundle.nudge:
            if bundle.height < agreement.height:
                return False
            vote = bundle.statements[0] if bundle.statements and bundle.height == agreement.height else None
            if vote and vote.signer == sender and agreement.tally.is_news(vote):
                agreement.hear(vote)
                return True
        require(self._seat.members.signed(sender, signed.hash(), signed.signature), "the sender is forged")
        return True

    def receive(self, sender: str, message: Message, size: int) -> Iterator[None]:
        """Pauses wherever it must rest, and may be advanced meanwhile. Raises `Malformed`."""
        if isinstance(message, Recall | Reminder):
            self._history.compare(
                message.records, message.head, partial(self._losses.forked, self._seat.address, sender)
            )
        match message:
            case Bundle():
                opened: _Opened = {}
                if proposal := message.proposal:
                    backing = (len(each.signatures) for each in (proposal.lock, proposal.action) if each)
                    self._count_signatures(len(proposal.justification) + sum(backing))
                    if sender != self._seat.me and message.height >= self._history.head.records:
                        opened = yield from self._open(proposal.signed.posts, size)
                # Only on arrival: a height that a fetch has disproved must not come back with a replay.
                self._catch_up.learn(sender, self._records_shown_by(message))
                if message.proposal and message.height != self._history.head.records:
                    self._voting.saw_elsewhere(sender, message)
                self._receive_bundle(sender, message, size, opened)
            case Head():
                arrived = self._catch_up.heard_head(sender, message)
                if message.records == self._history.head.records and self._recovery.unsure:
                    shown = self._voting.agreement.tally.round_reached_by(1)
                    self._recovery.heard_head(sender, message.records, shown)
                if message.records == self._history.head.records and not message.ask:
                    self._voting.heard_from(sender)
                if arrived and self._patience.waited > limits.DIRECT_DELAY:
                    self._voting.resend_soon()  # while it was behind, it could use none of it
            case Recall() if sender != self._seat.me:
                self._remind(sender, message)
            case Reminder() if sender != self._seat.me:
                self._recovery.heard(sender, message)
                for peer, said in (self._recovery.reminders or {sender: message}).items():
                    self._catch_up.learn(peer, said.records)
            case WantChunk():
                self._files.serve(sender, message, unsure=self._recovery.unsure)
            case Chunk():
                self._files.receive(sender, message)
            case Fetch():
                self._catch_up.serve(sender, message)
            case Page():
                before = self._history.head.records
                try:
                    if message.records and self._follows_another(message.records[0]):
                        self._losses.forked(self._seat.address, sender)
                    yield from self.receive_page(message)
                except Malformed:
                    self._catch_up.fetched(sender, message, self._history.head.records - before)
                    raise
                self._catch_up.fetched(sender, message, self._history.head.records - before)

    def hint(self, sender: str) -> None:
        """A member wrote under the conversation key, which this one lacks."""
        self._catch_up.learn(sender, 1)

    def _follows_another(self, encoded: bytes) -> bool:
        record = CERTIFIED_RECORD.decode(encoded).signed.record
        return record.height == self._history.head.records > 0 and record.previous != self._history.head.head

    def _remind(self, peer: str, recall: Recall) -> None:
        self._catch_up.recalled(peer, recall.records)
        self._recovery.stop_yielding()
        later = [bundle for bundle, _, _ in self._early.get(peer, ())]
        reminder = self._voting.reminder_for(peer, recall.loss, later)
        self._seat.send(
            replace(
                reminder,
                forgotten=self._history.forgotten.until,
                unsure=self._recovery.unsure,
                head=self._history.head.head,
            ),
            [peer],
        )
        if recall.records == self._history.head.records and self._recalls.get(peer) != (
            recall.loss,
            recall.records,
        ):
            self._recalls[peer] = recall.loss, recall.records
            self._patience.progressed()
            self._voting.resend(everything=True)

    def _records_shown_by(self, bundle: Bundle) -> int:
        """A proposal may be ahead of its author's own head: in a pair by any length, and otherwise by one."""
        if bundle.proposal is None or bundle.nudge:
            return bundle.height
        return 0 if self._seat.members.n == 2 else bundle.height - 1

    def _open(self, posts: Iterable[bytes], size: int) -> Generator[None, None, _Opened]:
        """Check a large record's posts with rests between them. A small one's are left for later."""
        opened: _Opened = {}
        pace = self._pace
        if size <= limits.SMALL_MESSAGE_BYTES:
            pace.count(size * limits.STEPS_PER_DATA_BYTE // 4)
            return opened
        for raw in posts:
            if pace.must_rest:
                yield
            try:
                opened[raw] = post = open_post(raw)
            except Malformed:
                pace.count(len(raw) * limits.STEPS_PER_DATA_BYTE)
                raise
            pace.count(post.steps)
        if pace.must_rest:
            yield
        return opened

    @contextmanager
    def _using(self, opened: _Opened) -> Iterator[None]:
        self._seat.members.opened_ahead = opened
        try:
            yield
        finally:
            self._seat.members.opened_ahead = {}

    def _count_signatures(self, signatures: int) -> None:
        self._pace.count(signatures * limits.STEPS_PER_SIGNATURE)

    def _receive_bundle(self, sender: str, bundle: Bundle, size: int, opened: _Opened) -> None:
        height = self._history.head.records
        if bundle.height == height:
            with self._using(opened):
                self._voting.receive(sender, bundle)
        elif bundle.height < height:
            if bundle.nudge and sender != self._seat.me:
                self._catch_up.tell(sender)
        else:
            early = self._early.setdefault(sender, deque(maxlen=limits.EARLY_MESSAGES_PER_SENDER))
            early.append((bundle, size, opened))
            while sum(size for _, size, _ in early) > limits.EARLY_BYTES_PER_SENDER:
                early.popleft()

    def replay_early(self) -> None:
        waiting, self._early = self._early, {}
        for sender, bundles in waiting.items():
            for bundle, size, opened in bundles:
                try:
                    if bundle.height >= self._history.head.records:
                        self._receive_bundle(sender, bundle, size, opened)
                except Malformed:
                    self._io.note("message_malformed")

    def receive_page(self, page: Page, *, own: bool = False) -> Iterator[None]:
        for height, encoded in enumerate(page.records, page.start):
            if self._pace.must_rest:
                yield
            if height == self._history.head.records:
                certified = CERTIFIED_RECORD.decode(encoded)
                record = certified.signed.record
                require(
                    (record.height, record.previous) == (height, self._history.head.head),
                    "the record is misplaced",
                )
                require(height or (page.key and key_hash(page.key) == record.key_hash), "the key is wrong")
                forgotten = height < (
                    self._history.forgotten.until if own else self._recovery.forgotten_by_all
                )
                if forgotten:
                    certified = replace(certified, signed=replace(certified.signed, posts=()))
                self._count_signatures(len(certified.action.signatures + certified.durability.signatures))
                opened = yield from self._open(certified.signed.posts, len(encoded))
                if height != self._history.head.records:  # votes decided it during a rest
                    continue
                with self._using(opened):
                    body = Body(self._seat.members.open_certified(certified), page.key)
                self._check_own_signatures(certified, body.opened.hash)
                if not (forgotten or certified.signed.posts):  # another member may still have its content
                    self.met_empty_record = True
                    break
                self._commit(certified, body)
                self._io.note("record_fetched")
        self.replay_early()

    def _check_own_signatures(self, certified: CertifiedRecord, record: bytes) -> None:
        """A signature of its own that it cannot have made shows that it has forgotten."""
        seat, height = self._seat, self._history.head.records
        if self._recovery.may_have_signed(height):
            return
        for backing in certified.action, certified.durability:
            stance = Stance(backing.kind, backing.round, record)
            if (signature := dict(backing.signatures).get(seat.me)) and not self._voting.may_have_said(
                stance
            ):
                hashed = stance.hash(seat.members.id, height)
                if seat.members.signer(seat.me, hashed, signature) == seat.cards.get(seat.me):
                    return self._losses.declare("forgotten")
                # It has recovered since it retired that key. In a larger group, others may count it anyway.
                require(seat.members.f or not height, "the record is signed with a retired key")
                if not height:
                    return self._losses.declare("forgotten")
