"""The faults that every model can use."""

import math
from typing import ClassVar

from .host import Host
from .model import Fault as Fault
from .model import FaultPlan as FaultPlan
from .model import FaultPolicy as FaultPolicy
from .model import SystemModel
from .network import Envelope


def _check_seconds(fault: Fault, seconds: float | None) -> None:
    if seconds is not None and not 0 <= seconds < math.inf:
        raise ValueError(f"{fault}: a time is a number of seconds, from 0 up")


class _ProcessFault(Fault, frozen=True):
    node: str

    def check(self, model: SystemModel) -> None:
        model.process(self.node)

    def lane(self) -> str:
        return self.node


class Restart(_ProcessFault, frozen=True):
    """Boots a crashed Node or agent afresh, on what its Stable Storage kept."""

    def __str__(self) -> str:
        return f"restart {self.node}"

    def possible(self, model: SystemModel) -> bool:
        return not model.is_up(self.node)

    def apply(self, model: SystemModel) -> None:
        model.process(self.node).restart()


class Crash(_ProcessFault, frozen=True):
    """Stops a Node or an agent dead. A Node's storage keeps some prefix of its unfinished writes."""

    restart_after: float | None = None

    def __str__(self) -> str:
        return f"crash {self.node}" + ("" if self.restart_after is None else f" for {self.restart_after:g}s")

    def check(self, model: SystemModel) -> None:
        model.process(self.node)
        _check_seconds(self, self.restart_after)

    def possible(self, model: SystemModel) -> bool:
        return model.is_up(self.node)

    def apply(self, model: SystemModel) -> None:
        model.agenda.resume(self.node)
        model.process(self.node).crash()
        if self.restart_after is not None:
            model.plan(Restart(self.node), self.restart_after)


class Pause(_ProcessFault, frozen=True):
    """A Node or agent takes no step for `seconds`, and loses nothing. What fell due comes at once."""

    seconds: float

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} {self.node} for {self.seconds:g}s"

    def check(self, model: SystemModel) -> None:
        model.process(self.node)
        _check_seconds(self, self.seconds)

    def possible(self, model: SystemModel) -> bool:
        return model.is_up(self.node) and self.node not in model.agenda.paused

    def apply(self, model: SystemModel) -> None:
        held = model.agenda.paused.setdefault(self.node, [])
        model.plan(_Resume(self.node, held), self.seconds)


class _Resume(_ProcessFault, frozen=True):
    held: object
    """Tells this Pause from a later one, after a Crash has ended it early."""

    def __str__(self) -> str:
        return f"resume {self.node}"

    def possible(self, model: SystemModel) -> bool:
        return model.agenda.paused.get(self.node) is self.held

    def apply(self, model: SystemModel) -> None:
        model.agenda.resume(self.node)


class Suspend(Pause, frozen=True):
    """A Node's machine sleeps: a Pause in which its Links close and its Timers stop, but not its clock."""

    def check(self, model: SystemModel) -> None:
        model.host(self.node)
        _check_seconds(self, self.seconds)

    def apply(self, model: SystemModel) -> None:
        Pause.apply(self, model)
        host = model.host(self.node)
        host.delay_timers(self.seconds)
        for link in host.links.values():
            link.close()
        host.notice_clock()


class ClockSkew(_ProcessFault, frozen=True):
    """A Node's clock jumps to being `seconds` ahead, or behind if that is negative. Timers are not moved."""

    seconds: float

    def __str__(self) -> str:
        return f"skew {self.node} by {self.seconds:g}s"

    def check(self, model: SystemModel) -> None:
        model.host(self.node)
        _check_seconds(self, abs(self.seconds))

    def apply(self, model: SystemModel) -> None:
        host = model.host(self.node)
        host.clock_error = self.seconds
        host.notice_clock()


class _SideFault(Fault, frozen=True):
    side: tuple[str, ...]

    def check(self, model: SystemModel) -> None:
        if isinstance(self.side, str):
            raise TypeError(f"a partition's side is a list of Nodes: write [{self.side!r}]")
        inside = {model.host(name) for name in self.side}
        if not 0 < len(inside) < sum(isinstance(process, Host) for process in model.processes.values()):
            raise ValueError(f"{self} cuts nothing: each side needs a Node")


class Heal(_SideFault, frozen=True):
    """Ends the Network Partition around `side`."""

    def __str__(self) -> str:
        return f"heal {','.join(self.side)}"

    def possible(self, model: SystemModel) -> bool:
        return frozenset(self.side) in model.partitions

    def apply(self, model: SystemModel) -> None:
        model.partitions.remove(frozenset(self.side))
        for link in model.links:
            link.mend()


