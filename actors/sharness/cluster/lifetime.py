"""What a long-running process needs: a folder to itself, and a clean way to stop."""

import gc
import logging
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import trio

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..state import files
from ..terminal import log_to_stderr

_LOCK_POLL = 0.05


@asynccontextmanager
async def exclusive(folder: Path) -> AsyncIterator[None]:
    """Hold `folder` for the block. It waits a moment, since the last holder may be on its way out."""
    files.make_folder(folder)
    deadline = trio.current_time() + limits.LOCK_WAIT
    while True:
        with files.try_lock(folder) as held:
            if held:
                yield
                return
        if trio.current_time() > deadline:
            raise ClusterError(
                f"another sharness is already running in {folder}: stop it, or use another --dir"
            )
        await trio.sleep(_LOCK_POLL)


@contextmanager
def ungrouped() -> Iterator[None]:
    """Raise a lone exception as itself, however many nurseries it passed through."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and (
            len(error.exceptions) == 1 or error.split(ClusterError)[1] is None
        ):
            error = error.exceptions[0]
        raise error from error.__cause__


def run_until_signalled(main: Callable[[], Awaitable[object]]) -> bool:
    """Run `main` as this process's whole job. True if a signal to stop cancelled it."""
    log_to_stderr()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # the usual soft limit is far below the links that an actor may hold
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * limits.LINKS)), hard))
    gc.freeze()  # the modules loaded so far never become garbage, so the collector need not walk them
    # A conversation that leaves memory is a cycle, which only a full collection frees. At the usual
    # threshold, hundreds of them would wait for one.
    gc.set_threshold(*gc.get_threshold()[:2], 1)
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        stops.append(signal.SIGHUP)
    signalled = False

    async def run() -> None:
        async def watch() -> None:
            nonlocal signalled
            await anext(signals)
            logging.getLogger("sharness").info("stopping on a signal", extra={"event": "stopping"})
            signalled = True
            nursery.cancel_scope.cancel()

        with trio.open_signal_receiver(*stops) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                await main()
                nursery.cancel_scope.cancel()

    with ungrouped():
        trio.run(run)
    return signalled
