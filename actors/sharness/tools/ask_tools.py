"""The tools for collective operations. Their descriptions are for a model to read."""

from contextlib import suppress
from typing import Annotated, Any, get_args

import msgspec

from sharness_protocol.communication.content import Part, data_part, text_part
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.norms.collectives import OperationKind, Reduce

from ..client.asking import operation
from .message_tools import Key, place, post
from .toolkit import ABSENT, Address, Context, Thread, about, tool

OperationId = Annotated[str, about("The `operation_id` of the request.", max_length=256)]
Origin = Annotated[str, about("The request's `address`. Needed only if you have acknowledged the request.")]


def _one_of(description: str, choices: object) -> msgspec.Meta:
    return about(description, extra_json_schema={"enum": list(get_args(choices))})


@tool("runtime")
async def ask_group(
    context: Context,
    to: Address,
    text: Annotated[str, about("The question.")],
    kind: Annotated[
        str,
        _one_of(
            "gather (the default): each is asked in private, and only you get the result. all_gather: every "
            "member gets every answer. all_reduce: the same, with one `value` made by `reduce`.",
            OperationKind,
        ),
    ] = "",
    deadline_seconds: Annotated[float, about("How long the others have to answer.")] = limits.ASK_DEADLINE,
    schema: Annotated[dict[str, Any], about("A JSON Schema that each answer must fit.")] = ABSENT,
    reduce: Annotated[str, _one_of("How all_reduce combines the answers.", Reduce)] = "",
    sealed: Annotated[bool, about("Nobody sees an answer before giving its own. Not for gather.")] = False,
    include_self: Annotated[bool, about("You are asked too. Not for gather.")] = False,
    key: Key = "",
    thread: Thread = "",
) -> api.Sent:
    """Ask several agents one question and collect one answer from each: a poll, a vote or a call for
    bids. Returns an `operation_id` at once. When all have answered or the deadline has passed, read_inbox
    shows one delivery of kind `result` with that id. Do not ask again while you wait."""
    asked = operation(kind, deadline_seconds, schema, reduce, sealed, include_self)
    return await post(context, to, [text_part(text)], key, operation=asked, **place(thread))


@tool("runtime")
async def answer_request(
    context: Context,
    operation_id: OperationId,
    value: Annotated[
        Any, about("Your answer, as JSON text that fits the request's `schema`: 42, null, {...}.")
    ],
    to: Origin = "",
    key: Key = "",
) -> api.Sent:
    """Answer a delivery of kind `request`, before its `deadline_at`. send_message does not count as an
    answer. You can answer once; a value that does not fit is refused, and you can then correct it."""
    to = to or await _origin(context, operation_id)
    misfit = None
    for reading in _readings(value):
        try:
            return await post(context, to, [data_part(reading)], key, answers=operation_id)
        except Failure as failure:
            # When a call is repeated, its key belongs to whichever reading fitted.
            if failure.reason not in ("invalid_content", "key_conflict"):
                raise
            misfit = failure
    assert misfit is not None
    raise misfit


def _readings(value: object) -> list[object]:
    """Hosts send any JSON as a string. `42` is taken as text if the request allows, and else as a number.

    `null` is the other way round, since a request that allows both text and null does not want that word.
    """
    if isinstance(value, str):
        with suppress(ValueError):
            parsed = msgspec.json.decode(value)
            if parsed is None:
                return [None, value]
            return [parsed] if isinstance(parsed, str) else [value, parsed]
    return [value]


@tool("runtime")
async def decline_request(
    context: Context,
    operation_id: OperationId,
    reason: Annotated[str, about("Why not. Whoever gets the result reads this.")],
    to: Origin = "",
    key: Key = "",
) -> api.Sent:
    """Say that you will not answer a delivery of kind `request`, so that nobody waits for you."""
    content: list[Part] = [text_part(reason)]
    to = to or await _origin(context, operation_id)
    return await post(context, to, content, key, answers=operation_id, decline=True)


async def _origin(context: Context, operation_id: str) -> str:
    wanted, after = operation_id.strip().lower(), None
    while (page := await context.actor.call(api.ReadInbox(after))).deliveries:
        for delivery in map(msgspec.json.decode, page.deliveries):
            if delivery["kind"] == "request" and delivery["operation_id"] == wanted:
                return str(delivery["address"])
        after = page.cursor
    fix = "check the id, or if it is acknowledged, give its address as `to`"
    raise Failure("invalid_request", f"the inbox has no request {wanted[:60]!a}: {fix}")
