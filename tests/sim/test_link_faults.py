"""Link faults act after the Router. Those that are active test endpoints, and say nothing of the Router."""

import subprocess
import sys

import pytest

from sharness_protocol.communication.router_wire import (
    FROM_ROUTER,
    SIGNED_MESSAGE,
    Delivery,
    SignedMessage,
    Submit,
)
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_sim import Cluster, Explorer, FaultPlan, Inputs, Scenario, Watcher, simulate
from sharness_sim.simulated_cluster import card_of, keys_of


class Speaker:
    """An Endpoint that also submits any bytes that it is given, to bob."""

    def __init__(self, name, inner):
        self.name, self.inner = name, inner

    def handle(self, event, now):
        if not isinstance(event, n.Request):
            return self.inner.handle(event, now)
        signed = SignedMessage.sign(
            keys_of(self.name), card_of(self.name).id, (card_of("bob").id,), event.body * 8, event.body
        )
        return [n.Send("router", encode(Submit(0, encode(signed))))]


class Wire(Watcher):
    def __init__(self, model):
        self.model, self.routed, self.arrived = model, [], []

    def stepped(self, node, event, effects):
        if node == "router":
            self.routed += [e.message for e in effects if isinstance(e, n.Send) and e.link == "bob"]
        elif node == "bob" and isinstance(event, n.Received) and event.link == "router":
            self.arrived.append((self.model.time, event.message))

    def bodies(self):
        deliveries = [(time, FROM_ROUTER.decode(data)) for time, data in self.arrived]
        messages = [(t, SIGNED_MESSAGE.decode(d.message)) for t, d in deliveries if isinstance(d, Delivery)]
        return [(time, message.body) for time, message in messages if message.sender != card_of("bob").id]


def run(effect=None, seed=0):
    """alice sends a1, a2 and a3 to bob at 2, 3 and 8 s, and carol c1 at 4 s. A scope lasts from 1 to 6 s."""
    wires = []

    def setup(model):
        cluster = Cluster(model, ["alice", "bob", "carol"], wrap=Speaker)
        for at, name, body in [
            (2, "alice", b"a1"),
            (3, "alice", b"a2"),
            (4, "carol", b"c1"),
            (8, "alice", b"a3"),
        ]:
            model.request(name, body, at=at)
        if effect:
            model.declare(FaultPlan([(1, cluster.link_faults.fault(effect, "alice", "bob", 5, delay=1.5))]))
        wires.append(Wire(model))
        model.declare(wires[0])

    finished = simulate(Scenario("links", setup), Inputs(seed), Explorer(seed))
    assert finished.finding is None
    return finished, wires[0]


@pytest.mark.parametrize("seed", range(5))
def test_the_inactive_path_keeps_bytes_and_order(seed):
    finished, wire = run(seed=seed)
    assert [data for _, data in wire.arrived] == wire.routed
    assert wire.bodies() == [(2, b"a1"), (3, b"a2"), (4, b"c1"), (8, b"a3")]
    assert finished.facts["evidence"] == "router-conformance"


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        ("drop", [(4, b"c1"), (8, b"a3")]),
        ("delay", [(3.5, b"a1"), (4, b"c1"), (4.5, b"a2"), (8, b"a3")]),
        ("hold", [(4, b"c1"), (6, b"a1"), (6, b"a2"), (8, b"a3")]),  # carol's overtakes what is held
        ("reorder", [(3, b"a2"), (3, b"a1"), (4, b"c1"), (8, b"a3")]),
    ],
)
def test_each_fault_has_its_declared_effect(effect, expected):
    finished, wire = run(effect)
    assert wire.bodies() == expected
    assert {data for _, data in wire.arrived} <= set(wire.routed), "nothing is altered or forged"
    assert wire.routed == run()[1].routed, "the Router's order is untouched"
    assert finished.facts["evidence"] == "fault-tolerance"
    assert [entry.text for entry in finished.ledger] == [
        f"link {effect} alice>bob for 5s",
        "end link alice>bob",
    ]


def test_no_runtime_surface_reaches_the_mechanism():
    held = []

    async def agent(endpoint):
        held.append(endpoint)
        with pytest.raises(Exception, match="unknown field `link_faults`"):
            await endpoint.send("agent:bob", "hi", link_faults={"effect": "drop"})

    def setup(model):
        Cluster(model, ["alice", "bob"]).agent("alice", agent)

    finished = simulate(Scenario("surface", setup), Inputs(0), Explorer(0))
    assert finished.finding is None
    assert finished.facts["evidence"] == "router-conformance"
    assert [name for name in dir(held[0]) if not name.startswith("_")] == [
        "download",
        "messages",
        "save",
        "send",
        "upload",
    ]
    assert all(map(callable, vars(held[0]).values())), "it has no field that leads to the model"

    # Every production module, with /ws, the MCP tools and the commands, loads none of the simulator.
    probe = (
        "import importlib, pkgutil, sys, sharness, sharness_protocol\n"
        "for package in sharness, sharness_protocol:\n"
        "    for module in pkgutil.walk_packages(package.__path__, package.__name__ + '.'):\n"
        "        try:\n"
        "            module.name.endswith('__main__') or importlib.import_module(module.name)\n"
        "        except ImportError:\n"
        "            pass  # it needs an extra\n"
        "print('sharness.attach.server' in sys.modules, [m for m in sys.modules if 'sharness_sim' in m])"
    )
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "True []\n"
