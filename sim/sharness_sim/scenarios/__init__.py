"""The Scenarios of `sharness-sim`."""

from importlib import import_module

from ..engine.scenario import ResourceBudget, Scenario
from ..wiretap import describe
from .lost_write import LOST_WRITE

_BUDGET = ResourceBudget(actions=1_000_000, virtual_time=3600)


def _scenario(name: str, module: str, function: str, description: str, version: int = 1) -> Scenario:
    # Imported on use, so that a run of Nodes alone never loads Trio.
    return Scenario(
        name,
        lambda model: getattr(import_module(f"{__name__}.{module}"), function)(model),
        description,
        version=version,
        budget=_BUDGET,
        describe=describe,
    )


CHAT = _scenario("chat", "chat", "setup", "Three async agents talk while agents and endpoints crash")
ROUTER_ORDER = _scenario("router-order", "router_order", "setup", "Everyone gets the same bytes in one order")
FAULTS = _scenario(
    "faults", "stories", "faults", "Crashes, partitions, link faults, contention and refusals", 2
)
BYZANTINE = _scenario(
    "byzantine", "stories", "byzantine", "The same, with f faulty members and a lying Router", 2
)
NORMS = _scenario(
    "norms", "norms_campaign", "setup", "Collectives and contracts under faults and faulty members", 2
)
RECOVERY = _scenario(
    "recovery", "recovery_campaign", "setup", "Lost, rolled-back and damaged stores, new keys and thieves"
)
THREADS = _scenario("threads", "threads_campaign", "setup", "Threads, racing replies and files under faults")
ACTORS = _scenario(
    "actors", "actors", "setup", "The production actor and supervisor, one task step at a time"
)

SCENARIOS = (CHAT, ROUTER_ORDER, FAULTS, BYZANTINE, NORMS, RECOVERY, THREADS, ACTORS, LOST_WRITE)
