"""Evaluates a model's conditions as its run goes on."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from .conditions import BoundedEventually, Quiescence, SafetyInvariant, Sometimes
from .model import SystemModel
from .outcomes import RunEnded, RunOutcome


class _Snapshot:
    """The model, as far as a condition may see it."""

    __slots__ = ("_model", "delivered", "is_up", "stored")

    def __init__(self, model: SystemModel) -> None:
        self._model = model
        self.is_up, self.stored, self.delivered = model.is_up, model.stored, model.delivered

    @property
    def time(self) -> float:
        return self._model.time

    @property
    def quiescent(self) -> bool:
        return self._model.quiescent

    @property
    def counters(self) -> Mapping[str, int]:
        return Counter(self._model.counters)

    def __getattr__(self, name: str) -> Any:
        # Conditions were once given the model itself, and those that reach into it must go on working.
        found = getattr(self._model, name)
        advice = "a Snapshot has time, quiescent, counters, is_up, stored and delivered"
        self._model.warn(f"a condition uses the model's {name}", f"it could change the run: {advice}")
        return found


class Referee:
    def __init__(self, model: SystemModel) -> None:
        self._model, self._snapshot = model, _Snapshot(model)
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
        if self._unseen:
            self._unseen = [c for c in self._unseen if c.holds and not c.holds(observation)]
        for invariant in self._invariants:
            try:
                held = invariant.holds(observation)
                detail = "it returned None, and must return True" if held is None else "it does not hold"
            except AssertionError as error:
                held, detail = False, str(error)
            if not held:
                raise RunEnded(RunOutcome.SAFETY_VIOLATION, invariant.name, detail)
        unmet = []
        for condition, began in self._unmet:
            if began is None and (condition.after is None or condition.after in model.counters):
                began = model.time, actions
            if began is None or not condition.holds(observation):
                unmet.append((condition, began))
                if (
                    began
                    and condition.within_actions is not None
                    and actions - began[1] >= condition.within_actions
                ):
                    raise _too_late(condition, f"within {condition.within_actions} actions")
        self._unmet = unmet
        return bool(self._goals) and not unmet and all(goal(observation) for goal in self._goals)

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
        if not all(goal(self._model.observe(self._snapshot)) for goal in self._goals):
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
        return {
            "policies": {policy.name: model.picks[policy.name] > 0 for policy, _ in model.policies},
            "planned faults": {str(fault): str(fault) in struck for _, fault in model.planned},
            "milestones": {name: name in model.counters for name in milestones if isinstance(name, str)},
            "sometimes": {
                c.name: c not in self._unseen if c.holds else c.name in model.counters
                for c in model.conditions
                if isinstance(c, Sometimes)
            },
        }


def _too_late(condition: BoundedEventually, horizon: str) -> RunEnded:
    return RunEnded(RunOutcome.LIVENESS_VIOLATION, condition.name, f"it did not become true {horizon}")
