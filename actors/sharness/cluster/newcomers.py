"""Giving a name to a new agent: whether it is free, and adding the agent to the folder of a running `up`."""

from collections.abc import Iterable

import trio

from sharness_protocol.core.node import Read
from sharness_protocol.identity.cards import Card
from sharness_protocol.identity.registry import card_key
from sharness_protocol.identity.registry_wire import CARD

from ..errors import ClusterError
from ..runtime.sqlite import StoreReader
from ..state.folders import ActorFolder, StateFolder
from ..state.manifest import Agent, read_manifest
from .provision import free_ports, local_names, provision_agent, taken_ports, typed_names
from .steering import ensure_running, is_supervised
from .store_care import restore_advised


def first_card(registry: ActorFolder, name: str, database: str | None = None) -> Card | None:
    """None if the name is free, or if the Registry's cards are in a database that was not given."""

    async def look_in(url: str) -> bytes | None:
        from ..backends.postgres import open_postgres

        async with open_postgres(url) as cards:
            return (await cards.run([Read(0, [card_key(name)])]))[0].get(card_key(name))

    if database is not None:
        row = trio.run(look_in, database)
    elif registry.database.exists() or not registry.store.exists():
        return None
    else:
        with restore_advised(), StoreReader(registry.store) as cards:
            row = cards.get(card_key(name))
    return None if row is None else CARD.decode(row)


def add_agents(folder: StateFolder, typed: Iterable[str]) -> dict[str, Agent]:
    """Returns once each of them is running. One that is there already is left as it is."""
    if not (names := typed_names(typed)):
        raise ClusterError("say whom to add, as in `sharness add carol`")
    known = folder.agents()
    if any(each.joined for each in known.values()):
        raise ClusterError(f"the agents in {folder.path} have joined a network: add one with `sharness join`")
    if not folder.path.is_dir() or not is_supervised(folder):
        raise ClusterError(f"nothing is running in {folder.path}: run `sharness up {' '.join(names)}`")
    manifest, new = read_manifest(folder), [name for name in local_names(folder, names) if name not in known]
    for name in new:
        if first_card(folder.registry, name) and not folder.agent(name).key.exists():
            raise ClusterError(f"{name} belongs to an agent that is not in this folder: choose another name")
    ports = free_ports(taken_ports(folder))
    for name in new:
        provision_agent(folder, name, None, ports, manifest)
    return {name: ensure_running(folder, name) for name in names}
