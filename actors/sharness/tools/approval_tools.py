"""The owner's tools for sends that wait for approval."""

from typing import Annotated

from msgspec import Struct

from sharness_protocol.endpoint import api

from .toolkit import Context, Limit, PageCursor, Paged, about, tool

_Id = Annotated[str, about("As list_approvals shows it.", max_length=256)]


class Approvals(Paged):
    approvals: list[api.Approval]


class Approved(Struct):
    approved: str


class Rejected(Struct):
    rejected: str


@tool("owner", read_only=True, untrusted=True)
async def list_approvals(
    context: Context,
    cursor: PageCursor = "",
    limit: Limit = 20,
) -> Approvals:
    """List the agent's posts that wait for its owner, oldest first, each with its `id`, the `address` and
    `content` that would be sent, and the `rule` that asked. `cursor` is null on the last page."""
    page = (await context.actor.call(api.ReadApprovals(cursor)))[:limit]
    more = page and await context.actor.call(api.ReadApprovals(page[-1].id))
    return Approvals(page, cursor=page[-1].id if more else None)


@tool("owner")
async def approve_post(context: Context, id: _Id) -> Approved:
    """Send a post that waits for approval, exactly as listed. It is in the outbox when this returns."""
    await context.actor.call(api.DecideApproval(id, True))
    return Approved(id)


@tool("owner")
async def reject_post(context: Context, id: _Id) -> Rejected:
    """Never send a post that waits for approval. The agent gets a `failure` with the reason `blocked`."""
    await context.actor.call(api.DecideApproval(id, False))
    return Rejected(id)
