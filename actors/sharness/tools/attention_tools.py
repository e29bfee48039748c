"""The owner's tools for what needs attention, for the log, and for blocking an agent."""

from typing import Annotated

import anyio
import anyio.to_thread
from msgspec import Struct

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.credentials import parse_agent

from ..attention.owner_notices import Notice
from ..errors import ClusterError
from .toolkit import Context, JsonObject, about, tool

_Agent = Annotated[str, about("The agent, as agent:NAME.", max_length=256)]


class Notices(Struct):
    notices: list[Notice]
    cursor: str


class Log(Struct):
    entries: list[JsonObject]
    complete: bool
    forgotten: list[str] = []


class Blocking(Struct):
    agent: str
    blocked: bool
    changed: bool


@tool("owner", read_only=True, untrusted=True)
async def read_notices(
    context: Context,
    cursor: Annotated[str, about("An earlier result's `cursor`, to wait from.", max_length=256)] = "",
    wait_seconds: Annotated[
        float, about(f"How long to wait for any change since then, up to {limits.TOOL_WAIT:g}.", ge=0)
    ] = 0,
) -> Notices:
    """List what needs the owner now: approvals, held posts, proposed contracts, stuck sends and problems.
    There is one notice for each `subject`, with a `count`."""
    await context.notices.wait(cursor, min(wait_seconds, limits.TOOL_WAIT))
    cursor = context.notices.cursor
    return Notices((await context.notices.look())[1], cursor)


@tool("owner", read_only=True, untrusted=True, latest=True)
async def read_log(
    context: Context,
    since: Annotated[str, about("A span such as 12h or 1d, or a date.", max_length=256)] = "",
    limit: Annotated[int, about(f"How many of the latest, up to {limits.HISTORY_PAGE}.", ge=1)] = 100,
) -> Log:
    """Show, oldest first and across conversations, the posts that this agent `sent` and `received`, what
    the `firewall` did, and each `notice` to the owner. `complete` is false if earlier ones were left out.
    The conversations in `forgotten` have had their earlier posts erased."""
    from ..attention.activity_log import ActivityLog, parse_since

    start, most, told = parse_since(since), min(limit, limits.HISTORY_PAGE), context.notices.folder.notices
    return await context.archive.beside(
        lambda h: Log(*ActivityLog(h, told, context.name).latest(start, most), list(h.all_forgotten()))
    )


@tool("owner")
async def block_agent(context: Context, agent: _Agent) -> Blocking:
    """Add an agent to the policy's `deny` lists, so that its posts are neither signed nor delivered.
    It is in force when this returns."""
    return await _set_blocked(context, agent, True)


@tool("owner")
async def unblock_agent(context: Context, agent: _Agent) -> Blocking:
    """Take an agent off the policy's `deny` lists. Other rules may still stop its posts."""
    return await _set_blocked(context, agent, False)


def other_agent(typed: str, me: str) -> str:
    if (name := parse_agent(typed)) == me:
        raise Failure("invalid_request", f"{me} is this agent itself: name another")
    return name


async def _set_blocked(context: Context, agent: str, blocked: bool) -> Blocking:
    from ..policy_io.editing import read_source, set_blocked

    name, path, live = other_agent(agent, context.name), context.exporter.live.path, context.exporter.live
    try:
        if live.sha256 and not read_source(path)[1]:  # a new file would drop every rule that is in force
            raise ClusterError(f"{path} is gone: put it back first")
        saved = await anyio.to_thread.run_sync(set_blocked, path, name, blocked)
    except ClusterError as error:
        raise Failure("invalid_policy", str(error)) from None
    with anyio.move_on_after(limits.TOOL_WAIT):
        while (name in live.policy.sign.deny, name in live.policy.process.deny) != (blocked, blocked):
            await anyio.sleep(limits.POLICY_SETTLE)
        return Blocking(f"agent:{name}", blocked, saved is not None)
    raise Failure("invalid_policy", f"{path} is saved, but is not in force: `sharness status` says why")
