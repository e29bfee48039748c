"""Three async agents talk through their HarnessEndpoints, while agents and endpoints crash."""

from collections import Counter
from functools import partial

import sharness
from sharness.client import Delivery, HarnessEndpoint

from ..checkers.routing import RouterOrder
from ..engine.conditions import BoundedEventually, SafetyInvariant
from ..engine.faults import Crash, FaultPolicy
from ..engine.model import SystemModel
from ..engine.tasks import choose
from ..simulated_cluster import Cluster

_GUESTS = ("bob", "carol")


async def _guest(endpoint: HarnessEndpoint) -> None:
    async def handle(delivery: Delivery) -> None:
        if delivery.sender == "agent:alice":
            await sharness.reply(endpoint, delivery, await choose("wording", ["Yes.", "Count me in."]))

    await sharness.serve(endpoint, handle)


async def _host(replies: dict[str | None, str | None], endpoint: HarnessEndpoint) -> None:
    await endpoint.send("group:bob,carol", "Lunch at noon?", key="lunch")
    async for delivery in endpoint.messages():
        replies[delivery.post_id] = delivery.sender
        await delivery.ack()


def setup(model: SystemModel) -> None:
    cluster = Cluster(model, ["alice", *_GUESTS])
    replies: dict[str | None, str | None] = {}
    agents = [
        cluster.agent("alice", partial(_host, replies)),
        *(cluster.agent(name, _guest) for name in _GUESTS),
    ]
    model.declare(
        RouterOrder(as_received=True),
        SafetyInvariant(
            "each guest replies once", lambda _: max(Counter(replies.values()).values(), default=0) < 2
        ),
        BoundedEventually("both replies arrive", lambda _: len(replies) == len(_GUESTS), within_time=60),
        FaultPolicy("agents", [Crash(agent, 0.5) for agent in agents], times=2, every=120),
        FaultPolicy("endpoints", [Crash(name, 0.5) for name in cluster.names], times=2, every=120),
    )
