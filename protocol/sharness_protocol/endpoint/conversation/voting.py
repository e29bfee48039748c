"""Drives the Agreement of a conversation's current height: proposing, answering, timers and storage."""

from ...communication.agreement import Agreement, Body
from ...communication.members import OpenRecord
from ...communication.messages import Bundle, Proposal
from ...communication.records import (
    NEVER_STAGED,
    NO_HASH,
    WHOLE_RECORD,
    CertifiedRecord,
    Kind,
    Record,
    SignedRecord,
    Statement,
    key_hash,
)
from ...communication.turns import Turns
from ...core import limits
from ...core.node import Rows
from ...core.rates import Bucket
from ..store import tables as t
from ..store.rows import StoredBody, Summary
from ..store.scope import Scope
from .evidence import Evidence
from .outbox import Outbox
from .seat import Seat
from .validation import Judge

_TICKS_PER_ROUND = 2


class Voting:
    def __init__(self, scope: Scope, seat: Seat, outbox: Outbox, judge: Judge, head: Summary, rows: Rows):
        self._scope, self._io, self._seat, self._outbox, self._judge = scope, scope.io, seat, outbox, judge
        self._evidence = Evidence(scope, rows)
        self._turns = Turns(seat.members.names, head.records)
        self._begin(head.records, head.head)
        if ballot := scope.get(t.BALLOT, rows):
            stored = t.BODIES.all(rows, scope.id).values()
            self.agreement.restore(
                ballot, [Body(OpenRecord.trusted(body.signed), body.key) for body in stored]
            )
            self._stored, self._stored_bodies = self.agreement.ballot, set(self.agreement.kept())
            self._round = self.agreement.round
            self._repeat = self._nudge = self.outstanding

    def _begin(self, height: int, previous: bytes) -> None:
        seat = self._seat
        self.agreement = Agreement(seat.members, seat.me, seat.keys, height, previous)
        self._stored, self._stored_bodies = self.agreement.ballot, set[bytes]()
        self._proposal: Proposal | None = None
        self._body: Body | None = None
        self._proposed_round = -1
        self._send_proposal = self._repeat = self._nudge = False
        self._spoke_at = float("-inf")
        self._ticks = 0
        self._pace = Bucket(limits.PROMPT_ROUNDS_PER_SECOND, limits.PROMPT_ROUNDS, self._io.now)
        self._new_round()

    def _new_round(self) -> None:
        self._round = self.agreement.round
        self._round_ticks = 0
        self._grace_is_over = False
        self._judge.close()
        self._scope.cancel_timer("resend")
        self._scope.cancel_timer("grace")

    @property
    def outstanding(self) -> bool:
        agreement = self.agreement
        return bool(self._outbox or agreement.ballot.staged or agreement.answered or self._proposers())

    def receive(self, sender: str, bundle: Bundle) -> None:
        agreement = self.agreement
        if proposal := bundle.proposal:
            self._turns.saw(sender, bundle.height)
            echo = self._proposal is not None and proposal == self._proposal
            agreement.consider(sender, proposal, self._body if echo else None)
        for statement in bundle.statements:
            if statement.claim.kind is Kind.REFUSE:
                self._seat.members.check_statement(statement, bundle.height)
                self._count_refusal(statement)
            agreement.hear(statement)
        if bundle.nudge and abs(self._io.now - self._spoke_at) >= limits.RESEND_DELAY / 2:
            self._repeat = True

    def resend(self) -> None:
        if self.outstanding:
            self._repeat = self._nudge = True
            self._send_proposal = self._proposal is not None
            if self._proposal is None:
                self._proposed_round = -1  # its post failed, maybe unseen by most: the round needs another

    def saw_late_proposal(self, sender: str, height: int) -> None:
        self._turns.saw(sender, height)

    def _end_grace(self) -> None:
        self._grace_is_over = True
        self._io.note("grace_ran_out")

    def _tick(self) -> None:
        if self._seat.is_sending(Bundle, self._seat.members.names):
            return  # nobody can have answered a proposal that is still on its way out
        self._ticks += 1
        if not self._scope.has_timer("grace"):
            self._round_ticks += 1
        if self._round_ticks >= _TICKS_PER_ROUND or self.agreement.tally.is_lost(self.agreement.round):
            self.agreement.give_up_round()
        self.resend()

    def advance(self) -> tuple[CertifiedRecord, Body] | None:
        """Do all that can be done, and return the height's record if it is decided."""
        agreement = self.agreement
        while True:
            agreement.advance()
            # A lost round is left at once, but only so often. Whatever lost it may just repeat itself, and
            # then rounds would spin as fast as the network. Past this pace, the next tick ends it.
            lost = agreement.tally.is_lost(agreement.round) and agreement.justified >= agreement.round
            if lost and self._pace.take(1, self._io.now):
                agreement.give_up_round()
            if agreement.round != self._round:
                self._io.note("round_changed")
                if agreement.tally.answers_in(self._round) >= agreement.members.q:
                    # Answers came in time, so the network was not at fault. The round number still
                    # sets a floor, since faulty members could make it look that way for ever.
                    self._ticks = min(self._ticks, agreement.round // 4)
                self._new_round()
            elif agreement.answered or not self._answer():
                break
        if agreement.answered:
            self._scope.cancel_timer("grace")
        decision = agreement.decision()
        if decision is None:
            self._propose()
        self._store_and_send()
        return decision

    def committed(self, certified: CertifiedRecord, opened: OpenRecord) -> None:
        record = certified.signed.record
        self._evidence.committed(certified)
        self._judge.next_height()
        if self._stored.statements:
            self._scope.delete(t.BALLOT)
        for hashed in sorted(self._stored_bodies):
            self._scope.delete(t.BODIES, hashed)
        self._turns.committed(record.author, certified.durability.round, self._grace_is_over)
        self._begin(record.height + 1, opened.hash)

    def set_timers(self) -> None:
        if not self.outstanding:
            self._ticks = self._round_ticks = 0
            self._scope.cancel_timer("resend")
            self._scope.cancel_timer("grace")
        elif not self._scope.has_timer("resend"):
            self._scope.set_timer("resend", self._patience(), self._tick)

    def _patience(self) -> float:
        base = limits.RESEND_DELAY + limits.DELAY_PER_MEMBER * self._seat.members.n
        if not self._ticks:
            return base
        # What did not finish in time may be a large record on a slow link, which resending only slows.
        bodies = [self._body, *(offer.body for offer in self.agreement.offers.values())]
        size = max((sum(map(len, body.opened.signed.posts)) for body in bodies if body), default=0)
        travel = size / limits.SLOWEST_LINK_BYTES_PER_SECOND * min(self._ticks, 4) / 4
        return min(base * 1.5 ** min(self._ticks, 16), limits.RESEND_DELAY_MAX) + travel

    def _proposers(self) -> list[str]:
        return [name for name, offer in self.agreement.offers.items() if offer.round == self.agreement.round]

    def _answer(self) -> bool:
        """Take one step towards this round's answer. False if there is nothing to do but wait."""
        agreement, judge = self.agreement, self._judge
        signed = agreement.kept().get(agreement.ballot.signed or b"")
        if ruling := judge.ruling:
            judge.close()
            if not ruling.well_formed:
                agreement.discard(ruling.offer)
                return True
            judge.fix(ruling, None if agreement.ballot.signed == ruling.offer.body.opened.hash else signed)
            refused = ruling.refused.hash if ruling.refused else b""
            agreement.answer(ruling.offer, refused, ruling.stated_reason)
            if ruling.refused:
                assert agreement.ballot.answer is not None
                self._io.note("refuse_signed")
                self._count_refusal(agreement.ballot.answer)
            return True
        if judge.offer or not (proposers := self._proposers()):
            return False
        if agreement.height == 0 and len(proposers) > 1:
            self._io.note("genesis_contested")
        chosen = self._turns.choose(proposers, agreement.round, self._grace_is_over)
        if chosen is None:
            self._start_grace()
            return False
        offer = agreement.offers[chosen]
        if offer.action:
            self._io.note("carry_signed")
            agreement.answer(offer)
        else:
            judge.open(offer, signed, first_answer=agreement.ballot.answer is None)
        return True

    def _start_grace(self) -> None:
        if not self._scope.has_timer("grace"):
            self._scope.set_timer("grace", self._turns.grace(self.agreement.round), self._end_grace)

    def _count_refusal(self, refusal: Statement) -> None:
        self._evidence.heard(refusal)
        claim, body = refusal.claim, self._body
        if not self._outbox.holds(claim.post):
            return
        whole = body and claim.reason == WHOLE_RECORD and claim.record == body.opened.hash
        also = body.opened.signed.record.posts if body and whole else ()
        if final := self._outbox.refused(refusal, self.agreement.height, also):
            self._evidence.keep(final)
            if self._proposal and claim.post in self._proposal.signed.record.posts:
                self._proposal, self._send_proposal = None, False

    def _propose(self) -> None:
        agreement = self.agreement
        if not (agreement.ballot.staged or self._outbox.ready):
            return
        round = agreement.justified
        if round <= self._proposed_round:
            return
        if agreement.ballot.staged:
            proposal, body = agreement.carried(round), agreement.kept()[agreement.ballot.staged.record]
            if proposal is None:
                return
        elif agreement.round == 0 and not self._grace_is_over and self._turns.must_wait(self._seat.me):
            if not agreement.answered and not self._judge.offer:
                self._start_grace()
            return
        else:
            justification = agreement.tally.justification(round, NEVER_STAGED)
            if justification is None or (fresh := self._fresh_body(round)) is None:
                return
            proposal, body = Proposal(round, fresh.opened.signed, fresh.key, justification), fresh
        self._proposal, self._body, self._proposed_round, self._send_proposal = proposal, body, round, True
        if round < agreement.round:  # it has forgotten who else reached its round, so it asks
            self._repeat = self._nudge = True

    def _fresh_body(self, round: int) -> Body | None:
        agreement, seat = self.agreement, self._seat
        signed = agreement.kept().get(agreement.ballot.signed or b"")
        if signed and agreement.answered and round == agreement.round:
            record = signed.opened.signed.record
            if record.author == seat.me and all(map(self._outbox.holds, record.posts)):
                return signed  # after a Crash, a new record would split the round
        if not (posts := self._outbox.batch(round, self._judge.one_at_a_time)):
            return None
        key = self._io.random(32) if agreement.height == 0 else None
        record = Record(
            seat.members.id,
            agreement.height,
            agreement.previous,
            seat.me,
            tuple(post.hash for post in posts),
            tuple(seat.members.cards.values()) if key else (),
            key_hash(key) if key else NO_HASH,
        )
        hashed = record.hash()
        signature = seat.keys.sign(hashed)
        return Body(
            OpenRecord(SignedRecord(record, signature, tuple(post.raw for post in posts)), hashed, posts), key
        )

    def _store_and_send(self) -> None:
        agreement, seat = self.agreement, self._seat
        while agreement.contradictions:
            self._evidence.store(agreement.contradictions.pop())
        ballot, before = agreement.ballot, self._stored
        statements: tuple[Statement, ...] = ballot.statements if self._repeat else ()
        if ballot is not before:
            statements = statements or tuple(
                said for said in ballot.statements if said not in before.statements
            )
            self._scope.put(t.BALLOT, ballot)
            bodies = agreement.kept()
            for hashed in sorted(self._stored_bodies.symmetric_difference(bodies)):
                if hashed in bodies:
                    body = bodies[hashed]
                    self._scope.put(t.BODIES, StoredBody(body.opened.signed, body.key), hashed)
                else:
                    self._scope.delete(t.BODIES, hashed)
            self._stored, self._stored_bodies = ballot, set(bodies)
        proposal = self._proposal if self._send_proposal else None
        if statements or proposal or self._nudge:
            # A proposer hears its own proposal from the Router, so that it meets it in the common order.
            recipients = seat.members.names if proposal else seat.peers
            seat.send(Bundle(agreement.height, proposal, statements, self._nudge), recipients)
            if self._repeat:
                self._spoke_at = self._io.now
        self._send_proposal = self._repeat = self._nudge = False
