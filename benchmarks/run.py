"""Measure sharness and its peers, and say which targets hold: python -m benchmarks.run"""

import asyncio
import os
import platform
import sqlite3
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, get_args

import cyclopts
import psutil

from sharness.cli.output import print_table

from . import catching_up, crowd, distance, footprint, growth, large_files, recovering, results, sending
from .load import QUICK, Figures, Scale
from .processes import ROOT
from .targets import COLUMNS, rows

Part = Literal[
    "latency",
    "throughput",
    "recording",
    "fairness",
    "round-trips",
    "far-throughput",
    "far-group",
    "crowd",
    "crowd-first",
    "catch-up",
    "catch-up-unbatched",
    "posts",
    "conversations",
    "recovery",
    "files",
    "router",
    "footprint",
]
_PARTS: dict[str, Callable[[Scale], Coroutine[None, None, Figures]]] = {
    "latency": sending.latency,
    "throughput": sending.throughput,
    "recording": sending.recording,
    "fairness": sending.fairness,
    "round-trips": distance.round_trips,
    "far-throughput": distance.throughput,
    "far-group": distance.group,
    "crowd": partial(crowd.crowd, first=False),
    "crowd-first": partial(crowd.crowd, first=True),
    "catch-up": partial(catching_up.catch_up, 256),
    "catch-up-unbatched": partial(catching_up.catch_up, 1),
    "posts": growth.posts,
    "conversations": growth.conversations,
    "recovery": recovering.recover,
    "files": large_files.large_file,
    "router": footprint.router,
    "footprint": footprint.footprint,
}
_PART_SECONDS = 600


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()


def _conditions() -> Figures:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    model = models[0].partition(": ")[2] if models else platform.machine()
    disks = [each for each in psutil.disk_partitions(all=True) if ROOT.is_relative_to(each.mountpoint)]
    disk = max(disks, key=lambda each: len(each.mountpoint))
    edited = _git("status", "--porcelain", "protocol", "actors")
    return {
        "machine": f"{os.cpu_count()} cores of {model}"
        f", {psutil.virtual_memory().total / 2**30:.0f} GiB, {disk.fstype}",
        "software": f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}",
        "commit": _git("rev-parse", "--short", "HEAD") + (" with edits" if edited else ""),
        "load_average": os.getloadavg()[0],
    }


def main(
    *,
    only: Annotated[tuple[Part, ...], cyclopts.Parameter(consume_multiple=True, negative=())] = (),
    quick: Annotated[bool, cyclopts.Parameter(negative=())] = False,
    out: Path | None = None,
) -> None:
    """Measure sharness and its peers, and say which targets hold.

    The exit status is 1 if a part could not be measured. A missed target is a result.

    Parameters
    ----------
    only
        Measure these parts, and keep the earlier results of the others.
    quick
        Use small sizes, to check that everything runs. No target is judged.
    out
        Default: benchmarks/results.json, or runs/quick.json with --quick.
    """
    out = out or (ROOT / "runs/quick.json" if quick else results.FULL)
    measured, failed = results.read(out), []
    for part in only or get_args(Part):
        print(f"Measuring {part}", file=sys.stderr)
        conditions, start = _conditions(), time.perf_counter()
        try:
            figures = asyncio.run(asyncio.wait_for(_PARTS[part](QUICK if quick else Scale()), _PART_SECONDS))
        except Exception:
            traceback.print_exc()
            failed.append(part)
            measured.pop(part, None)  # or old figures would pass for this run's
        else:
            took = time.perf_counter() - start
            measured[part] = {**figures, "conditions": {**conditions, "quick": quick, "seconds": took}}
            print(f"  took {took:.0f} s", file=sys.stderr)
        results.write(out, measured)
    print_table(COLUMNS, rows(results.read(out)))
    print(f"\nThe figures are in {out}.")
    if failed:
        sys.exit(f"Could not measure: {', '.join(failed)}")


if __name__ == "__main__":
    cyclopts.run(main)
