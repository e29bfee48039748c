"""A deterministic simulator: explore schedules in Virtual Time, then replay and shrink what fails."""

from importlib import import_module
from typing import TYPE_CHECKING

from sharness_protocol.core.node import Effect, Event, Node, StorageRequest

from .bug_finding.artifact import ArtifactError, ReplayArtifact, ReplayCompatibility
from .bug_finding.replaying import replay
from .bug_finding.report import RunReport
from .bug_finding.shrinker import Shrinker
from .bug_finding.testing import (
    RegressionCheck,
    SimulationFailed,
    SimulationWarning,
    check_regression,
    explore,
)
from .engine.agenda import EnabledAction, VirtualTime
from .engine.choosers import Explorer
from .engine.conditions import (
    BoundedEventually,
    Observation,
    Quiescence,
    SafetyInvariant,
    Snapshot,
    Sometimes,
    Watcher,
)
from .engine.faults import (
    ClockSkew,
    Crash,
    Delay,
    Disconnect,
    Duplicate,
    Fault,
    FaultPlan,
    FaultPolicy,
    Heal,
    Lose,
    NetworkPartition,
    Pause,
    Restart,
    Stall,
    Suspend,
)
from .engine.host import INTERRUPTED, Timer
from .engine.model import SystemModel
from .engine.network import Envelope, Message
from .engine.outcomes import FailureSignature, Finding, RunOutcome
from .engine.resources import own
from .engine.run import DecisionStream, DeterministicSimulation, simulate
from .engine.scenario import Inputs, ResourceBudget, Scenario
from .engine.storage import StableStorage
from .engine.trace import Trace
from .engine.world import ChoicePoint

if TYPE_CHECKING:
    from .bug_finding.runner import Runner
    from .cluster_owner import Owner
    from .engine.tasks import choose
    from .incidents import Incident, IncidentError, Reenactment, read_incident
    from .simulated_cluster import Cluster
    from .wiretap import describe
else:
    # These bring in Trio, the whole protocol and the command line, which many models never need.
    _LATE = {
        "choose": ".engine.tasks",
        "Cluster": ".simulated_cluster",
        "Incident": ".incidents",
        "IncidentError": ".incidents",
        "Reenactment": ".incidents",
        "read_incident": ".incidents",
        "Owner": ".cluster_owner",
        "Runner": ".bug_finding.runner",
        "describe": ".wiretap",
    }

    def __getattr__(name: str) -> object:
        if home := _LATE.get(name):
            return getattr(import_module(home, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "INTERRUPTED",
    "ArtifactError",
    "BoundedEventually",
    "ChoicePoint",
    "ClockSkew",
    "Cluster",
    "Crash",
    "DecisionStream",
    "Delay",
    "DeterministicSimulation",
    "Disconnect",
    "Duplicate",
    "Effect",
    "EnabledAction",
    "Envelope",
    "Event",
    "Explorer",
    "FailureSignature",
    "Fault",
    "FaultPlan",
    "FaultPolicy",
    "Finding",
    "Heal",
    "Incident",
    "IncidentError",
    "Inputs",
    "Lose",
    "Message",
    "NetworkPartition",
    "Node",
    "Observation",
    "Owner",
    "Pause",
    "Quiescence",
    "Reenactment",
    "RegressionCheck",
    "ReplayArtifact",
    "ReplayCompatibility",
    "ResourceBudget",
    "Restart",
    "RunOutcome",
    "RunReport",
    "Runner",
    "SafetyInvariant",
    "Scenario",
    "Shrinker",
    "SimulationFailed",
    "SimulationWarning",
    "Snapshot",
    "Sometimes",
    "StableStorage",
    "Stall",
    "StorageRequest",
    "Suspend",
    "SystemModel",
    "Timer",
    "Trace",
    "VirtualTime",
    "Watcher",
    "check_regression",
    "choose",
    "describe",
    "explore",
    "own",
    "read_incident",
    "replay",
    "simulate",
]
