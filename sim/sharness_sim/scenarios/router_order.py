"""Router conformance: with no link fault active, everyone gets the same bytes in one order."""

from sharness_protocol.endpoint.api import SendPost
from sharness_protocol.endpoint.settings import ROUTER

from ..checkers.routing import PLAINTEXT, Blindness, RouterOrder
from ..engine.conditions import BoundedEventually
from ..engine.faults import Crash, Disconnect, FaultPolicy
from ..engine.model import SystemModel
from ..simulated_cluster import Cluster
from .workload import Client

_NAMES = ("alice", "bob", "carol", "dave")


def setup(model: SystemModel) -> None:
    Cluster(model, _NAMES, backlog_messages=model.random.choice((4, 4096)))
    clients = [Client(model, name) for name in _NAMES]
    for client in clients:
        for to in ("group:" + ",".join(_NAMES), f"agent:{_NAMES[_NAMES.index(client.name) - 1]}"):
            client.plan(0, SendPost(to, PLAINTEXT, to))

    def finished(_: object) -> bool:
        return model.quiescent and not any(client.unfinished for client in clients)

    model.declare(
        RouterOrder(as_received=True),
        Blindness(),
        BoundedEventually("every post ends", finished, within_time=90),
        FaultPolicy("disconnects", [Disconnect(name, ROUTER) for name in _NAMES], times=4, every=120),
        FaultPolicy("restarts", [Crash(ROUTER, 0.1)], every=400),
    )
