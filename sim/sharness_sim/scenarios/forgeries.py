"""Wrong and missing signatures, in every kind of message.

Each forgery has one flaw and is otherwise right, so that a single check is all that stands in its way.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from sharness_protocol.communication.messages import Bundle, Fetch, Page, Proposal
from sharness_protocol.communication.records import (
    CERTIFIED_RECORD,
    NO_HASH,
    Certificate,
    Kind,
    OpenPost,
    SignedRecord,
    Stance,
    Statement,
)
from sharness_protocol.communication.router_wire import Hello, Submit
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint.settings import ROUTER

from ..simulated_cluster import card_of
from .voice import Voice

FORGED = (
    "vote",
    "refusal",
    "next_round",
    "record",
    "justification",
    "lock",
    "card",
    "page",
    "envelope",
    "hello",
)
"""Each is counted as `forged_` and its name."""


class Forger:
    def __init__(self, voice: Voice, count: Callable[[str], object]) -> None:
        self._voice, self._random, self._count = voice, voice.random, count
        self._others = [name for name in voice.members if name != voice.name]

    def rival(self, proposal: Proposal) -> Iterator[n.Send]:
        """Something false about the round of a proposal that it has just heard."""
        voice, record, round = self._voice, proposal.signed.record, proposal.round
        height, hashed = record.height, record.hash()
        kinds = ["vote", "vote", "refusal", "next_round", "record", "justification" if height else "card"]
        kind = self._pick(kinds + ["lock"] * 4 * bool(height and round))
        stances = {
            "vote": [
                Stance(Kind.CARRY if proposal.lock else Kind.ACTION, round, hashed),
                Stance(Kind.DURABLE, round, hashed),
            ],
            "refusal": [Stance(Kind.REFUSE, round, hashed, post=record.posts[0], reason="policy")],
            "next_round": [Stance(Kind.NEXT_ROUND, round + 5, NO_HASH)],
        }
        if kind in stances:
            said = self._random.choice((stances[kind], stances[kind][-1:]))
            for signer in self._random.choice(([voice.name], self._others)):
                yield from voice.say(
                    Bundle(height, None, tuple(self._statement(signer, height, c) for c in said))
                )
        else:
            yield from voice.say(Bundle(height, self._proposal(kind, proposal), ()))

    def first(self) -> Iterator[n.Send]:
        """A false record for a height that has just opened, while no true one competes with it."""
        self._pick(["record"])
        false = Proposal(0, self._record(self._voice.record(self._post())))
        return self._voice.say(Bundle(self._voice.height, false, ()))

    def page(self, page: Page) -> Page:
        """A true page, with one flaw in its first record."""
        self._pick(["page"])
        true = CERTIFIED_RECORD.decode(page.records[0])
        false = self._random.choice(
            (
                replace(true, signed=replace(true.signed, signature=self._signature())),
                replace(true, signed=replace(true.signed, posts=(self._post().raw,))),
                replace(true, action=self._certificate(true.action)),
                replace(true, action=self._certificate(true.action)),
                replace(true, durability=self._certificate(true.durability)),
                replace(true, durability=self._certificate(true.durability)),
                replace(true, action=true.durability),
                replace(true, durability=true.action),
            )
        )
        return replace(page, records=(encode(false), *page.records[1:]))

    def envelope(self) -> Iterator[n.Send]:
        """A message that the Router should not take, or whose card its recipients should not believe."""
        voice, victim = self._voice, self._random.choice(self._others)
        self._pick(["envelope"])
        yield from voice.say(Fetch(0), card=replace(voice.card, name=victim))
        false = self._random.choice(
            (
                replace(voice.envelope(voice.members, b"forged"), signature=self._signature()),
                voice.envelope(voice.members, b"forged", sender=victim),
            )
        )
        yield n.Send(ROUTER, encode(Submit(0, encode(false))))

    def hello(self, true: Hello) -> n.Send:
        self._pick(["hello"])
        victim = self._random.choice(self._others)
        cards = (
            card_of(victim),
            replace(true.card, name=victim),
            replace(true.card, signature=self._signature()),
        )
        false = (*(replace(true, card=card) for card in cards), replace(true, signature=self._signature()))
        return n.Send(ROUTER, encode(self._random.choice(false)))

    def _pick(self, kinds: Sequence[str]) -> str:
        kind = self._random.choice(kinds)
        self._count(f"forged_{kind}")
        return kind

    def _post(self) -> OpenPost:
        return self._voice.post([{"type": "text", "text": "forged"}])

    def _signature(self) -> bytes:
        """Blank, noise, or its own over something else."""
        noise = self._random.randbytes(64)
        return self._random.choice((bytes(64), noise, self._voice.keys.sign(noise[:32])))

    def _statement(self, signer: str, height: int, stance: Stance) -> Statement:
        """Its own signature in another's name or for another height, or else no signature at all."""
        true = self._voice.statement(height + (signer == self._voice.name), stance)
        return Statement(signer, stance, self._random.choice((true.signature, self._signature())))

    def _certificate(self, true: Certificate) -> Certificate:
        signatures = list(true.signatures)
        name, signature = signatures.pop(self._random.randrange(len(signatures)))
        instead = self._random.choice(
            ([], [signatures[0]], [(name, self._signature())], [("stranger", signature)])
        )
        return replace(true, signatures=tuple(sorted(signatures + instead)))

    def _record(self, true: SignedRecord) -> SignedRecord:
        voice, victim = self._voice, self._random.choice(self._others)
        framed = OpenPost.of(replace(self._post().post, author=victim))
        return self._random.choice(
            (
                replace(true, signature=self._signature()),
                replace(true, posts=(self._post().raw,)),
                voice.signed(replace(true.record, posts=(framed.hash,)), framed.raw),
                voice.signed(replace(true.record, author=victim, posts=(framed.hash,)), framed.raw),
                voice.signed(replace(true.record, conversation=NO_HASH), *true.posts),
            )
        )

    def _proposal(self, kind: str, heard: Proposal) -> Proposal:
        voice, random, post = self._voice, self._random, self._post()
        record = replace(heard.signed.record, author=voice.name, posts=(post.hash,))
        own = Proposal(heard.round, voice.signed(record, post.raw), heard.key, heard.justification)
        if kind == "record":
            return replace(own, signed=self._record(own.signed))
        if kind == "card":
            cards, place = list(record.cards), random.randrange(len(record.cards))
            cards[place] = replace(cards[place], signature=self._signature())
            false_card = replace(own, signed=voice.signed(replace(record, cards=tuple(cards)), post.raw))
            return random.choice((false_card, replace(own, key=random.randbytes(32))))
        if kind == "justification":
            stance = Stance(Kind.NEXT_ROUND, heard.round + 2, NO_HASH)
            mine = voice.statement(record.height, stance)
            forged = (mine, *(self._statement(name, record.height, stance) for name in self._others))
            why = random.choice((forged, forged, (), (mine,) * len(forged), heard.justification))
            return replace(own, round=stance.round, justification=why)
        stance = Stance(Kind.ACTION, heard.round - 1, record.hash())
        votes = tuple(
            (name, self._statement(name, record.height, stance).signature) for name in voice.members
        )
        lock = Certificate(Kind.ACTION, stance.round, votes)
        return replace(own, lock=lock, action=random.choice((lock, lock, None)))
