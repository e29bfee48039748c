"""The owner's tools for reading and searching history."""

from typing import Annotated

from .toolkit import Address, Context, JsonObject, Limit, Paged, about, tool

Cursor = Annotated[str, about("The `cursor` of the previous page. Omit it for the first.", max_length=4096)]


class Conversations(Paged):
    conversations: list[JsonObject]


class Posts(Paged):
    posts: list[JsonObject]


class Matches(Posts, kw_only=True):
    complete: bool


@tool("owner", read_only=True)
async def search_conversations(
    context: Context,
    query: Annotated[str, about("Names, or parts of names, of members.", max_length=4096)] = "",
    cursor: Cursor = "",
    limit: Limit = 100,
) -> Conversations:
    """List this agent's conversations by `address`, with their members, number of posts and time of the
    last post. `cursor` is null on the last page."""
    page = context.archive.history.conversations(query, cursor, limit)
    return Conversations(page.items, cursor=page.cursor)


@tool("owner", read_only=True, untrusted=True)
async def read_history(
    context: Context,
    address: Address,
    cursor: Cursor = "",
    limit: Limit = 100,
    latest: Annotated[bool, about("Return the newest posts in place of the first page.")] = False,
) -> Posts:
    """Read one conversation's certified posts, this agent's own included, oldest first. `cursor` is
    null on the last page."""
    history = context.archive.history
    page = history.latest(address, limit) if latest and not cursor else history.posts(address, cursor, limit)
    return Posts(page.items, cursor=page.cursor)


@tool("owner", read_only=True, untrusted=True)
async def search_history(
    context: Context,
    query: Annotated[str, about("Whole words that must all appear, in any case. There are no operators.")],
    address: Annotated[str, about("Search only this conversation.")] = "",
    cursor: Cursor = "",
    limit: Limit = 20,
) -> Matches:
    """Find posts by their words, newest first. `cursor` is null on the last page. If `complete` is
    false, the index is still being built: call again for the rest."""
    page, complete = await context.archive.search(query, address, cursor, limit)
    return Matches(page.items, cursor=page.cursor, complete=complete)
