"""Endpoints that are far from the Router: each reaches it through a proxy that delays every byte."""

import asyncio
import statistics
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from tests.slow_link import SlowLink

from .driver import Client, address, daemon, join, names, service
from .load import Figures, Scale, elapsed_ms, latency_ms, rate
from .processes import scratch

_NEAR_MS, _FAR_MS = 25, 100
_IN_FLIGHT = 64


@asynccontextmanager
async def _network(size: int) -> AsyncIterator[tuple[SlowLink, list[Client], str]]:
    """The proxy, a client for each member, and their conversation. It exists, and there is no delay yet."""
    async with AsyncExitStack() as stack:
        hub, members, clients = stack.enter_context(scratch()), names(size), []
        await stack.enter_async_context(service("registry", hub))
        link = stack.enter_context(SlowLink(await stack.enter_async_context(service("router", hub))))
        for name in members:
            await join(hub, name, home := stack.enter_context(scratch()), "--router-url", link.url)
            endpoint = await stack.enter_async_context(daemon(home))
            clients.append(await stack.enter_async_context(endpoint.connect(name)))
        await clients[0].send(address(members))
        yield link, clients, address(members)


async def round_trips(scale: Scale) -> Figures:
    """Milliseconds until a direct post is delivered, and until its send returns, at each delay."""
    figures: Figures = {}
    async with _network(2) as (link, (author, reader), to):
        await reader.subscribe()
        await reader.received(author.sent)
        for delay in _NEAR_MS, _FAR_MS:
            link.delay, times = delay / 1e3, []
            for _ in range(2 * scale.rounds + 1):
                delivery = reader.received(author.sent + 1)
                times.append(await asyncio.gather(elapsed_ms(delivery), elapsed_ms(author.send(to))))
            deliveries, sends = zip(*times, strict=True)
            figures[str(delay)] = {
                "delivery": statistics.median(deliveries),
                "send": statistics.median(sends),
            }
    return {"ms": figures}


async def throughput(scale: Scale) -> Figures:
    """Direct posts a second, from lanes that start one by one over a round trip.

    Lanes that started together would stay in step and share every record, as no independent senders do.
    """
    async with _network(2) as (link, (author, _), to):
        link.delay = _FAR_MS / 1e3
        starts = (2 * link.delay * lane / _IN_FLIGHT for lane in range(_IN_FLIGHT))

        async def send() -> None:
            await asyncio.sleep(next(starts, 0))
            await author.send(to)

        per_second = await rate(send, _IN_FLIGHT, 3 * scale.rounds * scale.seconds)
    return {"delay_ms": _FAR_MS, "in_flight": _IN_FLIGHT, "per_second": per_second}


async def group(scale: Scale) -> Figures:
    """Each of four members sends one post after another. What is each one's median wait?"""
    async with _network(4) as (link, members, to):
        link.delay, seconds = _FAR_MS / 1e3, 3 * scale.rounds * scale.seconds
        waits = await asyncio.gather(*(latency_ms(partial(each.send, to), seconds) for each in members))
    return {"delay_ms": _FAR_MS, "wait_ms": waits}
