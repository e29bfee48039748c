"""Ways to pick the next action: exploring from a seed, or following a Decision Stream."""

import math
from random import Random
from typing import Literal, NamedTuple

from .model import FaultPolicy
from .outcomes import RunEnded, RunOutcome
from .run import WHILE_IDLE, DecisionStream, Menu

Strategy = Literal["mixed", "uniform", "pct", "swarm", "calm"]
"""How to explore.

- `uniform`: any ordinary action is as likely as any other, and every Fault Policy is on.
- `pct`: each kind of action has a random priority, and now and then the running one drops to last.
  That starves parts of the system for long stretches, which uniform choice almost never does.
- `swarm`: like `uniform`, with each seed turning on its own subset of the Fault Policies.
- `mixed`: each seed picks its own order (uniform, priorities or nearly calm) and its own subset.
- `calm`: always index 0.
"""

_NEVER = 1 << 62


class _Habit(NamedTuple):
    """How one seed uses one Fault Policy."""

    gap: float
    """The typical number of actions between picks."""
    patience: float
    """The typical seconds of waiting between picks."""
    eagerness: float
    """The chance of a pick at the policy's milestone, or while an agent sleeps."""
    only_while_idle: bool


class Explorer:
    """Picks each action of a run from a seed, by a strategy."""

    def __init__(self, seed: int, strategy: Strategy = "mixed") -> None:
        self._random = random = Random(f"explore/{seed}")
        self._order: str = (
            random.choice(("uniform", "pct", "pct", "nearly calm")) if strategy == "mixed" else strategy
        )
        self._share = {"swarm": 0.5, "mixed": random.choice((0.3, 0.6, 1)), "calm": 0}.get(strategy, 1)
        self._priorities: dict[str, float] = {}
        self._demotion = 1 / (4 * 64 ** random.random())
        self._timing = Random(f"explore timing/{seed}")
        self._began = False
        self._habits: dict[str, _Habit] = {}
        self._due: dict[str, int] = {}
        self._next_fault = 0

    def choose(self, menu: Menu) -> int:
        if (menu.step >= self._next_fault or menu.model.cued) and (index := self._fault(menu)) is not None:
            return index
        count = len(menu.actions)
        if count == 1 or self._order == "calm":
            return 0
        if menu.weights:
            return self._random.choices(range(count), menu.weights)[0]
        draw = self._random.random
        if self._order == "pct" and not menu.at_choice_point:
            return self._by_priority(menu)
        if self._order == "nearly calm" and not menu.at_choice_point and draw() < 0.9:
            return 0
        return int(draw() * count)

    def _by_priority(self, menu: Menu) -> int:
        priorities, draw = self._priorities, self._random.random
        keys = [action.key for action in menu.actions]
        for key in keys:
            if key not in priorities:
                priorities[key] = draw()
        best = max(keys, key=priorities.__getitem__)
        if draw() < self._demotion:
            priorities[best] = -menu.step if draw() < 0.5 else draw()
        return keys.index(best)

    def interrupt(self, menu: Menu) -> int | None:
        """A long wait is likelier to be struck than a short one, and an agent's sleep likeliest."""
        model, random = menu.model, self._timing
        assert menu.idle_until is not None
        if not self._began:
            self._begin(menu)
        wakes_agent = model.tasks is not None and model.tasks.next_due() == menu.idle_until
        for policy, _ in model.policies:
            habit = self._habits.get(policy.name)
            if habit is None or not menu.offers(policy):
                continue
            chance = habit.eagerness
            if not policy.on and not (wakes_agent and habit.only_while_idle):
                chance = min(-math.expm1((model.time - menu.idle_until) / habit.patience), 0.5)
            if random.random() < chance and (index := self._pick(menu, policy, random)) is not None:
                return index
        return None

    def _begin(self, menu: Menu) -> None:
        random, timing, self._began = self._random, self._timing, True
        for policy, actions in menu.model.policies:
            if random.random() < self._share:
                # Start-up alone can use up a policy's picks, so some runs spare them for agents' waits.
                spared = menu.model.tasks is not None and timing.random() < 0.3
                habit = self._habits[policy.name] = _Habit(
                    gap=policy.every * 4 ** random.uniform(-1, 1),
                    patience=10 ** timing.uniform(0, 3),
                    eagerness=timing.choice((0.1, 0.3, 0.6, 1)),
                    only_while_idle=spared and any(action.fault.strikes_while_idle for action in actions),
                )
                if not policy.on and not habit.only_while_idle:
                    self._rest(policy.name, menu.step)

    def _fault(self, menu: Menu) -> int | None:
        model, index = menu.model, None
        if not self._began:
            self._begin(menu)
        for policy, _ in () if menu.at_choice_point else model.policies:
            name = policy.name
            if index is not None or name not in self._habits:
                continue
            if policy.on:
                if menu.offers(policy) and self._timing.random() < self._habits[name].eagerness:
                    index = self._pick(menu, policy, self._timing)
            elif self._due.get(name, _NEVER) <= menu.step:
                if model.picks[name] >= policy.times or model.time > policy.until:
                    del self._due[name]
                else:
                    index = self._pick(menu, policy, self._random) if model.time >= policy.after else None
                    self._rest(name, menu.step + 1)
        self._next_fault = min(self._due.values(), default=_NEVER)
        return index

    def _pick(self, menu: Menu, policy: FaultPolicy, random: Random) -> int | None:
        own = {
            len(menu.actions) + place: fault.weight
            for place, fault in enumerate(menu.faults())
            if fault.policy is policy and fault.weight
        }
        if not own:
            return None
        return (
            random.choices(list(own), list(own.values()))[0] if policy.weights else random.choice(list(own))
        )

    def _rest(self, policy: str, step: int) -> None:
        self._due[policy] = step + int(self._random.expovariate(1 / self._habits[policy].gap))


class Replayer:
    """Follows a Decision Stream exactly, and ends the run at the first decision that differs."""

    def __init__(self, decisions: DecisionStream) -> None:
        self._decisions = decisions

    def choose(self, menu: Menu) -> int:
        step, decisions = menu.step, self._decisions
        if step == len(decisions):
            raise diverged(step, f"the recording ends here, but {menu.actions[0].key!r} is enabled")
        index, key = decisions.indices[step], decisions.keys[step]
        if index == 0 and menu.actions[0].key == key:
            return 0
        return self._recorded(menu)

    def interrupt(self, menu: Menu) -> int | None:
        recorded = menu.step < len(self._decisions) and self._decisions.keys[menu.step].endswith(WHILE_IDLE)
        return self._recorded(menu) if recorded else None

    def _recorded(self, menu: Menu) -> int:
        step = menu.step
        index, key = self._decisions.indices[step], self._decisions.keys[step]
        keys = menu.keys(faults=index >= len(menu.actions))
        if not 0 <= index < len(keys):
            raise diverged(
                step, f"recorded {key!r} at index {index}, but only {len(keys)} actions are enabled"
            )
        if keys[index] != key:
            raise diverged(step, f"recorded {key!r} at index {index}, but that is now {keys[index]!r}")
        return index


def diverged(step: int, how: str) -> RunEnded:
    return RunEnded(RunOutcome.DIVERGED, "replay", f"decision {step} differs: {how}")
