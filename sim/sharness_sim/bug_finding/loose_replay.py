"""Following a Decision Stream loosely, when the run around it is no longer the recorded one."""

from collections.abc import Iterable
from random import Random
from typing import NamedTuple

from ..engine.choosers import diverged
from ..engine.run import WHILE_IDLE, Menu
from .artifact import ReplayArtifact

_LOOKAHEAD = 1024
_INSTANT = 1e-9


class Cue(NamedTuple):
    key: str
    time: float
    forced: int | None = None
    """Take this index, whatever its key now is."""


def cues_of(artifact: ReplayArtifact) -> list[Cue]:
    return [Cue(decision.key, decision.time) for decision in artifact.decisions]


class Follower:
    """Takes the next cue that is enabled, passing over those that are not. With none, it takes index 0.

    Keys such as `deliver a>b` recur all through a run, so one missing action could make it race
    through the rest. If it is `timed`, each cue waits for its own Virtual Time, which confines a
    change to its instant. If not, it can follow a run whose times have moved.

    With probability `stray`, it takes a random ordinary action instead of a cue.
    """

    def __init__(
        self,
        cues: Iterable[Cue],
        *,
        timed: bool,
        stray: float = 0,
        seed: int = 0,
        longest: int | None = None,
    ) -> None:
        self._cues = list(cues)[::-1]  # the next is last
        self._timed, self._stray, self._longest = timed, stray, longest
        self._random = Random(f"follow/{seed}")
        self.offered: dict[str, str] = {}
        """The faults of the model's Fault Policies, each with its lane."""
        self.followed = 0
        self.times: list[float] = []
        self.faults: list[int] = []
        """The decisions that picked from a Fault Policy."""

    def choose(self, menu: Menu) -> int:
        if menu.step == self._longest:
            raise diverged(menu.step, "the run is already too long")
        if not self.offered:
            self.offered = {fault.key: fault.lane for _, faults in menu.model.policies for fault in faults}
        index = self._pick(menu)
        self.times.append(menu.model.time)
        if index >= len(menu.actions):
            self.faults.append(menu.step)
        return index

    def interrupt(self, menu: Menu) -> int | None:
        """Strike this wait, if the first cue that is not already past says so."""
        cues, now = self._cues, menu.model.time
        assert menu.idle_until is not None
        for place in range(len(cues) - 1, max(len(cues) - _LOOKAHEAD, 0) - 1, -1):
            key, time, forced = cues[place]
            if forced is not None or (self._timed and time > menu.idle_until):
                break
            if key.endswith(WHILE_IDLE) and key in (offered := menu.keys()):
                del cues[place:]
                index = offered.index(key)
                self.followed += 1
                self.times.append(menu.idle_moment(menu.faults()[index]))
                self.faults.append(menu.step)
                return index
            if not self._timed or time > now + _INSTANT:
                break
        return None

    def _pick(self, menu: Menu) -> int:
        cues, random = self._cues, self._random
        if self._stray and (not cues or random.random() < self._stray):
            return self._instead(menu, random.randrange(len(menu.actions)))
        if cues and (forced := cues[-1].forced) is not None:
            index = forced if forced < len(menu.actions) or forced < len(menu.keys()) else 0
            cues.pop()
            return self._instead(menu, index)
        now = menu.model.time
        enabled: list[str] | None = None
        for place in range(len(cues) - 1, max(len(cues) - _LOOKAHEAD, 0) - 1, -1):
            key, time, forced = cues[place]
            if forced is not None:
                del cues[place + 1 :]
                return self._pick(menu)
            if self._timed and time > now + _INSTANT:
                return 0
            if menu.at_choice_point and not key.startswith("choose "):
                return 0  # an answer comes straight after its question
            if key.endswith(WHILE_IDLE):
                if time > now - _INSTANT:
                    return 0  # it waits for everything else to finish
                key = key.removesuffix(WHILE_IDLE)
            fault = stem(key) in self.offered
            if self._timed and time < now - _INSTANT and not fault:
                if place == len(cues) - 1:
                    cues.pop()
                continue
            found: int | None = 0
            if key != menu.actions[0].key:
                enabled = enabled or menu.keys(faults=False)
                found = _find(key, menu.keys() if fault else enabled)
            if found is not None:
                del cues[place:]
                self.followed += 1
                return found
        if len(cues) > _LOOKAHEAD:
            del cues[-_LOOKAHEAD:]
        return 0

    def _instead(self, menu: Menu, index: int) -> int:
        """An action that is taken out of turn has had its cue."""
        cues, key = self._cues, menu.keys(faults=index >= len(menu.actions))[index]
        for place in range(len(cues) - 1, max(len(cues) - _LOOKAHEAD, 0) - 1, -1):
            if cues[place].forced is not None or cues[place].time > menu.model.time + _INSTANT:
                break
            if cues[place].key == key:
                del cues[place]
                break
        return index


def stem(key: str) -> str:
    """A key without its rank among equals."""
    start, mark, rank = key.rpartition("#")
    return start if mark and rank.isdigit() else key


def _find(key: str, enabled: list[str]) -> int | None:
    if key in enabled:
        return enabled.index(key)
    kind = stem(key)
    if kind == key or kind not in enabled:
        return None
    # It was the third oldest of its kind, say, and now there are only two.
    return max(index for index, other in enumerate(enabled) if stem(other) == kind)
