"""Hosts one Node through all its lives: gives it Events, and acts on its Effects."""

from collections import deque
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any

from sharness_protocol.core import node as n

from . import origins
from .agenda import Call, EnabledAction
from .network import Link, Pipe, Route
from .trace import contents
from .world import EPOCH as EPOCH
from .world import World

INTERRUPTED: Any = type("Interrupted", (), {"__repr__": lambda _: "INTERRUPTED"})()
"""The reply to a Request whose Node crashed before answering."""


class Timer(EnabledAction):
    """A delayed Event. The same id replaces it, and a Crash forgets it."""

    __slots__ = ("_host", "_id", "due")

    def __init__(self, host: "Host", id: str, due: float) -> None:
        self.key, self.lane, self._host, self._id = f"timer {host.name} {id}", host.name, host, id
        self.due = due

    def run(self) -> None:
        del self._host.timers[self._id]
        self._host.step(n.TimerFired(self._id))


class Host:
    def __init__(
        self,
        model: World,
        name: str,
        factory: Callable[[], n.Node],
        find: Callable[[str], "Host"],
        links_only: bool,
    ) -> None:
        self.name, self._model, self._factory, self._find = name, model, factory, find
        self.links_only = links_only
        self.node: n.Node | None = None
        self.storage = model.storage(name)
        self.delivered: list[Any] = []
        self.on_deliver: Callable[[Any], object] | None = None
        self.on_restart: Callable[[], object] | None = None
        self.on_screen: Callable[[n.Screen], object] | None = None
        self.clock_error = 0.0
        self.timers: dict[str, Timer] = {}
        self.routes: dict[str, Route | Pipe] = {}
        self.links: dict[str, Link] = {}
        self.lives = 0
        self._unfinished: deque[n.StorageRequest] = deque()
        self._disk = Call(f"storage {name}", name, self._complete)
        self._requests: deque[tuple[object, Callable[[Any], object], str]] = deque()
        self._door = Call(f"request {name}", name, self._admit)
        self._callers: dict[int, Callable[[Any], object]] = {}
        self._last_request = 0

    @property
    def up(self) -> bool:
        return self.node is not None

    def restart(self) -> None:
        self.lives += 1
        self.node = self._factory()
        self.step(n.Boot(sha256(f"{self._model.seed}/{self.name}/{self.lives}".encode()).digest()))
        if self._requests:
            self._model.agenda.add(self._door, 0)
        for link in self.links.values():
            link.mend()
        if self.on_restart:
            self.on_restart()

    def crash(self) -> None:
        agenda = self._model.agenda
        self.node = None
        for action in (*self.timers.values(), self._disk, self._door):
            agenda.remove(action)
        self.timers.clear()
        for link in self.links.values():
            link.close(by=self)
        writes = [request for request in self._unfinished if isinstance(request, n.Write | n.Claim)]
        self._unfinished.clear()
        if writes:
            kept = range(len(writes) + 1)
            self._model.choose(self.name, "unfinished writes kept", kept, partial(self._keep, writes))
        else:
            self._keep([], 0)

    def _keep(self, writes: list[n.Write | n.Claim], count: int) -> None:
        for write in writes[:count]:
            self.storage.perform(write)
        for watcher in self._model.watchers:
            watcher.crashed(self.name)
        callers, self._callers = self._callers, {}
        for on_reply in callers.values():
            on_reply(INTERRUPTED)

    def request(self, body: object, on_reply: Callable[[Any], object]) -> None:
        """Requests arrive in order. They wait while the Node is down, as a reconnecting client's do."""
        self._requests.append((body, on_reply, origins.of_caller() if self._model.trace else ""))
        if len(self._requests) == 1 and self.node is not None:
            self._model.agenda.add(self._door, 0)

    def drop_requests(self) -> None:
        """Forget the Requests that are waiting, as an agent does that is lost with its endpoint."""
        self._requests.clear()
        self._model.agenda.remove(self._door)

    def _admit(self) -> None:
        body, on_reply, origin = self._requests.popleft()
        if self._model.trace:
            self._model.trace.came_from(origin)
        if self._requests:
            self._model.agenda.add(self._door, 0)
        self._last_request += 1
        self._callers[self._last_request] = on_reply
        self.step(n.Request(self._last_request, body))

    def step(self, event: n.Event) -> None:
        model, node = self._model, self.node
        assert node is not None
        if model.trace is not None:
            model.trace.came_from(origins.of_node(node))
        effects = node.handle(event, EPOCH + model.agenda.now + self.clock_error)
        if model.watchers:
            effects = list(effects)
            for watcher in model.watchers:
                watcher.stepped(self.name, event, effects.copy())
        for effect in effects:
            if type(effect) is n.Send:
                (self.routes.get(effect.link) or self._route(effect.link)).send(effect.message)
            else:
                self._perform(effect)

    def _route(self, target: str) -> Route:
        route = self.routes[target] = Route(self._model, self, self._find(target))
        return route

    def _perform(self, effect: n.Effect) -> None:
        model = self._model
        match effect:
            case n.Write() | n.Read() | n.Scan() | n.Claim():
                self._unfinished.append(effect)
                if len(self._unfinished) == 1:
                    self._start_storage()
            case n.Note(name):
                model.count(name)
            case n.SetTimer(id, delay):
                self._cancel(id)
                timer = self.timers[id] = Timer(self, id, model.agenda.now + delay)
                model.agenda.add(timer, timer.due)
            case n.CancelTimer(id):
                self._cancel(id)
            case n.Reply(request, result):
                if request not in self._callers:
                    raise LookupError(f"{self.name} replied to {request!r}, and has no such Request open")
                self._callers.pop(request)(result)
            case n.Deliver(item):
                self.delivered.append(item)
                if model.trace is not None:
                    model.trace.deliveries.append((self.name, item, contents(item)))
                if self.on_deliver:
                    self.on_deliver(item)
            case n.Close(link):
                if link not in self.links:
                    raise LookupError(f"no Link joins {self.name} and {link}, so it cannot close one")
                self.links[link].close(by=self)
            case n.Choose(name, options, weights):
                model.choose(
                    self.name, name, options, lambda value: self.step(n.Chosen(name, value)), weights
                )
            case n.Screen():
                if self.on_screen:
                    self.on_screen(effect)
            case n.Changed():
                pass  # nobody watches a simulated Node
            case _:
                raise TypeError(f"{self.name} returned {effect!r}, which is not an Effect")

    def notice_clock(self) -> None:
        life = self.lives

        def notice() -> None:
            if self.node is not None and self.lives == life:
                self.step(n.ClockJumped())

        self._model.schedule(f"clock {self.name}", self.name, 0, notice)

    def delay_timers(self, seconds: float) -> None:
        for timer in self.timers.values():
            timer.due += seconds
            self._model.agenda.remove(timer)
            self._model.agenda.add(timer, timer.due)

    def _cancel(self, id: str) -> None:
        if timer := self.timers.pop(id, None):
            self._model.agenda.remove(timer)

    def _start_storage(self) -> None:
        model, writing = self._model, isinstance(self._unfinished[0], n.Write | n.Claim)
        model.agenda.add(self._disk, model.agenda.now + writing * model.write_latency)

    def _complete(self) -> None:
        request = self._unfinished.popleft()
        if self._unfinished:
            self._start_storage()
        self.step(n.StorageCompleted(request.id, self.storage.perform(request)))
