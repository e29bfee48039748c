"""What a year does to an agent: its store is lost or goes back in time, and its key is changed or stolen."""

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import cast

from msgspec.structs import replace

from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.settings import REGISTRY, ROUTER, Settings
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.store.read_model import Reader
from sharness_protocol.endpoint.store.salvage import salvage
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.identity import registry_wire as w
from sharness_protocol.identity.admission import make_invitation
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.registry import life_key

from ..checkers.survival import NoContradiction, OneHistory, RetiredKeys
from ..engine.faults import Crash, Restart
from ..engine.model import SystemModel
from ..engine.world import EPOCH
from ..simulated_cluster import ADMISSION_TOKEN, card_of, secret_of, settings_of
from .workload import Client

THIEF, OPERATOR = "thief", "operator"
STOLEN = "stolen"
"""How the posts start that a thief makes once everyone knows its key to be retired."""
_Rewrite = Callable[[n.Rows], Mapping[bytes, bytes]]


class _Operator:
    """Says each Request's body to the Registry, until that has answered."""

    def __init__(self) -> None:
        self._orders: dict[int, w.Revoke] = {}

    def handle(self, event: n.Event, now: float) -> list[n.Effect]:
        if isinstance(event, n.Request):
            self._orders[event.id] = replace(event.body, id=event.id)
        elif isinstance(event, n.Received):
            said = w.FROM_REGISTRY.decode(event.message)
            if not isinstance(said, w.Greeting | w.Look):
                return [n.Reply(said.id, said)] if self._orders.pop(said.id, None) else []
        else:
            return []
        return [n.Send(REGISTRY, encode(order)) for order in self._orders.values()]


