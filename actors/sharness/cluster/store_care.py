"""`repair`, for an actor that may be running. Only the holder of a folder's lock replaces its store."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import ClusterError
from ..runtime.sqlite import DamagedStore, check_store
from ..runtime.supervisor import root_cause
from ..state import files
from ..state.folders import ActorFolder, StateFolder
from .steering import ensure_running, is_supervised, restart_endpoint


def repair_endpoint(folder: StateFolder, actor: str) -> bool:
    """Whether its store was damaged. If so it is now repaired, and an endpoint that was running is again."""
    from ..keeping.repairing import mend  # a Registry's process never needs it

    agent, name = folder.actor(actor), actor.removeprefix("agent:")
    with files.try_lock(agent.path) as stopped:
        repaired = stopped and mend(agent, thorough=True)
    if stopped:
        if repaired and is_supervised(folder):
            ensure_running(folder, name)
        return repaired
    try:
        if agent.store.exists():
            check_store(agent.store)
            return False
    except DamagedStore:
        pass  # the check has left its marker, which the next life acts on
    restart_endpoint(folder, name)
    return True


def check_registry(folder: ActorFolder) -> bool:
    """Whether it has a store of its own. Raises if that is damaged."""
    require_cards(folder)
    if folder.database.exists() or not folder.store.exists():
        return False
    with restore_advised():
        check_store(folder.store)
    return True


def require_cards(folder: ActorFolder) -> None:
    """A Registry that has run, and has no store now, must not pass for a new one."""
    if folder.published.exists() and not folder.store.exists() and not folder.database.exists():
        raise ClusterError(
            f"{folder.store} is missing: run `sharness restore FILE --hub`, "
            f"or delete {folder.published} to start again with every name free"
        )


@contextmanager
def restore_advised() -> Iterator[None]:
    """For a Registry's store. No peer can give its cards back, and a lost name would be issued again."""
    try:
        yield
    except (DamagedStore, ExceptionGroup) as group:
        if not isinstance(damage := root_cause(group), DamagedStore):
            raise
        raise ClusterError(
            f"{damage.finding}, and a Registry's store cannot be repaired: "
            "stop it, and run `sharness restore FILE --hub` with its latest backup"
        ) from None
