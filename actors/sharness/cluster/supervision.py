"""The root of the supervision tree: it launches each process, and keeps `cluster.json` true."""

import os
from contextlib import suppress
from typing import Any

import trio
from msgspec.structs import replace

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..runtime.supervisor import Supervised
from ..state import files
from ..state.folders import StateFolder
from ..state.manifest import Manifest
from .hosting import Job, Launcher, Report


def pack(actors: list[str], processes: int | None) -> list[list[str]]:
    """Share actors among processes. Given two or more, the services never share with an endpoint."""
    if processes is None or processes >= len(actors):
        return [[actor] for actor in actors]
    if processes == 1:
        return [actors]
    agents = [actor for actor in actors if actor.startswith("agent:")]
    packs = [services] if (services := [actor for actor in actors if actor not in agents]) else []
    count = processes - len(packs)
    return packs + [agents[index::count] for index in range(count)]


class Supervisor:
    """Runs every actor in `manifest` that is not remote. Its caller holds the folder's lock."""

    def __init__(
        self,
        folder: StateFolder,
        manifest: Manifest,
        launcher: Launcher,
        *,
        processes: int | None = 1,
        max_restarts: int = limits.RESTARTS,
    ) -> None:
        self._folder, self._manifest, self._launcher = folder, manifest, launcher
        self._actors = {name: each for name, each in manifest.actors().items() if each.state != "remote"}
        self._jobs = [
            Job(actors, str(folder.path), manifest.registry.key, max_restarts, "registry" in self._actors)
            for actors in pack(list(self._actors), processes)
        ]
        self._changed = trio.Event()

    async def run(self, *, task_status: trio.TaskStatus[Manifest] = trio.TASK_STATUS_IGNORED) -> None:
        """Reports the Manifest once everything is ready. Raises if anything cannot start, or all fail."""
        self._folder.manifest.unlink(missing_ok=True)
        try:
            async with trio.open_nursery() as nursery:
                await self._start(nursery)
                files.save(self._folder.manifest, self._manifest)
                task_status.started(self._manifest)
                await self._publish()
        finally:
            self._folder.manifest.unlink(missing_ok=True)

    async def _start(self, nursery: trio.Nursery) -> None:
        # Starting is bound by the CPU. All at once, the first would time out waiting for the last.
        turns = trio.Semaphore((os.cpu_count() or 1) + 2)

        async def start(job: Job) -> None:
            with trio.move_on_after(limits.START_TIMEOUT):
                await nursery.start(self._keep, job)
                turns.release()
                return
            raise ClusterError(
                f"{', '.join(job.actors)} did not start in {limits.START_TIMEOUT:g} s: "
                "check the machine's load, or use fewer --processes"
            )

        async with trio.open_nursery() as starting:
            for job in self._jobs:
                await turns.acquire()
                starting.start_soon(start, job)

    async def _keep(self, job: Job, *, task_status: trio.TaskStatus[Any]) -> None:
        def changed(process: Supervised) -> None:
            if process.state != "running":
                for actor in (self._actors[name] for name in job.actors):
                    actor.state, actor.pid, actor.error = process.state, None, process.error
                self._changed.set()

        async def life(*, task_status: trio.TaskStatus[None]) -> None:
            await self._launch(replace(job, resumed=process.state != "starting"), task_status)

        process = Supervised(", ".join(job.actors), life, on_change=changed, max_restarts=job.max_restarts)
        await process.run(task_status=task_status)

    async def _launch(self, job: Job, task_status: trio.TaskStatus[None]) -> None:
        """One life of one process, which is ready when each of its actors has reported."""
        earlier = {name: self._actors[name].restarts + job.resumed for name in job.actors}
        silent = set(job.actors)

        def heard(report: Report) -> None:
            actor = self._actors[report.actor]
            actor.state, actor.pid, actor.error = report.state, report.pid, report.error or actor.error
            actor.restarts = earlier[report.actor] + report.restarts
            self._changed.set()
            if silent == {report.actor}:
                task_status.started()
            silent.discard(report.actor)

        await self._launcher(job, heard)

    async def _publish(self) -> None:
        while not all(actor.state == "failed" for actor in self._actors.values()):
            await self._changed.wait()
            self._changed = trio.Event()
            with suppress(ClusterError):  # a full disk is no reason to stop the actors that still work
                files.save(self._folder.manifest, self._manifest)
        name, actor = next(iter(self._actors.items()))
        raise ClusterError(f"nothing is left running, since {name} keeps failing: {actor.error}")
