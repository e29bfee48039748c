"""The HarnessEndpoint at the other end of a websocket.

Every request is safe to repeat: a send has a key, and the others are harmless twice. So recovering
from a lost connection is just writing the unanswered requests again, in their first order.
"""

import logging
import math
import os
from collections import deque
from contextlib import suppress
from itertools import count
from typing import Any

import anyio
import msgspec

from sharness_protocol.communication.content import parse_content
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..errors import ConnectError, EndpointError, SendError, Token
from ..terminal import printable
from .dial import Dialer, Message, Socket, request
from .framing import Closed
from .http_files import HttpFiles
from .interface import Content, Delivery, Sent
from .subscription import Subscription

_decode_sent = msgspec.json.Decoder(Sent).decode
_REASON_LENGTH = 200  # all that an endpoint keeps


class _Call:
    """One request. A send has a `key`, and the others `ids`. An ack takes more until it is first written."""

    __slots__ = ("deadline", "done", "encoded", "ids", "key", "outcome", "repeated", "written")

    def __init__(self, encoded: bytes = b"", key: str | None = None, deadline: float = math.inf) -> None:
        self.encoded, self.key, self.deadline = encoded, key, deadline
        self.ids: list[str] = []
        self.written = self.repeated = False
        self.outcome: msgspec.Raw | EndpointError = msgspec.Raw()
        self.done = anyio.Event()

    async def result(self) -> msgspec.Raw:
        await self.done.wait()
        if isinstance(self.outcome, EndpointError):
            raise self.outcome
        return self.outcome


