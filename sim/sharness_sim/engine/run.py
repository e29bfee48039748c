"""The recorded run loop.

Each step lists the Enabled Actions in a stable order (oldest first, faults last, so index 0 means
"nothing unusual"), lets a Chooser pick one, records the pick, and runs it. Nothing else is
undetermined, so the same inputs and the same picks give the same run.

When nothing is enabled, time moves on without a decision. But first a Chooser may `interrupt` the wait
with a fault, and only then is that a decision.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct, field

from .agenda import EnabledAction
from .mistakes import misspelt_settings, require_plain, resembled
from .model import FaultAction, FaultPolicy, SystemModel
from .outcomes import FailureSignature, Finding, RunEnded, RunOutcome, finding_for
from .referee import Referee
from .scenario import Inputs, ResourceBudget, Scenario
from .standard_library import simulated_clocks_and_randomness
from .trace import Trace, contents
from .world import LedgerEntry, Warned

WHILE_IDLE = " while idle"
"""Ends the key of a fault that struck while everything was waiting."""

_PENDING_CHECKED_EVERY = 64


class DecisionStream(Struct):
    """Each decision's index among the Enabled Actions, beside that action's key."""

    indices: list[int] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.indices)


class Menu:
    """The Enabled Actions of one step: `actions`, then `faults()`. The latter cost more to list."""

    __slots__ = ("actions", "at_choice_point", "idle_until", "model", "step", "weights")

    def __init__(self, model: SystemModel) -> None:
        self.model = model
        self.actions: list[EnabledAction] = []
        self.at_choice_point = False
        self.weights: Sequence[float] | None = None
        """Of a Choice Point's options."""
        self.idle_until: float | None = None
        """While a Chooser may `interrupt`: when the wait would end. There are no `actions` then."""
        self.step = 0

    def faults(self) -> list[FaultAction]:
        busy = self.idle_until is None
        return [
            action
            for policy, actions in (() if self.at_choice_point else self.model.policies)
            if self.offers(policy)
            for action in actions
            if (busy or action.fault.strikes_while_idle) and action.possible()
        ]

    def offers(self, policy: FaultPolicy) -> bool:
        model = self.model
        if model.picks[policy.name] >= policy.times or (policy.on and policy.on not in model.cued):
            return False
        if self.idle_until is None or policy.on:
            return policy.after <= model.time <= policy.until
        return self.idle_until < math.inf and max(model.time, policy.after) < min(
            self.idle_until, policy.until
        )

    def idle_moment(self, fault: FaultAction) -> float:
        """When a fault that interrupts this wait strikes: at its milestone, or else half way through."""
        policy, now = fault.policy, self.model.time
        assert policy is not None and self.idle_until is not None
        return now if policy.on else (max(now, policy.after) + min(self.idle_until, policy.until)) / 2

    def keys(self, *, faults: bool = True) -> list[str]:
        """Actions that would share a key are told apart by age: the second oldest ends in `#1`."""
        seen: Counter[str] = Counter()
        keys = []
        for action in [*self.actions, *self.faults()] if faults else self.actions:
            keys.append(f"{action.key}#{seen[action.key]}" if seen[action.key] else action.key)
            seen[action.key] += 1
        return keys if self.idle_until is None else [key + WHILE_IDLE for key in keys]


class Chooser(Protocol):
    """It may also have `interrupt(menu)`, which returns an index into `menu.faults()`, or None to wait."""

    def choose(self, menu: Menu) -> int:
        """The index of the next action. It may raise `RunEnded` instead."""


class DeterministicSimulation(Struct, frozen=True):
    """One finished run."""

    inputs: Inputs
    finding: Finding | None
    decisions: DecisionStream
    virtual_time: float
    counters: dict[str, int]
    facts: dict[str, str]
    ledger: list[LedgerEntry]
    operations: list[str]
    trace: Trace | None
    faults: list[int] = field(default_factory=list)
    """The decisions that were faults, planned ones and their ends included."""
    reached: dict[str, dict[str, bool]] = field(default_factory=dict)
    """By kind, such as `policies` or `milestones`: whether each thing that might not happen did."""
    warnings: list[Warned] = field(default_factory=list)
    expected_strikes: dict[str, float] = field(default_factory=dict)
    """For each alternative of a Fault Policy that fired: its fair share of the picks."""
    guarded: list[FailureSignature] = field(default_factory=list)
    """The failures that its conditions and Watchers looked out for."""

    @property
    def outcome(self) -> RunOutcome:
        return self.finding.signature.outcome if self.finding else RunOutcome.VERIFIED


