"""Making a recording's faults happen in a run that has changed, where they did and all around there.

The faults are placed one after another. A *probe* runs with those before it in place, and notes each
*opening*: a step or a wait at which the next could strike. What its victim had just done in the recording
says which opening is the old one. A run then repeats the probe exactly up to an opening, and strikes.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from ..engine.choosers import Replayer
from ..engine.model import FaultAction
from ..engine.run import WHILE_IDLE, DecisionStream, DeterministicSimulation, Menu, simulate
from ..engine.scenario import Scenario
from .artifact import ReplayArtifact
from .loose_replay import Cue, Follower, cues_of, stem

# An artifact does not mark its faults. These are the first words of all that the simulator does unasked.
_ORDINARY = frozenset(
    "ask choose connect deliver end heal release reload request restart resume storage task timer verdict".split()  # noqa: E501, SIM905
)
_NEAR_STEPS = 8
_NEAR_SECONDS = 1.0


def _name(key: str) -> str:
    return stem(key.removesuffix(WHILE_IDLE))


def _kind(key: str) -> str:
    """Without what varies between runs: a Timer's id, and the answer to a Choice Point."""
    return " ".join(key.split()[:2]) if key.startswith("timer ") else _name(key).partition(": ")[0]


def _involves(key: str, lane: str) -> bool:
    return not lane or lane in re.split("[ >]", stem(key))[1:3]


class _Opening(NamedTuple):
    step: int
    idle: bool
    time: float


class _Strike(NamedTuple):
    """Repeat `decisions` up to an opening, and pick the fault of the recording's decision number `cue`."""

    decisions: DecisionStream
    opening: _Opening
    cue: int


class _Striker:
    """After its strike it follows the recording loosely, and notes the openings for the fault `wanted`."""

    def __init__(
        self, cues: Sequence[Cue], strike: _Strike | None, rest: Sequence[Cue], timed: bool, wanted: str = ""
    ) -> None:
        self._strike, self._wanted = strike, wanted
        self._fault = _name(cues[strike.cue].key) if strike else ""
        self._replayer = Replayer(strike.decisions if strike else DecisionStream())
        late = strike.opening.time - cues[strike.cue].time if strike and not strike.opening.idle else 0
        self._follower = Follower((cue._replace(time=cue.time + late) for cue in rest), timed=timed)
        # Answers go by the order of the questions, since steps that are new would make a Follower lose them.
        self._answers: defaultdict[str, deque[str]] = defaultdict(deque)
        for cue in rest:
            self._answers[_kind(cue.key)].append(cue.key)
        self._offered: list[FaultAction] | None = None
        self.openings: list[_Opening] = []
        self.times: dict[int, float] = {}

    def choose(self, menu: Menu) -> int:
        self.times[menu.step] = menu.model.time
        if self._strike and menu.step < self._strike.opening.step:
            return self._replayer.choose(menu)
        if self._strike and menu.step == self._strike.opening.step:
            return self._hit(menu) or 0
        self._note(menu)
        index = self._follower.choose(menu)
        if menu.at_choice_point and (answers := self._answers[_kind(menu.actions[0].key)]):
            answer, keys = answers.popleft(), menu.keys()
            return keys.index(answer) if answer in keys else index
        return index

    def interrupt(self, menu: Menu) -> int | None:
        self.times[menu.step] = menu.model.time
        if self._strike and menu.step < self._strike.opening.step:
            return self._replayer.interrupt(menu)
        if self._strike and menu.step == self._strike.opening.step:
            return self._hit(menu) if self._strike.opening.idle else None
        self._note(menu)
        return self._follower.interrupt(menu)

    def _hit(self, menu: Menu) -> int | None:
        keys = [fault.key for fault in menu.faults()]
        return len(menu.actions) + keys.index(self._fault) if self._fault in keys else None

    def _note(self, menu: Menu) -> None:
        if self._offered is None:
            self._offered = [
                a for _, actions in menu.model.policies for a in actions if a.key == self._wanted
            ]
        idle = menu.idle_until is not None
        for action in () if menu.at_choice_point else self._offered:
            assert action.policy is not None
            if (
                menu.offers(action.policy)
                and (action.fault.strikes_while_idle or not idle)
                and action.possible()
            ):
                return self.openings.append(
                    _Opening(menu.step, idle, max(menu.model.time, action.policy.after))
                )


