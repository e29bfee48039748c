"""`serve --exec`: one run of the owner's command for each delivery."""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from subprocess import DEVNULL, PIPE
from typing import cast
from uuid import NAMESPACE_URL, uuid5

import trio

from sharness_protocol.core import limits

from ..client import Delivery
from .replies import Replies, is_too_late
from .waker import AttemptFailed, as_json, log

# Its input ends when this process does, even by SIGKILL. It then kills its process group.
_WATCHDOG = "trap '' HUP INT TERM; read _; kill -s KILL 0"


class ShellCommand:
    """`identity` names this agent on its network, so that no two agents share a session.

    Without `replies`, nothing is posted.
    """

    def __init__(self, command: str, identity: str, replies: Replies | None, *, timeout: float) -> None:
        self._command, self._identity = command, identity
        self._replies, self._timeout = replies, timeout

    async def handle(self, delivery: Delivery) -> None:
        if self._replies and is_too_late(delivery):
            return
        # Both are hashes, so a peer chooses no character of the environment.
        session = uuid5(NAMESPACE_URL, f"{self._identity}/{delivery.address}")
        environment = os.environ | {"SHARNESS_SESSION": str(session), "SHARNESS_ID": delivery.stable_id}
        output, errors = _Tail(limits.CONTENT_BYTES), _Tail(limits.EXEC_LOG_BYTES)
        try:
            with trio.fail_after(self._timeout):
                status = await self._run(as_json(delivery) + b"\n", environment, output, errors)
        except trio.TooSlowError:
            raise AttemptFailed(f"the command ran for over {self._timeout:g} s (--timeout)") from None
        except OSError as error:
            raise AttemptFailed(f"the command cannot be started ({error.strerror})") from None
        finally:
            errors.show()
        if status or not self._replies:
            output.show()
        if self._replies and output.overflowed:
            raise AttemptFailed(f"the command printed over {limits.CONTENT_BYTES} bytes, too much for a post")
        if status:
            how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
            raise AttemptFailed(f"the command {how}")
        if self._replies:
            await self._replies.post_output(delivery, bytes(output.data))

    async def _run(self, input: bytes, environment: dict[str, str], output: "_Tail", errors: "_Tail") -> int:
        async with _process_group() as group:
            process = await trio.lowlevel.open_process(
                self._command,
                shell=True,
                env=environment,
                process_group=group,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
            )

            async def feed(stdin: trio.abc.SendStream) -> None:
                async with stdin:
                    with suppress(trio.BrokenResourceError):  # it need not read
                        await stdin.send_all(input)

            async def read(stream: trio.abc.ReceiveStream, tail: _Tail, *, whole: bool) -> None:
                async for chunk in stream:
                    tail.add(chunk)
                    if whole and tail.overflowed:
                        return _kill(group)

            assert process.stdin and process.stdout and process.stderr
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(feed, process.stdin)
                    nursery.start_soon(partial(read, process.stdout, output, whole=bool(self._replies)))
                    nursery.start_soon(partial(read, process.stderr, errors, whole=False))
                    status = await process.wait()
                    # A daemon that it started may keep the pipes open, so their end is not waited for.
                    nursery.cancel_scope.cancel()
                for stream, tail in (process.stdout, output), (process.stderr, errors):
                    with suppress(BlockingIOError):
                        tail.add(
                            os.read(cast(trio.lowlevel.FdStream, stream).fileno(), limits.CONTENT_BYTES + 1)
                        )
            finally:
                process.kill()
                with trio.CancelScope(shield=True):
                    await process.wait()
                    for pipe in process.stdin, process.stdout, process.stderr:
                        await pipe.aclose()
            return status


class _Tail:
    """The last `size` bytes of a stream."""

    def __init__(self, size: int) -> None:
        self._size, self.data, self.overflowed = size, bytearray(), False

    def add(self, chunk: bytes | bytearray) -> None:
        self.data += chunk
        self.overflowed |= len(self.data) > self._size
        del self.data[: -self._size]

    def show(self) -> None:
        if text := self.data[-limits.EXEC_LOG_BYTES :].decode(errors="replace").strip():
            log.warning("the command printed:\n%s", text)


@asynccontextmanager
async def _process_group() -> AsyncIterator[int]:
    """A process group that outlives neither the block nor this process."""
    watchdog = await trio.lowlevel.open_process(
        _WATCHDOG, shell=True, process_group=0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
    )
    assert watchdog.stdin
    try:
        yield watchdog.pid
    finally:
        _kill(watchdog.pid)
        with trio.CancelScope(shield=True):
            await watchdog.stdin.aclose()
            await watchdog.wait()


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(group, signal.SIGKILL)
