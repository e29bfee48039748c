"""`notices.json`: what an owner has been told, so that the log shows it and a restart does not repeat it."""

from pathlib import Path

from ..errors import ClusterError
from ..state import files
from .owner_notices import Notice


class ToldNotices(files.Versioned, frozen=True, kw_only=True):
    told: list[Notice] = []  # noqa: RUF012 (msgspec copies it)
    """Those that still stand, without their excerpts."""
    pushed: dict[str, list[str]] = {}  # noqa: RUF012
    """By a hash of a URL, and a subject: the `ids` that the URL has been sent."""
    past: list[tuple[int, str, str]] = []  # noqa: RUF012
    """The latest notices: when in milliseconds, the subject and the text."""
    news: dict[str, tuple[str, float]] = {}  # noqa: RUF012
    """By subject: the id of the latest news, and when it was first told."""


def read_told(path: Path) -> ToldNotices:
    """Without a readable one, the worst that follows is a notice told twice."""
    try:
        return files.load(path, ToldNotices)
    except ClusterError:
        return ToldNotices()
