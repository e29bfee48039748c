"""The production actor and supervisor, with every task step in the Decision Stream."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from typing import Any

import msgspec
import trio

from sharness.runtime.actor import Actor
from sharness.runtime.supervisor import Supervised
from sharness_protocol.communication.router import Router
from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.settings import REGISTRY, ROUTER
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.identity.registry import Registry

from ..checkers.routing import PLAINTEXT, RouterOrder
from ..checkers.suite import Suite
from ..engine.conditions import BoundedEventually, Watcher
from ..engine.faults import Crash, Fault, FaultPolicy
from ..engine.host import EPOCH
from ..engine.model import SystemModel
from ..logs import divert_logs
from ..memory import FULL, MemoryDisk, MemoryNetwork
from ..simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, keys_of, settings_of
from .crypto_memory import remember_crypto

_NAMES = ("alice", "bob", "carol")
_POSTS_EACH = 2


class _Machine(Watcher):
    """One supervised actor, its disk and its network."""

    def __init__(self, model: SystemModel, name: str, listeners: dict[str, Any]) -> None:
        self.name, self._model = name, model
        self.disk, self.network = MemoryDisk(model.storage(name)), MemoryNetwork(model, name, listeners)
        self.actor: Actor | None = None
        self.changed = trio.Event()
        self._lives = 0
        model.agent(name, self._supervise)
        model.declare(self)

    async def _supervise(self) -> None:
        def restarting(child: Supervised) -> None:
            if child.state == "restarting":
                assert child.error == FULL, f"{self.name} failed by itself: {child.error}"
                self._model.count("supervisor_restart")
                for watcher in self._model.watchers:
                    watcher.crashed(self.name)

        await Supervised(self.name, self._live, on_change=restarting, max_restarts=100).run()

    async def _live(self, *, task_status: trio.TaskStatus[None]) -> None:
        model, name = self._model, self.name
        self._lives += 1
        self._node: n.Node = Router(REGISTRY_KEY)
        if name != ROUTER:
            self._node = (
                Registry(keys_of(name), ADMISSION_TOKEN) if name == REGISTRY else Endpoint(settings_of(name))
            )
        actor = Actor(
            self,
            network=self.network,
            disk=self.disk,
            listen=None if name in _NAMES else name,
            dial={link: [f"memory://{link}"] for link in (REGISTRY, ROUTER) if name in _NAMES},
            on_note=lambda note, _: model.count(note),
            clock=lambda: EPOCH + model.time,
            seed=2 * sha256(f"{model.seed}/{name}/{self._lives}".encode()).digest(),
        )
        self._become(actor)
        task_status.started()
        await actor.run()

    def handle(self, event: n.Event, now: float) -> Sequence[n.Effect]:
        """Stands between the actor and its Node, to show the checkers every step."""
        effects = self._node.handle(event, now)
        for watcher in self._model.watchers:
            watcher.stepped(self.name, event, effects)
        return effects

    def crashed(self, node: str) -> None:
        if node == self.name:
            self.network.unplug()
            self._become(None)

    def _become(self, actor: Actor | None) -> None:
        self.actor = actor
        self.changed.set()
        self.changed = trio.Event()

    async def call(self, body: object) -> Any:
        """Make a Request as a client would: again, each time that the actor dies."""
        while True:
            actor, changed, results, done = self.actor, self.changed, list[Any](), trio.Event()
            if actor is not None:
                actor.submit(body, partial(_finish, results, done))
            await _first(done, changed)
            if not results or not isinstance(results[0], Failure):
                if results:
                    return results[0]
            elif results[0].reason == "interrupted":
                await changed.wait()
            else:
                raise results[0]


def _finish(results: list[Any], done: trio.Event, result: object) -> None:
    results.append(result)
    done.set()


async def _first(*events: trio.Event) -> None:
    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for event in events:
            nursery.start_soon(wait, event)


class FillDisk(Fault, frozen=True):
    machine: _Machine

    def __str__(self) -> str:
        return f"fill disk of {self.machine.name}"

    def apply(self, model: SystemModel) -> None:
        disk, name = self.machine.disk, self.machine.name
        disk.full = True
        model.schedule(f"free disk of {name}", name, 0.5, partial(setattr, disk, "full", False))

    def lane(self) -> str:
        return self.machine.name


class Reset(Fault, frozen=True):
    machine: _Machine

    def __str__(self) -> str:
        return f"reset connections of {self.machine.name}"

    def apply(self, model: SystemModel) -> None:
        self.machine.network.reset()

    def lane(self) -> str:
        return self.machine.name


async def _talk(model: SystemModel, machine: _Machine) -> None:
    for number in range(_POSTS_EACH):
        key = f"{machine.name}{number}"
        while True:
            try:
                await machine.call(api.SendPost("group:" + ",".join(_NAMES), f"{key} {PLAINTEXT}", key))
                break
            except Failure as failure:
                assert failure.reason in ("unknown_agent", "unavailable", "pending"), failure.message
                await trio.sleep(0.5)
        model.record(machine.name, f"{key}: certified")
    while True:
        actor, changed = machine.actor, machine.changed
        news = actor.news if actor else changed
        page: api.InboxPage = await machine.call(api.ReadInbox())
        ids = [msgspec.json.decode(delivery)["delivery_id"] for delivery in page.deliveries]
        await (machine.call(api.Acknowledge(ids)) if ids else _first(news, changed))


def setup(model: SystemModel) -> None:
    divert_logs()
    remember_crypto(model)
    listeners: dict[str, Any] = {}
    machines = {name: _Machine(model, name, listeners) for name in (REGISTRY, ROUTER, *_NAMES)}
    for name in _NAMES:
        model.agent(f"{name}-agent", partial(_talk, model, machines[name]))
    deliveries = Suite(model, _NAMES).deliveries

    def all_heard(_: object) -> bool:
        due = _POSTS_EACH * (len(_NAMES) - 1)
        return model.quiescent and all(len(deliveries.received[name]) == due for name in _NAMES)

    model.facts["evidence"] = "router-conformance"
    model.declare(
        RouterOrder(as_received=True),
        BoundedEventually("everyone hears everything, and all goes quiet", all_heard, within_time=120),
        FaultPolicy("kills", [Crash(name, 0.2) for name in machines], times=3, until=10, every=600),
        FaultPolicy(
            "disks", [FillDisk(machines[name]) for name in (REGISTRY, *_NAMES)], times=2, until=10, every=600
        ),
        FaultPolicy(
            "resets", [Reset(machine) for machine in machines.values()], times=3, until=10, every=600
        ),
    )
