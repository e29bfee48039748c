"""Asking a group and answering one, over any HarnessEndpoint and with only the event loop's clock."""

from contextlib import suppress
from typing import Any

import anyio

from sharness_protocol.communication.content import data_part
from sharness_protocol.core import limits

from ..errors import EndpointError, SendError
from .interface import Content, Delivery, HarnessEndpoint, Sent
from .shared_reader import reader_of


class Result(Delivery):
    """A delivery of kind `result`. What it holds was written by other agents."""

    operation_id: str
    outcomes: dict[str, dict[str, Any]]
    """By address: the `status`, with a `value` or a `reason`."""
    value: Any
    """Of an `all_reduce` only. None if nobody answered."""

    @property
    def answers(self) -> dict[str, Any]:
        """The values of those who answered, by address."""
        return {who: each["value"] for who, each in self.outcomes.items() if each["status"] == "answered"}


def operation(
    kind: str | None,
    deadline_seconds: float,
    schema: dict[str, Any] | None,
    reduce: str | None,
    sealed: bool,
    include_self: bool,
) -> dict[str, Any]:
    """The `operation` param of `send`. Without a `kind`, it is the simplest that takes these options."""
    kind = kind or ("all_reduce" if reduce else "all_gather" if sealed or include_self else "gather")
    return {
        "kind": kind.strip().lower().replace("-", "_"),
        "deadline_seconds": deadline_seconds,
        "schema": schema,
        "reduce": reduce.strip().lower() if reduce else None,
        "sealed": sealed,
        "include_self": include_self,
    }


def overdue(operation_id: str) -> SendError:
    message = (
        f"operation {operation_id} has no result yet, so do not ask again: it will come as a delivery, "
        "unless another reader has taken it or the firewall holds it"
    )
    return SendError("pending", message, {"post_id": operation_id, "operation_id": operation_id})


def failed(failure: dict[str, Any]) -> SendError:
    """The error for a delivery of kind `failure`."""
    details = {name: failure[name] for name in ("post_id", "operation_id")}
    return SendError(failure["reason"], failure["content"][0]["text"], details)


async def ask(
    endpoint: HarnessEndpoint,
    to: str,
    content: Content,
    *,
    kind: str | None = None,
    deadline_seconds: float = limits.ASK_DEADLINE,
    schema: dict[str, Any] | None = None,
    reduce: str | None = None,
    sealed: bool = False,
    include_self: bool = False,
    key: str | None = None,
    timeout: float | None = None,
    ack: bool = True,
    thread: str | None = None,
) -> Result:
    """Ask the agents at `to`, and return once all have answered or the deadline has passed.

    The result does not reach the handler of a `serve` on the same `endpoint`. Without one, this
    subscribes for as long as it waits, which displaces any other reader. Raises `SendError`, with
    the reason `pending` if there is no result after `timeout` seconds (by default, well past the
    deadline). With `ack=False` the result stays in the inbox, where an ask with the same `key` finds
    it after a crash, or when a handler runs again.
    """
    asked = operation(kind, deadline_seconds, schema, reduce, sealed, include_self)
    began = anyio.current_time()
    with reader_of(endpoint) as reader, reader.waiter() as waiter:
        id = await _start(
            endpoint, to, content, key, operation=asked, **({"thread": thread} if thread else {})
        )
        patience = deadline_seconds + limits.ASK_GRACE if timeout is None else timeout
        with anyio.CancelScope(deadline=began + patience):
            await reader.outcome(waiter, id)
        if not isinstance(delivery := waiter.outcome, Delivery):
            raise overdue(id)
        reader.left[id] = delivery

        def taken() -> Delivery:
            reader.left.pop(id, None)
            return delivery

        if ack or delivery.kind == "failure":
            # The caller must have its result even if the endpoint has just gone.
            with anyio.move_on_after(limits.CLIENT_ANSWER_GRACE), suppress(EndpointError):
                await taken().ack()
    if delivery.kind == "failure":
        raise failed(delivery.fields)
    return Result(delivery.json, lambda _: taken().ack(), lambda _, why: taken().set_aside(why))


async def _start(endpoint: HarnessEndpoint, to: str, content: Content, key: str | None, **params: Any) -> str:
    """The operation's id. `pending` tells it as well as success does, so this does not wait long."""
    give_up_at = anyio.current_time() + limits.ASK_RETRY
    doubt: SendError | None = None
    while True:
        try:
            sent = await endpoint.send(to, content, key=key, timeout=limits.ASK_SEND_TIMEOUT, **params)
            return sent.operation_id or sent.post_id
        except SendError as error:
            if error.reason == "pending" and error.operation_id:
                return error.operation_id
            if error.reason == "interrupted":
                key, doubt = error.details.get("key", key), error
            if error.reason not in ("interrupted", "unavailable") or (doubt and key is None):
                raise
            if anyio.current_time() >= give_up_at:
                raise doubt or error from None
        await anyio.sleep(limits.CLIENT_CHECK_INTERVAL)


async def answer(endpoint: HarnessEndpoint, request: Delivery, value: object, **params: Any) -> Sent | None:
    """Answer a delivery of kind `request` with a JSON value. The first answer or refusal stands.

    Returns None, having sent nothing, if this agent has already answered or the operation is over:
    so a handler may run twice, or late. A value that does not fit raises `SendError`.
    """
    return await _respond(endpoint, request, [data_part(value)], params)


async def decline(endpoint: HarnessEndpoint, request: Delivery, reason: str, **params: Any) -> Sent | None:
    """Like `answer`, but say that there will be no answer, so that nobody waits for one."""
    return await _respond(endpoint, request, reason, params | {"decline": True})


async def _respond(
    endpoint: HarnessEndpoint, request: Delivery, content: Content, params: dict[str, Any]
) -> Sent | None:
    if request.kind != "request":
        raise SendError("invalid_request", f"this delivery is a {request.kind}, not a request: use reply")
    try:
        # No key: the endpoint takes one answer per member, and one that was refused must not use it up.
        return await endpoint.send(request.address, content, answers=request.operation_id, **params)
    except SendError as error:
        if error.reason not in ("operation_closed", "expired"):
            raise
        return None
