"""One conversation at one Endpoint: it routes members' messages to its parts, and commits records."""

import math
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

from ...communication.agreement import Body
from ...communication.messages import Bundle, Fetch, Head, Message, Page
from ...communication.records import CERTIFIED_RECORD, NO_HASH, CertifiedRecord, OpenPost, key_hash, open_post
from ...communication.router_wire import SignedMessage
from ...core import limits
from ...core.encoding import Malformed, encode, ordinal, require
from ...core.node import Rows
from ..gatekeeper import Gatekeeper
from ..store import tables as t
from ..store.rows import Charter, Mark, Receipt, Secret, Summary
from ..store.scope import Scope
from .catchup import CatchUp
from .duties import Duties
from .outbox import Outbox, Room
from .outputs import AnswerStaged, Output, PostFailed
from .patience import Patience
from .seat import Seat
from .validation import Validator
from .voting import Voting

_Opened = dict[bytes, OpenPost]


class Conversation:
    """Give it messages and posts, and then call `advance`. `rows` are its LIVE rows."""

    def __init__(
        self, scope: Scope, seat: Seat, gates: Gatekeeper, room: Room, patience: Patience, rows: Rows
    ) -> None:
        self._scope, self._io, self._gates, self.seat = scope, scope.io, gates, seat
        self._chartered = bool(rows)
        self._reported = b""
        self._outputs: list[Output] = []
        self.head = head = scope.get(t.HEAD, rows) or Summary(scope.id, seat.members.names, 0, NO_HASH, 0, 0)
        self.outbox = Outbox(scope, seat, room, self._report, head.records, rows)
        self.duties = Duties(scope, seat, self.outbox, gates.pace, rows)
        self.patience, self._validator = patience, Validator(scope, seat, self.duties, gates)
        self._voting = Voting(scope, seat, self.outbox, self.duties, self._validator, patience, head, rows)
        self._catch_up = CatchUp(scope, seat, patience, head.records)
        self._early: dict[str, deque[tuple[Bundle, int, _Opened]]] = {}
        self.behind = False
        """Whether a rest kept it from voting. It must be advanced again, before it is given more mail."""
        self.outbox.expire()

    @property
    def busy(self) -> bool:
        """Whether there is work that must go on after a restart. Otherwise it holds no timer."""
        return self._catch_up.busy or self._voting.outstanding or self.duties.busy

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
        waiting = self._voting.outstanding or self._catch_up.busy
        return waiting and not (self._catch_up.fetching or self._validator.offer or self.behind)

    @property
    def next_deadline(self) -> float:
        return min(filter(None, (self.duties.wakes_at, self.outbox.expires_at)), default=math.inf)

    def waiting_for(self) -> list[str]:
        agreement, seat = self._voting.agreement, self.seat
        names = agreement.tally.silent(agreement.round) if seat.connected else seat.peers
        return [f"agent:{name}" for name in names if name != seat.me]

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
                if message.records == self.head.records and not message.ask:
                    self._voting.heard_from(sender)
                if arrived and self.patience.waited > limits.DIRECT_DELAY:
                    self._voting.resend(everything=True)  # while it was behind, it could use none of it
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

    def restarted(self) -> None:
        """It was busy when it last left memory."""
        self._catch_up.restarted()

    def resend(self, *, link_is_new: bool) -> None:
        if link_is_new:
            self.duties.was_cut_off()
        self._voting.resend(everything=link_is_new)
        self._catch_up.reconnected()

    def advance(self, *, has_unread_mail: bool) -> list[Output]:
        """Do all that can be done now, and say what happened since the last call.

        Commits come first, since they change what the norms want posted and what is left to fetch.
        Timers come last, since they depend on whether anything is still outstanding.
        Nothing is proposed while there is mail to read, which may hold a proposal to collide with.
        """
        if not self.seat.ready:
            self.duties.was_cut_off()
        free, pace = self.seat.ready and not has_unread_mail, self._gates.pace
        while True:
            while not pace.must_rest and (decision := self._voting.advance(may_propose=free)):
                self._commit(*decision)
                self._replay_early()
            self.behind = pace.must_rest
            if not self.duties.advance(self._gates.policy.contracts):
                break
        free = free and not self.behind
        if free:
            self._catch_up.advance()
        self._voting.set_timers()
        self._report_staged_answer()
        if self._early and free and not (self._catch_up.fetching or self._voting.outstanding):
            self._early.clear()
        if self._scope.wrote and not self._chartered:  # no other row can be read without the cards
            self._store_charter()
        outputs, self._outputs = self._outputs, []
        return outputs

    def _report_staged_answer(self) -> None:
        staged = self._voting.staged if self.seat.members.n == 2 else None
        if staged and staged.hash != self._reported and (answer := self.duties.answer_in(staged.posts[0])):
            self._reported = staged.hash
            self._outputs.append(AnswerStaged(staged.posts[0], *answer))

    def _report(self, output: Output) -> None:
        if isinstance(output, PostFailed) and output.receipt is None:
            self.duties.failed(output.post)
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

    def _receive_page(self, page: Page) -> Iterator[None]:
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
                self._count_signatures(len(certified.action.signatures + certified.durability.signatures))
                opened = yield from self._open(certified.signed.posts, len(encoded))
                if height != self.head.records:  # votes decided it during a rest
                    continue
                with self._using(opened):
                    body = Body(self.seat.members.open_certified(certified), page.key)
                self._commit(certified, body)
                self._io.note("record_fetched")
        self._replay_early()

    def _commit(self, certified: CertifiedRecord, body: Body) -> None:
        """Everything here lands in one atomic batch, and nobody hears of it before that is safe."""
        io, scope, members, opened = self._io, self._scope, self.seat.members, body.opened
        height = certified.signed.record.height
        assert (height, certified.signed.record.previous) == (self.head.records, self.head.head)
        scope.put(t.RECORDS, certified, ordinal(height))
        used = encode(Mark(height))
        for post in opened.posts:
            io.put(t.MARKS.key(t.mark_name(members.id, post.id)), used)
        posts = self.head.posts + sum(post.post.has_content for post in opened.posts)
        self.head = Summary(
            members.id, members.names, height + 1, opened.hash, posts, opened.posts[-1].post.sent_at
        )
        scope.put(t.HEAD, self.head)
        t.SUMMARIES.put(io, self.head, self.seat.address)
        if height == 0:
            self.seat.use_key(body.key)
            self._store_charter()
            for card in members.cards.values():
                t.CARDS.put(io, card, card.name)
        self.outbox.committed(opened)
        self._gates.pace.count(sum(post.steps for post in opened.posts))
        self._outputs += map(self.duties.apply, opened.posts)
        self._voting.committed(certified, opened)
        self._catch_up.advanced(height + 1)
        io.changed("history")
        io.note("posts_committed", len(opened.posts))

    def _store_charter(self) -> None:
        self._chartered = True
        self._scope.put(t.CHARTER, Charter(tuple(self.seat.members.cards.values()), self.seat.key))
