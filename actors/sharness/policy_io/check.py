"""The owner's own check, run in a process of its own.

A thread would not do: a check that holds the interpreter's lock, as a backtracking `re` pattern does,
would stop the actor, and one that hangs could never be stopped.
"""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from typing import Literal

import msgspec
import trio

from sharness_protocol.core import limits
from sharness_protocol.endpoint.gatekeeper import ASKS
from sharness_protocol.firewall.policy import Check, Gate, Subject

from ..errors import ClusterError
from ..runtime.supervisor import Supervised
from .owner_files import read_saved
from .worker import LATE, Answer, CheckedPost, Program, Question

Outcome = tuple[bool | Literal["ask"] | None, str]
"""Allow, deny, ask the owner, or None for no verdict; and why."""


def check_path(policy_path: Path, check: Check) -> Path:
    return policy_path.absolute().parent / os.path.expanduser(check.file)


def read_program(policy_path: Path, check: Check) -> Program:
    path = check_path(policy_path, check)
    return Program(str(path), read_saved(path, limits.CHECK_BYTES), check.function)


def rule_of(check: Check, outcome: Outcome) -> str | None:
    """The rule that an outcome fires, if any, for verdicts that no Node is waiting for."""
    allow, reason = outcome
    if allow is None:
        return None if check.default == "allow" else f"check.default: {reason}"
    if allow == "ask":
        return f"{ASKS}: {reason or 'no reason given'}"
    return None if allow else f"check: {reason or 'denied'}"


class _Call(msgspec.Struct):
    post: CheckedPost
    deadline: float
    answered: trio.Event = msgspec.field(default_factory=trio.Event)
    outcome: Outcome = (None, LATE)


class OwnerCheck:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.lifetime = trio.CancelScope()
        # Unbuffered, so that a call which times out while it waits for a place is never made.
        self._submit, self._calls = trio.open_memory_channel[_Call](0)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Raises `ClusterError` if the program cannot be loaded. After that, keeps it running."""
        with self.lifetime:
            name = f"the check in {self.program.path}"
            await Supervised(name, self._life, max_restarts=sys.maxsize).run(task_status=task_status)

    async def ask(self, gate: Gate, subject: Subject, seconds: float, proof: bool = False) -> Outcome:
        members = [f"agent:{name}" for name in subject.members]
        post = CheckedPost(
            gate, f"agent:{subject.sender}", subject.principal, members, subject.content, proof
        )
        call = _Call(post, trio.current_time() + seconds)
        with trio.move_on_at(call.deadline):
            await self._submit.send(call)
            await call.answered.wait()
        return call.outcome

    async def _life(self, *, task_status: trio.TaskStatus[None]) -> None:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-P", "-u", "-m", "sharness.policy_io.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # or a Ctrl-C meant for the endpoint would look like a failed check
        )
        assert process.stdin is not None and process.stdout is not None
        try:
            async with process.stdin, process.stdout:
                worker = _Worker(self.program, process.stdin, process.stdout)
                await worker.load()
                async with trio.open_nursery() as nursery:
                    for _ in range(limits.CHECKS_AT_ONCE):
                        nursery.start_soon(worker.take_calls, self._calls)
                    task_status.started()
                    await worker.route_answers()
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


class _Worker:
    """The endpoint's side of one life of the process."""

    def __init__(self, program: Program, stdin: trio.abc.SendStream, stdout: trio.abc.ReceiveStream) -> None:
        self._program, self._stdin, self._stdout = program, stdin, stdout
        self._unread = b""
        self._writing = trio.Lock()
        self._asked: dict[int, _Call] = {}
        self._ids = count(1)

    async def load(self) -> None:
        with trio.move_on_after(limits.CHECK_LOAD_TIMEOUT):
            await self._write(self._program)
            if not (loaded := await self._read()).allow:
                raise ClusterError(loaded.reason)
            return
        raise ClusterError(f"{self._program.path} did not load in {limits.CHECK_LOAD_TIMEOUT:g} s")

    async def take_calls(self, calls: trio.MemoryReceiveChannel[_Call]) -> None:
        """One call at a time. A late one keeps its place until it ends, which bounds the work under way."""
        async for call in calls:
            id = next(self._ids)
            self._asked[id] = call
            try:
                with trio.move_on_at(call.deadline + limits.CHECK_OVERRUN):
                    await self._write(Question(id, call.post, call.deadline - trio.current_time()))
                    await call.answered.wait()
                    continue
                raise ClusterError(f"a call was still running {limits.CHECK_OVERRUN:g} s after its deadline")
            finally:
                if self._asked.pop(id, None):
                    call.outcome = None, "the check's process ended"
                    call.answered.set()

    async def route_answers(self) -> None:
        while True:
            answer = await self._read()
            if call := self._asked.pop(answer.id, None):
                call.outcome = answer.allow, answer.reason
                call.answered.set()

    async def _write(self, message: Program | Question) -> None:
        async with self._writing:
            try:
                await self._stdin.send_all(msgspec.json.encode(message) + b"\n")
            except trio.BrokenResourceError:
                raise self._ended() from None

    async def _read(self) -> Answer:
        while b"\n" not in self._unread:
            if not (more := await self._stdout.receive_some()):
                raise self._ended()
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return msgspec.json.decode(line, type=Answer)

    def _ended(self) -> ClusterError:
        return ClusterError(f"the process that runs {self._program.path} ended")
