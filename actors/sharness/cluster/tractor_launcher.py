"""The Launcher that has tractor spawn each process. Restarts stay with this package's supervisor.

tractor cancels every sibling of a child that fails, so each Job gets a tractor nursery of its own.
"""

import hmac
import inspect
import os
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import msgspec
import tractor
import trio

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..runtime.supervisor import root_cause
from ..terminal import log_to_stderr
from .hosting import Job, Launcher, Report, host

_POLL = 0.1
# tractor's loopback ports admit any local user. Children inherit this variable, and want it of a caller.
_SECRET = "SHARNESS_TRACTOR_SECRET"


@asynccontextmanager
async def open_tractor() -> AsyncIterator[Launcher]:
    os.environ[_SECRET] = os.urandom(32).hex()
    # At its fixed default address, tractor would join whatever other tree is running on this machine.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    renamed = "registry_addrs" in inspect.signature(tractor.open_root_actor).parameters
    where = {"registry_addrs": [address]} if renamed else {"arbiter_addr": address}
    failure = None
    async with tractor.open_root_actor(loglevel="critical", **where):
        try:
            yield _spawn
        except Exception as error:  # carried past tractor, which would print it as a crash
            failure = error
    if failure:
        raise failure


async def _spawn(job: Job, report: Callable[[Report], None]) -> None:
    why = None
    try:
        async with tractor.open_nursery() as actors:
            portal = await actors.start_actor(job.actors[0].replace(":", "-"), enable_modules=[__name__])
            opened = portal.open_context(
                _child, job=msgspec.json.encode(job).decode(), secret=os.environ[_SECRET]
            )
            async with (
                opened as (context, pid),
                context.open_stream() as stream,
                trio.open_nursery() as tasks,
            ):
                tasks.start_soon(_watch, pid)
                try:
                    async for line in stream:
                        message = msgspec.json.decode(line, type=Report | str)
                        if isinstance(message, str):
                            why = message
                            break
                        report(message)
                finally:
                    why = why or f"process {pid} ended"
                raise ClusterError(why)
    except Exception as error:
        raise ClusterError(why or f"tractor could not start a process: {root_cause(error)}") from None


async def _watch(pid: int) -> None:
    """tractor may not notice a child that was killed. Collecting it is still left to tractor."""
    with suppress(ChildProcessError):
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            await trio.sleep(_POLL)
    raise ClusterError(f"process {pid} ended")


async def _child(ctx: tractor.Context, job: str, secret: str) -> None:
    if not hmac.compare_digest(secret, os.environ[_SECRET]):
        raise PermissionError("only the supervisor may start a Job")
    log_to_stderr()
    threading.Thread(target=_stop_with_parent, args=[os.getppid()], daemon=True).start()
    reports, unsent = trio.open_memory_channel[Report | str](limits.WAITING_REQUESTS)

    async def run() -> None:
        try:
            await host(msgspec.json.decode(job, type=Job), reports.send_nowait)
        except Exception as error:
            reports.send_nowait(str(root_cause(error)) or repr(error))

    await ctx.started(os.getpid())
    async with ctx.open_stream() as stream, trio.open_nursery() as tasks:
        tasks.start_soon(run)
        async for message in unsent:
            await stream.send(msgspec.json.encode(message).decode())


def _stop_with_parent(parent: int) -> None:
    # A thread, since tractor can keep the process alive after it has cancelled the Job.
    while os.getppid() == parent:
        time.sleep(_POLL)
    os._exit(1)


tractor.context(_child)
