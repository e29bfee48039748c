"""What every way of waking an agent shares: a limit on runs at once, failures, and what is done with."""

import logging
import sqlite3
import time
from contextvars import ContextVar

import trio

from sharness_protocol.communication.content import timestamp

from ..client import Delivery, HarnessEndpoint, SetAside, serve
from ..client.agent import UNHANDLED, Handler
from ..tools.rendering import render
from .journal import Notes

log = logging.getLogger("sharness")

_JOBS: ContextVar[trio.CapacityLimiter] = ContextVar("_JOBS")


class AttemptFailed(Exception):
    """The agent did not take a delivery. The message reaches the owner, so it quotes no peer or secret."""


async def wake(
    endpoint: HarnessEndpoint,
    handler: Handler,
    journal: sqlite3.Connection,
    *,
    jobs: int,
    attempts: int,
    retry_delay: float,
) -> None:
    running = trio.CapacityLimiter(jobs)
    # An endpoint that has lost its store delivers its whole history again.
    handled = Notes(journal, "handled", bool, keep=None)
    about = Notes(journal, "about", str, keep=None)
    if (begun := about.get("begun")) is None:
        about.put("begun", begun := timestamp(int(1000 * time.time())))

    async def in_turn(delivery: Delivery) -> None:
        if delivery.recovered:
            if handled.get(delivery.stable_id):
                return
            # If the folder was lost whole, so were its send keys, and a reply would be posted again.
            if delivery.fields["sent_at"] < begun and not delivery.fields.get("retried"):
                raise SetAside("it came back in a recovery, and may have been handled before")
        _JOBS.set(running)
        async with running:
            await handler(delivery)
        try:
            handled.put(delivery.stable_id, True)
        except sqlite3.Error as error:  # which is no reason to wake the agent again now
            log.warning("a delivery in %s could run again after a recovery: %s", delivery.address, error)

    await serve(endpoint, in_turn, on_error=_report, attempts=attempts, retry_delay=retry_delay)


def others_wait() -> bool:
    """Inside a handler: whether it holds up a delivery, of its own conversation or for want of a job."""
    jobs = _JOBS.get(None)
    return len(UNHANDLED.get(())) > 1 or bool(jobs and jobs.statistics().tasks_waiting)


def _report(delivery: Delivery, error: Exception) -> None:
    trace = None if isinstance(error, AttemptFailed) else error
    log.warning("a delivery in %s failed: %s", delivery.address, error, exc_info=trace)


def as_json(delivery: Delivery) -> bytes:
    """One line, in which a peer's text cannot pass for markup even if a model reads it undecoded."""
    return render(delivery.fields).encode()
