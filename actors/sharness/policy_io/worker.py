"""The process that runs an owner's check: `python -m sharness.policy_io.worker`.

It reads lines of JSON: a `Program`, then any number of `Question`. It writes one `Answer` to each,
and ends when its input does, which is how it learns that its endpoint was killed.
"""

import inspect
import logging
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, Literal

import anyio
import anyio.to_thread
import msgspec
from msgspec import Struct

from sharness_protocol.communication.content import Part, as_text, files_in

from ..terminal import log_to_stderr


class CheckedPost(Struct, frozen=True):
    """What the owner's function is given. At `disclose`, the sender is the local agent."""

    gate: str
    sender: str
    principal: str
    members: list[str]
    content: list[Part]
    proof: bool = False
    """At `disclose`: the owner is exporting this post in a proof, as opposed to the agent sending it."""

    @property
    def text(self) -> str:
        """The content as text: one part a line, with data as JSON."""
        return as_text(self.content)

    @property
    def data(self) -> list[Any]:
        """The values of the data parts."""
        return [part["value"] for part in self.content if part["type"] == "data"]

    @property
    def files(self) -> list[Part]:
        """The descriptions of the files."""
        return files_in(self.content)


class Program(Struct, frozen=True):
    """The source travels with it, so that a restart runs the last good version whatever is on disk."""

    path: str
    source: bytes
    function: str


class Question(Struct, frozen=True):
    id: int
    post: CheckedPost
    seconds: float


class Answer(Struct, frozen=True):
    """The first one, with id 0, says whether the program loaded."""

    id: int
    allow: bool | Literal["ask"] | None
    reason: str = ""


LATE = "no verdict before the deadline"


def load(program: Program) -> ModuleType:
    module = sys.modules["owners_check"] = ModuleType("owners_check")
    module.__file__ = program.path
    sys.path.append(str(Path(program.path).parent))
    exec(compile(program.source, program.path, "exec"), vars(module))
    if not callable(function := getattr(module, program.function, None)):
        raise LookupError(f"it has no function {program.function}(post)")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise TypeError(f"{program.function} must take one argument, the post") from None
    return module


def why_not_loaded(program: Program, error: BaseException) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == program.path]
    cause = str(error)
    if isinstance(error, SyntaxError) and error.filename == program.path:
        lines, cause = [error.lineno], error.msg
    where = f", line {lines[-1]}: {type(error).__name__}" if lines else ""
    return f"{program.path}{where}: {cause[:300]}"


async def judge(function: Callable[[CheckedPost], object], question: Question) -> Answer:
    try:
        if inspect.iscoroutinefunction(function):
            result: object = function(question.post)
        else:
            result = await anyio.to_thread.run_sync(function, question.post)
        if inspect.isawaitable(result):
            with anyio.move_on_after(question.seconds) as waiting:
                result = await result
            if waiting.cancelled_caught:
                return Answer(question.id, None, LATE)
    except (Exception, SystemExit) as error:
        logging.getLogger("sharness").exception("the owner's check failed")
        # The message may quote the post, and a reason is shown to the agent.
        return Answer(question.id, None, f"the check raised {type(error).__name__}")
    match result:
        case bool() | "ask" as allow:
            return Answer(question.id, allow)
        case (bool() | "ask" as allow, str(reason)):
            return Answer(question.id, allow, reason[:200].encode(errors="replace").decode())
    return Answer(question.id, None, f"the check returned {type(result).__name__}, not True, False or 'ask'")


def _listen(incoming: BinaryIO, lines: queue.SimpleQueue[bytes]) -> None:
    for line in incoming:
        lines.put(line)
    os._exit(0)


def _main() -> None:
    # The owner's code may print, or read its input, without disturbing the endpoint's pipes.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    log_to_stderr()
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, lines), daemon=True).start()

    def say(answer: Answer) -> None:
        outgoing.write(msgspec.json.encode(answer) + b"\n")
        outgoing.flush()

    program = msgspec.json.decode(lines.get(), type=Program)
    try:
        module = load(program)
    except (Exception, SystemExit) as error:
        return say(Answer(0, False, why_not_loaded(program, error)))

    async def answer(question: Question) -> None:
        say(await judge(getattr(module, program.function), question))

    async def serve() -> None:
        say(Answer(0, True))
        async with anyio.create_task_group() as tasks:
            while True:
                line = await anyio.to_thread.run_sync(lines.get, abandon_on_cancel=True)
                tasks.start_soon(answer, msgspec.json.decode(line, type=Question))

    anyio.run(serve, backend="trio" if "trio" in vars(module) else "asyncio")


if __name__ == "__main__":
    _main()
