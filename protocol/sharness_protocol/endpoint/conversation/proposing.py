"""Turns the outbox into proposals: for the open height, and ahead of it.

There are three ways to propose. A member that *queues* sends a proposal, hears it back from the Router
in the common order, and answers it like anyone else. Where the quorum is everyone, the member whose
turn it is *leads*: it sends its votes with the proposal. A member that has staged a record *carries* it.
"""

from copy import deepcopy

from ...communication.agreement import Agreement, Body
from ...communication.members import OpenRecord
from ...communication.messages import Bundle, Proposal
from ...communication.records import NEVER_STAGED, NO_HASH, OpenPost, Record, SignedRecord, key_hash
from ...communication.turns import Turns
from ...core import limits
from ...core.node import Rows
from ...core.rates import Bucket
from ...norms.ledger import Ledger
from ..store.scope import Scope
from .chain import Chain, Link
from .duties import Duties
from .outbox import Outbox
from .seat import Seat


class Proposer:
    def __init__(self, scope: Scope, seat: Seat, outbox: Outbox, duties: Duties, turns: Turns, rows: Rows):
        self._scope, self._seat, self._outbox, self._duties, self._turns = scope, seat, outbox, duties, turns
        self.chain = Chain(scope, seat, outbox, rows)
        self._forecast: Ledger | None = None  # the norms as they will be at the chain's tip
        self._ahead: Body | None = None  # in a group: what it has proposed for the next height
        self._may_extend = self._repairing = False
        self._unfit = b""  # the post at which the chain must end. Judging it again would only cost work
        self._pace = Bucket(limits.PROMPT_ROUNDS_PER_SECOND, limits.PROMPT_ROUNDS, scope.io.now)

    def begin(self, agreement: Agreement) -> None:
        self._agreement = agreement
        self.proposal: Proposal | None = None
        self.body: Body | None = None
        self.leading = self._unsent = False
        self._round = -1
        if not self.chain:  # what was waiting now goes in this height's record
            self._may_extend = False
            self._scope.cancel_timer("chain")

    def follow(self, committed: bytes) -> Link | None:
        """Take up what was proposed for the height that has just begun, if it still fits."""
        ahead, self._ahead = self._ahead, None
        link = self.chain.follow(committed, self._agreement.height)
        if link:
            # A peer that needed one record sent again has probably lost those behind it too.
            self._adopt(Proposal(link.round, link.body.opened.signed), link.body, unsent=self._repairing)
            self.leading = True
        elif ahead and ahead.opened.signed.record.previous == committed and self._holds(ahead):
            self._adopt(Proposal(0, ahead.opened.signed), ahead, unsent=False)
        elif not self._seat.members.f:
            self._outbox.withdraw_offers()
        if not self.chain:
            self._forecast, self._repairing = None, False
        return link

    def take_unsent(self) -> Proposal | None:
        unsent, self._unsent = self._unsent, False
        return self.proposal if unsent else None

    def resend(self) -> None:
        self._unsent = self.proposal is not None
        if self.proposal is None:
            self._round = -1  # its post failed, maybe unseen by most: the round needs another

    def stalled(self, *, repair: bool) -> None:
        self._may_extend, self._repairing = True, self._repairing or repair

    def post_failed(self, post: bytes) -> None:
        if self.proposal and post in self.proposal.signed.record.posts:
            self.proposal, self._unsent = None, False
        if not self._seat.members.f:  # the record is dead, and so is all that was built on it
            self.abandon_chain()
            self._outbox.withdraw_offers()

    def propose(self, *, grace_is_over: bool) -> bool:
        """Make whatever proposal is called for. True if it is waiting for its turn instead."""
        agreement, me = self._agreement, self._seat.me
        if own := agreement.own_record():  # after a Crash, a new record would split the round
            if self._round < agreement.round and self._holds(own):
                self.leading = not agreement.members.f
                self._offer(agreement.round, own)
            self._justify()
        elif agreement.ballot.staged:
            round = agreement.justified
            if round > self._round and (proposal := agreement.carried(round)):
                self.leading = False  # it must hear its own proposal, to answer it
                self._adopt(proposal, agreement.kept()[agreement.ballot.staged.record])
        elif not self._outbox:
            pass
        elif agreement.members.f:
            in_line = agreement.round == 0 and not grace_is_over and self._turns.must_wait(me)
            if in_line and not agreement.lacks_only_votes:  # or the line might never move
                return self._round < 0
            self._queue()
        elif agreement.someone_staged or (self.chain and not agreement.early_vote_is_dead):
            pass
        elif not agreement.contested and (grace_is_over or self._goes_first()):
            self._lead()
        else:
            if not self._turns.must_wait(me) and not agreement.ballot.durable:
                self._queue()
            return True
        return False

    def propose_ahead(self) -> None:
        agreement = self._agreement
        staged = agreement.ballot.staged
        base = agreement.kept()[staged.record] if staged else self.leading and agreement.own_record()
        if base and len(self._outbox) > 0:
            if agreement.members.n == 2:
                self._extend_chain(base.opened)
            elif agreement.members.f and agreement.height and not self._ahead:
                self._queue_ahead(base.opened)

    def _goes_first(self) -> bool:
        """The first in line does, until its record has lost several rounds: a file may be holding it up."""
        round = self._agreement.round
        if round <= self._seat.members.n:
            return self._turns.preferred(0) in (None, self._seat.me)
        # Leading opens a new round. Members that each hear only one other would take turns at it for ever.
        its_turn = self._turns.preferred(round) in (None, self._seat.me)
        return its_turn and self._pace.take(1, self._scope.io.now)

    def _queue(self) -> None:
        round = self._agreement.justified
        justified = self._agreement.tally.justification(round, NEVER_STAGED) is not None
        if round > self._round and justified and (body := self._fresh()):
            self._offer(round, body)

    def _lead(self) -> None:
        agreement = self._agreement
        round = self._own_round(agreement.height, agreement.round)
        if round > limits.ROUNDS:
            return  # only a faulty member jumps so far, and it could stop the conversation anyway
        if round != self._round or not self.proposal:
            self.abandon_chain()
            if not (body := self._fresh()):
                return
            self._offer(round, body)
        assert self.proposal is not None
        self.leading = True
        self._turns.saw(self._seat.me, agreement.height)
        agreement.consider(self._seat.me, self.proposal, self.body, replacing=True)

    def _own_round(self, height: int, least: int) -> int:
        """Round 0 is anyone's. Each later one has one leader, so that two cannot collide twice."""
        least = max(least, self.chain.first_usable(height))
        return least and self._turns.next_round_of(self._seat.me, height, least)

    def _offer(self, round: int, body: Body) -> None:
        justification = self._agreement.tally.justification(round, NEVER_STAGED)
        if justification is not None or not self._seat.members.f:
            self._adopt(Proposal(round, body.opened.signed, body.key, justification or ()), body)

    def _justify(self) -> None:
        """A member of the first release answers a later round only once it is shown the justification."""
        proposal, tally = self.proposal, self._agreement.tally
        if proposal and self.body and proposal.round and not proposal.justification:
            waiting = tally.answers_in(proposal.round) < self._seat.members.n
            if waiting and tally.justification(proposal.round, NEVER_STAGED):
                self._offer(proposal.round, self.body)

    def _adopt(self, proposal: Proposal, body: Body, *, unsent: bool = True) -> None:
        self.proposal, self.body, self._round, self._unsent = proposal, body, proposal.round, unsent

    def _holds(self, body: Body) -> bool:
        return all(map(self._outbox.holds, body.opened.signed.record.posts))

    def _fresh(self) -> Body | None:
        agreement = self._agreement
        may_withdraw = agreement.members.f > 0 and agreement.height > 0
        while posts := self._outbox.batch(self._most_posts(self._duties.ledger), may_withdraw=may_withdraw):
            if agreement.members.f or not self._drop_unfit(posts):
                return self._body_of(posts, agreement.height, agreement.previous)
        return None

    def _drop_unfit(self, posts: list[OpenPost]) -> bool:
        """Where its own refusal would be final, an author judges its posts before it proposes them."""
        for post in posts:
            # One that is on offer may be certified already, so the clock no longer counts against it.
            # Nor does a closed operation, since each member closes a gather by its own clock.
            offered = self._outbox.is_offered(post)
            reason = self._duties.unfit(post, timeless=offered)
            if reason and not (offered and reason == "operation_closed"):
                self._outbox.drop(post, reason)
                return True
        return False

    def _body_of(self, posts: list[OpenPost], height: int, previous: bytes) -> Body:
        seat = self._seat
        key = self._scope.io.random(32) if height == 0 else None
        cards = tuple(seat.members.cards.values()) if key else ()
        hashes = tuple(post.hash for post in posts)
        record = Record(
            seat.members.id, height, previous, seat.me, hashes, cards, key_hash(key) if key else NO_HASH
        )
        hashed = record.hash()
        signed = SignedRecord(record, seat.keys.sign(hashed), tuple(post.raw for post in posts))
        self._outbox.offer(posts, height)
        return Body(OpenRecord(signed, hashed, posts), key)

    def _queue_ahead(self, staged: OpenRecord) -> None:
        """The next in line proposes as soon as it has staged, which saves every height a trip."""
        seat, record = self._seat, staged.signed.record
        governed = self._duties.one_at_a_time or staged.posts[0].post.control is not None
        is_next = not self._agreement.round and self._turns.after(record.author) == seat.me
        if is_next and not governed and (posts := self._outbox.batch_after(staged, limits.RECORD_POSTS)):
            self._ahead = self._body_of(posts, record.height + 1, staged.hash)
            seat.send(
                Bundle(record.height + 1, Proposal(0, self._ahead.opened.signed), ()), seat.members.names
            )

    def _extend_chain(self, base: OpenRecord) -> None:
        chain, now = self.chain, self._duties.now
        if chain.full or not self._outbox.has_posts_after(chain.tip if chain else base):
            return
        # A moment's delay gathers posts into fewer records. A longer one lets the peer have a turn.
        unopposed = self._unopposed(base.signed.record.author)
        gathered = unopposed and self._outbox.unoffered >= limits.PIPELINE_POSTS // 2
        if not (self._may_extend or self._outbox.hurried or gathered):
            if not self._scope.has_timer("chain"):
                delay = limits.CHAIN_DELAY if unopposed else limits.DIRECT_DELAY / 2
                self._scope.set_timer("chain", delay, self._allow_extending)
            return
        self._may_extend = False
        self._scope.cancel_timer("chain")
        ledger = self._forecast or self._foresee(base)
        while not chain.full:
            if self._duties.must_rest:
                self._scope.set_timer("chain", 0, self._allow_extending)
                break
            tip = chain.tip if chain else base
            posts = self._outbox.batch_after(tip, self._most_posts(ledger))
            if not posts or self._agreement.round > limits.ROUNDS // 2 or posts[0].hash == self._unfit:
                break
            if any(self._duties.unfit(post, ledger=ledger) for post in posts):
                self._unfit = posts[0].hash  # whether it really is shows when its height opens
                break
            height = tip.signed.record.height + 1
            chain.extend(
                self._own_round(height, self._agreement.round), self._body_of(posts, height, tip.hash)
            )
            for post in posts:
                ledger.apply(post, now)
        self._forecast = ledger if chain else None

    def _unopposed(self, author: str) -> bool:
        return not self._agreement.round and self._turns.after(author) is None

    def _most_posts(self, ledger: Ledger) -> int:
        """In a pair, smaller records let both members work at once."""
        if ledger.any_in_force:
            return 1
        pipelined = self._seat.members.n == 2 and self._unopposed(self._seat.me)
        return limits.PIPELINE_POSTS if pipelined else limits.RECORD_POSTS

    def _foresee(self, base: OpenRecord) -> Ledger:
        ledger = deepcopy(self._duties.ledger)
        for record in (base, *(link.body.opened for link in self.chain)):
            for post in record.posts:
                ledger.apply(post, self._scope.io.now)
        return ledger

    def _allow_extending(self) -> None:
        self._may_extend = True

    def abandon_chain(self) -> None:
        self.chain.abandon()
        self._forecast = None
