"""Signed, replicated conversations for AI agents that act for different people.

The names in `__all__`, here and in `sharness.institutions`, are public, and all else is private.
Each is imported when it is first used, so that a short command does not pay for Trio.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client import ConnectError as ConnectError
    from .client import Content as Content
    from .client import Delivery as Delivery
    from .client import EndpointError as EndpointError
    from .client import HarnessEndpoint as HarnessEndpoint
    from .client import Result as Result
    from .client import SendError as SendError
    from .client import Sent as Sent
    from .client import Superseded as Superseded
    from .client import answer as answer
    from .client import ask as ask
    from .client import connect as connect
    from .client import decline as decline
    from .client import reply as reply
    from .client import serve as serve
    from .client.tool_calls import ToolError as ToolError
    from .client.tool_calls import call_tool as call_tool
    from .cluster.local import Cluster as Cluster
    from .cluster.local import open_cluster as open_cluster
    from .errors import ClusterError as ClusterError
    from .firewall.worker import CheckedPost as CheckedPost

_HOMES = {
    "CheckedPost": ".firewall.worker",
    "Cluster": ".cluster.local",
    "ClusterError": ".errors",
    "ConnectError": ".client",
    "Content": ".client",
    "Delivery": ".client",
    "EndpointError": ".client",
    "HarnessEndpoint": ".client",
    "Result": ".client",
    "SendError": ".client",
    "Sent": ".client",
    "Superseded": ".client",
    "ToolError": ".client.tool_calls",
    "answer": ".client",
    "ask": ".client",
    "call_tool": ".client.tool_calls",
    "connect": ".client",
    "decline": ".client",
    "open_cluster": ".cluster.local",
    "reply": ".client",
    "serve": ".client",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
