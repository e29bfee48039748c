"""The parts of alice's endpoint that deal with the Registry, which the test plays. The rest only listen."""

import re
from types import SimpleNamespace

from msgspec.structs import replace

from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import WIRE_VERSION, encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.core.io import Io
from sharness_protocol.endpoint.keyring import Keyring
from sharness_protocol.endpoint.links.registry_link import RegistryLink
from sharness_protocol.endpoint.losses import Losses
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.upkeep.directory import Directory
from sharness_protocol.endpoint.upkeep.enrolment import Enrolment
from sharness_protocol.endpoint.upkeep.news import NewsReader
from sharness_protocol.endpoint.upkeep.presence import Presence
from sharness_protocol.endpoint.upkeep.witness import Witness
from sharness_protocol.identity import registry_wire as w
from sharness_protocol.identity.successions import Succession, rotation_hash
from sharness_sim import StableStorage
from sharness_sim.simulated_cluster import KEYS_OF, REGISTRY_KEY, card_of, keys_of, settings_of

ALICE, BOB = ([card_of(name, generation) for generation in range(4)] for name in ("alice", "bob"))
NOW = 1_900_000_000.0
AWAY = "unavailable", "cannot reach the Registry (gone): try again"
DENIED = "overloaded", "the Registry refused: not now"


def rotated(old, new, generation=1):
    consent = KEYS_OF[old.id].sign(rotation_hash(REGISTRY_KEY, old, new.id))
    return Succession.issue(keys_of("registry"), old, new, generation, consent, b"")


def replaced(old, new, generation=1):
    """Or revoked, without a `new` card."""
    return Succession.issue(keys_of("registry"), old, new, generation, None, b"")


def row(table, value, name=b"", conversation=b""):
    return {table.key(name, conversation): table.encode(value)}


def lines(*successions):
    return {
        key: value
        for one in successions
        for key, value in row(t.SUCCESSIONS, one, f"{one.name}/{one.generation}").items()
    }


def holding(*cards):
    """Settings for an agent that has the keys of these later cards too."""
    return {"later_keys": tuple(KEYS_OF[card.id] for card in cards)}


def _taken(items):
    taken, items[:] = items[:], []
    return taken


class Parts:
    """With `present`, a new link goes through `presence`. Otherwise it opens at once."""

    def __init__(self, *rows, card=ALICE[0], present=False, **settings):
        self.io, self.storage, self.timers = (io := Io(bytes(32))), StableStorage(), {}
        self._calls, self._asked, self._open, self._told, self._results = [], [], [], [], []
        self.trusted_by_policy = []
        for some in (row(t.SELF, card) if card else {}, *rows):
            self.storage.perform(n.Write(0, some))
        self.settings = me = replace(settings_of("alice"), **settings)
        router = self._listener("card_changed", "retire", "wait_for_registry", "go_ahead")
        loader = self._listener("keys_changed")
        loader.remind = lambda names, then: (names and self._calls.append(("remind", names)), then())
        gates = SimpleNamespace(
            policy=SimpleNamespace(keys=SimpleNamespace(trust_replaced=self.trusted_by_policy)),
            text_refusal=lambda parts: re.search("forbidden|^$", parts[0]["text"]),
        )
        self.keyring = keyring = Keyring(io, me)
        self.losses = losses = Losses(io, lambda: f"at {io.now - NOW:.0f}", self.hook("declared"))
        self.registry = registry = RegistryLink(
            io,
            me,
            keyring,
            lambda: self.presence.greeted() if present else registry.open(),
            lambda at: self.presence.look(at),
        )
        self.directory = Directory(io, me, keyring, registry, gates)
        self.news = news = NewsReader(io, me, keyring, losses, registry, router, loader, gates)
        self.enrolment = Enrolment(io, me, keyring, losses, registry, router, news)
        self.witness = Witness(io, keyring, losses, registry, router)
        self.presence = Presence(
            io, keyring, losses, registry, router, news, self.enrolment, self.witness, self.hook("present")
        )
        io.begin(NOW)
        for part in keyring, losses, news, self.enrolment, self.witness, registry, self.directory:
            part.boot(dict(self.storage.rows))
        self.run()

    def _listener(self, *names):
        return SimpleNamespace(**{name: self.hook(name) for name in names})

    def hook(self, name):
        return lambda *args: self._calls.append((name, *args) if args else name)

    def reply(self, result=None):
        """For any part's callback, and as a Caller."""
        self._results.append((result.reason, result.message) if isinstance(result, Failure) else result)

    def run(self):
        events = self.io.finish()
        for effect in events:
            match effect:
                case n.Read() | n.Scan() | n.Write() | n.Claim():
                    self.io.completed(n.StorageCompleted(effect.id, self.storage.perform(effect)))
                    events += self.io.finish()
                case n.Send("registry", message):
                    self._open.append(question := w.TO_REGISTRY.decode(message))
                    self._asked.append(replace(question, id=0))
                case n.SetTimer(timer, delay):
                    self.timers[timer] = delay
                case n.CancelTimer(timer):
                    self.timers.pop(timer, None)
                case n.Changed(said) | n.Note(said):
                    self._told.append(said)
                case _:
                    self._calls.append(effect)
        return self

    def calls(self):
        """What the rest of the endpoint was told to do. Like the next three, since the last look."""
        return _taken(self.run()._calls)

    def asked(self):
        return _taken(self.run()._asked)

    def results(self):
        return _taken(self.run()._results)

    def told(self):
        """The changes and the notes that the host has heard of."""
        return set(_taken(self.run()._told))

    def clear(self):
        self.calls(), self.asked(), self.results(), self.told()
        return self

    def stored(self, table, name=b""):
        return table.get(self.run().storage.rows, name)

    def restarted(self):
        return Parts(self.run().storage.rows, card=None, later_keys=self.settings.later_keys)

    def at(self, seconds):
        self.run().io.begin(NOW + seconds)

    def fire(self, timer):
        del self.run().timers[timer]
        self.io.fired(timer)

    def hear(self, said):
        self.run().registry.receive(encode(said))
        return self.run()

    def answer(self, kind, *fields):
        """The oldest question that is open."""
        return self.hear(kind(self.run()._open.pop(0).id, *fields))

    def deny(self):
        return self.answer(w.Denied, "overloaded", "not\n now")

    def connect(self, bulletin=True):
        self.hear(w.Greeting(WIRE_VERSION, REGISTRY_KEY))
        assert self.asked() == [w.Browse(0, w.WHAT_ELSE, "")]
        return self.answer(w.Abilities, ("bulletin",)) if bulletin else self.answer(w.Cards, ())

    def disconnect(self):
        self.run()._open.clear()
        self.registry.down("gone")
        return self.run()

    def publish(self, *entries, start=0, total=None):
        """Answer with a page of the bulletin."""
        end = start + len(entries)
        return self.answer(w.News, start, entries, b"mark %d" % end if end else b"", total or end)
