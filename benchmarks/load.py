"""The load that every system gets, and how it is timed."""

import asyncio
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

POST_BYTES = 256

Send = Callable[[], Awaitable[object]]
Figures = dict[str, Any]
Trial = Callable[[], Awaitable[float]]


@dataclass(frozen=True)
class Scale:
    """How much work a run does. The defaults are the sizes that the targets name."""

    rounds: int = 5
    seconds: float = 1.0
    members: tuple[int, ...] = (2, 4, 10, 32)
    authors: int = 10
    missed_posts: int = 10_000
    fill_seconds: float = 480
    posts: int = 100_000
    conversations: int = 1000
    lost_conversations: int = 100
    file_mib: int = 100
    agents: int = 2000
    crowd: int = 200
    burst_seconds: float = 20
    idle_seconds: float = 20  # one keepalive on every link


QUICK = Scale(
    rounds=1,
    seconds=0.3,
    members=(2, 4),
    authors=4,
    missed_posts=200,
    fill_seconds=5,
    posts=2000,
    conversations=20,
    lost_conversations=5,
    file_mib=8,
    agents=50,
    crowd=20,
    idle_seconds=1,
)

_random = random.Random(0)
_PHRASES = [" ".join(f"w{_random.randrange(1000)}" for _ in range(POST_BYTES // 3)) for _ in range(1000)]
serial = count()


def text() -> str:
    """A post for the search index to work on: a word that all have, one of its own, and common ones."""
    number = next(serial)
    return f"post n{number} {_PHRASES[number % len(_PHRASES)]}"[:POST_BYTES]


async def elapsed_ms(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1e3


async def latency_ms(send: Send, seconds: float) -> float:
    """The median of sends made one after another: for this long, and at least five."""
    end = time.perf_counter() + seconds
    times: list[float] = []
    while len(times) < 5 or time.perf_counter() < end:
        times.append(await elapsed_ms(send()))
    return statistics.median(times)


async def pump(send: Send, in_flight: int, turns: Iterable[object]) -> int:
    """Send once for each turn, with this many unanswered at a time. Returns how many were sent."""
    shared = iter(turns)

    async def lane() -> int:
        sent = 0
        for _ in shared:
            await send()
            sent += 1
        return sent

    return sum(await asyncio.gather(*(lane() for _ in range(in_flight))))


def during(seconds: float) -> Iterable[object]:
    end = time.perf_counter() + seconds
    return iter(lambda: time.perf_counter() < end, False)


async def rate(send: Send, in_flight: int, seconds: float, drained: Send | None = None) -> float:
    """Posts a second. The clock runs until the last is answered, and `drained` has returned."""
    start = time.perf_counter()
    sent = await pump(send, in_flight, during(seconds))
    if drained:
        await drained()
    return sent / (time.perf_counter() - start)


async def in_turns(trials: Mapping[str, Trial], rounds: int) -> dict[str, list[float]]:
    """Each trial's figure in each round. They alternate, so that a noisy spell falls on all alike."""
    figures: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            figures[name].append(await trial())
    return figures
