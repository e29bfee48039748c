"""Protocol tests as short scripts: pure Nodes in one thread, where nothing moves until the test says so."""

from collections import deque

import msgspec

from sharness_protocol.communication.router import Router
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import digest
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.firewall import pace
from sharness_protocol.firewall.policy import parse_policy
from sharness_protocol.identity.registry import Registry
from sharness_sim import StableStorage
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, keys_of, settings_of
from sharness_sim.wiretap import describe

SERVICES = ("registry", "router")


class Script:
    ends_rests = True
    """Whether an endpoint that rests goes on as soon as nothing else moves, or only in a `wait`."""

    def __init__(self, *names):
        self.now = 1_900_000_000.0
        self.names = names
        self.storage = {name: StableStorage() for name in (*SERVICES, *names)}
        self.lose = lambda recipient, label: False
        """Which of the Router's deliveries are lost. A label reads like `alice: h1 ACTION r0`."""
        self.lose_answer = lambda recipient, label: False
        """Which of the Registry's answers are lost."""
        self.clock_errors, self.router_tells_time = {}, True
        self.settings = {}
        self.said = []
        """The label of everything that members have sent, with its sender."""
        self.nodes, self._timers, self._replies, self._queue = {}, {}, {}, deque()
        self._policies, self._lost, self._lives = {}, {}, 0
        for name in self.storage:
            self.start(name)

    def start(self, name):
        if name == "registry":
            self.nodes[name] = Registry(keys_of(name), ADMISSION_TOKEN)
        else:
            self.nodes[name] = (
                Router(REGISTRY_KEY)
                if name == "router"
                else Endpoint(self.settings.get(name) or settings_of(name), self._policies.get(name))
            )
        self._lives += 1
        self._queue.append((name, n.Boot(digest("script", b"%d" % self._lives))))
        for peer in self._peers(name):
            self._queue += (name, n.LinkUp(peer)), (peer, n.LinkUp(name))
        self._run()

    def crash(self, name):
        del self.nodes[name]
        self._timers = {timer: due for timer, due in self._timers.items() if timer[0] != name}
        self._queue += ((peer, n.LinkDown(name)) for peer in self._peers(name))
        self._run()

    def set_policy(self, name, text):
        self._policies[name] = parse_policy(text)
        self.tell(name, n.PolicyChanged(self._policies[name]))

    def tell(self, name, *events):
        self._queue += ((name, event) for event in events)
        self._run()

    def arrive_late(self, name, label):
        self.tell(name, n.Received("router", self._lost[name, label]))

    def ask(self, name, *bodies):
        """Make Requests, all at once. Returns a list that holds each result once there is one."""
        results = [None] * len(bodies)
        for position, body in enumerate(bodies):
            self._replies[id := len(self._replies)] = results, position
            self._queue.append((name, n.Request(id, body)))
        self._run()
        return results

    def send(self, name, to, content, **params):
        return self.ask(name, api.SendPost(to, content, **params))

    def inbox(self, name):
        return [msgspec.json.decode(row) for row in self.ask(name, api.ReadInbox())[0].deliveries]

    def texts(self, name):
        return [delivery["content"][0]["text"] for delivery in self.inbox(name)]

    def records(self, name):
        return len(tables.RECORDS.all(self.storage[name].rows))

    def wait(self, seconds):
        end = self.now + seconds
        while self._timers and min(self._timers.values()) <= end:
            timer = min(self._timers, key=self._timers.get)
            self.now = self._timers.pop(timer)
            self._queue.append((timer[0], n.TimerFired(timer[1])))
            self._run()
        self.now = end

    def wait_for(self, start):
        """Wait until a member has sent something whose label starts like this."""
        end = self.now + 300
        while not any(label.startswith(start) for label in self.said):
            assert self.now < end, self.said[-20:]
            self.wait(0.05)

    @property
    def quiet(self):
        return not self._timers

    def _peers(self, name):
        return [peer for peer in (self.names if name in SERVICES else SERVICES) if peer in self.nodes]

    def _end_rests(self):
        for timer in [timer for timer in self._timers if timer[1] == pace.TIMER and self.ends_rests]:
            del self._timers[timer]
            self._queue.append((timer[0], n.TimerFired(pace.TIMER)))
        return self._queue

    def _run(self):
        while self._queue or self._end_rests():
            name, event = self._queue.popleft()
            now = self.now + self.clock_errors.get(name, 0)
            for effect in self.nodes[name].handle(event, now) if name in self.nodes else ():
                self._perform(name, effect)

    def _perform(self, name, effect):
        match effect:
            case n.Send(link, message):
                label = describe(message)
                if link == "router":
                    self.said.append(f"{name}: {label}")
                untold = label == "clock" and not self.router_tells_time
                if untold or (name == "registry" and self.lose_answer(link, label)):
                    pass
                elif name != "router" or ":" not in label or not self.lose(link, label):
                    self._queue.append((link, n.Received(name, message)))
                else:
                    self._lost[link, label] = message
            case n.Read() | n.Scan() | n.Write() | n.Claim():
                self._queue.append((name, n.StorageCompleted(effect.id, self.storage[name].perform(effect))))
            case n.SetTimer(timer, delay):
                self._timers[name, timer] = self.now + delay
            case n.CancelTimer(timer):
                self._timers.pop((name, timer), None)
            case n.Reply(request, result):
                results, position = self._replies[request]
                results[position] = result
