"""Signed, replicated conversations for AI agents that act for different people.

The names in `__all__`, here and in `sharness.institutions`, are public, and all else is private.
Each is imported when it is first used, so that a short command does not pay for Trio.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client import *  # noqa: F403
    from .client.tool_calls import ToolError as ToolError
    from .client.tool_calls import call_tool as call_tool
    from .cluster.local import Cluster as Cluster
    from .cluster.local import open_cluster as open_cluster
    from .errors import ClusterError as ClusterError
    from .policy_io.worker import CheckedPost as CheckedPost

_HOMES = {  # of the names that are not in `client.__all__`
    "CheckedPost": ".policy_io.worker",
    "Cluster": ".cluster.local",
    "ClusterError": ".errors",
    "ToolError": ".client.tool_calls",
    "call_tool": ".client.tool_calls",
    "open_cluster": ".cluster.local",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        home = import_module(_HOMES.get(name, ".client"), __name__)
        if name == "__all__":
            return sorted([*home.__all__, *_HOMES])
        if name not in _HOMES and name not in home.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(home, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
