"""Many agents in one process. A burst queues there, and must not cost more than the same work spread out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from .driver import Client, Running, names, up
from .load import Figures, Scale, pump
from .processes import cpu_seconds, scratch

_FEW = 8


@asynccontextmanager
async def _clients(cluster: Running, members: list[str]) -> AsyncIterator[list[Client]]:
    """They hang up together, since an overloaded process is slow to answer each."""
    connected, done = asyncio.Queue[Client](), asyncio.Event()

    async def hold(name: str) -> None:
        async with cluster.connect(name) as client:
            connected.put_nowait(client)
            await done.wait()

    async with asyncio.TaskGroup() as tasks:
        clients = []
        for name in members:
            tasks.create_task(hold(name))
            clients.append(await connected.get())
        yield clients
        done.set()


async def crowd(scale: Scale, *, first: bool) -> Figures:
    """CPU seconds for one direct post by every agent. A `first` post also starts its conversation."""
    members = names(scale.crowd)
    with scratch() as folder:
        async with up(folder, *members, "--processes", 1) as cluster, _clients(cluster, members) as clients:

            async def cpu_to_post(step: int, in_flight: int, patience: float | None = None) -> float:
                """Each writes to the agent `step` places after it."""
                readers = members[step:] + members[:step]
                sends = (each.send(f"agent:{name}") for each, name in zip(clients, readers, strict=True))
                await cluster.settle()
                before = cpu_seconds(cluster.manifest.pid)
                with suppress(TimeoutError):
                    await asyncio.wait_for(pump(lambda: next(sends), in_flight, members), patience)
                return cpu_seconds(cluster.manifest.pid) - before

            if not first:
                await cpu_to_post(1, _FEW)
            few = await cpu_to_post(1, _FEW)
            sent = sum(each.sent for each in clients)
            # A burst that feeds on its own resends may never end. That is a result, not an error.
            at_once = await cpu_to_post(2 if first else 1, len(members), scale.burst_seconds)
            finished = sum(each.sent for each in clients) - sent
    cpu = {"few": few, "all": at_once}
    return {"agents": len(members), "first": first, "few": _FEW, "finished": finished, "cpu_seconds": cpu}
