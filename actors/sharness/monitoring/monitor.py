"""What one process knows about its actors. Each actor reports to a Probe, which outlives its restarts."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..runtime.ports import DiskError
from ..runtime.recorder import Recorder
from ..runtime.recording_format import Recipe
from ..runtime.supervisor import Supervised

if TYPE_CHECKING:
    from .metrics import Metrics

_log = logging.getLogger("sharness")

_LOGGED = {  # Notes that are rare, and that no stranger can cause at will
    "router_resumed": "reconnected to a Router, and missed nothing",
    "router_gap": "reconnected to a Router, which had lost its place",
    "backlog_full": "dropped mail, because a backlog or all of them were full: see mail_dropped_total",
    "backlog_expired": "dropped mail that its agent had not come for: see mail_expired_total",
    "contradiction_kept": "kept proof that a member contradicted itself",
    "loop_broken": "paused a conversation that looks like a loop",
}


@dataclass(frozen=True)
class Reading:
    """How an actor is at this moment."""

    problem: str | None = None
    """Why it cannot do its job, if it cannot."""
    levels: dict[str, float] = field(default_factory=dict)


class Probe:
    def __init__(self, actor: str, metrics: "Metrics | None" = None, *, record: bool = False) -> None:
        self.actor, self.record = actor, record
        self.state = "starting"
        self.inspect: Callable[[], Awaitable[Reading]] | None = None
        """Set by each life of an actor that depends on something."""
        self._metrics = metrics
        self._restarts = 0

    def note(self, name: str, value: float) -> None:
        if self._metrics:
            self._metrics.note(self.actor, name, value)
        if name in _LOGGED:
            _log.info("%s %s", self.actor, _LOGGED[name], extra={"event": name, "actor": self.actor})

    def recorder(self, folder: Path, name: str, recipe: Recipe) -> Recorder | None:
        return Recorder(folder, name, recipe) if self.record else None

    def changed(self, child: Supervised) -> None:
        self.state = child.state
        self.note("restarts", child.restarts - self._restarts)
        self._restarts = child.restarts
        _log.info("%s is %s", self.actor, child.state, extra={"event": child.state, "actor": self.actor})

    async def read(self) -> Reading:
        if self.state != "running":
            return Reading(f"its state is {self.state}")
        with trio.move_on_after(limits.HEALTH_TIMEOUT):
            try:
                return await self.inspect() if self.inspect else Reading()
            except (DiskError, Failure) as error:
                return Reading(str(error))
        return Reading(f"no answer in {limits.HEALTH_TIMEOUT:g} s")


class Monitor:
    def __init__(self, metrics: "Metrics | None" = None) -> None:
        self.metrics, self.record = metrics, False
        self.probes: dict[str, Probe] = {}

    def probe(self, actor: str) -> Probe:
        self.probes[actor] = Probe(actor, self.metrics, record=self.record)
        return self.probes[actor]

    async def read(self) -> dict[str, Reading]:
        readings = dict.fromkeys(self.probes, Reading())

        async def read(probe: Probe) -> None:
            readings[probe.actor] = await probe.read()

        async with trio.open_nursery() as nursery:
            for probe in self.probes.values():
                nursery.start_soon(read, probe)
        return readings
