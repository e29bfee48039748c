"""Stories for the campaign `norms`, in which an outage or a clock comes between a question and its result."""

from functools import partial
from typing import Any

from sharness_protocol.communication.content import data_part
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.settings import ROUTER
from sharness_protocol.identity.addresses import format_address

from ..checkers.verifying import Record
from ..engine.conditions import BoundedEventually, SafetyInvariant
from ..engine.faults import Crash, FaultPlan, Suspend
from ..engine.model import SystemModel
from .campaign import Campaign
from .workload import Client


def _question(campaign: Campaign, requester: str, seconds: float, **operation: Any) -> api.SendPost:
    to = format_address(campaign.names, requester)
    return api.SendPost(to, "bids?", "q", operation={"deadline_seconds": seconds, **operation})


def outage(model: SystemModel) -> None:
    """Everyone answers at once. Then a Node is down for longer than the deadline, or the time for reveals."""
    random = model.random
    campaign = Campaign(model, random.choice((2, 3, 4)), links="fast", registered=True)
    requester, *asked = random.sample(campaign.names, len(campaign.names))
    sealed = {"kind": "all_reduce", "reduce": "max", "sealed": True}
    waiting = set(asked)

    def answer(client: Client, heard: dict[str, Any]) -> None:
        if heard["kind"] == "request":
            bid = [data_part(random.randrange(1000))]
            client.plan(0, api.SendPost(heard["address"], bid, "bid", answers=heard["operation_id"]))

    def certified(_: object, record: Record) -> None:
        if record.author in waiting and record.posts[0].control.get("kind") in ("answer", "commit"):
            waiting.remove(record.author)
            if not waiting:
                model.count("outage_after_answers")
                down = random.choice((ROUTER, requester, asked[0]))
                model.plan(Crash(down, 13), random.choice((0, 0.01, 0.03)))

    for name in asked:
        campaign.clients[name].on_delivery = partial(answer, campaign.clients[name])
    campaign.checkers.histories.on_record.append(certified)
    operation: Any = random.choice((sealed, sealed, {"kind": "gather"}))
    campaign.clients[requester].plan(0, _question(campaign, requester, 12, **operation))


def long_sleep(model: SystemModel) -> None:
    """Both machines are suspended until after the deadline, which their timers then do not know."""
    campaign = Campaign(model, 2, links="fast", registered=True, calm_at=130, skew=0.3)
    kind = model.random.choice(("gather", "all_gather"))
    campaign.clients["alice"].plan(0, _question(campaign, "alice", 60, kind=kind))
    model.declare(FaultPlan([(5, Suspend(name, 120)) for name in campaign.names]))

    def concluded(_: object) -> bool:
        return any(heard["kind"] == "result" for heard in campaign.checkers.deliveries.received["alice"])

    model.declare(BoundedEventually("a deadline that passed in a suspend fires", concluded, 5 + 120 + 35))


def far_clock(model: SystemModel) -> None:
    """One clock is 90 s out."""
    campaign, results = Campaign(model, 2, links="fast", registered=True, skew=90), list[object]()
    wrong, right = model.random.sample(campaign.names, 2)
    model.host(wrong).clock_error, model.host(right).clock_error = model.random.choice((-90, 90)), 0
    kind = model.random.choice(("gather", "all_gather"))
    campaign.clients["alice"].ask(_question(campaign, "alice", 30, kind=kind), results.append)

    def explained(_: object) -> bool:
        failures = [result for result in results if isinstance(result, Failure)]
        return all("clock" in failure.message for failure in failures if failure.reason != "unknown_agent")

    model.declare(SafetyInvariant("a question that fails for a clock says so", explained))