class FaultSweep:
    """`lanes` has the victim of each fault that the Scenario's Fault Policies offer, by its key."""

    def __init__(
        self, scenario: Scenario, recording: ReplayArtifact, lanes: dict[str, str], *, timed: bool
    ) -> None:
        self._scenario, self._inputs, self._lanes, self._timed = scenario, recording.inputs, lanes, timed
        self._cues = cues_of(recording)
        self.made: list[str] = []
        self.missed: list[str] = []
        """Each recorded fault that did not happen near its place, with the reason."""

    def runs(self, sweeps: int, at_least: float) -> Iterator[DeterministicSimulation]:
        """The runs that put every fault in its place, then up to `sweeps` with faults moved."""
        others = yield from self._place_all(0, at_least, self.made, self.missed)
        # A change to the code may have shifted every fault alike, so half of the runs move them together.
        together = sweeps // 2 // (len(others) + 1) if len(others) > 1 else 0
        for rank in range(1, 1 + together):
            yield from self._place_all(rank, at_least, [], [])
        by_nearness = sorted((rank, n) for n, moved in enumerate(others) for rank in range(len(moved)))
        for rank, n in by_nearness[: sweeps - together * (len(others) + 1)]:
            strike = others[n][rank]
            striker = _Striker(self._cues, strike, self._cues[strike.cue + 1 :], self._timed)
            yield simulate(self._scenario, self._inputs, striker)

    def _place_all(
        self, rank: int, at_least: float, made: list[str], missed: list[str]
    ) -> Generator[DeterministicSimulation, None, list[list[_Strike]]]:
        """Each fault strikes at its opening number `rank`. Returns the other ways for each to strike."""
        cues = self._cues
        picked = [place for place, cue in enumerate(cues) if _name(cue.key) in self._lanes]
        strike: _Strike | None = None
        others: list[list[_Strike]] = []
        for place in (*picked, None):
            calm = [
                cue for cue in cues[strike.cue + 1 if strike else 0 :] if _name(cue.key) not in self._lanes
            ]
            fault = "" if place is None else _name(cues[place].key)
            striker = _Striker(cues, strike, calm, self._timed, fault)
            yield (run := simulate(self._scenario, self._inputs, striker))
            if place is None:
                self._account_for_the_rest(run, made, missed)
            elif openings := self._openings(run, striker, strike, place, at_least):
                others.append([_Strike(run.decisions, opening, place) for opening in openings])
                strike = others[-1].pop(min(rank, len(openings) - 1))
                made.append(fault)
            elif sum(_name(key) == fault for key in run.decisions.keys) > made.count(fault):
                made.append(fault)  # by a Fault Plan that has the same fault
            else:
                missed.append(f"{fault!r} could not strike near decision {place}")
        return others

    def _openings(
        self,
        probe: DeterministicSimulation,
        striker: _Striker,
        last: _Strike | None,
        place: int,
        share: float,
    ) -> list[_Opening]:
        """Nearest first, and none unless one is near. Distance is counted in the victim's steps."""
        cues, keys = self._cues, probe.decisions.keys
        lane, first = self._lanes[_name(cues[place].key)], last.opening.step + 1 if last else 0
        before = [
            cue for cue in cues[last.cue + 1 if last else 0 : place] if _name(cue.key) not in self._lanes
        ]
        steps: defaultdict[str, list[int]] = defaultdict(list)
        for step in range(first, len(keys)):
            steps[_kind(keys[step])].append(step)
        counts = Counter(_kind(cue.key) for cue in before)
        victims = [kind for kind in counts if _involves(kind, lane)]
        if sum(kind in steps for kind in victims) < share * len(victims):
            return []  # the victim no longer does what it was doing

        # The old place is after the same occurrence of the last thing done, by the victim and by anyone.
        known = [cue for cue in before if _kind(cue.key) in steps]
        marks = known[-1:] + [cue for cue in known if _involves(cue.key, lane)][-1:]
        after = max((steps[_kind(cue.key)][: counts[_kind(cue.key)]][-1] for cue in marks), default=first - 1)
        waited = cues[place].time - (marks[0].time if marks else cues[last.cue].time if last else 0)
        time, was_idle = striker.times.get(after, 0), cues[place].key.endswith(WHILE_IDLE)

        progress = [0]
        for key in keys:
            progress.append(progress[-1] + _involves(key, lane))

        def distance(opening: _Opening) -> tuple[int, int, bool]:
            moved = abs(progress[opening.step] - progress[after + 1])
            return moved, abs(opening.step - after - 1), opening.idle != was_idle

        openings = sorted(striker.openings, key=distance)
        near = [o for o in openings if abs(o.time - time) <= waited + _NEAR_SECONDS]
        if not near or distance(near[0])[0] > _NEAR_STEPS:
            return []
        # Between two steps of the victim, one opening is much like the next, unless it is a wait.
        distinct = {(progress[o.step], o.idle): o for o in reversed(openings)}
        return list(dict.fromkeys([near[0], *sorted(distinct.values(), key=distance), *openings]))

    def _account_for_the_rest(self, run: DeterministicSimulation, made: list[str], missed: list[str]) -> None:
        """What no Fault Policy offers is in a Fault Plan, or is a model's own action, or has been deleted."""
        faults = set(run.faults)
        struck = Counter(_name(run.decisions.keys[step]) for step in faults)
        own = {key.partition(" ")[0] for step, key in enumerate(run.decisions.keys) if step not in faults}
        for name in (_name(cue.key) for cue in self._cues):
            if name not in self._lanes and name.partition(" ")[0] not in _ORDINARY | own:
                struck[name] -= 1
                if struck[name] >= 0:
                    made.append(name)
                else:
                    missed.append(f"{name!r} is in no Fault Policy, and no Fault Plan brought it about")
