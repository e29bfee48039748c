"""The members' owners: they write policies, answer their checks, and release or drop what is held."""

from collections.abc import Mapping
from functools import cache, partial

from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.policy import parse_policy

from ..checkers.policies_hold import Firewall
from ..engine.faults import Fault
from ..engine.model import SystemModel
from ..simulated_cluster import Cluster
from .workload import Client

VETO = '[sign]\ndeny_text = ["veto"]'
READERS = ('[process]\ndeny_text = ["veto"]', '[process]\ndeny = ["agent:bob"]')
"""Policies that only hold deliveries."""
POLICIES = (
    "",
    VETO,
    *READERS,
    '[sign]\ndeny = ["agent:bob"]',
    '[sign]\nallow = ["agent:alice", "agent:bob", "agent:dave"]\n[process]\nallow = ["agent:alice"]',
    "[process]\nposts_per_minute = 6",
    '[disclose]\ndeny_text = ["veto"]',
    "[loop_breaker]\nlimits = [[2, 60]]",
    '[check]\nfile = "check.py"\ngates = ["sign", "process", "disclose"]\n'
    'deadline_seconds = 1\ndefault = "deny"',
)
_parse = cache(parse_policy)


class Owners:
    """Their checks may deny or hang until `calm_at`, and afterwards allow everything."""

    def __init__(
        self, cluster: Cluster, clients: Mapping[str, Client], checker: Firewall, calm_at: float
    ) -> None:
        self._model, self._cluster, self._clients = cluster.model, cluster, clients
        self._checker, self._calm_at = checker, calm_at
        for name in cluster.names:
            self._model.host(name).on_screen = partial(self._screen, name)

    def write(self, name: str, text: str) -> None:
        self._checker.owner_wrote(name, text)
        self._cluster.policies[name] = policy = _parse(text)
        if self._model.is_up(name):
            self._model.host(name).step(n.PolicyChanged(policy))

    def release_or_drop(self, name: str, delay: float, *, release: bool) -> None:
        """It gives the order twice at once, which must do no more than giving it once."""

        def order() -> None:
            for _ in range(2):
                self._clients[name].ask(api.ReleaseOrDrop(release))

        self._model.schedule(f"{'release' if release else 'drop'} held {name}", name, delay, order)

    def _screen(self, name: str, screen: n.Screen) -> None:
        model, host = self._model, self._model.host(name)
        life = host.lives

        def answer(allow: bool | None) -> None:
            if allow is not None and host.up and host.lives == life:
                host.step(n.Verdict(screen.id, allow))

        options = (True, True, True, False, None) if model.time < self._calm_at else (True,)
        model.schedule(f"check {name}", name, 0.01, lambda: model.choose(name, "verdict", options, answer))


class ChangePolicy(Fault, frozen=True):
    owners: Owners
    node: str
    number: int

    def __str__(self) -> str:
        return f"policy {self.number} at {self.node}"

    def possible(self, model: SystemModel) -> bool:
        return self.node not in model.agenda.paused

    def apply(self, model: SystemModel) -> None:
        self.owners.write(self.node, POLICIES[self.number])

    def lane(self) -> str:
        return self.node
