"""The owner's tools for held posts and the decision log."""

from typing import Annotated

from msgspec import Struct

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api

from .toolkit import Context, PageCursor, Paged, about, tool

_Ids = Annotated[list[str], about("The `held_id` of each post.", max_length=limits.ACK_IDS)]
_Address = Annotated[str, about("Every held post of this conversation.")]
_All = Annotated[bool, about("Every held post.")]


class HeldPosts(Paged):
    held: list[api.Held]


class Released(Struct):
    released: int


class Dropped(Struct):
    dropped: int


class Decisions(Struct):
    decisions: list[api.Decision]


@tool("owner", read_only=True, untrusted=True)
async def list_held(
    context: Context,
    cursor: PageCursor = "",
    limit: Annotated[int, about("The most posts to return.", ge=1)] = 20,
) -> HeldPosts:
    """List the posts that the firewall kept from the agent, oldest first, each with its `held_id`, the
    `rule` that fired and the `delivery`. They were held as suspect. `cursor` is null on the last page."""
    page = await context.actor.call(api.ReadHeld(cursor, limit))
    more = page and await context.actor.call(api.ReadHeld(page[-1].held_id, 1))
    return HeldPosts(page, cursor=page[-1].held_id if more else None)


async def _release_or_drop(
    context: Context, release: bool, held_ids: list[str], address: str, all: bool
) -> int:
    if bool(held_ids or address) == all:
        raise Failure("invalid_request", "give `held_ids` or an `address`, or else set `all`")
    return await context.actor.call(api.ReleaseOrDrop(release, held_ids or None, address or None))


@tool("owner")
async def release_held(
    context: Context,
    held_ids: _Ids = [],  # noqa: B006 (msgspec copies it)
    address: _Address = "",
    all: _All = False,
) -> Released:
    """Deliver held posts to the agent after all, and return how many. A conversation's loop breaker
    resets once none of its posts is held."""
    return Released(await _release_or_drop(context, True, held_ids, address, all))


@tool("owner")
async def drop_held(
    context: Context,
    held_ids: _Ids = [],  # noqa: B006 (msgspec copies it)
    address: _Address = "",
    all: _All = False,
) -> Dropped:
    """Discard held posts, so that the agent never gets them, and return how many. History keeps them."""
    return Dropped(await _release_or_drop(context, False, held_ids, address, all))


@tool("owner", read_only=True, untrusted=True, latest=True)
async def read_decisions(
    context: Context,
    limit: Annotated[int, about(f"How many of the latest, up to {limits.INBOX_PAGE}.", ge=1)] = 100,
) -> Decisions:
    """Show the firewall's latest decisions, oldest first: what it refused to sign, held or blocked,
    with the `rule` that fired, and what the owner released or dropped."""
    return Decisions(await context.actor.call(api.ReadDecisions(limit)))
