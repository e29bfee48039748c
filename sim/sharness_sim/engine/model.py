"""The System Model: what a Scenario's setup builds, and the two ways to bring Faults into it."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from random import Random
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from msgspec import Struct

from sharness_protocol.core.node import Node

from .agenda import EnabledAction, VirtualTime
from .conditions import Condition, Snapshot, Watcher
from .host import Host
from .mistakes import misspelt_methods, require_plain
from .network import Link
from .outcomes import RunEnded, RunOutcome
from .trace import Trace
from .world import LedgerEntry as LedgerEntry
from .world import World, check_weights

if TYPE_CHECKING:
    from .tasks import Tasks


class Fault(Struct, frozen=True):
    """Subclass it for faults of your own. Its `str` is its action key, so keep that stable."""

    strikes_while_idle: ClassVar[bool] = True
    """False for a fault that means nothing unless some action is enabled."""

    def check(self, model: "SystemModel") -> None:
        """Called once, after the setup. Raise if this could never do anything in this model."""

    def possible(self, model: "SystemModel") -> bool:
        return True

    def apply(self, model: "SystemModel") -> None:
        raise NotImplementedError

    def lane(self) -> str:
        return ""


def counter_of(fault: Fault) -> str:
    """The milestone that is counted when it strikes."""
    return f"fault_{str(fault).split()[0]}"


class FaultPlan(Struct, frozen=True):
    """Specific faults, each enabled at a Virtual Time or when a milestone is first counted."""

    faults: Sequence[tuple[VirtualTime | str, Fault]]


class FaultPolicy(Struct, frozen=True):
    """Alternatives that exploration may pick, between `after` and `until`.

    Picking one removes its siblings, or does so after `times` picks. `every` is the typical number
    of actions that exploration lets pass before each pick. With `on`, the alternatives are instead
    offered right after each time that milestone is counted. `weights` makes some likelier than others.
    """

    name: str
    alternatives: Sequence[Fault]
    times: int = 1
    after: VirtualTime = 0
    until: VirtualTime = float("inf")
    every: int = 10
    on: str | None = None
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.alternatives, Fault) or not all(isinstance(f, Fault) for f in self.alternatives):
            raise TypeError(f"the Fault Policy {self.name} takes a list of Faults, as in [Crash('a')]")
        if isinstance(self.after, str) or not isinstance(self.on, str | None):
            raise TypeError(f"the Fault Policy {self.name} takes a time as after, and one milestone as on")
        if self.every <= 0 or self.until < self.after:
            raise ValueError(f"the Fault Policy {self.name} needs every > 0, and after <= until")
        check_weights(self.weights, self.alternatives, f"the Fault Policy {self.name}")


Backend = Literal["trio", "asyncio"]
Declaration = Condition | Watcher | FaultPlan | FaultPolicy


class Process(Protocol):
    """What a Crash can stop: a Node, or an agent's tasks."""

    @property
    def up(self) -> bool: ...

    def crash(self) -> None: ...

    def restart(self) -> None: ...


class FaultAction(EnabledAction):
    __slots__ = ("_model", "fault", "policy", "weight")
    waits_in_pause = False

    def __init__(
        self, model: "SystemModel", fault: Fault, policy: FaultPolicy | None, weight: float = 1
    ) -> None:
        self.key, self.lane = str(fault), fault.lane()
        self._model, self.fault, self.policy, self.weight = model, fault, policy, weight

    def possible(self) -> bool:
        return self.fault.possible(self._model)

    def run(self) -> None:
        if self.policy:
            self._model.picks[self.policy.name] += 1
        if self.possible():
            self._model.record(self.lane, self.key, fault=True)
            self._model.count(counter_of(self.fault))
            self.fault.apply(self._model)


