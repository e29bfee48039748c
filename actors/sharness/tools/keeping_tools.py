"""The owner's tools for changing this agent's key, accepting a peer's, and forgetting posts."""

from datetime import datetime
from typing import Annotated

import anyio
from msgspec import Struct
from msgspec.structs import asdict

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api

from ..errors import ClusterError
from ..state.later_keys import add_later_key
from .attention_tools import other_agent
from .toolkit import Address, Context, about, tool


class Rotated(Struct):
    fingerprint: str
    outdated: list[str]


class Trusted(Struct):
    agent: str
    fingerprint: str


class Forgotten(api.Forgot, frozen=True, kw_only=True):
    complete: bool


@tool("owner")
async def rotate_key(context: Context) -> Rotated:
    """Replace this agent's keys, and return the new `fingerprint`. Peers follow by themselves, except
    the `outdated` ones, which must upgrade first. Earlier backups lack the new key."""
    status = await context.actor.call(api.GetStatus())
    if not status.registry_connected:
        why = status.problems.get("registry", "not connected")
        raise Failure("unavailable", f"cannot reach the Registry ({why}), so no key was changed: try later")
    outdated = await context.actor.call(api.FindOutdated())
    try:
        secret = add_later_key(context.notices.folder)
    except ClusterError as error:
        raise Failure("storage", str(error)) from None
    return Rotated((await context.actor.call(api.RotateKey(secret))).id.hex(), outdated)


@tool("owner")
async def trust_key(
    context: Context,
    agent: Annotated[str, about("The agent, as agent:NAME.", max_length=256)],
    fingerprint: Annotated[str, about("Of its new key, as its owner gave it to you.", max_length=256)],
) -> Trusted:
    """Accept the key that the hub's operator has given to a peer's name. Its holder can then read all
    that you share with that name, history included. So first check the fingerprint with the peer's
    owner, by some other way than sharness."""
    name = other_agent(agent, context.name)
    await context.actor.call(api.TrustKey(name, fingerprint))
    return Trusted(f"agent:{name}", "".join(fingerprint.lower().split()))


@tool("owner")
async def forget_posts(
    context: Context,
    address: Address,
    before: Annotated[
        str, about("A date, or a span back such as 90d. Omit it for all.", max_length=256)
    ] = "",
) -> Forgotten:
    """Erase the content of a conversation's posts from this endpoint for good, unread ones included.
    Other members keep their copies. `kept_for` says why it stopped short: members that are not known to
    hold the rest, or `norms` for an open contract or operation. If `complete` is false, call again."""
    from ..attention.activity_log import parse_before

    until = datetime.fromisoformat(parse_before(before)).timestamp() if before else None
    if context.archive.history.summary(address) is None:
        raise Failure(
            "unknown_conversation",
            f"{context.name} has no history at that address: `sharness history` lists them",
        )
    with anyio.move_on_after(limits.TOOL_WAIT):
        return Forgotten(**asdict(await context.eraser.forget(api.Forget(address, until))), complete=True)
    return Forgotten(0, 0, 0, [], complete=False)
