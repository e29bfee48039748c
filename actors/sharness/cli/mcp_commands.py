"""Connecting an MCP host to an agent's endpoint."""

import shlex
import signal
import sys
from importlib import resources
from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from sharness_protocol.firewall.credentials import parse_agent

from ..errors import ClusterError
from ..state.folders import StateFolder
from ..state.manifest import Agent, choose_agent, set_up_agents
from .options import Dir, Json, find_agent
from .output import print_json

Host = Literal["claude-code", "claude-desktop", "codex", "cursor", "vscode"]
Files = Annotated[
    Path | None,
    Parameter(help="The one folder from which the agent may send files, and where it may save them."),
]

_WHERE: dict[Host, str] = {
    "claude-code": "Run this in the project that the agent works in.",
    "claude-desktop": "Add this to claude_desktop_config.json (Settings, Developer, Edit Config).",
    "codex": "Add this to ~/.codex/config.toml.",
    "cursor": "Add this to ~/.cursor/mcp.json, or to a project's .cursor/mcp.json.",
    "vscode": "Add this to the file that MCP: Open User Configuration opens, or to .vscode/mcp.json.",
}
_EXPANDS_VARIABLES = ("claude-code", "cursor", "vscode")


def mcp_config(
    name: str | None = None,
    /,
    *,
    host: Host | None = None,
    files: Files = None,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Print the configuration that attaches an MCP host as this agent.

    Parameters
    ----------
    name
        The agent. Not needed where there is only one.
    host
        Print what this host takes, which starts `mcp-stdio` and holds no secret. Default: JSON for any
        host that speaks HTTP, which holds the runtime token.
    """
    # Ports and tokens outlive the cluster, so this works whether or not it is running.
    folder = StateFolder.find(dir)
    agents = set_up_agents(folder)
    name = choose_agent(name, list(agents))
    if host is None and files is not None:
        raise ClusterError("an endpoint uses no path, so --files needs `mcp-stdio`: add --host")
    if host is None:
        agent = Agent.at(folder, name, agents[name].port)
        headers = {"Authorization": f"Bearer {agent.runtime_token}"}
        print_json({"mcpServers": {"sharness": {"type": "http", "url": agent.mcp_url, "headers": headers}}})
        return
    command = _bridge_command(host, name, folder.path, _shared(files, folder.path))
    if not json and sys.stdout.isatty():
        print(_WHERE[host], file=sys.stderr)
    if host == "claude-code" and not json:
        print(f"claude mcp add --transport stdio sharness -- {shlex.join(command)}")
    elif host == "codex" and not json:
        # Printable text is quoted alike in JSON and TOML. Codex starts a turn without the tools of a
        # server that is still starting, unless it is required.
        program, args = (dumps(part, ensure_ascii=False) for part in (command[0], command[1:]))
        print(f"\n[mcp_servers.sharness]\ncommand = {program}\nargs = {args}\nrequired = true")
    else:
        kind = {} if host == "claude-desktop" else {"type": "stdio"}
        server = {**kind, "command": command[0], "args": command[1:]}
        print_json({"servers" if host == "vscode" else "mcpServers": {"sharness": server}})


def _shared(files: Path | None, state: Path) -> Path | None:
    if files is None:
        return None
    if not (files := files.expanduser().resolve()).is_dir():
        raise ClusterError(f"--files {files} is not a folder: create it first")
    if files.is_relative_to(state := state.resolve()) or state.is_relative_to(files):
        raise ClusterError(
            f"--files {files} overlaps {state}, which holds keys: choose a folder apart from it"
        )
    return files


def _bridge_command(host: Host, name: str, folder: Path, files: Path | None) -> list[str]:
    shared = ["--files", str(files)] if files else []
    for path in sys.executable, str(folder), *shared:
        if not path.isprintable():
            raise ClusterError(f"{path!a} has a character that cannot be pasted: rename that folder")
        if host in _EXPANDS_VARIABLES and "${" in path:
            raise ClusterError(f"{host} would take the ${{ in {path} for a variable: rename that folder")
    # A host has a PATH and an environment of its own, so nothing is left to them. It starts the server in
    # some project, and -P keeps that project's files from being imported in place of ours.
    program = [sys.executable, "-P", "-m", "sharness"]
    return [*program, "mcp-stdio", name, "--dir", str(folder), "--text-only", *shared]


def mcp_stdio(
    name: str | None = None, /, *, files: Files = None, dir: Dir = None, text_only: bool = False
) -> None:
    """Serve this agent's MCP tools on standard input and output, whether or not its endpoint is up yet.

    Parameters
    ----------
    name
        The agent. Not needed where there is only one.
    text_only
        Leave out structured results, in which a peer's markup cannot be escaped.
    """
    folder = StateFolder.find(dir)
    files = _shared(files, folder.path)
    if agents := folder.agents():
        chosen = choose_agent(name, list(agents))
    elif name is not None:
        chosen = parse_agent(name)
    else:
        raise ClusterError(f"there are no agents in {folder.path} yet: say which one this will be")

    import trio

    from ..attach.mcp_stdio import serve_stdio
    from ..cluster.lifetime import ungrouped
    from ..terminal import log_to_stderr

    async def serve() -> None:
        policy = folder.agent(chosen).policy
        await serve_stdio(
            chosen, lambda: find_agent(folder.path, chosen)[1], policy, structured=not text_only, files=files
        )

    log_to_stderr()
    # The SDK's read of standard input cannot be cancelled, and there is nothing here to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with ungrouped():
        trio.run(serve)


def skill() -> None:
    """Print SKILL.md, which tells an agent how to behave on sharness."""
    print(resources.files("sharness").joinpath("SKILL.md").read_text(encoding="utf-8"), end="")
