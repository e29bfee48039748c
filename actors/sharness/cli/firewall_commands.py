"""The owner's commands for the firewall: held posts, the decision log, and trying a policy."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators

from sharness_protocol.core import limits
from sharness_protocol.firewall.credentials import parse_agent

from ..errors import ClusterError
from ..state.folders import StateFolder
from ..state.manifest import choose_agent
from .options import As, Dir, Json, all_pages, ask, find_agent
from .output import print_json, print_post, print_table

Address = Annotated[str | None, Parameter(help="Every held post of this conversation.")]
All = Annotated[bool, Parameter(help="Every held post.")]

held = App(name="held", help="List, release or drop the posts that the firewall kept from an agent.")
policy = App(name="policy", help="Try a firewall policy on a sample post.")


@held.default
@held.command(name="list")
def list_held(*, as_: As = None, dir: Dir = None, json: Json = False) -> None:
    """List held posts, oldest first, each with its id and the rule that fired."""
    name, agent = find_agent(dir, as_)
    posts = list(all_pages(agent, "list_held", "held"))
    if json:
        return print_json({"held": posts})
    for post in posts:
        delivery = post["delivery"]
        where = None if delivery["address"] == delivery["sender"] else f"in {delivery['address']}"
        print_post((post["held_id"], delivery["sender"], where, f"({post['rule']})"), delivery["content"])
    if not posts:
        print(f"Nothing is held for {name}.")


def _settling(verb: str, done: str, help: str) -> None:
    def settle(
        *ids: Annotated[str, Parameter(help="Ids, as `sharness held` lists them.")],
        address: Address = None,
        all: All = False,
        as_: As = None,
        dir: Dir = None,
        json: Json = False,
    ) -> None:
        if bool(ids or address) == all:
            raise ClusterError(f"say what to {verb}: ids from `sharness held`, --address, or else --all")
        result = ask(find_agent(dir, as_)[1], f"{verb}_held", held_ids=list(ids), address=address, all=all)
        if json:
            print_json(result)
        else:
            print(f"{done.capitalize()} {result[done]} post(s).")
        if missing := max(0, len(set(ids)) - result[done]):
            raise ClusterError(f"{missing} of those ids named no held post: see `sharness held`")

    held.command(settle, name=verb, help=help)


_settling("release", "released", "Deliver held posts to the agent after all.")
_settling("drop", "dropped", "Discard held posts. History keeps them.")


def decisions(
    *,
    as_: As = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=limits.INBOX_PAGE))] = 100,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Show what an agent's firewall refused, held or blocked, and which rule fired.

    Parameters
    ----------
    limit
        How many of the latest decisions to show.
    """
    name, agent = find_agent(dir, as_)
    found = ask(agent, "read_decisions", limit=limit)["decisions"]
    if json:
        print_json({"decisions": found})
    elif found:
        fields = "at", "gate", "action", "sender", "address", "rule"
        titles = "Time", "Gate", "Action", "Sender", "Conversation", "Rule"
        print_table(titles, ([decision[field] or "-" for field in fields] for decision in found))
    else:
        print(f"{name}'s firewall has stopped nothing yet.")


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
    from ..firewall.dry_run import Sample, try_policy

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
