"""Every member is told the true result of each operation and the true state of each contract."""

from collections import defaultdict

from sharness_protocol.identity.addresses import format_address

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from ..engine.world import EPOCH
from .deliveries import Deliveries
from .histories import Histories, History
from .replay import Json, Operation, Replay
from .traffic import Traffic
from .verifying import Invalid, Record, Verifier


def _gist(fields: Json) -> Json:
    """What a delivery says of the norms, without its wording."""
    gist = {key: fields.get(key) for key in ("event", "value")}
    if fields["kind"] == "result":
        gist["operation_id"] = fields["operation_id"]
        gist["outcomes"] = {
            name: {key: value for key, value in outcome.items() if key != "reason"}
            for name, outcome in fields["outcomes"].items()
        }
    if contract := fields.get("contract"):
        gist["contract"] = contract["state"], contract["turn"]
    return gist


class NormsHold(Watcher):
    """No clock is wrong by more than `skew`. No outage excuses leaving out a timely answer."""

    name = "one result, and no breach"

    def __init__(
        self,
        model: SystemModel,
        histories: Histories,
        traffic: Traffic,
        deliveries: Deliveries,
        skew: float,
    ) -> None:
        self._model, self._histories, self._traffic, self._deliveries = model, histories, traffic, deliveries
        self._skew = skew
        self._replays: dict[bytes, Replay] = {}
        self._due: dict[str, dict[tuple[str, str, str], Json]] = defaultdict(dict)
        histories.on_record.append(self._certified)
        traffic.on_proposal.append(self._proposed)

    def _certified(self, history: History, record: Record) -> None:
        replay = self._replays.setdefault(history.verifier.id, Replay(history.names, self._skew))
        for post in record.posts:
            if (post.control or replay.run) and len(record.posts) > 1:
                self.fail(f"{post.author}'s post {post.id} is under the norms, and not alone in its record")
            proposed = self._traffic.proposed.get(post.id)  # None if the Wiretap could not read it
            try:
                given = replay.take(post, proposed.time if proposed else EPOCH, EPOCH + self._model.time)
            except Invalid as problem:
                self.fail(f"{post.author}'s post {post.id} is certified, but {problem}")
            contract = (run := replay.run) and {
                "state": run.state,
                "turn": sorted({f"agent:{name}" for _, movers in run.moves() for name in movers}),
            }
            for due in given:
                gist = _gist({"kind": due.kind, "contract": contract, **due.fields})
                for name in due.to:
                    self._due[name][due.kind, format_address(history.names, name), post.id] = gist

    def _proposed(self, verifier: Verifier, height: int, record: Record) -> None:
        """Every member can read a proposal, so this is when a sealed answer would leak."""
        replay = self._replays.get(verifier.id)
        for post in record.posts if replay and record.author in self._histories.honest else ():
            operation = replay and replay.operations.get(post.control.get("operation", ""))
            if operation and operation.question.get("sealed") and post.content:
                if operation.closed_at is None and not post.control.get("decline"):
                    self.fail(f"{post.author} showed its sealed answer while others could still answer")
                if post.control["kind"] == "reveal":
                    self._model.count("sealed_answer_revealed")

    def finished(self) -> None:
        gathers: dict[str, list[tuple[History, Operation]]] = defaultdict(list)
        for id, replay in self._replays.items():
            for operation in replay.operations.values():
                if operation.question["kind"] == "gather":
                    gathers[operation.request.id].append((self._histories.of[id], operation))
                elif not operation.over:
                    self.fail(f"operation {operation.request.id} never ended")
                else:
                    unrevealed = operation.sealed.keys() - operation.outcomes.keys()
                    if left_out := unrevealed.intersection(self._histories.honest):
                        self.fail(f"the result leaves out the timely sealed answer of {min(left_out)}")
        for name in sorted(self._histories.honest):
            self._compare(name, gathers)

    def _compare(self, name: str, gathers: dict[str, list[tuple[History, Operation]]]) -> None:
        due = {
            what: gist for what, gist in self._due[name].items() if what not in self._deliveries.dropped[name]
        }
        asked = {id: parts for id, parts in gathers.items() if parts[0][1].request.author == name}
        for fields in self._deliveries.received[name]:
            what, gist = (fields["kind"], fields["address"], fields["post_id"]), _gist(fields)
            if fields["kind"] == "result" and fields["post_id"] == fields["operation_id"]:
                self._check_gather(name, gist["outcomes"], asked.pop(fields["post_id"], []))
            elif fields["kind"] != "failure" and (expected := due.pop(what, None)) != gist:
                self.fail(f"{name} was told {gist} in the {what[0]} for {what[2]}, and not {expected}")
        if missing := [*due, *asked]:
            self.fail(f"{name} never got {missing[0]}")

    def _check_gather(self, name: str, outcomes: Json, parts: list[tuple[History, Operation]]) -> None:
        told = {peer: outcome for peer, outcome in outcomes.items() if outcome["status"] != "no_answer"}
        for history, operation in parts:
            for peer, answer in operation.answers.items():
                stored_at = history.stored_at[history.height_of[answer.id]]
                known_at = min(stored_at.values())
                outcome = told.pop(f"agent:{peer}", None)
                if outcome is None and known_at + self._skew < operation.deadline:
                    self.fail(f"{name}'s result leaves out the timely answer of {peer}")
                if outcome not in (None, operation.outcomes[peer]):
                    self.fail(f"{name}'s result has {outcome} for {peer}, who answered otherwise")
        if told:
            self.fail(f"{name} got a gather's result twice, or with an answer that is not certified")
