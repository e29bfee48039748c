"""One conversation at one Endpoint: it routes members' messages to its parts, and commits records."""

import math
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from ...communication.agreement import Body
from ...communication.members import OpenRecord
from ...communication.messages import Bundle, Chunk, Fetch, Head, Message, Page, Recall, Reminder, WantChunk
from ...communication.records import (
    CERTIFIED_RECORD,
    NO_HASH,
    CertifiedRecord,
    Kind,
    OpenPost,
    Stance,
    key_hash,
    open_post,
)
from ...communication.router_wire import SignedMessage
from ...core import limits
from ...core.encoding import Malformed, encode, ordinal, require
from ...core.node import Rows
from ..gatekeeper import Gatekeeper
from ..links.registry_link import RegistryLink
from ..losses import Losses
from ..shelf import Shelf
from ..store import tables as t
from ..store.rows import Charter, Forgotten, Mark, Receipt, Secret, Spent, Summary
from ..store.scope import Scope
from .catchup import CatchUp
from .duties import Duties
from .file_exchange import FileExchange
from .lookback import Lookback
from .outbox import Outbox, Room
from .outputs import AnswerStaged, Committed, Output, PostCertified, PostFailed
from .patience import Patience
from .rebuilding import Rebuilding
from .recovery import Recovery
from .seat import Seat
from .validation import Validator
from .voting import Voting

_Opened = dict[bytes, OpenPost]


