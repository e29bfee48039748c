"""An invitation: one string that takes a new agent from nothing to a registered endpoint."""

import base64
import logging
import re
from urllib.parse import urlsplit

import msgspec

from sharness_protocol.core import limits
from sharness_protocol.firewall.credentials import parse_agent

from ..errors import ClusterError
from ..state import files
from ..state.folders import ActorFolder, EndpointSettings, NetworkSettings, Published, StateFolder
from .lifetime import ungrouped
from .listening import certificates
from .newcomers import is_taken
from .provision import credential, free_ports, registry_key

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
) -> str:
    """An invitation to the network whose Registry is in `folder`. URLs default to where its services ran."""
    if not folder.registry.key.exists():
        joined = any(each.joined for each in folder.agents().values())
        fix = "ask whoever runs the one that it joined" if joined else "run `sharness registry` there first"
        raise ClusterError(f"there is no Registry in {folder.path}: {fix}")
    name, principal = parse_agent(name), principal.strip()
    if not 0 < len(principal) <= limits.PRINCIPAL_LENGTH or not principal.isprintable():
        raise ClusterError(
            f"a principal is 1 to {limits.PRINCIPAL_LENGTH} printable characters: say whom the agent acts for"
        )
    _check_free(folder.registry, name, database)
    if ca is not None:
        ca = certificates(ca)
    invitation = NetworkSettings(
        name=name,
        principal=principal,
        credential=credential(folder.registry, name, principal, lifetime),
        registry_key=registry_key(folder.registry).hex(),
        registry_urls=_urls(registry_urls, folder.registry, "--registry-url"),
        router_urls=_urls(router_urls, folder.router, "--router-url"),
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


async def join(folder: StateFolder, invitation: NetworkSettings, port: int | None, patience: float) -> None:
    """Create and register the invited endpoint. Repeating it in the same folder is harmless."""
    from ..policy_io.live import LivePolicy
    from .endpoint_runner import open_endpoint, register

    known = folder.agents()
    if any(not each.joined or each.registry_key != invitation.registry_key for each in known.values()):
        raise ClusterError(f"{folder.path} belongs to another network, or to `up`: use another --dir")
    if invitation.name in known:
        old = known[invitation.name]
        if old.principal != invitation.principal:
            raise ClusterError(
                f"{old.name} has already joined, acting for {old.principal}: invite another name"
            )
        port = port or old.port
    agent = folder.agent(invitation.name)
    # The key outlives a failure: the Registry may have bound the name to it before the answer was lost.
    agent.create("runtime", "owner")
    with ungrouped():
        async with open_endpoint(agent, invitation, LivePolicy(agent.policy)) as actor:
            await register(actor, invitation.name, patience)
    # Last, and with the folder's lock free, since a running `sharnessd` starts whoever has settings.
    port = port or next(free_ports(each.port for each in known.values()))
    files.save(agent.settings, EndpointSettings(**msgspec.structs.asdict(invitation), port=port, joined=True))


def _check_free(registry: ActorFolder, name: str, database: str | None) -> None:
    if taken := is_taken(registry, name, database):
        raise ClusterError(f"{name} already belongs to an agent of this network: invite another name")
    if taken is None:  # which was always allowed
        logging.getLogger("sharness").warning(
            "the cards are in PostgreSQL, so %s may be taken: add --database URL to find out", name
        )


def _urls(given: list[str], service: ActorFolder, option: str) -> tuple[str, ...]:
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
