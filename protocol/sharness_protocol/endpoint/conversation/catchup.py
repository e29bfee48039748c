"""Keeps members at one head: announces ours, fetches what we lack, and serves what others lack."""

from collections.abc import Iterable

from ...communication.messages import Fetch, Head, Page
from ...core import limits
from ...core.encoding import ordinal
from ...core.node import Rows
from ..store import tables as t
from ..store.scope import Scope
from .patience import Patience
from .seat import Seat

_SLOWEST_PAGE = limits.CATCH_UP_BYTES / limits.SLOWEST_LINK_BYTES_PER_SECOND


class CatchUp:
    def __init__(self, scope: Scope, seat: Seat, patience: Patience, records: int) -> None:
        self._scope, self._seat, self._patience = scope, seat, patience
        self._records = records
        self._heads = dict.fromkeys(seat.peers, 0)  # how many records each peer has shown or said it has
        self._announcements = 0
        self._announcing = False
        self._doubted: set[str] = set()  # peers whose waiting mail may be from before a loss
        self._source: str | None = None
        self._fetch_timeout = limits.FETCH_TIMEOUT
        self._serving: set[str] = set()

    @property
    def busy(self) -> bool:
        return self._announcing or self._source is not None

    @property
    def fetching(self) -> bool:
        return self._source is not None

    def advanced(self, records: int) -> None:
        """Announce this head once the conversation has been quiet for a moment."""
        self._records, self._announcements, self._announcing = records, 0, True
        self._scope.set_timer("announce", limits.ANNOUNCE_DELAY, self._announce)

    def restarted(self) -> None:
        """Nobody may have heard of its last commit, and nobody will say so unasked."""
        if self._records:
            self.advanced(self._records)
            self._announcements = 1
            self._doubt(self._heads)

    def start_again_with(self, peers: Iterable[str]) -> None:
        """They may hold less than they have shown, and may not know of this conversation at all."""
        self._heads |= (lost := {peer: 0 for peer in peers if peer in self._heads})
        if self._records:
            self._doubt(lost)
            self._announcements, self._announcing = 1, True
            self._scope.set_timer("announce", 0, self._announce)

    def _doubt(self, peers: Iterable[str]) -> None:
        if not self._seat.ready:
            self._doubted.update(peers)

    def recalled(self, peer: str, records: int) -> None:
        self._heads[peer] = records
        if records < self._records and not self._announcing:
            self.restarted()

    def not_known_to_hold(self, height: int) -> list[str]:
        """Once everyone has confirmed its head, it stops announcing, and need not remember theirs."""
        unreachable = [peer for peer in self._seat.in_good_standing if peer not in self._seat.cards]
        lagging = [peer for peer in self._seat.reachable if self._heads[peer] <= height and self._announcing]
        return unreachable + lagging

    def learn(self, peer: str, records: int) -> None:
        if records > self._heads.get(peer, records):
            self._heads[peer] = records
            if self._announcing and self._announcements and not self._unconfirmed():
                self._announcing = False
                self._scope.cancel_timer("announce")

    def tell(self, peer: str) -> None:
        self._seat.send(Head(self._records, ask=False), [peer])

    def heard_head(self, peer: str, head: Head) -> bool:
        """True if this is the first news that `peer` has all our records."""
        was_behind = self._heads.get(peer, 0) < self._records
        self.learn(peer, head.records)
        if head.records < self._records or (head.ask and head.records == self._records):
            self.tell(peer)
        return was_behind and head.records == self._records

    def serve(self, peer: str, fetch: Fetch) -> None:
        def found(rows: Rows) -> None:
            self._serving.remove(peer)
            key = self._seat.key if fetch.start == 0 else None
            self._seat.send(Page(fetch.start, tuple(rows.values()), total, key), [peer])

        if peer not in self._serving and not self._seat.is_sending(Page, [peer]):
            self._serving.add(peer)
            total, prefix = self._records, t.RECORDS.key(b"", self._scope.id)
            start, most = prefix + ordinal(fetch.start), limits.CATCH_UP_RECORDS
            self._scope.io.scan(prefix, found, start=start, limit=most, max_bytes=limits.CATCH_UP_BYTES)

    def fetched(self, peer: str, page: Page, gained: int) -> None:
        """Stay with a source only while it gives full pages, so that a liar cannot drip-feed us."""
        if peer != self._source:  # it was asked for in an earlier life, or long ago
            return self.learn(peer, page.total if gained else 0)
        full = gained >= limits.CATCH_UP_RECORDS // 2 or sum(map(len, page.records)) > limits.CATCH_UP_BYTES
        raced = not gained and page.records and page.start + len(page.records) <= self._records
        head = page.total if gained or raced else min(page.total, self._records)
        self._fetch_timeout = limits.FETCH_TIMEOUT
        self._stop_fetching(head, rotate=not (gained and full))

    def reconnected(self) -> None:
        if self._source is not None:
            self._stop_fetching(self._heads[self._source], rotate=False)
        if self._announcing and self._announcements:
            self._announce()

    def advance(self) -> None:
        if self._source is None:
            self._source = next(
                (
                    peer
                    for peer, has in self._heads.items()
                    if has > self._records and peer in self._seat.cards
                ),
                None,
            )
            if self._source is not None:
                self._seat.send(Fetch(self._records), [self._source])
                self._scope.set_timer("fetch", self._fetch_timeout, self._fetch_timed_out)
        elif self._heads[self._source] <= self._records:
            self._stop_fetching(self._heads[self._source], rotate=False)
            self.advance()

    def _fetch_timed_out(self) -> None:
        # Its head is forgotten: a peer that really is ahead will go on saying so.
        self._fetch_timeout = min(2 * self._fetch_timeout, _SLOWEST_PAGE)
        self._stop_fetching(0, rotate=True)

    def _announce(self) -> None:
        if self._seat.ready:
            self._heads |= {peer: 0 for peer in self._doubted if self._heads[peer] <= self._records}
            self._doubted.clear()
        # Everyone announces after a commit, so the first time asks for no answer.
        first = self._announcements == 0
        if recipients := self._seat.peers if first else self._unconfirmed():
            self._seat.send(Head(self._records, ask=not first), recipients)
        self._announcements += 1
        self._announcing = bool(self._unconfirmed())
        if self._announcing:
            self._scope.set_timer("announce", self._patience.delay(2 * limits.ANNOUNCE_DELAY), self._announce)

    def _unconfirmed(self) -> tuple[str, ...]:
        return tuple(
            peer
            for peer in self._seat.reachable
            if self._heads[peer] < self._records or peer in self._doubted
        )

    def _stop_fetching(self, head: int, *, rotate: bool) -> None:
        assert self._source is not None
        if rotate:
            del self._heads[self._source]
        self._heads[self._source] = head
        self._source = None
        self._scope.cancel_timer("fetch")
