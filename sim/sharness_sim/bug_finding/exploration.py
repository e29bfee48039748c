"""A campaign: many runs of one Scenario, until one fails."""

from collections.abc import Callable
from contextlib import closing
from typing import Literal, get_args

from ..engine.choosers import Explorer, Strategy
from ..engine.run import DeterministicSimulation, simulate
from ..engine.scenario import Inputs, Scenario
from .determinism import confirmed
from .guided_search import guided_runs
from .jobs import spread
from .totals import Tally

Search = Literal[Strategy, "guided"]

_FREE_ACTIONS = 2000
_REPEATED_SHARE = 0.02


class _Sample:
    """Picks the runs to repeat: those that are first to do something, as far as that stays cheap."""

    def __init__(self) -> None:
        self._covered: set[str] = set()
        self._spent = 0

    def takes(self, run: DeterministicSimulation, tally: Tally) -> bool:
        if self._spent + len(run.decisions) > _FREE_ACTIONS + _REPEATED_SHARE * tally.actions:
            return False
        if self._covered.issuperset(did := {*run.counters, *run.decisions.keys}):
            return False
        self._covered |= did
        self._spent += len(run.decisions) + 1
        return True


def campaign(
    scenario: Scenario,
    seeds: range,
    *,
    strategy: Search = "mixed",
    jobs: int = 1,
    keep_going: bool = False,
    progress: Callable[[Tally], object] = lambda tally: None,
) -> tuple[Tally, list[DeterministicSimulation]]:
    """The tally and, traced, the first run of each Failure Signature or else the last run."""
    if not seeds:
        raise ValueError("a campaign needs at least one run")
    if strategy not in get_args(Search):
        raise ValueError(f"no strategy is called {strategy}: there are {', '.join(get_args(Search))}")
    tally, sample, firsts = Tally(), _Sample(), []
    if strategy == "guided":
        runs = guided_runs(scenario, seeds, jobs)
    else:
        runs = spread(lambda seed: simulate(scenario, Inputs(seed), Explorer(seed, strategy)), seeds, jobs)
    with closing(runs):
        for run in runs:
            if not run.finding and sample.takes(run, tally):
                run = confirmed(scenario, run)
            if run.finding and run.finding.signature not in tally.failures:
                firsts.append(run)
            tally.add(run)
            progress(tally)
            if firsts and not keep_going:
                break
    return tally, [kept if kept.trace else confirmed(scenario, kept) for kept in firsts or [run]]
