"""How long one send takes, how many go through in a second, and whose."""

import asyncio
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial

from .driver import address, names, up
from .load import Figures, Scale, Trial, during, in_turns, latency_ms, pump, rate
from .peers import bare_pattern, servers
from .processes import scratch

_IN_FLIGHT = 16, 256


async def latency(scale: Scale) -> Figures:
    """Milliseconds for one send in each round, by group size and then by system."""
    figures: Figures = {"ms": {}}
    seconds = scale.seconds / 2
    for size in scale.members:
        async with AsyncExitStack() as stack:
            members = names(size)
            cluster = await stack.enter_async_context(up(stack.enter_context(scratch()), *members))
            author = await stack.enter_async_context(cluster.connect(members[0]))
            trials: dict[str, Trial] = {
                "sharness": partial(latency_ms, partial(author.send, address(members)), seconds),
                "bare": partial(await stack.enter_async_context(bare_pattern(size)), seconds),
            }
            if size == 2:
                for name, peer in (await stack.enter_async_context(servers())).items():
                    trials[name] = partial(latency_ms, peer.send, seconds)
                    figures.setdefault("versions", {})[name] = peer.version
            await in_turns(trials, 1)  # to warm up, and to start the conversation
            figures["ms"][str(size)] = await in_turns(trials, scale.rounds)
    return figures


async def throughput(scale: Scale) -> Figures:
    """Posts a second between two members in each round, by the number in flight and then by system."""
    rates: dict[int, dict[str, list[float]]] = {lanes: defaultdict(list) for lanes in _IN_FLIGHT}
    extras: dict[str, list[float]] = defaultdict(list)
    async with servers() as peers, bare_pattern(2) as record_ms:
        for peer in peers.values():
            await rate(peer.send, _IN_FLIGHT[0], scale.seconds)
        for _ in range(scale.rounds):
            await _sharness_round(scale.seconds, rates, extras)
            for lanes, figures in rates.items():
                figures["bare"].append(lanes * 1e3 / await record_ms(scale.seconds / 2, lanes))
                for name, peer in peers.items():
                    if (name, lanes) == ("synapse", 256) and figures[name]:
                        continue  # it takes seconds to drain, and no target rests on it
                    figures[name].append(await rate(peer.send, lanes, scale.seconds))
    versions = {name: peer.version for name, peer in peers.items()}
    return {"per_second": rates, "versions": versions, **extras}


async def _sharness_round(
    seconds: float, rates: dict[int, dict[str, list[float]]], extras: dict[str, list[float]]
) -> None:
    """On a cluster of its own, which would otherwise build its search index in a peer's turn."""
    with scratch() as folder:
        async with up(folder, "alice", "bob") as cluster, cluster.connect("alice") as alice:
            send = partial(alice.send, "agent:bob")
            async with cluster.connect("bob") as bob:
                await bob.subscribe()
                await rate(send, _IN_FLIGHT[0], seconds / 4, lambda: bob.received(alice.sent))  # to warm up
                for lanes, figures in rates.items():
                    figure = await rate(send, lanes, seconds, lambda: bob.received(alice.sent))
                    figures["acknowledged"].append(figure)
            for lanes, figures in rates.items():
                before = time.process_time(), time.perf_counter(), alice.sent
                records = cluster.records("alice", "agent:bob")
                figures["sharness"].append(await rate(send, lanes, seconds))
                cpu, wall = time.process_time() - before[0], time.perf_counter() - before[1]
                records = cluster.records("alice", "agent:bob") - records
                extras[f"driver_cores_{lanes}"].append(cpu / wall)
                extras[f"posts_per_record_{lanes}"].append((alice.sent - before[2]) / records)
            extras["endpoint_mib"].append(max(map(cluster.memory_mib, ("alice", "bob"))))


async def recording(scale: Scale) -> Figures:
    """Posts a second between two members in each round, by the number in flight, recorded and not."""
    rates: dict[int, dict[str, list[float]]] = {lanes: {"off": [], "on": []} for lanes in _IN_FLIGHT}
    kib_per_post = []
    for _ in range(scale.rounds):
        for name, options in ("off", ()), ("on", ("--record",)):
            with scratch() as folder:
                async with up(folder, "alice", "bob", *options) as cluster, cluster.connect("alice") as alice:
                    send = partial(alice.send, "agent:bob")
                    await rate(send, _IN_FLIGHT[0], scale.seconds / 4)  # to warm up
                    for lanes, figures in rates.items():
                        figures[name].append(await rate(send, lanes, 2 * scale.seconds))
                    if options:
                        size = sum(file.stat().st_size for file in (folder / "recordings").iterdir())
                        kib_per_post.append(size / 1024 / alice.sent)
    return {"per_second": rates, "kib_per_post": kib_per_post}


async def fairness(scale: Scale) -> Figures:
    """Every member of a group keeps 16 posts in flight. How many does each get certified?"""
    members, seconds = names(scale.authors), 2 * scale.rounds * scale.seconds
    async with AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(up(stack.enter_context(scratch()), *members))
        authors = [await stack.enter_async_context(cluster.connect(name)) for name in members]
        group = address(members)
        await authors[0].send(group)
        authors[0].sent = 0
        sending = asyncio.gather(*(pump(partial(each.send, group), 16, during(seconds)) for each in authors))
        await asyncio.sleep(seconds)
        posts = [each.sent for each in authors]  # before the drain, in which even a starved author is served
        await sending
    return {"posts": posts, "seconds": seconds}