class SystemModel(World):
    """Add Nodes, agents, workload, faults and conditions to it. Conditions see it as a Snapshot."""

    def __init__(
        self, seed: int, skipped: Sequence[str], trace: Trace | None, storage_bytes: int, virtual_time: float
    ) -> None:
        super().__init__(seed, trace, storage_bytes)
        self.random = Random(f"setup/{seed}")
        """For shaping the setup. Once the run has begun, use a Choice Point, which can be shrunk."""
        self.observe: Callable[[Snapshot], Any] = lambda snapshot: snapshot
        """Makes the Observation that conditions get."""
        self.facts: dict[str, str] = {}
        """Copied into the Run Report."""
        self.quiescent = False
        self.operations: list[str] = []
        self.links: list[Link] = []
        self.conditions: list[Condition] = []
        self.planned: list[tuple[VirtualTime | str, Fault]] = []
        self.policies: list[tuple[FaultPolicy, list[FaultAction]]] = []
        self.picks: Counter[str] = Counter()
        self.cued: set[str] = set()
        """The milestones that the last action counted, of those that Fault Policies are `on`."""
        self.tasks: Tasks | None = None
        self.processes: dict[str, Process] = {}
        self.spawn: Callable[..., Any] = lambda loop, protocol, command: None
        """Stands in for a process that an asyncio agent starts, or returns None to refuse it."""
        self.looking_back: list[Callable[[], object]] = []
        self.on_advance: Callable[[VirtualTime], object] = lambda time: None
        self._skipped, self._virtual_time = frozenset(skipped), virtual_time

    # Building

    def node(self, name: str, factory: Callable[[], Node], *, links_only: bool = False) -> Host:
        """Add a Node. `factory` is called for each of its lives. `links_only`: it sends no Envelopes."""
        host = Host(self, name, factory, self.host, links_only)
        self._add(name, host)
        return host

    def agent(
        self, name: str, function: Callable[[], Awaitable[object]], *, backend: Backend = "trio"
    ) -> None:
        """Add an async function, whose tasks the engine steps. Each Restart calls it again."""
        if backend == "asyncio":
            from .asyncio_loop import AsyncioAgent

            self._add(name, agent := AsyncioAgent(self, name, function, lambda *asked: self.spawn(*asked)))
            return self.looking_back.append(agent.finished)
        if backend != "trio":
            raise ValueError(f"an agent's backend is trio or asyncio, not {backend!r}")
        from .tasks import Agent, Tasks  # a run of Nodes alone never touches Trio

        self.tasks = self.tasks or Tasks(self)
        self._add(name, Agent(self.tasks, name, function))

    def link(self, one: str, other: str, *, reconnect_after: float = 0.1) -> Link:
        """Join two Nodes by a connection. Without one, their Messages travel as Envelopes."""
        hosts = self.host(one), self.host(other)
        link = Link(self, *hosts, reconnect_after)
        for host, peer in (hosts, hosts[::-1]):
            host.links[peer.name], host.routes[peer.name] = link, link.towards(peer.name)
        self.links.append(link)
        return link

    def declare(self, *declarations: Declaration) -> None:
        for declared in declarations:
            match declared:
                case Watcher():
                    self.watchers.append(declared)
                    for slip in misspelt_methods(type(declared)):
                        self.warn(*slip)
                case FaultPolicy(alternatives=faults, weights=weights):
                    weighted = zip(faults, weights or [1] * len(faults), strict=True)
                    actions = [FaultAction(self, fault, declared, weight) for fault, weight in weighted]
                    self.policies.append((declared, actions))
                    if on := declared.on:
                        self.on_count.setdefault(on, []).append(partial(self.cued.add, on))
                case FaultPlan(faults):
                    for when, fault in faults:
                        self._declare_planned(when, fault)
                case _ if isinstance(declared, Condition):
                    self.conditions.append(declared)
                case _:
                    raise TypeError(f"{declared!r} is not a condition, a Fault Plan or a Fault Policy")

    def includes(self, operation: str) -> bool:
        """Name one operation of the workload. If this says False, the Shrinker has left it out."""
        if operation not in self._skipped:
            self.operations.append(operation)
        return operation not in self._skipped

    def request(
        self,
        node: str,
        body: object,
        *,
        at: VirtualTime = 0,
        on_reply: Callable[[Any], object] = lambda _: None,
    ) -> None:
        """Give a Node a Request, as an operation of the workload."""
        require_plain(on_reply, "on_reply")
        self.counters["requests"] += 1
        if self.includes(name := f"request {self.counters['requests']} to {node}"):
            ask = partial(self.host(node).request, body, on_reply)
            if at <= self.time:
                ask()
            else:
                made = self.awaited["requests"]
                made[name] = False
                self.schedule(f"ask {node}", node, at - self.time, lambda: (ask(), made.update({name: True})))

    # Acting

    def plan(self, fault: Fault, delay: float) -> None:
        self.agenda.add(FaultAction(self, fault, None), self.agenda.now + delay)

    def advance_to(self, time: VirtualTime) -> None:
        if time > self._virtual_time:
            raise RunEnded(RunOutcome.BUDGET_EXHAUSTED, "virtual_time", f"more than {self._virtual_time:g} s")
        self.agenda.advance_to(time)
        self.on_advance(time)

    # Looking

    def is_up(self, node: str) -> bool:
        return self.process(node).up

    def stored(self, node: str) -> Mapping[bytes, bytes]:
        if node not in self.storages:
            self.host(node)  # which says what is wrong with the name
        return MappingProxyType(self.storages[node].rows)

    def delivered(self, node: str) -> Sequence[Any]:
        return tuple(self.host(node).delivered)

    def process(self, name: str) -> Process:
        if name not in self.processes:
            near = get_close_matches(str(name), self.processes, n=1)
            hint = f": did you mean {near[0]}?" if near else ""
            raise LookupError(f"the model has no Node or agent called {name}{hint}")
        return self.processes[name]

    def host(self, name: str) -> Host:
        if not isinstance(host := self.process(name), Host):
            raise LookupError(f"{name} is an agent, not a Node")
        return host

    def _add(self, name: str, process: Process) -> None:
        if name in self.processes:
            raise ValueError(f"the model already has a Node or agent called {name}")
        self.processes[name] = process

    def _declare_planned(self, when: VirtualTime | str, fault: Fault) -> None:
        if not isinstance(fault, Fault):
            raise TypeError(f"a Fault Plan lists (time or milestone, Fault), and {fault!r} is no Fault")
        if isinstance(when, str):
            waiting = [fault]

            def strike_once() -> None:
                if waiting:
                    self.plan(waiting.pop(), 0)

            self.on_count.setdefault(when, []).append(strike_once)
        elif self.includes(f"{fault} at {when:g}s"):
            self.plan(fault, when - self.time)
        else:
            return
        self.planned.append((when, fault))
