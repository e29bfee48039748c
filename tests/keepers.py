"""A Script in which stores are lost and keys are changed."""

from types import SimpleNamespace

from msgspec.structs import replace

from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.store.salvage import salvage
from sharness_protocol.identity.admission import make_invitation
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.registry_wire import Revoke
from sharness_sim import StableStorage
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, card_of, secret_of, settings_of
from watched import Watched

FOUR = "alice", "bob", "carol", "dave"
GROUP = "group:alice,bob,carol,dave"
LATER = 2 * 10**9


class Keepers(Watched):
    def say(self, name, to, *texts):
        for text in texts:
            sent = self.send(name, to, text, key=text)
            self.wait(8)
            assert isinstance(sent[0], api.Sent), sent
        return sent[0]

    def backup(self, name):
        return dict(self.storage[name].rows)

    def put_back(self, name, rows, told=None):
        if name in self.nodes:
            self.crash(name)
        self.storage[name] = StableStorage()
        self.storage[name].perform(n.Write(0, rows | ({tables.LOST.key(): told.encode()} if told else {})))
        self.start(name)

    def damage(self, name, *keys):
        sound = StableStorage()
        sound.perform(n.Write(0, {key: row for key, row in self.backup(name).items() if key not in keys}))
        reader = SimpleNamespace(
            get=sound.rows.get, scan=lambda start, end, max_bytes: sound.perform(n.Scan(0, start, end))
        )
        self.put_back(name, dict(salvage(reader, keys)))

    def keys(self, name, table):
        return sorted(key for key in self.storage[name].rows if key.startswith(table.prefix))

    def status(self, name):
        return self.one(name, api.GetStatus())

    def marks(self, name):
        return [(one["content"][0]["text"], one.get("recovered", False)) for one in self.take(name)]

    def twin(self, name, twin):
        """Start a copy of that agent's folder under another name."""
        self.names += (twin,)
        self.settings[twin] = self.settings.get(name) or settings_of(name)
        self.put_back(twin, self.backup(name))

    def reconnect(self, name):
        self.tell("router", n.LinkDown(name))
        self.tell(name, n.LinkDown("router"))
        self.tell("router", n.LinkUp(name))

    def _with_new_key(self, name, generation):
        card_of(name, generation)
        old = self.settings.get(name) or settings_of(name)
        return replace(old, later_keys=(*old.later_keys, Keys(secret_of(name, generation))))

    def rotate(self, name, generation=1):
        self.settings[name] = self._with_new_key(name, generation)
        return self.one(name, api.RotateKey(secret_of(name, generation)))

    def replace_key(self, name, generation=1, order=None):
        """The whole folder was lost, and the operator gives the name to a new one."""
        new = self._with_new_key(name, generation)
        order = order or make_invitation(
            ADMISSION_TOKEN, name, new.principal, LATER + generation, "replacement"
        )
        self.settings[name] = replace(new, keys=new.later_keys[-1], later_keys=(), credential=order)
        self.put_back(name, {})
        return order

    def trust(self, name, *owners):
        for owner in owners:
            [change] = self.status(owner).keys
            assert self.one(owner, api.TrustKey(name, change.fingerprint)) is None

    def revoke(self, name):
        order = Revoke(1, name, make_invitation(ADMISSION_TOKEN, name, "", LATER, "revocation"))
        self.tell("registry", n.LinkUp("operator"), n.Received("operator", encode(order)))

    def _perform(self, name, effect):
        closes = isinstance(effect, n.Close) and effect.link in self.nodes
        if closes and (name, n.LinkDown(effect.link)) not in self._queue:
            ends = (name, effect.link), (effect.link, name)
            self._queue += ((one, n.LinkDown(other)) for one, other in ends)
            if name not in ("registry", "router"):
                self._queue += ((one, n.LinkUp(other)) for one, other in ends)
        super()._perform(name, effect)
