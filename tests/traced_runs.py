"""Scripted runs with every kind of mark, for the tests of `inspect` as text and in a browser."""

import trio
from msgspec import Struct

import sharness
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_sim import (
    Cluster,
    Crash,
    Duplicate,
    FaultPlan,
    FaultPolicy,
    Inputs,
    Lose,
    NetworkPartition,
    Quiescence,
    SafetyInvariant,
    Scenario,
    Watcher,
    choose,
    describe,
    simulate,
)
from sharness_sim.inspection import watching_lies
from sharness_sim.scenarios.faulty import FaultyMember, Plot
from sharness_sim.wiretap import Wiretap

HOSTILE = "</script><img src=x onerror=alert(1)>{{7*7}}[red]\x1b[2J\x9b\u202e"
FOUR = ("alice", "bob", "carol", "dave")


class Ping(Struct, frozen=True):
    number: int


class Relay:
    """Sends on whatever it is asked to, stores what it gets, and passes on a countdown."""

    def __init__(self, peer):
        self.peer = peer

    def handle(self, event, now):
        match event:
            case n.Request(_, body):
                return [n.Send(self.peer, body)]
            case n.Received(_, int(count)):
                return [n.Send(self.peer, count - 1)] if count else []
            case n.Received():
                return [n.Write(1, {b"seen": b"yes"})]
        return []


class Script:
    """Strikes with each fault at its first chance, in the order given. Otherwise takes the oldest action."""

    def __init__(self, *faults):
        self.faults = list(faults)

    def choose(self, menu):
        if self.faults and self.faults[0] in (keys := menu.keys()):
            return keys.index(self.faults.pop(0))
        return 0


def pair(model, one="a", other="b"):
    model.node(one, lambda: Relay(other))
    model.node(other, lambda: Relay(one))


def traced(setup, *faults, name="pings", **options):
    scenario = Scenario(name, setup, **options)
    return scenario, simulate(watching_lies(scenario), Inputs(0), Script(*faults), trace=True)


def eventful(model):
    pair(model)
    for number, time in ((1, 0), (2, 1), (3, 2.5), (2**60 + 1, 6)):
        model.request("a", Ping(number), at=time)
    model.declare(
        FaultPolicy("network", [Lose(), Duplicate()], times=2),
        FaultPlan([(2, Crash("b", 1)), (4, NetworkPartition(("a",), 1)), (7, Crash("a"))]),
        SafetyInvariant("a stays up", lambda snapshot: snapshot.is_up("a")),
    )


def hostile(model):
    def fail():
        model.record(HOSTILE, HOSTILE)
        model.count("lone \ud800")
        raise AssertionError(HOSTILE)

    pair(model, HOSTILE)
    model.facts[HOSTILE] = HOSTILE
    model.request(HOSTILE, {"type": HOSTILE, HOSTILE: [HOSTILE]})
    model.schedule(HOSTILE, HOSTILE, 1, fail)


def countdown(model):
    pair(model)
    model.request("a", 20_000)
    model.declare(FaultPlan([(0, Crash("b", 0)), (0.5, NetworkPartition(("b",)))]))
    model.latency = lambda source, target: 1e-6


def of_cluster(setup):
    return traced(setup, "crash dave for 2s", name=setup.__name__, describe=describe)


class Proposed(Watcher):
    def __init__(self, model):
        self.model = model

    def stepped(self, node, event, effects):
        if node == "router" and describe(getattr(event, "message", None)) == "h1 PROPOSE r0":
            self.model.count("proposed")


def lunch(model):
    """Dave crashes while Alice's second post is on its way to him. Later, Carol's posts share a record."""

    async def alice(endpoint):
        await endpoint.send("group:bob,carol,dave", "Hello")
        await trio.sleep_until(trio.current_time() + 1)
        await endpoint.send("group:bob,carol,dave", "Lunch at noon?")

    async def bob(endpoint):
        async for delivery in endpoint.messages():
            await delivery.ack()

    cluster = Cluster(model, FOUR)
    model.declare(Proposed(model), FaultPolicy("mid-post", [Crash("dave", 2)], on="proposed"))
    cluster.agent("alice", alice)
    cluster.agent("bob", bob)
    for text in ("Yes", "Where?", HOSTILE):
        model.request("carol", api.SendPost("group:alice,bob,dave", text), at=8)
    model.declare(Quiescence(lambda _: model.time > 9))


def with_a_liar(model):
    plot = Plot(frozenset({"equivocate", "forge"}), FOUR, True, Wiretap())
    Cluster(
        model, FOUR, wrap=lambda name, node: FaultyMember(model, name, node, plot) if name == "dave" else node
    )
    for at, text in enumerate(("Hello", "Lunch at noon?")):
        model.request("alice", api.SendPost("group:bob,carol,dave", text), at=at)


def retrying(model):
    """The clinic's agent picks the same taken slot twenty times."""
    gave_up = []

    async def clinic(endpoint):
        async for delivery in endpoint.messages():
            for _ in range(20):
                await choose("slot", ["09:00", "10:00"])
            await sharness.reply(endpoint, delivery, "Sorry")
            gave_up.append(delivery)

    def finds_a_slot(_):
        assert not gave_up, (
            "the agent asked its model for a free slot twenty times, and it was taken each time"
        )
        return True

    cluster = Cluster(model, ["clinic", "ann"])
    cluster.agent("clinic", clinic)
    cluster.agent("ann", lambda endpoint: endpoint.send("agent:clinic", "Today?"))
    model.declare(SafetyInvariant("every patient who asks is given one of the free slots", finds_a_slot))
