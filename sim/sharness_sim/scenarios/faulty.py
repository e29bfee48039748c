"""A faulty member: an honest Endpoint, with something in front of it that lies with its keys."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random
from typing import Any, Literal, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from sharness_protocol.communication.messages import Bundle, Head, Message, Page, Proposal
from sharness_protocol.communication.records import (
    CERTIFIED_RECORD,
    NEVER_STAGED,
    NO_HASH,
    WITHDRAWAL,
    Certificate,
    CertifiedRecord,
    Kind,
    OpenPost,
    SignedRecord,
    Stance,
    Statement,
)
from sharness_protocol.communication.router_wire import TO_ROUTER, Hello
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint.settings import ROUTER

from ..checkers import stored_rows
from ..checkers.verifying import required_quorum
from ..engine.model import SystemModel
from ..wiretap import Tapped, Wiretap
from .forgeries import Forger
from .voice import Voice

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
    "forge",
    "boast",
    "spoil",
]
"""`forge` sends wrong signatures. `boast` claims a later head, and never answers a fetch. `spoil` refuses a
post, and makes the rounds in which its author tries it again fail."""
TACTICS: tuple[Tactic, ...] = get_args(Tactic)

Forgery = Callable[[Random, int], tuple[list[dict[str, Any]], dict[str, Any] | None]]
"""Given the time in milliseconds, the content and control of a post that no honest endpoint made."""

# Lies provoke answers, and answers more lies. Without limits Virtual Time would never move on.
_AT_MOST = {"proposal": 24, "flood": 4, "forgery": 16, "envelope": 1, "hello": 2, "boast": 12, "spoil": 24}


class Plot(Struct):
    """What the faulty members share. It outlives their Crashes."""

    tactics: frozenset[Tactic]
    members: tuple[str, ...]
    """The conversation that they attack."""
    spares_genesis: bool
    tap: Wiretap
    forgery: Forgery = lambda random, now: ([{"type": "text", "text": f"forged {random.random()}"}], None)
    active: bool = True
    used: Counter[str] = field(default_factory=Counter)

    def may(self, what: str) -> bool:
        self.used[what] += 1
        return self.used[what] <= _AT_MOST[what]


class FaultyMember:
    def __init__(self, model: SystemModel, name: str, inner: n.Node, plot: Plot) -> None:
        self._model, self._name, self._inner, self._plot = model, name, inner, plot
        self._heard: list[Message] = []
        self._own_posts: list[OpenPost] = []
        self._rounds: dict[tuple[int, int], dict[str, Statement]] = {}

    def handle(self, event: n.Event, now: float) -> Sequence[n.Effect]:
        if isinstance(event, n.Boot):
            self._random, stored = Random(event.seed), partial(self._model.stored, self._name)
            self._voice = Voice(self._name, self._plot.members, self._random, stored)
            self._forger = Forger(self._voice, self._model.count)
        effects = self._inner.handle(event, now)
        if not self._plot.active:
            return effects
        self._voice.now = int(now * 1000)
        return list(self._tamper(event, effects))

    def _does(self, tactic: Tactic, chance: float = 1, limit: str | None = None) -> bool:
        wants = tactic in self._plot.tactics and self._random.random() < chance
        if does := wants and (limit is None or self._plot.may(limit)):
            self._model.count(f"faulty_{tactic}")
        return does

    def _spares(self, tapped: Tapped) -> bool:
        return self._plot.spares_genesis and isinstance(tapped.message, Bundle) and tapped.message.height == 0

    def _tamper(self, event: n.Event, effects: Sequence[n.Effect]) -> Iterator[n.Effect]:
        tap, voice = self._plot.tap, self._voice
        if isinstance(event, n.Received) and event.link == ROUTER:
            heard = tap.delivered(event.message)
            if heard and heard.members == voice.members:
                voice.key = heard.key or voice.key
                yield from self._react(heard)
        for effect in effects:
            if isinstance(effect, n.Send) and effect.link == ROUTER:
                yield from self._submit(effect)
                continue
            yield effect
            for key, value in effect.changes.items() if isinstance(effect, n.Write) else ():
                if value and (place := stored_rows.record_place(key)) and place[0] == voice.conversation:
                    voice.height = place[1] + 1
                    voice.previous = CERTIFIED_RECORD.decode(value).signed.record.hash()
                    yield from self._open_height()

    def _submit(self, send: n.Send) -> Iterator[n.Effect]:
        said = self._plot.tap.submitted(send.message)
        if said and said.members == self._plot.members and not self._spares(said):
            yield from self._twist(said)
        elif not said and isinstance(hello := TO_ROUTER.decode(send.message), Hello):
            yield self._forger.hello(hello) if self._does("forge", 0.3, "hello") else send
        else:
            yield send

    def _open_height(self) -> Iterator[n.Effect]:
        voice = self._voice
        if self._does("forge", 0.3, "forgery"):
            yield from self._forger.first()
        if self._does("first", limit="proposal"):
            yield from self._propose(self._invent(), 0, ())
        if self._does("spoil", limit="spoil"):  # ill-formed, but it puts its sender first in line
            yield from self._propose(replace(voice.record(voice.post([])), posts=()), 0, ())
        if self._does("boast", 0.7, "boast"):
            yield from voice.say(Head(voice.height + self._random.choice((1, 1000)), ask=False))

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
            if message.proposal and message.height and self._does("equivocate", 0.7, "proposal"):
                yield from self._propose(
                    self._invent(), message.proposal.round, message.proposal.justification
                )
            if self._does("lie_in_rounds", 0.7):
                statements = tuple(self._lie(statement, message.height) for statement in message.statements)
                message = replace(message, statements=statements)
        elif isinstance(message, Head):
            if self._does("lie_in_catch_up", 0.7) or self._does("boast", limit="boast"):
                message = Head(message.records + random.choice((1, 1000)), ask=True)
        elif isinstance(message, Page):
            if self._does("boast"):
                return self._model.count("fetch_unanswered")
            if message.records and self._does("forge"):
                message = self._forger.page(message)
            elif self._does("lie_in_catch_up", 0.8):
                message = self._false_page(message)
        yield from self._voice.say(message, to)

    def _react(self, heard: Tapped) -> Iterator[n.Effect]:
        bundle, random, voice = heard.message, self._random, self._voice
        proposal = bundle.proposal if isinstance(bundle, Bundle) else None
        theirs = heard.sender != self._name
        if proposal and theirs and self._does("forge", 0.4, "forgery"):
            yield from self._forger.rival(proposal)  # even at GENESIS, which it should not hinder
        if self._spares(heard):
            return
        if proposal:
            yield from self._answer(proposal, theirs)
        if not theirs:
            return
        self._heard.append(bundle)
        if self._does("replay", 0.1):
            yield from voice.say(random.choice(self._heard))
        if self._does("lie_in_catch_up", 0.05) or self._does(
            "forge", 0.1, "boast"
        ):  # so that it is fetched from
            yield from voice.say(Head(voice.height + 1, ask=False), (heard.sender,))
        if self._does("forge", 0.01, "envelope"):
            yield from self._forger.envelope()
        if self._does("flood", 0.01, "flood"):
            for ahead in range(12):
                yield from voice.say(Bundle(voice.height + 1 + ahead, None, (), True))
                yield voice.submit(voice.members, random.randbytes(random.randrange(200)))
        for statement in (
            bundle.statements if isinstance(bundle, Bundle) and bundle.height == voice.height else ()
        ):
            if statement.stance.kind is Kind.NEXT_ROUND:
                yield from self._usurp(statement)

    def _answer(self, proposal: Proposal, theirs: bool) -> Iterator[n.Effect]:
        voice, record, round = self._voice, proposal.signed.record, proposal.round
        refusal = Stance(Kind.REFUSE, round, record.hash(), post=record.posts[0], reason="policy")
        if self._does("refuse", 0.5):
            post = self._random.choice(record.posts)
            whole = replace(refusal, reason="policy_all")  # as the first release may say
            yield from voice.vote(
                record.height, whole if post == refusal.post else replace(refusal, post=post)
            )
        if theirs and record.height == voice.height and self._does("spoil", limit="spoil"):
            yield from voice.vote(record.height, refusal)
            # All refuse an expired post, which loses the round at once. An empty one ends the height.
            expired = voice.post([{"type": "text", "text": "late"}], expires_at=1)
            spoiler = expired if round < 2 else voice.post([], dict(WITHDRAWAL))
            yield from self._propose(voice.record(spoiler), round, proposal.justification)
        if self._does("equivocate"):
            for kind in (Kind.CARRY if proposal.lock else Kind.ACTION, Kind.DURABLE):
                yield from voice.vote(record.height, Stance(kind, round, refusal.record))

    def _usurp(self, statement: Statement) -> Iterator[n.Effect]:
        """Propose a new record as soon as a round opens, whatever the others have staged."""
        round, voice = statement.stance.round, self._voice
        reached = self._rounds.setdefault((voice.height, round), {})
        if statement.signer not in reached:
            reached[statement.signer] = statement
            enough = len(reached) == required_quorum(len(voice.members)) - 1
            if enough and self._does("lie_in_rounds", limit="proposal"):
                own = voice.statement(voice.height, Stance(Kind.NEXT_ROUND, round, NO_HASH))
                yield from self._propose(self._invent(), round, (own, *reached.values()))

    def _propose(self, signed: SignedRecord, round: int, why: tuple[Statement, ...]) -> Iterator[n.Effect]:
        if self._voice.height:
            yield from self._voice.say(Bundle(self._voice.height, Proposal(round, signed, None, why), ()))

    def _invent(self) -> SignedRecord:
        if self._own_posts and self._does("replay", 0.3):
            return self._voice.record(self._random.choice(self._own_posts))
        self._own_posts.append(self._voice.post(*self._plot.forgery(self._random, self._voice.now)))
        return self._voice.record(self._own_posts[-1])

    def _lie(self, statement: Statement, height: int) -> Statement:
        stance, random = statement.stance, self._random
        if stance.kind is not Kind.NEXT_ROUND:
            return statement
        round = stance.round + random.choice((0, 0, 0, 1, 1000))
        record, staged = random.choice(((NO_HASH, NEVER_STAGED), (random.randbytes(32), round - 1)))
        return self._voice.statement(height, Stance(Kind.NEXT_ROUND, round, record, staged))

    def _false_page(self, page: Page) -> Page:
        voice, how = self._voice, self._random.choice(("empty", "invented", "swapped"))
        if how == "empty" or not (page.start or page.records):
            return replace(page, records=(), total=page.total + 5)
        signed = self._invent()
        if how == "swapped" and page.records:
            true = CERTIFIED_RECORD.decode(page.records[0])
            record = replace(signed.record, height=page.start, previous=true.signed.record.previous)
            return replace(page, records=(encode(replace(true, signed=voice.signed(record, *signed.posts))),))
        votes = (
            voice.statement(page.start, Stance(kind, 0, signed.record.hash()))
            for kind in (Kind.ACTION, Kind.DURABLE)
        )
        action, durability = (
            Certificate(vote.stance.kind, 0, ((self._name, vote.signature),) * len(voice.members))
            for vote in votes
        )
        return replace(
            page, records=(encode(CertifiedRecord(signed, action, durability)),), total=page.total + 1
        )
