"""A sharness network inside a System Model: the production Registry, Router and Endpoint Nodes."""

import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from sharness_protocol.communication.router import Router
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import digest, encode
from sharness_protocol.core.node import Node, Write
from sharness_protocol.endpoint.settings import REGISTRY, ROUTER, Settings
from sharness_protocol.endpoint.store.tables import SELF
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.identity.cards import Card, issue_card
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.registry import Registry, card_key, life_key
from sharness_protocol.identity.registry_wire import Life

from .cluster_owner import CheckFunction, Owner, Policies, PolicySource
from .engine.model import Backend, SystemModel
from .engine.resources import LIFE
from .link_faults import LinkFaults

if TYPE_CHECKING:
    from sharness.client import HarnessEndpoint

ADMISSION_TOKEN = "simulated admission token"


@cache
def keys_of(name: str) -> Keys:
    """Simulated keys follow from the name, so that a Trace can be opened and explained."""
    return Keys(digest("simulated-key", name.encode()))


REGISTRY_KEY = keys_of(REGISTRY).signing_key


NAME_OF: dict[bytes, str] = {}
"""The name behind the id of every simulated agent so far."""


KEYS_OF: dict[bytes, Keys] = {}
"""And the keys."""


def secret_of(name: str, generation: int) -> bytes:
    return digest("simulated-key", f"{name} {generation}".encode())


@cache
def card_of(name: str, generation: int = 0) -> Card:
    keys = Keys(secret_of(name, generation)) if generation else keys_of(name)
    card = issue_card(keys_of(REGISTRY), name, f"{name}'s owner", keys.signing_key, keys.encryption_key)
    NAME_OF[card.id], KEYS_OF[card.id] = name, keys
    return card


def settings_of(name: str) -> Settings:
    return Settings(name, card_of(name).principal, keys_of(name), REGISTRY_KEY, ADMISSION_TOKEN)


class Cluster:
    """Adds Nodes called `registry`, `router` and each of `names`, with everyone already registered.

    `policies` are the owners' firewalls, and `checks` stand in for the files that their `[check]`s name.
    `wrap` can put something of its own around each life of any Node.
    """

    def __init__(
        self,
        model: SystemModel,
        names: Sequence[str],
        *,
        policies: Mapping[str, PolicySource] | None = None,
        checks: Mapping[str, CheckFunction] | None = None,
        wrap: Callable[[str, Node], Node] = lambda name, node: node,
        backlog_messages: int = limits.BACKLOG_MESSAGES,
        registered: bool = True,
    ) -> None:
        if isinstance(names, str):
            raise TypeError(f"a Cluster takes a list of names: write [{names!r}]")
        self.model, self.names = model, tuple(names)

        def add(name: str, make: Callable[[], Node]) -> None:
            model.node(name, lambda: wrap(name, make()), links_only=True)

        add(REGISTRY, lambda: Registry(keys_of(REGISTRY), ADMISSION_TOKEN))
        add(ROUTER, lambda: Router(REGISTRY_KEY, backlog_messages=backlog_messages))
        for name in names:

            def endpoint(name: str = name) -> Node:
                return Endpoint(settings_of(name), self.policies.get(name))

            add(name, endpoint)
            model.link(name, REGISTRY)
            model.link(name, ROUTER)
            if registered:
                register(model, name)
        self.link_faults = LinkFaults(model, {name: card_of(name).id for name in names})
        self._owners = {name: Owner(model, name) for name in names}
        self._policies = Policies(self._owners, self.owner)
        self.policies = policies or {}
        for name, check in (checks or {}).items():
            self.owner(name).check = check

    @property
    def policies(self) -> Policies:
        """Each owner's policy, by name. Assigning to it changes that policy, during the run too."""
        return self._policies

    @policies.setter
    def policies(self, policies: Mapping[str, PolicySource]) -> None:
        if policies is not self._policies:
            for name in [name for name in self._policies if name not in policies]:
                del self._policies[name]
            self._policies |= policies

    def owner(self, name: str) -> Owner:
        """The owner of endpoint `name`."""
        if name not in self._owners:
            raise LookupError(f"the Cluster has no endpoint called {name}: there are {', '.join(self.names)}")
        return self._owners[name]

    def agent(
        self,
        name: str,
        function: "Callable[[HarnessEndpoint], Awaitable[object]]",
        *,
        backend: Backend = "trio",
    ) -> str:
        """Run `function` as the agent of endpoint `name`. Returns the name under which it can be crashed."""
        from .agents import SimulatedEndpoint  # imports Trio
        from .simulated_bridge import spawn_bridge

        async def life() -> None:
            try:
                await function(SimulatedEndpoint(self.model, name))
            except Exception as error:
                _explain_missing_asyncio(error)
                raise

        _explain_in_handlers_too()
        self.model.spawn = partial(spawn_bridge, self.model)
        self.model.agent(f"{name}-agent", life, backend=backend)
        return f"{name}-agent"


def _explain_missing_asyncio(error: Exception) -> None:
    """End the run with the fix, if the calling agent runs under Trio and failed in a call to asyncio."""
    import sniffio

    life = LIFE.get(None)
    if life is None or sniffio.current_async_library() != "trio":
        return
    if ExceptionGroup("", [error]).subgroup(_is_from_asyncio):
        mistake = RuntimeError(f'{life.name} uses asyncio: add backend="asyncio" to its cluster.agent(…)')
        mistake.__cause__ = error
        life.fail(mistake)


def _is_from_asyncio(error: Exception) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if modules and modules[-1].startswith("asyncio."):
        return True
    signs = "no running event loop", "trio.run received unrecognized yield"  # these leave no frame of it
    return isinstance(error, RuntimeError | TypeError) and str(error).startswith(signs)


@cache
def _explain_in_handlers_too() -> None:
    """`serve` would retry such a handler until the run's budget was spent."""
    from sharness.client.agent import ERROR_LISTENERS

    ERROR_LISTENERS.append(_explain_missing_asyncio)


def register(model: SystemModel, name: str) -> None:
    """Store what registering would have."""
    card = encode(card_of(name))
    model.storage(REGISTRY).perform(Write(0, {card_key(name): card, life_key(name): encode(Life())}))
    model.storage(name).perform(Write(0, {SELF.key(): card}))
