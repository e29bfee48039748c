"""Members talk through crashes and lost messages, while one of them suffers one mishap or two."""

from functools import partial

from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.settings import REGISTRY, ROUTER
from sharness_protocol.endpoint.store import tables
from sharness_protocol.identity.addresses import format_address

from ..checkers.survival import NoContradiction, NothingMissed, OneHistory, RetiredKeys
from ..engine.conditions import BoundedEventually, Watcher
from ..engine.faults import Crash, Disconnect, Fault, FaultPolicy, Suspend
from ..engine.model import SystemModel
from ..simulated_cluster import Cluster
from ..wiretap import Wiretap
from .campaign import NAMES
from .crypto_memory import remember_crypto
from .mishaps import STOLEN, Mishaps
from .tricks import expect
from .workload import Client

FAULTS_UNTIL = 10
CALM_AT = 50
HORIZON = 200
LOSSES = ("restore", "roll_back", "delete", "damage")
KEY_CHANGES = ("rotate", "rob", "replace", "revoke")


class _Story(Watcher):
    name = "every send ends as its agent is told, and the owner hears of each loss"

    def __init__(self, model: SystemModel) -> None:
        remember_crypto(model)
        self._model, random = model, model.random
        self._names = names = NAMES[: random.choice((2, 2, 3, 4, 4, 5))]
        self._present, tap = set(names), Wiretap()
        self._history = history = OneHistory(model, names)
        honesty, keys = NoContradiction(model, history, names, tap), RetiredKeys(model, names, tap)
        self._mishaps = mishaps = Mishaps(model, history, honesty, keys)
        if random.random() < 0.7:
            model.write_latency = random.choice((0.0005, 0.005))
            model.latency = lambda source, target: random.choice((0.001, 0.005, 0.02, 0.1))
        self._cluster = Cluster(model, names, wrap=mishaps.wrap)
        mishaps.add_nodes()
        mishaps.clients = {name: Client(model, name) for name in names}
        mishaps.on_loss = self._repeat_sends
        self._asked: dict[str, list[api.SendPost]] = {name: [] for name in names}
        self._open: set[str] = set()
        self._certified: dict[str, str] = {}
        self._void: set[str] = set()
        model.declare(history, honesty, keys, NothingMissed(history, self._present), self)
        self._chatter()
        self._unrest(self._choose_mishaps())
        model.schedule("calm", "", CALM_AT, partial(model.count, "calm"))
        model.declare(
            BoundedEventually("all recover, and go quiet at one head", self._done, HORIZON, after="calm")
        )
        expect(model, *(f"mishap_{kind}" for kind in LOSSES + KEY_CHANGES), "mishap_registry")
        expect(
            model, "rolled_back_untold", "thief_used_a_retired_key", "sole_commit_lost", "marker_committed"
        )

    def _chatter(self) -> None:
        model, names = self._model, self._names
        random = model.random
        self._bursts = [0, *(round(random.uniform(0.5, FAULTS_UNTIL), 1) for _ in range(3))]
        times = [
            random.choice(self._bursts) + random.choice((0, 0, 0.03, 0.2))
            for _ in range(random.randint(6, 14))
        ]
        authors = [*random.choices(names, k=len(times)), *names]
        for number, (author, at) in enumerate(zip(authors, times + [CALM_AT - 1] * len(names), strict=True)):
            members = (
                names if random.random() < 0.7 else (author, random.choice([n for n in names if n != author]))
            )
            send = api.SendPost(format_address(members, author), f"p{number}", f"p{number}")
            if model.includes(f"{author} sends {send.key}"):
                model.schedule(
                    f"send {author} {send.key}", author, at, partial(self._first_send, author, send)
                )

    def _first_send(self, name: str, send: api.SendPost) -> None:
        self._asked[name].append(send)
        self._send(name, send)

    def _send(self, name: str, send: api.SendPost) -> None:
        def answered(result: api.Sent | Failure) -> None:
            if isinstance(result, api.Sent):
                if self._certified.setdefault(send.content, result.post_id) != result.post_id:
                    self.fail(f"{name} was told of two posts for the key {send.key}")
            elif result.reason in ("pending", "unavailable", "untrusted_key", "key_retired"):
                if self._can_end(name, send):
                    self._model.schedule(f"ask again {name}", name, 5, partial(self._send, name, send))
                    return
            elif result.reason != "revoked":
                self.fail(f"{name}'s {send.key} failed: {result.message}")
            self._open.discard(send.content)

        if send.content not in self._void:
            self._open.add(send.content)
            self._mishaps.clients[name].ask(send, answered)

    def _can_end(self, name: str, send: api.SendPost) -> bool:
        gone = self._mishaps.gone
        founded = self._names in self._history.members.values() and len(self._names) > 3
        return name not in gone and (
            (founded and send.to.startswith("group")) or not any(n in send.to for n in gone)
        )

    def _repeat_sends(self, name: str, keeps_secret: bool) -> None:
        """An agent that is unsure repeats its keys. They are derived from its secret, so not without that."""
        for send in self._asked[name]:
            if keeps_secret:
                self._model.schedule(f"repeat {send.key}", name, 0, partial(self._send, name, send))
            else:
                self._void.add(send.content)
                self._open.discard(send.content)
        if not keeps_secret:
            self._mishaps.clients[name].start_afresh()

    def _choose_mishaps(self) -> list[str]:
        model, mishaps, random = self._model, self._mishaps, self._model.random
        victim, kinds = random.choice(self._names), [random.choice(LOSSES * 2 + KEY_CHANGES)]
        if kinds[0] in (*LOSSES, "rotate") and random.random() < 0.4:
            kinds.append(random.choice((*LOSSES, "rotate", "registry")))
        to = format_address(self._names, victim)
        for number, kind in enumerate(kinds):
            at, down = (
                random.choice(self._bursts) + random.choice((0.02, 0.06, 0.15, 0.4, 3)),
                random.choice((0, 0.3, 3)),
            )
            places, chance = [random.random() for _ in range(random.randint(1, 3))], random.random() < 0.5
            strike = {
                "restore": partial(mishaps.restore, victim, down),
                "roll_back": partial(mishaps.roll_back, victim, down),
                "delete": partial(mishaps.delete, victim, down),
                "damage": partial(mishaps.damage, victim, down, places, named=random.random() < 0.8),
                "rotate": partial(mishaps.rotate, victim, robbed=chance and number == 0),
                "rob": partial(mishaps.rob_while_asleep, victim, to, 1 + down),
                "replace": partial(
                    mishaps.replace_key, victim, down, random.choice((0.5, 4)), keeps_store=chance
                ),
                "revoke": partial(mishaps.revoke, victim),
                "registry": partial(mishaps.restore_registry, down),
            }[kind]
            at += 14 * number * (kinds == ["rotate", "rotate"] or "registry" in kinds)
            subject = REGISTRY if kind == "registry" else victim
            if model.includes(f"mishap {number}: {kind}"):
                model.schedule(f"back up {subject}", "", 0, partial(mishaps.back_up, subject))
                model.schedule(
                    f"back up {subject} again",
                    "",
                    random.uniform(0, at) * chance,
                    partial(mishaps.back_up, subject),
                )
                model.schedule(f"{kind} {subject}", "", at, partial(self._strike, kind, subject, strike))
        return kinds

    def _strike(self, kind: str, subject: str, strike: partial[None]) -> None:
        self._model.count(f"mishap_{kind}")
        self._model.record(subject, kind.replace("_", " "), fault=True)
        strike()
        self._present -= self._mishaps.gone

    def _unrest(self, kinds: list[str]) -> None:
        names, random = self._names, self._model.random
        pairs = [random.sample(names, 2) for _ in range(4)]
        offers: dict[str, list[Fault]] = {
            "router": [Crash(ROUTER, 0), Crash(ROUTER, 2)],
            "disconnects": [Disconnect(name, ROUTER) for name in names],
            "links": [self._cluster.link_faults.fault("drop", one, other, 3) for one, other in pairs],
        }
        if "rob" not in kinds:
            offers["crashes"] = [Crash(name, seconds) for name in names for seconds in (0, 0.3, 4)]
        if (
            "roll_back" not in kinds and "rob" not in kinds
        ):  # it would go unnoticed while the Registry is away
            offers["sleep"] = [Suspend(name, 3) for name in names]
            offers["registry"] = [Crash(REGISTRY, 0), Crash(REGISTRY, 4)]
        for kind, faults in offers.items():
            self._model.declare(
                FaultPolicy(kind, faults, 2, until=FAULTS_UNTIL, every=int(60 * len(names) ** 1.5))
            )

    def _done(self, _: object) -> bool:
        if self._mishaps.unfinished or not self._model.quiescent:
            return False
        return not any(self._is_due(name) for name in self._present) and self._history.agree(self._present)

    def _is_due(self, name: str) -> bool:
        return any(send.content in self._open for send in self._asked[name])

    def finished(self) -> None:
        texts = {text: id for posts in self._history.posts.values() for id, _, text in posts}
        if stolen := [text for text in texts if text.startswith(STOLEN)]:
            self.fail(f"{stolen[0]!r} was certified, though everyone knew its key to be retired")
        for text, id in self._certified.items():
            if texts.get(text) != id:
                self.fail(f"{text} was reported as certified, and is not in the history")
        for name in self._mishaps.must_report & self._present:
            if tables.LOSS.key() not in self._model.stored(name):
                self.fail(f"{name} has not noticed its loss")


def setup(model: SystemModel) -> None:
    _Story(model)
