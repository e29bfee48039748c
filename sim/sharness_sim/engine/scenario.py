"""What is declared before a run."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from sharness_protocol.core import limits

from .model import SystemModel

_HARD_LIMITS = {
    "actions": 20_000_000,
    "virtual_time": 10 * 366 * 86400,
    "pending": 5_000_000,
    "storage_bytes": 4 << 30,
    "artifact_bytes": limits.SIM_ARTIFACT_BYTES,
    "shrink_runs": 10_000_000,
}


class ResourceBudget(Struct, frozen=True, kw_only=True):
    """A Scenario's finite allowances. A run that uses one up ends as `budget_exhausted`."""

    actions: int = 100_000
    virtual_time: float = 86400
    pending: int = 100_000
    """Actions that are enabled or scheduled at one time."""
    storage_bytes: int = 256 << 20
    artifact_bytes: int = 64 << 20
    shrink_runs: int = 5_000

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value <= _HARD_LIMITS[name]:
                raise ValueError(f"the budget's {name} must be above 0 and at most {_HARD_LIMITS[name]}")


class Scenario(Struct, frozen=True):
    """One family of runs. `setup` builds a fresh System Model, with its faults and conditions, for each.

    Raise `version` whenever a change to the model means that old artifacts should not be replayed.
    """

    name: str
    setup: Callable[[SystemModel], object]
    description: str = ""
    version: int = 1
    budget: ResourceBudget = ResourceBudget()
    describe: Callable[[Any], str | None] | None = None
    """A short label for a Message, for people reading a Trace."""


class Inputs(Struct, frozen=True, forbid_unknown_fields=True):
    """All that a run depends on besides its Scenario and its Decision Stream."""

    seed: int
    """Shapes the setup and each Node's boot seed. Exploration draws its choices from it too."""
    skipped: tuple[str, ...] = ()
    """The operations of the workload that are left out."""
