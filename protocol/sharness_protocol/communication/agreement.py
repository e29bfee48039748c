"""How one member agrees with the others on the record at one height.

Theory of operation. A height is decided in rounds, and nearly always in round 0:

    holding                                   a member does             and says
    ----------------------------------------  ------------------------  ---------------------
    a valid proposal for its round            answers, once a round     ACTION, CARRY, REFUSE
    q ACTION or CARRY, in a round not left    stages the record         DURABLE
    q DURABLE, of any one round               commits
    a round that is lost, or timed out        enters the next           NEXT_ROUND
    f + 1 members in a later round            follows them              NEXT_ROUND

Any two quorums share an honest member. It answers once a round, so a round certifies at most one
record. If that record commits, a quorum staged it before leaving the round, so every quorum of
later NEXT_ROUND statements names that round or a higher one. A proposal must bring such a quorum,
and a certificate at least as high as any round that it names; by induction, that certificate is
for the committed record. Nothing here depends on time, or on the order in which messages arrive.

Where the quorum is everyone, there are two short cuts. An author that signs its own record says DURABLE
at once, without staging it: the *early vote*. And a fresh proposal needs no justification, only a member
that has staged nothing. Both are safe because every certificate then has every member's signature: if a
record commits, each member but its author has staged it, and will never sign another. With four members
one of those could be left out, and the history would fork.

Which proposal to answer, what the verdict on it is and when a round has timed out are the caller's
decisions. So is storing `ballot` and `kept()` before any statement in the ballot is sent.
"""

from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from ..core import limits
from ..core.encoding import Value, require
from ..identity.keys import Keys
from .members import Members, OpenRecord
from .messages import Proposal
from .records import (
    NEVER_STAGED,
    NO_HASH,
    Certificate,
    CertifiedRecord,
    Contradiction,
    Kind,
    Stance,
    Statement,
    key_hash,
)
from .tally import Tally


class Staged(Value, frozen=True):
    record: bytes
    lock: Certificate
    action: Certificate


class Ballot(Value, frozen=True):
    """Everything that this member has promised at one height."""

    answer: Statement | None = None
    durable: Statement | None = None
    next_round: Statement | None = None
    signed: bytes | None = None
    """The last record that it gave an ACTION signature."""
    staged: Staged | None = None

    @property
    def statements(self) -> tuple[Statement, ...]:
        return tuple(said for said in (self.answer, self.durable, self.next_round) if said)


class Body(Struct, frozen=True):
    """A checked record with its posts and, for GENESIS, the conversation key."""

    opened: OpenRecord
    key: bytes | None


class Offer(Struct, frozen=True):
    """A valid proposal. It has an `action` certificate if it carries a staged record."""

    round: int
    body: Body
    action: Certificate | None


def early_votes(
    members: Members, me: str, keys: Keys, round: int, record: OpenRecord
) -> tuple[Statement, ...]:
    """What the author of `record` says for it, in a round of a height at which it has said nothing yet."""
    assert not members.f and record.signed.record.author == me
    stances = [Stance(Kind.ACTION, round, record.hash), Stance(Kind.DURABLE, round, record.hash)]
    stances += [Stance(Kind.NEXT_ROUND, round, NO_HASH)] if round else []
    height = record.signed.record.height
    return tuple(Statement(me, stance, keys.sign(stance.hash(members.id, height))) for stance in stances)


