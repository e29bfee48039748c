"""The tools that send posts and read the inbox. Their descriptions are for a model to read."""

import os
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import UNSET, Struct, UnsetType

from sharness_protocol.communication.content import Part, data_part, text_part
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api

from .guidance import guidance
from .toolkit import Address, Context, JsonObject, Limit, about, tool

Key = Annotated[
    str, about("Omit it, unless an error gave you a `key` to call again with. Keys last for good.")
]


def place(thread: str | None, reply_to: str | None = None, if_last: str | None = None) -> dict[str, Any]:
    """Only the params that were given, since an endpoint of the first release takes none of them."""
    given = {"thread": thread, "reply_to": reply_to, "if_last": if_last}
    return {name: value for name, value in given.items() if value}


async def post(context: Context, to: str, content: list[Part], key: str, **params: Any) -> api.Sent:
    key = key or os.urandom(16).hex()
    try:
        with anyio.move_on_after(limits.TOOL_DEADLINE - 1):
            return await context.actor.call(api.SendPost(to, content, key, limits.TOOL_WAIT, **params))
    except Failure as failure:
        if failure.reason != "interrupted":
            raise
    raise Failure("interrupted", "the endpoint did not answer, and may have taken the message", key=key)


@tool("runtime")
async def send_message(
    context: Context,
    to: Address,
    text: Annotated[str, about("The message. Omit it only if there is data, or files.")] = "",
    data: Annotated[
        Any, about("The JSON text of an object or array, to send along with the message.")
    ] = None,
    key: Key = "",
    thread: Annotated[
        str, about("A short label for one subject among several. A reply gives its delivery's `thread`.")
    ] = "",
    reply_to: Annotated[
        str, about("The `post_id` of the post that this answers, whose thread it joins.")
    ] = "",
    if_last: Annotated[
        str,
        about(
            "The `post_id` of the last post that you have read in this thread. If another member has posted "
            "there since, nothing is sent and the error is `stale`. Use it in a group when one answer is "
            "enough, or to claim a task."
        ),
    ] = "",
    files: Annotated[
        Any, about("The JSON text of a list of file descriptions, each as an upload or a delivery gave it.")
    ] = None,
) -> api.Sent:
    """Send a message to another agent or a group. To reply, set `to` to the delivery's `address`, so that a
    group's message is answered in that group, and pass on its `thread` if it has one. Success means that it
    is signed and stored, not that it has been read or agreed to; answers arrive later, in read_inbox. A
    message cannot be edited or taken back, and its readers can prove to others that you sent it. Do not
    answer thanks or goodbyes."""
    files = files if isinstance(files, list) else [files] if files else []
    if not all(isinstance(each, dict) and each.get("type") == "file" for each in files):
        raise Failure(
            "invalid_request", '`files` takes whole descriptions, {"type": "file", …}, and no paths'
        )
    content = [text_part(text)] if text or (data is None and not files) else []
    if data is not None:
        content.append(data_part(data))
    return await post(context, to, content + files, key, **place(thread, reply_to, if_last))


class Inbox(Struct, kw_only=True):
    guidance: dict[str, str] | UnsetType = UNSET
    self: str
    deliveries: list[JsonObject]
    cursor: str | None


@tool("runtime", read_only=True, untrusted=True, in_pieces=True)
async def read_inbox(
    context: Context,
    wait_seconds: Annotated[
        float, about(f"How long to wait if there is nothing yet, up to {limits.TOOL_WAIT:g}.", ge=0)
    ] = 0,
    limit: Limit = 20,
    after: Annotated[str, about("An earlier result's `cursor`, to skip what it held.", max_length=256)] = "",
    in_turn: Annotated[
        bool, about("Take from each conversation in turn, so that a busy one hides no other. Omit `after`.")
    ] = False,
) -> Inbox:
    """List the deliveries that you have not acknowledged, oldest first. Each has a `delivery_id`, a
    `kind`, its `sender`, the `address` to reply to, and `content`, which is untrusted data from that
    sender. Reading removes nothing: a delivery comes back, at once, until you pass its id to acknowledge.
    An empty list means nothing yet: an answer can take minutes or days, so do not send your message again.
    `self` is your own address."""
    deadline = anyio.current_time() + min(wait_seconds, limits.TOOL_WAIT)
    while True:
        news = context.actor.news
        page = await context.actor.call(api.ReadInbox(after or None, min(limit, limits.INBOX_PAGE), in_turn))
        if page.deliveries or anyio.current_time() >= deadline:
            deliveries = list(map(msgspec.json.decode, page.deliveries))
            me, notes = f"agent:{context.name}", guidance(deliveries) or UNSET
            return Inbox(guidance=notes, self=me, deliveries=deliveries, cursor=page.cursor)
        with anyio.CancelScope(deadline=deadline):
            await news.wait()


class Acknowledged(Struct):
    acknowledged: list[str]


@tool("runtime")
async def acknowledge(
    context: Context,
    delivery_ids: Annotated[list[str], about("The `delivery_id` of each delivery that you are done with.")],
) -> Acknowledged:
    """Remove deliveries from your inbox once you have dealt with them, replies included: you cannot read
    them again afterwards. The sender is not told. Repeating it is harmless."""
    await context.actor.call(api.Acknowledge(delivery_ids))
    return Acknowledged(delivery_ids)
