"""The commands of the transcripts in protocol/transcripts/. `transcripts.py` has the files' format.

`r2` is round 2. A record is named for its author: `bob1` and `bob2` are two of bob's, for the same height.
"""

from functools import wraps
from string import digits

from sharness_protocol.communication.agreement import Agreement, Ballot
from sharness_protocol.communication.messages import Proposal
from sharness_protocol.communication.records import (
    NO_HASH,
    Certificate,
    Kind,
    Record,
    SignedRecord,
    Stance,
    Statement,
    key_hash,
)
from sharness_protocol.communication.turns import Turns
from sharness_protocol.core.encoding import Codec, Malformed, digest, encode
from sharness_protocol.identity.keys import Keys
from signed_history import CONVERSATION_KEY, History

NAMES = "alice", "bob", "carol", "dave", "erin", "frank", "grace"
_PREVIOUS, _OTHER = digest("test", b"previous"), digest("test", b"other")


def _round(word):
    return int(word.removeprefix("r"))


def _step(command):
    """Run a command, apply the rules that need no decision, and report all that changed."""

    @wraps(command)
    def step(self, *arguments, **options):
        before = self._facts()
        try:
            yield from command(self, *arguments, **options) or ()
        except Malformed as error:
            yield f"rejected: {error}"
        self._agreement.advance()
        yield from (fact for fact in self._facts() if fact not in before)
        while self._agreement.contradictions:
            yield self._evidence(self._agreement.contradictions.pop(0))

    return step


