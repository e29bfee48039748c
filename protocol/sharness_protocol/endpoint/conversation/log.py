"""One conversation at one Endpoint: it advances its parts in order, and commits records."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from ...communication.agreement import Body
from ...communication.members import OpenRecord
from ...communication.records import (
    CertifiedRecord,
    Kind,
    OpenPost,
)
from ...core.node import Rows
from ..gatekeeper import Gatekeeper
from ..links.registry_link import RegistryLink
from ..losses import Losses
from ..shelf import Shelf
from ..store import tables as t
from ..store.rows import Receipt, Secret, Spent, Summary
from ..store.scope import Scope
from .catchup import CatchUp
from .duties import Duties
from .file_exchange import FileExchange
from .incoming import Incoming
from .lookback import Lookback
from .outbox import Outbox, Room
from .outputs import AnswerStaged, Committed, Output, PostCertified, PostFailed
from .patience import Patience
from .rebuilding import Rebuilding
from .recovery import Recovery
from .seat import Seat
from .stored_history import StoredHistory
from .validation import Validator
from .voting import Voting


class Conversation:
    """Give it posts, and its `incoming` messages, and then call `advance`. `rows` are its LIVE rows."""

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
        self._losses, self.history = losses, StoredHistory(scope, seat, rows)
        self._reported = b""
        self._outputs: list[Output] = []
        head = self.history.head
        self.outbox = Outbox(scope, seat, room, self._report, head.records, rows)
        self.duties = Duties(scope, seat, self.outbox, gates.pace, rows)
        self.patience, self.lookback = patience, Lookback(scope, gates.pace, lambda: self.head.records)
        self.files = FileExchange(scope, seat, shelf, patience, self._judge_again)
        self._validator = Validator(
            scope, seat, self.duties, gates, registry, self.files, self.lookback, self._judge_again, rows
        )
        self._voting = Voting(scope, seat, self.outbox, self.duties, self._validator, patience, head, rows)
        self._catch_up = CatchUp(scope, seat, patience, head.records)
        self.behind = False
        """Whether a rest kept it from voting. It must be advanced again, before it is given more mail."""
        self._recovery = Recovery(scope, seat, losses, registry.upgraded, patience, self.history, rows)
        self.incoming = Incoming(
            scope,
            seat,
            self.history,
            self._voting,
            self._catch_up,
            self._recovery,
            self.files,
            patience,
            losses,
            gates.pace,
            self._commit,
        )
        self._rebuilding = Rebuilding(scope, seat, partial(self.incoming.receive_page, own=True), rows)
        if self._recovery.unsure:
            self._voting.fall_silent()
            if not self._recovery.reminders:
                self.outbox.doubt()
        self.outbox.expire()

    @property
    def head(self) -> Summary:
        return self.history.head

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
        return not (self.history.chartered or self._voting.outstanding)

    @property
    def listening(self) -> bool:
        """In a pair, each message may build on the last, so the next waits while one is being judged."""
        return not self.behind and (self.seat.members.n > 2 or self._validator.offer is None)

    def pinned(self) -> Counter[str]:
        """The size of the undecided records that it holds, by the member who brought them."""
        agreement, sizes = self._voting.agreement, self.incoming.early_sizes()
        held = {hashed: (body.opened.signed.record.author, body) for hashed, body in agreement.kept().items()}
        held |= {offer.body.opened.hash: (name, offer.body) for name, offer in agreement.offers.items()}
        for name, body in held.values():
            sizes[name] += body.opened.size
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

    def _judge_again(self) -> None:
        self._voting.judge_again()
        self._scope.wake()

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
                self.incoming.replay_early()
            self.behind = pace.must_rest
            if free and not self.behind and not self._rebuilding.busy:
                self._catch_up.advance()
            if self.unsure or self.is_over:
                self.duties.pause()
                if not self._recover(free=free):
                    break
            elif not self.duties.advance(self._gates.policy.contracts):
                break
        self._voting.store()  # a rest can follow a commit, which may have taken up votes that are already out
        free = free and not self.behind
        if self.seat.ready:
            self.files.advance()
        self._recovery.store(begin=self.history.chartered or self._scope.wrote)
        if self.is_over:
            self._voting.give_up()
        self._voting.set_timers(running=not self.is_over)
        self._report_staged_answer()
        if free and not (self._catch_up.fetching or self._voting.outstanding):
            self.incoming.drop_early()
        if self._scope.wrote and not self.history.chartered:
            self.history.store_charter()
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
        needed = records > 0 or self._voting.has_begun or self.incoming.met_empty_record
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

    def _commit(self, certified: CertifiedRecord, body: Body) -> None:
        """Everything here lands in one atomic batch, and nobody hears of it before that is safe."""
        io, opened, height = self._io, body.opened, certified.signed.record.height
        self._validator.next_height()
        self.history.append(certified, body)
        self._losses.agreed(self.seat.address)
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
            # Once it is sure it has all that its peers hold, so this may replace a record that only it held.
            return replace(committed, seen="yes" if self.unsure else "perhaps")
        perhaps = self._recovery.agent_may_have_had(height, committed.post.post.sent_at)
        return replace(committed, seen="perhaps") if perhaps else committed
