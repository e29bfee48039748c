"""What a history's operations and contracts come to, worked out from the manual and not by the Ledger.

It knows what the campaigns use: schemas for whole numbers, and every way to reduce those.
"""

from collections import Counter
from typing import Any

from msgspec import Struct, field

from sharness_protocol.core.limits import REVEAL_SECONDS

from .verifying import Invalid, Post, hash_of

Json = dict[str, Any]
_SPOKEN = ("request", "answer", "reveal")


class Operation(Struct):
    request: Post
    question: Json
    asked: list[str]
    outcomes: dict[str, Json] = field(default_factory=dict)
    answers: dict[str, Post] = field(default_factory=dict)
    sealed: dict[str, str] = field(default_factory=dict)
    closed_at: float | None = None
    """When it stopped taking answers."""
    over: bool = False

    @property
    def deadline(self) -> float:
        return float(self.request.control["deadline_at"] / 1000)

    def result(self) -> Json:
        outcomes = {f"agent:{name}": self.outcomes.get(name, {"status": "no_answer"}) for name in self.asked}
        values = [outcome["value"] for outcome in outcomes.values() if "value" in outcome]
        votes = Counter(sorted(values, key=str))  # a tie goes to the first in spelling
        ways = {"sum": sum, "min": min, "max": max, "majority": lambda _: votes.most_common(1)[0][0]}
        way: Any = ways.get(self.question.get("reduce", ""))
        return {"outcomes": outcomes, "value": way(values) if way and values else None}


class Run(Struct):
    """A contract in force."""

    id: str
    contract: Json
    cast: dict[str, list[str]]
    state: str
    since: float
    step: int = 0
    turns: Counter[str] = field(default_factory=Counter)
    awaited: tuple[str, str] | None = None
    enders: set[str] = field(default_factory=set)
    notice_since: float | None = None

    @property
    def clause(self) -> Json:
        return dict(self.contract["states"][self.state])

    def moves(self) -> list[tuple[Json, list[str]]]:
        """Each move that may be made now, and by whom."""
        found = []
        for move in () if self.awaited else self.clause.get("moves", ()):
            cast = self.cast[move["role"]]
            found.append(
                (move, [cast[self.turns[move["role"]] % len(cast)]] if move.get("in_turn") else cast)
            )
        return found

    def enter(self, state: str, now: float) -> None:
        self.state, self.step, self.since, self.awaited, self.notice_since = (
            state,
            self.step + 1,
            now,
            None,
            None,
        )


class Due(Struct, frozen=True):
    """A delivery that a post gives rise to."""

    kind: str
    to: list[str]
    fields: Json = field(default_factory=dict)


def _fits(schema: Json | None, value: object) -> bool:
    return schema is None or (type(value) is int and value >= schema["minimum"])


def _outcome(question: Json, post: Post) -> Json:
    if post.control.get("decline"):
        return {"status": "declined"}
    if len(post.content) != 1 or "value" not in (part := post.content[0]):
        return {"status": "invalid"}
    fits = _fits(question.get("schema"), part["value"])
    return {"status": "answered", "value": part["value"]} if fits else {"status": "invalid"}


def _is_move(move: Json, post: Post) -> bool:
    ask, question = move.get("ask"), post.control.get("question")
    if ask and question:
        same = all(ask.get(key) == question.get(key) for key in ("kind", "reduce", "sealed", "include_self"))
        return same and ask.get("schema") in (None, question.get("schema"))
    values = [part["value"] for part in post.content if "value" in part]
    return not ask and not question and len(values) == 1 and _fits(move.get("schema"), values[0])


