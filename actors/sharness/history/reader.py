"""Pages of conversations and posts, from a read-only connection. A page's cost does not grow with history."""

import heapq
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from sharness_protocol.communication.content import as_text, timestamp
from sharness_protocol.communication.records import POST, OpenPost, SignedRecord
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.core.node import prefix_end
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.read_model import ReadModel
from sharness_protocol.endpoint.store.rows import Forgotten, Summary
from sharness_protocol.identity.addresses import format_address, parse_address
from sharness_protocol.institutions.layout import place_json

from ..runtime.ports import DiskError
from ..runtime.sqlite import StoreReader
from .events import event_of
from .threads import in_thread

Place = tuple[int, int]
"""A record's height, and a post's position in it."""


class Page(Struct, frozen=True):
    items: list[dict[str, Any]]
    cursor: str | None = None
    """Where the next page starts, or None if this is the last."""
    earlier: str | None = None
    """Where the page before this one ends, if it was read from the end and there is one."""


def bad_cursor() -> Failure:
    return Failure("invalid_request", "that is not a cursor: pass the `cursor` of the previous page, or none")


def show_post(raw: bytes, events: bool = False) -> dict[str, Any] | None:
    """A post as its owner reads it. One with no content is None, unless it is one of the `events`."""
    post = POST.decode(raw)
    event = event_of(post) if events else None
    if not (post.content or event):
        return None
    return {
        "post_id": OpenPost.of(post, raw).id,
        "sender": f"agent:{post.author}",
        "content": post.content,
        "sent_at": timestamp(post.sent_at),
        **place_json(post),
        **({"event": event} if event else {}),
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

    def forgotten(self, summary: Summary) -> Forgotten:
        """After a recovery from peers that forgot more, some records below `until` still have posts."""
        rows = self.read([t.FORGOTTEN.key(b"", summary.conversation)])
        return t.FORGOTTEN.get(rows, b"", summary.conversation) or Forgotten()

    def all_forgotten(self) -> dict[str, Forgotten]:
        """By address, for the conversations that have lost any posts."""
        return {at: row for at, summary in self.model.summaries() if (row := self.forgotten(summary)).until}

    def record(self, conversation: bytes, height: int) -> SignedRecord:
        if (certified := self.model.record(conversation, height)) is None:
            raise DiskError(f"{self.path} is damaged: a conversation lacks its record {height}")
        return certified.signed

    def show(self, raw: bytes, events: bool = False) -> dict[str, Any] | None:
        return show_post(raw, events)

    def describe(self, address: str, summary: Summary) -> dict[str, Any] | None:
        return _show_summary(address, summary)

    def conversations(self, query: str = "", cursor: str = "", limit: int = limits.HISTORY_PAGE) -> Page:
        """The conversations in which each word of `query` is part of some member's name."""
        page = Filling(limit)
        for address, summary in self.model.summaries(cursor):
            if page.full:
                return Page(page.items, address)
            page.add(self.describe(address, summary) if matches(query, summary) else None, 0)
        return Page(page.items)

    def recent(self, query: str = "", limit: int = limits.HISTORY_PAGE) -> Page:
        """The matching conversations that were last written in, each with the start of its `last` post."""
        matching = (each for each in self.model.summaries() if matches(query, each[1]))
        newest = heapq.nlargest(min(limit, limits.HISTORY_PAGE), matching, lambda each: each[1].last_sent_at)
        return Page([_show_summary(*each) | {"last": self._preview(each[1])} for each in newest])

    def posts(
        self,
        address: str,
        cursor: str = "",
        limit: int = limits.HISTORY_PAGE,
        events: bool = False,
        thread: str = "",
    ) -> Page:
        """A conversation's posts from `cursor` on, oldest first. One that has not begun has none."""
        page, summary = Filling(limit), self.summary(address)
        wanted = in_thread(self.model, summary.conversation if summary else b"", thread)
        for place, raw in self.forwards(summary, self._place(summary, cursor) or (0, 0)):
            if page.full:
                return Page(page.items, "{}-{}".format(*place))
            page.add(self.show(raw, events) if wanted(raw) else None, len(raw))
        return Page(page.items)

    def latest(
        self,
        address: str,
        limit: int = limits.HISTORY_PAGE,
        before: str = "",
        events: bool = False,
        thread: str = "",
    ) -> Page:
        """A conversation's last posts, or the last ones `before` a cursor, oldest first."""
        page, summary = Filling(limit), self.summary(address)
        wanted = in_thread(self.model, summary.conversation if summary else b"", thread)
        for (height, index), raw in self.backwards(summary, self._place(summary, before)):
            if page.full:
                return Page(page.items[::-1], earlier=f"{height}-{index + 1}")
            page.add(self.show(raw, events) if wanted(raw) else None, len(raw))
        return Page(page.items[::-1])

    def forwards(self, summary: Summary | None, start: Place) -> Iterator[tuple[Place, bytes]]:
        """Each encoded post from `start` on."""
        if summary:
            for height in range(max(start[0], self.model.forgotten(summary.conversation)), summary.records):
                for index, raw in enumerate(self.record(summary.conversation, height).posts):
                    if (height, index) >= start:
                        yield (height, index), raw

    def backwards(self, summary: Summary | None, end: Place | None = None) -> Iterator[tuple[Place, bytes]]:
        """Each encoded post before `end`, newest first."""
        if summary:
            end = end or (summary.records, 0)
            first = self.model.forgotten(summary.conversation)
            for height in reversed(range(first, min(end[0] + 1, summary.records))):
                posts = self.record(summary.conversation, height).posts
                for index in reversed(range(len(posts))):
                    if (height, index) < end:
                        yield (height, index), posts[index]

    def _place(self, summary: Summary | None, cursor: str) -> Place | None:
        """A certified post's id serves as a cursor too."""
        if not (cursor := cursor.strip().lower()):
            return None
        if found := re.fullmatch(r"([0-9]{1,16})-([0-9]{1,6})", cursor):
            return int(found[1]), int(found[2])
        if not re.fullmatch("[0-9a-f]{40}", cursor):
            raise bad_cursor()
        if summary and (height := self.model.height_of(summary.conversation, cursor)) is not None:
            for index, raw in enumerate(self.record(summary.conversation, height).posts):
                if OpenPost.of(POST.decode(raw), raw).id == cursor:
                    return height, index
            return height, 0  # it is forgotten
        raise Failure("unknown_post", f"no post {cursor} is certified here: check the cursor and address")

    def _preview(self, summary: Summary) -> dict[str, str] | None:
        for _, raw in islice(self.backwards(summary), limits.PREVIEW_ROWS):
            if post := self.show(raw, events=True):
                text = as_text(post["content"]) or post["event"]["text"]
                return {"sender": post["sender"], "text": text[: limits.PREVIEW_LENGTH]}
        return None


def matches(query: str, summary: Summary) -> bool:
    names = " ".join(summary.members)
    return all(word in names for word in re.sub(r"(agent|group)\s*:|,", " ", query.lower()).split())


def _show_summary(address: str, summary: Summary) -> dict[str, Any]:
    return {
        "address": address,
        "members": [f"agent:{name}" for name in summary.members],
        "posts": summary.posts,
        "records": summary.records,
        "head": summary.head.hex(),
        "last_sent_at": timestamp(summary.last_sent_at),
    }
