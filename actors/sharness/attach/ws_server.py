"""`/ws`: HarnessEndpoint as JSON-RPC 2.0.

A connection has a reader, which submits requests in the order that they came, and a writer, which
puts whatever is ready into one frame. A subscription adds a task that pulls pages of the inbox.
"""

import json
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import msgspec
import trio
from msgspec import UNSET, Struct, UnsetType
from websockets.frames import CloseCode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Label
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.api import Acknowledge, InboxPage, ReadInbox, SendPost, SetAside
from sharness_protocol.endpoint.delivery.inbox import parse_id

from ..client.framing import Closed, FramedSocket
from ..runtime.actor import Actor
from ..serving.connections import ClientStream
from .guard import Pass, Refusal, admit, not_found
from .tokens import Tokens

_PARSE_ERROR, _INVALID_REQUEST, _NO_SUCH_METHOD, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_FAILED = -32000
_DELIVERY = b'{"jsonrpc":"2.0","method":"delivery","params":%b}'
_SUPERSEDED = b'{"jsonrpc":"2.0","method":"superseded","params":{}}'
_ROTATED = CloseCode.POLICY_VIOLATION, "the token was rotated"
_STOPPED = CloseCode.SERVICE_RESTART, "the endpoint stopped: reconnect, and repeat sends with the same keys"

_Id = int | float | str | UnsetType | None
_encode = msgspec.json.Encoder().encode


class _Call(Struct):
    jsonrpc: Literal["2.0"]
    method: str
    id: _Id = UNSET
    params: Any = None


class _Subscribe(Struct, forbid_unknown_fields=True):
    after: Label | None = None
    reader: Label | None = None
    resume: bool = False
    """This `reader` is only reconnecting, and gives way to another that has subscribed meanwhile."""


_PARAMS: dict[str, type] = {
    "send": SendPost,
    "ack": Acknowledge,
    "subscribe": _Subscribe,
    "set_aside": SetAside,
}


class _Subscription(Struct):
    session: "_Session"
    reader: str | None
    scope: trio.CancelScope


class WebsocketServer:
    def __init__(self, actor: Actor, name: str, tokens: Callable[[], Tokens]) -> None:
        self.actor, self.address, self._tokens = actor, f"agent:{name}", tokens
        self.subscription: _Subscription | None = None

    async def serve(self, stream: ClientStream) -> None:
        protocol = ServerProtocol(max_size=limits.ATTACH_FRAME_BYTES)
        channel = FramedSocket(protocol, stream.receive_some, stream.send_all)
        try:
            with trio.fail_after(limits.HANDSHAKE_TIMEOUT):
                request = await channel.handshake()
            assert isinstance(request, Request)
            admitted = self._answer(protocol, request)
            await channel.flush()
            if admitted:
                await _Session(self, channel, admitted).run()
        except* Closed:
            pass
        await stream.linger()

    def _answer(self, protocol: ServerProtocol, request: Request) -> Pass | None:
        try:
            admitted = admit(self._tokens, request.headers.raw_items())
            if request.path.partition("?")[0] not in ("/ws", "/ws/"):
                raise not_found()
        except Refusal as refusal:
            response = protocol.reject(refusal.status, refusal.text)
            response.headers.update(refusal.headers)
            protocol.send_response(response)
            return None
        protocol.send_response(protocol.accept(request))
        return None if protocol.handshake_exc else admitted


