"""Running some of a folder's actors in this process, each under a supervisor of its own.

A Launcher gets `host` run somewhere and passes its Reports on. `host` is itself the Launcher for
this process, and `processes.spawn` is the one for a child process.
"""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import trio
from msgspec import Struct

from sharness_protocol.core import limits

from ..monitoring.monitor import Monitor, Probe
from ..runtime.supervisor import Supervised
from ..state import files
from ..state.folders import ActorFolder, ServiceSettings, StateFolder
from ..state.manifest import State
from .listening import Listener
from .service_runners import run_registry, run_router


class Job(Struct, frozen=True):
    """What one process is to run. It holds no secret."""

    actors: list[str]
    """`registry`, `router` or `agent:NAME`."""
    dir: str
    registry_key: str
    max_restarts: int
    await_network: bool
    """Whether an endpoint's first life is ready only once it is registered and connected."""
    resumed: bool = False
    """Whether these actors have run before, so that one that cannot start is retried alone."""
    record: bool = False


class Report(Struct, frozen=True):
    """An actor's state has changed. `restarts` counts within this process."""

    actor: str
    state: State
    pid: int
    restarts: int
    error: str


Launcher = Callable[[Job, Callable[[Report], None]], Awaitable[None]]
"""Runs the Job until cancelled, and leaves nothing behind. Raises if its process cannot start, or dies."""


async def host(job: Job, report: Callable[[Report], None], monitor: Monitor | None = None) -> None:
    monitor = monitor or Monitor()
    monitor.record |= job.record
    probes = {actor: monitor.probe(actor) for actor in job.actors}

    def changed(child: Supervised) -> None:
        probes[child.name].changed(child)
        report(Report(child.name, child.state, os.getpid(), child.restarts, child.error))

    async def life(actor: str, *, task_status: trio.TaskStatus[object]) -> None:
        first = children[actor].state == "starting"
        await _role(job, actor, probes[actor], connected=first and job.await_network)(task_status=task_status)

    async def keep(child: Supervised) -> None:
        """An endpoint is also restarted on request, even after its supervisor has given it up."""
        request = StateFolder(Path(job.dir)).actor(child.name).restart_request
        request.unlink(missing_ok=True)
        while True:
            async with trio.open_nursery() as lives:
                lives.start_soon(child.run)
                while child.state == "starting" or not request.exists():
                    await trio.sleep(limits.FOLDER_POLL)
                lives.cancel_scope.cancel()
            request.unlink(missing_ok=True)
            child.state, child.restarts = "restarting", child.restarts + 1
            changed(child)

    children = {
        actor: Supervised(actor, partial(life, actor), on_change=changed, max_restarts=job.max_restarts)
        for actor in job.actors
    }
    async with trio.open_nursery() as nursery:
        for child in children.values():
            if job.resumed:
                child.state = "restarting"
            if child.name.startswith("agent:"):
                nursery.start_soon(keep, child)
            elif child.state == "starting":
                await nursery.start(child.run)  # or the endpoints' first dials would fail, and back off
            else:
                nursery.start_soon(child.run)
        await trio.sleep_forever()


def _role(job: Job, actor: str, probe: Probe, *, connected: bool) -> Callable[..., Awaitable[None]]:
    folder = StateFolder(Path(job.dir))
    if actor == "registry":
        return partial(run_registry, folder.registry, _listener(folder.registry), probe)
    if actor == "router":
        return partial(
            run_router, folder.router, _listener(folder.router), bytes.fromhex(job.registry_key), probe
        )
    from .endpoint_runner import run_endpoint  # a Registry's or Router's process never needs it

    return partial(run_endpoint, folder.agent(actor.removeprefix("agent:")), probe, connected=connected)


def _listener(folder: ActorFolder) -> Listener:
    port = files.load(folder.settings, ServiceSettings).port
    return Listener(f"127.0.0.1:{port}", remedy=f'change "port" in {folder.settings}')
