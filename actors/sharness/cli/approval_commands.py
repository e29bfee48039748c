"""`sharness approvals`: the sends that wait for the owner."""

from typing import Annotated

from cyclopts import App, Parameter

from sharness_protocol.communication.content import data_part

from ..terminal import printable
from ..tools import approval_tools as tools
from .options import NO_OPTIONS, Owner
from .output import print_json, print_post

_Id = Annotated[str, Parameter(help="An id, as `sharness approvals` lists it.")]

approvals = App(name="approvals", help="List, approve or reject the posts that wait for an agent's owner.")


@approvals.default
@approvals.command(name="list")
def list_approvals(*, owner: Owner = NO_OPTIONS) -> None:
    """Show each post exactly as it would be sent, oldest first, with its id and the rule that asked."""
    posts = [post for page in owner.pages(tools.list_approvals) for post in page.approvals]
    if owner.json:
        return print_json({"approvals": posts})
    for post in posts:
        heading = post.id, f"to {post.address}", f"({post.rule})", f"expires {post.expires_at}"
        print_post(heading, [*post.content, data_part(post.params)] if post.params else post.content)
    if not posts:
        print(f"No post of {owner.name}'s waits for approval.")


@approvals.command
def approve(id: _Id, /, *, owner: Owner = NO_OPTIONS) -> None:
    """Send the post."""
    owner.report(owner.call(tools.approve_post, id), printable(f"Approved {id}"))


@approvals.command
def reject(id: _Id, /, *, owner: Owner = NO_OPTIONS) -> None:
    """Never send the post, and tell the agent so."""
    owner.report(owner.call(tools.reject_post, id), printable(f"Rejected {id}"))
