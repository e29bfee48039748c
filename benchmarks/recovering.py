"""An endpoint whose store is gone gets every conversation back from its peers."""

import asyncio
import re
import time
from functools import partial
from itertools import combinations
from pathlib import Path

from sharness.client.tool_calls import call_tool
from sharness.history.reader import History
from sharness.state.folders import StateFolder

from .driver import Running, address, daemon, join, names, up
from .load import Figures, Scale, pump
from .processes import scratch

_POLL = 0.25
_IN_FLIGHT = 64


async def recover(scale: Scale) -> Figures:
    """The conversations are one with each peer, and then groups of three. They have equal shares of posts."""
    peers = names(int((2 * scale.lost_conversations) ** 0.5) + 1)
    everyone = [address(["alice", *others]) for size in (1, 2) for others in combinations(peers, size)]
    addresses = everyone[: scale.lost_conversations]
    with scratch() as folder:
        network, home = folder / "network", folder / "alice"
        async with up(network, *peers, "--processes", 2) as hub:
            await join(network, "alice", home)
            async with daemon(home) as endpoint, endpoint.connect("alice") as alice:
                for to in addresses:
                    await pump(partial(alice.send, to), _IN_FLIGHT, range(scale.posts // len(addresses)))
            await hub.settle()
            agent = StateFolder(home).agent("alice")
            for path in (*agent.path.glob("store.db*"), *agent.path.glob("search.db*")):
                path.unlink()
            start = time.perf_counter()
            async with daemon(home) as endpoint:
                while (records := await asyncio.to_thread(_records_once_whole, endpoint, scale)) is None:
                    await asyncio.sleep(_POLL)
                seconds, peak = time.perf_counter() - start, _peak_mib(endpoint)
    sizes = {"conversations": len(addresses), "posts": scale.posts, "records": records}
    return {**sizes, "seconds": seconds, "peak_mib": peak}


def _records_once_whole(endpoint: Running, scale: Scale) -> int | None:
    """None until it has every post, and may sign again in every conversation."""
    with History(endpoint.folder.agent("alice").store, "alice") as history:
        summaries = [summary for _, summary in history.model.summaries()]
    if sum(summary.posts for summary in summaries) < scale.posts:
        return None
    agent = endpoint.manifest.agents["alice"]
    waiting = call_tool(agent.mcp_url, agent.owner_token, "status", {})["recovery"]["waiting_for"]
    return None if waiting else sum(summary.records for summary in summaries)


def _peak_mib(endpoint: Running) -> float:
    status = Path(f"/proc/{endpoint.manifest.agents['alice'].pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024
