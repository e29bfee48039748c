"""The Registry's bulletin: one list, which only grows, of the things that every endpoint must hear of.

An entry is appended by claiming the next number, so Registries that share a database agree on the list.
"""

from collections.abc import Callable
from functools import partial

from ..core import limits
from ..core.encoding import digest, encode, ordinal
from ..core.io import Io, Then
from ..core.node import Rows
from .registry_wire import ENTRY, Entry, Follow, Lost, News
from .successions import Lines, Succession

PREFIX = b"news/"


class Bulletin:
    def __init__(self, io: Io, on_grown: Then) -> None:
        self._io, self._on_grown = io, on_grown
        self.lines = Lines()
        self._entries: list[Entry] = []
        self._marks = [b""]  # each is a hash of all the entries before it
        self._losses: set[bytes] = set()

    def has(self, entry: Entry) -> bool:
        return entry.signature in self._losses if isinstance(entry, Lost) else entry in self.lines[entry.name]

    def refresh(self, then: Then) -> None:
        """Go on once it has read what is stored."""
        start = PREFIX + ordinal(len(self._entries))
        self._io.scan(PREFIX, partial(self._take_in, then), start=start)

    def append(self, next_entry: Callable[[], Entry | None]) -> None:
        """`next_entry` is asked again whenever the list has grown, until it has nothing more to add."""
        if entry := next_entry():
            again = partial(self.refresh, partial(self.append, next_entry))
            self._io.claim(PREFIX + ordinal(len(self._entries)), encode(entry), partial(self._take_in, again))

    def page(self, follow: Follow) -> News:
        """An endpoint that has read another list, as it has if the Registry was restored, starts again."""
        known = follow.count < len(self._marks) and self._marks[follow.count] == follow.mark
        start = follow.count if known else 0
        entries = tuple(self._entries[start : start + limits.NEWS_PAGE])
        return News(follow.id, start, entries, self._marks[start + len(entries)], len(self._entries))

    def _take_in(self, then: Then, rows: Rows) -> None:
        before = len(self._entries)
        while row := rows.get(PREFIX + ordinal(len(self._entries))):
            self._entries.append(entry := ENTRY.decode(row))
            self._marks.append(digest("bulletin", self._marks[-1] + row))
            if isinstance(entry, Succession):
                self.lines.add(entry)
            else:
                self._losses.add(entry.signature)
        if len(self._entries) > before:
            self._on_grown()
        then()
