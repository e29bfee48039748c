"""What an actor needs from the world. Production and the simulator each provide both."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import trio

from sharness_protocol.core.node import Rows, StorageRequest

from ..errors import ClusterError


class DiskError(ClusterError):
    """A store cannot be opened, read or written. The message says why, and what to do."""


class Disk(Protocol):
    async def run(self, requests: Sequence[StorageRequest]) -> list[Rows]:
        """Run the requests in order, and return each one's rows once all their writes are durable."""


class LinkClosed(Exception):
    """A connection ended, or could not be made. The message says why."""


class Connection(Protocol):
    """Carries frames, each a list of messages, in order. Both methods raise `LinkClosed`."""

    async def send(self, messages: list[bytes]) -> None: ...

    async def receive(self) -> list[bytes]: ...


Handler = Callable[[Connection], Awaitable[None]]


class Network(Protocol):
    def connect(self, url: str) -> AbstractAsyncContextManager[Connection]:
        """Open a connection for the length of the block, or raise `LinkClosed`."""

    async def serve(self, address: str, handler: Handler, *, task_status: trio.TaskStatus[str]) -> None:
        """Call `handler` for each connection to `HOST:PORT`. Reports the URL once it listens."""
