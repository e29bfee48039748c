"""A notice says that something needs the owner. There is one for each subject, however much is behind it."""

import hashlib
import math
import re
from collections.abc import Iterable

from msgspec import Struct

from sharness_protocol.core import limits

_PASSING = ("router", "registry", "endpoint", "recovery")
"""Problems that any start, restart or change of key has for a moment."""


class Notice(Struct, frozen=True):
    kind: str
    """`approval`, `held`, `contract`, `stuck`, `failed`, `repair`, `problem`, or mere `news`."""
    subject: str
    """The kind again, or what a problem or the news is about."""
    text: str
    """It quotes no post."""
    ids: list[str]
    """Name the newest things behind it. One that was not there before is news."""
    count: int = 1
    addresses: list[str] = []
    command: str = "sharness status"
    excerpt: str = ""
    """The start of the newest post behind it, if the policy asks for that."""

    def line(self, name: str) -> str:
        return f"{self.text}. See `{self.command} --as {name}`."

    def is_news(self, told: Iterable[str]) -> bool:
        return not set(self.ids) <= set(told)


def problem(subject: str, text: str) -> Notice:
    # A figure that drifts, such as a clock's error, does not make it another problem.
    same = hashlib.sha256(re.sub(r"\b\d+\b", "", text).encode(errors="replace")).hexdigest()[:16]
    said = f"{subject.replace('_', ' ').capitalize()}: {text.removesuffix('.')}"
    return Notice("problem", subject, said, [subject if subject in _PASSING else same])


class _Pause(Struct):
    until: float = -math.inf
    length: float = 0


class Pacer:
    """Decides when a notice is told. The first comes at once, and in a flood each pause is twice the last."""

    def __init__(self, told: Iterable[Notice] = ()) -> None:
        self.told = {notice.subject: notice for notice in told}
        """As last told, for each subject that still needs the owner."""
        self.next_at = math.inf
        """When a notice that is being kept back will be due."""
        self._pauses: dict[str, _Pause] = {}
        self._since: dict[str, float] = {}

    def due(self, notices: list[Notice], now: float) -> list[Notice]:
        """Which of all the present `notices` to tell now."""
        self._since = {notice.subject: self._since.get(notice.subject, now) for notice in notices}
        self.told = {subject: told for subject, told in self.told.items() if subject in self._since}
        self.next_at, due = math.inf, []
        for notice in notices:
            told = self.told.get(notice.subject)
            if told and not notice.is_news(told.ids):
                continue
            pause = self._pauses.setdefault(notice.subject, _Pause())
            grace = limits.NOTICE_GRACE if notice.subject in _PASSING else 0
            # An owner who has dealt with the last one hears of the next one soon.
            rested = pause.until if told else pause.until - pause.length + limits.NOTICE_PAUSE
            if now < (at := max(rested, self._since[notice.subject] + grace)):
                self.next_at = min(self.next_at, at)
                continue
            flooding = told and now < pause.until + pause.length
            pause.length = min(2 * pause.length, limits.NOTICE_PAUSE_MAX) if flooding else limits.NOTICE_PAUSE
            pause.until = now + pause.length
            self.told[notice.subject] = notice
            due.append(notice)
        return due
