"""Brings to light the exceptions that production code survives: those of handlers, and of owners' checks."""

from functools import cache

from sharness.client.agent import ERROR_LISTENERS

from .engine.model import SystemModel
from .engine.outcomes import finding_for
from .engine.resources import LIFE


def survived(model: SystemModel, counter: str, who: str, error: Exception) -> None:
    """A failed assertion ends the run. Anything else is counted, and becomes a warning."""
    running = LIFE.get(None) or model.tasks
    if running and (assertions := ExceptionGroup("", [error]).subgroup(AssertionError)):
        return running.fail(assertions)
    finding = finding_for(error)
    model.count(counter)
    model.warn(f"{who} raised {finding.signature.name}", finding.detail, finding.traceback)


def _failed(error: Exception) -> None:
    if (life := LIFE.get(None)) and isinstance(life.world, SystemModel):
        survived(life.world, "handler_error", f"a handler of {life.name}", error)


@cache
def watch_handlers() -> None:
    """Outside a simulated task, the listener does nothing."""
    ERROR_LISTENERS.append(_failed)
