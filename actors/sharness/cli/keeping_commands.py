"""`sharness backup`, `restore`, `repair` and `forget`."""

import getpass
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from sharness_protocol.firewall.credentials import parse_agent

from ..errors import ClusterError
from ..state.folders import StateFolder
from ..terminal import log_to_stderr, printable
from .options import NO_OPTIONS, Address, Dir, Json, Owner
from .output import print_json

_VARIABLE = "SHARNESS_PASSPHRASE"
_ASKS_PEERS = "As it runs, an endpoint asks its peers for what its store lacks."
_HUB = "registry", "router"

Only = Annotated[str | None, Parameter(name="--as", help="Only this agent. Default: all that is there.")]
Hub = Annotated[bool, Parameter(help="Only the Registry and the Router.")]


def backup(
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The file to write.")],
    as_: Only = None,
    hub: Hub = False,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Write an encrypted backup of a folder's agents and hub, running or not.

    The passphrase is asked for, or is $SHARNESS_PASSPHRASE.
    """
    from ..keeping.backing_up import back_up, check_output

    log_to_stderr()
    folder, output = StateFolder.find(dir), output.expanduser()
    actors = _choose(_present(folder), as_, hub, folder.path)
    with _explained(output):
        check_output(folder, output)
        contents = back_up(folder, actors, output, _passphrase(confirm=True))
    notes = _lacks(folder, actors)
    result = {"file": str(output), "made_at": contents.made_at, "actors": actors, "notes": notes}
    _report(json, result, f"Backed up {', '.join(actors)} to {output}.", *notes)


def restore(
    file: Path, /, *, as_: Only = None, hub: Hub = False, dir: Dir = None, json: Json = False
) -> None:
    """Restore a backup into a folder that is new, or that holds the same identities, stopped.

    Parameters
    ----------
    file
        What `sharness backup` wrote. Its passphrase is asked for, or is $SHARNESS_PASSPHRASE.
    """
    from ..keeping import restoring
    from ..keeping.backup_file import BackupReader

    folder = StateFolder.find(dir)
    with _explained(folder.path), file.expanduser().open("rb") as source:
        reader = BackupReader(source, str(file))
        contents = reader.unlock(_passphrase(confirm=False))
        actors = _choose(contents.actors, as_, hub, file)
        notes = restoring.restore(folder, reader, actors)
    notes = _lacks(folder, actors) + notes
    if "registry" in actors and not folder.registry.database.exists():
        notes.append(
            "The Registry lacks the cards that it issued after the backup, until their agents connect. "
            "Repeat each `sharness revoke` since then: it comes back only from an agent that had heard of it."
        )
    if any(actor not in _HUB for actor in actors):
        notes.append(f"{_ASKS_PEERS} `sharness status` shows how far it has got.")
        notes.append("Never run another copy: two endpoints with one key contradict each other.")
    result = {"dir": str(folder.path), "made_at": contents.made_at, "actors": actors, "notes": notes}
    _report(json, result, f"Restored {', '.join(actors)} in {folder.path}, as of {contents.made_at}.", *notes)


def repair(*, as_: Only = None, dir: Dir = None, json: Json = False) -> None:
    """Check each store in a folder, running or not, and keep what is sound in a damaged one."""
    from ..cluster.store_care import check_registry, repair_endpoint

    log_to_stderr()
    folder = StateFolder.find(dir)
    actors, stores = _choose(_present(folder), as_, False, folder.path), {}
    with _explained(folder.path):
        for actor in (actor for actor in actors if actor not in _HUB):
            stores[actor] = "repaired" if repair_endpoint(folder, actor) else "sound"
        if "registry" in actors and check_registry(folder.registry):
            stores["registry"] = "sound"
    lines = [f"The store of {actor} is {state}." for actor, state in stores.items()]
    lines += [_ASKS_PEERS] if "repaired" in stores.values() else []
    _report(json, {"stores": stores}, *lines or ["There is no store here to check."])


def forget(address: Address, /, *, before: str | None = None, owner: Owner = NO_OPTIONS) -> None:
    """Erase a conversation's posts from a running agent's store and disk, for good. Peers keep theirs.

    Parameters
    ----------
    before
        Only posts from before this: a date such as 2030-01-31, or a span back from now such as 90d.
    """
    from ..attention.activity_log import parse_before
    from ..tools.keeping_tools import forget_posts

    if before is not None and not before.strip():
        raise ClusterError("--before is empty: give a date, or leave it out to forget every post")
    until = parse_before(before) if before else ""  # once, so that each call gives the same order
    while not (done := owner.call(forget_posts, address, until)).complete:
        pass  # each call waits
    said = (
        f"Forgot {done.posts} post(s) and {done.deliveries} unread delivery(s). {done.posts_left} are left."
    )
    if (journal := StateFolder.find(owner.dir).agent(owner.name).a2a_journal).exists():
        said += printable(
            f" A2A tasks are kept apart, and may quote them: stop their command, and delete {journal}."
        )
    owner.report(done, said)
    members = ", ".join(each for each in done.kept_for if each != "norms")
    if members:
        raise ClusterError(f"the rest is kept until {members} is known to hold it: forget it again then")
    if done.kept_for:
        raise ClusterError(
            "the rest is kept for a contract or an operation: forget it again once that has ended"
        )


def _present(folder: StateFolder) -> list[str]:
    hub = [actor for actor in _HUB if folder.actor(actor).path.is_dir()]
    return hub + [f"agent:{name}" for name in folder.agent_names()]


def _choose(actors: list[str], agent: str | None, hub: bool, where: Path) -> list[str]:
    if not actors:
        raise ClusterError(f"there is no agent or hub in {where}: give its folder with --dir")
    if agent is None and not hub:
        return actors
    chosen = [actor for actor in actors if hub and actor in _HUB]
    if hub and not chosen:
        raise ClusterError(f"{where} has no hub, only {', '.join(actors)}: leave --hub out")
    if agent is not None:
        chosen.append(named := f"agent:{parse_agent(agent)}")
        if named not in actors:
            raise ClusterError(f"{where} has no {named}, only {', '.join(actors)}: name an agent that it has")
    return chosen


def _lacks(folder: StateFolder, actors: list[str]) -> list[str]:
    if "registry" in actors and folder.registry.database.exists():
        return ["The backup lacks the Registry's cards, which are in PostgreSQL: pg_dump saves those."]
    return []


def _passphrase(*, confirm: bool) -> str:
    if (passphrase := os.environ.get(_VARIABLE)) is None:
        if not sys.stdin.isatty():
            raise ClusterError(f"there is no terminal to ask for the passphrase at: set ${_VARIABLE}")
        try:
            passphrase = getpass.getpass("Passphrase: ")
            if confirm and passphrase.strip() and getpass.getpass("Again: ") != passphrase:
                raise ClusterError("the two passphrases differ, so no backup was made: try again")
        except EOFError:
            passphrase = ""
    if not passphrase.strip():
        raise ClusterError(f"the passphrase is empty: type one, or put it in ${_VARIABLE}")
    return passphrase


@contextmanager
def _explained(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ClusterError(
            f"cannot use {error.filename or place} ({error.strerror}): "
            "check the path, its permissions and the disk's free space"
        ) from None


def _report(json: bool, result: object, *lines: str) -> None:
    print_json(result) if json else print("\n".join(map(printable, lines)))
