"""Full-text search, in an FTS5 file of its own that can be deleted at any time.

The file holds words and positions only: results are read from the store. Records are indexed in
the order of their clocks across conversations, so "newest first" is a walk down the row ids that
stops at the end of the page, however many posts match.

The SQL keeps to SQLite 3.26, which supported distributions still ship.
"""

import heapq
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path

from sharness_protocol.communication.records import NO_HASH, POST, packed_post
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from .folding import fold
from .reader import Filling, History, Page, bad_cursor
from .threads import in_thread

_VERSION = 3
_SCHEMA = f"""
BEGIN;
CREATE VIRTUAL TABLE words USING fts5(
    text, scope, content='', columnsize=0, tokenize="unicode61 remove_diacritics 0 categories 'L* N* M* So'"
);
CREATE TABLE posts (id INTEGER PRIMARY KEY, conversation INTEGER, height INTEGER, position INTEGER);
CREATE TABLE conversations (
    id INTEGER PRIMARY KEY, hash BLOB UNIQUE, address TEXT, records INTEGER, head BLOB
);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_SEARCH = """
SELECT posts.id, address, hash, height, position
FROM words JOIN posts ON posts.id = words.rowid JOIN conversations ON conversations.id = posts.conversation
WHERE words MATCH ? AND words.rowid <= ? ORDER BY words.rowid DESC
"""


class Mismatch(sqlite3.DatabaseError):
    """The index was made by another version, or from another history."""


def _words(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key} {_words(item)}" for key, item in value.items())
    return " ".join(map(_words, value)) if isinstance(value, list) else str(value)


def _expression(query: str) -> str:
    """Each word becomes a quoted string, inside which FTS5 has no syntax."""
    if not query.strip() or len(query) > limits.SEARCH_QUERY_LENGTH:
        raise Failure("invalid_request", f"a search is 1 to {limits.SEARCH_QUERY_LENGTH} characters of words")
    quoted = ('"' + fold(word).replace('"', '""') + '"' for word in query.split())
    return f"text: ({' '.join(quoted)})"


class SearchIndex:
    """Use it from one thread at a time. After an `sqlite3.DatabaseError`, `discard` it and go on."""

    def __init__(self, history: History, path: Path) -> None:
        self._history, self._path = history, path
        self._connection: sqlite3.Connection | None = None
        self._behind: list[tuple[int, bytes, str, int, bytes, int]] = []
        self._revision: int | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._behind, self._revision = None, [], None

    def discard(self) -> None:
        self.close()
        for suffix in ("-wal", "-shm", ""):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    def advance(self) -> bool:
        """Index one slice. True once it has everything that was stored when this catch-up began."""
        db = self._open()
        if not self._behind and (revision := self._history.revision()) != self._revision:
            self._behind, self._revision = sorted(self._survey(db)), revision
        size = 0
        with db:
            while self._behind and size < limits.INDEX_SLICE_BYTES:
                size += self._index_next(db)
        return self.caught_up

    @property
    def caught_up(self) -> bool:
        return self._revision is not None and not self._behind

    def search(
        self,
        query: str,
        address: str = "",
        cursor: str = "",
        limit: int = 20,
        thread: str = "",
        view: History | None = None,
    ) -> Page:
        """The indexed posts that hold every word of `query`, newest first, of those that `view` shows."""
        view = view or self._history
        expression = _expression(query)
        if not re.fullmatch("[0-9]{0,18}", cursor := cursor.strip()):
            raise bad_cursor()
        if address:
            if not (summary := self._history.summary(address)):
                return Page([])
            expression += f" AND scope: {_scope(summary.conversation)}"
        page, record = Filling(limit), lru_cache(maxsize=2)(self._history.record)
        wanted = lru_cache(maxsize=2)(partial(in_thread, view.model))
        with closing(self._open().execute(_SEARCH, (expression, int(cursor or 2**62)))) as found:
            for row, where, conversation, height, position in found:
                if not (posts := record(conversation, height).posts):
                    continue  # it has just been forgotten
                # Not even a cursor may tell that a hidden post matches.
                if wanted(conversation, thread)(raw := posts[position]) and (post := view.show(raw)):
                    if page.full:
                        return Page(page.items, str(row))
                    page.add({"address": where, **post}, len(raw))
        return Page(page.items)

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            if not self._path.exists():
                self.discard()  # a log that outlived its file
                os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
            self._connection = db = sqlite3.connect(self._path, check_same_thread=False)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                db.executescript(_SCHEMA)
            elif version != _VERSION:
                raise Mismatch
        return self._connection

    def _survey(self, db: sqlite3.Connection) -> Iterator[tuple[int, bytes, str, int, bytes, int]]:
        """For each conversation that is behind: its next record's clock, and where it stands."""
        indexed = {row[0]: row[1:] for row in db.execute("SELECT hash, records, head FROM conversations")}
        for address, summary in self._history.model.summaries():
            height, head = indexed.pop(summary.conversation, (0, NO_HASH))
            if height < (forgotten := self._history.model.forgotten(summary.conversation)):
                height = forgotten
                head = self._history.record(summary.conversation, height - 1).record.hash()
            if height < summary.records:
                clock = self._clock(summary.conversation, height)
                yield clock, summary.conversation, address, height, head, summary.records
            elif head != summary.head:
                raise Mismatch
        if indexed:
            raise Mismatch

    def _clock(self, conversation: bytes, height: int) -> int:
        posts = self._history.record(conversation, height).posts
        return packed_post(posts[0]).sent_at if posts else 0

    def _index_next(self, db: sqlite3.Connection) -> int:
        _, conversation, address, height, head, end = heapq.heappop(self._behind)
        signed = self._history.record(conversation, height)
        if signed.record.previous != head:
            raise Mismatch
        head, scope = signed.record.hash(), _scope(conversation)
        db.execute(
            "INSERT INTO conversations VALUES (NULL, ?, ?, ?, ?) ON CONFLICT (hash) "
            "DO UPDATE SET records = excluded.records, head = excluded.head",
            (conversation, address, height + 1, head),
        )
        [(number,)] = db.execute("SELECT id FROM conversations WHERE hash = ?", (conversation,))
        for position, raw in enumerate(signed.posts):
            if content := POST.decode(raw).content:
                text = " ".join(_words(part.get("text", part.get("value", part))) for part in content)
                row = db.execute("INSERT INTO posts VALUES (NULL, ?, ?, ?)", (number, height, position))
                db.execute(
                    "INSERT INTO words (rowid, text, scope) VALUES (?, ?, ?)",
                    (row.lastrowid, fold(text), scope),
                )
        if height + 1 < end:
            clock = self._clock(conversation, height + 1)
            heapq.heappush(self._behind, (clock, conversation, address, height + 1, head, end))
        return sum(map(len, signed.posts))


def _scope(conversation: bytes) -> str:
    return "c" + conversation[:16].hex()
