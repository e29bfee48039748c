"""Which rows of a damaged store go into the one that replaces it."""

from collections.abc import Collection, Iterator

from ...core import limits
from . import tables as t
from .read_model import Reader


def salvage(sound: Reader, damaged: Collection[bytes] | None) -> Iterator[tuple[bytes, bytes]]:
    """`damaged` has the keys of the rows that were lost, or is None if some may be missing unnamed."""
    start = b""
    while rows := sound.scan(start, b"\xff", max_bytes=limits.RECORD_BYTES):
        yield from rows.items()
        start = max(rows) + b"\0"
    yield t.LOST.key(), t.LOST.encode("repaired")
