"""`sharness invite`, `join` and `add`: the ways to a new agent."""

import shlex
import sys
from typing import Annotated

from cyclopts import Parameter, validators
from msgspec import structs

from sharness_protocol.core import limits
from sharness_protocol.identity.admission import is_invitation

from ..cluster.extras import require_extra
from ..state import files
from ..state.folders import StateFolder
from ..terminal import printable
from .options import Ca, Dir, Json, Port
from .output import print_agents, print_json, spaced
from .service_options import DATABASE

_DAY = 86400


def invite(
    name: str,
    /,
    *,
    principal: str,
    replace: bool = False,
    dir: Dir = None,
    registry_url: list[str] | None = None,
    router_url: list[str] | None = None,
    ca: Ca = None,
    days: Annotated[
        float, Parameter(validator=validators.Number(gt=0, lte=limits.INVITATION_LIFETIME_MAX // _DAY))
    ] = limits.INVITATION_LIFETIME // _DAY,
    database: Annotated[str | None, DATABASE] = None,
    json: Json = False,
) -> None:
    """Print a single-use invitation for one agent. Run it in the Registry's folder.

    Parameters
    ----------
    name
        The new agent's name.
    principal
        Whom the agent acts for.
    replace
        Let a new key take over this name, whose key is lost, stolen or revoked.
    registry_url
        Where the agent reaches the Registry. Repeatable. Default: where it last listened.
    router_url
        The same, for the Router.
    days
        How long the invitation lasts.
    """
    from ..cluster import invitations

    if database is not None:
        require_extra("postgres", "--database")
    text = invitations.invite(
        StateFolder.find(dir),
        name,
        principal,
        registry_urls=registry_url or [],
        router_urls=router_url or [],
        ca=files.read_text(ca) if ca else None,
        lifetime=days * _DAY,
        database=database,
        replace=replace,
    )
    if json:
        print_json({"invitation": text})
    else:
        print(text)


def join(
    invitation: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    dir: Dir = None,
    port: Port = None,
    ca: Ca = None,
    timeout: Annotated[float, Parameter(validator=validators.Number(gt=0))] = limits.JOIN_TIMEOUT,
) -> int:
    """Create and register an endpoint from an invitation. `sharnessd` runs it, at once if it is running.

    Parameters
    ----------
    invitation
        What `sharness invite` printed, or - to read it from standard input.
    timeout
        How many seconds to keep trying to reach the Registry.
    """
    from ..cluster import invitations
    from ..cluster.lifetime import run_until_signalled
    from ..cluster.listening import certificates
    from ..cluster.steering import ensure_running, is_supervised

    if invitation == "-":
        invitation = sys.stdin.buffer.read(limits.INVITATION_BYTES + 1).decode("utf-8-sig", "replace")
    folder, invited = StateFolder.find(dir), invitations.read_invitation(invitation)
    if ca:
        invited = structs.replace(invited, ca=certificates(files.read_text(ca)))

    async def enrol() -> None:
        fingerprint = await invitations.join(folder, invited, port, timeout)
        print(printable(f"Joined as agent:{invited.name}, acting for {invited.principal}."))
        if is_invitation(invited.credential, "replacement"):
            print(f"Its new key is {spaced(fingerprint)}")
            print(f"Give that to each peer's owner, for `sharness trust {invited.name}`. Then back up again.")

    if run_until_signalled(enrol):
        return 130
    if is_supervised(folder):
        print(f"It is running, at {ensure_running(folder, invited.name).ws_url}.")
        return 0
    daemon = "sharnessd" if dir is None else shlex.join(["sharnessd", "--dir", str(folder.path)])
    print(printable(f"Run `{daemon}` to bring it online. Its state is in {folder.path}."))
    return 0


def add(*names: str, dir: Dir = None, json: Json = False) -> None:
    """Add agents to a running `up`. The others are not disturbed.

    Parameters
    ----------
    names
        The new agents, as in: carol dave
    """
    from ..cluster.newcomers import add_agents

    agents = add_agents(StateFolder.find(dir), names)
    if json:
        print_json({"agents": agents})
    else:
        print_agents(agents)
