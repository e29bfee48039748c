"""Keeps an endpoint's policy equal to the last good `policy.toml`.

Editors empty a file before they fill it, and an empty policy allows everything. So a file counts only
if it has stood still from a moment before it was read until after, with no writer holding it open.
"""

import logging
from collections.abc import Callable
from pathlib import Path

import trio

from sharness_protocol.core import limits
from sharness_protocol.core.node import PolicyChanged
from sharness_protocol.endpoint.gatekeeper import Screening
from sharness_protocol.firewall.policy import Policy

from ..errors import ClusterError
from .check import Outcome, OwnerCheck, check_path, read_program
from .owner_files import Stamp, StillSaving, own_secrets, read_policy, stamp, with_own_secrets
from .worker import Program


class LivePolicy:
    def __init__(self, path: Path) -> None:
        self.policy = Policy()
        self.sha256: str | None = None
        """Of the file that `policy` came from, so that an owner can tell when an edit is in force."""
        self.on_change: Callable[[PolicyChanged], None] = lambda _: None
        self.path = path
        self._check: OwnerCheck | None = None
        self._seen: dict[Path, Stamp] = {path: None}  # the policy, and the check that it names
        self._error: str | None = None
        self._secrets: set[str] = set()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Reports once `policy` is the file's. Raises `ClusterError` if the file is broken at that time."""
        async with trio.open_nursery() as self._nursery:
            if self._changed():
                await self._load()
            task_status.started()
            unfinished = False
            while True:
                await trio.sleep(limits.POLICY_POLL)
                if unfinished or self._changed():
                    unfinished = await self._reload()
                if self.policy.disclose.deny_secrets and own_secrets(self.path.parent) != self._secrets:
                    self._enforce(self.policy)
                    self.on_change(PolicyChanged(policy=self.policy, error=self._error))

    async def screen(self, screening: Screening, proof: bool = False) -> Outcome:
        if self._check is None or self.policy.check is None:
            return None, "no check is loaded"
        seconds = self.policy.check.deadline_seconds
        return await self._check.ask(screening.gate, screening.subject, seconds, proof)

    def _changed(self) -> bool:
        return any(stamp(path) != seen for path, seen in self._seen.items())

    async def _reload(self) -> bool:
        """True if it must be tried again, since closing a file does not change its stamp."""
        try:
            await self._load()
        except ClusterError as error:
            problem = f"{error} (the last good policy stays in force)"
            if problem != self._error:
                self._error = problem
                logging.getLogger("sharness").warning("%s", problem)
                self.on_change(PolicyChanged(error=problem))
            return isinstance(error, StillSaving)
        self._error = None
        self.on_change(PolicyChanged(policy=self.policy))
        return False

    async def _load(self) -> None:
        policy, sha256, program = await self._read_at_rest()
        running = self._check
        if program != (running.program if running else None):
            check = None if program is None else OwnerCheck(program)
            if check:
                await self._nursery.start(check.run)
            if running:  # the calls that it has taken may finish
                running.lifetime.relative_deadline = limits.CHECK_DEADLINE_MAX
            self._check = check
        self._enforce(policy)
        self.sha256 = sha256

    def _enforce(self, policy: Policy) -> None:
        self._secrets = own_secrets(self.path.parent)
        self.policy = with_own_secrets(policy, self._secrets)

    async def _read_at_rest(self) -> tuple[Policy, str, Program | None]:
        while True:
            self._seen = before = {path: stamp(path) for path in self._seen}
            await trio.sleep(limits.POLICY_SETTLE)
            try:
                found = await trio.to_thread.run_sync(self._read, abandon_on_cancel=True)
            except ClusterError:
                if self._stood_still(before):
                    raise
            else:
                if self._stood_still(before):
                    return found

    def _stood_still(self, before: dict[Path, Stamp]) -> bool:
        return all(path in before and stamp(path) == before[path] for path in self._seen)

    def _read(self) -> tuple[Policy, str, Program | None]:
        if self._seen[self.path] is None:
            raise ClusterError(
                f"{self.path} is gone, and the next start would allow everything: "
                "put it back, or save an empty file to allow everything now"
            )
        policy, sha256 = read_policy(self.path)
        named = [check_path(self.path, policy.check)] if policy.check else []
        self._seen = {path: self._seen.get(path) for path in (self.path, *named)}
        return policy, sha256, read_program(self.path, policy.check) if policy.check else None
