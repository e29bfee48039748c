"""An invitation: one string that takes a new agent from nothing to a registered endpoint."""

import base64
import logging
import re
from urllib.parse import urlsplit

import msgspec
import trio

from sharness_protocol.core import limits
from sharness_protocol.firewall.credentials import parse_agent
from sharness_protocol.identity.admission import is_invitation, ticket

from ..client.tool_calls import call_tool
from ..errors import ClusterError
from ..state import files
from ..state.folders import ActorFolder, EndpointSettings, NetworkSettings, Published, StateFolder
from ..state.later_keys import add_later_key
from .lifetime import ungrouped
from .listening import certificates
from .newcomers import first_card
from .provision import credential, free_ports, registry_key, taken_ports
from .steering import is_supervised, restart_endpoint

_PREFIX = "sharness1."
_LATER_PREFIX = re.compile(r"sharness([2-9]|[1-9][0-9]+)\.")
_UPGRADE = "the invitation is from a newer sharness: upgrade sharness, and use it again"


def invite(
    folder: StateFolder,
    name: str,
    principal: str,
    *,
    registry_urls: list[str],
    router_urls: list[str],
    ca: str | None,
    lifetime: float,
    database: str | None = None,
    replace: bool = False,
) -> str:
    """An invitation to the network whose Registry is in `folder`. URLs default to where its services ran."""
    registry_in(folder)
    name, principal = parse_agent(name), principal.strip()
    if not 0 < len(principal) <= limits.PRINCIPAL_LENGTH or not principal.isprintable():
        raise ClusterError(
            f"a principal is 1 to {limits.PRINCIPAL_LENGTH} printable characters: say whom the agent acts for"
        )
    _check_name(folder.registry, name, principal, database, replace)
    if ca is not None:
        ca = certificates(ca)
    invitation = NetworkSettings(
        name=name,
        principal=principal,
        credential=credential(
            folder.registry, name, principal, lifetime, "replacement" if replace else "invitation"
        ),
        registry_key=registry_key(folder.registry).hex(),
        registry_urls=urls_of(folder.registry, registry_urls, "--registry-url"),
        router_urls=urls_of(folder.router, router_urls, "--router-url"),
        ca=ca,
    )
    # Base 32 has no character at which a shell, a mail program or a double click would stop.
    text = _PREFIX + base64.b32encode(msgspec.json.encode(invitation)).decode().rstrip("=").lower()
    if len(text) >= limits.INVITATION_BYTES:
        raise ClusterError("the invitation would be too long to use: give --ca just your CA's certificate")
    return text


def read_invitation(text: str) -> NetworkSettings:
    """Mail and chat wrap long lines, so white space anywhere is ignored."""
    if len(text) > limits.INVITATION_BYTES:
        raise ClusterError("that is too long to be an invitation: paste just what `sharness invite` printed")
    text = "".join(text.split()).strip("\"'`<>").lower()
    if _LATER_PREFIX.match(text):
        raise ClusterError(f"{_UPGRADE} (one for this version starts with {_PREFIX!r})")
    if not text.startswith(_PREFIX):
        raise ClusterError(
            f"an invitation starts with {_PREFIX!r}: paste what `sharness invite` printed, "
            "or use `sharness join - < FILE`"
        )
    body = text.removeprefix(_PREFIX)
    try:
        data = base64.b32decode(body + "=" * (-len(body) % 8), casefold=True)
        if msgspec.json.decode(data, type=files.Versioned).version > files.FORMAT:
            raise ClusterError(_UPGRADE)
        invitation = msgspec.json.decode(data, type=NetworkSettings)
    except (ValueError, RecursionError):
        raise ClusterError("the invitation is cut short or altered: paste all of it") from None
    for url in (*invitation.registry_urls, *invitation.router_urls):
        _check_url(url)
    return msgspec.structs.replace(invitation, name=parse_agent(invitation.name))  # it becomes a path


