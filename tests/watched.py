"""A Script that also keeps what its Nodes tell their hosts, with shorthands for an agent and its owner."""

from collections import Counter, defaultdict
from types import SimpleNamespace

from script import Script
from sharness_protocol.communication.content import data_part
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store.read_model import ReadModel

TRIO = "group:alice,bob,carol"
_LASTING = b"charter", b"head", b"exchange", b"contracts", b"recovery", b"oldest-cards", b"forgotten"
_OPEN_HEIGHT = b"ballot", b"body/", b"refusals", b"unfinished/", b"judged/", b"invited-at"


def data(value):
    return [data_part(value)]


def reason(result):
    """How a send ended: `sent`, the reason for its failure, or None while it has not."""
    return result and getattr(result, "reason", "sent")


def leftovers(storage):
    """The stored rows that stand for unfinished work. The layout is a released format."""
    return [
        key
        for key in storage.rows
        if key.startswith((b"busy/", b"unfinished/", b"gather/", b"tripped/"))
        or (key.startswith(b"live/") and not key.endswith(_LASTING))
    ]


def outside(storage):
    """A store as history, search and proofs read it."""

    def scan(start, end, limit=None, max_bytes=None):
        return storage.perform(n.Scan(0, start, end, limit, max_bytes))

    return ReadModel(SimpleNamespace(get=storage.rows.get, scan=scan))


class Watched(Script):
    def __init__(self, *names):
        self.notes = defaultdict(Counter)
        """For each Node, the sum of each of its counters."""
        self.screens = defaultdict(list)
        """For each endpoint, the questions to its owner's check that the test has not answered."""
        self.wakings = Counter()
        """How often each agent was told that there is something to read."""
        self.stored = defaultdict(list)
        """Each Node's Storage Requests."""
        super().__init__(*names)
        self.said.clear()

    def _perform(self, name, effect):
        match effect:
            case n.Note(counter, value):
                self.notes[name][counter] += value
            case n.Screen():
                self.screens[name].append(effect)
            case n.Deliver():
                self.wakings[name] += 1
            case n.Read() | n.Scan() | n.Write():
                self.stored[name].append(effect)
        super()._perform(name, effect)

    def restart(self, *names):
        for name in names:
            self.crash(name)
            self.screens.pop(name, None)
            self.start(name)

    def one(self, name, body):
        return self.ask(name, body)[0]

    def take(self, name):
        """Read the inbox, and acknowledge it."""
        deliveries = self.inbox(name)
        self.ask(name, api.Acknowledge([delivery["delivery_id"] for delivery in deliveries]))
        return deliveries

    def held(self, name):
        return self.one(name, api.ReadHeld())

    def decisions(self, name):
        return [(each.gate, each.action, each.rule) for each in self.one(name, api.ReadDecisions())]

    def judge(self, name, allow, why=""):
        """Answer the one question that the owner's check has, and return what it was about."""
        [screen] = self.screens.pop(name)
        self.tell(name, n.Verdict(screen.id, allow, why))
        return screen.subject.subject

    def settles(self, failed=False):
        """Whether all goes quiet, with no unfinished work left in any store.

        Where the last post `failed`, its height is still open, and the votes at that height are kept.
        """
        self.wait(100)
        left = [key for name in self.names for key in leftovers(self.storage[name])]
        return self.quiet and all(failed and any(part in key for part in _OPEN_HEIGHT) for key in left)
