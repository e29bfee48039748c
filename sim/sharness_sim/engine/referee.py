"""Evaluates a model's conditions as its run goes on."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from .conditions import BoundedEventually, Quiescence, SafetyInvariant, Sometimes
from .faults import Crash, NetworkPartition, Pause
from .mistakes import require_plain, truth
from .model import SystemModel, counter_of
from .outcomes import FailureSignature, RunEnded, RunOutcome
from .trace import contents

_ENDINGS = {Crash: "fault_restart", NetworkPartition: "fault_heal", Pause: "fault_resume"}


class _Counters(Counter[str]):
    """A copy that notes the names which were asked for in vain."""

    missed: dict[str, None]

    def __missing__(self, name: str) -> int:
        return self.get(name, 0)  # type: ignore[no-any-return]

    def __contains__(self, name: Any) -> bool:
        if not (found := super().__contains__(name)):
            vars(self).get("missed", {})[name] = None  # a copy of it notes nothing
        return found

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name, default) if name in self else default


class _Snapshot:
    """The model, as far as a condition may see it."""

    __slots__ = ("_missed", "_model", "delivered", "is_up", "stored")

    def __init__(self, model: SystemModel, missed: dict[str, None]) -> None:
        self._model, self._missed = model, missed
        self.is_up, self.stored, self.delivered = model.is_up, model.stored, model.delivered

    @property
    def time(self) -> float:
        return self._model.time

    @property
    def quiescent(self) -> bool:
        return self._model.quiescent

    @property
    def counters(self) -> Mapping[str, int]:
        counters = _Counters(self._model.counters)
        counters.missed = self._missed
        return counters

    def __getattr__(self, name: str) -> Any:
        # Conditions were once given the model itself, and those that reach into it must go on working.
        found = getattr(self._model, name)
        advice = "a Snapshot has time, quiescent, counters, is_up, stored and delivered"
        self._model.warn(f"a condition uses the model's {name}", f"it could change the run: {advice}")
        return found


class Referee:
    def __init__(self, model: SystemModel) -> None:
        require_plain(model.observe, "model.observe")
        self._missed: dict[str, None] = {}
        self._model, self._snapshot = model, _Snapshot(model, self._missed)
        self._unseen = [c for c in model.conditions if isinstance(c, Sometimes) and c.holds]
        self._invariants = [c for c in model.conditions if isinstance(c, SafetyInvariant)]
        self._goals = [c.goal for c in model.conditions if isinstance(c, Quiescence)]
        # Each unmet condition, with the time and the action at which its horizon began.
        self._unmet: list[tuple[BoundedEventually, tuple[float, int] | None]] = [
            (c, None) for c in model.conditions if isinstance(c, BoundedEventually)
        ]

    def is_done(self, actions: int) -> bool:
        """Judge the state after an action. True if the run has reached its goal."""
        model = self._model
        observation = model.observe(self._snapshot)
        if model.trace is None or observation is self._snapshot:
            return self._judge(observation, actions)
        before = contents(observation)
        done = self._judge(observation, actions)
        if contents(observation) != before:
            model.warn("a condition changes the Observation", "the conditions after it see that change")
        return done

    def _judge(self, observation: object, actions: int) -> bool:
        model = self._model
        if self._unseen:
            self._unseen = [c for c in self._unseen if c.holds and not truth(c.holds(observation), c.name)]
        for invariant in self._invariants:
            try:
                held = invariant.holds(observation)
                detail = "it returned None, and must return True" if held is None else "it does not hold"
            except AssertionError as error:
                held, detail = False, str(error)
            if not truth(held, invariant.name):
                raise RunEnded(RunOutcome.SAFETY_VIOLATION, invariant.name, detail)
        unmet = []
        for condition, began in self._unmet:
            if began is None and (condition.after is None or condition.after in model.counters):
                began = model.time, actions
            if began is None or not truth(condition.holds(observation), condition.name):
                unmet.append((condition, began))
                if (
                    began
                    and condition.within_actions is not None
                    and actions - began[1] >= condition.within_actions
                ):
                    raise _too_late(condition, f"within {condition.within_actions} actions")
        self._unmet = unmet
        return (
            bool(self._goals) and not unmet and all(truth(goal(observation), "goal") for goal in self._goals)
        )

    def before_time(self, time: float) -> None:
        for condition, began in self._unmet:
            if began and condition.within_time is not None and time > began[0] + condition.within_time:
                raise _too_late(condition, f"within {condition.within_time:g} s")

    def at_quiescence(self, actions: int) -> None:
        self._model.quiescent = True
        if self.is_done(actions):
            return
        for condition, began in self._unmet:
            if began:
                raise _too_late(condition, "before everything stopped")
        if not all(truth(goal(self._model.observe(self._snapshot)), "goal") for goal in self._goals):
            raise RunEnded(RunOutcome.QUIESCENT, "goal", "nothing is left to do, and the goal is not reached")

    def reached(self) -> dict[str, dict[str, bool]]:
        """For all that was declared and might never happen, by kind and name: whether it did."""
        model = self._model
        milestones = [
            *(c.after for c in model.conditions if isinstance(c, BoundedEventually)),
            *(policy.on for policy, _ in model.policies),
            *(when for when, _ in model.planned),
        ]
        struck = {entry.text for entry in model.ledger if entry.fault}
        reached = {
            "policies": {policy.name: model.picks[policy.name] > 0 for policy, _ in model.policies},
            "planned faults": {str(fault): str(fault) in struck for _, fault in model.planned},
            "milestones": {name: name in model.counters for name in milestones if isinstance(name, str)},
            "sometimes": {
                c.name: c not in self._unseen if c.holds else c.name in model.counters
                for c in model.conditions
                if isinstance(c, Sometimes)
            },
        }
        waiting = [c for c in model.conditions if isinstance(c, BoundedEventually) and c.after is not None]
        more = {
            # A search may leave any fault out, so waiting for a declared one in vain is no mistake.
            "conditions": {
                c.name: c.after in model.counters or c.after in self._fault_counters() for c in waiting
            },
            "counters": {name: name in model.counters for name in self._missed if isinstance(name, str)},
            **{kind: dict(names) for kind, names in model.awaited.items()},
        }
        return reached | {kind: names for kind, names in more.items() if names}

    def expected_strikes(self) -> dict[str, float]:
        """For each alternative of a Fault Policy that fired: its fair share of the picks."""
        shares: dict[str, float] = {}
        for policy, actions in self._model.policies:
            if picks := self._model.picks[policy.name]:
                total = sum(action.weight for action in actions)
                shares |= {action.key: picks * action.weight / total for action in actions}
        return shares

    def guarded(self) -> list[FailureSignature]:
        """The failures that this run's conditions and Watchers looked out for."""
        model, waiting = self._model, [c for c, began in self._unmet if began is None]
        safety = [c.name for c in self._invariants] + [w.name for w in model.watchers if w is not model.trace]
        begun = [c for c in model.conditions if isinstance(c, BoundedEventually) and c not in waiting]
        return [
            *(FailureSignature(RunOutcome.SAFETY_VIOLATION, name) for name in safety),
            *(FailureSignature(RunOutcome.LIVENESS_VIOLATION, c.name) for c in begun),
            *(FailureSignature(RunOutcome.QUIESCENT, "goal") for _ in self._goals),
        ]

    def _fault_counters(self) -> set[str]:
        model = self._model
        faults = [f for _, f in model.planned] + [f for p, _ in model.policies for f in p.alternatives]
        endings = {name for kind, name in _ENDINGS.items() if any(isinstance(f, kind) for f in faults)}
        return endings | set(map(counter_of, faults))


def _too_late(condition: BoundedEventually, horizon: str) -> RunEnded:
    return RunEnded(RunOutcome.LIVENESS_VIOLATION, condition.name, f"it did not become true {horizon}")
