"""History and search inside a running endpoint, without getting in its way.

Indexing runs in a thread, in slices, and only while the store is quiet or a search is waiting. So a
busy endpoint spends nothing on it, and a search still sees every post certified before it began.
"""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import trio

from sharness_protocol.core import limits
from sharness_protocol.endpoint.store import tables

from ..runtime.ports import DiskError
from .agent_view import AgentView
from .reader import History, Page
from .search import SearchIndex

T = TypeVar("T")
Role = Literal["runtime", "owner"]

_VIEWS: dict[Role, type[History]] = {"runtime": AgentView, "owner": History}


class Archive:
    def __init__(self, store: Path, search_index: Path, name: str) -> None:
        self._store, self._search_index, self._name = store, search_index, name
        self._opened = ExitStack()
        self._one_thread = trio.CapacityLimiter(1)

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def history(self) -> History:
        return self._opened.enter_context(History(self._store, self._name))

    @cached_property
    def _index(self) -> SearchIndex:
        own_connection = self._opened.enter_context(History(self._store, self._name))
        return self._opened.enter_context(closing(SearchIndex(own_connection, self._search_index)))

    async def waiting(self) -> tuple[int, int]:
        """How many deliveries are unacknowledged, and how many the firewall holds."""
        return await self.beside(lambda h: (h.count(tables.INBOX.prefix), h.count(tables.HELD.prefix)))

    async def recent(self, query: str, limit: int, role: Role = "owner") -> list[dict[str, Any]]:
        return await self.beside(lambda history: history.recent(query, limit).items, role)

    async def read(self, page: Callable[[History], Page], role: Role) -> Page:
        """A page that costs an owner little. The agent's view must first go through all that is held."""
        return page(self.history) if role == "owner" else await self.beside(page, role)

    async def beside(self, read: Callable[[History], T], role: Role = "owner") -> T:
        """Read in a thread, on a connection of its own: for work that grows with the store."""

        def work() -> T:
            with _VIEWS[role](self._store, self._name) as history:
                return read(history)

        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def search(
        self, query: str, address: str, cursor: str, limit: int, thread: str = "", role: Role = "owner"
    ) -> tuple[Page, bool]:
        """A page of results, and whether the index had caught up."""

        def find(index: SearchIndex) -> Page:
            with _VIEWS[role](self._store, self._name) as view:
                return index.search(query, address, cursor, limit, thread, view)

        with trio.move_on_after(limits.TOOL_WAIT) as waiting:
            await self._catch_up()
        page = await self._in_thread(find)
        return page, self._index.caught_up and not waiting.cancelled_caught  # a search may begin a rebuild

    async def discard_index(self) -> None:
        """It is built again as it is needed, from what the store then holds."""
        await self._in_thread(SearchIndex.discard)

    async def keep_indexed(self) -> None:
        seen: int | None = None
        indexed: int | None = None
        while True:
            await trio.sleep(limits.INDEX_QUIET)
            try:
                before, seen = seen, self.history.revision()
                if indexed != seen == before:
                    indexed = seen
                    await self._catch_up(only_at=seen)
            except DiskError as error:
                logging.getLogger("sharness").warning("history is not being indexed: %s", error)

    async def _catch_up(self, only_at: int | None = None) -> None:
        """Index what is stored now, or stop as soon as the store leaves the revision `only_at`."""
        for _ in range(2):  # the first pass may be finishing one that began before the latest posts
            while not await self._in_thread(SearchIndex.advance):
                if only_at not in (None, self.history.revision()):
                    return

    async def _in_thread(self, work: Callable[[SearchIndex], T]) -> T:
        return await trio.to_thread.run_sync(self._repairing, work, self._index, limiter=self._one_thread)

    def _repairing(self, work: Callable[[SearchIndex], T], index: SearchIndex) -> T:
        try:
            try:
                return work(index)
            except sqlite3.DatabaseError:
                index.discard()
                index.advance()
                return work(index)
        except (sqlite3.DatabaseError, OSError, DiskError) as error:
            index.close()  # its place in memory is ahead of the slice that was rolled back
            raise DiskError(f"cannot update {self._search_index}: {error}") from None
