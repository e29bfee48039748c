"""In a pair: records for heights that are not open yet, each built on the last and already voted for.

They let the peer commit a whole run of posts while their author is away. If the record that they are
built on loses its height, they are dead. But their votes are out, and voting for anything else in the
same round would look like lying, so those rounds are *spent*.
"""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from ...communication.agreement import Body, early_votes
from ...communication.members import OpenRecord
from ...communication.messages import Bundle, Proposal
from ...communication.records import SignedRecord, Statement
from ...core import limits
from ...core.encoding import ordinal
from ...core.node import Rows
from ..store import tables as t
from ..store.rows import Chained, Spent
from ..store.scope import Scope
from .outbox import Outbox
from .seat import Seat


class Link(Struct, frozen=True):
    body: Body
    votes: tuple[Statement, ...]

    @property
    def round(self) -> int:
        return self.votes[0].stance.round

    @property
    def height(self) -> int:
        return self.body.opened.signed.record.height

    @property
    def weight(self) -> int:
        return self.body.opened.size + limits.KIB  # with its signatures and envelopes


class Chain:
    def __init__(self, scope: Scope, seat: Seat, outbox: Outbox, rows: Rows) -> None:
        self._scope, self._seat = scope, seat
        self._spent = scope.get(t.SPENT, rows) or Spent()
        self._spent_by_peer = scope.get(t.SPENT_BY_PEER, rows) or Spent()
        self._links: deque[Link] = deque()
        self._weight = 0
        for row in t.CHAIN.all(rows, scope.id).values():
            posts = [outbox.post(hashed) for hashed in row.record.posts]
            signed = SignedRecord(row.record, row.signature, tuple(post.raw for post in posts))
            self._append(Link(Body(OpenRecord(signed, row.record.hash(), posts), None), row.votes))

    def __len__(self) -> int:
        return len(self._links)

    def __iter__(self) -> Iterator[Link]:
        return iter(self._links)

    @property
    def tip(self) -> OpenRecord:
        return self._links[-1].body.opened

    @property
    def full(self) -> bool:
        return self._weight + limits.RECORD_BYTES > limits.CHAIN_BYTES

    def first_unspent(self, height: int) -> int:
        """The lowest round in which this member may still say anything."""
        return self._spent.first_free(height)

    def first_usable(self, height: int) -> int:
        """The lowest round in which both members may, as far as is known."""
        return max(self._spent.first_free(height), self._spent_by_peer.first_free(height))

    @property
    def spent_by_peer(self) -> Spent:
        return self._spent_by_peer

    def spend(self, spent: Spent) -> None:
        if spent.round >= 0:
            self._spent = self._spent.including(spent.until, spent.round)
            self._scope.put(t.SPENT, self._spent)

    def peer_voted(self, height: int, round: int) -> None:
        """The peer sent votes for a later height, which cannot be used now and may never be."""
        if (spent := self._spent_by_peer.including(height, round)) != self._spent_by_peer:
            self._spent_by_peer = spent
            self._scope.put(t.SPENT_BY_PEER, spent)

    def extend(self, round: int, body: Body) -> None:
        seat, signed = self._seat, body.opened.signed
        link = Link(body, early_votes(seat.members, seat.me, seat.keys, round, body.opened))
        self._append(link)
        self._scope.put(t.CHAIN, Chained(signed.record, signed.signature, link.votes), ordinal(link.height))
        self._scope.io.note("record_chained")
        self._send(link)

    def resend(self) -> None:
        for link in self._links:
            self._send(link)

    def follow(self, committed: bytes, height: int) -> Link | None:
        """The link for `height`, which has just opened, if it was built on the record that committed."""
        if not self._links or self._links[0].body.opened.signed.record.previous != committed:
            self.abandon()
            self._forget_spent(height)
            return None
        return self._pop()

    def abandon(self) -> None:
        """Only once the record that it is built on can no longer be certified."""
        if self._links:
            while self._links:
                link = self._pop()
                self._spent = self._spent.including(link.height, link.round)
            self._scope.put(t.SPENT, self._spent)
            self._scope.io.note("chain_abandoned")

    def _forget_spent(self, height: int) -> None:
        if 0 <= self._spent.until < height:
            self._spent = Spent()
            self._scope.delete(t.SPENT)
        if 0 <= self._spent_by_peer.until < height:
            self._spent_by_peer = Spent()
            self._scope.delete(t.SPENT_BY_PEER)

    def _append(self, link: Link) -> None:
        self._links.append(link)
        self._weight += link.weight

    def _pop(self) -> Link:
        link = self._links.popleft()
        self._weight -= link.weight
        self._scope.delete(t.CHAIN, ordinal(link.height))
        return link

    def _send(self, link: Link) -> None:
        proposal = Proposal(link.round, link.body.opened.signed)
        self._seat.send(Bundle(link.height, proposal, link.votes), self._seat.peers)
