"""The JSON form of a proof, and how signed values are written in it.

Version 2 adds the changes of key, says which card made each signature, and lets a post have a thread, a
reply, `if_last` or a file. A proof that needs none of these is written as version 1, which every release
reads.

A proof has exactly one right spelling, up to whitespace and the order of keys. The verifier reads
the signed values back, checks them, writes them out again with these same functions, and demands
the same JSON. So no field can say anything that is neither signed nor derived from what is signed.
For that reason the wording of the notices is part of the format.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from ..communication.content import files_in, timestamp
from ..communication.members import Members
from ..communication.records import Certificate, Contradiction, Kind, OpenPost, Place, Post, Record, Statement
from ..core import limits
from ..core.encoding import encode
from ..core.failures import Failure
from ..identity.cards import Card
from ..identity.successions import Succession
from . import key_changes
from .key_changes import Signers

FORMAT = "sharness-proof"
VERSIONS = 1, 2

Json = dict[str, Any]


class Excerpt(Struct, frozen=True):
    """A certified record, with only some of its posts."""

    record: Record
    signature: bytes
    action: Certificate
    durability: Certificate
    posts: tuple[OpenPost, ...]

    def signers(self, members: Members) -> Signers:
        return key_changes.record_signers(members, self.record, self.signature, self.action, self.durability)


class Coverage(Struct, frozen=True):
    """How much of a history, up to `last_height`, a proof shows."""

    last_height: int
    posts_shown: int
    posts_left_out: int
    """From the records that are shown."""
    records_left_out: int
    signatures: int

    @classmethod
    def of(cls, excerpts: Sequence[Excerpt]) -> "Coverage":
        last = excerpts[-1].record.height
        shown = sum(len(excerpt.posts) for excerpt in excerpts)
        hidden = sum(len(excerpt.record.posts) for excerpt in excerpts) - shown
        signatures = sum(1 + len(one.action.signatures) + len(one.durability.signatures) for one in excerpts)
        return cls(last, shown, hidden, last + 1 - len(excerpts), signatures)

    @property
    def complete(self) -> bool:
        return not (self.posts_left_out or self.records_left_out)


def history_notices(coverage: Coverage, successions: Sequence[Succession]) -> list[str]:
    left_out = (
        f"Nothing is left out, from the start to height {coverage.last_height}."
        if coverage.complete
        else f"Parts are left out: {coverage.records_left_out} whole record(s), "
        f"and {coverage.posts_left_out} post(s) of the records shown."
    )
    return [
        "Co-signing is not agreement: a member's signature shows that its endpoint admitted a post "
        "to the history, not that its agent read it or that anyone agrees with it.",
        "Each sent_at is the author's claim, by the author's clock.",
        left_out,
        f"The conversation may have gone on after height {coverage.last_height}.",
        *key_changes.notices(successions),
    ]


def _statements(contradiction: Contradiction) -> list[Statement]:
    """Nothing proves which of two rival statements came first, so their order must not suggest it."""
    pair = [contradiction.first, contradiction.second]
    return pair if contradiction.record is not None else sorted(pair, key=encode)


def contradiction_notices(contradiction: Contradiction, successions: Sequence[Succession]) -> list[str]:
    first, second = (statement.stance for statement in _statements(contradiction))
    what = (
        f"signed two different statements ({first.kind} and {second.kind}) in round {first.round}"
        if contradiction.record is None
        else "both endorsed a record and refused one of its posts"
    )
    return [
        f"At height {contradiction.height}, agent:{contradiction.first.signer} {what}, "
        "which a correct endpoint never does.",
        "This shows a fault, not an intent: a stolen key or a restored backup has the same effect.",
        *key_changes.notices(successions),
    ]


def history_json(
    registry_key: bytes, members: Members, excerpts: Sequence[Excerpt], successions: Sequence[Succession]
) -> Json:
    """`excerpts` are in order of height, and start with GENESIS. Only needed `successions` are shown."""
    signers = [excerpt.signers(members) for excerpt in excerpts] if successions else []
    successions = key_changes.needed(successions, chain.from_iterable(signers))
    records = [excerpt_json(one, signers[at] if successions else None) for at, one in enumerate(excerpts)]
    return {**history_outline(registry_key, members, excerpts, successions), "records": records}


def history_outline(
    registry_key: bytes, members: Members, excerpts: Sequence[Excerpt], successions: Sequence[Succession]
) -> Json:
    coverage = Coverage.of(excerpts)
    newer = any(
        post.post.place or files_in(post.post.content) for excerpt in excerpts for post in excerpt.posts
    )
    return {
        **_heading("history", history_notices(coverage, successions), newer or bool(successions)),
        "coverage": msgspec.to_builtins(coverage),
        **_conversation(registry_key, members, successions),
        "records": [],
    }


def contradiction_json(
    registry_key: bytes, members: Members, contradiction: Contradiction, successions: Sequence[Succession]
) -> Json:
    cards = key_changes.statement_signers(members, contradiction) if successions else {}
    successions = key_changes.needed(successions, cards.values())
    return {
        **_heading("contradiction", contradiction_notices(contradiction, successions), bool(successions)),
        **_conversation(registry_key, members, successions),
        "height": contradiction.height,
        "statements": [
            _statement(one) | ({"card": cards[one.signature].id.hex()} if successions else {})
            for one in _statements(contradiction)
        ],
        "record": None if contradiction.record is None else _record(contradiction.record, ()),
    }


def dump(proof: Json) -> bytes:
    """A proof as an indented UTF-8 file."""
    if len(proof.get("successions", ())) > limits.PROOF_SUCCESSIONS:
        raise Failure(
            "too_large", f"a proof holds at most {limits.PROOF_SUCCESSIONS} changes of key: end it earlier"
        )
    data = msgspec.json.format(msgspec.json.encode(proof)) + b"\n"
    if len(data) > limits.PROOF_BYTES:
        raise too_large()
    return data


def too_large() -> Failure:
    size = limits.PROOF_BYTES // limits.MIB
    return Failure("too_large", f"a proof is at most {size} MiB: export a range of heights, or single posts")


def _heading(kind: str, notices: list[str], newer: bool) -> Json:
    return {"format": FORMAT, "version": 2 if newer else 1, "kind": kind, "notices": notices}


def _conversation(registry_key: bytes, members: Members, successions: Sequence[Succession]) -> Json:
    return {
        "registry_key": registry_key.hex(),
        "conversation": members.id.hex(),
        "members": [_card(card) for card in members.cards.values()],
        **({"successions": [_succession(one) for one in successions]} if successions else {}),
    }


def _card(card: Card) -> Json:
    return {
        "address": f"agent:{card.name}",
        "principal": card.principal,
        "id": card.id.hex(),
        "signing_key": card.signing_key.hex(),
        "encryption_key": card.encryption_key.hex(),
        "registry_signature": card.signature.hex(),
    }


def _succession(succession: Succession) -> Json:
    return {
        "change": succession.kind,
        "old": _card(succession.old),
        "new": None if succession.new is None else _card(succession.new),
        "generation": succession.generation,
        "consent": None if succession.consent is None else succession.consent.hex(),
        "ticket": succession.ticket.hex(),
        "registry_signature": succession.signature.hex(),
    }


def card_ids(cards: Iterable[Card]) -> dict[str, str]:
    return {f"agent:{card.name}": card.id.hex() for card in cards}


def excerpt_json(excerpt: Excerpt, signers: Signers | None) -> Json:
    """`signers` are for version 2."""
    fields = {
        **_record(excerpt.record, excerpt.posts),
        "author_signature": excerpt.signature.hex(),
        "action": _certificate(excerpt.action),
        "durability": _certificate(excerpt.durability),
    }
    if signers is not None:
        fields["cards"] = {
            "author": signers.author.id.hex(),
            "action": card_ids(signers.action),
            "durability": card_ids(signers.durability),
        }
    return fields


def _record(record: Record, posts: Iterable[OpenPost]) -> Json:
    shown = {post.hash: _post(post) for post in posts}
    return {
        "height": record.height,
        "author": f"agent:{record.author}",
        "posts": [shown.get(hashed) or {"left_out": hashed.hex()} for hashed in record.posts],
        "hash": record.hash().hex(),
        "previous": record.previous.hex(),
        **({"key_hash": record.key_hash.hex()} if record.height == 0 else {}),
    }


def place_json(post: Post) -> Json:
    """Those of `thread`, `reply_to` and `if_last` that the post has."""
    place = msgspec.structs.asdict(post.place or Place())
    return {name: value for name, value in place.items() if value is not None}


def _post(opened: OpenPost) -> Json:
    post = opened.post
    order = list(_key_order([[part.get("value") for part in post.content], post.control]))
    unsorted = any(ranks != sorted(ranks) for ranks in order)
    fields = {
        "post_id": opened.id,
        "sender": f"agent:{post.author}",
        "sent_at": timestamp(post.sent_at),
        "expires_at": None if post.expires_at is None else timestamp(post.expires_at),
        **place_json(post),
        "content": post.content,
        "control": post.control,
        "key_order": " ".join(",".join(map(str, ranks)) for ranks in order) if unsorted else None,
        "salt": post.salt.hex(),
        "hash": opened.hash.hex(),
    }
    return {key: value for key, value in fields.items() if value is not None}


def _key_order(value: object) -> Iterator[list[int]]:
    """For each object with several keys, outermost first: where each key comes in sorted order.

    A post's hash covers the order of its keys, which JSON tools feel free to change.
    """
    if isinstance(value, dict):
        if len(value) > 1:
            rank = {key: index for index, key in enumerate(sorted(value))}
            yield [rank[key] for key in value]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _key_order(item)


def _certificate(certificate: Certificate) -> Json:
    signatures = {f"agent:{name}": signature.hex() for name, signature in sorted(certificate.signatures)}
    return {"round": certificate.round, "signatures": signatures}


def _statement(statement: Statement) -> Json:
    stance = statement.stance
    fields: Json = {
        "signer": f"agent:{statement.signer}",
        "kind": stance.kind.value,
        "round": stance.round,
        "record": stance.record.hex(),
    }
    # A faulty signer may fill in fields that its kind of statement does not use.
    if stance.kind is Kind.NEXT_ROUND or stance.staged >= 0:
        fields["staged"] = stance.staged
    if stance.post or stance.reason:
        fields |= {"post": stance.post.hex(), "reason": stance.reason}
    return {**fields, "signature": statement.signature.hex()}
