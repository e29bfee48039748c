"""What every way of waking an agent shares: a limit on runs at once, failures, and posting the answer."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
import trio

from sharness_protocol.communication.content import Part, as_text
from sharness_protocol.core import limits

from ..client import Content, Delivery, HarnessEndpoint, SendError, SetAside, answer, reply, serve
from ..client.agent import Handler
from ..tools.rendering import render

R = TypeVar("R")

log = logging.getLogger("sharness")


class AttemptFailed(Exception):
    """The agent did not take a delivery. The message reaches the owner, so it quotes no peer or secret."""


async def wake(
    endpoint: HarnessEndpoint, handler: Handler, *, jobs: int, attempts: int, retry_delay: float
) -> None:
    running = trio.CapacityLimiter(jobs)

    async def in_turn(delivery: Delivery) -> None:
        async with running:
            await handler(delivery)

    await serve(endpoint, in_turn, on_error=_report, attempts=attempts, retry_delay=retry_delay)


def _report(delivery: Delivery, error: Exception) -> None:
    trace = None if isinstance(error, AttemptFailed) else error
    log.warning("a delivery in %s failed: %s", delivery.address, error, exc_info=trace)


def as_json(delivery: Delivery) -> bytes:
    """One line, in which a peer's text cannot pass for markup even if a model reads it undecoded."""
    return render(delivery.fields).encode()


async def until_taken(send: Callable[[], Awaitable[R]]) -> R:
    """Repeat a send that is safe to repeat while the endpoint is away, so the agent need not run again."""
    while True:
        try:
            return await send()
        except SendError as error:
            if error.reason not in ("interrupted", "unavailable", "overloaded"):
                raise
            log.warning("a post waits for the endpoint: %s", error)
        await trio.sleep(limits.CLIENT_RECONNECT_DELAY_MAX)


async def post_output(endpoint: HarnessEndpoint, delivery: Delivery, output: bytes) -> None:
    """Post what an agent printed, if anything."""
    try:
        text = output.decode("utf-8-sig").lstrip("\r\n").rstrip()
    except UnicodeDecodeError:
        raise AttemptFailed("the reply is not UTF-8 text") from None
    if text:
        await post_answer(endpoint, delivery, text)


async def post_answer(endpoint: HarnessEndpoint, delivery: Delivery, content: Content, slot: int = 0) -> None:
    """Reply to a message, or answer a request, once. Other kinds are the endpoint's own notices."""
    patience = limits.WAKE_SEND_TIMEOUT
    try:
        if delivery.kind == "message":
            await until_taken(lambda: reply(endpoint, delivery, content, slot, timeout=patience))
        elif delivery.kind == "request":
            value = _value(content, delivery)
            await until_taken(lambda: answer(endpoint, delivery, value, timeout=patience))
    except SendError as error:
        if error.reason == "pending":
            return
        log.warning("a reply in %s was not posted: %s", delivery.address, error)
        if error.reason == "invalid_content" and delivery.kind == "request":
            raise AttemptFailed("the answer does not fit the request's schema") from None
        raise SetAside(f"the reply was not posted ({error.reason})") from None


def _value(content: str | list[Part], request: Delivery) -> object:
    """The first data part. Else the text, read as JSON unless the request asks for a string."""
    if not isinstance(content, str):
        if data := [part["value"] for part in content if part["type"] == "data"]:
            return data[0]
        content = as_text(content)
    with suppress(ValueError, RecursionError):
        value = msgspec.json.decode(content)
        if isinstance(value, str) or (request.fields.get("schema") or {}).get("type") != "string":
            return value
    return content