class AgreementDriver:
    """One member's Agreement. The transcript speaks for the others, honestly or not, with their keys.

    Statements are written `SIGNERS KIND ROUND [RECORD]`, as in `bob,carol ACTION r0 bob1`. A NEXT_ROUND may
    add `staged=ROUND`. For a wrong signature, add `signed-by=NAME` or `height=N`.
    """

    def start(self, me, *, members, height=1):
        """Begin afresh, as one of the first `members` of NAMES."""
        self._me, self._height, self._names = me, int(height), {NO_HASH: ""}
        self._group = History(*NAMES[: int(members)])
        self._agreement, members = self._new(me), self._group.members
        yield f"q={members.q} f={members.f}"

    @_step
    def hear(self, *words, **options):
        """Statements, as one batch."""
        for statement in self.justification(*words, **options):
            self._agreement.hear(statement)

    @_step
    def propose(self, proposer, round, record, *, justification=(), lock=(None,), action=(None,), **flaws):
        """Lines that start `justification`, `lock` and `action` continue it. `_record` has the flaws."""
        key = {"right": CONVERSATION_KEY, "wrong": _OTHER, "none": None}[
            flaws.pop("key", "none" if self._height else "right")
        ]
        signed = self._record(record, **flaws)
        self._agreement.consider(
            proposer, Proposal(_round(round), signed, key, tuple(justification), *lock, *action)
        )

    @_step
    def answer(self, proposer, *, refuse=False):
        """The caller picks this proposer's offer, and accepts its posts, or else has `refuse=yes`."""
        agreement, offer = self._agreement, self._agreement.offers.get(proposer)
        if agreement.answered:
            yield f"has answered r{agreement.round} already"
        elif offer is None or offer.round != agreement.round:
            yield f"has no offer from {proposer} for r{agreement.round}"
        else:
            agreement.answer(offer, *((offer.body.opened.posts[0].hash, "policy") if refuse else ()))

    @_step
    def discard(self, proposer):
        """The caller finds this proposer's offer ill-formed."""
        self._agreement.discard(self._agreement.offers[proposer])

    @_step
    def give_up(self):
        """The caller finds the round lost, or timed out."""
        self._agreement.give_up_round()

    def restart(self):
        """Crash, and come back with only what the caller stores."""
        old, self._agreement = self._agreement, self._new(self._me)
        ballot = Codec(Ballot).decode(encode(old.ballot))
        self._agreement.restore(ballot, list(old.kept().values()))
        self._agreement.advance()
        yield f"resumes in r{self._agreement.round}"
        yield from (fact.replace("says", "has said") for fact in self._facts())

    def carry(self, round):
        """What it would propose again for this round. Another member must find that valid."""
        if (proposal := self._agreement.carried(_round(round))) is None:
            yield "cannot carry"
            return
        self._new(next(name for name in NAMES if name != self._me)).consider(self._me, proposal)
        yield f"proposes r{proposal.round} {self._names[proposal.signed.record.hash()]}"
        yield from (f"  justification {s.signer} {self._stance(s.stance)}" for s in proposal.justification)
        yield f"  lock {self._certificate(proposal.lock)}"
        yield f"  action {self._certificate(proposal.action)}"

    def waiting(self):
        agreement = self._agreement
        silent = ",".join(agreement.tally.silent(agreement.round))
        yield f"in r{agreement.round}, a quorum has reached r{agreement.justified}, waits for {silent}"

    def justification(self, signers, kind, round, record=None, *, staged=-1, signed_by=None, height=None):
        signed = record and self._record(record).record
        refusal = (signed.posts[0], "policy") if kind == "REFUSE" else ()
        hashed = signed.hash() if signed else NO_HASH
        stance = Stance(Kind(kind), _round(round), hashed, _round(str(staged)), *refusal)
        message = stance.hash(self._group.members.id, int(height or self._height))
        return [
            Statement(name, stance, self._sign(signed_by or name, message)) for name in signers.split(",")
        ]

    def lock(self, *words, **options):
        statements = self.justification(*words, **options)
        stance = statements[0].stance
        return [Certificate(stance.kind, stance.round, tuple((s.signer, s.signature) for s in statements))]

    action = lock

    def _new(self, name):
        previous = _PREVIOUS if self._height else NO_HASH
        return Agreement(self._group.members, name, self._group.keys[name], self._height, previous)

    def _sign(self, name, message):
        return (self._group.keys.get(name) or Keys(name.encode())).sign(message)

    def _record(self, name, *, signed_by=None, height=None, previous=None, posts=None):
        """`previous=wrong` is for another chain, and `posts=wrong` swaps the post after signing."""
        group, author = self._group, name.rstrip(digits)
        post = group.post(author, name)
        previous = _OTHER if previous else self._agreement.previous
        genesis = () if self._height else (group.cards, key_hash(CONVERSATION_KEY))
        record = Record(
            group.members.id, int(height or self._height), previous, author, (post.hash,), *genesis
        )
        self._names[record.hash()] = name
        raw = group.post(author, "other words").raw if posts else post.raw
        return SignedRecord(record, self._sign(signed_by or author, record.hash()), (raw,))

    def _facts(self):
        """What the member holds now. All that it has signed or decided is checked as a peer would."""
        agreement, members, facts = self._agreement, self._group.members, []
        for name, offer in agreement.offers.items():
            carried = ", carried" if offer.action else ""
            facts.append(f"offer from {name}: r{offer.round} {self._names[offer.body.opened.hash]}{carried}")
        in_order = sorted(
            agreement.ballot.statements, key=lambda s: (s.stance.round, s.stance.kind is not Kind.NEXT_ROUND)
        )
        for statement in in_order:
            members.check_statement(statement, self._height)
            facts.append(f"says {self._stance(statement.stance)}")
        if kept := agreement.kept():
            facts.append(f"stores {','.join(sorted(self._names[record] for record in kept))}")
        if agreement.tally.is_lost(agreement.round):
            facts.append(f"r{agreement.round} is lost")
        if decision := agreement.decision():
            certified = decision[0]
            action, durability = map(self._certificate, (certified.action, certified.durability))
            name = self._names[members.open_certified(certified).hash]
            facts.append(f"commits {name} on {action} and {durability}")
        return facts

    def _evidence(self, contradiction):
        first, second = contradiction.first, contradiction.second
        assert contradiction.holds()
        for statement in first, second:
            self._group.members.check_statement(statement, self._height)
        return f"evidence against {first.signer}: {self._stance(first.stance)}, {self._stance(second.stance)}"

    def _stance(self, stance):
        staged = f" staged=r{stance.staged}" if stance.staged >= 0 else ""
        return f"{stance.kind} r{stance.round} {self._names[stance.record]}".rstrip() + staged

    def _certificate(self, certificate):
        return f"{','.join(dict(certificate.signatures))} {certificate.kind} r{certificate.round}"


class TurnsDriver:
    """One member's Turns, from height to height."""

    def start(self, *, members, height=1):
        self._names, self._height = NAMES[: int(members)], int(height)
        self._turns = Turns(self._names, self._height)
        yield from self._line()

    def saw(self, proposers, *, height=None):
        for name in proposers.split(","):
            self._turns.saw(name, int(height or self._height))
        yield from self._line()

    def committed(self, author, round, *, grace="left"):
        """With `grace=over`, the preferred proposer had not come in time."""
        self._turns.committed(author, _round(round), grace == "over")
        self._height += 1
        yield from self._line()

    def choose(self, round, proposers, *, grace="left"):
        """Of the offers that it holds for this round, in their order of arrival."""
        chosen = self._turns.choose(proposers.split(","), _round(round), grace == "over")
        if chosen:
            yield f"{round}: answers {chosen}"
        else:
            yield f"{round}: waits for {self._turns.preferred(_round(round))}"

    def grace(self, *rounds):
        yield ", ".join(f"{round}: {self._turns.grace(_round(round)):.2f} s" for round in rounds)

    def _line(self):
        behind = ",".join(filter(self._turns.must_wait, self._names)) or "nobody"
        yield f"height {self._height}: {self._turns.preferred(0) or 'nobody'} is first, {behind} must wait"
