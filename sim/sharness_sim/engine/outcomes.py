"""How a run ends."""

import re
import traceback
from enum import StrEnum
from pathlib import PurePath

from msgspec import Struct


class RunOutcome(StrEnum):
    """Why a run ended."""

    VERIFIED = "verified"
    SAFETY_VIOLATION = "safety_violation"
    LIVENESS_VIOLATION = "liveness_violation"
    QUIESCENT = "quiescent"
    """Nothing was left to do, and the declared goal had not been reached."""
    BUDGET_EXHAUSTED = "budget_exhausted"
    DIVERGED = "diverged"
    MODEL_ERROR = "model_error"
    UNTESTED = "untested"
    """Of a campaign, never of one run: no run failed, but none met some Sometimes condition, or
    reached the milestone that some condition waits for.
    """


class FailureSignature(Struct, frozen=True):
    """The identity of a class of failure. It survives edits that move code, and other schedules."""

    outcome: RunOutcome
    name: str

    def __str__(self) -> str:
        return f"{self.outcome}: {self.name}"


class Finding(Struct, frozen=True):
    """One failure: its class, and what was seen in this run."""

    signature: FailureSignature
    detail: str
    traceback: str = ""


class RunEnded(BaseException):
    """Ends the run from anywhere. It is no Exception, so that a model's own handlers let it through."""

    def __init__(self, outcome: RunOutcome, name: str, detail: str = "") -> None:
        super().__init__(f"{name}: {detail}")
        self.finding = Finding(FailureSignature(outcome, name), detail)


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


_TRIO_ELSEWHERE = (
    "must be called from async context",
    "Task got bad yield: <class 'trio.",
    "Task got bad yield: WaitTaskRescheduled",
)
_ASYNCIO_ELSEWHERE = (
    "no running event loop",
    "trio.run received unrecognized yield",
    "'NoneType' object has no attribute 'create_future'",
)


def finding_for(error: BaseException) -> Finding:
    """A failed assertion is a violation. Any other exception is an error in the model."""
    while isinstance(error, BaseExceptionGroup):
        error = min(error.exceptions, key=lambda inner: type(inner).__name__)
    if isinstance(error, RunEnded):
        return error.finding
    if not isinstance(error, Exception | SystemExit):  # an agent's exit would be the campaign's
        raise error
    frames = traceback.extract_tb(error.__traceback__)
    place = f" in {PurePath(frames[-1].filename).stem}.{frames[-1].name}" if frames else ""
    outcome = RunOutcome.SAFETY_VIOLATION if isinstance(error, AssertionError) else RunOutcome.MODEL_ERROR
    signature = FailureSignature(outcome, type(error).__name__ + place)
    detail, trace = without_addresses(str(error)), "".join(traceback.format_exception(error))
    if advice := _wrong_backend(error):
        return Finding(signature, advice, f"{trace}{advice}\n")
    return Finding(signature, detail, trace)


def _wrong_backend(error: BaseException) -> str | None:
    """Plain words for what Trio and asyncio each say when they are called under the other."""
    said, call = str(error), "its cluster.agent(…) or model.agent(…)"
    if not isinstance(error, RuntimeError | TypeError | AttributeError):
        return None
    if said.startswith(_TRIO_ELSEWHERE):
        return f'Trio was called outside Trio. If this is an agent, remove backend="asyncio" from {call}'
    if said.startswith(_ASYNCIO_ELSEWHERE):
        return f'asyncio was called outside asyncio. If this is an agent, add backend="asyncio" to {call}'
    return None