async def join(folder: StateFolder, invitation: NetworkSettings, port: int | None, patience: float) -> str:
    """Create and register the invited endpoint, and return its fingerprint. Repeating it is harmless.

    A replacement gives the name a new key. If the agent is in the folder, it keeps its store.
    """
    from ..policy_io.live import LivePolicy
    from .endpoint_runner import open_endpoint, register

    known, name = folder.agents(), invitation.name
    replacing, old = is_invitation(invitation.credential, "replacement"), known.get(name)
    for each in known.values():
        if not (each.joined or replacing) or each.registry_key != invitation.registry_key:
            raise ClusterError(f"{folder.path} belongs to another network, or to `up`: use another --dir")
    if old and old.principal != invitation.principal:
        raise ClusterError(f"{name} has already joined, acting for {old.principal}: invite another name")
    running = old if replacing and old and is_supervised(folder) else None
    if running and (port not in (None, running.port) or invitation.ca not in (None, running.ca)):
        raise ClusterError(f"{name} is running with another port or CA: stop it, and run this again")
    agent = folder.agent(name)
    # The key outlives a failure: the Registry may have bound the name to it before the answer was lost.
    agent.create("runtime", "owner")
    if replacing:
        add_later_key(agent, ticket(invitation.credential).hex())
    if running:
        return await trio.to_thread.run_sync(_replace_running, folder, invitation, abandon_on_cancel=True)
    with ungrouped():
        async with open_endpoint(agent, invitation, LivePolicy(agent.policy)) as (actor, _):
            card = await register(actor, name, patience)
    if replacing:  # kept as the credential, the order would be tried again with each key that came later
        invitation = msgspec.structs.replace(invitation, credential="")
    # Last, and with the folder's lock free, since a running `sharnessd` starts whoever has settings.
    port = port or (old.port if old else next(free_ports(taken_ports(folder))))
    joined = all(each.joined for each in known.values())
    files.save(
        agent.settings, EndpointSettings(**msgspec.structs.asdict(invitation), port=port, joined=joined)
    )
    return card.id.hex()


def _replace_running(folder: StateFolder, invitation: NetworkSettings) -> str:
    at = restart_endpoint(folder, invitation.name)  # it reads its keys as it starts
    return str(call_tool(at.mcp_url, at.owner_token, "register", {"credential": invitation.credential})["id"])


def registry_in(folder: StateFolder) -> ActorFolder:
    if not folder.registry.key.exists():
        joined = any(each.joined for each in folder.agents().values())
        fix = "ask whoever runs the one that it joined" if joined else "run `sharness registry` there first"
        raise ClusterError(f"there is no Registry in {folder.path}: {fix}")
    return folder.registry


def _check_name(
    registry: ActorFolder, name: str, principal: str, database: str | None, replace: bool
) -> None:
    card = first_card(registry, name, database)
    if database is None and registry.database.exists():  # which was always allowed
        logging.getLogger("sharness").warning(
            "the cards are in PostgreSQL, so %s may be %s: add --database URL to find out",
            name,
            "free" if replace else "taken",
        )
    elif card and not replace:
        raise ClusterError(
            f"{name} already belongs to an agent of this network: invite another name, "
            "or add --replace if its key is lost or stolen"
        )
    elif replace and not card:
        raise ClusterError(
            f"no agent of this network is called {name}: check the name, or leave --replace out"
        )
    elif card and card.principal != principal:
        raise ClusterError(
            f"{name} acts for {card.principal}, and a new key must too: give that as --principal"
        )


def urls_of(service: ActorFolder, given: list[str], option: str) -> tuple[str, ...]:
    if not given and not service.published.exists():
        raise ClusterError(f"no {service.path.name} has run in this folder: give its URL with {option}")
    urls = [url.strip() for url in given] or [files.load(service.published, Published).url]
    for url in urls:
        if _check_url(url) in ("0.0.0.0", "::"):
            raise ClusterError(f"{url} is not an address that others can reach: give one with {option}")
    return tuple(urls)


def _check_url(url: str) -> str:
    """The host in `url`."""
    try:
        parts = urlsplit(url)
        plain = url.isascii() and url.isprintable() and " " not in url
        if plain and url.startswith(("ws://", "wss://")) and parts.hostname and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    raise ClusterError(f"{url!r} is not a websocket URL: write wss://HOST:PORT, or ws://HOST:PORT")
