"""The parts on an Endpoint's agent side, with a store and a clock, but no conversation and no link."""

from collections import Counter, deque
from itertools import count
from types import SimpleNamespace

import msgspec

from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.core.io import Io
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.delivery.held import HeldDeliveries
from sharness_protocol.endpoint.delivery.inbox import Inbox
from sharness_protocol.endpoint.gatekeeper import Gatekeeper
from sharness_protocol.endpoint.losses import Losses
from sharness_protocol.endpoint.sending.approvals import Approvals
from sharness_protocol.endpoint.sending.gathers import Gathers
from sharness_protocol.endpoint.sending.receipts import Receipts
from sharness_protocol.endpoint.shelf import Shelf
from sharness_protocol.firewall.policy import parse_policy
from sharness_sim import StableStorage
from sharness_sim.simulated_cluster import settings_of

START = 1_900_000_000.0


def told(result):
    """A failure as a value that can be compared."""
    return (result.reason, result.message, result.details) if isinstance(result, Failure) else result


class LoneParts:
    """They are alice's. A test calls them directly, and `run` performs the Effects."""

    def __init__(self, policy=""):
        self.storage, self.now, self._policy = StableStorage(), START, parse_policy(policy)
        self.link, self._ids = SimpleNamespace(connected=True), count()
        self.changes, self.notes, self.screens, self.deliveries = [], Counter(), [], []
        self._replies = {}
        self.restart()

    def restart(self):
        self.io = io = Io(b"%32d" % next(self._ids))
        io.begin(self.now)
        self.timers = {}
        self.losses = Losses(io, lambda: self.inbox.new_id(), lambda: None)
        self.gates, self.inbox = Gatekeeper(io, self._policy), Inbox(io, self.losses, Shelf(io))
        self.held = HeldDeliveries(io, "alice", self.inbox, self.gates)
        self.receipts = Receipts(io, settings_of("alice"), self.losses, self.link, self.deliveries.append)
        self.gathers = Gathers(io, "alice", self.receipts, self.deliveries.append)
        self.approvals = Approvals(io, "alice", self.gates, self.receipts, self.losses)
        for part in self.inbox, self.losses, self.gates, self.held, self.gathers, self.approvals:
            part.boot(dict(sorted(self.storage.rows.items())))
        self.run()

    def caller(self):
        """Someone to answer, and the list of the answers."""
        answers = self._replies[id := next(self._ids)] = []
        return api.Caller(self.io, id, api.Call()), answers

    def ask(self, method, *arguments):
        caller, answers = self.caller()
        method(caller, *arguments)
        self.run()
        [answer] = answers
        return answer

    def run(self):
        completions = deque()
        while True:
            while self.gates.pace.give_turn():
                pass
            for effect in self.io.finish():
                match effect:
                    case n.Read() | n.Scan() | n.Write():
                        completions.append(n.StorageCompleted(effect.id, self.storage.perform(effect)))
                    case n.SetTimer(timer, delay):
                        self.timers[timer] = self.now + delay
                    case n.CancelTimer(timer):
                        del self.timers[timer]
                    case n.Reply(request, result):
                        self._replies[request].append(told(result))
                    case n.Changed(topic):
                        self.changes.append(topic)
                    case n.Note(name):
                        self.notes[name] += 1
                    case n.Screen():
                        self.screens.append(effect)
            if not completions:
                return
            self.io.completed(completions.popleft())

    def fire(self, timer):
        self.now = self.timers.pop(timer)
        self.io.begin(self.now)
        self.io.fired(timer)
        self.run()

    def wait(self, seconds):
        self.run()
        end = self.now + seconds
        while self.timers and min(self.timers.values()) <= end:
            self.fire(min(self.timers, key=self.timers.get))
        self.now = end
        self.io.begin(end)

    def due(self):
        """In how many seconds each timer fires."""
        self.run()
        return sorted(at - self.now for at in self.timers.values())

    def announced(self):
        """The topics that watchers were told of since the last call."""
        self.run()
        topics, self.changes = set(self.changes), []
        return topics

    def rows(self, table):
        self.run()
        return {name.decode("latin-1"): row for name, row in table.all(self.storage.rows).items()}

    def pending(self):
        return [msgspec.json.decode(row) for row in self.ask(self.inbox.read, None, 100).deliveries]

    def withheld(self):
        return self.ask(self.held.read, api.ReadHeld())

    def decisions(self):
        """Without their times."""
        return [msgspec.structs.astuple(one)[1:] for one in self.ask(self.gates.read_log, 100)]
