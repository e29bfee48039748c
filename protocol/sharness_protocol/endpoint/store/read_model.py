"""What history, search and proofs ask of a store. They read it beside the Node, or without it."""

from collections.abc import Iterator
from itertools import chain
from typing import Protocol

from ...communication.records import CertifiedRecord, Contradiction
from ...core import limits
from ...core.encoding import ordinal
from ...core.node import Rows, prefix_end
from ...identity.cards import Card
from ...identity.successions import Succession
from ...norms.ledger import Contracts
from . import tables as t
from .rows import Summary

_ROWS_PER_READ = 64


class Reader(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def scan(
        self, start: bytes, end: bytes, limit: int | None = None, max_bytes: int | None = None
    ) -> Rows: ...


class ReadModel:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def summary(self, address: str) -> Summary | None:
        return self._get(t.SUMMARIES, address)

    def summaries(self, start: str = "") -> Iterator[tuple[str, Summary]]:
        """Each conversation from the address `start` on, in the order of their addresses."""
        return ((address.decode(), summary) for address, summary in self._all(t.SUMMARIES, start))

    def kept_from_agent(self) -> set[str]:
        """The ids of the peers' posts that are held, or that the gates have yet to read."""
        fields = chain(
            (held.delivery for _, held in self._all(t.HELD)),
            (row.fields for busy, _ in self._all(t.BUSY) for _, row in self._all(t.UNSCREENED, "", busy)),
        )
        # The first release noted a drop only in the log of decisions.
        dropped = {each.post_id for _, each in self._all(t.DECISIONS) if each.action == "dropped"}
        return {each["post_id"] for each in fields} | set(filter(None, dropped))

    def dropped(self, post_id: str) -> bool:
        """Whether a peer's post is never to reach the agent."""
        return self._get(t.DROPPED, post_id) is not None

    def contracts(self, conversation: bytes) -> Contracts | None:
        return self._get(t.CONTRACTS, b"", conversation)

    def all_contracts(self, conversation: bytes) -> Iterator[Contracts]:
        """The whole conversation's, and each thread's."""
        yield from filter(None, [self.contracts(conversation)])
        yield from (contracts for _, contracts in self._all(t.THREAD_CONTRACTS, "", conversation))

    def record(self, conversation: bytes, height: int) -> CertifiedRecord | None:
        return self._get(t.RECORDS, ordinal(height), conversation)

    def records(self, conversation: bytes, first: int, last: int) -> Iterator[CertifiedRecord]:
        start, end = (t.RECORDS.key(ordinal(height), conversation) for height in (first, last + 1))
        while rows := self._reader.scan(start, end, max_bytes=limits.RECORD_BYTES):
            yield from map(t.RECORDS.decode, rows.values())
            start = max(rows) + b"\0"

    def forgotten(self, conversation: bytes) -> int:
        """The records below this height have lost their posts."""
        row = self._get(t.FORGOTTEN, b"", conversation)
        return row.emptied if row else 0

    def successions(self, name: str) -> list[Succession]:
        """The changes of that agent's key, oldest first."""
        start = t.SUCCESSIONS.key(f"{name}/")
        return list(t.SUCCESSIONS.all(self._reader.scan(start, prefix_end(start))).values())

    def height_of(self, conversation: bytes, post_id: str) -> int | None:
        """None unless the post is certified."""
        mark = self._get(t.MARKS, t.mark_name(conversation, post_id))
        return mark.height if mark and mark.judged is None else None

    def contradictions(self, conversation: bytes = b"") -> Iterator[tuple[tuple[Card, ...], Contradiction]]:
        """Those of one conversation or of all, each with its conversation's cards."""
        start = t.EVIDENCE.key(b"", conversation)
        for name, contradiction in t.EVIDENCE.all(self._reader.scan(start, prefix_end(start))).items():
            if charter := self._get(t.CHARTER, b"", name[:32]):  # an abandoned GENESIS may have none
                yield charter.cards, contradiction

    def _all(
        self, table: t.Table[t.V], start: str = "", conversation: bytes = b""
    ) -> Iterator[tuple[bytes, t.V]]:
        key, end = table.key(start, conversation), prefix_end(table.key(b"", conversation))
        while rows := self._reader.scan(key, end, _ROWS_PER_READ, limits.RECORD_BYTES):
            yield from table.all(rows, conversation).items()
            key = max(rows) + b"\0"

    def _get(self, table: t.Table[t.V], name: bytes | str, conversation: bytes = b"") -> t.V | None:
        row = self._reader.get(table.key(name, conversation))
        return None if row is None else table.decode(row)
