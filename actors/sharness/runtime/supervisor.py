"""One-for-one supervision: a child that fails is restarted alone, with backoff and a limit.

A child is any async function that calls `task_status.started(value)` when it is ready and then
runs until it fails. It may run an actor in this process, or spawn a process and wait for it.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import trio

from sharness_protocol.core import limits

_log = logging.getLogger("sharness")


class Outage(Exception):
    """A child failed because a server that it needs is away. That is waited out, however long it takes."""


def root_cause(error: BaseException) -> BaseException:
    """The first plain exception inside however many nurseries wrapped it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


class Supervised:
    """Keeps one child running. `on_change` is called whenever `state` changes."""

    def __init__(
        self,
        name: str,
        child: Callable[..., Awaitable[object]],
        *,
        on_change: Callable[["Supervised"], None] = lambda _: None,
        max_restarts: int = limits.RESTARTS,
    ) -> None:
        self.name = name
        self.state: Literal["starting", "running", "restarting", "failed"] = "starting"
        self.value: Any = None
        """What the current life reported when it was ready."""
        self.restarts = 0
        self.error = ""
        """Why the last life ended."""
        self._child, self._on_change, self._max_restarts = child, on_change, max_restarts

    async def run(self, *, task_status: trio.TaskStatus[Any] = trio.TASK_STATUS_IGNORED) -> None:
        """Raises if the child cannot start the first time. Returns if it fails too often after that."""
        failures: deque[tuple[float, bool]] = deque()  # when, and whether it was the child's own
        while True:
            own, last_error = True, self.error
            try:
                async with trio.open_nursery() as nursery:
                    self.value = await nursery.start(self._child, name=self.name)
                    if self.state == "starting":
                        task_status.started(self.value)
                    self._become("running")
                self.error = "it stopped by itself"
            except Exception as group:
                error = root_cause(group)
                if self.state == "starting":
                    raise error from error.__cause__
                self.error, own = str(error) or type(error).__name__, not isinstance(error, Outage)
                _log.debug("%s failed", self.name, exc_info=group)
            now = trio.current_time()
            failures.append((now, own))
            while failures[0][0] < now - limits.RESTART_WINDOW:
                failures.popleft()
            if sum(counts for _, counts in failures) > self._max_restarts:
                _log.error("%s keeps failing and will not be restarted: %s", self.name, self.error)
                self._become("failed")
                return
            if own or self.state == "running" or self.error != last_error:
                _log.warning("%s failed and will be restarted: %s", self.name, self.error)
            self._become("restarting")
            recent = sum(failure > now - 2 * limits.RESTART_DELAY_MAX for failure, _ in failures)
            await trio.sleep(min(limits.RESTART_DELAY * 2 ** min(recent - 1, 16), limits.RESTART_DELAY_MAX))
            self.restarts += 1

    def _become(self, state: Literal["running", "restarting", "failed"]) -> None:
        self.state = state
        self._on_change(self)
