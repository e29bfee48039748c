"""Search that goes back to the rarest states that it has reached, and explores on from them.

The idea is Go-Explore's. Going back is replaying the start of an earlier run, so each run is still one
Decision Stream from one setup, and replays and shrinks like any other.
"""

from bisect import bisect_left
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from random import Random
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..engine.choosers import Explorer, Replayer
from ..engine.model import SystemModel
from ..engine.run import DecisionStream, DeterministicSimulation, Menu, simulate
from ..engine.scenario import Inputs, Scenario
from .jobs import spread
from .novelty import LONGEST_STREAK, Novelty, State

_GENERATION = 16
"""Runs that are planned together. It is fixed, so that the number of processes changes nothing."""
_FRESH_SHARE = 0.15
_STRIKING_SHARE = 0.6
_CALM_SHARE = 0.6
_AIMED_SHARE = 0.7
_STEPS_OF_A_FAULT = 2
"""It strikes, and it ends."""
_SIGNALS = 48


class _Start(NamedTuple):
    """The first `length` decisions of an earlier run. The best has the most faults left, then is shortest."""

    faults: int
    length: int
    inputs: Inputs
    decisions: DecisionStream


class _Place(Struct):
    start: _Start
    runs: int = 0
    """Those that reached it, and those that set out from it."""


class _Resumer:
    """Replays a start, then explores. It often begins with a fault, mostly at whoever has just acted.

    It may then let the run go on calmly. That finds ways to a state which leave faults for later.
    """

    def __init__(self, seed: int, start: _Start | None, novelty: Novelty) -> None:
        self._random = random = Random(f"resume/{seed}")
        self._length = start.length if start else 0
        self._replayer = Replayer(start.decisions if start else DecisionStream())
        self._strikes = start is not None and random.random() < _STRIKING_SHARE
        calm = self._strikes and random.random() < _CALM_SHARE
        self._explorer, self._novelty = Explorer(seed, "calm" if calm else "mixed"), novelty
        self._lane = ""

    def choose(self, menu: Menu) -> int:
        self._novelty.read_counters(menu.model)
        if menu.step < self._length:
            index = self._replayer.choose(menu)
        elif (struck := self._strike(menu)) is not None:
            index = struck
        else:
            index = self._explorer.choose(menu)
        self._novelty.step = menu.step + 1
        if index < len(menu.actions):
            self._lane = menu.actions[index].lane
            if (key := menu.actions[index].key).startswith(("task ", "choose ")):
                self._novelty.signal(key)
        return index

    def interrupt(self, menu: Menu) -> int | None:
        self._novelty.read_counters(menu.model)
        self._novelty.step = menu.step + 1
        if menu.step < self._length:
            return self._replayer.interrupt(menu)
        struck = self._strike(menu)
        return self._explorer.interrupt(menu) if struck is None else struck

    def _strike(self, menu: Menu) -> int | None:
        faults = menu.faults() if self._strikes else []
        weights = [fault.weight for fault in faults]
        if not any(weights):
            return None
        self._strikes = False
        aimed = [fault.weight * (fault.lane == self._lane) for fault in faults]
        if any(aimed) and self._random.random() < _AIMED_SHARE:
            weights = aimed
        return len(menu.actions) + self._random.choices(range(len(weights)), weights)[0]


def guided_runs(
    scenario: Scenario, seeds: range, jobs: int
) -> Generator[DeterministicSimulation, None, None]:
    """One run for each seed. One that goes on from an earlier run has that run's inputs."""
    places: dict[State, _Place] = {}
    signals: dict[str, None] = {}
    while generation := seeds[:_GENERATION]:
        seeds = seeds[_GENERATION:]
        attempt = partial(_attempt, scenario, _plan(places, generation), list(signals)[:_SIGNALS])
        with closing(spread(attempt, generation, jobs)) as results:
            for run, states in results:
                yield run
                for state, length in () if run.finding else states.items():
                    signals[state[0]] = None
                    start = _Start(bisect_left(run.faults, length), length, run.inputs, run.decisions)
                    place = places.get(state) or places.setdefault(state, _Place(start))
                    place.runs += 1
                    if start.faults < place.start.faults:
                        place.runs = 1  # with more faults left, it is worth trying anew
                    if start[:2] < place.start[:2]:
                        place.start = start


def _plan(places: dict[State, _Place], seeds: range) -> dict[int, _Start]:
    """A step that reached many states at once is one place to go back to, and as rare as its rarest."""
    rarest: dict[tuple[int, int], _Place] = {}
    for (signal, since, streak), place in places.items():
        longer = places.get((signal, since, streak + 1))
        if streak == LONGEST_STREAK or (
            longer and longer.start.faults <= place.start.faults + _STEPS_OF_A_FAULT
        ):
            continue  # the next of its kind is known, and there is hardly a cheaper way to it
        moment = id(place.start.decisions), place.start.length
        if moment not in rarest or place.runs < rarest[moment].runs:
            rarest[moment] = place
    random, choices = Random(f"guide/{seeds[0]}"), list(rarest.values())
    weights = [place.runs**-2 for place in choices]
    picked = random.choices(choices, weights, k=len(seeds)) if choices else []
    return {
        seed: place.start
        for seed, place in zip(seeds, picked, strict=False)
        if random.random() > _FRESH_SHARE
    }


def _attempt(
    scenario: Scenario, starts: dict[int, _Start], signals: Sequence[str], seed: int
) -> tuple[DeterministicSimulation, dict[State, int]]:
    start, novelty = starts.get(seed), Novelty(signals)

    def setup(model: SystemModel) -> None:
        scenario.setup(model)
        model.declare(novelty)

    inputs = start.inputs if start else Inputs(seed)
    return simulate(replace(scenario, setup=setup), inputs, _Resumer(seed, start, novelty)), novelty.states
