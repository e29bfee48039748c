"""Child processes that end with their block, and what the kernel knows of them."""

import asyncio
import os
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

ROOT = Path(__file__).resolve().parent.parent
RUNS = ROOT / "runs"
BIN = Path(sys.executable).parent
_STOP_SECONDS = 15


@contextmanager
def scratch() -> Iterator[Path]:
    """Under the checkout, because /tmp is often in memory, where an fsync costs nothing."""
    RUNS.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=RUNS, prefix="bench-") as folder:
        yield Path(folder)


@asynccontextmanager
async def child(*command: object, cwd: Path = ROOT, log: Path | None = None) -> AsyncIterator[Process]:
    """With a `log`, all output goes there. Without, standard output is a pipe and errors are shown."""
    with open(log or os.devnull, "ab") as file:
        process = await asyncio.create_subprocess_exec(
            *map(str, command),
            cwd=cwd,
            stdin=PIPE,
            stdout=file if log else PIPE,
            stderr=file if log else None,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
            try:
                await asyncio.wait_for(process.wait(), _STOP_SECONDS)
            except TimeoutError:
                process.kill()
                await process.wait()


async def expect(process: Process, start: str) -> str:
    """The rest of the next line that holds `start`."""
    assert process.stdout
    async for line in process.stdout:
        if start.encode() in line:
            return line.decode().partition(start)[2].strip()
    raise RuntimeError(f"process {process.pid} ended before it printed {start!r}")


async def output(*command: object, cwd: Path = ROOT) -> str:
    """What a command prints. It must succeed."""
    async with child(*command, cwd=cwd) as process:
        printed, _ = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command[0]} {command[1]} exited with status {process.returncode}")
    return printed.decode().strip()


def resident_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 2**20


def cpu_seconds(pid: int) -> float:
    """Of a process and all below it, from Linux's CPU clocks: /proc counts only in steps of 10 ms."""
    family = [pid, *(each.pid for each in psutil.Process(pid).children(recursive=True))]
    return sum(time.clock_gettime(~each << 3 | 2) for each in family)