class Mishaps:
    """`on_loss` is told of each agent that has come back with less than it had."""

    def __init__(
        self, model: SystemModel, history: OneHistory, honesty: NoContradiction, keys: RetiredKeys
    ) -> None:
        self._model, self._history, self._honesty, self._keys = model, history, honesty, keys
        self.clients: dict[str, Client] = {}
        self.on_loss: Callable[[str, bool], object] = lambda name, keeps_secret: None
        self.must_report: set[str] = set()
        self.gone: set[str] = set()
        self.unfinished = 0
        self._settings: dict[str, Settings] = {}
        self._generation: dict[str, int] = {}
        self._rewrites: dict[str, list[_Rewrite]] = {}
        self._backups: dict[str, n.Rows] = {}

    def add_nodes(self) -> None:
        model = self._model
        model.node(OPERATOR, _Operator, links_only=True)
        model.link(OPERATOR, REGISTRY)
        model.node(THIEF, lambda: self.wrap(THIEF, Endpoint(settings_of(THIEF))), links_only=True)
        model.link(THIEF, ROUTER)
        model.plan(Crash(THIEF), 0)

    def wrap(self, name: str, node: n.Node) -> n.Node:
        """A store changes while its Node is down, so that is done as the next life begins."""
        storage = self._model.storage(name)
        for rewrite in self._rewrites.pop(name, ()):
            rows = rewrite(dict(storage.rows))
            self._history.lost_by(name, rows)
            self._honesty.lost_by(name)
            storage.perform(n.Write(0, dict.fromkeys(storage.rows)))
            self._keys.lost_by(name)
            storage.perform(n.Write(0, dict(rows)))
            self.unfinished -= 1
        return Endpoint(self._settings[name]) if name in self._settings else node

    def back_up(self, name: str) -> None:
        self._backups[name] = dict(self._model.stored(name))

    def restore(self, name: str, down: float) -> None:
        self._lose(name, down, lambda rows: self._backups[name] | {tables.LOST.key(): b"restored"})

    def roll_back(self, name: str, down: float) -> None:
        """Nobody tells it. If the Registry has not seen the later store, only its peers can."""

        def rewrite(rows: n.Rows) -> n.Rows:
            life = self._model.stored(REGISTRY).get(life_key(name))
            count = tables.LIFE.get(self._backups[name]) or 0
            if not count or not life or w.LIFE.decode(life).count <= count:
                return self._backups[name] | {tables.LOST.key(): b"restored"}
            self._model.count("rolled_back_untold")
            return self._backups[name]

        self._lose(name, down, rewrite)

    def delete(self, name: str, down: float) -> None:
        self._lose(name, down, lambda rows: {})

    def damage(self, name: str, down: float, places: list[float], *, named: bool) -> None:
        def rewrite(rows: n.Rows) -> n.Rows:
            keys = sorted(rows)
            damaged = {keys[int(place * len(keys))] for place in places if keys}
            sound = {key: rows[key] for key in keys if key not in damaged}

            def scan(start: bytes, end: bytes, max_bytes: int) -> n.Rows:
                return {key: row for key, row in sound.items() if start <= key < end}

            reader = cast(Reader, SimpleNamespace(get=sound.get, scan=scan))
            return dict(salvage(reader, damaged if named else None))

        self._lose(name, down, rewrite)

    def restore_registry(self, down: float) -> None:
        self._rewrite(REGISTRY, down, lambda rows: self._backups[REGISTRY])

    def rotate(self, name: str, *, robbed: bool) -> None:
        def done(result: object) -> None:
            if isinstance(result, Failure):
                self._model.schedule(f"rotate {name} again", name, 1, ask)
            elif robbed:
                self._rob_later(name, old, rows, card_of(name, self._generation[name] - 1).id)
            else:
                self.unfinished -= 1

        old, rows = self._current(name), dict(self._model.stored(name))
        secret = self._next_secret(name)
        self._settings[name] = replace(old, later_keys=(*old.later_keys, Keys(secret)))
        self.must_report.add(name)
        self.unfinished += 1
        ask = partial(self.clients[name].ask, api.RotateKey(secret), done)
        ask()

    def rob_while_asleep(self, name: str, to: str, seconds: float) -> None:
        """The thief speaks for a while, until the owner wakes and rotates."""

        def wake() -> None:
            self._model.plan(Crash(THIEF), 0)
            self.unfinished -= 1
            self.rotate(name, robbed=False)

        self.unfinished += 1
        self._model.count(f"{name} spoke blindly")
        self._model.plan(Crash(name, seconds + 0.1), 0)
        self._start_thief(self._current(name), lambda: dict(self._model.stored(name)))
        for number in range(3):
            self._model.host(THIEF).request(api.SendPost(to, f"by a thief {number}"), lambda _: None)
        self._model.schedule("the owner wakes", name, seconds, wake)

    def replace_key(self, name: str, down: float, trusted_after: float, *, keeps_store: bool) -> None:
        old, keys = self._current(name), Keys(self._next_secret(name))
        order = make_invitation(ADMISSION_TOKEN, name, old.principal, int(EPOCH) + 10**6, "replacement")
        new = (
            replace(old, later_keys=(*old.later_keys, keys))
            if keeps_store
            else replace(old, keys=keys, later_keys=())
        )
        self._settings[name] = replace(new, credential=order)
        self.must_report.add(name)
        if keeps_store:
            self._rewrite(name, down, lambda rows: rows)
        else:
            self._lose(name, down, lambda rows: {}, keeps_secret=False)
        card = card_of(name, self._generation[name])

        def trust(owner: str) -> None:
            # As an owner would, whenever the status asks: a lost store forgets what it had accepted.
            self._keys.accepted[owner].add(card.id)
            self.clients[owner].ask(api.TrustKey(name, card.id.hex()))

        for owner in self.clients:
            for delay in (trusted_after, 25, 35) if owner != name else ():
                self._model.schedule(f"{owner} trusts {name}", owner, down + delay, partial(trust, owner))

    def revoke(self, name: str) -> None:
        def done(_: object) -> None:
            self.unfinished -= 1
            self._model.schedule("give up", "", 15, lambda: self._model.plan(Crash(name), 0))

        self.gone.add(name)
        self.unfinished += 1
        order = make_invitation(ADMISSION_TOKEN, name, "", int(EPOCH) + 10**6, "revocation")
        self._model.host(OPERATOR).request(w.Revoke(0, name, order), done)

    def _current(self, name: str) -> Settings:
        return self._settings.get(name) or settings_of(name)

    def _next_secret(self, name: str) -> bytes:
        generation = self._generation[name] = self._generation.get(name, 0) + 1
        card_of(name, generation)  # so that the wiretap knows it
        return secret_of(name, generation)

    def _rob_later(self, name: str, old: Settings, rows: n.Rows, card: bytes) -> None:
        """Once everyone has heard, nothing that the old key says may count. Its Router may have forgotten."""
        model, others = self._model, [one for one in self.clients if one != name and one not in self.gone]
        if not all(self._keys.knows_retired(one, card) for one in others):
            model.schedule("the thief waits", "", 1, partial(self._rob_later, name, old, rows, card))
            return
        self.unfinished -= 1
        model.count("thief_used_a_retired_key")
        self._start_thief(old, lambda: rows)
        model.plan(Crash(ROUTER, 0), 0.5)
        for number, to in enumerate([f"agent:{others[0]}", "group:" + ",".join(self.clients)]):
            model.host(THIEF).request(api.SendPost(to, f"{STOLEN} {number}"), lambda _: None)
        model.plan(Crash(THIEF), 4)

    def _start_thief(self, settings: Settings, loot: Callable[[], n.Rows]) -> None:
        """It has no link to the Registry, and must not wait for one."""
        self._settings[THIEF] = settings
        self._rewrites[THIEF] = [
            lambda _: {key: row for key, row in loot().items() if key != tables.LIFE.key()}
        ]
        self.unfinished += 1
        self._model.plan(Restart(THIEF), 0.01)

    def _lose(self, name: str, down: float, rewrite: _Rewrite, *, keeps_secret: bool = True) -> None:
        def lose(rows: n.Rows) -> Mapping[bytes, bytes]:
            self.on_loss(name, keeps_secret)
            return rewrite(rows)

        self.must_report.add(name)
        self._rewrite(name, down, lose)

    def _rewrite(self, name: str, down: float, rewrite: _Rewrite) -> None:
        self.unfinished += 1
        self._rewrites.setdefault(name, []).append(rewrite)
        self._model.plan(Crash(name, down), 0)
