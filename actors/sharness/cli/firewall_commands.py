"""The owner's commands for the firewall: held posts, the decision log, and trying a policy."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from sharness_protocol.core import limits
from sharness_protocol.firewall.credentials import parse_agent

from ..errors import ClusterError
from ..state.folders import StateFolder
from ..state.manifest import choose_agent
from ..tools import firewall_tools as tools
from .options import NO_OPTIONS, Dir, Json, Owner
from .output import print_json, print_post, print_table

Address = Annotated[str, Parameter(help="Every held post of this conversation.", show_default=False)]
All = Annotated[bool, Parameter(help="Every held post.")]

held = App(name="held", help="List, release or drop the posts that the firewall kept from an agent.")
policy = App(name="policy", help="Try a firewall policy on a sample post.")


@held.default
@held.command(name="list")
def list_held(*, owner: Owner = NO_OPTIONS) -> None:
    """List held posts, oldest first, each with its id and the rule that fired."""
    posts = [post for page in owner.pages(tools.list_held) for post in page.held]
    if owner.json:
        return print_json({"held": posts})
    for post in posts:
        delivery = post.delivery
        where = None if delivery["address"] == delivery["sender"] else f"in {delivery['address']}"
        print_post((post.held_id, delivery["sender"], where, f"({post.rule})"), delivery["content"])
    if not posts:
        print(f"Nothing is held for {owner.name}.")


def _add_held_command(verb: Literal["release", "drop"], done: str, help: str) -> None:
    def command(
        *ids: Annotated[str, Parameter(help="Ids, as `sharness held` lists them.")],
        address: Address = "",
        all: All = False,
        owner: Owner = NO_OPTIONS,
    ) -> None:
        if bool(ids or address) == all:
            raise ClusterError(f"say what to {verb}: ids from `sharness held`, --address, or else --all")
        if verb == "release":
            count = owner.call(tools.release_held, list(ids), address, all).released
        else:
            count = owner.call(tools.drop_held, list(ids), address, all).dropped
        owner.report({done: count}, f"{done.capitalize()} {count} post(s).")
        if missing := max(0, len(set(ids)) - count):
            raise ClusterError(f"{missing} of those ids named no held post: see `sharness held`")

    held.command(command, name=verb, help=help)


_add_held_command("release", "released", "Deliver held posts to the agent after all.")
_add_held_command("drop", "dropped", "Discard held posts. History keeps them.")


def decisions(
    *,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=limits.INBOX_PAGE))] = 100,
    owner: Owner = NO_OPTIONS,
) -> None:
    """Show what an agent's firewall refused, held or blocked, and which rule fired.

    Parameters
    ----------
    limit
        How many of the latest decisions to show.
    """
    found = owner.call(tools.read_decisions, limit)
    if owner.json:
        print_json(found)
    elif rows := [(d.at, d.gate, d.action, d.sender, d.address, d.rule) for d in found.decisions]:
        titles = "Time", "Gate", "Action", "Sender", "Conversation", "Rule"
        print_table(titles, ([cell or "-" for cell in row] for row in rows))
    else:
        print(f"{owner.name}'s firewall has stopped nothing yet.")


@policy.command
def check(
    file: Path | None = None,
    /,
    *,
    text: Annotated[str, Parameter(allow_leading_hyphen=True)] = "hello",
    from_: Annotated[str, Parameter(name="--from")] = "agent:stranger",
    principal: str = "",
    to: str | None = None,
    claim: list[str] | None = None,
    as_: Annotated[str | None, Parameter(name="--as")] = None,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Read a policy file, and show what each gate would do with a sample post. Nothing is sent.

    Parameters
    ----------
    file
        The policy. Default: the agent's own policy.toml.
    text
        What the post says.
    from_
        The peer who sends it, for sign, process and rely.
    principal
        Whom that peer acts for.
    to
        The conversation, to which disclose would let the agent send the same text. Default: the peer's.
    claim
        A credential that the peer holds. Repeatable.
    as_
        The agent whose policy it is.
    """
    from ..cluster.lifetime import ungrouped
    from ..policy_io.dry_run import Sample, try_policy

    if file is None:
        folder = StateFolder.find(dir)
        if not (agents := list(folder.agents())):
            raise ClusterError(f"there is no agent in {folder.path}: name the policy file")
        as_ = choose_agent(as_, agents)
        file = folder.agent(as_).policy
    sample = Sample(parse_agent(as_ or "me"), parse_agent(from_), principal, to, text, claim or [])
    with ungrouped():
        verdicts = try_policy(file.expanduser(), sample)
    if json:
        print_json({"gates": verdicts})
    else:
        rows = ((gate, verdict["action"], verdict["rule"] or "") for gate, verdict in verdicts.items())
        print_table(("Gate", "Action", "Rule"), rows)
