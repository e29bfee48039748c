"""Options that several commands share, and the agent that a command acts for."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from cyclopts import Parameter, validators

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..state.folders import StateFolder
from ..state.manifest import Agent, choose_agent, read_manifest
from ..tools.toolkit import P, Paged, R, Tool
from .output import print_json

Page = TypeVar("Page", bound=Paged)

Dir = Annotated[
    Path | None, Parameter(help="The state folder. Default: $SHARNESS_DIR, else the user's state folder.")
]
As = Annotated[
    str | None, Parameter(name="--as", help="The agent to act for. Not needed where there is only one.")
]
Address = Annotated[str, Parameter(help="agent:bob, or group:bob,carol")]
Thread = Annotated[str, Parameter(help="The label of a thread in the conversation.", show_default=False)]
Json = Annotated[bool, Parameter(help="Print JSON.")]
Ca = Annotated[
    Path | None, Parameter(help="A private CA's PEM certificate, trusted in place of the system's.")
]
Seconds = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=limits.SEND_TIMEOUT))]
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


def agents_in(folder: StateFolder) -> list[str]:
    """The agents that were set up there, running or not."""
    if not (names := list(folder.agents())):
        raise ClusterError(
            f"there is no agent in {folder.path}: run `sharness up NAME`, or give another --dir"
        )
    return names


def choose_as(typed: str | None, names: list[str]) -> str:
    if typed is None and len(names) > 1:
        raise ClusterError(f"there are several agents here: add --as with one of {', '.join(names)}")
    return choose_agent(typed, names)


def find_agent(dir: Path | None, typed: str | None) -> tuple[str, Agent]:
    """The name and the `cluster.json` entry of a running agent."""
    agents = read_manifest(StateFolder.find(dir)).agents
    name = choose_as(typed, list(agents))
    if agents[name].state == "failed":
        raise ClusterError(f"{name}'s endpoint has failed ({agents[name].error}): restart the cluster")
    return name, agents[name]


@contextmanager
def going_on(what: str, advice: str = "see `sharness outbox` and `sharness log`") -> Iterator[None]:
    """Ctrl-C ends the wait, and not the work. Someone who does not know that would ask for it twice."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"\nsharness: stopped waiting, but {what}. Before you repeat it, {advice}.", file=sys.stderr)
        raise


def call(agent: Agent, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Run a tool in the agent's endpoint, as its owner."""
    from ..client.tool_calls import call_tool

    arguments = dict(zip(tool.arguments.__struct_fields__, args, strict=False), **kwargs)
    # An endpoint of the first release would refuse the newer arguments, even empty.
    optional = {field.name for field in msgspec.structs.fields(tool.arguments) if field.default == ""}
    arguments = {name: value for name, value in arguments.items() if value or name not in optional}
    with nullcontext() if tool.read_only else going_on("the endpoint may have taken the call"):
        answer = call_tool(agent.mcp_url, agent.owner_token, tool.name, arguments)
    try:
        return msgspec.convert(answer, tool.result)
    except msgspec.ValidationError as error:
        raise ClusterError(f"{tool.name} answered as another release does ({error}): upgrade both") from None


@Parameter(name="*")
@dataclass(frozen=True)
class Owner:
    # The options of every command that acts for a running agent. A docstring would show in their help.
    as_: As = None
    dir: Dir = None
    json: Json = False

    @cached_property
    def found(self) -> tuple[str, Agent]:
        return find_agent(self.dir, self.as_)

    @property
    def name(self) -> str:
        return self.found[0]

    def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return call(self.found[1], tool, *args, **kwargs)

    def pages(self, tool: Tool[P, Page], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Page]:
        kwargs["limit"] = limits.HISTORY_PAGE
        while True:
            yield (page := self.call(tool, *args, **kwargs))
            if not page.cursor:
                return
            kwargs["cursor"] = page.cursor

    def report(self, result: object, sentence: str) -> None:
        print_json(result) if self.json else print(sentence)


NO_OPTIONS = Owner()
