"""One file of the largest size, between two endpoints, while each of them also talks to a third."""

import asyncio
import os
import time
from contextlib import AbstractAsyncContextManager
from statistics import median, quantiles

from sharness import HarnessEndpoint, connect

from .driver import Running, up
from .load import Figures, Scale, elapsed_ms, text
from .processes import resident_mib, scratch

_PAUSE = 0.02


def _client(cluster: Running, name: str) -> AbstractAsyncContextManager[HarnessEndpoint]:
    agent = cluster.manifest.agents[name]
    return connect(agent.ws_url, token=agent.runtime_token)


async def large_file(scale: Scale) -> Figures:
    """The rate is of the send, which ends when the peer has stored the file and checked its hash."""
    sends: list[float] = []

    async def chat(endpoint: HarnessEndpoint) -> None:
        while True:
            sends.append(await elapsed_ms(endpoint.send("agent:carol", text())))
            await asyncio.sleep(_PAUSE)

    async def weigh() -> None:
        while True:
            for name, pid in pids.items():
                peaks[name] = max(peaks[name], resident_mib(pid))
            await asyncio.sleep(_PAUSE)

    with scratch() as folder:
        with (folder / "sent").open("wb") as file:
            for _ in range(scale.file_mib):
                file.write(os.urandom(2**20))
        async with (
            up(folder / "state", "alice", "bob", "carol") as cluster,
            _client(cluster, "alice") as alice,
            _client(cluster, "bob") as bob,
        ):
            for endpoint, to in (alice, "agent:bob"), (alice, "agent:carol"), (bob, "agent:carol"):
                await endpoint.send(to, [await endpoint.upload(b"warm", name="warm")])
            await cluster.settle()
            actors = {**cluster.manifest.agents, "router": cluster.manifest.router}
            pids = {name: actors[name].pid for name in ("alice", "bob", "router")}
            before = {name: resident_mib(pid) for name, pid in pids.items()}
            peaks = dict(before)
            async with asyncio.TaskGroup() as tasks:
                beside = [tasks.create_task(each) for each in (chat(alice), chat(bob), weigh())]
                times = [time.perf_counter()]
                part = await alice.upload(folder / "sent")
                times.append(time.perf_counter())
                await alice.send("agent:bob", [part], timeout=600)
                times.append(time.perf_counter())
                await bob.save(part, folder / "saved")
                times.append(time.perf_counter())
                for task in beside:
                    task.cancel()
    steps = "upload", "send", "save"
    return {
        "file_mib": scale.file_mib,
        "mib_per_second": {
            step: scale.file_mib / (times[at + 1] - times[at]) for at, step in enumerate(steps)
        },
        "extra_mib": {name: peaks[name] - before[name] for name in pids},
        "ms": {
            "median": median(sends),
            "p95": quantiles(sends, n=20, method="inclusive")[-1],
            "worst": max(sends),
        },
    }
