"""What a command can ask of a running supervisor. It asks through the folder, so any Launcher will do.

The supervisor starts each agent whose settings appear, and restarts one that has a file named `restart`.
"""

import time

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..state import files
from ..state.folders import StateFolder
from ..state.manifest import Agent, read_manifest

_POLL = 0.05
_NOTICED_WITHIN = 15
"""In polls of the folder. A supervisor that has not looked by then is from before they did."""


def is_supervised(folder: StateFolder) -> bool:
    with files.try_lock(folder.path, shared=True) as free:
        return not free


def await_agent(folder: StateFolder, name: str, earlier: Agent | None = None) -> Agent:
    """Wait until the agent is running, in a later life than `earlier`."""
    began = time.monotonic()
    while time.monotonic() < began + limits.START_TIMEOUT:
        starting = is_supervised(folder) and not folder.manifest.exists()
        agent = None if starting else read_manifest(folder).agents.get(name)
        if agent and (earlier is None or agent.restarts > earlier.restarts):
            if agent.state == "running":
                return agent
            if agent.state == "failed":
                raise ClusterError(f"{name}'s endpoint cannot start: {agent.error}")
        elif not starting and time.monotonic() > began + _NOTICED_WITHIN * limits.FOLDER_POLL:
            raise ClusterError(f"the supervisor in {folder.path} has not started {name}: restart it")
        time.sleep(_POLL)
    raise ClusterError(f"{name} did not start in {limits.START_TIMEOUT:g} s: see `sharness status`")


def restart_endpoint(folder: StateFolder, name: str) -> Agent:
    """End this life of an endpoint, even a failed one, and wait for the next. It counts as no failure."""
    earlier = read_manifest(folder).agents.get(name)
    files.write(folder.agent(name).restart_request, b"")
    return await_agent(folder, name, earlier)


def ensure_running(folder: StateFolder, name: str) -> Agent:
    agent = read_manifest(folder).agents.get(name) if folder.manifest.exists() else None
    return restart_endpoint(folder, name) if agent and agent.state == "failed" else await_agent(folder, name)
