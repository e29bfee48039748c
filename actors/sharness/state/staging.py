"""Replacing a store or a folder: a place to build the new one, and a place to keep the old one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from sharness_protocol.core import limits

from ..errors import ClusterError
from . import files
from .folders import ActorFolder


@contextmanager
def workspace(path: Path) -> Iterator[Path]:
    """An empty, private folder for the block. What a killed command left in it is cleared first."""
    files.make_folder(path)
    with files.try_lock(path) as held:
        if not held:
            raise ClusterError(f"another sharness command is at work in {path}: wait for it to end")
        try:
            files.make_folder(inner := path / "work")
            shutil.rmtree(inner)
            inner.mkdir(0o700)
            yield inner
        finally:
            shutil.rmtree(path)


def new_shelf(folder: ActorFolder, why: str) -> Path:
    """A new folder for things that are set aside. The oldest make room for it."""
    shelves = sorted(folder.set_aside.glob("*Z-*"))
    files.make_folder(shelf := folder.set_aside / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{why}")
    for old in shelves[: max(0, len(shelves) + 1 - limits.SET_ASIDE_COPIES)]:
        shutil.rmtree(old)
    return shelf
