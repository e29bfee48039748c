"""The root of the supervision tree: it launches each process, and keeps `cluster.json` true."""

import logging
import os
from contextlib import suppress
from typing import Any

import trio
from msgspec.structs import replace

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..runtime.supervisor import Supervised, root_cause
from ..state import files
from ..state.folders import EndpointSettings, StateFolder
from ..state.manifest import Agent, Manifest
from .hosting import Job, Launcher, Report

_log = logging.getLogger("sharness")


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
    """Runs every actor in `manifest` that is not remote, and each agent that is added to the folder later.

    Its caller holds the folder's lock.
    """

    def __init__(
        self,
        folder: StateFolder,
        manifest: Manifest,
        launcher: Launcher,
        *,
        processes: int | None = 1,
        max_restarts: int = limits.RESTARTS,
        record: bool = False,
    ) -> None:
        self._folder, self._manifest, self._launcher = folder, manifest, launcher
        self._actors = {name: each for name, each in manifest.actors().items() if each.state != "remote"}
        self._jobs = [
            Job(
                actors,
                str(folder.path),
                manifest.registry.key,
                max_restarts,
                "registry" in self._actors,
                record=record,
            )
            for actors in pack(list(self._actors), processes)
        ]
        # Starting is bound by the CPU. All at once, the first would time out waiting for the last.
        self._turns = trio.Semaphore((os.cpu_count() or 1) + 2)
        self._given_up: list[Job] = []
        self._changed = trio.Event()
        self._locked = folder.path.stat()

    async def run(self, *, task_status: trio.TaskStatus[Manifest] = trio.TASK_STATUS_IGNORED) -> None:
        """Reports the Manifest once everything is ready. Raises if anything cannot start, or all fail."""
        self._folder.manifest.unlink(missing_ok=True)
        try:
            async with trio.open_nursery() as nursery:
                await self._start(nursery)
                files.save(self._folder.manifest, self._manifest)
                task_status.started(self._manifest)
                nursery.start_soon(self._watch_folder, nursery)
                await self._publish()
        finally:
            if self._has_folder():
                self._folder.manifest.unlink(missing_ok=True)

    def _has_folder(self) -> bool:
        """A lock stays with its folder, so it does not cover another that is put in the same place."""
        try:
            return os.path.samestat(self._locked, self._folder.path.stat())
        except OSError:
            return False

    async def _start(self, nursery: trio.Nursery) -> None:
        async with trio.open_nursery() as starting:
            for job in self._jobs:
                await self._turns.acquire()
                starting.start_soon(self._start_job, job, nursery)

    async def _start_job(self, job: Job, nursery: trio.Nursery) -> None:
        """It gives back the turn that its caller took."""
        try:
            with trio.move_on_after(limits.START_TIMEOUT):
                await nursery.start(self._keep, job)
                return
        finally:
            self._turns.release()
        raise ClusterError(
            f"{', '.join(job.actors)} did not start in {limits.START_TIMEOUT:g} s: "
            "check the machine's load, or use fewer --processes"
        )

    async def _watch_folder(self, nursery: trio.Nursery) -> None:
        unreadable: set[str] = set()
        while True:
            await trio.sleep(limits.FOLDER_POLL)
            if not self._has_folder():
                raise ClusterError(
                    f"{self._folder.path} was deleted, moved or replaced while this ran: "
                    "put it back or restore a backup, and start again"
                )
            if not self._folder.manifest.exists():
                self._changed.set()
            for name in self._folder.agent_names():
                if name not in self._manifest.agents:
                    try:
                        nursery.start_soon(self._start_late, self._adopt(name), nursery)
                    except ClusterError as error:
                        if name not in unreadable:
                            _log.error("agent:%s cannot start: %s", name, error)
                        unreadable.add(name)
            for job in list(self._given_up):
                if any(self._folder.actor(name).restart_request.exists() for name in job.actors):
                    self._given_up.remove(job)
                    for actor in (self._actors[name] for name in job.actors):
                        actor.state, actor.restarts = "restarting", actor.restarts + 1
                    nursery.start_soon(self._start_late, job, nursery)

    def _adopt(self, name: str) -> Job:
        agent = Agent.at(
            self._folder, name, files.load(self._folder.agent(name).settings, EndpointSettings).port
        )
        self._manifest.agents[name] = self._actors[f"agent:{name}"] = agent
        self._changed.set()
        return replace(self._jobs[0], actors=[f"agent:{name}"])

    async def _start_late(self, job: Job, nursery: trio.Nursery) -> None:
        """Unlike at the start, a Job that cannot start fails alone."""
        await self._turns.acquire()
        try:
            await self._start_job(job, nursery)
        except Exception as group:
            why = str(error := root_cause(group)) or repr(error)
            _log.error("%s cannot start: %s", ", ".join(job.actors), why)
            for name in job.actors:
                self._folder.actor(name).restart_request.unlink(missing_ok=True)
                actor = self._actors[name]
                actor.state, actor.pid, actor.error = "failed", None, why
            self._given_up.append(job)
            self._changed.set()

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
        self._given_up.append(job)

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
                if self._has_folder():
                    files.save(self._folder.manifest, self._manifest)
        name, actor = next(iter(self._actors.items()))
        raise ClusterError(f"nothing is left running, since {name} keeps failing: {actor.error}")
