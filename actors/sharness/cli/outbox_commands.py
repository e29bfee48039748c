"""The owner's commands for posts that are stored and not yet certified."""

from contextlib import suppress
from typing import Annotated

from cyclopts import App, Parameter

from ..errors import EndpointError
from ..tools import outbox_tools as tools
from ..tools.approval_tools import list_approvals
from .options import NO_OPTIONS, Owner
from .output import print_json, print_post

outbox = App(name="outbox", help="List an agent's posts that are not certified yet, or cancel one.")


@outbox.default
@outbox.command(name="list")
def list_posts(
    *,
    address: Annotated[str, Parameter(help="Only this conversation's posts.", show_default=False)] = "",
    owner: Owner = NO_OPTIONS,
) -> None:
    """List the posts, oldest first, each with its id and whom it waits for."""
    posts = [post for page in owner.pages(tools.read_outbox, address) for post in page.posts]
    if owner.json:
        return print_json({"posts": posts})
    for post in posts:
        heading = (
            post.post_id,
            post.sent_at,
            f"to {post.address}",
            f"waiting for {', '.join(post.waiting_for) or 'its turn'}",
            post.expires_at and f"expires {post.expires_at}",
            not post.can_cancel and "(too late to cancel)",
        )
        print_post(heading, post.content)
    if not posts:
        print(f"{owner.name} has no unsent posts{' to that address' if address else ''}.")
    with suppress(EndpointError):  # an older endpoint has no approvals
        if owner.call(list_approvals, limit=1).approvals:
            print("Some posts wait for approval before they enter the outbox: see `sharness approvals`.")


@outbox.command
def cancel(
    post_id: Annotated[str, Parameter(help="An id, as `sharness outbox` lists it.")],
    /,
    *,
    owner: Owner = NO_OPTIONS,
) -> None:
    """Take back a post that cannot have been certified."""
    owner.report(owner.call(tools.cancel_post, post_id), f"Cancelled {post_id}")
