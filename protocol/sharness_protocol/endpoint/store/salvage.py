"""Which rows of a damaged store go into the one that replaces it.

A conversation that lost a row keeps its records, its charter and its outbox, and builds the rest again.
If a delivery was lost, nobody knows which, so every post is delivered again, marked as recovered.
"""

from collections.abc import Collection, Iterator

from ...core import limits
from ...core.encoding import ordinal
from ...core.node import prefix_end
from . import tables as t
from .read_model import Reader
from .rows import Charter, Receipt, Replaying

_ID, _POST_ID = 32, 20
_KEPT = t.OUTBOX, t.OFFERED, t.SECRETS, t.UNSCREENED, t.FORGOTTEN
_REBUILT_FROM_ALL = tuple(
    table.prefix for table in (t.SUMMARIES, t.CREDENTIALS, t.BUSY, t.RECEIPTS, t.FOUND_SENDS, t.USES)
)
_DELIVERIES = t.INBOX.prefix, t.HELD.prefix, t.DROPPED.prefix


def salvage(sound: Reader, damaged: Collection[bytes] | None) -> Iterator[tuple[bytes, bytes]]:
    """`damaged` has the keys of the rows that were lost, or is None if some may be missing unnamed."""

    def lost(*prefixes: bytes) -> bool:
        return damaged is None or any(key.startswith(prefixes) for key in damaged)

    ids = {_conversation(key) for key, _ in _rows(sound, t.LIVE)}
    ids |= {t.SUMMARIES.decode(row).conversation for _, row in _rows(sound, t.SUMMARIES.prefix)}
    redeliver = lost(*_DELIVERIES, *(t.UNSCREENED.key(b"", id) for id in ids))
    hit = [id for id in ids - {t.NO_CONVERSATION} if redeliver or lost(*_REBUILT_FROM_ALL, *_prefixes(id))]
    charters = {id: _charter(sound, id) for id in sorted(hit)}
    waiting = list(_waiting(sound, [id for id in ids if charters.get(id, True)]))
    # A receipt without a failure passes for certified, unless its post is waiting.
    marks = ((key, t.MARKS.decode(row)) for key, row in _rows(sound, t.MARKS.prefix))
    known = {key[-_POST_ID:].hex() for key, mark in marks if not mark.judged} | {
        one.post_id for one in waiting
    }
    certain = {t.MARKS.key(t.mark_name(id, "")): _certain_records(sound, id, charters[id]) for id in hit}
    dropped = (t.LOST.key(), *map(t.BUSY.key, hit))
    if lost(t.SUCCESSIONS.prefix):  # the bulletin has them
        dropped += t.SUCCESSIONS.prefix, t.BOOKMARK.key()
    for key, row in _rows(sound, b""):
        if key.startswith(t.LIVE) and (id := _conversation(key)) in charters:
            keep = bool(charters[id]) and key.startswith(tuple(table.key(b"", id) for table in _KEPT))
        elif key.startswith(t.RECEIPTS.prefix):
            keep = bool((receipt := t.RECEIPTS.decode(row)).failure) or receipt.post_id in known
        elif (records := certain.get(key[:-_POST_ID])) is not None:
            keep = t.MARKS.decode(row).height < records
        else:
            keep = not key.startswith(dropped)
        if keep:
            yield key, row
    for receipt in waiting:
        if receipt.key is not None and sound.get(t.RECEIPTS.key(receipt.key)) is None:
            yield t.RECEIPTS.key(receipt.key), t.RECEIPTS.encode(receipt)
    for id, charter in charters.items():
        if charter:
            yield t.CHARTER.key(b"", id), t.CHARTER.encode(charter)
            yield t.REPLAY.key(b"", id), t.REPLAY.encode(_replaying(sound, id, redeliver=redeliver))
            yield t.BUSY.key(id), b""
    yield t.LOST.key(), t.LOST.encode("repaired")


def _conversation(live_key: bytes) -> bytes:
    return live_key[len(t.LIVE) :][:_ID]


def _replaying(sound: Reader, id: bytes, *, redeliver: bool) -> Replaying:
    stored = max((int.from_bytes(key[-8:]) + 1 for key, _ in _rows(sound, t.RECORDS.key(b"", id))), default=0)
    if redeliver:
        return Replaying(stored, 0)
    head, unfinished = sound.get(t.HEAD.key(b"", id)), sound.get(t.REPLAY.key(b"", id))
    delivered = t.HEAD.decode(head).records if head else 0 if unfinished else stored
    return Replaying(stored, max(delivered, t.REPLAY.decode(unfinished).delivered if unfinished else 0))


def _certain_records(sound: Reader, id: bytes, charter: Charter | None) -> int:
    """From a gap on, its peers may have committed nothing. Such posts must pass as new when they return.

    Without the conversation key, even its own GENESIS is of no use to it.
    """
    forgotten = sound.get(t.FORGOTTEN.key(b"", id))
    records = t.FORGOTTEN.decode(forgotten).until if forgotten else 0
    while charter and charter.key and sound.get(t.RECORDS.key(ordinal(records), id)) is not None:
        records += 1
    return records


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


def _waiting(sound: Reader, conversations: list[bytes]) -> Iterator[Receipt]:
    """The sends that wait in an outbox, for a gather's members, or for the owner."""
    for id in sorted(conversations):
        stored = (t.OUTBOX.decode(row) for _, row in _rows(sound, t.OUTBOX.key(b"", id)))
        yield from (one.receipt for one in stored if one.receipt)
    for table in t.GATHERS, t.UNAPPROVED:
        yield from (table.decode(row).receipt for _, row in _rows(sound, table.prefix))
