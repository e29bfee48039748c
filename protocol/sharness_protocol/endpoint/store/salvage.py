"""Which rows of a damaged store go into the one that replaces it.

A conversation that lost a row keeps its records, its charter and its outbox, and builds the rest again.
If a delivery was lost, nobody knows which, so every post is delivered again, marked as recovered.
"""

from collections.abc import Collection, Iterator

from ...communication.records import POST, post_id
from ...core import limits
from ...core.node import prefix_end
from . import tables as t
from .read_model import Reader
from .rows import Charter, Replaying

_ID = 32
_KEPT = t.OUTBOX, t.OFFERED, t.SECRETS, t.UNSCREENED, t.FORGOTTEN
_REBUILT_FROM_ALL = t.SUMMARIES.prefix, t.CREDENTIALS.prefix, t.BUSY.prefix
_DELIVERIES = t.INBOX.prefix, t.HELD.prefix


def salvage(sound: Reader, damaged: Collection[bytes] | None) -> Iterator[tuple[bytes, bytes]]:
    """`damaged` has the keys of the rows that were lost, or is None if some may be missing unnamed."""
    ids = {key[len(t.LIVE) :][:_ID] for key, _ in _rows(sound, t.LIVE)} - {t.NO_CONVERSATION}
    ids |= {t.SUMMARIES.decode(row).conversation for _, row in _rows(sound, t.SUMMARIES.prefix)}
    lost = damaged or ()
    unscreened = any(key.startswith(t.UNSCREENED.key(b"", key[len(t.LIVE) :][:_ID])) for key in lost)
    redeliver = damaged is None or unscreened or any(key.startswith(_DELIVERIES) for key in lost)
    hit = ids
    if not redeliver and not any(key.startswith(_REBUILT_FROM_ALL) for key in lost):
        hit = {id for id in ids if any(key.startswith(_prefixes(id)) for key in lost)}
    charters = {id: _charter(sound, id) for id in hit}
    waiting = _waiting(sound, [id for id in ids if charters.get(id, True)])
    certified = {
        key[-20:].hex() for key, row in _rows(sound, t.MARKS.prefix) if not t.MARKS.decode(row).judged
    }
    for key, row in _rows(sound, b""):
        if key.startswith(t.LIVE) and (id := key[len(t.LIVE) :][:_ID]) in hit:
            if not charters[id] or not key.startswith(tuple(table.key(b"", id) for table in _KEPT)):
                continue
        elif key.startswith(t.RECEIPTS.prefix):
            # One without a failure passes for certified, unless its post is waiting.
            receipt = t.RECEIPTS.decode(row)
            if not (receipt.failure or receipt.post_id in waiting or receipt.post_id in certified):
                continue
        if key != t.LOST.key() and not (key.startswith(t.BUSY.prefix) and key[-_ID:] in hit):
            yield key, row
    for id, charter in sorted(charters.items()):
        if charter:
            head = sound.get(t.HEAD.key(b"", id))
            stored = max(
                (int.from_bytes(key[-8:]) + 1 for key, _ in _rows(sound, t.RECORDS.key(b"", id))), default=0
            )
            delivered = 0 if redeliver else t.HEAD.decode(head).records if head else stored
            yield t.CHARTER.key(b"", id), t.CHARTER.encode(charter)
            yield t.REPLAY.key(b"", id), t.REPLAY.encode(Replaying(stored, delivered))
            yield t.BUSY.key(id), b""
    yield t.LOST.key(), t.LOST.encode("repaired")


def _prefixes(id: bytes) -> tuple[bytes, ...]:
    return t.LIVE + id, t.RECORDS.key(b"", id), t.MARKS.key(t.mark_name(id, ""))


def _rows(sound: Reader, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    start, end = prefix, prefix_end(prefix) if prefix else b"\xff"
    while rows := sound.scan(start, end, max_bytes=limits.RECORD_BYTES):
        yield from rows.items()
        start = max(rows) + b"\0"


def _charter(sound: Reader, id: bytes) -> Charter | None:
    if row := sound.get(t.CHARTER.key(b"", id)):
        return t.CHARTER.decode(row)
    genesis = sound.get(t.RECORDS.key(bytes(8), id))
    return Charter(t.RECORDS.decode(genesis).signed.record.cards, None) if genesis else None


def _waiting(sound: Reader, conversations: list[bytes]) -> set[str]:
    """The ids of the posts that wait in an outbox, or for the owner."""
    stored = (t.OUTBOX.decode(row) for id in conversations for _, row in _rows(sound, t.OUTBOX.key(b"", id)))
    posts = (POST.decode(one.raw) for one in stored)
    asked = (t.UNAPPROVED.decode(row).receipt.post_id for _, row in _rows(sound, t.UNAPPROVED.prefix))
    return {*(post_id(post.salt, post.author) for post in posts), *asked}