def simulate(
    scenario: Scenario, inputs: Inputs, chooser: Chooser, *, trace: bool = False
) -> DeterministicSimulation:
    """Run a Scenario once. Tracing changes nothing but the speed."""
    budget, traced = scenario.budget, Trace(scenario.describe) if trace else None
    model = SystemModel(inputs.seed, inputs.skipped, traced, budget.storage_bytes, budget.virtual_time)
    decisions, faults = DecisionStream(), list[int]()
    finding = referee = None
    with model.cleanup, simulated_clocks_and_randomness(inputs.seed, lambda: model.time) as model.on_advance:
        try:
            require_plain(scenario.setup, "the Scenario's setup")
            scenario.setup(model)
            _start(model)
            referee = Referee(model)
            _loop(model, budget, referee, chooser, decisions, faults)
            for watcher in model.watchers:
                watcher.finished()
            _look_back(model, decisions)
        except BaseException as error:
            finding = finding_for(error)
        finally:
            # What tasks do while they are being reaped is no part of the run.
            run = DeterministicSimulation(
                inputs,
                finding,
                decisions,
                model.time,
                dict(model.counters),
                dict(model.facts),
                list(model.ledger),
                model.operations,
                model.trace,
                faults,
                referee.reached() if referee else {},
                list(model.warnings.values()),
                referee.expected_strikes() if referee else {},
                referee.guarded() if referee else [],
            )
            model.trace, model.watchers, model.warnings = None, [], {}
            if model.tasks:
                model.tasks.close()
    return run


def _look_back(model: SystemModel, decisions: DecisionStream) -> None:
    for look in model.looking_back:
        look()
    if not model.processes and not decisions:
        model.warn("the model has no Node or agent", "so nothing happened")
    for lane in dict.fromkeys(str(entry.lane) for entry in model.ledger):
        if not lane.endswith("-check") and (meant := resembled(lane, tuple(model.processes))):
            model.warn(f"the ledger has lines under {lane}", f"did you mean {meant}?")
    if not decisions and not model.quiescent and model.conditions:
        model.warn("the goal held before anything had happened", "so the run ended there")
    if model.trace:
        for node, item, delivered in model.trace.deliveries:
            if contents(item) != delivered:
                detail = "a Node or a condition has rewritten what conditions see: deliver a copy"
                model.warn(f"a {type(item).__name__} was changed after {node} delivered it", detail)
        model.trace.deliveries.clear()


def _start(model: SystemModel) -> None:
    for slip in misspelt_settings(model):
        model.warn(*slip)
    if model.trace:
        model.trace.lanes = list(model.processes)
    for _, planned in model.planned:
        planned.check(model)
    offered = [action for _, actions in model.policies for action in actions]
    for action in offered:
        action.fault.check(model)
    for process in list(model.processes.values()):
        process.restart()
    for action in offered:
        action.possible()  # so that a mistake in a Fault of the model's own fails every run, and not a few


def _loop(
    model: SystemModel,
    budget: ResourceBudget,
    referee: Referee,
    chooser: Chooser,
    decisions: DecisionStream,
    faults: list[int],
) -> None:
    agenda, choices, trace, cued = model.agenda, model.choices, model.trace, model.cued
    judged, interrupt = bool(model.conditions), model.policies and getattr(chooser, "interrupt", None)
    menu, ready, paused, choose = Menu(model), agenda.ready, agenda.paused, chooser.choose
    record_index, record_key = decisions.indices.append, decisions.keys.append
    for step in range(budget.actions + 1):
        if tasks := model.tasks:  # the first task may start during the run
            tasks.wake()
        if judged and referee.is_done(step):
            return
        if paused:
            agenda.hold_paused()
        menu.step, index = step, None
        if interrupt and not ready and not choices and step < budget.actions:
            menu.actions, menu.at_choice_point, menu.idle_until = [], False, _next_due(model)
            index = interrupt(menu)
        if index is not None:
            action: EnabledAction = (struck := menu.faults()[index])
            key, time = menu.keys()[index], menu.idle_moment(struck)
            referee.before_time(time)
            model.advance_to(time)
        else:
            menu.idle_until = None
            while not ready and not choices:
                if (due := _next_due(model)) == math.inf:
                    return referee.at_quiescence(step)
                referee.before_time(due)
                model.advance_to(due)
                cued.clear()
                if tasks:
                    tasks.wake()
                if paused:
                    agenda.hold_paused()
            if step == budget.actions:
                break
            if not step % _PENDING_CHECKED_EVERY and len(agenda) > budget.pending:
                raise RunEnded(
                    RunOutcome.BUDGET_EXHAUSTED, "pending", f"more than {budget.pending} pending actions"
                )
            menu.at_choice_point = bool(choices)
            menu.weights = choices[0].weights if choices else None
            menu.actions = actions = choices.popleft().options if choices else ready
            index = choose(menu)
            if index == 0:
                action = actions.pop(0)
                key = action.key
            elif index < len(actions):
                action = actions.pop(index)
                rank = [older.key for older in actions[:index]].count(action.key)
                key = f"{action.key}#{rank}" if rank else action.key
            else:
                action, key = menu.faults()[index - len(actions)], menu.keys()[index]
        record_index(index)
        record_key(key)
        if fault := type(action) is FaultAction:
            faults.append(step)
        if trace is not None:
            trace.begin(agenda.now, key, action.lane, fault)
        if cued and not menu.at_choice_point:
            cued.clear()
        menu.idle_until = None
        action.run()
    raise RunEnded(RunOutcome.BUDGET_EXHAUSTED, "actions", f"more than {budget.actions} actions")


def _next_due(model: SystemModel) -> float:
    due = model.agenda.next_due()
    return min(due, model.tasks.next_due()) if model.tasks else due
