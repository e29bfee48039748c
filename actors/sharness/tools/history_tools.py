"""The owner's tools for reading and searching history."""

from functools import partial
from typing import Annotated

from msgspec import UNSET, UnsetType

from .toolkit import Address, Context, JsonObject, Limit, Paged, about, tool

Cursor = Annotated[str, about("The `cursor` of the previous page. Omit it for the first.", max_length=4096)]
Only = Annotated[str, about("Keep to the thread with this label.", max_length=256)]
Members = Annotated[str, about("Names, or parts of names, of members.", max_length=4096)]


class Conversations(Paged):
    conversations: list[JsonObject]


class Posts(Paged):
    posts: list[JsonObject]


class Stretch(Posts, kw_only=True):
    earlier: str | UnsetType = UNSET
    forgotten_records: int | UnsetType = UNSET


class Matches(Posts, kw_only=True):
    complete: bool


@tool("owner", read_only=True)
async def search_conversations(
    context: Context,
    query: Members = "",
    cursor: Cursor = "",
    limit: Limit = 100,
) -> Conversations:
    """List this agent's conversations by `address`, with their members, number of posts and time of the
    last post. `cursor` is null on the last page."""
    page = await context.archive.read(lambda each: each.conversations(query, cursor, limit), context.role)
    return Conversations(page.items, cursor=page.cursor)


@tool("owner", read_only=True, untrusted=True)
async def recent_conversations(context: Context, query: Members = "", limit: Limit = 100) -> Conversations:
    """List the conversations that were last written in, newest first, each with the start of its `last`
    post. There is one page."""
    return Conversations(await context.archive.recent(query, limit, context.role), cursor=None)


@tool("owner", read_only=True, untrusted=True, in_pieces=True)
async def read_history(
    context: Context,
    address: Address,
    cursor: Annotated[str, about("The previous page's `cursor`, or a post's id.", max_length=4096)] = "",
    limit: Limit = 100,
    latest: Annotated[bool, about("Return the newest posts in place of the first page.")] = False,
    before: Annotated[str, about("Read back from a page's `earlier`, or a post's id.", max_length=256)] = "",
    events: Annotated[bool, about("Include the steps of contracts and operations, as `event`.")] = False,
    thread: Only = "",
) -> Stretch:
    """Read one conversation's certified posts, this agent's own included, oldest first. `cursor` is
    null on the last page: an earlier one may be short, or empty. With `forgotten_records`, earlier posts
    have been erased."""
    read = partial(context.archive.read, role=context.role)
    if (latest or before) and not cursor:
        page = await read(lambda history: history.latest(address, limit, before, events, thread))
    else:
        page = await read(lambda history: history.posts(address, cursor, limit, events, thread))
    history = context.archive.history
    forgotten = history.forgotten(summary).until if (summary := history.summary(address)) else 0
    return Stretch(
        page.items, cursor=page.cursor, earlier=page.earlier or UNSET, forgotten_records=forgotten or UNSET
    )


@tool("owner", read_only=True, untrusted=True, in_pieces=True)
async def search_history(
    context: Context,
    query: Annotated[str, about("Whole words that must all appear, in any case. There are no operators.")],
    address: Annotated[str, about("Search only this conversation.")] = "",
    cursor: Cursor = "",
    limit: Limit = 20,
    thread: Only = "",
) -> Matches:
    """Find posts by their words, newest first. `cursor` is null on the last page. If `complete` is
    false, the index is still being built: call again for the rest."""
    page, complete = await context.archive.search(query, address, cursor, limit, thread, context.role)
    return Matches(page.items, cursor=page.cursor, complete=complete)
