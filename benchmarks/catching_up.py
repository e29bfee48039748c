"""An endpoint that was off comes back to a conversation that went on without it."""

import asyncio
import os
import shutil
import statistics
import sys
import time
from functools import partial
from pathlib import Path

from .driver import Client, daemon, join, up
from .load import Figures, Scale, during, elapsed_ms, latency_ms, pump
from .processes import RUNS, scratch

_GROUP = "group:alice,bob,carol,dave"  # four is the fewest that can go on without one


async def _time_received(client: Client, posts: int) -> float:
    await client.received(posts)
    return time.perf_counter()


async def _fill(folder: Path, in_flight: int, scale: Scale) -> int:
    """Send while dave is off, and return how many posts he missed."""
    network, home = folder / "network", folder / "dave"
    async with up(network, "alice", "bob", "carol") as hub, hub.connect("alice") as alice:
        await join(network, "dave", home)
        async with daemon(home) as endpoint, endpoint.connect("dave") as dave:
            await dave.send("agent:alice")
            await dave.send(_GROUP)
        turns = zip(range(scale.missed_posts), during(scale.fill_seconds), strict=False)
        posts = await pump(partial(alice.send, _GROUP), in_flight, turns)
        await hub.settle()
    return posts


async def _filled(folder: Path, in_flight: int, scale: Scale) -> int:
    """Sending one post at a time takes minutes, so a complete fill is kept, and later runs copy it."""
    kept = RUNS / f"missed-{scale.missed_posts}-by-{in_flight}"
    if kept.exists():
        print(f"  using the history in {kept}: delete it to fill anew", file=sys.stderr)
        shutil.copytree(kept, folder, dirs_exist_ok=True)
        os.sync()  # or the measured endpoint's first fsync might wait for the copy
        return scale.missed_posts
    posts = await _fill(folder, in_flight, scale)
    if in_flight == 1 and posts == scale.missed_posts:
        with scratch() as draft:
            shutil.copytree(folder, draft / "copy").rename(kept)
    return posts


async def catch_up(in_flight: int, scale: Scale) -> Figures:
    """With one post in flight, each has a record of its own."""
    with scratch() as folder:
        network, home = folder / "network", folder / "dave"
        posts = await _filled(folder, in_flight, scale)
        # A new Router has no backlog to replay, so every record must be fetched from a member.
        async with up(network) as hub:
            await hub.settle()
            async with daemon(home) as endpoint:
                start = time.perf_counter()
                async with endpoint.connect("dave") as dave:
                    await dave.subscribe()
                    send, times = partial(dave.send, "agent:alice"), []
                    caught_up = asyncio.create_task(_time_received(dave, posts))
                    while not caught_up.done():
                        times.append(await elapsed_ms(send()))
                        await asyncio.wait([caught_up], timeout=0.02)
                    seconds = caught_up.result() - start
                    after = await latency_ms(send, scale.seconds)
                records = endpoint.records("dave", _GROUP) - 1  # he had GENESIS
    return {
        "posts": posts,
        "records": records,
        "seconds": seconds,
        "start_seconds": endpoint.start_seconds,
        "meanwhile_ms": {
            "sends": len(times),
            "median": statistics.median(times),
            "worst": max(times),
            "after": after,
        },
    }
