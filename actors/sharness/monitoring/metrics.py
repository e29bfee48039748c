"""Notes as Prometheus metrics. The only label is the local actor, so no peer or conversation shows."""

from collections.abc import Callable
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from .monitor import Reading

_GAUGES = {
    "ready": "Whether the actor can do its job",
    "connected_agents": "Agents connected to this Router",
    "backlog_bytes": "Backlog in this Router's own memory, as of its last message",
    "feed_connected": "Whether this Router has its shared feed",
    "outbox_posts": "Posts that are stored and not yet certified",
}
_HISTOGRAMS = {
    "send_seconds": (
        "From send to certificate, for the oldest post of each record",
        (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600),
    ),
    "routed_bytes": ("Sizes of the messages that this Router accepted", (512, 2048, 16384, 131072, 1048576)),
}
_COUNTERS = {
    "restarts": "Times that the supervisor restarted the actor",
    "round_changed": "Times that agreement on a record needed a further round",
    "posts_committed": "Posts added to this endpoint's histories",
    "mail_dropped": "Unacknowledged messages that were dropped to keep backlogs within their limits",
    "mail_expired": "Unacknowledged messages in backlogs that expired",
}
# A counter that first appears at 1 hides that step from `rate`.
_FROM_ZERO = {
    "agent": ("round_changed", "posts_committed", "router_resumed", "router_gap"),
    "router": ("mail_dropped", "mail_expired"),
}


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._families: dict[str, Any] = {}
        self._recorder = cache(self._new_recorder)

    def note(self, actor: str, name: str, value: float) -> None:
        self._recorder(actor, name)(value)

    def expose(self, readings: dict[str, Reading]) -> bytes:
        for actor, reading in readings.items():
            zeros = dict.fromkeys(_FROM_ZERO.get(actor.partition(":")[0], ()), 0)
            for name, value in {"ready": reading.problem is None, **zeros, **reading.levels}.items():
                self.note(actor, name, value)
        return generate_latest(self._registry)

    def _new_recorder(self, actor: str, name: str) -> Callable[[float], None]:
        common: dict[str, Any] = {
            "labelnames": ["actor"],
            "namespace": "sharness",
            "registry": self._registry,
        }
        if name not in self._families:
            if name in _GAUGES:
                self._families[name] = Gauge(name, _GAUGES[name], **common)
            elif name in _HISTOGRAMS:
                text, buckets = _HISTOGRAMS[name]
                self._families[name] = Histogram(name, text, buckets=buckets, **common)
            else:
                self._families[name] = Counter(name, _COUNTERS.get(name, f"Count of {name}"), **common)
        verb = "set" if name in _GAUGES else "observe" if name in _HISTOGRAMS else "inc"
        record: Callable[[float], None] = getattr(self._families[name].labels(actor), verb)
        return record
