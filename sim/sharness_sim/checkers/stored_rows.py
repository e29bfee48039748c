"""All that the checkers and the faulty members know of an endpoint's store."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.store.rows import StoredBody

Rows = Mapping[bytes, bytes]

_ID = 32
_WORD = re.compile(rb"[a-z_-]*")


def table(key: bytes) -> str:
    """The first word of a key, or the first after the conversation's id for unfinished work."""
    word = _WORD.match(key, len(tables.LIVE) + _ID if key.startswith(tables.LIVE) else 0)
    return word[0].decode() if word else ""


def _place(table: tables.Table[Any], key: bytes) -> tuple[bytes, bytes] | None:
    """The conversation and the row's own name, if the row is in this table."""
    if not key.startswith(table.prefix):
        return None
    conversation = key[len(table.prefix) :][:_ID]
    start = table.key(b"", conversation)
    return (conversation, key[len(start) :]) if key.startswith(start) else None


def record_place(key: bytes) -> tuple[bytes, int] | None:
    """The conversation and the height, if this row holds a certified record."""
    place = _place(tables.RECORDS, key)
    return place and (place[0], int.from_bytes(place[1]))


def outbox_of(key: bytes) -> bytes | None:
    """The conversation, if this row holds a post that waits to be certified."""
    place = _place(tables.OUTBOX, key)
    return place and place[0]


def signed_body(key: bytes, value: bytes | None) -> tuple[bytes, StoredBody] | None:
    """The record's hash and the record, if this row holds one that has been voted for."""
    place = _place(tables.BODIES, key)
    return (place[1], tables.BODIES.decode(value)) if place and value else None


def accused(key: bytes) -> str | None:
    """The member, if this row holds evidence against one."""
    place = _place(tables.EVIDENCE, key)
    return place and place[1].decode()


def delivery(key: bytes, value: bytes | None) -> dict[str, Any] | None:
    return msgspec.json.decode(value) if value and key.startswith(tables.INBOX.prefix) else None


def held(key: bytes, value: bytes | None) -> dict[str, Any] | None:
    return tables.HELD.decode(value).delivery if value and key.startswith(tables.HELD.prefix) else None


def round_entered(rows: Rows, conversation: bytes) -> int:
    row = rows.get(tables.BALLOT.key(b"", conversation))
    entered = tables.BALLOT.decode(row).next_round if row else None
    return entered.stance.round if entered else 0


def has_evidence(rows: Rows, conversation: bytes, name: str) -> bool:
    return tables.EVIDENCE.key(name, conversation) in rows


def has_send_key(rows: Rows, key: str) -> bool:
    return tables.RECEIPTS.key(key) in rows


def conversation_key(rows: Rows, conversation: bytes) -> bytes | None:
    row = rows.get(tables.CHARTER.key(b"", conversation))
    return tables.CHARTER.decode(row).key if row else None


def file(rows: Rows, hashed: bytes) -> bytes | None:
    if (row := rows.get(tables.FILES.key(hashed))) is None:
        return None
    start = tables.CHUNKS.key(tables.FILES.decode(row).id)
    return b"".join(rows[key] for key in sorted(rows) if key.startswith(start))
