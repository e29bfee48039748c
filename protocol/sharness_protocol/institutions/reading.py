"""Reading signed values back out of a proof's JSON. Nothing read here is trusted yet.

It is lenient about spelling and ignores derived fields, because the verifier compares the file with
what `layout` writes. Types and ranges are checked by the same codecs as on the wire.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import msgspec

from ..communication.content import Part, data_part, text_part
from ..communication.records import (
    NEVER_STAGED,
    NO_HASH,
    Certificate,
    Contradiction,
    Kind,
    OpenPost,
    Place,
    Record,
    open_post,
)
from ..core import limits
from ..core.encoding import Codec, Malformed, Signature, encode
from ..identity.cards import Card
from ..identity.successions import Succession
from .layout import Excerpt, Json

T = TypeVar("T")
_SUCCESSION: Codec[Succession] = Codec(Succession)
_EPOCH = datetime.fromtimestamp(0, UTC)


def _typed(fields: object, kind: type[T]) -> T:
    return msgspec.convert(fields, kind, builtin_types=[bytes])


def _hex(fields: Json, key: str, default: bytes | None = None) -> bytes:
    try:
        return default if default is not None and key not in fields else bytes.fromhex(fields[key])
    except (TypeError, ValueError):
        raise Malformed(f"{key[:80]!a} is not hexadecimal") from None


def _name(address: str) -> str:
    return address.removeprefix("agent:")


def read_cards(proof: Json) -> tuple[Card, ...]:
    if not 2 <= len(proof["members"]) <= limits.MEMBERS:
        raise Malformed(f"a conversation has 2 to {limits.MEMBERS} members")
    return tuple(map(_card, proof["members"]))


def _card(card: Json) -> Card:
    keys = [_hex(card, key) for key in ("signing_key", "encryption_key", "registry_signature")]
    return _typed([_hex(card, "id"), _name(card["address"]), card["principal"], *keys], Card)


def read_successions(proof: Json) -> tuple[Succession, ...]:
    listed = proof.get("successions", ()) if proof["version"] == 2 else ()
    if len(listed) > limits.PROOF_SUCCESSIONS:
        raise Malformed(f"there are more than {limits.PROOF_SUCCESSIONS}")
    return tuple(map(_succession, listed))


def _succession(fields: Json) -> Succession:
    old, new = _card(fields["old"]), None if fields["new"] is None else _card(fields["new"])
    consent = None if fields["consent"] is None else _hex(fields, "consent")
    rest = fields["generation"], consent, _hex(fields, "ticket"), _hex(fields, "registry_signature")
    return _SUCCESSION.decode(encode(Succession(old, new, *rest)))


def read_claimed_cards(fields: Json) -> set[bytes]:
    """The ids of the cards that a record of version 2 says have signed it."""
    cards = fields["cards"]
    return set(
        map(bytes.fromhex, (cards["author"], *cards["action"].values(), *cards["durability"].values()))
    )


def read_excerpt(fields: Json, conversation: bytes, cards: tuple[Card, ...]) -> Excerpt:
    return Excerpt(
        _typed(_record(fields, conversation, cards), Record),
        msgspec.convert(_hex(fields, "author_signature"), Signature),
        _certificate(Kind.ACTION, fields["action"]),
        _certificate(Kind.DURABLE, fields["durability"]),
        tuple(_post(post) for post in fields["posts"] if "left_out" not in post),
    )


def _record(fields: Json, conversation: bytes, cards: tuple[Card, ...]) -> list[object]:
    return [
        conversation,
        fields["height"],
        _hex(fields, "previous"),
        _name(fields["author"]),
        [_hex(post, "left_out" if "left_out" in post else "hash") for post in fields["posts"]],
        cards if fields["height"] == 0 else (),
        _hex(fields, "key_hash", NO_HASH),
    ]


def _certificate(kind: Kind, fields: Json) -> Certificate:
    signatures = fields["signatures"]
    pairs = sorted((_name(address), _hex(signatures, address)) for address in signatures)
    return _typed([kind, fields["round"], pairs], Certificate)


def _post(fields: Json) -> OpenPost:
    order = (ranks[0] for ranks in re.finditer(r"\S+", fields.get("key_order", "")))
    content = [_part(part, order) for part in fields["content"]]
    sent_at = _milliseconds(fields["sent_at"])
    expires_at = _milliseconds(fields["expires_at"]) if "expires_at" in fields else None
    control = _in_order(fields.get("control"), order)
    author = _name(fields["sender"])
    place = [fields.get(name) for name in Place.__struct_fields__]
    signed = [author, _hex(fields, "salt"), content, sent_at, expires_at, control]
    post = open_post(encode([*signed, place] if any(place) else signed))
    if post.hash != _hex(fields, "hash"):
        raise Malformed(f"post {post.id} is not what its author signed")
    return post


def _part(fields: Json, order: Iterator[str]) -> Part:
    if fields["type"] == "file":
        return {name: fields[name] for name in ("type", "name", "media_type", "size", "sha256")}
    return (
        text_part(fields["text"])
        if fields["type"] == "text"
        else data_part(_in_order(fields["value"], order))
    )


def _milliseconds(text: str) -> int:
    return (datetime.fromisoformat(text) - _EPOCH) // timedelta(milliseconds=1)


def _in_order(value: Any, order: Iterator[str]) -> Any:
    """`value` with its keys in the author's order."""
    if isinstance(value, list):
        return [_in_order(item, order) for item in value]
    if not isinstance(value, dict):
        return value
    keys = sorted(value)
    if len(keys) > 1 and (listed := next(order, "")):
        ranks = [int(rank) for rank in listed.split(",", len(keys))[: len(keys)]]
        if sorted(ranks) != list(range(len(keys))):
            raise Malformed("a post's data does not have the keys that its author signed")
        keys = [keys[rank] for rank in ranks]
    return {key: _in_order(value[key], order) for key in keys}


def read_contradiction(proof: Json, conversation: bytes, cards: tuple[Card, ...]) -> Contradiction:
    first, second = map(_statement, proof["statements"])
    record = None if proof["record"] is None else _record(proof["record"], conversation, cards)
    return _typed([proof["height"], first, second, record], Contradiction)


def _statement(fields: Json) -> list[object]:
    stance = [
        fields["kind"],
        fields["round"],
        _hex(fields, "record"),
        fields.get("staged", NEVER_STAGED),
        _hex(fields, "post", b""),
        fields.get("reason", ""),
    ]
    return [_name(fields["signer"]), stance, _hex(fields, "signature")]
