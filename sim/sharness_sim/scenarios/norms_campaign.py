"""Collectives and contracts on the campaign's stage, with agents that answer late, wrongly or never."""

from functools import partial
from random import Random
from typing import Any

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.endpoint import api
from sharness_protocol.identity.addresses import format_address
from sharness_protocol.norms.contracts import Asking, Contract, Move, State

from ..engine.model import SystemModel
from .campaign import FAULTS_UNTIL, Campaign
from .deadlines import far_clock, long_sleep, outage
from .owners import READERS
from .tricks import expect

_NUMBER = {"type": "integer", "minimum": 0}
_CONTRACT = Contract(
    version=1,
    name="relay",
    start="first",
    roles={"speaker": "many"},
    notice_seconds=3,
    states={
        "first": State(
            moves=(Move(name="count", role="speaker", to="second", schema=_NUMBER, in_turn=True),),
            timeout_seconds=4,
            on_timeout="second",
        ),
        "second": State(
            moves=(
                Move(name="poll", role="speaker", to="done", ask=Asking(kind="all_gather", sealed=True)),
                Move(name="count", role="speaker", to="first", schema=_NUMBER, in_turn=True),
            ),
            timeout_seconds=4,
            on_timeout="done",
        ),
        "done": State(final=True),
    },
)
_TALK_UNTIL = 15


class _Agent:
    def __init__(self, campaign: Campaign, name: str, operations: list[str]) -> None:
        self._model, self._client, self._name = campaign.model, campaign.clients[name], name
        self._random = Random(f"{campaign.model.seed}/{name}/agent")
        self._operations, self._sends = operations, 0
        self._client.on_delivery = self._hear

    def _hear(self, delivery: dict[str, Any]) -> None:
        random, address = self._random, delivery["address"]
        if self._model.time > _TALK_UNTIL:
            return
        if delivery["kind"] == "request":
            id = delivery["operation_id"]
            self._operations.append(id)
            for _ in range(random.choice((0, 1, 1, 1, 1, 2))):
                if random.random() < 0.15:
                    self._say(address, random.choice(("no", "veto")), answers=id, decline=True)
                else:
                    self._say(address, [data_part(random.choice((1, 2, 2, 3, "many")))], answers=id)
        elif delivery.get("event") == "proposed":
            decision = api.DecideContract(
                address, "reject" if random.random() < 0.03 else "accept", delivery["contract_id"]
            )
            self._client.ask(decision)
        elif contract := delivery.get("contract"):
            if random.random() < 0.08:
                self._client.ask(api.DecideContract(address, "end"))
            elif contract["state"] == "second" and random.random() < 0.15:
                self._say(
                    address, "bids?", operation={"kind": "all_gather", "sealed": True, "deadline_seconds": 2}
                )
            elif f"agent:{self._name}" in contract["turn"] or random.random() < 0.2:
                self._say(address, [data_part(random.choice((1, 1, 1, -1)))])

    def _say(self, address: str, content: object, **params: Any) -> None:
        self._sends += 1
        if self._sends <= 8:
            send = api.SendPost(address, content, f"{self._name}{self._sends}", **params)
            self._client.plan(self._random.choice((0, 0, 0.5, 2.5)), send)


def _forgery(
    operations: list[str], random: Random, now: int
) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    id = random.choice(operations or ["0" * 40])
    forgeries: list[tuple[list[dict[str, Any]], dict[str, Any] | None]] = [
        ([text_part("out of turn")], None),
        ([data_part(7)], None),
        ([data_part("no number")], {"kind": "answer", "operation": id}),
        ([data_part(9)], {"kind": "reveal", "operation": id, "nonce": "0" * 64}),
        ([], {"kind": "commit", "operation": id, "hash": "0" * 64}),
        ([], {"kind": "close", "operation": id, "phase": random.choice(("answers", "reveals"))}),
        ([], {"kind": "unheard of"}),
    ]
    return random.choice(forgeries)


def setup(model: SystemModel) -> None:
    stories = {free_for_all: 84, outage: 10, long_sleep: 3, far_clock: 3}
    (story,) = model.random.choices(list(stories), list(stories.values()))
    model.facts["story"] = story.__name__
    story(model)
    contracts = (f"contract_{event}" for event in ("in_force", "moved", "ended"))
    expect(model, "sealed_answer_revealed", "outage_after_answers", *contracts)


def free_for_all(model: SystemModel) -> None:
    random = model.random
    size = random.choice((2, 2, 3, 3, 4, 4, 4, 4, 4, 5))
    campaign = Campaign(model, size, byzantine=size > 3 and random.random() < 0.5)
    campaign.unrest()
    if random.random() < 0.2:
        campaign.owners.write(random.choice(campaign.names), random.choice(READERS))
    operations: list[str] = []
    campaign.plot.forgery = partial(_forgery, operations)
    campaign.plot.tactics = campaign.plot.tactics - {"silence"} | {"first"}  # which is when it forges posts
    for name in campaign.names:
        _Agent(campaign, name, operations)
    campaign.chatter(2, late=False)
    for number in range(random.choice((1, 1, 2, 3))):
        author, kind = random.choice(campaign.names), random.choice(("gather", "all_gather", "all_reduce"))
        operation: dict[str, Any] = {
            "kind": kind,
            "deadline_seconds": random.choice((2, 6)),
            "schema": _NUMBER,
        }
        if kind != "gather":
            operation |= {"sealed": random.random() < 0.5, "include_self": random.random() < 0.3}
        if kind == "all_reduce":
            operation["reduce"] = random.choice(("majority", "sum", "min", "max"))
        send = api.SendPost(
            format_address(campaign.names, author), "how many?", f"q{number}", operation=operation
        )
        campaign.clients[author].plan(random.choice((0, 0, random.uniform(0, FAULTS_UNTIL))), send)
    if random.random() < 0.5 and model.includes("the contract"):
        owner = random.choice(campaign.names)
        proposal = api.ProposeContract(
            format_address(campaign.names, owner), _CONTRACT, {"speaker": [*campaign.names]}
        )
        model.schedule(
            "propose the contract",
            owner,
            random.choice((0, 3)),
            partial(campaign.clients[owner].ask, proposal),
        )
