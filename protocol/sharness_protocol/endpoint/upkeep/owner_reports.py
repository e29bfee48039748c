"""What the owner is told about keys and recovery."""

from ...communication.content import timestamp
from ...core import limits
from ...core.failures import Failure
from ...core.io import Io
from ...core.node import Rows
from ..api import Caller, KeyChange, Recovered
from ..links.registry_link import RegistryLink
from ..losses import CAUSES, Losses
from ..store import tables as t

_NAMED = 5


def key_problem(changes: list[KeyChange]) -> str | None:
    names = [change.agent.removeprefix("agent:") for change in changes if not change.trusted]
    if not names:
        return None
    return (
        f"the hub's operator has replaced the key of {', '.join(names)}, which gets nothing from here "
        f"until you have checked it with its owner: run `sharness trust {names[0]}`"
    )


def recovery_status(losses: Losses, waiting_for: dict[str, list[str]]) -> Recovered | None:
    loss = losses.latest if waiting_for else losses.recent
    if loss is None:
        return None
    return Recovered(CAUSES[loss.cause], timestamp(int(1000 * loss.at)), waiting_for, loss.own_posts)


def recovery_problem(recovery: Recovered | None, untold: str | None) -> str | None:
    if recovery is None or not (recovery.waiting_for or untold):
        return None
    names = sorted({name for names in recovery.waiting_for.values() for name in names})
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    waits = (
        f"{len(recovery.waiting_for)} conversation(s) must hear from {', '.join(names[:_NAMED])}{more} first"
    )
    return "; ".join(filter(None, (recovery.cause, waits if recovery.waiting_for else None, untold)))


def find_outdated(io: Io, me: str, registry: RegistryLink, caller: Caller[list[str]]) -> None:
    def ask(names: list[str], outdated: list[str]) -> None:
        some = tuple(names[: limits.MEMBERS])

        def told(upgraded: tuple[str, ...] | None) -> None:
            if upgraded is None:
                return caller.reply(Failure("unavailable", f"cannot reach the Registry ({registry.problem})"))
            ask(names[len(some) :], outdated + [f"agent:{name}" for name in some if name not in upgraded])

        if some:
            registry.upgraded(some, told)
        else:
            caller.reply(outdated)

    def found(rows: Rows) -> None:
        ask(
            sorted({name for summary in t.SUMMARIES.all(rows).values() for name in summary.members} - {me}),
            [],
        )

    io.scan(t.SUMMARIES.prefix, found)
