"""The owner's commands for keeping an eye on an agent: `watch`, `log`, `block` and `unblock`."""

import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

from cyclopts import Parameter, validators
from msgspec.structs import asdict

from sharness_protocol.core import limits

from ..attention.owner_notices import Notice, Pacer
from ..errors import ClusterError, EndpointError
from ..state.folders import StateFolder
from ..state.manifest import choose_agent, read_manifest
from ..terminal import printable
from ..tools import attention_tools as tools
from ..tools.status_tools import search_agents
from .options import NO_OPTIONS, Dir, Json, Owner, agents_in, choose_as
from .output import print_json, print_post

_Peer = Annotated[str, Parameter(help="The other agent.")]


def watch(
    *,
    as_: Annotated[str | None, Parameter(name="--as", help="Watch just this agent.")] = None,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Print what needs the owner now, and then each new thing as it happens, until interrupted."""
    import trio

    from ..attention.folder_watch import FolderWatch
    from ..cluster.lifetime import run_until_signalled

    names = agents_in(folder := StateFolder.find(dir))
    watching, pacers = FolderWatch(folder, as_ and choose_agent(as_, names)), dict[str, Pacer]()

    own, restarts_before = ("endpoint", "restart"), dict[str, int]()

    def restarted(name: str) -> list[Notice]:
        agent = watching.manifest and watching.manifest.agents.get(name)
        if not agent or agent.restarts == restarts_before.setdefault(name, agent.restarts):
            return []
        restarts_before[name] = 0  # a supervisor that starts later counts afresh
        text = f"Its endpoint has had to be restarted ({agent.error})"
        return [Notice("problem", "restart", text, [str(agent.restarts)])] if agent.restarts else []

    async def run() -> None:
        async with trio.open_nursery() as nursery:
            await nursery.start(watching.run)
            ready = watching.trouble or f"Watching {', '.join(sorted(watching.standings))}"
            print(f"{printable(ready)}. Ctrl-C stops it.", file=sys.stderr, flush=True)
            while True:
                changed = watching.changed
                for name, standing in watching.standings.items():
                    pacer = pacers.setdefault(name, Pacer())
                    # An endpoint that is silent has not thereby dealt with what it said before.
                    unknown = (
                        [] if standing.cursor else [n for n in pacer.told.values() if n.subject not in own]
                    )
                    for notice in pacer.due(
                        [*unknown, *standing.notices, *restarted(name)], trio.current_time()
                    ):
                        _print_notice(name, notice, json)
                with trio.move_on_at(min(pacer.next_at for pacer in pacers.values())):
                    await changed.wait()

    run_until_signalled(run)


def _print_notice(name: str, notice: Notice, json: bool) -> None:
    now = datetime.now(UTC)
    if json:
        at = now.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return print_json({"at": at, "agent": f"agent:{name}", **asdict(notice)}, indent=None)
    quoted = [{"type": "text", "text": notice.excerpt}] if notice.excerpt else []
    print_post((f"{now.astimezone():%H:%M:%S}", name, notice.subject, notice.line(name)), quoted)
    sys.stdout.flush()


def log(
    *,
    since: str = "",
    limit: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=limits.LOG_ENTRIES))] = 1000,
    follow: bool = False,
    owner: Owner = NO_OPTIONS,
) -> None:
    """Show what an agent sent and was sent, and what its firewall did, across conversations.

    Parameters
    ----------
    since
        A span such as 30m, 12h or 1d, or a date such as 2030-01-31.
    limit
        How many of the latest entries to show.
    follow
        Keep printing entries until interrupted. With --json, one on each line.
    """
    from ..attention.activity_log import ActivityLog, parse_since
    from ..history.reader import History

    start, (name, folder) = parse_since(since), _choose(owner)
    with History(folder.agent(name).store, name) as history:
        activity = ActivityLog(history, folder.agent(name).notices, name)
        entries, complete = activity.latest(start, limit)
        forgotten = list(history.all_forgotten())
        if owner.json and not follow:
            return print_json({"entries": entries, "complete": complete, "forgotten": forgotten})
        if forgotten:
            print(f"Earlier posts of {len(forgotten)} conversation(s) are forgotten.", file=sys.stderr)
        if limit and not complete:
            print("Earlier entries are left out: raise --limit for more.", file=sys.stderr)
        elif complete and not (entries or follow):
            print(f"Nothing has happened for {name}{' in that time' if since else ' yet'}.")
        for entry in entries:
            _print_entry(entry, owner.json)
        while follow:
            for entry in activity.news():
                _print_entry(entry, owner.json)
            sys.stdout.flush()
            time.sleep(limits.CLIENT_CHECK_INTERVAL)


def _print_entry(entry: dict[str, Any], json: bool) -> None:
    if json:
        return print_json(entry, indent=None)
    if entry["kind"] == "notice":
        return print_post((entry["at"], "notice", entry["text"]), [])
    address, sender, post = entry["address"], entry["sender"], entry["post_id"] and f"post {entry['post_id']}"
    who = f"from {sender}" + f" in {address}" * (address != sender)
    if entry["kind"] == "firewall":
        who = who if sender and entry["gate"] != "disclose" else f"to {address}"
        print_post((entry["at"], entry["action"], who, f"({entry['rule']})", post), [])
    else:
        who = who if entry["kind"] == "received" else f"to {address}"
        print_post(
            (entry["at"], entry["kind"], who, entry.get("event", {}).get("text"), post), entry["content"]
        )


def block(name: _Peer, /, *, owner: Owner = NO_OPTIONS) -> None:
    """Stop signing and delivering an agent's posts. It edits the policy, and keeps its comments."""
    done = _set_blocked(owner, name, True)
    owner.report(done, f"Blocked {done.agent}." if done.changed else f"{done.agent} was blocked already.")
    peer = done.agent.removeprefix("agent:")
    with suppress(ClusterError, EndpointError):  # a name can be blocked while the Registry is out of reach
        if peer not in [card["name"] for card in owner.call(search_agents, peer).agents]:
            print(f"No agent is called {peer} yet: if that is a typo, unblock it.", file=sys.stderr)


def unblock(name: _Peer, /, *, owner: Owner = NO_OPTIONS) -> None:
    """Take an agent off the policy's deny lists."""
    done = _set_blocked(owner, name, False)
    owner.report(done, f"Unblocked {done.agent}." if done.changed else f"{done.agent} was not blocked.")


def _set_blocked(owner: Owner, typed: str, blocked: bool) -> tools.Blocking:
    from ..policy_io.editing import set_blocked

    me, folder = _choose(owner)
    name = tools.other_agent(typed, me)
    try:
        running = read_manifest(folder).agents[me].state == "running"
    except (ClusterError, KeyError):
        running = False
    if running:
        return owner.call(tools.block_agent if blocked else tools.unblock_agent, name)
    saved = set_blocked(folder.agent(me).policy, name, blocked)
    return tools.Blocking(f"agent:{name}", blocked, saved is not None)


def _choose(owner: Owner) -> tuple[str, StateFolder]:
    folder = StateFolder.find(owner.dir)
    return choose_as(owner.as_, agents_in(folder)), folder
