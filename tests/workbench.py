"""Parts of alice's endpoint on a real `Io` and store, with no switchboard, links or encryption round them."""

from collections import Counter, deque
from functools import cache
from types import SimpleNamespace

from sharness_protocol.communication.members import Members
from sharness_protocol.core import node as n
from sharness_protocol.core.io import Io
from sharness_protocol.endpoint.conversation.patience import Patience
from sharness_protocol.endpoint.conversation.seat import Seat
from sharness_protocol.endpoint.keyring import Standing
from sharness_protocol.endpoint.store.scope import Scope
from sharness_sim import StableStorage
from sharness_sim.simulated_cluster import REGISTRY_KEY, card_of, keys_of

PAIR, THREE = ("bob",), ("bob", "carol", "dave")
START = 1_900_000_000.0
card = cache(card_of)


class Workbench:
    """Storage Requests are carried out by `run`, and so by everything that looks at an outcome."""

    def __init__(self, others=PAIR, rows=None):
        self.storage, self.io = StableStorage(), Io(bytes(32))
        self.storage.perform(n.Write(0, rows or {}))
        self.io.begin(START)
        self.notes, self.changes, self.wakings = Counter(), [], 0
        self._timers, self._requests, self._said = {}, deque(), []
        self.standings = {name: Standing((card(name),), "trusted") for name in ("alice", *others)}
        self.keyring = SimpleNamespace(
            name="alice", keys=keys_of("alice"), meet=lambda first: self.standings[first.name]
        )
        self.link = SimpleNamespace(connected=True, caught_up=True, is_sending=lambda lane: False)
        members = Members(REGISTRY_KEY, map(card, self.standings))
        self.id, self.patience = members.id, Patience(self.io)
        self.scope = Scope(self.io, self.id, self._wake)
        self.seat = Seat(self.io, self.keyring, self.link, members, None)
        self.seat.send = lambda message, to: self._said.append((message, *to))

    def _wake(self, id):
        self.wakings += 1

    def stand(self, name, state, *later_cards):
        self.standings[name] = Standing((card(name), *later_cards), state)
        self.seat.refresh()

    def run(self, requests=10_000):
        """Carry out at most this many Storage Requests."""
        while True:
            for effect in self.io.finish():
                match effect:
                    case n.Read() | n.Scan() | n.Write():
                        self._requests.append(effect)
                    case n.SetTimer(timer, delay):
                        self._timers[timer] = self.io.now + delay
                    case n.CancelTimer(timer):
                        self._timers.pop(timer, None)
                    case n.Note(name, value):
                        self.notes[name] += value
                    case n.Changed(topic):
                        self.changes.append(topic)
            if not (self._requests and requests):
                return
            request, requests = self._requests.popleft(), requests - 1
            self.io.completed(n.StorageCompleted(request.id, self.storage.perform(request)))

    def said(self, kind=object):
        """Each message of this kind since the last call, followed by its recipients."""
        self.run()
        said, self._said = self._said, []
        return [one for one in said if isinstance(one[0], kind)]

    def stored(self, table, conversation=b""):
        self.run()
        return table.all(self.storage.rows, conversation)

    def row(self, table):
        """The conversation's only row in this table."""
        return self.stored(table, self.id).get(b"")

    @property
    def timers(self):
        """The seconds that each has left."""
        self.run()
        return {timer.partition("/")[0]: round(due - self.io.now, 3) for timer, due in self._timers.items()}

    def wait(self, seconds):
        self.run()
        self.io.begin(self.io.now + seconds)
        for timer in [timer for timer, due in self._timers.items() if due <= self.io.now]:
            if self._timers.pop(timer, None) is not None:
                self.io.fired(timer)
                self.run()
