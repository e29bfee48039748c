"""The owner's tools for posts that are stored and not yet certified."""

from typing import Annotated

from msgspec import Struct

from sharness_protocol.endpoint import api

from .toolkit import Context, Limit, PageCursor, Paged, about, tool


class Outbox(Paged):
    posts: list[api.Unsent]


class Cancelled(Struct):
    cancelled: str


@tool("owner", read_only=True)
async def read_outbox(
    context: Context,
    address: Annotated[str, about("Only this conversation's posts.")] = "",
    cursor: PageCursor = "",
    limit: Limit = 20,
) -> Outbox:
    """List this agent's posts that are not certified yet, oldest first, each with whom it is `waiting_for`
    and whether you `can_cancel` it. `cursor` is null on the last page."""
    page = await context.actor.call(api.ReadOutbox(address or None, cursor, limit))
    more = page and await context.actor.call(api.ReadOutbox(address or None, page[-1].post_id, 1))
    return Outbox(page, cursor=page[-1].post_id if more else None)


@tool("owner")
async def cancel_post(
    context: Context, post_id: Annotated[str, about("As read_outbox lists it.", max_length=256)]
) -> Cancelled:
    """Take a post out of the outbox, so that its send fails as `cancelled`. That is `too_late` once the
    post has left this endpoint, since it may be certified already."""
    await context.actor.call(api.CancelPost(post_id))
    return Cancelled(post_id)
