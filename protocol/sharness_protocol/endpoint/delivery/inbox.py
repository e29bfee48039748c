"""Pending deliveries: stored as the very JSON that the agent gets, until it acknowledges them."""

import re

import msgspec

from ...core import limits
from ...core.failures import Failure
from ...core.io import Io, WithRows
from ...core.node import Deliver, Rows
from ..api import Caller, InboxPage
from ..store import tables as t
from ..store.rows import Fields

_DELIVERY_ID = re.compile("[0-9a-f]{20}")
_to_json = msgspec.json.Encoder().encode


class Inbox:
    def __init__(self, io: Io) -> None:
        self._io = io
        self._last = self._announced = 0

    def boot(self, rows: Rows) -> None:
        self._last = self._announced = t.LAST_DELIVERY.get(rows) or 0

    def new_id(self) -> str:
        # Ids sort in order of delivery. The random tail keeps a mistyped one from naming its neighbour.
        self._last += 1
        return f"{self._last:012x}{self._io.random(4).hex()}"

    def add(self, fields: Fields) -> None:
        id = self.new_id()
        t.INBOX.put(self._io, _to_json({"delivery_id": id, **fields}), id)

    def announce(self) -> None:
        if self._last != self._announced:
            self._announced = self._last
            t.LAST_DELIVERY.put(self._io, self._last)
            self._io.emit(Deliver())

    def read(self, caller: Caller[InboxPage], after: str | None, limit: int) -> None:
        def found(rows: Rows) -> None:
            cursor = next(reversed(rows)).removeprefix(t.INBOX.prefix).decode() if rows else after
            caller.reply(InboxPage(list(rows.values()), cursor))

        after = parse_id(after) if after else None
        scan_page(self._io, t.INBOX.prefix, after or "", limit, found)

    def acknowledge(self, caller: Caller[None], ids: list[str]) -> None:
        if len(ids) > limits.ACK_IDS:
            raise Failure("too_large", f"acknowledge at most {limits.ACK_IDS} deliveries at a time")
        for id in [parse_id(id) for id in ids]:
            self._io.delete(t.INBOX.key(id))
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