class RemoteEndpoint(HttpFiles):
    def __init__(self, dialer: Dialer, token: Token) -> None:
        super().__init__(dialer.url, token)
        self._dialer = dialer
        self._key_prefix = os.urandom(12).hex()
        self._numbers = count(1)
        self._calls: dict[int, _Call] = {}
        self._unwritten: list[int] = []
        self._open_ack: _Call | None = None
        self._work, self._busy = anyio.Event(), anyio.Event()
        self._connected = True
        self._ended: ConnectError | None = None
        self._subscription: Subscription | None = None

    async def send(
        self,
        to: str,
        content: Content,
        *,
        key: str | None = None,
        timeout: float = 30,
        expires_in: float | None = None,
        **params: Any,
    ) -> Sent:
        if self._ended:
            raise SendError(self._ended.reason, self._ended.message)
        number = next(self._numbers)
        if key is None:
            key = f"{self._key_prefix}{number:012x}"  # they sort in order, which keeps their index compact
        params.update(to=to, content=content, key=key, timeout=timeout)
        if expires_in is not None:
            params["expires_in"] = expires_in
        try:
            parse_content(content)  # the encoder would quietly turn NaN into null and bytes into text
            call = _Call(request(number, "send", params), key, anyio.current_time() + timeout)
        except Failure as failure:
            raise SendError(failure.reason, failure.message) from None
        except (TypeError, ValueError, RecursionError) as error:
            raise SendError("invalid_request", f"an argument of send is unusable: {error}") from None
        if len(call.encoded) > limits.ATTACH_FRAME_BYTES:
            raise SendError("too_large", f"the request is over {limits.ATTACH_FRAME_BYTES} bytes")
        if len(self._calls) >= limits.ATTACH_REQUESTS:
            raise SendError("overloaded", f"{len(self._calls)} requests are waiting: try again shortly")
        self._queue(number, call)
        try:
            return _decode_sent(await call.result())
        finally:
            self._calls.pop(number, None)

    def messages(self) -> Subscription:
        if self._ended:
            raise self._ended
        self._subscription = Subscription(self._dialer, self._delivery, self._subscription)
        return self._subscription

    def _delivery(self, json: bytes) -> Delivery:
        return Delivery(json, self._acknowledge, self._set_aside)

    async def _set_aside(self, delivery_id: str, reason: str) -> None:
        if self._ended:
            raise EndpointError(self._ended.reason, self._ended.message)
        number = next(self._numbers)
        # It may quote anything, and a request that cannot be taken would be repeated for ever.
        reason = reason[:_REASON_LENGTH].encode(errors="replace").decode()
        call = _Call(request(number, "set_aside", {"delivery_id": delivery_id, "reason": reason}))
        call.ids.append(delivery_id)
        self._queue(number, call)
        await call.result()

    async def _acknowledge(self, delivery_id: str) -> None:
        if self._ended:
            raise EndpointError(self._ended.reason, self._ended.message)
        if self._open_ack is None or len(self._open_ack.ids) == limits.ACK_IDS:
            self._open_ack = _Call()
            self._queue(next(self._numbers), self._open_ack)
        self._open_ack.ids.append(delivery_id)
        await self._open_ack.result()

    def _queue(self, number: int, call: _Call) -> None:
        self._calls[number] = call
        if self._connected:
            self._unwritten.append(number)
        self._work.set()
        self._busy.set()

    async def run(self, socket: Socket) -> None:
        """Keep a connection, starting with this one, until cancelled or refused."""
        why = ConnectError("unavailable", "this client is closed: use it inside its `async with` block")
        try:
            while True:
                await self._use(socket)
                await anyio.sleep(limits.RECONNECT_DELAY)
                socket = await self._dialer.dial()
                self._catch_up()
        except ConnectError as error:
            why = error
        finally:
            self._ended = why
            for number in list(self._calls):
                self._give_up(number, why.reason, why.message)

    async def watch_deadlines(self) -> None:
        """The endpoint times sends out itself. This is for when it is away, or frozen."""
        while True:
            if not self._calls:
                self._busy = anyio.Event()
                await self._busy.wait()
            await anyio.sleep(limits.CLIENT_CHECK_INTERVAL)
            now = anyio.current_time() - (limits.CLIENT_ANSWER_GRACE if self._connected else 0)
            for number in [number for number, call in self._calls.items() if call.deadline < now]:
                self._give_up(number, "unavailable", f"the endpoint at {self._dialer.url} does not answer")

    async def finish(self) -> None:
        """Let acknowledgments that nobody waits for land, and end the subscription."""
        with anyio.move_on_after(limits.ATTACH_CLOSE_TIMEOUT, shield=True):
            if self._subscription:
                await self._subscription.aclose()
            for call in list(self._calls.values()):
                if call.ids and self._connected:
                    await call.done.wait()

    def _give_up(self, number: int, reason: str, message: str) -> None:
        call = self._calls.pop(number)
        if call.ids:
            call.outcome = EndpointError(reason, message)
        elif call.written:
            advice = f"it may have taken the post, so repeat the send with key={call.key!r}"
            call.outcome = SendError("interrupted", f"{message}; {advice}", {"key": call.key})
        else:
            call.outcome = SendError(reason, message)
        call.done.set()

    def _catch_up(self) -> None:
        """Queue everything unanswered, with what is left of its timeout."""
        self._connected, self._unwritten = True, list(self._calls)
        for number, call in self._calls.items():
            if not call.ids:
                params = msgspec.json.decode(call.encoded)["params"]
                params["timeout"] = max(call.deadline - anyio.current_time(), limits.CLIENT_CHECK_INTERVAL)
                call.encoded, call.repeated = request(number, "send", params), call.written

    async def _use(self, socket: Socket) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write, socket)
                with suppress(Closed):
                    while True:
                        for message in await socket.messages():
                            self._answer(message)
                tasks.cancel_scope.cancel()
        finally:
            self._connected = False
            await socket.aclose()

    async def _write(self, socket: Socket) -> None:
        with suppress(Closed):  # the reader meets the same end, after the answers that came before it
            while True:
                if not self._unwritten:
                    self._work = anyio.Event()
                    await self._work.wait()
                numbers, self._unwritten, self._open_ack = self._unwritten, [], None
                ready: deque[bytes] = deque()
                for number in numbers:
                    if call := self._calls.get(number):
                        call.written = True
                        ready.append(call.encoded or request(number, "ack", {"delivery_ids": call.ids}))
                while ready:
                    await socket.send(ready)

    def _answer(self, message: Message) -> None:
        if call := self._calls.get(number := message.id or 0):
            call.outcome = message.result
            if problem := message.error:
                reason = problem.data.pop("reason", "invalid_request")
                if reason == "overloaded" and call.repeated:  # which says nothing of the earlier try
                    return self._give_up(number, reason, problem.message)
                call.outcome = (EndpointError if call.ids else SendError)(
                    reason, problem.message, problem.data
                )
            del self._calls[number]
            call.done.set()
        elif message.error and message.error.data.get("reason") != "pending":
            why = printable(message.error.message)
            logging.getLogger("sharness").warning("a send failed after its caller had left: %.500s", why)
