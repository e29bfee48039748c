"""A faulty member: an honest Endpoint, with something in front of it that lies with its keys."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, Literal, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from sharness_protocol.communication.messages import Bundle, Head, Letter, Message, Page, Proposal
from sharness_protocol.communication.records import (
    CERTIFIED_RECORD,
    NEVER_STAGED,
    NO_HASH,
    WHOLE_RECORD,
    Certificate,
    CertifiedRecord,
    Claim,
    Kind,
    OpenPost,
    Post,
    Record,
    SignedRecord,
    Statement,
    make_salt,
)
from sharness_protocol.communication.router_wire import SignedMessage, Submit
from sharness_protocol.communication.sealing import encrypt, seal
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint.settings import ROUTER
from sharness_protocol.endpoint.store import tables

from ..checkers.histories import required_quorum
from ..cluster import card_of, keys_of
from ..engine.model import SystemModel
from ..wiretap import Tapped, Wiretap

Tactic = Literal[
    "equivocate",
    "withhold",
    "silence",
    "subsets",
    "replay",
    "lie_in_rounds",
    "lie_in_catch_up",
    "flood",
    "first",
    "refuse",
]
TACTICS: tuple[Tactic, ...] = get_args(Tactic)

Forgery = Callable[[Random, int], tuple[list[dict[str, Any]], dict[str, Any] | None]]
"""Given the time in milliseconds, the content and control of a post that no honest endpoint made."""

# Lies provoke answers, and answers more lies. Without limits Virtual Time would never move on.
_FORGED_PROPOSALS = 24
_FLOODS = 4


class Plot(Struct):
    """What the faulty members share. It outlives their Crashes."""

    tactics: frozenset[Tactic]
    members: tuple[str, ...]
    """The conversation that they attack."""
    spares_genesis: bool
    forgery: Forgery = lambda random, now: ([{"type": "text", "text": f"forged {random.random()}"}], None)
    active: bool = True
    forged: int = 0
    floods: int = 0
    tap: Wiretap = field(default_factory=Wiretap)


class FaultyMember:
    def __init__(self, model: SystemModel, name: str, inner: n.Node, plot: Plot) -> None:
        self._model, self._name, self._inner, self._plot = model, name, inner, plot
        self._keys, self._card = keys_of(name), card_of(name)
        self._conversation = b""
        self._key: bytes | None = None
        self._head = 0, NO_HASH
        self._now = 0
        self._heard: list[Message] = []
        self._own_posts: list[OpenPost] = []
        self._rounds: dict[tuple[int, int], dict[str, Statement]] = {}

    def handle(self, event: n.Event, now: float) -> Sequence[n.Effect]:
        if isinstance(event, n.Boot):
            self._random = Random(event.seed)
        effects = self._inner.handle(event, now)
        if not self._plot.active:
            return effects
        self._now = int(now * 1000)
        return list(self._tamper(event, effects))

    def _does(self, tactic: Tactic, chance: float = 1) -> bool:
        if tactic in self._plot.tactics and self._random.random() < chance:
            self._model.count(f"faulty_{tactic}")
            return True
        return False

    def _is_target(self, tapped: Tapped) -> bool:
        if tapped.members != self._plot.members:
            return False
        self._conversation, self._key = tapped.conversation, tapped.key or self._key
        spared = (
            self._plot.spares_genesis and isinstance(tapped.message, Bundle) and tapped.message.height == 0
        )
        return not spared

    def _tamper(self, event: n.Event, effects: Sequence[n.Effect]) -> Iterator[n.Effect]:
        tap = self._plot.tap
        if isinstance(event, n.Received) and event.link == ROUTER:
            heard = tap.delivered(event.message)
            if heard and self._is_target(heard):
                yield from self._react(heard)
        for effect in effects:
            said = (
                tap.submitted(effect.message)
                if isinstance(effect, n.Send) and effect.link == ROUTER
                else None
            )
            if said and self._is_target(said):
                yield from self._twist(said)
            else:
                yield effect
            if isinstance(effect, n.Write) and (
                row := effect.changes.get(tables.HEAD.key(b"", self._conversation))
            ):
                summary = tables.SUMMARIES.decode(row)
                self._head = summary.records, summary.head
                if self._does("first"):
                    yield from self._propose(0, ())

    def _twist(self, said: Tapped) -> Iterator[n.Effect]:
        """What goes out in place of what the honest endpoint inside wanted to say."""
        message, to, random = said.message, said.recipients, self._random
        if self._does("silence") or self._does("withhold", 0.3):
            return
        if self._does("subsets", 0.4):
            to = tuple(random.sample(to, random.randint(1, len(to))))
        if isinstance(message, Bundle):
            if message.proposal and self._does("withhold", 0.3):
                empty = replace(message.proposal.signed, posts=())
                message = replace(message, proposal=replace(message.proposal, signed=empty))
            if message.proposal and message.height and self._does("equivocate", 0.7):
                yield from self._propose(message.proposal.round, message.proposal.justification)
            if self._does("lie_in_rounds", 0.7):
                statements = tuple(self._lie(statement, message.height) for statement in message.statements)
                message = replace(message, statements=statements)
        elif isinstance(message, Head) and self._does("lie_in_catch_up", 0.7):
            message = Head(message.records + random.choice((1, 1000)), ask=True)
        elif isinstance(message, Page) and self._does("lie_in_catch_up", 0.8):
            message = self._false_page(message)
        yield from self._send(message, to)

    def _react(self, heard: Tapped) -> Iterator[n.Effect]:
        bundle, random = heard.message, self._random
        if isinstance(bundle, Bundle) and bundle.proposal:
            signed, round = bundle.proposal.signed, bundle.proposal.round
            if self._does("refuse", 0.5):
                post = random.choice(signed.record.posts)
                reason = WHOLE_RECORD if post == signed.record.posts[0] else "policy"
                yield from self._vote(
                    bundle.height, Claim(Kind.REFUSE, round, signed.record.hash(), post=post, reason=reason)
                )
            if self._does("equivocate"):
                for kind in (Kind.CARRY if bundle.proposal.lock else Kind.ACTION, Kind.DURABLE):
                    yield from self._vote(bundle.height, Claim(kind, round, signed.record.hash()))
        if heard.sender == self._name:
            return
        self._heard.append(bundle)
        if self._does("replay", 0.1):
            yield from self._send(random.choice(self._heard), self._plot.members)
        if self._does("lie_in_catch_up", 0.05):
            yield from self._send(Head(self._head[0] + 1, ask=False), (heard.sender,))
        if self._plot.floods < _FLOODS and self._does("flood", 0.01):
            self._plot.floods += 1
            for ahead in range(12):
                yield from self._send(Bundle(self._head[0] + 1 + ahead, None, (), True), self._plot.members)
                yield self._submit(self._plot.members, random.randbytes(random.randrange(200)))
        for statement in (
            bundle.statements if isinstance(bundle, Bundle) and bundle.height == self._head[0] else ()
        ):
            if statement.claim.kind is Kind.NEXT_ROUND:
                yield from self._usurp(statement)

    def _usurp(self, statement: Statement) -> Iterator[n.Effect]:
        """Propose a new record as soon as a round opens, whatever the others have staged."""
        round = statement.claim.round
        reached = self._rounds.setdefault((self._head[0], round), {})
        if statement.signer not in reached:
            reached[statement.signer] = statement
            if len(reached) == required_quorum(len(self._plot.members)) - 1 and self._does("lie_in_rounds"):
                own = self._sign(self._head[0], Claim(Kind.NEXT_ROUND, round, NO_HASH))
                yield from self._propose(round, (own, *reached.values()))

    def _propose(self, round: int, justification: tuple[Statement, ...]) -> Iterator[n.Effect]:
        if self._head[0] and self._plot.forged < _FORGED_PROPOSALS:
            self._plot.forged += 1
            yield from self._send(
                Bundle(self._head[0], Proposal(round, self._forge(), None, justification), ()),
                self._plot.members,
            )

    def _forge(self) -> SignedRecord:
        if self._own_posts and self._does("replay", 0.3):
            post = self._random.choice(self._own_posts)
        else:
            content, control = self._plot.forgery(self._random, self._now)
            salt = make_salt(self._now, self._random.randbytes(16))
            post = OpenPost.of(Post(self._name, salt, content, self._now, None, control))
            self._own_posts.append(post)
        record = Record(self._conversation, *self._head, self._name, (post.hash,))
        return SignedRecord(record, self._keys.sign(record.hash()), (post.raw,))

    def _lie(self, statement: Statement, height: int) -> Statement:
        claim, random = statement.claim, self._random
        if claim.kind is not Kind.NEXT_ROUND:
            return statement
        round = claim.round + random.choice((0, 0, 0, 1, 1000))
        record, staged = random.choice(((NO_HASH, NEVER_STAGED), (random.randbytes(32), round - 1)))
        return self._sign(height, Claim(Kind.NEXT_ROUND, round, record, staged))

    def _false_page(self, page: Page) -> Page:
        how = self._random.choice(("empty", "invented", "swapped"))
        if how == "empty" or not (page.start or page.records):
            return replace(page, records=(), total=page.total + 5)
        signed = self._forge()
        if how == "swapped" and page.records:
            true = CERTIFIED_RECORD.decode(page.records[0])
            signed = replace(
                signed, record=replace(signed.record, height=page.start, previous=true.signed.record.previous)
            )
            signed = replace(signed, signature=self._keys.sign(signed.record.hash()))
            return replace(page, records=(encode(replace(true, signed=signed)),))
        votes = (
            self._sign(page.start, Claim(kind, 0, signed.record.hash()))
            for kind in (Kind.ACTION, Kind.DURABLE)
        )
        action, durability = (
            Certificate(vote.claim.kind, 0, ((self._name, vote.signature),) * len(self._plot.members))
            for vote in votes
        )
        return replace(
            page, records=(encode(CertifiedRecord(signed, action, durability)),), total=page.total + 1
        )

    def _sign(self, height: int, claim: Claim) -> Statement:
        return Statement(self._name, claim, self._keys.sign(claim.hash(self._conversation, height)))

    def _vote(self, height: int, claim: Claim) -> Iterator[n.Effect]:
        return self._send(Bundle(height, None, (self._sign(height, claim),)), self._plot.members)

    def _send(self, message: Message, to: Sequence[str]) -> Iterator[n.Effect]:
        random = self._random.randbytes
        if not isinstance(message, Bundle) or message.height == 0:
            letter = encode(Letter(self._plot.members, message))
            yield self._submit(to, encode(seal(self._keys, self._card, map(card_of, to), letter, random)))
        elif key := self._key or self._stored_key():
            yield self._submit(
                to, encode(encrypt(self._conversation, key, self._card.id, encode(message), random))
            )

    def _stored_key(self) -> bytes | None:
        row = self._model.stored(self._name).get(tables.CHARTER.key(b"", self._conversation))
        return tables.CHARTER.decode(row).key if row else None

    def _submit(self, to: Sequence[str], body: bytes) -> n.Send:
        recipients = tuple(card_of(name).id for name in to)
        signed = SignedMessage.sign(self._keys, self._card.id, recipients, self._random.randbytes(16), body)
        return n.Send(ROUTER, encode(Submit(0, encode(signed))))
