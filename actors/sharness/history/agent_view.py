"""History as the agent may read it: its own posts, and those of its peers that the gates let through."""

import heapq
from itertools import islice
from pathlib import Path
from typing import Any

from sharness_protocol.communication.records import POST
from sharness_protocol.core import limits
from sharness_protocol.endpoint.store.rows import Summary

from .reader import History, Page, matches, show_post


class AgentView(History):
    """It reads the store as of one moment, so that no post is seen without the hold that came with it."""

    def __init__(self, store: Path, name: str) -> None:
        super().__init__(store, name)
        self._kept: set[str] | None = None
        with self._explained():
            self._db.execute("BEGIN")

    def show(self, raw: bytes, events: bool = False) -> dict[str, Any] | None:
        """The gates read peers' answers only within a result, so no part of an operation is shown here."""
        if (shown := show_post(raw)) is None or (post := POST.decode(raw)).author == self._name:
            return shown
        if self._kept is None:
            self._kept = self.model.kept_from_agent()
        id = shown["post_id"]
        return None if post.has_control or id in self._kept or self.model.dropped(id) else shown

    def describe(self, address: str, summary: Summary) -> dict[str, Any] | None:
        """Without the counts and the head, which tell of every post."""
        for _, raw in islice(self.backwards(summary), limits.HISTORY_SCAN_ROWS):
            if post := self.show(raw):
                members = [f"agent:{name}" for name in summary.members]
                return {"address": address, "members": members, "last_sent_at": post["sent_at"]}
        return None

    def recent(self, query: str = "", limit: int = limits.HISTORY_PAGE) -> Page:
        found = (
            (shown, summary)
            for address, summary in self.model.summaries()
            if matches(query, summary) and (shown := self.describe(address, summary))
        )
        newest = heapq.nlargest(min(limit, limits.HISTORY_PAGE), found, lambda each: each[0]["last_sent_at"])
        return Page([shown | {"last": self._preview(summary)} for shown, summary in newest])
