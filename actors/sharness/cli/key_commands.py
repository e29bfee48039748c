"""`sharness rotate-key`, `trust` and `revoke`."""

import sys
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from sharness_protocol.firewall.credentials import parse_agent

from ..errors import ClusterError
from ..state import files
from ..state.folders import StateFolder
from ..tools import keeping_tools as tools
from ..tools.attention_tools import other_agent
from ..tools.status_tools import status
from .options import NO_OPTIONS, Ca, Dir, Json, Owner
from .output import print_json, spaced


def rotate_key(*, owner: Owner = NO_OPTIONS) -> None:
    """Replace a running agent's keys. Its name, history and tokens stay, and peers follow by themselves."""
    rotated = owner.call(tools.rotate_key)
    lines = [
        f"agent:{owner.name} has a new key: {spaced(rotated.fingerprint)}",
        "Run `sharness backup` now: earlier backups hold only keys that no longer work.",
    ]
    if rotated.outdated:
        lines.append(
            f"Until they upgrade sharness, these cannot talk with it: {', '.join(rotated.outdated)}."
        )
    owner.report(rotated, "\n".join(lines))


def trust(
    name: str, /, *, fingerprint: str | None = None, yes: bool = False, owner: Owner = NO_OPTIONS
) -> None:
    """Accept a peer's key, which the hub's operator has replaced. Its holder can then read your history.

    Parameters
    ----------
    name
        The other agent.
    fingerprint
        Accept it only if it has this fingerprint, which `sharness status` shows its owner.
    yes
        Accept it without asking.
    """
    agent = f"agent:{other_agent(name, owner.name)}"
    if fingerprint is None:
        key = next((key for key in owner.call(status).keys if key.agent == agent), None)
        if key is None:
            raise ClusterError(f"{owner.name} knows of no change to the key of {agent}: check the name")
        if key.change == "revoked":
            raise ClusterError(f"the hub's operator has revoked {agent}, so it has no key to trust")
        if not (key.trusted or yes):
            _confirm(agent, key.earlier_fingerprint, key.fingerprint)
        fingerprint = key.fingerprint
    trusted = owner.call(tools.trust_key, agent, fingerprint)
    owner.report(trusted, f"{owner.name} trusts this key of {agent}: {spaced(trusted.fingerprint)}")


def _confirm(agent: str, earlier: str, fingerprint: str) -> None:
    if not sys.stdin.isatty():
        raise ClusterError(
            f"the new key of {agent} is {spaced(fingerprint)}, and there is no terminal to ask at: "
            "check it with its owner, and add --yes"
        )
    question = (
        f"The hub's operator has replaced the key of {agent}.\n"
        f"  was  {spaced(earlier)}\n"
        f"  now  {spaced(fingerprint)}\n"
        "Whoever holds it will be able to read all that you share with that name. Ask its owner, by some\n"
        "other way, what `sharness status` shows there. Is it the same? [y/N] "
    )
    print(question, end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise ClusterError(f"the new key of {agent} is still not trusted")


def revoke(
    name: str,
    /,
    *,
    dir: Dir = None,
    registry_url: Annotated[
        str | None, Parameter(help="Where to reach the Registry. Default: where it last listened.")
    ] = None,
    ca: Ca = None,
    json: Json = False,
) -> int:
    """End an agent's key, and keep its name from others. Run it in the folder of the running Registry.

    Parameters
    ----------
    name
        The agent.
    """
    from ..cluster import invitations, revoking
    from ..cluster.lifetime import run_until_signalled
    from ..cluster.listening import certificates

    registry, name = invitations.registry_in(StateFolder.find(dir)), parse_agent(name)
    [url] = invitations.urls_of(registry, [registry_url] if registry_url else [], "--registry-url")
    trusted = certificates(files.read_text(ca)) if ca else None
    if run_until_signalled(partial(revoking.revoke, registry, name, url, trusted)):
        return 130
    if json:
        print_json({"revoked": f"agent:{name}"})
    else:
        print(f"Revoked agent:{name}. `sharness invite {name} --replace` gives the name a new key.")
    return 0
