"""The log: what an agent sent and was sent, what its firewall did, and what its owner was told.

It only reads files, so it works beside a running endpoint or without one.
"""

import heapq
import re
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from sharness_protocol.communication.content import timestamp
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import ordinal
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Summary

from ..history.reader import History, show_post
from .told_notices import read_told

Entry = dict[str, Any]
"""Has `at` and `kind`: `sent`, `received`, `firewall` or `notice`."""

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)")


def parse_since(text: str) -> str:
    """A span back from now, or a date in local time unless it gives a zone, spelt like a `sent_at`."""
    text = text.strip()
    try:
        if span := _SPAN.fullmatch(text.lower().removesuffix("ago").strip()):
            seconds = time.time() - float(span[1]) * _UNITS[span[2][0]]
        else:
            seconds = datetime.fromisoformat(text).timestamp() if text else 0
        return timestamp(max(0, round(1000 * seconds)))
    except (ValueError, OverflowError):
        why = (
            f"{text[:60]!a} is not a time: write a span such as 30m, 12h or 1d, or a date such as 2030-01-31"
        )
        raise Failure("invalid_request", why) from None


def parse_before(text: str) -> str:
    """As `parse_since`, for erasing, where a misread span cannot be taken back."""
    if re.search(r"\d *m\b", text.lower()):
        raise Failure("invalid_request", f"{text[:60]!a} could be minutes or months: write as in 2min or 60d")
    return parse_since(text)


class ActivityLog:
    """`latest` reads up to where the store stood when this was made, and `news` goes on from there."""

    def __init__(self, history: History, told_file: Path, name: str) -> None:
        self._history, self._told_file, self._me = history, told_file, f"agent:{name}"
        self._revision = history.revision()
        self._summaries = dict(history.model.summaries())
        self._decided, self._notices = self._last_decision(), read_told(told_file).past

    def latest(self, since: str, limit: int) -> tuple[list[Entry], bool]:
        """The last entries from `since` on, oldest first, and whether that is all of them."""
        others = [*self._decisions(0, self._decided), *map(_notice, self._notices)]
        sources = [self._posts_since(*each, since) for each in self._summaries.items()]
        recent = takewhile(lambda entry: entry["at"] >= since, sorted(others, key=_time)[::-1])
        found = list(islice(heapq.merge(recent, *sources, key=_time, reverse=True), limit + 1))
        oldest_first = found[:limit][::-1]  # entries of one millisecond stay in this order
        return sorted(oldest_first, key=_time), len(found) <= limit

    def news(self) -> Iterator[Entry]:
        sources: list[Iterator[Entry]] = []
        if (revision := self._history.revision()) != self._revision:
            decided = self._last_decision()  # first, so that no decision comes before its post
            before, self._summaries = self._summaries, dict(self._history.model.summaries())
            for address, summary in self._summaries.items():
                sources.append(
                    self._posts_from(address, summary, before[address].records if address in before else 0)
                )
            sources.append(self._decisions(self._decided, decided))
            self._revision, self._decided = revision, decided
        told, self._notices = set(self._notices), read_told(self._told_file).past
        sources.append(_notice(each) for each in self._notices if each not in told)
        return heapq.merge(*sources, key=_time)

    def _posts_since(self, address: str, summary: Summary, since: str) -> Iterator[Entry]:
        """Newest first. A peer dates its posts as it likes, so one old date does not end the search."""
        old = 0
        for _, raw in self._history.backwards(summary):
            if entry := self._post(address, raw):
                if entry["at"] >= since:
                    old = 0
                    yield entry
                elif entry["kind"] == "sent" or (old := old + 1) >= limits.LOG_OLD_POSTS:
                    return

    def _posts_from(self, address: str, summary: Summary, height: int) -> Iterator[Entry]:
        return filter(
            None, (self._post(address, raw) for _, raw in self._history.forwards(summary, (height, 0)))
        )

    def _post(self, address: str, raw: bytes) -> Entry | None:
        if (post := show_post(raw, events=True)) is None:
            return None
        kind = "sent" if post["sender"] == self._me else "received"
        return {"at": post.pop("sent_at"), "kind": kind, "address": address, **post}

    def _last_decision(self) -> int:
        return t.LAST_DECISION.get(self._history.read([t.LAST_DECISION.key()])) or 0

    def _decisions(self, after: int, last: int) -> Iterator[Entry]:
        start, end = (t.DECISIONS.key(ordinal(number + 1)) for number in (after, last))
        for decision in t.DECISIONS.all(self._history.scan(start, end)).values():
            yield {"at": decision.at, "kind": "firewall", **asdict(decision)}


def _notice(told: tuple[int, str, str]) -> Entry:
    return {"at": timestamp(told[0]), "kind": "notice", "subject": told[1], "text": told[2]}


def _time(entry: Entry) -> str:
    return str(entry["at"])
