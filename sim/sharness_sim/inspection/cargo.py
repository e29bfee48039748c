"""What a Message carries, in words. A kind that has no words of its own here is told by its fields."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from sharness_protocol.communication.messages import Bundle, Proposal
from sharness_protocol.communication.records import (
    CERTIFIED_RECORD,
    NO_HASH,
    Certificate,
    Post,
    SignedRecord,
    Statement,
)
from sharness_protocol.core.encoding import Malformed
from sharness_protocol.identity.cards import Card

from ..engine.trace import Transmission, plain
from ..wiretap import Tapped, Wiretap, kind_of, posts_of
from .wording import counted, fields, shorten, type_of

_QUOTED_LENGTH = 48
_DEEPEST = 8

MEANINGS = {
    "PROPOSE": "offers a record of posts for this height",
    "ACTION": "the first vote: the signer accepts the record",
    "CARRY": "the first vote, for a record that is kept from an earlier round",
    "DURABLE": "the second vote: the signer has stored the record. Enough of these commit it",
    "REFUSE": "the signer rejects a post in the record",
    "NEXT_ROUND": "the signer gives up on the round before this one",
    "nudge": "the sender is stuck, and asks the others to repeat themselves",
    "head": "how many records the sender has",
    "fetch": "asks for records that the sender lacks",
    "page": "records, for a member that is catching up",
    "recall": "the sender has lost some of its memory, and asks what it may have said",
    "reminder": "answers a recall",
    "retire": "tells the Router of keys that were replaced or revoked",
    "follow": "asks the Registry for news of changed keys and lost stores",
    "checkin": "shows the Registry the store's count, so that an older store is noticed",
    "challenge": "the Router asks who is connecting",
    "hello": "an endpoint proves who it is",
    "clock": "the Router's time",
    "welcome": "the Router says where deliveries go on",
    "submit": "only acknowledges deliveries",
    "marker": "a message from an endpoint to itself",
    "unreadable": "no member can open it",
}


class Cargo(Struct, frozen=True):
    kinds: tuple[str, ...]
    fields: tuple[tuple[str, str], ...]
    of_sharness: bool = False
    speaker: str = ""
    """The member that said it, whoever passes it on."""
    records: tuple[bytes, ...] = ()
    """The hashes of those that it holds or votes on."""
    place: tuple[bytes, int] | None = None
    """The conversation and height that it is about."""


class Opener:
    """Give it a run's Messages in order: it learns keys and records from them."""

    def __init__(self) -> None:
        self.records: dict[bytes, SignedRecord] = {}
        self._tap = Wiretap()

    def open(self, sent: Transmission) -> Cargo:
        if (heard := self._tap.overhear(sent.message)) is None:
            shown = plain(sent.message) if isinstance(sent.message, bytes) else sent.message
            return Cargo((type_of(shown) or type(sent.message).__name__,), tuple(fields(shown)))
        said, tapped = heard
        if tapped is None:
            return Cargo((kind_of(said),), tuple(_fields(said)), True)
        return self._of_member(tapped)

    def learn(self, signed: SignedRecord) -> bytes:
        hashed = signed.record.hash()
        if signed.posts or hashed not in self.records:  # a faulty member may send one without its posts
            self.records[hashed] = signed
        return hashed

    def _of_member(self, tapped: Tapped) -> Cargo:
        message = tapped.message
        route = ("from", tapped.sender), ("to", ", ".join(tapped.recipients))
        records = tuple(
            self.learn(found) if isinstance(found, SignedRecord) else found.stance.record
            for found in _inside(message)
        )
        if not isinstance(message, Bundle):
            return Cargo((kind_of(message),), (*route, *_fields(message)), True, tapped.sender, records)
        votes = [(statement.stance.kind.value, _vote(statement)) for statement in message.statements]
        said = [("PROPOSE", _proposal(message.proposal))] if message.proposal else []
        said += [*votes, *[("nudge", MEANINGS["nudge"])] * message.nudge]
        rest = [pair for pair in _fields(message) if pair[0] not in ("proposal", "statements", "nudge")]
        kinds = tuple(dict(said)) or ("bundle",)
        place = tapped.conversation, message.height
        return Cargo(kinds, (*route, *rest, *said), True, tapped.sender, records, place)


def words(post: Post) -> str:
    return content_words(post.content) or f"({(post.control or {}).get('kind', 'empty')})"


def content_words(content: object) -> str:
    """Of a post or a send, however ill-formed."""
    if not isinstance(content, list):
        return str(content)
    return " ".join(map(_part, content))


def _part(part: object) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "data", "value": value}:
            return msgspec.json.encode(plain(value)).decode()
        case {"type": "file", "name": str(name), "size": int(size)}:
            return f"[file {name}, {size:,} bytes]"
    return str(plain(part))


def quote(text: str) -> str:
    return f"“{shorten(text, _QUOTED_LENGTH)}”"


def quoted(post: Post) -> str:
    return quote(words(post)) if post.content else words(post)


def _inside(value: object, depth: int = 0) -> Iterator[SignedRecord | Statement]:
    value = _decoded(value)
    if isinstance(value, SignedRecord | Statement):
        yield value
    elif depth < _DEEPEST and isinstance(value, Struct | tuple | list):
        for item in asdict(value).values() if isinstance(value, Struct) else value:
            yield from _inside(item, depth + 1)


def _decoded(value: object) -> object:
    if isinstance(value, bytes) and len(value) > 64:
        with suppress(Malformed):
            return CERTIFIED_RECORD.decode(value).signed
    return value


def _fields(value: object) -> Iterator[tuple[str, str]]:
    for name, item in asdict(value).items() if isinstance(value, Struct) else [("value", value)]:
        if item is not None and item != ():
            yield name, _spelt(item)


def _spelt(value: object, depth: int = 0) -> str:
    match value := _decoded(value):
        case bytes():
            return _hash(value) if len(value) == len(NO_HASH) else counted(len(value), "byte")
        case Card():
            return f"the card of {value.name}"
        case SignedRecord():
            return _record(value)
        case Statement():
            return f"{value.stance.kind}: {_vote(value)}"
        case Certificate():
            return f"{value.kind} in round {value.round} by {', '.join(dict(value.signatures))}"
        case tuple() | list() if depth < _DEEPEST:
            return "; ".join(_spelt(item, depth + 1) for item in value) or "none"
        case Struct() if depth < _DEEPEST:
            inside = (f"{name}={_spelt(item, depth + 1)}" for name, item in asdict(value).items())
            return f"{type(value).__name__}({', '.join(inside)})"
    return str(plain(value))


def _hash(hashed: bytes) -> str:
    return hashed[:3].hex()


def _record(signed: SignedRecord) -> str:
    record = signed.record
    posts = ", ".join(quoted(opened.post) for opened in posts_of(signed)) or "no posts"
    return f"record {_hash(record.hash())} by {record.author}: {posts}"


def _proposal(proposal: Proposal) -> str:
    return f"in round {proposal.round}, {_record(proposal.signed)}"


def _vote(statement: Statement) -> str:
    stance = statement.stance
    about = "" if stance.record == NO_HASH else f", on record {_hash(stance.record)}"
    return f"by {statement.signer} in round {stance.round}{about}" + f" ({stance.reason})" * bool(
        stance.reason
    )
