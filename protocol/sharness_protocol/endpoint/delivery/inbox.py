"""Pending deliveries: stored as the very JSON that the agent gets, until it acknowledges them."""

import re
from collections.abc import Callable
from functools import partial
from itertools import chain, islice, zip_longest

import msgspec

from ...communication.content import files_in
from ...core import limits
from ...core.failures import Failure
from ...core.io import Io, Then, WithRows
from ...core.node import Deliver, Rows
from ..api import Caller, InboxPage
from ..losses import Losses
from ..shelf import Shelf
from ..store import tables as t
from ..store.rows import Fields

_DELIVERY_ID = re.compile("[0-9a-f]{20}")
_to_json = msgspec.json.Encoder().encode
_MARK = b',"recovered":true}'

Sift = Callable[[dict[str, Fields], Callable[[str], object], Then], None]
"""Is given a page of deliveries by id, a way to drop one, and a way to go on."""


class _Addressed(msgspec.Struct):
    address: str


_ADDRESSED = msgspec.json.Decoder(_Addressed)


class Inbox:
    def __init__(self, io: Io, losses: Losses, shelf: Shelf) -> None:
        self._io, self._losses, self._shelf = io, losses, shelf
        self._last = self._announced = 0
        self._leaving: set[str] = set()
        self._lines: dict[str, dict[str, None]] = {}  # ids by address, once somebody reads in turn
        self._lined_up = ""

    def boot(self, rows: Rows) -> None:
        # The clock leads, so that ids still rise after a restore, and no running reader's cursor is ahead.
        self._last = self._announced = max(t.LAST_DELIVERY.get(rows) or 0, 64 * self._io.now_ms % 16**12)

    def new_id(self) -> str:
        # Ids sort in order of delivery. The random tail keeps a mistyped one from naming its neighbour.
        self._last += 1
        return f"{self._last:012x}{self._io.random(4).hex()}"

    def add(self, fields: Fields, *, was: str | None = None) -> None:
        """`was` is the id under which it has been waiting elsewhere."""
        id = self.new_id()
        if was and self._losses.latest and was < self._losses.latest.seen_below:
            fields = fields | {"recovered": True}
        for part in files_in(fields["content"]):
            self._shelf.let_in(bytes.fromhex(part["sha256"]))
        t.INBOX.put(self._io, _to_json({"delivery_id": id, **fields}), id)

    def announce(self) -> None:
        if self._last != self._announced:
            self._announced = self._last
            t.LAST_DELIVERY.put(self._io, self._last)
            self._io.emit(Deliver())

    def read(self, caller: Caller[InboxPage], after: str | None, limit: int) -> None:
        def found(rows: Rows) -> None:
            cursor = next(reversed(rows)).removeprefix(t.INBOX.prefix).decode() if rows else after
            caller.reply(InboxPage(self._marked(rows), cursor))

        after = parse_id(after) if after else None
        scan_page(self._io, t.INBOX.prefix, after or "", limit, found)

    def read_in_turn(self, caller: Caller[InboxPage], limit: int) -> None:
        """The first of each conversation, then the second of each, and so on."""

        def line_up(rows: Rows) -> None:
            for key, row in t.INBOX.all(rows).items():
                if (id := key.decode()) > self._lined_up:
                    self._lined_up = id
                    self._lines.setdefault(_ADDRESSED.decode(row).address, {})[id] = None
            if rows:
                return self.read_in_turn(caller, limit)
            turns = filter(None, chain.from_iterable(zip_longest(*self._lines.values())))
            fetch(list(islice(turns, max(1, min(limit, limits.INBOX_PAGE)))), [])

        def fetch(ids: list[str], page: list[bytes]) -> None:
            if not ids or sum(map(len, page)) > limits.INBOX_PAGE_BYTES:
                return caller.reply(InboxPage(page, None))
            self._io.read([t.INBOX.key(ids[0])], partial(fetched, ids, page))

        def fetched(ids: list[str], page: list[bytes], rows: Rows) -> None:
            if not rows:  # it was removed while it was being lined up
                self._leave_line(ids[0])
                if not page:
                    return self.read_in_turn(caller, limit)
            fetch(ids[1:], [*page, *self._marked(rows)])

        scan_page(self._io, t.INBOX.prefix, self._lined_up, limits.INBOX_PAGE, line_up)

    def _marked(self, rows: Rows) -> list[bytes]:
        """A store that has gone back in time holds deliveries that the agent has since acknowledged."""
        if self._losses.latest is None:
            return list(rows.values())
        bound = t.INBOX.key(self._losses.latest.seen_below)
        return [
            row[:-1] + _MARK if key < bound and not row.endswith(_MARK) else row for key, row in rows.items()
        ]

    def sift(self, sift: Sift, then: Then, after: str = "") -> None:
        def found(rows: Rows) -> None:
            page = {id.decode(): msgspec.json.decode(row) for id, row in t.INBOX.all(rows).items()}
            sift(page, self._remove, partial(self.sift, sift, then, max(page)) if page else then)

        scan_page(self._io, t.INBOX.prefix, after, limits.INBOX_PAGE, found)

    def take(self, id: str, then: Callable[[Fields | None], object]) -> None:
        """Remove a delivery, and pass it on if it was there."""

        def found(rows: Rows) -> None:
            fields = None
            if (row := t.INBOX.get(rows, id)) and id in self._leaving:
                fields = msgspec.json.decode(row)
                del fields["delivery_id"]
                self._remove(id)
            self._leaving.discard(id)
            then(fields)

        self._leaving.add(id)
        self._io.read([t.INBOX.key(id)], found)

    def _remove(self, id: str) -> None:
        self._io.delete(t.INBOX.key(id))
        self._leave_line(id)

    def _leave_line(self, id: str) -> None:
        for address in [address for address, line in self._lines.items() if id in line]:
            line = self._lines.pop(address)
            del line[id]
            if line:  # it goes to the back, so that a reader of one at a time gets turns too
                self._lines[address] = line

    def acknowledge(self, caller: Caller[None], ids: list[str]) -> None:
        if len(ids) > limits.ACK_IDS:
            raise Failure("too_large", f"acknowledge at most {limits.ACK_IDS} deliveries at a time")
        for id in [parse_id(id) for id in ids]:
            self._remove(id)
        caller.reply(None)


def scan_page(io: Io, prefix: bytes, after: str, limit: int, then: WithRows) -> None:
    limit = max(1, min(limit, limits.INBOX_PAGE))
    io.scan(
        prefix, then, start=prefix + after.encode() + b"\0", limit=limit, max_bytes=limits.INBOX_PAGE_BYTES
    )


def parse_id(text: str) -> str:
    if not _DELIVERY_ID.fullmatch(id := text.strip().lower()):
        raise Failure("invalid_request", f"{text[:60]!a} is not a delivery_id: copy it from the delivery")
    return id
