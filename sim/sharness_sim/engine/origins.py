"""Finds the line of the user's own code behind a step, among the frames of libraries."""

import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

_LIBRARIES = ("sharness", "sharness_protocol", "sharness_sim", "trio", "anyio", "outcome")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib"))


def _is_users(code: CodeType, module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES and not code.co_filename.startswith((*_INSTALLED, "<"))


def is_users_class(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return package not in (*_LIBRARIES, *sys.stdlib_module_names) and not file.startswith(_INSTALLED)


def _innermost(frames: Iterable[FrameType]) -> str:
    for frame in frames:
        if _is_users(frame.f_code, frame.f_globals.get("__name__", "")):
            return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"
    return ""


def of_caller() -> str:
    """Inside an action. The frames beyond the run loop belong to whoever started the run."""

    def frames() -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__") != f"{__package__}.run":
            yield frame
            frame = frame.f_back

    return _innermost(frames())


def of_task(task: Any) -> str:
    """Where a Trio task waits."""
    return _innermost(reversed([frame for frame, _ in task.iter_await_frames()]))


def of_coroutine(coroutine: Any) -> str:
    """Where an asyncio task waits."""
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = coroutine.cr_await
    return _innermost(reversed(frames))


def of_node(node: Any) -> str:
    code = getattr(node.handle, "__code__", None)
    if code is None or not _is_users(code, node.handle.__module__):
        return ""
    return f"{code.co_filename}:{code.co_firstlineno} in {code.co_qualname}"
