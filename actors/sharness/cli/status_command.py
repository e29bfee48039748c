"""`sharness status`."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgspec
from cyclopts import Parameter

from sharness_protocol.core import limits

from ..attention.key_news import recovery_in_words
from ..client import EndpointError
from ..errors import ClusterError
from ..state.folders import StateFolder
from ..state.manifest import Agent, Manifest, choose_agent, read_manifest
from ..tools import status_tools
from ..tools.status_tools import Status
from .options import Dir, Json, call
from .output import print_json, print_table, spaced


class _Silent(msgspec.Struct):
    """In place of the status of an endpoint that gave none."""

    outbox: tuple[()]
    problems: dict[str, str]


def status(
    *,
    as_: Annotated[str | None, Parameter(name="--as", help="Show just this agent.")] = None,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Show the actors, their restarts, pending work, and who is being waited for."""
    manifest = read_manifest(folder := StateFolder.find(dir))
    if as_ is not None:
        name = choose_agent(as_, list(manifest.agents))
        manifest = msgspec.structs.replace(manifest, agents={name: manifest.agents[name]})
    if not json:
        _print_actors(manifest)  # first, since a stuck endpoint is slow to give up on
    with ThreadPoolExecutor() as pool:
        reports = dict(zip(manifest.agents, pool.map(_report, manifest.agents.values()), strict=True))
    # On a full disk the supervisor cannot write down why an actor failed, so the manifest may be stale.
    if shutil.disk_usage(folder.path).free < limits.LOW_DISK_BYTES:
        for report in reports.values():
            report.problems["disk"] = f"the disk of {folder.path} is full: free some space"
    if json:
        whole = msgspec.to_builtins(manifest)
        for name, report in reports.items():
            whole["agents"][name].update(msgspec.to_builtins(report))
        print_json(whole)
    else:
        _print_keys({name: each for name, each in reports.items() if isinstance(each, Status)})
        _print_work(reports)


def _report(agent: Agent) -> Status | _Silent:
    if agent.state != "running":
        return _Silent((), {"endpoint": f"it is not running: {agent.error}"})
    try:
        return call(agent, status_tools.status)
    except (EndpointError, ClusterError) as error:  # the second, if its owner token was deleted
        return _Silent((), {"endpoint": str(error)})


def _print_actors(manifest: Manifest) -> None:
    urls = [manifest.registry.url, manifest.router.url, *(agent.ws_url for agent in manifest.agents.values())]
    actors = manifest.actors().items()
    print_table(
        ("Actor", "State", "Pid", "Restarts", "URL"),
        (
            (name, actor.state, actor.pid or "-", actor.restarts, url)
            for (name, actor), url in zip(actors, urls, strict=True)
        ),
    )
    if errors := [(name, actor.error) for name, actor in actors if actor.error]:
        print()
        print_table(("Actor", "Last error"), errors)


def _print_keys(reports: dict[str, Status]) -> None:
    own = [
        (name, "in force" if report.policy_sha256 else "none", spaced(report.card["id"]))
        for name, report in reports.items()
        if report.card
    ]
    changes = [
        (name, key.agent, key.change + ", not trusted" * (not key.trusted), spaced(key.fingerprint))
        for name, report in reports.items()
        for key in report.keys
    ]
    recoveries = [
        (name, recovery.at, recovery_in_words(name, recovery))
        for name, report in reports.items()
        if (recovery := report.recovery)
    ]
    for columns, rows in (
        (("Agent", "Policy", "Fingerprint"), own),
        (("Agent", "Peer", "Key", "Fingerprint"), changes),
        (("Agent", "Since", "Recovery"), recoveries),
    ):
        if rows:
            print()
            print_table(columns, rows)


def _print_work(reports: dict[str, Status | _Silent]) -> None:
    inboxes = [
        (name, report.pending_deliveries, report.held_deliveries)
        for name, report in reports.items()
        if isinstance(report, Status) and (report.pending_deliveries or report.held_deliveries)
    ]
    if inboxes:
        print()
        print_table(("Agent", "Pending deliveries", "Held"), inboxes)
    waits = [
        (name, stalled.address, stalled.posts, ", ".join(stalled.waiting_for))
        for name, report in reports.items()
        for stalled in report.outbox
    ]
    print()
    if waits:
        print_table(("Author", "Conversation", "Unsent posts", "Waiting for"), waits)
    else:
        print("No running endpoint has unsent posts.")
    problems = []
    for name, report in reports.items():
        offline = (
            {} if isinstance(report, _Silent) or report.router_connected else {"router": "not connected"}
        )
        problems += [(name, *problem) for problem in (offline | report.problems).items()]
    if problems:
        print()
        print_table(("Agent", "Subject", "Problem"), problems)
    needs = [
        (name, notice.line(name))
        for name, report in reports.items()
        if isinstance(report, Status)
        for notice in report.notices
        if notice.kind not in ("problem", "news") or notice.subject == "unread"
    ]
    if needs:
        print()
        print_table(("Agent", "Needs you"), needs)