class Conversation:
    """Give it messages and posts, and then call `advance`. `rows` are its LIVE rows."""

    def __init__(
        self,
        scope: Scope,
        seat: Seat,
        gates: Gatekeeper,
        room: Room,
        patience: Patience,
        losses: Losses,
        registry: RegistryLink,
        shelf: Shelf,
        rows: Rows,
    ) -> None:
        self._scope, self._io, self._gates, self.seat = scope, scope.io, gates, seat
        self._losses, self._chartered = losses, t.CHARTER.key(b"", scope.id) in rows
        seat.members.oldest_cards = scope.get(t.OLDEST_CARDS, rows) or {}
        self.forgotten = scope.get(t.FORGOTTEN, rows) or Forgotten()
        self._reported = b""
        self._outputs: list[Output] = []
        self.head = head = scope.get(t.HEAD, rows) or Summary(scope.id, seat.members.names, 0, NO_HASH, 0, 0)
        self.outbox = Outbox(scope, seat, room, self._report, head.records, rows)
        self.duties = Duties(scope, seat, self.outbox, gates.pace, rows)
        self.patience, self.lookback = patience, Lookback(scope, gates.pace, lambda: self.head.records)
        self.files = FileExchange(scope, seat, shelf, patience, self._judge_again)
        self._validator = Validator(
            scope, seat, self.duties, gates, registry, self.files, self.lookback, self._judge_again, rows
        )
        self._voting = Voting(scope, seat, self.outbox, self.duties, self._validator, patience, head, rows)
        self._catch_up = CatchUp(scope, seat, patience, head.records)
        self._early: dict[str, deque[tuple[Bundle, int, _Opened]]] = {}
        self.behind = False
        """Whether a rest kept it from voting. It must be advanced again, before it is given more mail."""
        self._recovery = Recovery(scope, seat, losses, registry.upgraded, patience, rows)
        self._rebuilding = Rebuilding(scope, seat, partial(self._receive_page, own=True), rows)
        self._recalls: dict[str, tuple[bytes, int]] = {}
        if self._recovery.unsure:
            self._voting.fall_silent()
            if not self._recovery.reminders:
                self.outbox.doubt()
        self.outbox.expire()

    @property
    def busy(self) -> bool:
        """Whether there is work that must go on after a restart. Otherwise it holds no timer."""
        deciding = self._voting.outstanding or self.duties.busy or self._recovery.busy
        return (
            self._catch_up.busy or self._rebuilding.busy or self.files.busy or (deciding and not self.is_over)
        )

    @property
    def is_over(self) -> bool:
        """Whether revocations have left it without a quorum. Its history can still be fetched."""
        return self.seat.changed and not self.seat.has_quorum(self.seat.in_good_standing, self.head.records)

    @property
    def unsure(self) -> bool:
        return self._recovery.unsure

    @property
    def recovery_waits_for(self) -> list[str] | None:
        if not self._recovery.busy:
            return None
        return [f"agent:{name}" for name in self._recovery.awaited(self.head.records) or self.seat.reachable]

    @property
    def is_blank(self) -> bool:
        """Whether nobody has proposed anything in it yet."""
        return not (self._chartered or self._voting.outstanding)

    @property
    def listening(self) -> bool:
        """In a pair, each message may build on the last, so the next waits while one is being judged."""
        return not self.behind and (self.seat.members.n > 2 or self._validator.offer is None)

    def pinned(self) -> Counter[str]:
        """The size of the undecided records that it holds, by the member who brought them."""
        agreement, sizes = self._voting.agreement, Counter[str]()
        held = {hashed: (body.opened.signed.record.author, body) for hashed, body in agreement.kept().items()}
        held |= {offer.body.opened.hash: (name, offer.body) for name, offer in agreement.offers.items()}
        for name, body in held.values():
            sizes[name] += body.opened.size
        for name, bundles in self._early.items():
            sizes[name] += sum(size for _, size, _ in bundles)
        return sizes

    @property
    def only_waiting(self) -> bool:
        """Whether nothing will happen here before a member speaks or `next_deadline` comes."""
        waiting = self._voting.outstanding or self._catch_up.busy or self._recovery.busy or self.files.busy
        working = self._catch_up.fetching or self._validator.offer or self._rebuilding.busy
        return waiting and not (working or self.behind)

    @property
    def next_deadline(self) -> float:
        return min(filter(None, (self.duties.wakes_at, self.outbox.expires_at)), default=math.inf)

    def waiting_for(self) -> list[str]:
        agreement, seat = self._voting.agreement, self.seat
        if seat.connected and (names := self.recovery_waits_for):
            return names
        silent = agreement.tally.silent(agreement.round) if seat.connected else seat.peers
        return [f"agent:{name}" for name in silent if name != seat.me]

    def post(self, post: OpenPost, receipt: Receipt | None, secret: Secret | None, *, hurry: bool) -> None:
        if secret and post.post.control:
            self.duties.keep_secret(post.post.control["operation"], secret)
        if not self.outbox:
            self.patience.progressed()
        self.outbox.add(post, receipt, hurry=hurry)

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
        require(self.seat.members.signed(sender, signed.hash(), signed.signature), "the sender is forged")
        return True

    def receive(self, sender: str, message: Message, size: int) -> Iterator[None]:
        """Pauses wherever it must rest, and may be advanced meanwhile. Raises `Malformed`."""
        match message:
            case Bundle():
                opened: _Opened = {}
                if proposal := message.proposal:
                    backing = (len(each.signatures) for each in (proposal.lock, proposal.action) if each)
                    self._count_signatures(len(proposal.justification) + sum(backing))
                    if sender != self.seat.me and message.height >= self.head.records:
                        opened = yield from self._open(proposal.signed.posts, size)
                # Only on arrival: a height that a fetch has disproved must not come back with a replay.
                self._catch_up.learn(sender, self._records_shown_by(message))
                if message.proposal and message.height != self.head.records:
                    self._voting.saw_elsewhere(sender, message)
                self._receive_bundle(sender, message, size, opened)
            case Head():
                arrived = self._catch_up.heard_head(sender, message)
                if message.records == self.head.records and self.unsure:
                    shown = self._voting.agreement.tally.round_reached_by(1)
                    self._recovery.heard_head(sender, message.records, shown)
                if message.records == self.head.records and not message.ask:
                    self._voting.heard_from(sender)
                if arrived and self.patience.waited > limits.DIRECT_DELAY:
                    self._voting.resend(everything=True)  # while it was behind, it could use none of it
            case Recall() if sender != self.seat.me:
                self._remind(sender, message)
            case Reminder() if sender != self.seat.me:
                self._recovery.heard(sender, message)
                for peer, said in (self._recovery.reminders or {sender: message}).items():
                    self._catch_up.learn(peer, said.records)
            case WantChunk():
                self.files.serve(sender, message)
            case Chunk():
                self.files.receive(sender, message)
            case Fetch():
                self._catch_up.serve(sender, message)
            case Page():
                before = self.head.records
                try:
                    yield from self._receive_page(message)
                except Malformed:
                    self._catch_up.fetched(sender, message, self.head.records - before)
                    raise
                self._catch_up.fetched(sender, message, self.head.records - before)

    def _judge_again(self) -> None:
        self._voting.judge_again()
        self._scope.wake()

    def hint(self, sender: str) -> None:
        """A member wrote under the conversation key, which this one lacks."""
        self._catch_up.learn(sender, 1)

    def _remind(self, peer: str, recall: Recall) -> None:
        self._catch_up.recalled(peer, recall.records)
        self._recovery.stop_yielding()
        later = [bundle for bundle, _, _ in self._early.get(peer, ())]
        reminder = self._voting.reminder_for(peer, recall.loss, later)
        self.seat.send(replace(reminder, forgotten=self.forgotten.until, unsure=self.unsure), [peer])
        if recall.records == self.head.records and self._recalls.get(peer) != (recall.loss, recall.records):
            self._recalls[peer] = recall.loss, recall.records
            self.patience.progressed()
            self._voting.resend(everything=True)

    def doubt(self) -> None:
        """The endpoint has found that it may have said more than it knows."""
        self._voting.fall_silent()
        self.outbox.doubt()
        self._recovery.reconnected()
        self.patience.progressed()

    def start_again_with(self, peers: Iterable[str]) -> None:
        """They have lost their store, or have a new key."""
        self.patience.progressed()
        self._catch_up.start_again_with(peers)
        self._recovery.reconnected()

    def not_known_to_hold(self, height: int) -> list[str]:
        return list(self.seat.peers) if self.unsure else self._catch_up.not_known_to_hold(height)

    def forgot(self, until: int, emptied: int, posts: int) -> None:
        if (forgotten := Forgotten(until, emptied)) != self.forgotten:
            self.forgotten = forgotten
            self._scope.put(t.FORGOTTEN, forgotten)
        if posts:
            self._set_head(replace(self.head, posts=self.head.posts - posts))

    def abandon(self) -> bool:
        """Give up a GENESIS that never came to anything, unless this member has a stake in it."""
        if self.head.records or self.outbox or self._voting.staged:
            return False
        self._voting.abandon()
        self._scope.delete(t.CHARTER)
        self._scope.delete(t.RECOVERY)
        self._scope.delete(t.SPENT_BY_PEER)
        return True

    def restarted(self) -> None:
        """It was busy when it last left memory."""
        self._catch_up.restarted()

    def resend(self, *, link_is_new: bool) -> None:
        if link_is_new:
            self.duties.was_cut_off()
        self._voting.resend(everything=link_is_new)
        self._catch_up.reconnected()
        self.files.reconnected()
        self._recovery.reconnected()

    def advance(self, *, has_unread_mail: bool) -> list[Output]:
        """Do all that can be done now, and say what happened since the last call.

        Commits come first, since they change what the norms want posted and what is left to fetch.
        Timers come last, since they depend on whether anything is still outstanding.
        Nothing is proposed while there is mail to read, which may hold a proposal to collide with.
        """
        if not self.seat.ready:
            self.duties.was_cut_off()
        free, pace = self.seat.ready and not has_unread_mail, self._gates.pace
        if not pace.must_rest:
            self._rebuilding.advance(self.head.records)
        while True:
            while not pace.must_rest and (decision := self._vote(free=free)):
                self._commit(*decision)
                self._replay_early()
            self.behind = pace.must_rest
            if free and not self.behind and not self._rebuilding.busy:
                self._catch_up.advance()
            if self.unsure or self.is_over:
                self.duties.pause()
                if not self._recover(free=free):
                    break
            elif not self.duties.advance(self._gates.policy.contracts):
                break
        free = free and not self.behind
        if self.seat.ready:
            self.files.advance()
        self._recovery.store(begin=self._chartered or self._scope.wrote)
        if self.is_over:
            self._voting.give_up()
        self._voting.set_timers(running=not self.is_over)
        self._report_staged_answer()
        if self._early and free and not (self._catch_up.fetching or self._voting.outstanding):
            self._early.clear()
        if self._scope.wrote and not self._chartered:  # no other row can be read without the cards
            self._store_charter()
        outputs, self._outputs = self._outputs, []
        return outputs

    def _vote(self, *, free: bool) -> tuple[CertifiedRecord, Body] | None:
        agreement = self._voting.agreement
        answer = agreement.ballot.answer
        refused = answer is not None and answer.stance.kind is Kind.REFUSE
        yields = self._recovery.yields(agreement.height, agreement.round, refused=refused)
        return self._voting.advance(
            may_propose=free, yields=yields or (self.unsure and not self.outbox.marking)
        )

    def _recover(self, *, free: bool) -> bool:
        """True if there is more for the voting to do."""
        records, working = self.head.records, self._catch_up.fetching or self._rebuilding.busy or not free
        needed = records > 0 or self._voting.outstanding
        if (spent := self._recovery.advance(records, needed=needed, fetching=working)) is not None:
            self._speak(spent)
            return True
        was_marking, self.outbox.marking = self.outbox.marking, self._recovery.wants_marker(records)
        return self.outbox.marking and not was_marking

    def _speak(self, spent: Spent) -> None:
        self.outbox.end_doubt(max(self.head.records, spent.until))
        self.duties.was_cut_off()
        self._voting.speak(spent)
        self._io.note("conversation_recovered", self.head.records > 0)
        self._io.changed("status")

    def _report_staged_answer(self) -> None:
        staged = self._voting.staged if self.seat.members.n == 2 else None
        if staged and staged.hash != self._reported and (answer := self.duties.answer_in(staged.posts[0])):
            self._reported = staged.hash
            self._outputs.append(AnswerStaged(staged.posts[0], *answer))

    def _report(self, output: Output) -> None:
        if isinstance(output, PostFailed) and output.receipt is None:
            self.duties.failed(output.post)
        if isinstance(output, PostFailed | PostCertified):
            for part in output.post.files:
                if not any(part["sha256"] == other["sha256"] for post in self.outbox for other in post.files):
                    self.files.left_outbox(part)
        self._outputs.append(output)

    def _records_shown_by(self, bundle: Bundle) -> int:
        """A proposal may be ahead of its author's own head: in a pair by any length, and otherwise by one."""
        if bundle.proposal is None or bundle.nudge:
            return bundle.height
        return 0 if self.seat.members.n == 2 else bundle.height - 1

    def _open(self, posts: Iterable[bytes], size: int) -> Generator[None, None, _Opened]:
        """Check a large record's posts with rests between them. A small one's are left for later."""
        opened: _Opened = {}
        pace = self._gates.pace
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
        self.seat.members.opened_ahead = opened
        try:
            yield
        finally:
            self.seat.members.opened_ahead = {}

    def _count_signatures(self, signatures: int) -> None:
        self._gates.pace.count(signatures * limits.STEPS_PER_SIGNATURE)

    def _receive_bundle(self, sender: str, bundle: Bundle, size: int, opened: _Opened) -> None:
        height = self.head.records
        if bundle.height == height:
            with self._using(opened):
                self._voting.receive(sender, bundle)
        elif bundle.height < height:
            if bundle.nudge and sender != self.seat.me:
                self._catch_up.tell(sender)
        else:
            early = self._early.setdefault(sender, deque(maxlen=limits.EARLY_MESSAGES_PER_SENDER))
            early.append((bundle, size, opened))
            while sum(size for _, size, _ in early) > limits.EARLY_BYTES_PER_SENDER:
                early.popleft()

    def _replay_early(self) -> None:
        waiting, self._early = self._early, {}
        for sender, bundles in waiting.items():
            for bundle, size, opened in bundles:
                try:
                    if bundle.height >= self.head.records:
                        self._receive_bundle(sender, bundle, size, opened)
                except Malformed:
                    self._io.note("message_malformed")

    def _receive_page(self, page: Page, *, own: bool = False) -> Iterator[None]:
        for height, encoded in enumerate(page.records, page.start):
            if self._gates.pace.must_rest:
                yield
            if height == self.head.records:
                certified = CERTIFIED_RECORD.decode(encoded)
                record = certified.signed.record
                require(
                    (record.height, record.previous) == (height, self.head.head), "the record is misplaced"
                )
                require(height or (page.key and key_hash(page.key) == record.key_hash), "the key is wrong")
                if height < (self.forgotten.until if own else self._recovery.forgotten_by_all):
                    certified = replace(certified, signed=replace(certified.signed, posts=()))
                elif not certified.signed.posts:
                    break  # another member may still have its content
                self._count_signatures(len(certified.action.signatures + certified.durability.signatures))
                opened = yield from self._open(certified.signed.posts, len(encoded))
                if height != self.head.records:  # votes decided it during a rest
                    continue
                with self._using(opened):
                    body = Body(self.seat.members.open_certified(certified), page.key)
                self._check_own_signatures(certified, body.opened.hash)
                self._commit(certified, body)
                self._io.note("record_fetched")
        self._replay_early()

    def _check_own_signatures(self, certified: CertifiedRecord, record: bytes) -> None:
        """A signature of its own that it cannot have made shows that it has forgotten."""
        seat, height = self.seat, self.head.records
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

    def _set_head(self, head: Summary) -> None:
        self.head = head
        self._scope.put(t.HEAD, head)
        t.SUMMARIES.put(self._io, head, self.seat.address)
        self._io.changed("history")

    def _commit(self, certified: CertifiedRecord, body: Body) -> None:
        """Everything here lands in one atomic batch, and nobody hears of it before that is safe."""
        io, scope, members, opened = self._io, self._scope, self.seat.members, body.opened
        height = certified.signed.record.height
        assert (height, certified.signed.record.previous) == (self.head.records, self.head.head)
        scope.put(t.RECORDS, certified, ordinal(height))
        self._validator.next_height()
        used = encode(Mark(height))
        for post in opened.posts:
            io.put(t.MARKS.key(t.mark_name(members.id, post.id)), used)
        posts = self.head.posts + sum(post.post.has_content for post in opened.posts)
        sent_at = opened.posts[-1].post.sent_at if opened.posts else self.head.last_sent_at
        self._set_head(Summary(members.id, members.names, height + 1, opened.hash, posts, sent_at))
        if not opened.posts:
            self.forgot(
                max(self.forgotten.until, height + 1),
                self.forgotten.emptied + (self.forgotten.emptied == height),
                0,
            )
        if members.later_cards and members.wrote(certified.signed.record, certified.signed.signature):
            scope.put(t.OLDEST_CARDS, members.oldest_cards)
        if height == 0:
            self.seat.use_key(body.key)
            self._store_charter()
            for card in members.cards.values():
                t.CARDS.put(io, card, card.name)
        marked = bool(opened.posts) and self.outbox.is_marker(opened.posts[0])
        if self._losses.latest and certified.signed.record.author == self.seat.me:
            self.outbox.found(opened, is_news=not self._rebuilding.was_delivered(height))
        self.outbox.committed(opened)
        if not self._rebuilding.covers(height):
            self.outbox.interrupted_by(opened)
        self._keep_files(opened)
        self._gates.pace.count(sum(post.steps for post in opened.posts))
        happened = map(self.duties.apply, opened.posts)
        self._outputs += (
            map(partial(self._mark_if_seen, height), happened) if self._losses.latest else happened
        )
        self._voting.committed(certified, opened)
        self._catch_up.advanced(height + 1)
        io.note("posts_committed", len(opened.posts))
        if marked:
            io.note("marker_committed")
            self._recovery.marker_committed(height + 1)
            self._speak(Spent())

    def _keep_files(self, opened: OpenRecord) -> None:
        """A member that was away, or outvoted, fetches them now if its policy allows."""
        record = opened.signed.record
        for parts in filter(None, (post.files for post in opened.posts)):
            rule = (
                None if record.author == self.seat.me else self._validator.file_refusal(parts, record.author)
            )
            for part in parts:
                if rule is None or not self.files.room_needed(part):
                    self.files.certified(part, record.author, record.height)
        self.files.next_height()

    def _mark_if_seen(self, height: int, committed: Committed) -> Committed:
        if self._rebuilding.was_delivered(height):
            return replace(committed, seen="yes")
        perhaps = self._recovery.agent_may_have_had(height, committed.post.post.sent_at)
        return replace(committed, seen="perhaps") if perhaps else committed

    def _store_charter(self) -> None:
        self._chartered = True
        self._scope.put(t.CHARTER, Charter(tuple(self.seat.members.cards.values()), self.seat.key))