class NetworkPartition(_SideFault, frozen=True):
    """Cuts the Nodes of `side` off from all others."""

    heal_after: float | None = None

    def __str__(self) -> str:
        return f"partition {','.join(self.side)}" + (
            "" if self.heal_after is None else f" for {self.heal_after:g}s"
        )

    def check(self, model: SystemModel) -> None:
        _SideFault.check(self, model)
        _check_seconds(self, self.heal_after)

    def possible(self, model: SystemModel) -> bool:
        return frozenset(self.side) not in model.partitions

    def apply(self, model: SystemModel) -> None:
        model.partitions.append(frozenset(self.side))
        for link in model.links:
            if link.open and model.cut(*(end.name for end in link.ends)):
                link.close()
        if self.heal_after is not None:
            model.plan(Heal(tuple(self.side)), self.heal_after)

    def lane(self) -> str:
        return next(iter(self.side), "")


class Disconnect(_ProcessFault, frozen=True):
    """Breaks a Link, losing what is in flight. It reopens by itself."""

    peer: str

    def __str__(self) -> str:
        return f"disconnect {self.node}-{self.peer}"

    def check(self, model: SystemModel) -> None:
        if model.host(self.peer).name not in model.host(self.node).links:
            raise LookupError(f"no Link joins {self.node} and {self.peer}: use a NetworkPartition")

    def possible(self, model: SystemModel) -> bool:
        return model.host(self.node).links[self.peer].open

    def apply(self, model: SystemModel) -> None:
        model.host(self.node).links[self.peer].close()


class Stall(Fault, frozen=True):
    """Lets time pass while enabled actions wait, so that Timers can overtake them."""

    strikes_while_idle: ClassVar[bool] = False
    seconds: float

    def check(self, model: SystemModel) -> None:
        _check_seconds(self, self.seconds)

    def __str__(self) -> str:
        return f"stall {self.seconds:g}s"

    def apply(self, model: SystemModel) -> None:
        model.advance_to(model.time + self.seconds)


class _EnvelopeFault(Fault, frozen=True):
    """Strikes the oldest deliverable Envelope from `source` to `target`. None matches any Node."""

    strikes_while_idle: ClassVar[bool] = False
    source: str | None = None
    target: str | None = None

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} {self.source or '*'}>{self.target or '*'}"

    def check(self, model: SystemModel) -> None:
        hosts = [process for process in model.processes.values() if isinstance(process, Host)]
        sources, targets = ([model.host(name)] if name else hosts for name in (self.source, self.target))
        if all(one.links_only or other.name in one.links for one in sources for other in targets):
            raise ValueError(
                f"{self} strikes Envelopes, and these Nodes talk over Links: "
                "use Disconnect, NetworkPartition or a Cluster's link_faults"
            )

    def possible(self, model: SystemModel) -> bool:
        return self._victim(model) is not None

    def apply(self, model: SystemModel) -> None:
        envelope = self._victim(model)
        assert envelope is not None
        self._strike(model, envelope)

    def lane(self) -> str:
        return self.target or ""

    def _victim(self, model: SystemModel) -> Envelope | None:
        envelopes = (action for action in model.agenda.ready if isinstance(action, Envelope))
        matching = (
            e for e in envelopes if self.source in (None, e.route.source) and self.target in (None, e.lane)
        )
        return next(matching, None)

    def _strike(self, model: SystemModel, envelope: Envelope) -> None:
        raise NotImplementedError


class Lose(_EnvelopeFault, frozen=True):
    """Drops an Envelope that is in flight."""

    def _strike(self, model: SystemModel, envelope: Envelope) -> None:
        model.agenda.remove(envelope)
        if model.trace is not None:
            model.trace.arrived(envelope.id, False)


class Duplicate(_EnvelopeFault, frozen=True):
    """Has an Envelope that is in flight arrive twice."""

    def _strike(self, model: SystemModel, envelope: Envelope) -> None:
        model.agenda.add(Envelope(envelope.id, envelope.route, envelope.packed), 0)


class Delay(_EnvelopeFault, frozen=True):
    """Holds an Envelope that is in flight back for `seconds`."""

    seconds: float = 1.0

    def __str__(self) -> str:
        return f"{_EnvelopeFault.__str__(self)} by {self.seconds:g}s"

    def check(self, model: SystemModel) -> None:
        _EnvelopeFault.check(self, model)
        _check_seconds(self, self.seconds)

    def _strike(self, model: SystemModel, envelope: Envelope) -> None:
        model.agenda.remove(envelope)
        model.agenda.add(envelope, model.time + self.seconds)
