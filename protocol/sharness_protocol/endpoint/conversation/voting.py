"""Drives the Agreement of a conversation's open height: what to answer, and what to store and send."""

from ...communication.agreement import Agreement, Body, Offer
from ...communication.members import OpenRecord
from ...communication.messages import Bundle, Head, Reminder
from ...communication.records import CertifiedRecord, Kind, Stance, Statement
from ...communication.turns import Turns
from ...core import limits
from ...core.encoding import require
from ...core.node import Rows
from ...core.rates import Bucket
from ..store import tables as t
from ..store.rows import Spent, StoredBody, Summary
from ..store.scope import Scope
from .duties import Duties
from .evidence import Evidence
from .outbox import Outbox
from .patience import Patience
from .proposing import Proposer
from .seat import Seat
from .timeouts import Timeouts, pause_between_repeats
from .validation import Ruling, Validator


class Voting:
    def __init__(
        self,
        scope: Scope,
        seat: Seat,
        outbox: Outbox,
        duties: Duties,
        validator: Validator,
        patience: Patience,
        head: Summary,
        rows: Rows,
    ) -> None:
        self._scope, self._io, self._seat, self._outbox = scope, scope.io, seat, outbox
        self._validator = validator
        self._duties, self._patience, self._evidence = duties, patience, Evidence(scope, rows)
        self._turns = Turns(seat.members.names, head.records)
        self._proposer = Proposer(scope, seat, outbox, duties, self._turns, rows)
        self._timeouts = Timeouts(scope, seat, patience, self._tick)
        self._resend_chain = self._silent = False
        self._said: tuple[Statement, ...]
        self._begin(head.records, head.head)
        if ballot := scope.get(t.BALLOT, rows):
            stored = t.BODIES.all(rows, scope.id).values()
            self.agreement.restore(ballot, [Body(OpenRecord.trusted(row.signed), row.key) for row in stored])
            self._stored, self._stored_bodies, self._said = (
                ballot,
                set(self.agreement.kept()),
                ballot.statements,
            )
            self._round = self.agreement.round
            self._nudge = self.outstanding

    def _begin(self, height: int, previous: bytes) -> None:
        seat = self._seat
        self.agreement = Agreement(seat.members, seat.me, seat.keys, height, previous)
        self.agreement.silent = self._silent
        self._stored, self._stored_bodies = self.agreement.ballot, set[bytes]()
        self._said = ()
        self._unsent_refusal: Statement | None = None
        self._shelved: set[bytes] = set()  # records that cannot be judged yet
        self._repeat = self._nudge = False
        self._spoke_at = float("-inf")
        self._pace = Bucket(limits.PROMPT_ROUNDS_PER_SECOND, limits.PROMPT_ROUNDS, self._io.now)
        self._proposer.begin(self.agreement)
        self._timeouts.begin(self.agreement)
        self._new_round()

    def _new_round(self) -> None:
        self._round = self.agreement.round
        self._grace_is_over = False
        self._validator.close()
        self._scope.cancel_timer("grace")

    @property
    def outstanding(self) -> bool:
        agreement = self.agreement
        return bool(self._outbox or agreement.ballot.staged or agreement.answered or agreement.proposers())

    @property
    def has_begun(self) -> bool:
        """Others may be waiting at this height, even if this round has nothing for it to answer."""
        return self.outstanding or self.agreement.round > 0

    @property
    def staged(self) -> OpenRecord | None:
        staged = self.agreement.ballot.staged
        return self.agreement.kept()[staged.record].opened if staged else None

    def judge_again(self) -> None:
        self._shelved.clear()

    def fall_silent(self) -> None:
        self._silent = self.agreement.silent = True
        self._validator.close()

    def speak(self, spent: Spent) -> None:
        """From now on, outside the rounds that are `spent`."""
        self._silent, self._nudge = False, self.outstanding
        self._proposer.chain.spend(spent)
        self.agreement.speak()

    def may_have_said(self, stance: Stance) -> bool:
        """Whether this vote at the open height fits with what it remembers."""
        agreement, ballot = self.agreement, self.agreement.ballot
        latest = ballot.durable if stance.kind is Kind.DURABLE else ballot.answer
        spent = stance.round < self._proposer.chain.first_unspent(agreement.height)
        return spent or (
            latest is not None and (stance.round < latest.stance.round or stance == latest.stance)
        )

    def reminder_for(self, peer: str, loss: bytes, later: list[Bundle]) -> Reminder:
        """`later` is what it has said about later heights."""
        agreement, chain = self.agreement, self._proposer.chain
        ballot, tally, height = agreement.ballot, agreement.tally, agreement.height
        own = agreement.own_record() if agreement.members.n == 2 and not ballot.staged else None
        rounds = [agreement.round - bool(own)] if ballot.statements or agreement.round else []
        rounds += [table[peer].stance.round for table in (tally.answers, tally.durables) if peer in table]
        if moved := tally.next_rounds.get(peer):  # it can say the same again, if it had staged nothing
            rounds.append(moved.stance.round - (moved.stance.staged < 0))
        rounds += [said.stance.round for bundle in later for said in bundle.statements]
        rounds += [chain.spent_by_peer.round] if chain.spent_by_peer.until >= height else []
        until = max(height + bool(ballot.staged), chain.spent_by_peer.until, *(one.height for one in later))
        signed = agreement.kept().get(ballot.signed or b"")
        return Reminder(
            loss,
            height,
            min(max(rounds, default=-1), limits.ROUNDS // 2),
            until,
            signed=bool(ballot.staged or (signed and not signed.opened.posts[0].post.is_withdrawal)),
            staged=ballot.staged is not None,
            round=agreement.round,
            ahead=1 + len(chain) if own else 0,
        )

    def give_up(self) -> None:
        """No quorum is left."""
        self._proposer.abandon_chain()
        self._outbox.fail_all("revoked")

    def abandon(self) -> None:
        """Forget an open height at which it has staged nothing, but for the rounds that it has used."""
        self._proposer.chain.spend(Spent(self.agreement.height, self.agreement.round))
        self._validator.next_height()
        self._delete_ballot()

    def heard_from(self, sender: str) -> None:
        self._timeouts.heard(sender)

    def receive(self, sender: str, bundle: Bundle) -> None:
        agreement, proposer = self.agreement, self._proposer
        self._timeouts.heard(sender)
        if self._seat.changed:  # a retired key may still be in another member's hands
            require(all(said.signer == sender for said in bundle.statements), "a vote is another member's")
        if proposal := bundle.proposal:
            self._turns.saw(sender, bundle.height)
            agreement.consider(sender, proposal, proposer.body if proposal == proposer.proposal else None)
            self._duties.saw_proposed(agreement.offers[sender].body.opened.posts[0])
        for statement in bundle.statements:
            if statement.stance.kind is Kind.REFUSE:
                self._seat.members.check_statement(statement, bundle.height)
                self._count_refusal(statement)
            agreement.hear(statement)
        if bundle.nudge and self._pause_left <= 0:
            self._repeat = self._repeat or sender != self._seat.me

    def saw_elsewhere(self, sender: str, bundle: Bundle) -> None:
        """Learn what can be learnt from a proposal for another height."""
        assert bundle.proposal is not None
        if bundle.height < self.agreement.height:
            self._turns.saw(sender, bundle.height)
        elif self._seat.members.n == 2 and bundle.statements and bundle.proposal.round <= limits.ROUNDS // 2:
            self._proposer.chain.peer_voted(bundle.height, bundle.proposal.round)

    def resend(self, *, everything: bool) -> None:
        """Repeat what it has said at this height, and with `everything` at later ones too."""
        if self.outstanding:
            self._nudge, self._resend_chain = True, self._resend_chain or everything
            self._proposer.resend()
            self._proposer.stalled(repair=not everything)

    @property
    def _pause_left(self) -> float:
        return pause_between_repeats(self._seat.members.n) - abs(self._io.now - self._spoke_at)

    def resend_soon(self) -> None:
        """For a member that has just caught up. In a large group, one repeat serves several of them."""
        if self._pause_left <= limits.RESEND_DELAY / 2:
            self.resend(everything=True)
        elif not self._scope.has_timer("repeat"):
            self._scope.set_timer("repeat", self._pause_left, lambda: self.resend(everything=True))

    def advance(self, *, may_propose: bool, yields: bool) -> tuple[CertifiedRecord, Body] | None:
        """Do all that can be done, and return the height's record if it is decided."""
        agreement, proposer = self.agreement, self._proposer
        self._respond()
        if (decision := agreement.decision()) is None and may_propose and not yields:
            if proposer.propose(grace_is_over=self._grace_is_over):
                if not agreement.answered and not self._validator.offer:
                    self._start_grace()
            elif proposer.leading and not agreement.answered:
                self._respond()
        if not decision:
            self.store()
        self._send(may_propose=may_propose and not decision)
        if may_propose and not decision and not self._silent and not yields:
            proposer.propose_ahead()
        return decision

    def committed(self, certified: CertifiedRecord, opened: OpenRecord) -> None:
        record = certified.signed.record
        self._keep_contradictions()
        self._evidence.committed(certified)
        self._delete_ballot()
        self._turns.committed(record.author, certified.durability.round, self._grace_is_over)
        self._patience.progressed()
        self._begin(record.height + 1, opened.hash)
        if link := self._proposer.follow(opened.hash):
            self.agreement.take_up(link.body, link.votes)
            self._round = link.round
            self._said = tuple(said for said in link.votes if said.stance.kind is not Kind.NEXT_ROUND)

    def _delete_ballot(self) -> None:
        if self._stored.statements:
            self._scope.delete(t.BALLOT)
        for hashed in sorted(self._stored_bodies):
            self._scope.delete(t.BODIES, hashed)

    def set_timers(self, *, running: bool) -> None:
        if running and self.outstanding and self._seat.ready:
            body = self._proposer.body
            restless = body is not None and self._outbox.has_given_up(body.opened)
            largest = max(
                (one.opened.size for one in (body, *self.agreement.kept().values()) if one), default=0
            )
            self._timeouts.run(largest, restless or not self.agreement.lacks_only_votes)
        else:
            self._timeouts.stop()
            self._scope.cancel_timer("repeat")
            self._scope.cancel_timer("grace")

    def _tick(self, timed_out: bool) -> None:
        agreement = self.agreement
        if (timed_out and not self._scope.has_timer("grace")) or agreement.tally.is_lost(agreement.round):
            agreement.give_up_round()
        self.judge_again()
        self.resend(everything=False)
        # A member of the first release that has said nothing here ignores a nudge, but not this.
        if not self._proposer.proposal and (
            mute := [p for p in self._seat.peers if p not in agreement.tally.answers]
        ):
            self._seat.send(Head(agreement.height, ask=True), mute)

    def _respond(self) -> None:
        agreement = self.agreement
        if agreement.offers or agreement.tally.next_rounds:
            agreement.enter(self._proposer.chain.first_unspent(agreement.height))
        while True:
            agreement.advance()
            # A lost round is left at once, but only so often. Whatever lost it may just repeat itself, and
            # then rounds would spin as fast as the network. Past this pace, the next tick ends it.
            lost = agreement.tally.is_lost(agreement.round) and agreement.may_give_up_round
            if lost and self._pace.take(1, self._io.now):
                agreement.give_up_round()
            if agreement.round != self._round:
                self._io.note("round_changed")
                self._new_round()
            elif agreement.answered or self._silent or not self._answer():
                break
        if agreement.answered:
            self._scope.cancel_timer("grace")

    def _answer(self) -> bool:
        """Take one step towards this round's answer. False if there is nothing to do but wait."""
        agreement, validator = self.agreement, self._validator
        signed = agreement.kept().get(agreement.ballot.signed or b"")
        if ruling := validator.ruling:
            validator.close()
            self._answer_as_ruled(ruling, signed)
        elif validator.offer or not (offer := self._choose()):
            return False
        elif offer.action:
            self._io.note("carry_signed")
            agreement.answer(offer)
        elif agreement.members.f or offer.body.opened.signed.record.author != self._seat.me:
            validator.open(offer, signed, first_answer=agreement.ballot.answer is None)
        else:  # it judged these posts before it proposed them, and may have let some go since
            intact = all(map(self._outbox.is_offered, offer.body.opened.posts))
            self._answer_as_ruled(Ruling(offer, well_formed=intact), signed)
        return True

    def _choose(self) -> Offer | None:
        agreement, me = self.agreement, self._seat.me
        proposers = [
            name
            for name in agreement.proposers()
            if agreement.offers[name].body.opened.hash not in self._shelved
        ]
        if not proposers:
            return None
        if agreement.height == 0 and len(proposers) > 1:
            self._io.note("genesis_contested")
        # Where everyone must sign, only a record that its author has signed can still win the round.
        led = [name for name in proposers if agreement.leads(name) or (name == me and self._proposer.leading)]
        chosen = led[0] if led else self._turns.choose(proposers, agreement.round, self._grace_is_over)
        if chosen is None:
            self._start_grace()
            return None
        return agreement.offers[chosen]

    def _answer_as_ruled(self, ruling: Ruling, signed: Body | None) -> None:
        agreement = self.agreement
        if not ruling.well_formed:
            return agreement.discard(ruling.offer)
        if ruling.later:
            return self._shelved.add(ruling.offer.body.opened.hash)
        self._validator.fix(
            ruling, None if agreement.ballot.signed == ruling.offer.body.opened.hash else signed
        )
        agreement.answer(ruling.offer, ruling.refused.hash if ruling.refused else b"", ruling.reason)
        if ruling.refused:
            assert agreement.ballot.answer is not None
            self._io.note("refuse_signed")
            self._unsent_refusal = agreement.ballot.answer
            self._count_refusal(agreement.ballot.answer)

    def _start_grace(self) -> None:
        if not self._scope.has_timer("grace") and not self._grace_is_over:
            self._scope.set_timer("grace", self._turns.grace(self.agreement.round), self._end_grace)

    def _end_grace(self) -> None:
        self._grace_is_over = True
        self._turns.grace_ran_out(self.agreement.round)
        self._io.note("grace_ran_out")

    def _count_refusal(self, refusal: Statement) -> None:
        self._evidence.heard(refusal)
        stance = refusal.stance
        if self._outbox.holds(stance.post) and (
            final := self._outbox.refused(refusal, self.agreement.height)
        ):
            self._evidence.keep(final)
            self._proposer.post_failed(stance.post)

    def _keep_contradictions(self) -> None:
        for contradiction in self.agreement.take_contradictions():
            self._evidence.store(contradiction)

    def store(self) -> None:
        self._keep_contradictions()
        ballot, bodies = self.agreement.ballot, self.agreement.kept()
        if ballot is not self._stored:
            if self.agreement.round <= 2 * self._seat.members.n:  # by then everyone has had its turn
                self._patience.progressed()
            self._scope.put(t.BALLOT, ballot)
            for hashed in sorted(self._stored_bodies.symmetric_difference(bodies)):
                if body := bodies.get(hashed):
                    self._scope.put(t.BODIES, StoredBody(body.opened.signed, body.key), hashed)
                else:
                    self._scope.delete(t.BODIES, hashed)
            self._stored, self._stored_bodies = ballot, set(bodies)

    def _send(self, *, may_propose: bool) -> None:
        """What is sent here is stored in the same batch: in the ballot, or else by the commit."""
        agreement, seat, proposer = self.agreement, self._seat, self._proposer
        height, said = agreement.height, agreement.ballot.statements
        news, self._said = tuple(one for one in said if one not in self._said), said
        refusal, self._unsent_refusal = self._unsent_refusal, None
        if (
            refusal and refusal not in said
        ):  # a later round's answer has replaced it, but its author must know
            seat.send(Bundle(height, None, (refusal,)), seat.peers)
        if may_propose and (proposal := proposer.take_unsent()):
            # One that queues hears its own proposal from the Router, and so meets it in the common order.
            seat.send(Bundle(height, proposal, said), seat.peers if proposer.leading else seat.members.names)
            # The first release drops a whole bundle that is not justified, so NEXT_ROUND goes alone too.
            unjustified = proposal.round and not proposal.justification
            news = tuple(one for one in news if unjustified and one.stance.kind is Kind.NEXT_ROUND)
            self._nudge |= proposal.round < agreement.round  # it has forgotten who else reached its round
        nudge = self._nudge and may_propose
        if nudge or self._repeat:
            seat.send(Bundle(height, None, said, nudge), seat.peers)
            self._spoke_at, self._repeat, self._nudge = self._io.now, False, self._nudge and not nudge
        elif news:
            seat.send(Bundle(height, None, news), seat.peers)
        if self._resend_chain and may_propose:
            self._resend_chain = False
            proposer.chain.resend()
