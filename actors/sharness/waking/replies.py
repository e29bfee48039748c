"""Posting what an agent answers, once for each delivery: across crashes, releases and recoveries."""

import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
import trio

from sharness_protocol.communication.content import Part, as_text
from sharness_protocol.core import limits

from ..client import Content, Delivery, HarnessEndpoint, SendError, SetAside, answer, decline
from .journal import Notes
from .waker import AttemptFailed, log, others_wait

R = TypeVar("R")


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


def _patience() -> float:
    """How long to wait for a reply's certificate, which an absent peer will not give.

    Waiting lets a refusal set aside the delivery itself, so that the owner can release it. Without
    that the reply is just as safely stored, and a refusal reaches the owner as a `failure` delivery.
    """
    return 0 if others_wait() else limits.WAKE_SEND_TIMEOUT


def is_too_late(delivery: Delivery) -> bool:
    """True of a request that can no longer be answered, so that waking an agent for it would be a waste."""
    late = delivery.kind == "request" and datetime.fromisoformat(delivery.deadline_at) < datetime.now(UTC)
    if late:
        log.warning("a request in %s is past its deadline, and is skipped", delivery.address)
    return late


class Replies:
    def __init__(self, endpoint: HarnessEndpoint, journal: sqlite3.Connection) -> None:
        self.endpoint = endpoint
        self._failures = Notes(journal, "failed_replies", int, keep=None)
        """A key keeps its failure, so the reply to a released delivery needs the next one."""

    async def post_output(self, delivery: Delivery, output: bytes) -> None:
        """Post what an agent printed, if anything."""
        # A reply that fails after its delivery was acknowledged. What the owner rejected, the owner knows of.
        if delivery.kind == "failure" and delivery.reason != "blocked":
            raise SetAside(f"an earlier post was not delivered ({delivery.reason})")
        try:
            text = output.decode("utf-8-sig").lstrip("\r\n").rstrip()
        except UnicodeDecodeError:
            raise AttemptFailed("the reply is not UTF-8 text") from None
        if text:
            await self.post(delivery, text)

    async def post(self, delivery: Delivery, content: Content, slot: int = 0) -> None:
        """Reply to a message, or answer a request. Other kinds are the endpoint's own notices."""
        try:
            if delivery.kind == "message":
                await self._reply(delivery, content, slot)
            elif delivery.kind == "request":
                await self._answer(delivery, _value(content, delivery))
        except SendError as error:
            if error.reason == "pending":
                return
            log.warning("a reply in %s was not posted: %s", delivery.address, error)
            if error.reason == "invalid_content" and delivery.kind == "request":
                raise AttemptFailed("the answer does not fit the request's schema") from None
            raise SetAside(f"the reply was not posted ({error.reason})") from None

    async def decline(self, request: Delivery, reason: str) -> None:
        try:
            await until_taken(lambda: decline(self.endpoint, request, reason, timeout=_patience()))
        except SendError as error:
            if error.reason != "pending":
                raise SetAside(f"the request could not be declined ({error.reason})") from None

    async def _reply(self, delivery: Delivery, content: Content, slot: int) -> None:
        name = f"{delivery.stable_id}/{slot}"
        failures = self._failures.get(name) or 0
        key = f"wake/{name}/{failures}"
        place: dict[str, Any] = {"thread": delivery.thread} if delivery.thread else {}
        try:
            await until_taken(
                lambda: self.endpoint.send(delivery.address, content, key=key, timeout=_patience(), **place)
            )
        except SendError as error:
            if error.reason not in ("key_conflict", "pending"):  # the first wording stands
                self._failures.put(name, failures + 1)
                raise

    async def _answer(self, request: Delivery, value: object) -> None:
        if not await until_taken(lambda: answer(self.endpoint, request, value, timeout=_patience())):
            log.warning("an answer in %s was not posted: the request is closed, or has one", request.address)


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
