"""Options that several commands share, and the agent that a command acts for."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..state.folders import StateFolder
from ..state.manifest import Agent, choose_agent, read_manifest

Dir = Annotated[
    Path | None, Parameter(help="The state folder. Default: $SHARNESS_DIR, else the user's state folder.")
]
As = Annotated[
    str | None, Parameter(name="--as", help="The agent to act for. Not needed where there is only one.")
]
Json = Annotated[bool, Parameter(help="Print JSON.")]
MaxRestarts = Annotated[
    int,
    Parameter(
        help="How many failures of one actor in a minute are survived.", validator=validators.Number(gte=0)
    ),
]
Port = Annotated[
    int | None,
    Parameter(
        help="The loopback port for /ws and /mcp. It is remembered. Default: a free one.",
        validator=validators.Number(gte=1, lte=65535),
    ),
]


def find_agent(dir: Path | None, typed: str | None) -> tuple[str, Agent]:
    """The name and the `cluster.json` entry of a running agent."""
    agents = read_manifest(StateFolder.find(dir)).agents
    if typed is None and len(agents) > 1:
        raise ClusterError(f"there are several agents here: add --as with one of {', '.join(agents)}")
    name = choose_agent(typed, list(agents))
    if agents[name].state == "failed":
        raise ClusterError(f"{name}'s endpoint has failed ({agents[name].error}): restart the cluster")
    return name, agents[name]


def ask(agent: Agent, tool: str, **arguments: object) -> dict[str, Any]:
    """Call one of the endpoint's MCP tools as its owner. Arguments that are None are left out."""
    from ..client.tool_calls import call_tool

    given = {name: value for name, value in arguments.items() if value is not None}
    return call_tool(agent.mcp_url, agent.owner_token, tool, given)


def all_pages(agent: Agent, tool: str, field: str, **arguments: object) -> Iterator[dict[str, Any]]:
    cursor = None
    while True:
        page = ask(agent, tool, cursor=cursor, limit=limits.HISTORY_PAGE, **arguments)
        yield from page[field]
        if not (cursor := page["cursor"]):
            return
