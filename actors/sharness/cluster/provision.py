"""Setting a state folder up: keys, tokens and ports are made once, and found again after that."""

import getpass
import os
import random
import socket
import time
from collections.abc import Iterable, Iterator

from sharness_protocol.core import limits
from sharness_protocol.firewall.credentials import parse_agent
from sharness_protocol.identity.admission import Order, make_invitation
from sharness_protocol.identity.keys import Keys

from ..errors import ClusterError
from ..runtime.sqlite import create_store
from ..state import files
from ..state.folders import ActorFolder, EndpointSettings, ServiceSettings, StateFolder
from ..state.manifest import Agent, Manifest, RegistryService, Service

# Below the ports that kernels lend to outgoing connections, so that one is still free on resuming.
_PORTS = range(20000, 32768)


def free_ports(taken: Iterable[int]) -> Iterator[int]:
    candidates = list(set(_PORTS) - set(taken))
    random.SystemRandom().shuffle(candidates)
    for port in candidates:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        yield port
    raise ClusterError(f"no loopback port from {_PORTS[0]} to {_PORTS[-1]} can be used: free some")


def registry_key(folder: ActorFolder) -> bytes:
    """The public key of the Registry in `folder`."""
    return Keys(folder.secret()).signing_key


def credential(
    registry: ActorFolder, name: str, principal: str, lifetime: float, order: Order = "invitation"
) -> str:
    """What admits this one agent. No endpoint is given the admission token itself."""
    token = files.read_secret(registry.token("admission"))
    return make_invitation(token, name, principal, int(time.time() + lifetime), order)


def typed_names(typed: Iterable[str]) -> list[str]:
    return sorted({parse_agent(name) for each in typed for name in each.split(",") if name})


def local_names(folder: StateFolder, typed: Iterable[str]) -> list[str]:
    """The agents that are in `folder` already, and those typed. It changes nothing."""
    known = folder.agents()
    if joined := [name for name, settings in known.items() if settings.joined]:
        raise ClusterError(
            f"{joined[0]} in {folder.path} has joined another network: "
            "run it with `sharnessd`, or use another --dir"
        )
    names = sorted({*known, *typed_names(typed)})
    if not names:
        raise ClusterError(
            f"there are no agents in {folder.path} yet: name some, as in `sharness up alice bob`"
        )
    if len(names) > limits.LOCAL_AGENTS:
        raise ClusterError(f"one folder holds at most {limits.LOCAL_AGENTS} agents: use several")
    return names


def provision(folder: StateFolder, names: list[str]) -> Manifest:
    """Make `folder` a whole network with these agents. The caller holds its lock."""
    known = folder.agents()
    ports = free_ports(taken_ports(folder))

    def url(service: ActorFolder) -> str:
        if not service.settings.exists():
            files.save(service.settings, ServiceSettings(port=next(ports)))
        return f"ws://127.0.0.1:{files.load(service.settings, ServiceSettings).port}"

    if known and not folder.registry.key.exists():
        raise ClusterError(f"{folder.registry.key} is missing, and the agents here trust only it: restore it")
    folder.registry.create("admission")
    registry = RegistryService(url=url(folder.registry), key=registry_key(folder.registry).hex())
    manifest = Manifest(pid=os.getpid(), registry=registry, router=Service(url=url(folder.router)), agents={})
    for name in names:
        manifest.agents[name] = provision_agent(folder, name, known.get(name), ports, manifest)
    return manifest


def provision_agent(
    folder: StateFolder, name: str, old: EndpointSettings | None, ports: Iterator[int], network: Manifest
) -> Agent:
    """Set one agent up. Its settings come last, since a running supervisor starts whoever has them."""
    principal, port = (old.principal, old.port) if old else (_user(), next(ports))
    settings = EndpointSettings(
        name=name,
        principal=principal,
        credential=credential(folder.registry, name, principal, limits.INVITATION_LIFETIME),
        registry_key=network.registry.key,
        registry_urls=(network.registry.url,),
        router_urls=(network.router.url,),
        port=port,
    )
    agent = folder.agent(name)
    agent.create("runtime", "owner")
    if old is None and not agent.store.exists():
        create_store(agent.store)  # so that settings without a store always mean a lost one
    files.save(agent.settings, settings)
    return Agent.at(folder, name, port)


def taken_ports(folder: StateFolder) -> list[int]:
    services = [each.settings for each in (folder.registry, folder.router) if each.settings.exists()]
    settings = [files.load(path, ServiceSettings) for path in services]
    return [each.port for each in settings] + [each.port for each in folder.agents().values()]


def joined_manifest(folder: StateFolder) -> Manifest:
    """The endpoints in `folder`, with a Registry and Router that run elsewhere."""
    agents = folder.agents()
    if not agents:
        raise ClusterError(f"there is no endpoint in {folder.path}: create one with `sharness join INVITE`")
    for name in agents:
        folder.agent(name).create("runtime", "owner")
    network = next(iter(agents.values()))
    return Manifest(
        pid=os.getpid(),
        registry=RegistryService(url=network.registry_urls[0], key=network.registry_key, state="remote"),
        router=Service(url=network.router_urls[0], state="remote"),
        agents={name: Agent.at(folder, name, settings.port) for name, settings in agents.items()},
    )


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run as a user that has no name
        return f"uid {os.getuid()}"