class _Session:
    def __init__(self, server: WebsocketServer, channel: FramedSocket, admitted: Pass) -> None:
        self._server, self._actor, self._channel, self._pass = server, server.actor, channel, admitted
        self._outgoing: deque[bytes] = deque()
        self._outgoing_bytes = 0
        self._in_flight: set[int] = set()  # the ids of its Requests
        self._writer = trio.lowlevel.ParkingLot()
        self._held_back = trio.lowlevel.ParkingLot()
        self._ending: tuple[CloseCode, str] | None = None

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._read)
                self._nursery.start_soon(self._watch_token)
                await self._write()
                self._nursery.cancel_scope.cancel()
        finally:
            self._end(_STOPPED)  # answers that come later are dropped
            self._actor.stop_waiting(self._in_flight)
            if self._server.subscription and self._server.subscription.session is self:
                self._server.subscription = None

    def _end(self, why: tuple[CloseCode, str]) -> None:
        """Close, after what is already queued."""
        self._ending = self._ending or why
        self._writer.unpark()
        scope = self._nursery.cancel_scope
        scope.deadline = min(scope.deadline, trio.current_time() + limits.ATTACH_CLOSE_TIMEOUT)

    async def _watch_token(self) -> None:
        await self._pass.revoked()
        self._end(_ROTATED)

    async def _write(self) -> None:
        while self._outgoing or not self._ending:
            if self._outgoing:
                sent = await self._channel.send(self._outgoing)
                self._outgoing_bytes -= sent
                self._held_back.unpark_all()
            else:
                await self._writer.park()
        await self._channel.close(*self._ending)

    def _say(self, message: bytes) -> None:
        if not self._ending:
            self._outgoing.append(message)
            self._outgoing_bytes += len(message)
            self._writer.unpark()

    async def _drained_to(self, size: int) -> None:
        while self._outgoing_bytes > size:
            await self._held_back.park()

    async def _read(self) -> None:
        while True:
            await self._drained_to(limits.ATTACH_QUEUE_BYTES)
            frame = await self._channel.receive()
            if not self._pass.valid():
                self._end(_ROTATED)
            if self._ending:
                return
            self._take(frame)

    def _take(self, frame: bytearray) -> None:
        strict = True
        try:
            try:
                decoded = msgspec.json.decode(frame)
            except ValueError:
                # JavaScript writes half an emoji, and Python writes NaN, without complaint. Reading
                # those lets the one bad request fail under its own id, and its neighbours go ahead.
                decoded, strict = json.loads(frame), False
        except (ValueError, RecursionError) as error:
            return self._reject(None, _PARSE_ERROR, f"the frame is not JSON: {error}")
        messages = decoded if isinstance(decoded, list) else [decoded]
        if not 0 < len(messages) <= limits.ATTACH_FRAME_MESSAGES:
            return self._reject(
                None, _INVALID_REQUEST, f"a frame holds 1 to {limits.ATTACH_FRAME_MESSAGES} messages"
            )
        for message in messages:
            self._dispatch(message, strict)

    def _dispatch(self, message: Any, strict: bool) -> None:
        if not strict and not _encodable(message):
            problem = "the request is not valid Unicode: it holds half of a surrogate pair"
            return self._reject(_id_of(message), _INVALID_PARAMS, problem, "invalid_content")
        try:
            call = msgspec.convert(message, _Call)
        except msgspec.ValidationError as error:
            return self._reject(_id_of(message), _INVALID_REQUEST, f"not a JSON-RPC 2.0 request: {error}")
        if call.method not in _PARAMS:
            return self._reject(call.id, _NO_SUCH_METHOD, f"the methods are {', '.join(_PARAMS)}")
        try:
            body: object = msgspec.convert(call.params or {}, _PARAMS[call.method])
        except msgspec.ValidationError as error:
            problem = f"bad params for {call.method}: {error!s:.300}"
            return self._reject(call.id, _INVALID_PARAMS, problem, _reason(call))
        if len(self._in_flight) >= limits.ATTACH_REQUESTS:
            problem = f"{len(self._in_flight)} requests are unanswered: try again shortly"
            return self._reject(call.id, _FAILED, problem, "overloaded")
        if isinstance(body, _Subscribe):
            return self._subscribe(call.id, body)
        self._in_flight.add(request := self._actor.next_request)
        self._actor.submit(body, partial(self._finish, request, call.id))
        if call.id is UNSET:  # a notification gets no answer
            self._actor.stop_waiting([request])

    def _finish(self, request: int, id: _Id, result: object) -> None:
        self._in_flight.remove(request)
        self._respond(id, result)

    def _respond(self, request: _Id, result: object) -> None:
        if not isinstance(result, Failure):
            if request is not UNSET:
                self._say(_encode({"jsonrpc": "2.0", "id": request, "result": result or {}}))
        elif result.reason == "interrupted":
            self._end(_STOPPED)
        else:
            self._reject(request, _FAILED, result.message, result.reason, result.details)

    def _reject(
        self,
        request: _Id,
        code: int,
        message: str,
        reason: str = "invalid_request",
        details: dict[str, Any] | None = None,
    ) -> None:
        if request is not UNSET:
            error = {"code": code, "message": message, "data": {"reason": reason, **(details or {})}}
            self._say(_encode({"jsonrpc": "2.0", "id": request, "error": error}))

    def _subscribe(self, request: _Id, params: _Subscribe) -> None:
        try:
            after = parse_id(params.after) if params.after else None
        except Failure as failure:
            return self._reject(request, _INVALID_PARAMS, failure.message)
        if old := self._server.subscription:
            if params.resume and old.reader != params.reader:
                return self._reject(request, _FAILED, "another reader has subscribed", "superseded")
            old.scope.cancel()
            if old.session is not self:
                old.session._say(_SUPERSEDED)
        self._server.subscription = _Subscription(self, params.reader, scope := trio.CancelScope())
        self._respond(request, {"self": self._server.address})
        self._nursery.start_soon(self._deliver, after, scope)

    async def _deliver(self, after: str | None, scope: trio.CancelScope) -> None:
        with scope:
            while not self._ending:
                await self._drained_to(0)
                news = self._actor.news
                try:
                    page: InboxPage = await self._actor.call(ReadInbox(after))
                except Failure as failure:
                    if failure.reason != "overloaded":
                        return self._respond(None, failure)
                    await trio.sleep(limits.RECONNECT_DELAY)
                    continue
                if scope.cancel_called:
                    return
                if page.deliveries and not self._pass.valid():
                    self._end(_ROTATED)
                for delivery in page.deliveries:
                    self._say(_DELIVERY % delivery)
                after = page.cursor or after
                if not page.deliveries:
                    await news.wait()


def _reason(call: _Call) -> str:
    """The reason for params of the wrong shape: the one that a wrong value there would have."""
    if call.method == "send" and isinstance(call.params, dict):
        if not isinstance(call.params.get("to"), str):
            return "invalid_address"
        if "content" not in call.params:
            return "invalid_content"
    return "invalid_request"


def _encodable(value: object) -> bool:
    try:
        _encode(value)
    except (ValueError, RecursionError):
        return False
    return True


def _id_of(message: object) -> _Id:
    request = message.get("id") if isinstance(message, dict) else None
    return request if type(request) in (int, str) and _encodable(request) else None
