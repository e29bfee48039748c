"""An honest member stores a statement before sending it, and never contradicts itself, across any Crash."""

from collections import defaultdict
from collections.abc import Mapping

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from . import stored_rows
from .histories import Histories
from .traffic import Said, Traffic

_ANSWERS = ("ACTION", "CARRY", "REFUSE")


class Honesty(Watcher):
    name = "no honest member contradicts itself"

    def __init__(self, model: SystemModel, histories: Histories, traffic: Traffic) -> None:
        self._model, self._histories, self._traffic = model, histories, traffic
        self._written: dict[str, list[bytes]] = defaultdict(list)
        self._said: dict[tuple[str, bytes, int], list[Said]] = defaultdict(list)
        traffic.on_statement.append(self._check)

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        honest = self._histories.honest
        for key, value in changes.items() if node in honest else ():
            if value:
                self._written[node].append(value)
                if stored_rows.accused(key) in honest:
                    self.fail(f"{node} holds evidence against an honest member")

    def _check(self, said: Said) -> None:
        node, stance = said.signer, said.stance
        if node not in self._histories.honest:
            return
        where = f"{stance.kind} in round {stance.round} of height {said.height}"
        if not self._is_safe_to_say(said):
            self.fail(f"{node} sent {where} before storing it")
        all_said = self._said[node, said.verifier.id, said.height]
        for earlier in (other.stance for other in all_said):
            same_slot = stance.kind == earlier.kind or (stance.kind in _ANSWERS and earlier.kind in _ANSWERS)
            if same_slot and stance.round == earlier.round:
                self.fail(f"{node} sent {where} after another {earlier.kind} there")
            for signed, refused in ((stance, earlier), (earlier, stance)):
                if (signed.kind, refused.kind) == ("ACTION", "REFUSE") and any(
                    post.hash == refused.post for post in self._traffic.records[signed.record].posts
                ):
                    self.fail(f"{node} both signed and refused a post at height {said.height}")
        all_said.append(said)
        staged = [
            s.stance.round
            for s in all_said
            if s.stance.kind == "DURABLE" and not self._traffic.is_early_vote(s)
        ]
        for entry in (other.stance for other in all_said if other.stance.kind == "NEXT_ROUND"):
            if any(entry.staged < round < entry.round for round in staged):
                self.fail(f"{node}'s NEXT_ROUND {entry.round} at height {said.height} hides a staged record")

    def _is_safe_to_say(self, said: Said) -> bool:
        """It is stored, or else what replaced it in the same batch is: a later round, or the record."""
        if any(said.signature in value for value in reversed(self._written[said.signer])):
            return True
        history = self._histories.of.get(said.verifier.id)
        if history and history.heights.get(said.signer, 0) > said.height:
            return True
        return (
            stored_rows.round_entered(self._model.stored(said.signer), said.verifier.id) > said.stance.round
        )
