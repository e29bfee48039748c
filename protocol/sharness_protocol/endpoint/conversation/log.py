"""One conversation at one Endpoint: it routes members' messages to its parts, and commits records."""

from collections import deque

from ...communication.agreement import Body
from ...communication.messages import Bundle, Fetch, Head, Message, Page
from ...communication.records import CERTIFIED_RECORD, NO_HASH, CertifiedRecord, OpenPost, key_hash
from ...core import limits
from ...core.encoding import Malformed, encode, ordinal, require
from ...core.node import Rows
from ..gatekeeper import Gatekeeper
from ..store import tables as t
from ..store.rows import Charter, Mark, Receipt, Secret, Summary
from ..store.scope import Scope
from .catchup import CatchUp
from .duties import Norms
from .outbox import Outbox, Room
from .outputs import Output, PostFailed
from .seat import Seat
from .validation import Judge
from .voting import Voting


class Conversation:
    """Give it messages and posts, and then call `advance`. `rows` are its LIVE rows."""

    def __init__(self, scope: Scope, seat: Seat, gates: Gatekeeper, room: Room, rows: Rows) -> None:
        self._scope, self._io, self._gates, self.seat = scope, scope.io, gates, seat
        self._chartered = bool(rows)
        self._outputs: list[Output] = []
        self.head = head = scope.get(t.HEAD, rows) or Summary(scope.id, seat.members.names, 0, NO_HASH, 0, 0)
        self.outbox = Outbox(scope, seat, room, self._report, rows)
        self.norms = Norms(scope, seat, self.outbox, rows)
        judge = Judge(scope, seat, self.norms, gates)
        self._voting = Voting(scope, seat, self.outbox, judge, head, rows)
        self._catch_up = CatchUp(scope, seat, head.records)
        self._early: dict[str, deque[tuple[Bundle, int]]] = {}

    @property
    def busy(self) -> bool:
        """Whether there is work that must go on after a restart. Otherwise it holds no timer."""
        return self._catch_up.busy or self._voting.outstanding or self.norms.busy

    def waiting_for(self) -> list[str]:
        agreement, seat = self._voting.agreement, self.seat
        names = agreement.tally.silent(agreement.round) if seat.connected else seat.peers
        return [f"agent:{name}" for name in names if name != seat.me]

    def post(self, post: OpenPost, receipt: Receipt | None, secret: Secret | None) -> None:
        if secret and post.post.control:
            self.norms.keep_secret(post.post.control["operation"], secret)
        self.outbox.add(post, receipt)

    def receive(self, sender: str, message: Message, size: int) -> None:
        """Raises `Malformed`."""
        match message:
            case Bundle():
                # Only on arrival: a height that a fetch has disproved must not come back with a replay.
                self._catch_up.learn(sender, message.height)
                self._receive_bundle(sender, message, size)
            case Head():
                self._catch_up.heard_head(sender, message)
            case Fetch():
                self._catch_up.serve(sender, message)
            case Page() if self._catch_up.expects(sender):
                before = self.head.records
                try:
                    self._receive_page(message)
                finally:
                    self._catch_up.fetched(message, self.head.records - before)

    def restarted(self) -> None:
        """It was busy when the endpoint stopped, so others may not have heard of its last commit."""
        if self.head.records:
            self._catch_up.advanced(self.head.records)

    def reconnected(self) -> None:
        self._voting.resend()
        self._catch_up.reconnected()

    def advance(self) -> list[Output]:
        """Do all that can be done now, and say what happened since the last call.

        Commits come first, since they change what the norms want posted and what is left to fetch.
        Timers come last, since they depend on whether anything is still outstanding.
        """
        while decision := self._voting.advance():
            self._commit(*decision)
            self._replay_early()
        self.norms.advance(self._gates.policy.contracts)
        self.outbox.advance()
        self._catch_up.advance()
        self._voting.set_timers()
        if self._early and not self._catch_up.fetching:
            self._early.clear()
        if self._scope.wrote and not self._chartered:  # no other row can be read without the cards
            self._store_charter()
        outputs, self._outputs = self._outputs, []
        return outputs

    def _report(self, output: Output) -> None:
        if isinstance(output, PostFailed) and output.receipt is None:
            self.norms.failed(output.post)
        self._outputs.append(output)

    def _receive_bundle(self, sender: str, bundle: Bundle, size: int) -> None:
        height = self.head.records
        if bundle.height == height:
            self._voting.receive(sender, bundle)
        elif bundle.height < height:
            if bundle.proposal:
                self._voting.saw_late_proposal(sender, bundle.height)
            if bundle.nudge and sender != self.seat.me:
                self._catch_up.tell(sender)
        else:
            early = self._early.setdefault(sender, deque(maxlen=limits.EARLY_MESSAGES_PER_SENDER))
            early.append((bundle, size))
            while sum(size for _, size in early) > limits.EARLY_BYTES_PER_SENDER:
                early.popleft()

    def _replay_early(self) -> None:
        waiting, self._early = self._early, {}
        for sender, bundles in waiting.items():
            for bundle, size in bundles:
                try:
                    if bundle.height >= self.head.records:
                        self._receive_bundle(sender, bundle, size)
                except Malformed:
                    self._io.note("message_malformed")

    def _receive_page(self, page: Page) -> None:
        for height, encoded in enumerate(page.records, page.start):
            if height == self.head.records:
                certified = CERTIFIED_RECORD.decode(encoded)
                record = certified.signed.record
                require(
                    (record.height, record.previous) == (height, self.head.head), "the record is misplaced"
                )
                require(height or (page.key and key_hash(page.key) == record.key_hash), "the key is wrong")
                self._commit(certified, Body(self.seat.members.open_certified(certified), page.key))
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
        posts = self.head.posts + sum(bool(post.post.content) for post in opened.posts)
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
        self._outputs += map(self.norms.apply, opened.posts)
        self._voting.committed(certified, opened)
        self._catch_up.advanced(height + 1)
        io.note("posts_committed", len(opened.posts))

    def _store_charter(self) -> None:
        self._chartered = True
        self._scope.put(t.CHARTER, Charter(tuple(self.seat.members.cards.values()), self.seat.key))
