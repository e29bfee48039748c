"""Spreading seeds over processes. Results come in seed order, so the number of processes changes nothing."""

import multiprocessing
import signal
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeVar

T = TypeVar("T")


class JobDied(Exception):
    """A process that was exploring seeds ended without a result."""


def spread(function: Callable[[int], T], seeds: range, jobs: int) -> Generator[T, None, None]:
    jobs = len(seeds[:jobs])
    if jobs == 1:
        yield from map(function, seeds)
        return
    # Forked, because a Scenario is made of closures, which cannot be sent to a new interpreter.
    context = multiprocessing.get_context("fork")
    readers, processes = [], []
    try:
        for job in range(jobs):
            reader, writer = context.Pipe(duplex=False)
            readers.append(reader)
            process = context.Process(
                target=_job, args=(function, seeds[job::jobs], writer, readers), daemon=True
            )
            with writer:
                process.start()
            processes.append(process)
        for place, seed in enumerate(seeds):
            try:
                yield readers[place % jobs].recv()
            except (EOFError, OSError):
                raise JobDied(f"the process that ran seed {seed} died. Try that seed alone") from None
    finally:
        for process in processes:
            process.kill()
            process.join()
        for reader in readers:
            reader.close()


def _job(
    function: Callable[[int], object], seeds: range, writer: Connection, readers: Sequence[Connection]
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for reader in readers:  # so that the pipe breaks, and this process ends, if its parent is killed
        reader.close()
    with suppress(BrokenPipeError):
        for seed in seeds:
            writer.send(function(seed))
