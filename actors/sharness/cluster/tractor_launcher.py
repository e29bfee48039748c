"""The Launcher that has tractor spawn each process. Restarts stay with this package's supervisor.

tractor cancels every sibling of a child that fails, so each Job gets a tractor nursery of its own.
"""

import hmac
import inspect
import logging
import os
import signal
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
    shield, done = trio.CancelScope(shield=True), trio.Event()

    async def root(*, task_status: trio.TaskStatus[None]) -> None:
        # Apart from the caller, whose errors it would print as crashes, and whose cancellation would cut
        # its links to children that are still stopping.
        with shield:
            async with tractor.open_root_actor(loglevel="critical", **where):
                task_status.started()
                await done.wait()

    async with trio.open_nursery() as nursery:
        try:
            await nursery.start(root)
            yield _spawn
        finally:
            done.set()
            shield.deadline = trio.current_time() + limits.STOP_TIMEOUT


async def _spawn(job: Job, report: Callable[[Report], None]) -> None:
    """Cancelling tractor kills its process. So it is shielded, and first the process is asked to stop."""
    process = _Process()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(process.run, job, report)
        try:
            await trio.sleep_forever()
        finally:
            process.stop()


class _Process:
    def __init__(self) -> None:
        self._shield = trio.CancelScope(shield=True)
        self._pid: int | None = None
        self._stopping = False
        self._why: str | None = None

    def stop(self) -> None:
        self._stopping = True
        self._shield.deadline = trio.current_time() + limits.STOP_TIMEOUT
        if self._pid is not None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGTERM)

    async def run(self, job: Job, report: Callable[[Report], None]) -> None:
        try:
            with self._shield:
                async with tractor.open_nursery() as actors:
                    portal = await actors.start_actor(
                        job.actors[0].replace(":", "-"), enable_modules=[__name__]
                    )
                    if not self._stopping:
                        await self._listen(portal, job, report)
                    await portal.cancel_actor()
        except Exception as error:
            self._why = self._why or f"tractor could not start a process: {root_cause(error)}"
        if not self._stopping:
            raise ClusterError(self._why)

    async def _listen(self, portal: tractor.Portal, job: Job, report: Callable[[Report], None]) -> None:
        """Pass Reports on until the Job has ended."""
        opened = portal.open_context(
            _child, job=msgspec.json.encode(job).decode(), secret=os.environ[_SECRET]
        )
        async with opened as (context, pid), context.open_stream() as stream, trio.open_nursery() as tasks:
            tasks.start_soon(_watch, pid)
            self._pid, self._why = pid, f"process {pid} ended"
            try:
                if self._stopping:
                    self.stop()
                async for line in stream:
                    message = msgspec.json.decode(line, type=Report | str)
                    if isinstance(message, str):
                        self._why = message
                    else:
                        report(message)
            finally:
                self._pid = None
            tasks.cancel_scope.cancel()


async def _watch(pid: int) -> None:
    """tractor may not notice a child that was killed. Collecting it is still left to tractor."""
    with suppress(ChildProcessError):
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            await trio.sleep(_POLL)
    raise ClusterError(f"process {pid} ended")


async def _child(ctx: tractor.Context, job: str, secret: str) -> None:
    if not hmac.compare_digest(secret, os.environ[_SECRET]):
        raise PermissionError("only the supervisor may start a Job")
    os.setsid()  # Ctrl-C goes to the supervisor alone, which then stops each child
    log_to_stderr()
    threading.Thread(target=_stop_with_parent, args=[os.getppid()], daemon=True).start()
    reports, unsent = trio.open_memory_channel[Report | str](limits.WAITING_REQUESTS)

    async def run() -> None:
        with reports:
            try:
                async with trio.open_nursery() as actors:
                    actors.start_soon(host, msgspec.json.decode(job, type=Job), reports.send_nowait)
                    await anext(signals)
                    logging.getLogger("sharness").info("stopping on a signal", extra={"event": "stopping"})
                    actors.cancel_scope.cancel()
            except Exception as error:
                reports.send_nowait(str(root_cause(error)) or repr(error))

    with trio.open_signal_receiver(signal.SIGTERM) as signals:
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