class Replay:
    """`take` raises `Invalid` for a post that honest members should not have signed."""

    def __init__(self, names: tuple[str, ...], skew: float) -> None:
        self._names, self._skew = list(names), skew
        self.operations: dict[str, Operation] = {}
        self.run: Run | None = None
        self._offers: dict[str, tuple[Post, set[str]]] = {}  # by proposer, with those who accept
        self._earliest = self._latest = 0.0

    def take(self, post: Post, earliest: float, latest: float) -> list[Due]:
        """Members signed the post, and first took it in, between these two true times."""
        self._earliest, self._latest = earliest, latest
        kind = post.control.get("kind")
        if kind and bool(post.content) != (kind in _SPOKEN):
            raise Invalid("its content does not suit its control")
        match kind:
            case None:
                others = [name for name in self._names if name != post.author]
                return [Due("message", others), *self._move(post)]
            case "request":
                question = post.control["question"]
                asked = [name for name in self._names if name != post.author or question.get("include_self")]
                self.operations[post.id] = Operation(post, question, asked)
                return [Due("request", asked), *self._move(post)]
            case "answer" | "commit" | "reveal" | "close":
                return self._operate(kind, post)
            case "propose" if self.run is None:
                self._offers[post.author] = post, {post.author}
                return self._notice("proposed")
            case "decide":
                return self._decide(post.author, post.control["contract"], post.control["decision"])
            case "timeout":
                return self._time_out(post.control)
            case "withdraw":
                return []
        raise Invalid(f"{kind!r} is not allowed here")

    def _operate(self, kind: str, post: Post) -> list[Due]:
        control, author = post.control, post.author
        operation = self.operations.get(control["operation"])
        if kind == "close":
            if not operation or operation.over or operation.question["kind"] == "gather":
                return []
            if (control["phase"] == "answers") != (operation.closed_at is None):
                return []
            self._not_before(
                operation.closed_at + REVEAL_SECONDS if operation.closed_at else operation.deadline
            )
            return self._advance(operation, closing=True)
        if not operation or operation.over or author not in operation.asked or author in operation.outcomes:
            raise Invalid("the operation is not waiting for it")
        if kind == "reveal":
            commitment = hash_of("commitment", (control["operation"], author, control["nonce"], post.content))
            if operation.closed_at is None or operation.sealed.get(author) != commitment.hex():
                raise Invalid("it reveals too soon, or not what was sealed")
        elif operation.closed_at is not None or author in operation.sealed:
            raise Invalid("the operation takes no more answers")
        elif not control.get("decline") and (kind == "commit") != operation.question.get("sealed", False):
            raise Invalid("it is not sealed as the request asks")
        if kind == "commit":
            operation.sealed[author] = control["hash"]
        else:
            operation.outcomes[author], operation.answers[author] = _outcome(operation.question, post), post
        return self._advance(operation, closing=False)

    def _advance(self, operation: Operation, *, closing: bool) -> list[Due]:
        if operation.closed_at is None:
            if not closing and set(operation.asked) - {*operation.outcomes, *operation.sealed}:
                return []
            operation.closed_at, closing = self._earliest, False
        if operation.sealed.keys() - operation.outcomes.keys() and not closing:
            return []
        operation.over = True
        if operation.question["kind"] == "gather":
            return []
        due = [Due("result", self._names, {"operation_id": operation.request.id, **operation.result()})]
        if (run := self.run) and run.awaited and run.awaited[0] == operation.request.id:
            run.enter(run.awaited[1], self._earliest)
            due += self._ended() or self._notice("moved")
        return due

    def _move(self, post: Post) -> list[Due]:
        if (run := self.run) is None:
            return []
        move = next((move for move, by in run.moves() if post.author in by and _is_move(move, post)), None)
        if move is None:
            raise Invalid(f"the contract does not allow it in state {run.state}")
        run.turns[move["role"]] += bool(move.get("in_turn"))
        if "ask" in move:
            run.enter(run.state, self._earliest)
            run.awaited = post.id, move["to"]
        elif move.get("in_turn") or move["to"] != run.state:
            run.enter(move["to"], self._earliest)
        return self._ended()

    def _decide(self, author: str, id: str, decision: str) -> list[Due]:
        if decision == "end":
            if not (run := self.run) or run.id != id:
                return []
            run.enders.add(author)
            run.notice_since = run.notice_since or self._earliest
            return self._ended(anyway=len(run.enders) >= max(2, len(self._names) - 1)) or self._notice(
                "ending"
            )
        for offer, accepted in list(self._offers.values()):
            if offer.id == id and decision == "reject":
                del self._offers[offer.author]
                return self._notice("rejected")
            if offer.id == id:
                accepted.add(author)
            if len(accepted) == len(self._names):
                contract, self._offers = offer.control["contract"], {}
                self.run = Run(id, contract, offer.control["cast"], contract["start"], self._earliest)
                return self._notice("in_force")
        return []

    def _time_out(self, control: Json) -> list[Due]:
        if not (run := self.run) or (run.id, run.step) != (control["contract"], control["step"]):
            return []
        clause, notice_since = run.clause, run.notice_since
        if control["of"] == "notice":
            if notice_since is None:
                return []
            self._not_before(notice_since + run.contract["notice_seconds"])
            return self._ended(anyway=True)
        if run.awaited or "on_timeout" not in clause:
            return []
        self._not_before(run.since + clause["timeout_seconds"])
        run.turns.update({move["role"] for move in clause.get("moves", ()) if move.get("in_turn")})
        run.enter(clause["on_timeout"], self._earliest)
        run.notice_since = notice_since
        return self._ended() or self._notice("moved")

    def _not_before(self, due: float) -> None:
        if self._latest + 2 * self._skew < due:  # a clock may have been slow at the start, and be fast now
            raise Invalid(f"it came {due - self._latest:.1f} s early")

    def _ended(self, *, anyway: bool = False) -> list[Due]:
        if not (self.run and (anyway or self.run.clause.get("final"))):
            return []
        self.run = None
        return self._notice("ended")

    def _notice(self, event: str) -> list[Due]:
        return [Due("contract", self._names, {"event": event})]
