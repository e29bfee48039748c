"""Pages of conversations and posts, from a read-only connection. A page's cost does not grow with history."""

import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from sharness_protocol.communication.content import timestamp
from sharness_protocol.communication.records import POST, OpenPost, SignedRecord
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.core.node import prefix_end
from sharness_protocol.endpoint.store.read_model import ReadModel
from sharness_protocol.endpoint.store.rows import Summary
from sharness_protocol.identity.addresses import format_address, parse_address

from ..runtime.ports import DiskError
from ..runtime.sqlite import StoreReader


class Page(Struct, frozen=True):
    items: list[dict[str, Any]]
    cursor: str | None = None
    """Where the next page starts, or None if this is the last."""


def bad_cursor() -> Failure:
    return Failure("invalid_request", "that is not a cursor: pass the `cursor` of the previous page, or none")


def show_post(raw: bytes) -> dict[str, Any] | None:
    """A post as its owner reads it, or None if it has no content."""
    post = POST.decode(raw)
    if not post.content:
        return None
    return {
        "post_id": OpenPost.of(post, raw).id,
        "sender": f"agent:{post.author}",
        "content": post.content,
        "sent_at": timestamp(post.sent_at),
    }


class Filling:
    """A page that is being filled, up to its limits."""

    def __init__(self, limit: int) -> None:
        self.items: list[dict[str, Any]] = []
        self._limit, self._bytes, self._seen = min(limit, limits.HISTORY_PAGE), 0, 0

    def add(self, item: dict[str, Any] | None, size: int) -> None:
        """Rows that show nothing count too, so that a long run of them cannot make one page slow."""
        self._seen += 1
        self._bytes += size
        if item:
            self.items.append(item)

    @property
    def full(self) -> bool:
        worn = self._bytes >= limits.HISTORY_PAGE_BYTES or self._seen >= limits.HISTORY_SCAN_ROWS
        return worn or len(self.items) >= self._limit


class History(StoreReader):
    """The history of the agent `name`. Raises `Failure` for bad arguments, and `DiskError`."""

    def __init__(self, store: Path, name: str) -> None:
        super().__init__(store)
        self._name, self.model = name, ReadModel(self)

    def revision(self) -> int:
        """A number that changes whenever the store does."""
        with self._explained():
            return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def count(self, prefix: bytes) -> int:
        """How many keys start with `prefix`. It walks the index, and reads no value."""
        query = "SELECT count(*) FROM kv WHERE key >= ? AND key < ?"
        with self._explained():
            return int(self._db.execute(query, (prefix, prefix_end(prefix))).fetchone()[0])

    def summary(self, address: str) -> Summary | None:
        return self.model.summary(format_address(parse_address(address, self._name), self._name))

    def record(self, conversation: bytes, height: int) -> SignedRecord:
        if (certified := self.model.record(conversation, height)) is None:
            raise DiskError(f"{self.path} is damaged: a conversation lacks its record {height}")
        return certified.signed

    def conversations(self, query: str = "", cursor: str = "", limit: int = limits.HISTORY_PAGE) -> Page:
        """The conversations in which each word of `query` is part of some member's name."""
        words = re.sub(r"(agent|group)\s*:|,", " ", query.lower()).split()
        page = Filling(limit)
        for address, summary in self.model.summaries(cursor):
            if page.full:
                return Page(page.items, address)
            names = " ".join(summary.members)
            page.add(_show_summary(address, summary) if all(word in names for word in words) else None, 0)
        return Page(page.items)

    def posts(self, address: str, cursor: str = "", limit: int = limits.HISTORY_PAGE) -> Page:
        """A conversation's posts, oldest first. One that has not begun has none."""
        if not (place := re.fullmatch(r"([0-9]{1,16})-([0-9]{1,6})", cursor.strip() or "0-0")):
            raise bad_cursor()
        page, first = Filling(limit), int(place[2])
        if summary := self.summary(address):
            for height in range(int(place[1]), summary.records):
                posts = self.record(summary.conversation, height).posts
                for index in range(first, len(posts)):
                    if page.full:
                        return Page(page.items, f"{height}-{index}")
                    page.add(show_post(posts[index]), len(posts[index]))
                first = 0
        return Page(page.items)

    def latest(self, address: str, limit: int = limits.HISTORY_PAGE) -> Page:
        """A conversation's last posts, oldest first."""
        page = Filling(limit)
        if summary := self.summary(address):
            for height in reversed(range(summary.records)):
                for raw in reversed(self.record(summary.conversation, height).posts):
                    page.add(show_post(raw), len(raw))
                    if page.full:
                        return Page(page.items[::-1])
        return Page(page.items[::-1])


def _show_summary(address: str, summary: Summary) -> dict[str, Any]:
    return {
        "address": address,
        "members": [f"agent:{name}" for name in summary.members],
        "posts": summary.posts,
        "records": summary.records,
        "head": summary.head.hex(),
        "last_sent_at": timestamp(summary.last_sent_at),
    }
