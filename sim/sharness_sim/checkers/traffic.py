"""An honest member believes, and passes on, only what is really signed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from sharness_protocol.communication.messages import Bundle, Proposal
from sharness_protocol.communication.records import Stance, Statement
from sharness_protocol.core import node as n
from sharness_protocol.endpoint.settings import ROUTER

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from ..engine.world import EPOCH
from ..wiretap import Wiretap
from . import stored_rows
from .verifying import Invalid, Record, Verifier


class Moment(Struct, frozen=True):
    step: int
    time: float
    """By a true clock."""


class Said(Struct, frozen=True):
    """A genuine statement, the first time that its signer sends it."""

    verifier: Verifier
    height: int
    signer: str
    stance: Stance
    signature: bytes


class _Height(Struct):
    """All that anybody has really signed, and shown to others, at one height."""

    proposals: set[Proposal] = field(default_factory=set)
    offered: set[tuple[int, bytes, bool]] = field(default_factory=set)  # round, record, whether carried
    statements: set[Statement] = field(default_factory=set)
    voters: defaultdict[tuple[str, int, bytes], set[str]] = field(default_factory=lambda: defaultdict(set))
    rounds: dict[str, int] = field(default_factory=dict)


class Traffic(Watcher):
    """Also the Observation of what members say, faulty ones included, for the other checkers."""

    name = "only what is signed is believed"

    def __init__(self, model: SystemModel, honest: Collection[str]) -> None:
        self._model, self._honest = model, honest
        self.tap = Wiretap()
        self.step = 0
        self.records: dict[bytes, Record] = {}
        """By hash: those that were validly proposed."""
        self.proposed: dict[str, Moment] = {}
        """By post id: when it was first."""
        self.on_proposal: list[Callable[[Verifier, int, Record], None]] = []
        self.on_statement: list[Callable[[Said], None]] = []
        self._own: dict[tuple[str, bytes], Proposal] = {}  # records that their authors have stored
        self._verifiers: dict[bytes, Verifier] = {}
        self._heights: dict[tuple[bytes, int], _Height] = defaultdict(_Height)

    def verifier(self, conversation: bytes, names: Sequence[str]) -> Verifier:
        if conversation not in self._verifiers:
            self._verifiers[conversation] = Verifier(conversation, names)
        return self._verifiers[conversation]

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        for found in (stored_rows.signed_body(key, value) for key, value in changes.items()):
            if found and found[1].signed.record.author == node:
                self._own[node, found[0]] = Proposal(0, found[1].signed, found[1].key)

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        self.step += 1
        for effect in effects:
            if type(effect) is n.Send and effect.link == ROUTER:
                tapped = self.tap.submitted(effect.message)
                if tapped and isinstance(bundle := tapped.message, Bundle):
                    self._sent(node, self.verifier(tapped.conversation, tapped.members), bundle)

    def _sent(self, node: str, verifier: Verifier, bundle: Bundle) -> None:
        seen, height = self._heights[verifier.id, bundle.height], bundle.height
        if bundle.proposal and bundle.proposal not in seen.proposals:
            try:
                self._proposed(
                    seen, verifier, bundle.proposal, verifier.proposal(bundle.proposal, node, height)
                )
            except Invalid as problem:
                if node in self._honest:
                    self.fail(f"{node} sent a proposal at height {height}, but {problem}")
        for statement in bundle.statements:
            if statement in seen.statements:
                continue
            if not verifier.is_genuine(statement, height):
                if node in self._honest:
                    self.fail(f"{node} sent a statement that {statement.signer} did not sign")
                continue
            seen.statements.add(statement)
            said = Said(verifier, height, statement.signer, statement.stance, statement.signature)
            if verifier.unanimous and (own := self._own.get((said.signer, said.stance.record))):
                # A leader votes as it proposes, and a Crash may let the vote out alone.
                own = replace(own, round=said.stance.round)
                self._proposed(seen, verifier, own, verifier.proposal(own, said.signer, height))
            self._count(seen, said.signer, said.stance)
            if said.signer in self._honest and (problem_with_it := self._groundless(seen, said)):
                where = f"in round {said.stance.round} of height {height}"
                self.fail(f"{said.signer} signed {said.stance.kind} {where}, but {problem_with_it}")
            for listener in self.on_statement:
                listener(said)

    def _proposed(self, seen: _Height, verifier: Verifier, proposal: Proposal, record: Record) -> None:
        seen.proposals.add(proposal)
        seen.offered.add((proposal.round, record.hash, proposal.lock is not None))
        for statement in proposal.justification:
            self._count(seen, statement.signer, statement.stance)
        for certificate in filter(None, (proposal.lock, proposal.action)):
            seen.voters[certificate.kind, certificate.round, record.hash].update(dict(certificate.signatures))
        if record.hash not in self.records:
            self.records[record.hash] = record
            for post in record.posts:
                self.proposed.setdefault(post.id, Moment(self.step, EPOCH + self._model.time))
            for listener in self.on_proposal:
                listener(verifier, proposal.signed.record.height, record)

    def _count(self, seen: _Height, signer: str, stance: Stance) -> None:
        if stance.kind == "NEXT_ROUND":
            seen.rounds[signer] = max(stance.round, seen.rounds.get(signer, 0))
        else:
            seen.voters[stance.kind, stance.round, stance.record].add(signer)

    def _groundless(self, seen: _Height, said: Said) -> str | None:
        stance, verifier = said.stance, said.verifier
        if stance.kind == "NEXT_ROUND":
            reached = sum(round >= stance.round - 1 for round in seen.rounds.values())
            justified = verifier.unanimous or stance.round == 1 or reached >= verifier.quorum
            return None if justified else "no quorum reached the last round"
        if stance.kind != "DURABLE":
            valid = (stance.round, stance.record, stance.kind == "CARRY") in seen.offered
            return None if valid else "no valid proposal asked for that"
        for kind in ("ACTION", "CARRY"):
            if len(seen.voters[kind, stance.round, stance.record] | {said.signer}) >= verifier.needed(
                kind, said.height
            ):
                return None
        return None if self.is_early_vote(said) else "too few had signed the record"

    def is_early_vote(self, said: Said) -> bool:
        """Where the quorum is everyone, an author may safely vote DURABLE without waiting."""
        record = self.records.get(said.stance.record)
        return said.verifier.unanimous and record is not None and record.author == said.signer
