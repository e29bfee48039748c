"""A whole network on this machine: a Registry, a Router and an endpoint for each agent."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..client import HarnessEndpoint, connect
from ..errors import ClusterError
from ..state.folders import StateFolder
from ..state.manifest import Agent, Manifest, choose_agent
from .hosting import Launcher, host
from .lifetime import exclusive, ungrouped
from .provision import local_names, provision
from .supervision import Supervisor


class Cluster:
    """A running cluster. `agents`, `registry` and `router` are its live entries in `cluster.json`."""

    def __init__(self, dir: Path, manifest: Manifest) -> None:
        self.dir = dir
        self.agents: dict[str, Agent] = manifest.agents
        self.registry, self.router = manifest.registry, manifest.router

    def connect(self, name: str) -> AbstractAsyncContextManager[HarnessEndpoint]:
        """Attach to an agent's endpoint, with its runtime token."""
        agent = self.agents[choose_agent(name, list(self.agents))]
        return connect(agent.ws_url, token=agent.runtime_token)


@asynccontextmanager
async def open_cluster(
    names: Iterable[str], dir: str | os.PathLike[str] | None = None, *, record: bool = False
) -> AsyncIterator[Cluster]:
    """Run a cluster in this process, under Trio. Its state is kept in `dir`, or else thrown away.

    With `record`, each actor's Events go to `recordings/` there.
    """
    if isinstance(names, str):
        raise TypeError(f"names is a list of names: write [{names!r}]")
    with ExitStack() as cleanup:
        folder = StateFolder.find(dir or cleanup.enter_context(TemporaryDirectory(prefix="sharness-")))
        async with launch_cluster(folder, names, host, processes=1, record=record) as cluster:
            yield cluster


@asynccontextmanager
async def launch_cluster(
    folder: StateFolder,
    names: Iterable[str],
    launcher: Launcher,
    *,
    processes: int | None = None,
    max_restarts: int = limits.RESTARTS,
    record: bool = False,
) -> AsyncIterator[Cluster]:
    """Run the agents that are in `folder` and these new ones, in `processes` processes or one each."""
    try:
        names = local_names(folder, names)
    except Failure as failure:
        raise ClusterError(failure.message) from None
    with ungrouped():
        async with exclusive(folder.path), trio.open_nursery() as nursery:
            manifest = provision(folder, names)
            root = Supervisor(
                folder, manifest, launcher, processes=processes, max_restarts=max_restarts, record=record
            )
            yield Cluster(folder.path, await nursery.start(root.run))
            nursery.cancel_scope.cancel()
