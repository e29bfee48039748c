"""The lifetime of a client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from ..errors import Token
from .agent import plain_task_group
from .interface import HarnessEndpoint


@asynccontextmanager
async def connect(ws_url: str, *, token: Token, wait: float = 0) -> AsyncIterator[HarnessEndpoint]:
    """Attach to an endpoint for the length of the block, reconnecting whenever it restarts.

    `token` may be a function that reads it, which lets the client outlive `sharness rotate-token`.
    Raises `ConnectError` if it refuses the token, or is not running within `wait` seconds.
    """
    from .dial import Dialer  # simulated agents and CLI commands need no websocket library
    from .remote import RemoteEndpoint

    dialer = Dialer(ws_url, token)
    socket = await dialer.dial(wait)
    endpoint = RemoteEndpoint(dialer, token)
    lifetime = anyio.CancelScope(shield=True)  # outlives a cancelled block, for its last acknowledgments

    async def run() -> None:
        with lifetime:
            await endpoint.run(socket)

    async with plain_task_group() as tasks:
        tasks.start_soon(run, name="sharness client")
        tasks.start_soon(endpoint.watch_deadlines)
        try:
            yield endpoint
        finally:
            try:
                await endpoint.finish()
            finally:
                lifetime.cancel()
        tasks.cancel_scope.cancel()
