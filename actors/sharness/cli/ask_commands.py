"""Commands that ask a group, and answer or decline a request."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from sharness_protocol.core import limits

from ..client import EndpointError, Sent, connect
from ..client.asking import failed, operation, overdue
from ..errors import ClusterError
from ..terminal import printable
from ..tools.ask_tools import answer_request, decline_request
from ..tools.message_tools import acknowledge, place, read_inbox
from ..tools.toolkit import ABSENT, JsonObject
from .options import NO_OPTIONS, Address, Owner, Thread, going_on
from .output import print_json, print_table

Text = Annotated[str, Parameter(allow_leading_hyphen=True)]
OperationId = Annotated[str, Parameter(help="As `sharness inbox` shows it.")]
To = Annotated[str | None, Parameter(help="The request's address. Needed only once it is acknowledged.")]


def ask(
    address: Address,
    text: Text,
    /,
    *,
    kind: str | None = None,
    deadline: float = limits.ASK_DEADLINE,
    schema: str | None = None,
    reduce: str | None = None,
    sealed: bool = False,
    include_self: bool = False,
    key: str | None = None,
    thread: Thread = "",
    no_wait: bool = False,
    owner: Owner = NO_OPTIONS,
) -> None:
    """Ask several agents one question, and print the result.

    Parameters
    ----------
    text
        The question.
    kind
        gather (in private), all_gather or all_reduce. Default: the simplest that fits the other options.
    deadline
        How many seconds the others have to answer.
    schema
        A JSON Schema for the answers, or a file that holds one.
    reduce
        majority, sum, min, max or intersection.
    sealed
        Nobody sees an answer before giving its own.
    include_self
        The requester is asked too.
    key
        Repeating it with the same key gives the same operation.
    no_wait
        Print the operation's id, and leave its result to the inbox.
    """
    import asyncio

    give_up_at, (_, agent) = time.monotonic() + deadline + limits.ASK_GRACE, owner.found
    params = {
        "operation": operation(kind, deadline, _schema(schema), reduce, sealed, include_self),
        **place(thread),
    }

    async def post() -> Sent:
        async with connect(agent.ws_url, token=agent.runtime_token) as endpoint:
            return await endpoint.send(address, text, key=key or None, timeout=limits.ASK_START, **params)

    try:
        with going_on("the request may be stored, and would still be sent"):
            sent = asyncio.run(post())
        id = sent.operation_id or sent.post_id
    except EndpointError as error:
        if error.reason != "pending":
            raise
        id = error.details["operation_id"]
        print(printable(f"sharness: {error.message}"), file=sys.stderr)
    if no_wait:
        return owner.report({"operation_id": id}, f"Started operation {id}")
    with going_on(f"operation {id} goes on", "see if its result has come in `sharness inbox`"):
        result = _await_ending(owner, id, give_up_at)
    if result["kind"] == "result":
        print_json(result) if owner.json else _print_result(result)
    owner.call(acknowledge, [result["delivery_id"]])
    if result["kind"] == "failure":
        raise failed(result)


def _schema(typed: str | None) -> JsonObject:
    try:
        if typed is not None and not typed.lstrip().startswith("{"):
            with Path(typed).expanduser().open(encoding="utf-8-sig") as file:
                typed = file.read(limits.CONTENT_BYTES)
        return ABSENT if typed is None else msgspec.json.decode(typed, type=JsonObject)
    except (OSError, ValueError, RecursionError) as error:
        raise ClusterError(f"--schema takes a JSON object or a UTF-8 file that holds one: {error}") from None


def _await_ending(owner: Owner, id: str, give_up_at: float) -> JsonObject:
    """Reads without subscribing, so a running agent is not displaced."""
    after = ""
    while (left := give_up_at - time.monotonic()) > 0:
        try:
            page = owner.call(read_inbox, after=after, wait_seconds=left, limit=limits.INBOX_PAGE)
        except EndpointError as error:
            if error.reason not in ("unavailable", "interrupted"):
                raise
            time.sleep(limits.CLIENT_CHECK_INTERVAL)
            continue
        for delivery in page.deliveries:
            if delivery.get("operation_id") == id and delivery["kind"] != "request":
                return delivery
        after = page.cursor or after
    raise overdue(id)


def _print_result(result: JsonObject) -> None:
    def shown(outcome: JsonObject) -> str:
        return (
            msgspec.json.encode(outcome["value"]).decode()
            if "value" in outcome
            else outcome.get("reason", "")
        )

    rows = [(who, outcome["status"], shown(outcome)) for who, outcome in result["outcomes"].items()]
    if "value" in result:
        rows.append(("result", "", shown(result)))
    print_table(("Agent", "Status", "Answer"), rows)


def answer(operation_id: OperationId, value: Text, /, *, to: To = None, owner: Owner = NO_OPTIONS) -> None:
    """Answer a request.

    Parameters
    ----------
    value
        A JSON value. Anything else is sent as a string.
    """
    meant: object = (
        value if value.lstrip().startswith(("[", "{", '"')) else msgspec.json.encode(value).decode()
    )
    with suppress(ValueError, RecursionError):
        if not isinstance(parsed := msgspec.json.decode(value), str):
            meant = value if parsed is None else parsed
    sent = owner.call(answer_request, operation_id, meant, to or "")
    owner.report(sent, f"Answered in {sent.address}")


def decline(operation_id: OperationId, reason: Text, /, *, to: To = None, owner: Owner = NO_OPTIONS) -> None:
    """Say that there will be no answer to a request.

    Parameters
    ----------
    reason
        Why not. It appears in the result.
    """
    sent = owner.call(decline_request, operation_id, reason, to or "")
    owner.report(sent, f"Declined in {sent.address}")
