"""`sharness up` and `sharnessd`: commands that run actors until they are interrupted."""

import os
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators
from msgspec.structs import replace

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..json_logs import FORMAT_VARIABLE
from ..state import files
from ..state.folders import StateFolder
from ..state.manifest import Agent
from ..terminal import printable
from .options import Dir, MaxRestarts, Port
from .output import print_agents
from .service_options import UNOBSERVED, LogFormat, Operations, Record

if TYPE_CHECKING:
    from ..cluster.hosting import Launcher


def up(
    *names: str,
    dir: Dir = None,
    processes: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    max_restarts: MaxRestarts = limits.RESTARTS,
    launcher: Literal["subprocess", "tractor"] = "subprocess",
    log_format: LogFormat = "text",
    record: Record = False,
) -> None:
    """Run a Registry, a Router and an endpoint for each agent, until interrupted.

    Run again, it resumes every agent in the folder with the same identity, port and tokens.

    Parameters
    ----------
    names
        Agents to add, as in: alice bob carol
    processes
        Pack the actors into this many processes. Default: one each.
    launcher
        What spawns those processes. tractor is installed separately.
    """
    import trio

    from ..cluster.lifetime import run_until_signalled
    from ..cluster.local import launch_cluster

    folder, opened = StateFolder.find(dir), _open_launcher(launcher)
    os.environ[FORMAT_VARIABLE] = log_format

    async def run() -> None:
        async with (
            opened as spawn,
            launch_cluster(
                folder, names, spawn, processes=processes, max_restarts=max_restarts, record=record
            ) as cluster,
        ):
            _announce(folder, cluster.agents)
            await trio.sleep_forever()

    run_until_signalled(run)


def _open_launcher(name: str) -> AbstractAsyncContextManager["Launcher"]:
    if name == "subprocess":
        from ..cluster.processes import spawn

        return nullcontext(spawn)
    try:
        from ..cluster.tractor_launcher import open_tractor
    except ImportError as error:
        why = f"cannot import tractor ({error})" if find_spec("tractor") else "needs tractor"
        raise ClusterError(
            f"--launcher tractor {why}: install its main branch on Python 3.13+, or leave the option out"
        ) from None
    return open_tractor()


def daemon(*, dir: Dir = None, port: Port = None, operations: Operations = UNOBSERVED) -> None:
    """Run the endpoints that `sharness join` created in a folder, until interrupted."""
    import trio

    from ..cluster.hosting import host
    from ..cluster.lifetime import exclusive
    from ..cluster.provision import joined_manifest
    from ..cluster.supervision import Supervisor
    from ..monitoring.monitor import Monitor

    operations.check()
    folder = StateFolder.find(dir)

    async def run(monitor: Monitor) -> None:
        async with exclusive(folder.path), trio.open_nursery() as nursery:
            if port is not None:
                _move(folder, port)
            launcher = partial(host, monitor=monitor)
            root = Supervisor(folder, joined_manifest(folder), launcher, max_restarts=operations.max_restarts)
            _announce(folder, (await nursery.start(root.run)).agents)

    operations.run(run)


def _move(folder: StateFolder, port: int) -> None:
    agents = folder.agents()
    if len(agents) > 1:
        raise ClusterError(f'{folder.path} has several agents: change "port" in the settings.json of one')
    for name, settings in agents.items():
        files.save(folder.agent(name).settings, replace(settings, port=port))


def _announce(folder: StateFolder, agents: dict[str, Agent]) -> None:
    print_agents(agents)
    print("\n`sharness console` opens a page with each agent's conversations, and whatever needs you.")
    print(f"Ready, with state in {printable(str(folder.path))}. Ctrl-C stops it.", flush=True)
