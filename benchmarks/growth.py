"""What a larger store costs an endpoint: two networks side by side, one with ten times the other's."""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from itertools import combinations
from typing import Any

from sharness.client.tool_calls import call_tool

from .driver import Client, Running, address, daemon, join, names, up
from .load import Figures, Scale, latency_ms, pump, serial
from .processes import scratch

_PEER = "agent:a00"
_READS = 9

_Fill = Callable[[Running, Client, int], Awaitable[None]]


async def posts(scale: Scale) -> Figures:
    async def fill(hub: Running, alice: Client, size: int) -> None:
        async with hub.connect("a00") as reader:
            await reader.subscribe()
            await pump(partial(alice.send, _PEER), 1024, range(size))
            await reader.received(size)

    return await _grow("posts", scale.posts, 1, fill, scale)


async def conversations(scale: Scale) -> Figures:
    """One direct conversation, which is the one that is timed, and groups of three with a post each."""
    others = int((2 * scale.conversations) ** 0.5) + 2

    async def fill(_: Running, alice: Client, size: int) -> None:
        groups = (address(["alice", *pair]) for pair in combinations(names(others), 2))
        await pump(lambda: alice.send(next(groups)), 16, range(size - 1))
        await pump(partial(alice.send, _PEER), 16, range(200))

    return await _grow("conversations", scale.conversations, others, fill, scale)


async def _grow(of: str, largest: int, others: int, fill: _Fill, scale: Scale) -> Figures:
    """Alice's endpoint runs alone under `sharnessd`, so its memory and start-up are its own."""
    sizes, homes = {"small": largest // 10, "large": largest}, {}
    figures: Figures = defaultdict(lambda: defaultdict(list), of=of, sizes=sizes)
    async with AsyncExitStack() as stack:
        for which, size in sizes.items():
            network, homes[which] = stack.enter_context(scratch()), stack.enter_context(scratch())
            hub = await stack.enter_async_context(up(network, *names(others), "--processes", 2))
            await join(network, "alice", homes[which])
            async with daemon(homes[which]) as endpoint, endpoint.connect("alice") as alice:
                rare_word = f"n{next(serial) + 1}"
                await fill(hub, alice, size)
                figures["filled_mib"][which].append(endpoint.memory_mib("alice"))
                await asyncio.gather(hub.settle(), endpoint.settle())
                if which == "large":
                    figures["read_ms"] = await asyncio.to_thread(_read, endpoint, rare_word)
                    figures["mcp_mib"] = endpoint.memory_mib("alice")
        for _ in range(scale.rounds):
            for which, home in homes.items():
                async with daemon(home) as endpoint, endpoint.connect("alice") as alice:
                    figures["start_seconds"][which].append(endpoint.start_seconds)
                    send = partial(alice.send, _PEER)
                    figures["send_ms"][which].append(await latency_ms(send, scale.seconds / 2))
                    figures["restarted_mib"][which].append(endpoint.memory_mib("alice"))
    return dict(figures)


def _read(endpoint: Running, rare_word: str) -> Figures:
    """Median milliseconds for each kind of page, as the owner gets it over MCP."""
    agent = endpoint.manifest.agents["alice"]
    call = partial(call_tool, agent.mcp_url, agent.owner_token)

    def timed(tool: str, **arguments: Any) -> float:
        times = []
        for _ in range(_READS):
            start = time.perf_counter()
            page = call(tool, arguments)
            times.append((time.perf_counter() - start) * 1e3)
            if not page.get("posts", page.get("conversations")):
                raise RuntimeError(f"{tool} found nothing for {arguments}")
        return statistics.median(times)

    while not call("search_history", {"query": "post"})["complete"]:
        pass  # each call waits for the index
    page, search = partial(timed, "read_history", address=_PEER), partial(timed, "search_history")
    return {
        "a page of history": {
            "first": page(),
            "next": page(cursor=call("read_history", {"address": _PEER})["cursor"]),
            "latest": page(latest=True),
            "conversations": timed("search_conversations"),
        },
        "a search": {
            "a word in every post": search(query="post"),
            "a word in the oldest post": search(query=rare_word),
            "two words": search(query="post w1"),
            "one conversation": search(query="post", address=_PEER),
        },
    }
