"""`cluster.json`: how commands and agents find what is running in a state folder."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from sharness_protocol.firewall.credentials import parse_agent

from ..errors import ClusterError
from . import files
from .folders import EndpointSettings, StateFolder

State = Literal["starting", "running", "restarting", "failed"]


class Health(Struct, kw_only=True):
    pid: int | None = None
    state: State | Literal["remote"] = "starting"
    restarts: int = 0
    error: str = ""
    """Why its last life ended."""


class Service(Health, kw_only=True):
    url: str


class RegistryService(Service, kw_only=True):
    key: str


class Agent(Health, kw_only=True):
    """Where one agent attaches."""

    mcp_url: str
    ws_url: str
    runtime_token_file: str
    owner_token_file: str

    @property
    def runtime_token(self) -> str:
        return files.read_secret(Path(self.runtime_token_file))

    @property
    def owner_token(self) -> str:
        return files.read_secret(Path(self.owner_token_file))

    @classmethod
    def at(cls, folder: StateFolder, name: str, port: int) -> "Agent":
        return cls(
            mcp_url=f"http://127.0.0.1:{port}/mcp",
            ws_url=f"ws://127.0.0.1:{port}/ws",
            runtime_token_file=str(folder.agent(name).token("runtime")),
            owner_token_file=str(folder.agent(name).token("owner")),
        )


class Manifest(files.Versioned, frozen=True, kw_only=True):
    pid: int
    """The supervisor's."""
    registry: RegistryService
    router: Service
    agents: dict[str, Agent]

    def actors(self) -> dict[str, Health]:
        """Keyed `registry`, `router` and `agent:NAME`, since an agent may be called "router"."""
        agents = {f"agent:{name}": agent for name, agent in self.agents.items()}
        return {"registry": self.registry, "router": self.router, **agents}


def choose_agent(typed: str | None, names: list[str]) -> str:
    """The one of `names` that `typed` means. Where there is only one, it need not be named."""
    if typed is None:
        if len(names) == 1:
            return names[0]
        raise ClusterError(f"say which agent: one of {', '.join(names)}")
    if (name := parse_agent(typed)) not in names:
        raise ClusterError(
            f"there is no agent {name} here, only {', '.join(names)}: "
            f"name one of those, or run `sharness add {name}` (in a joined folder, `sharness join`)"
        )
    return name


def read_manifest(folder: StateFolder) -> Manifest:
    """What is running in `folder`. A killed supervisor leaves its file behind, but not its lock."""
    if folder.path.is_dir():
        with files.try_lock(folder.path, shared=True) as abandoned:
            if not abandoned:
                if not folder.manifest.exists():
                    raise ClusterError(f"the cluster in {folder.path} is still starting: try again shortly")
                return files.load(folder.manifest, Manifest)
    start = "`sharnessd`" if any(each.joined for each in set_up_agents(folder).values()) else "`sharness up`"
    raise ClusterError(
        f"the cluster in {folder.path} is not running: start it with {start}, or give another with --dir"
    )


def set_up_agents(folder: StateFolder) -> dict[str, EndpointSettings]:
    """The agents in `folder`, running or not, for a command that needs one."""
    if agents := folder.agents():
        return agents
    if folder.registry.published.exists():
        raise ClusterError(f"{folder.path} has a Registry and no agents: give an agent's folder with --dir")
    raise ClusterError(
        f"there are no agents in {folder.path}, so it is not running: "
        "run `sharness up NAME...` or `sharness join`, or give another with --dir"
    )