class Agreement:
    def __init__(self, members: Members, me: str, keys: Keys, height: int, previous: bytes) -> None:
        self.members, self.height, self.previous = members, height, previous
        self._me, self._keys = me, keys
        self.round = 0
        self.silent = False
        """While it is, the member follows the others and learns the decision, but says nothing new."""
        self.ballot = Ballot()
        self.tally = Tally(members, height)
        self.offers: dict[str, Offer] = {}
        """Each proposer's latest, in order of arrival."""
        self.contradictions: list[Contradiction] = []
        self._kept: dict[bytes, Body] = {}
        self._tried: deque[bytes] = deque(maxlen=2 * members.n)

    def restore(self, ballot: Ballot, bodies: list[Body]) -> None:
        self.ballot = ballot
        self.round = ballot.next_round.stance.round if ballot.next_round else 0
        self._kept = {body.opened.hash: body for body in bodies}
        for statement in ballot.statements:
            self.tally.add(statement)

    def take_up(self, body: Body, votes: tuple[Statement, ...]) -> None:
        """Begin with one's own record, for which `votes` went out before this height opened."""
        assert not self.ballot.statements
        self.restore(Ballot(votes[0], votes[1], votes[2] if votes[2:] else None, body.opened.hash), [body])

    def take_contradictions(self) -> list[Contradiction]:
        found, self.contradictions = self.contradictions, []
        return found

    def kept(self) -> dict[bytes, Body]:
        """The bodies that the ballot refers to, by hash."""
        return self._kept

    @property
    def answered(self) -> bool:
        return self.ballot.answer is not None and self.ballot.answer.stance.round == self.round

    @property
    def justified(self) -> int:
        """The highest round that a quorum is known to have reached."""
        return self.tally.round_reached_by(self.members.q)

    def proposers(self) -> list[str]:
        """Who has an Offer in this round, in order of arrival."""
        return [name for name, offer in self.offers.items() if offer.round == self.round]

    def own_record(self) -> Body | None:
        """The record of its own that this member has signed in this round."""
        answer = self.ballot.answer
        body = self._kept.get(answer.stance.record) if answer and self.answered else None
        signed = answer and answer.stance.kind is Kind.ACTION
        return body if body and signed and body.opened.signed.record.author == self._me else None

    def leads(self, proposer: str) -> bool:
        """Whether `proposer` has voted early for its Offer."""
        offer, answer = self.offers[proposer], self.tally.answers.get(proposer)
        own = Stance(Kind.ACTION, offer.round, offer.body.opened.hash)
        return not self.members.f and answer is not None and answer.stance == own

    @property
    def contested(self) -> bool:
        """Whether anyone has answered in this round, or another member has proposed in it."""
        return bool(self.tally.answers_in(self.round) or set(self.proposers()) - {self._me})

    @property
    def lacks_only_votes(self) -> bool:
        """Whether later rounds would only repeat earlier ones: all on offer wait for absent members."""
        if (contested := self._contested_post()) is None or self.ballot.staged:
            return False
        on_offer = {offer.body.opened.hash for offer in self.offers.values() if offer.round >= self.round - 1}
        return on_offer <= {contested, *self._tried} and self.tally.round_reached_by(1) <= self.round

    def _contested_post(self) -> bytes | None:
        """The record of one post that all of this round's answers are about, if some refuse it."""
        answers = [said.stance for said in self.tally.answers.values() if said.stance.round == self.round]
        if any(stance.kind is Kind.REFUSE for stance in answers):
            for opened in (offer.body.opened for offer in self.offers.values()):
                if len(opened.posts) == 1 and all(stance.record == opened.hash for stance in answers):
                    return opened.hash
        return None

    @property
    def someone_staged(self) -> bool:
        return any(said.stance.staged != NEVER_STAGED for said in self.tally.next_rounds.values())

    @property
    def early_vote_is_dead(self) -> bool:
        """Whether another member has shown that it will never stage what this one last voted for early."""
        if (vote := self.ballot.durable) is None or self.ballot.staged:
            return False
        round, action = vote.stance.round, Stance(Kind.ACTION, vote.stance.round, vote.stance.record)
        left = (said.stance for name, said in self.tally.next_rounds.items() if name != self._me)
        return any(stance.round > round and stance.staged == NEVER_STAGED for stance in left) or any(
            said.stance.round == round and said.stance != action for said in self.tally.answers.values()
        )

    def hear(self, statement: Statement) -> None:
        if self.tally.is_news(statement):
            self.members.check_statement(statement, self.height)
            if contradiction := self.tally.add(statement):
                self.contradictions.append(contradiction)

    def consider(
        self, proposer: str, proposal: Proposal, known: Body | None = None, *, replacing: bool = False
    ) -> None:
        """Check a proposal and make it an Offer. `known` is its body, if that is already checked."""
        if proposer in self.offers and self.offers[proposer].round >= proposal.round and not replacing:
            return
        record = proposal.signed.record
        require((record.height, record.previous) == (self.height, self.previous), "the record is misplaced")
        self._check_justified(proposal)
        body = known or Body(self.members.open_record(proposal.signed), proposal.key)
        promised = NO_HASH if body.key is None else key_hash(body.key)
        require(promised == record.key_hash and (body.key is None) == (self.height > 0), "the key is wrong")
        if proposal.lock and proposal.action:
            self.members.check_certificate(proposal.action, self.height, body.opened.hash, Kind.ACTION)
            self.members.check_certificate(
                proposal.lock, self.height, body.opened.hash, Kind.ACTION, Kind.CARRY
            )
        else:
            require(not proposal.lock and not proposal.action, "a carried record lacks a certificate")
            require(proposer == record.author, "only its author may propose a new record")
        for statement in proposal.justification:
            self.hear(statement)
        self.offers.pop(proposer, None)
        self.offers[proposer] = Offer(proposal.round, body, proposal.action)
        self.enter(proposal.round)

    def _check_justified(self, proposal: Proposal) -> None:
        locked = proposal.lock.round if proposal.lock else NEVER_STAGED
        require(locked < proposal.round, "the record was not staged in an earlier round")
        signers = {statement.signer for statement in proposal.justification}
        free = proposal.round == 0 or not (self.members.f or proposal.lock or self.ballot.staged)
        require(free or len(signers) >= self.members.q, "the round is not justified")
        require(proposal.round <= limits.ROUNDS, "the round is beyond any that can be reached")
        for statement in proposal.justification:
            stance = statement.stance
            require(
                stance.kind is Kind.NEXT_ROUND and stance.round >= proposal.round,
                "the round is not justified",
            )
            require(stance.staged <= locked, "the proposal ignores a staged record")
            self.members.check_statement(statement, self.height)

    def discard(self, offer: Offer) -> None:
        """Forget an ill-formed offer altogether. Otherwise it would hide its proposer's next one."""
        self.offers = {proposer: held for proposer, held in self.offers.items() if held is not offer}

    def answer(self, offer: Offer, refused_post: bytes = b"", reason: str = "") -> None:
        assert offer.round == self.round and not self.answered and not self.silent
        record = offer.body.opened.hash
        if refused_post:
            stance = Stance(Kind.REFUSE, self.round, record, post=refused_post, reason=reason)
        else:
            stance = Stance(Kind.CARRY if offer.action else Kind.ACTION, self.round, record)
        self.ballot = replace(self.ballot, answer=self._say(stance))
        if stance.kind is Kind.ACTION:
            self.ballot = replace(self.ballot, signed=record)
            self._keep(offer.body)
            if not self.members.f and offer.body.opened.signed.record.author == self._me:
                assert self.ballot.staged is None
                self.ballot = replace(
                    self.ballot, durable=self._say(Stance(Kind.DURABLE, self.round, record))
                )

    def advance(self) -> None:
        """Apply every rule that needs no decision from the caller."""
        if not self.silent:
            self._stage()
        self.enter(self.tally.round_reached_by(self.members.f + 1))

    @property
    def may_give_up_round(self) -> bool:
        """Waiting for a quorum keeps a cut-off member from running ahead of where the others can follow.

        Where the quorum is everyone they follow anyone, and a lost round must not wait for one who is away.
        """
        return self.justified >= self.round or (not self.members.f and self.tally.is_lost(self.round))

    def give_up_round(self) -> None:
        if self.may_give_up_round:
            self.enter(self.round + 1)

    def decision(self) -> tuple[CertifiedRecord, Body] | None:
        for stance, durability in self.tally.certificates.items():
            if stance.kind is Kind.DURABLE and (found := self._endorsed(stance.record)):
                body, action = found
                return CertifiedRecord(body.opened.signed, action, durability), body
        return None

    def carried(self, round: int) -> Proposal | None:
        """The staged record, proposed again for `round`, if what has been heard allows that."""
        staged = self.ballot.staged
        if staged is None or staged.lock.round >= round:
            return None
        if (justification := self.tally.justification(round, staged.lock.round)) is None:
            return None
        body = self._kept[staged.record]
        return Proposal(round, body.opened.signed, body.key, justification, staged.lock, staged.action)

    def _stage(self) -> None:
        for stance, lock in list(self.tally.certificates.items()):
            staged = self.ballot.staged
            if stance.kind is Kind.DURABLE or stance.round < self.round:
                continue
            if (staged is None or staged.lock.round < stance.round) and (
                found := self._endorsed(stance.record)
            ):
                self.enter(stance.round)
                durable = self._say(Stance(Kind.DURABLE, stance.round, stance.record))
                self.ballot = replace(
                    self.ballot, durable=durable, staged=Staged(stance.record, lock, found[1])
                )
                self._keep(found[0])

    def _endorsed(self, record: bytes) -> tuple[Body, Certificate] | None:
        """The body and an action certificate of a record, if both are at hand."""
        if (staged := self.ballot.staged) and staged.record == record:
            return self._kept[record], staged.action
        body, action = self._kept.get(record), None
        for offer in self.offers.values():
            if offer.body.opened.hash == record:
                body, action = offer.body, offer.action or action
        for stance, certificate in self.tally.certificates.items():
            if stance.kind is Kind.ACTION and stance.record == record:
                action = certificate
        return (body, action) if body and action else None

    def enter(self, round: int) -> None:
        if round > self.round:
            if self.tally.answers_in(self.round) >= self.members.q and (post := self._contested_post()):
                self._tried.append(post)
            self.round = round
            if self.silent:
                return
            staged = self.ballot.staged
            record, when = (staged.record, staged.lock.round) if staged else (NO_HASH, NEVER_STAGED)
            self.ballot = replace(
                self.ballot, next_round=self._say(Stance(Kind.NEXT_ROUND, round, record, when))
            )

    def speak(self) -> None:
        """End the silence."""
        reached, said = self.round, self.ballot.next_round
        self.silent, self.round = False, said.stance.round if said else 0
        self.enter(reached)

    def _say(self, stance: Stance) -> Statement:
        if self.ballot.durable and self.ballot.durable.stance == stance:
            return self.ballot.durable  # it voted early
        statement = Statement(self._me, stance, self._keys.sign(stance.hash(self.members.id, self.height)))
        if self.tally.is_news(statement):
            self.tally.add(statement)
        return statement

    def _keep(self, body: Body) -> None:
        wanted = self.ballot.signed, self.ballot.staged and self.ballot.staged.record
        held = self._kept | {body.opened.hash: body}
        self._kept = {record: kept for record, kept in held.items() if record in wanted}
