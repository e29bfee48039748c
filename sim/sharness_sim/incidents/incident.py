"""The posts that one agent's conversations really held, and the Scenario that is made of them."""

import os
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.identity.addresses import parse_address, parse_name

from ..engine.faults import Crash, FaultPolicy
from ..engine.mistakes import require_plain
from ..engine.model import SystemModel
from ..engine.scenario import ResourceBudget, Scenario
from ..wiretap import describe
from .reenactment import Reenactment, timetable
from .sources import FORMAT, IncidentError, Said, Saved, posts_in

_ACTIONS_PER_POST = 40
"""Roughly, between two members."""


class Incident(Struct, frozen=True):
    """The certified `posts` of the conversations of `agent`, in order within each."""

    agent: str
    posts: tuple[Said, ...]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `read_incident`, to keep beside a test. It has the posts' words, and no keys."""
        saved = msgspec.json.format(msgspec.json.encode(Saved(FORMAT, 1, list(self.posts))), indent=1) + b"\n"
        if len(saved) > limits.INCIDENT_BYTES:
            raise _too_large()
        Path(path).expanduser().write_bytes(saved)

    def scenario(
        self, setup: Callable[[SystemModel, Reenactment], object], name: str = "incident", *, crashes: int = 1
    ) -> Scenario:
        """`setup` starts the agent with `reenactment.cluster.agent`, and declares what must hold.

        Exploration may crash the agent or its endpoint, up to `crashes` times in a run. Unless that
        is 0, runs with odd seeds also crash the agent as it replies to some posts, or acknowledges them.
        """
        lines, lane = timetable(self.posts), f"{self.agent}-agent"

        def build(model: SystemModel) -> None:
            require_plain(setup, "the incident's setup")
            setup(model, Reenactment(model, self.agent, lines, crashes > 0 and model.seed % 2 == 1))
            if lane not in model.processes:
                raise LookupError(
                    f"the setup has not started the agent: call reenactment.cluster.agent({self.agent!r}, …)"
                )
            if crashes:
                faults = [Crash(lane, restart_after=0), Crash(self.agent, restart_after=0)]
                every = max(1, _ACTIONS_PER_POST * len(lines) // crashes)
                model.declare(FaultPolicy("crashes", faults, times=crashes, every=every, weights=(3, 1)))

        members = max((len(said.members) for said in self.posts), default=2)
        budget = ResourceBudget(
            actions=min(100_000 + 100 * members**2 * len(lines), 20_000_000),
            virtual_time=max((at for at, _ in lines), default=0) + 86400 + 60 * len(lines),
        )
        description = f"The peers of {self.agent} say again what they said, in {len(self.posts):,} posts"
        return Scenario(name, build, description, budget=budget, describe=describe)


def read_incident(
    source: str | os.PathLike[str],
    agent: str,
    *,
    address: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Incident:
    """What was said to and by `agent`, from a state folder, a proof, or a file that `Incident.save` wrote.

    `address` keeps one conversation, and `since` and `until` the posts sent between them.
    """
    try:
        name = parse_name(agent.strip().lower().removeprefix("agent:"))
        members = None if address is None else parse_address(address, name)
    except Failure as failure:
        raise IncidentError(failure.message) from None

    def wanted(said: Said) -> bool:
        time = said.sent_at / 1000
        in_time = (not since or since.timestamp() <= time) and (not until or time <= until.timestamp())
        return in_time and name in said.members and members in (None, said.members)

    posts = tuple(_bounded(filter(wanted, posts_in(Path(source).expanduser(), name, members))))
    if all(said.author == name for said in posts):
        narrowed = ", and the address, since and until" if address or since or until else ""
        raise IncidentError(f"{source} holds no post to {name} from a peer: check the name{narrowed}")
    return Incident(name, posts)


def _bounded(posts: Iterator[Said]) -> Iterator[Said]:
    size = 0
    for count, said in enumerate(posts, 1):
        size += len(msgspec.json.encode(said))
        if count > limits.INCIDENT_POSTS or size > limits.INCIDENT_BYTES:
            raise _too_large()
        yield said


def _too_large() -> IncidentError:
    return IncidentError(
        f"an incident holds at most {limits.INCIDENT_POSTS:,} posts and "
        f"{limits.INCIDENT_BYTES // limits.MIB} MiB: narrow it with address, since or until"
    )
