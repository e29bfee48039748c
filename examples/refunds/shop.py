"""A shop's asyncio agent, twice: as first written, and fixed. Nothing here knows of the simulator."""

import asyncio
import re
from collections import Counter, defaultdict

import sharness


class Bank:
    """Stands for the payment provider: it is slow, and its books outlive the agent."""

    def __init__(self) -> None:
        self.refunds = Counter[str]()

    async def has_refunded(self, order: str) -> bool:
        return order in self.refunds

    async def refund(self, order: str) -> None:
        await asyncio.sleep(3)
        self.refunds[order] += 1


def order_to_refund(delivery: sharness.Delivery) -> str | None:
    found = re.search(r"refund order (\d+)", delivery.text)
    return found[1] if found else None


async def clerk(endpoint: sharness.HarnessEndpoint, bank: Bank) -> None:
    async def handle(delivery: sharness.Delivery) -> None:
        order = order_to_refund(delivery)
        if order and not await bank.has_refunded(order):
            await bank.refund(order)
        await sharness.reply(endpoint, delivery, f"Order {order} is refunded." if order else "Thank you.")

    await sharness.serve(endpoint, handle)


async def fixed_clerk(endpoint: sharness.HarnessEndpoint, bank: Bank) -> None:
    locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def handle(delivery: sharness.Delivery) -> None:
        if order := order_to_refund(delivery):
            async with locks[order]:
                if not await bank.has_refunded(order):
                    await bank.refund(order)
        await sharness.reply(endpoint, delivery, f"Order {order} is refunded." if order else "Thank you.")

    await sharness.serve(endpoint, handle)
