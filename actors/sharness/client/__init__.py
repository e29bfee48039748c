"""An agent's side of an endpoint, under Trio or asyncio."""

from ..errors import ConnectError, EndpointError, SendError, SetAside, Superseded
from .agent import reply, serve
from .asking import Result, answer, ask, decline
from .connection import connect
from .interface import Content, Delivery, HarnessEndpoint, Sent

__all__ = [
    "ConnectError",
    "Content",
    "Delivery",
    "EndpointError",
    "HarnessEndpoint",
    "Result",
    "SendError",
    "Sent",
    "SetAside",
    "Superseded",
    "answer",
    "ask",
    "connect",
    "decline",
    "reply",
    "serve",
]
