"""One conversation's certified records in the store: their head, and how many are forgotten."""

from msgspec.structs import replace

from ...communication.agreement import Body
from ...communication.records import (
    NO_HASH,
    CertifiedRecord,
)
from ...core.encoding import encode, ordinal
from ...core.io import Then
from ...core.node import Rows
from ..store import tables as t
from ..store.rows import Charter, Forgotten, Mark, Summary
from ..store.scope import Scope
from .seat import Seat


class StoredHistory:
    def __init__(self, scope: Scope, seat: Seat, rows: Rows) -> None:
        self._scope, self._io, self._seat = scope, scope.io, seat
        self.head = scope.get(t.HEAD, rows) or Summary(scope.id, seat.members.names, 0, NO_HASH, 0, 0)
        self.forgotten = scope.get(t.FORGOTTEN, rows) or Forgotten()
        self.chartered = t.CHARTER.key(b"", scope.id) in rows
        """Whether the members' cards are stored. No other row can be read without them."""
        seat.members.oldest_cards = scope.get(t.OLDEST_CARDS, rows) or {}

    def append(self, certified: CertifiedRecord, body: Body) -> None:
        io, scope, members, opened = self._io, self._scope, self._seat.members, body.opened
        record, height = certified.signed.record, certified.signed.record.height
        assert (height, record.previous) == (self.head.records, self.head.head)
        scope.put(t.RECORDS, certified, ordinal(height))
        used = encode(Mark(height))
        for post in opened.posts:
            io.put(t.MARKS.key(t.mark_name(members.id, post.id)), used)
        posts = self.head.posts + sum(post.post.has_content for post in opened.posts)
        sent_at = opened.posts[-1].post.sent_at if opened.posts else self.head.last_sent_at
        self._set_head(Summary(members.id, members.names, height + 1, opened.hash, posts, sent_at))
        if not opened.posts:
            emptied = self.forgotten.emptied
            self.forgot(max(self.forgotten.until, height + 1), emptied + (emptied == height), 0)
        if members.later_cards and members.wrote(record, certified.signed.signature):
            scope.put(t.OLDEST_CARDS, members.oldest_cards)
        if height == 0:
            self._seat.use_key(body.key)
            self.store_charter()
            for card in members.cards.values():
                t.CARDS.put(io, card, card.name)

    def compare(self, records: int, head: bytes, on_other: Then) -> None:
        """Call `on_other` if its own first `records` records end in another hash."""

        def found(rows: Rows) -> None:
            if any(t.RECORDS.decode(row).signed.record.hash() != head for row in rows.values()):
                on_other()

        if 0 < records <= self.head.records:
            self._io.read([t.RECORDS.key(ordinal(records - 1), self._scope.id)], found)

    def forgot(self, until: int, emptied: int, posts: int) -> None:
        if (forgotten := Forgotten(until, emptied)) != self.forgotten:
            self.forgotten = forgotten
            self._scope.put(t.FORGOTTEN, forgotten)
        if posts:
            self._set_head(replace(self.head, posts=self.head.posts - posts))

    def store_charter(self) -> None:
        self.chartered = True
        self._scope.put(t.CHARTER, Charter(tuple(self._seat.members.cards.values()), self._seat.key))

    def _set_head(self, head: Summary) -> None:
        self.head = head
        self._scope.put(t.HEAD, head)
        t.SUMMARIES.put(self._io, head, self._seat.address)
        self._io.changed("history")
