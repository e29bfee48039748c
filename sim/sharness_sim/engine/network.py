"""The simulated network. Envelopes travel alone and in any order; a Link keeps its Messages in order."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from sharness_protocol.core.node import Event, LinkDown, LinkUp, Node, Received

from .agenda import EnabledAction
from .parcel import ATOMS, Parcel
from .world import World

Message = Any
"""A model's own payload. It arrives as it was when it was sent, whatever its sender does with it later."""


class Station(Protocol):
    """A Node's place on the network."""

    name: str
    node: Node | None

    def step(self, event: Event) -> None: ...


def _pack(model: World, message: Message) -> Any:
    try:
        return Parcel(message)
    except Exception as error:  # whatever the Message's own pickling raises
        detail = f"its receiver will see later changes to it ({error})"
        model.warn(f"a {type(message).__name__} cannot be copied", detail)
        return message


class Route:
    """The way from one Node to another, for Envelopes."""

    __slots__ = ("key", "latency", "model", "source", "target")

    def __init__(self, model: World, source: Station, target: Station) -> None:
        self.model, self.source, self.target = model, source.name, target
        self.key = f"deliver {source.name}>{target.name}"
        self.latency = model.latency(source.name, target.name)

    def send(self, message: Message) -> None:
        model = self.model
        model.last_envelope = id = model.last_envelope + 1
        envelope = Envelope(id, self, message if type(message) in ATOMS else _pack(model, message))
        if self.latency:
            model.agenda.add(envelope, model.agenda.now + self.latency)
        else:
            model.agenda.ready.append(envelope)
        if model.trace is not None:
            model.trace.sent(id, self.source, self.target.name, message)


class Envelope(EnabledAction):
    """One transmission. A duplicate is another attempt to deliver the same Envelope."""

    __slots__ = ("id", "packed", "route")

    def __init__(self, id: int, route: Route, packed: Any) -> None:
        self.id, self.route, self.packed = id, route, packed
        self.key, self.lane = route.key, route.target.name

    @property
    def message(self) -> Message:
        return self.packed.open() if type(self.packed) is Parcel else self.packed

    def run(self) -> None:
        route = self.route
        model, target = route.model, route.target
        arrives = target.node is not None and not (model.partitions and model.cut(route.source, target.name))
        if model.trace is not None:
            model.trace.arrived(self.id, arrives)
        if arrives:
            target.step(Received(route.source, self.message))


class Pipe(EnabledAction):
    """One direction of a Link. It is enabled while its oldest Event is due."""

    __slots__ = (
        "_busy_until",
        "_link",
        "_queue",
        "_source",
        "bandwidth",
        "gate",
        "latency",
        "seen",
        "target",
    )

    def __init__(self, link: "Link", source: Station, target: Station) -> None:
        self._link, self._source, self.target = link, source, target
        self.key, self.lane = f"deliver {source.name}>{target.name}", target.name
        self.latency = link.model.latency(source.name, target.name)
        self.bandwidth = link.model.bandwidth(source.name, target.name)
        self._busy_until = 0.0
        self.seen = 0
        """The connection that the target believes to be open."""
        self.gate: Callable[[int, Message], bool] | None = None
        """Asked as each Message is about to arrive. If it says False, it has taken the Message away."""
        self._queue: deque[tuple[float, int, Event, bool]] = deque()

    def send(self, message: Message) -> None:
        link, model = self._link, self._link.model
        if link.open and link.reverse(self).seen == link.connection:
            model.last_envelope += 1
            if type(message) is bytes:
                self._busy_until = max(self._busy_until, model.time) + len(message) / self.bandwidth
            packed = message if type(message) in ATOMS else _pack(model, message)
            self.push(Received(self._source.name, packed), model.last_envelope)
            if model.trace is not None:
                model.trace.sent(model.last_envelope, self._source.name, self.lane, message)

    def push(self, event: Event, id: int) -> None:
        agenda = self._link.model.agenda
        self._queue.append((max(agenda.now, self._busy_until) + self.latency, id, event, True))
        if len(self._queue) == 1:
            agenda.add(self, self._queue[0][0])

    def give_back(self, messages: Sequence[tuple[int, Message]], connection: int) -> None:
        """Put Messages that the gate took ahead of all others. They end with their connection."""
        agenda = self._link.model.agenda
        if messages and self.seen == connection:
            place = sum(not gated for *_, gated in self._queue)  # behind those given back earlier
            for offset, (id, message) in enumerate(messages):
                self._queue.insert(place + offset, (0, id, Received(self._source.name, message), False))
            agenda.remove(self)
            agenda.add(self, 0)

    def drop(self, *, everything: bool) -> None:
        """Lose the Messages in flight, and with `everything` the news of the connection too."""
        agenda = self._link.model.agenda
        agenda.remove(self)
        self._busy_until = 0.0
        for _, id, event, _ in self._queue if (trace := self._link.model.trace) else ():
            if trace and type(event) is Received:
                trace.arrived(id, False)
        self._queue = deque(
            () if everything else (item for item in self._queue if type(item[2]) is not Received)
        )
        if self._queue:
            agenda.add(self, self._queue[0][0])

    def run(self) -> None:
        model = self._link.model
        _, id, event, gated = self._queue.popleft()
        if self._queue:
            model.agenda.add(self, self._queue[0][0])
        if isinstance(event, Received):
            if type(event.message) is Parcel:
                event = Received(event.link, event.message.open())
            if gated and self.gate is not None and not self.gate(id, event.message):
                return
            if model.trace is not None:
                model.trace.arrived(id, True)
        else:
            self.seen = id
        self.target.step(event)


class Link:
    """A connection that reopens by itself. Each side knows it by the other's name."""

    def __init__(self, model: World, one: Station, other: Station, reconnect_after: float) -> None:
        self.model, self.ends = model, (one, other)
        self.open = False
        self.connection = 0
        self._reconnect_after = reconnect_after
        self._dialling = False
        self.pipes = Pipe(self, one, other), Pipe(self, other, one)

    def reverse(self, pipe: Pipe) -> Pipe:
        return self.pipes[pipe is self.pipes[0]]

    def towards(self, node: str) -> Pipe:
        return self.pipes[node != self.pipes[0].lane]

    def mend(self) -> None:
        """Start reconnecting, if nothing stands in the way."""
        if not self.open and not self._dialling and self._possible():
            self._dialling = True
            one, other = (end.name for end in self.ends)
            delay = self._reconnect_after if self.connection else 0
            self.model.schedule(f"connect {one}-{other}", one, delay, self._connect)

    def close(self, *, by: Station | None = None) -> None:
        """What `by` has already sent still arrives. Everything else in flight is lost."""
        for pipe in self.pipes:
            if pipe.target.node is None:
                pipe.drop(everything=True)
                pipe.seen = 0
            elif self.open:
                if by is None or pipe.target is by:
                    pipe.drop(everything=False)
                pipe.push(LinkDown(self.reverse(pipe).lane, "the connection closed"), 0)
        self.open = False
        self.mend()

    def _possible(self) -> bool:
        one, other = self.ends
        return one.node is not None and other.node is not None and not self.model.cut(one.name, other.name)

    def _connect(self) -> None:
        self._dialling = False
        if self._possible():
            self.open = True
            self.connection += 1
            for pipe in self.pipes:
                pipe.push(LinkUp(self.reverse(pipe).lane), self.connection)
