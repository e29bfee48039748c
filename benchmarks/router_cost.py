"""What a message, a link and a post cost a Router and its Redis, in CPU time and memory.

    python benchmarks/router_cost.py

It needs the `test` and `redis` extras and `redis-server`, and runs real processes over TLS on loopback.
CPU time is the kernel's count for each process, user and system: waiting for a busy machine is not in it.
"""

import os
import resource
import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import trio
import trustme

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from hub import Service, joined, metrics, ready
from peers import REGISTRY_KEYS, Agent
from real import until
from servers import Redis
from sharness.cli.output import print_table
from sharness.cluster.listening import trust
from sharness_protocol.core.limits import KEEPALIVE

BODY = bytes(300)
AGENTS = 64
MESSAGES = 640
RUNS = 3
LINKS = 500
POSTS = 50


def cpu(server):
    """From Linux's CPU clock for that process, since /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~server.process.pid << 3 | 2)


async def with_links(router, context, agents, work):
    """Connect the agents one by one, and return what `work` does."""

    async def hold(agent, task_status):
        async with agent.at(router.url, trust=context):
            task_status.started()
            await finished.wait()

    finished = trio.Event()
    async with trio.open_nursery() as nursery:
        for agent in agents:
            await nursery.start(hold, agent)
        result = await work()
        finished.set()
    return result


async def converse(group, turns):
    """Members take turns, one message in flight, so that no frame carries two of the group's."""
    for turn in range(turns):
        await group[turn % len(group)].send(group, BODY)
        for member in group:
            await member.take(1)


async def message_cost(servers, context, size, at_once):
    """Microseconds of CPU per message in each server: the median of some runs."""
    groups = [[Agent() for _ in range(size)] for _ in range(AGENTS // size if at_once else 1)]

    async def measure():
        runs = []
        for _ in range(RUNS):
            before = list(map(cpu, servers))
            async with trio.open_nursery() as nursery:
                for group in groups:
                    nursery.start_soon(converse, group, MESSAGES // len(groups))
            runs.append(
                [(cpu(each) - was) * 1e6 / MESSAGES for each, was in zip(servers, before, strict=True)]
            )
        return [f"{statistics.median(column):.0f}" for column in zip(*runs, strict=True)]

    return await with_links(servers[0], context, [agent for group in groups for agent in group], measure)


async def link_cost(router, redis, context):
    def used():
        memory = psutil.Process(router.process.pid).memory_info().rss
        return cpu(router), memory, cpu(redis), int(redis.info("memory")["used_memory"])

    async def measure():
        each = [(now - was) / LINKS for now, was in zip(used(), before, strict=True)]
        print(f"\nOpening a link: {each[0] * 1e6:.0f} µs in the Router, {each[2] * 1e6:.0f} µs in Redis")
        print(f"Holding one: {each[1] / 1024:.0f} KiB in the Router, {each[3]:.0f} bytes in Redis")
        idle = cpu(router)
        await trio.sleep(KEEPALIVE)  # each end sends one heartbeat
        print(f"Keeping one alive: {(cpu(router) - idle) * 1e6 / LINKS / KEEPALIVE:.0f} µs a second")

    before = used()
    await with_links(router, context, [Agent() for _ in range(LINKS)], measure)


def post_cost(folder):
    """Real endpoints, one post at a time: how many messages does a post take?"""
    names = [f"agent{number}" for number in range(8)]
    with (
        Service("registry", folder),
        Service("router", folder, "--metrics") as router,
        joined(folder, folder / "home", names) as home,
    ):

        def routed():
            samples = metrics(router)
            return [samples[f"sharness_routed_bytes_{part}", "router"] for part in ("count", "sum")]

        async def send(to, count):
            async with home.connect(names[0]) as endpoint:
                for _ in range(count):
                    await endpoint.send(to, "x" * 200)

        for size, to in ((2, f"agent:{names[1]}"), (8, "group:" + ",".join(names))):
            trio.run(send, to, 1)
            before = routed()
            trio.run(send, to, POSTS)
            count, volume = (now - was for now, was in zip(routed(), before, strict=True))
            print(f"A post among {size}: {count / POSTS:.1f} messages of {volume / count:.0f} bytes")


def main():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * LINKS), hard))
    with ExitStack() as stack:
        folder, redis = Path(stack.enter_context(TemporaryDirectory())), stack.enter_context(Redis())
        ca = trustme.CA()
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "cert.pem")
        context = trust(ca.cert_pem.bytes().decode())
        options = "--registry-key", REGISTRY_KEYS.signing_key.hex(), "--tls-cert", folder / "cert.pem"
        alone = stack.enter_context(Service("router", folder / "alone", *options))
        shared = stack.enter_context(Service("router", folder / "shared", *options, "--feed", redis.url))
        until(partial(ready, shared))
        rows = []
        for size in (2, 8):
            for at_once in (False, True):
                costs = [
                    trio.run(message_cost, each, context, size, at_once)
                    for each in ([alone], [shared, redis])
                ]
                rows.append([size, AGENTS // size if at_once else 1, *costs[0], *costs[1]])
        print(f"µs of CPU per message, at load average {os.getloadavg()[0]:.1f}")
        print_table(("Recipients", "Groups at once", "Router, memory", "Router, Redis", "Redis"), rows)
        trio.run(link_cost, shared, redis, context)
        post_cost(folder / "posts")


if __name__ == "__main__":
    main()
