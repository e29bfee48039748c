"""Commands that ask a group, and answer or decline a request."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from sharness_protocol.core import limits

from ..client import EndpointError
from ..client.asking import failed, overdue
from ..errors import ClusterError
from ..state.manifest import Agent
from . import options
from .options import As, Dir, Json, find_agent
from .output import print_json, print_table

Text = Annotated[str, Parameter(allow_leading_hyphen=True)]
To = Annotated[str | None, Parameter(help="The request's address. Needed only once it is acknowledged.")]


def ask(
    address: str,
    text: Text,
    /,
    *,
    as_: As = None,
    kind: str | None = None,
    deadline: float = limits.ASK_DEADLINE,
    schema: str | None = None,
    reduce: str | None = None,
    sealed: bool = False,
    include_self: bool = False,
    key: str | None = None,
    no_wait: bool = False,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Ask several agents one question, and print the result.

    Parameters
    ----------
    address
        agent:bob, or group:bob,carol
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
    _, agent = find_agent(dir, as_)
    give_up_at = time.monotonic() + deadline + limits.ASK_GRACE
    asked = {"kind": kind, "deadline_seconds": deadline, "reduce": reduce, "schema": _schema(schema)}
    flags = {"sealed": sealed, "include_self": include_self}
    try:
        id = options.ask(agent, "ask_group", to=address, text=text, key=key, **asked, **flags)["operation_id"]
    except EndpointError as error:
        if error.reason != "pending":
            raise
        id = error.details["operation_id"]
    if no_wait:
        return print_json({"operation_id": id}) if json else print(f"Started operation {id}")
    result = _await_ending(agent, id, give_up_at)
    if result["kind"] == "result":
        print_json(result) if json else _print_result(result)
    options.ask(agent, "acknowledge", delivery_ids=[result["delivery_id"]])
    if result["kind"] == "failure":
        raise failed(result)


def _schema(typed: str | None) -> str | None:
    if typed is None or typed.lstrip().startswith("{"):
        return typed
    try:
        with Path(typed).expanduser().open(encoding="utf-8-sig") as file:
            return file.read(limits.CONTENT_BYTES)
    except (OSError, UnicodeDecodeError) as error:
        raise ClusterError(f"--schema takes a JSON object or a UTF-8 file that holds one: {error}") from None


def _await_ending(agent: Agent, id: str, give_up_at: float) -> dict[str, Any]:
    """Reads without subscribing, so a running agent is not displaced."""
    after = None
    while (left := give_up_at - time.monotonic()) > 0:
        try:
            page = options.ask(agent, "read_inbox", after=after, wait_seconds=left, limit=limits.INBOX_PAGE)
        except EndpointError as error:
            if error.reason not in ("unavailable", "interrupted"):
                raise
            time.sleep(limits.CLIENT_CHECK_INTERVAL)
            continue
        for delivery in page["deliveries"]:
            if delivery.get("operation_id") == id and delivery["kind"] != "request":
                return dict(delivery)
        after = page["cursor"]
    raise overdue(id)


def _print_result(result: dict[str, Any]) -> None:
    def shown(outcome: dict[str, Any]) -> str:
        return (
            msgspec.json.encode(outcome["value"]).decode()
            if "value" in outcome
            else outcome.get("reason", "")
        )

    rows = [(who, outcome["status"], shown(outcome)) for who, outcome in result["outcomes"].items()]
    if "value" in result:
        rows.append(("result", "", shown(result)))
    print_table(("Agent", "Status", "Answer"), rows)


def answer(
    operation_id: str, value: Text, /, *, as_: As = None, to: To = None, dir: Dir = None, json: Json = False
) -> None:
    """Answer a request.

    Parameters
    ----------
    operation_id
        As `sharness inbox` shows it.
    value
        A JSON value. Anything else is sent as a string.
    """
    meant: object = (
        value if value.lstrip().startswith(("[", "{", '"')) else msgspec.json.encode(value).decode()
    )
    with suppress(ValueError, RecursionError):
        if not isinstance(parsed := msgspec.json.decode(value), str):
            meant = value if parsed is None else parsed
    _, agent = find_agent(dir, as_)
    sent = options.ask(agent, "answer_request", operation_id=operation_id, value=meant, to=to)
    print_json(sent) if json else print(f"Answered in {sent['address']}")


def decline(
    operation_id: str, reason: Text, /, *, as_: As = None, to: To = None, dir: Dir = None, json: Json = False
) -> None:
    """Say that there will be no answer to a request.

    Parameters
    ----------
    operation_id
        As `sharness inbox` shows it.
    reason
        Why not. It appears in the result.
    """
    _, agent = find_agent(dir, as_)
    sent = options.ask(agent, "decline_request", operation_id=operation_id, reason=reason, to=to)
    print_json(sent) if json else print(f"Declined in {sent['address']}")
