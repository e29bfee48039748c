"""Brings to light the exceptions that production code survives: those of handlers, and of owners' checks."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from sharness.client import Delivery
from sharness.client.agent import Handler, _Backlog

from .engine.model import SystemModel
from .engine.outcomes import finding_for
from .engine.resources import LIFE


def warn_of(model: SystemModel, counter: str, who: str, error: Exception) -> None:
    finding = finding_for(error)
    model.count(counter)
    model.warn(f"{who} raised {finding.signature.name}", finding.detail, finding.traceback)


def _failed(error: Exception) -> None:
    life = LIFE.get(None)
    if life is None or not isinstance(model := life.world, SystemModel) or model.tasks is None:
        return
    if assertions := ExceptionGroup("", [error]).subgroup(AssertionError):
        model.tasks.fail(assertions)
    else:
        warn_of(model, "handler_error", f"a handler of {life.name}", error)


@cache
def watch_handlers() -> None:
    """`serve` tells only its caller's `on_error`, and has no hook for tests. So this wraps a private part.

    Outside a simulated task the wrapper does nothing.
    """
    insist: Callable[..., Awaitable[None]] = _Backlog._insist

    def insist_watched(backlog: Any, handler: Handler, delivery: Delivery) -> Awaitable[None]:
        async def watched(delivery: Delivery) -> None:
            try:
                await handler(delivery)
            except Exception as error:
                _failed(error)
                raise

        return insist(backlog, watched, delivery)

    _Backlog._insist = insist_watched  # type: ignore[method-assign, assignment]
