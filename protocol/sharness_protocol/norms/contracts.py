"""A contract is a small state machine over a conversation's posts. A Run is one of them in force."""

import math
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from ..communication.content import Part, json_size
from ..core import limits
from ..core.encoding import digest
from ..core.failures import Failure
from .collectives import Question, Reduce
from .schemas import FIRST, TOO_COSTLY, Rules, Schema, first_problem, misfits, rules_for

Word = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_-]{0,39}\Z")]
"""Names reach agents in the endpoint's own notices, so they cannot hold a sentence."""
Seconds = Annotated[float, Meta(gt=0, le=limits.OPERATION_SECONDS)]
Cast = dict[str, list[str]]


class Clause(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    pass


class Asking(Clause, frozen=True):
    """The group operation that a move must start. The contract moves on when it has its result."""

    kind: Literal["all_gather", "all_reduce"]
    reduce: Reduce | None = None
    sealed: bool = False
    schema: Schema | None = None
    """Of the answers. If it is absent, the requester chooses."""
    min_seconds: Annotated[float, Meta(ge=0, le=limits.OPERATION_SECONDS)] = 0
    max_seconds: Seconds = 86400

    def fits(self, question: Question) -> bool:
        same = (self.kind, self.reduce, self.sealed) == (question.kind, question.reduce, question.sealed)
        timely = self.min_seconds <= question.deadline_seconds <= self.max_seconds
        return same and timely and not question.include_self and self.schema in (None, question.schema)


class Move(Clause, frozen=True):
    name: Word
    role: Word
    to: Word
    schema: Schema | None = None
    """With one, the post has exactly one data part, which fits it. Text may stand beside it."""
    in_turn: bool = False
    """The role's agents make this move one after another, in the order of the cast."""
    ask: Asking | None = None

    def misfit(self, content: list[Part], question: Question | None, rules: Rules = FIRST) -> str | None:
        """Why a post does not have this move's form. Its data is checked by `Run.match`."""
        if (self.ask is None) != (question is None) or (
            self.ask and question and not self.ask.fits(question)
        ):
            return (
                "it does not start the operation that the move asks for" if self.ask else "it is an operation"
            )
        if self.ask and self.ask.schema and question and question.schema_rules < rules:
            return "its schema is not judged by the contract's rules"
        if self.schema is not None and sum(part["type"] == "data" for part in content) != 1:
            return "it needs exactly one data part"
        return None


class State(Clause, frozen=True):
    moves: Annotated[tuple[Move, ...], Meta(max_length=limits.CONTRACT_MOVES)] = ()
    """A post makes the first move that it fits."""
    timeout_seconds: Seconds | None = None
    on_timeout: Word | None = None
    final: bool = False


class Contract(Clause, frozen=True):
    version: Literal[1]
    name: Word
    start: Word
    roles: Annotated[dict[Word, Literal["one", "many"]], Meta(min_length=1, max_length=limits.MEMBERS)]
    states: Annotated[dict[Word, State], Meta(min_length=1, max_length=limits.CONTRACT_STATES)]
    notice_seconds: Seconds = 300
    """A motion to end the contract carries by itself if nobody then moves for this long."""
    schema_rules: Rules = FIRST
    """Set by the proposer's endpoint, with `settled`. No part of the terms, or of their hash."""

    def hash(self) -> str:
        terms = msgspec.structs.replace(self, schema_rules=FIRST)
        return digest("contract", msgspec.json.encode(terms, order="sorted")).hex()

    def settled(self) -> "Contract":
        """The contract as it is proposed."""
        rules = rules_for([schema for _, schema in self._schemas()])
        return msgspec.structs.replace(self, schema_rules=rules)

    def _schemas(self) -> list[tuple[str, Schema]]:
        return [
            (f"states.{name}: move {move.name}", schema)
            for name, state in self.states.items()
            for move in state.moves
            for schema in (move.schema, move.ask.schema if move.ask else None)
            if schema is not None
        ]

    def problem(self) -> str | None:
        """Why this cannot run at all. Whether it runs well is for `sharness contract check` to say."""
        try:
            if json_size(to_json(self)) > limits.CONTRACT_BYTES:
                return f"it is larger than {limits.CONTRACT_BYTES} bytes"
        except Failure as failure:
            return failure.message
        if self.start not in self.states or self.states[self.start].final:
            return f"start: {self.start} must be a state, and not a final one"
        for name, state in self.states.items():
            if problem := self._state_problem(state):
                return f"states.{name}: {problem}"
        schemas = self._schemas()
        found = first_problem([schema for _, schema in schemas], self.schema_rules)
        return found and f"{schemas[found[0]][0]}: {found[1]}"

    def _state_problem(self, state: State) -> str | None:
        if (state.timeout_seconds is None) != (state.on_timeout is None):
            return "timeout_seconds and on_timeout go together"
        if state.final and (state.moves or state.on_timeout):
            return "a final state has no moves and no timeout"
        for target in (state.on_timeout, *(move.to for move in state.moves)):
            if target is not None and target not in self.states:
                return f"there is no state {target}"
        for move in state.moves:
            if move.role not in self.roles:
                return f"move {move.name}: there is no role {move.role}"
            if ask := move.ask:
                if ask.min_seconds > ask.max_seconds:
                    return f"move {move.name}: min_seconds is above max_seconds"
                if problem := Question(ask.kind, ask.max_seconds, None, ask.reduce).problem():
                    return f"move {move.name}: {problem}"
        return None

    def cast_problem(self, cast: Cast, members: tuple[str, ...]) -> str | None:
        if cast.keys() != self.roles.keys():
            return f"the cast must name exactly the roles {', '.join(self.roles)}"
        for role, names in cast.items():
            if not names or len(set(names)) < len(names) or not set(names) <= set(members):
                return f"the role {role} needs distinct members of this conversation"
            if self.roles[role] == "one" and len(names) > 1:
                return f"the role {role} takes one agent"
        return None


def to_json(value: object) -> Any:
    """`value` as the plain objects and lists that a post can hold."""
    return msgspec.json.decode(msgspec.json.encode(value))


class Run(Struct):
    id: str
    contract: Contract
    cast: Cast
    state: str
    step: int = 0
    """Counts changes of state or turn. A move that changes neither cannot put off a timeout."""
    turns: dict[str, int] = field(default_factory=dict)
    awaited: tuple[str, str] | None = None
    """The id of the operation that a move started, and the state after it."""
    enders: list[str] = field(default_factory=list)
    step_since: float = 0
    """By the local clock, like `notice_since`. They decide when to sign a timeout, never what it does."""
    notice_since: float | None = None

    @property
    def current(self) -> State:
        return self.contract.states[self.state]

    def movers(self, move: Move) -> list[str]:
        names = self.cast[move.role]
        return [names[self.turns.get(move.role, 0) % len(names)]] if move.in_turn else names

    def match(self, author: str, content: list[Part], question: Question | None) -> Move | str:
        """The move that a post makes, or why it makes none."""
        rules = self.contract.schema_rules
        moves = [move for move in (() if self.awaited else self.current.moves) if author in self.movers(move)]
        forms = [(move, move.misfit(content, question, rules)) for move in moves]
        schemas = [move.schema for move, problem in forms if move.schema is not None and not problem]
        data = [part["value"] for part in content if part["type"] == "data"]
        faults = iter(misfits(schemas, data[0], rules) if schemas else ())
        problems = []
        for move, problem in forms:
            if not problem and move.schema is not None:
                problem = next(faults, None)
            if not problem:
                return move
            problems.append(f"not {move.name}, since {problem}")
            if problem == TOO_COSTLY:  # it might fit, so no later move may be taken in its place
                break
        return "; ".join(problems) or f"it is not agent:{author}'s turn"

    def make(self, move: Move, post_id: str, now: float) -> None:
        if move.in_turn:
            self.turns[move.role] = self.turns.get(move.role, 0) + 1
        if move.ask:
            self.awaited = post_id, move.to
            self._step(now)
        elif move.in_turn or move.to != self.state:
            self.enter(move.to, now)

    def time_out(self, now: float) -> None:
        assert self.current.on_timeout is not None
        for role in {move.role for move in self.current.moves if move.in_turn}:
            self.turns[role] = self.turns.get(role, 0) + 1
        notice = self.notice_since  # timeouts that go round in a circle are still silence
        self.enter(self.current.on_timeout, now)
        self.notice_since = notice

    def enter(self, state: str, now: float) -> None:
        self.state, self.awaited = state, None
        self._step(now)

    def _step(self, now: float) -> None:
        self.step, self.step_since, self.notice_since = self.step + 1, now, None

    @property
    def times_out_at(self) -> float | None:
        seconds = self.current.timeout_seconds
        return None if seconds is None or self.awaited else self.step_since + seconds

    @property
    def lapses_at(self) -> float | None:
        """Never while an operation is open: nobody may move then, so nobody is being silent."""
        if self.notice_since is None:
            return None
        return math.inf if self.awaited else self.notice_since + self.contract.notice_seconds

    def describe(self) -> dict[str, Any]:
        """What agents are told: the state, whose turn it is, and what is allowed."""
        moves = () if self.awaited else self.current.moves
        allowed = [
            {"move": move.name, "by": [f"agent:{name}" for name in self.movers(move)]}
            | ({} if move.schema is None else {"schema": move.schema})
            | ({"ask": to_json(move.ask)} if move.ask else {})
            for move in moves
        ]
        return {
            "contract_id": self.id,
            "name": self.contract.name,
            "state": self.state,
            "turn": sorted({f"agent:{name}" for move in moves for name in self.movers(move)}),
            "allowed": allowed,
        }

    def summary(self) -> str:
        if self.awaited:
            return f"only answers to operation {self.awaited[0]} are allowed"
        moves = [f"{move.name} by agent:{', agent:'.join(self.movers(move))}" for move in self.current.moves]
        return f"allowed now: {'; '.join(moves) or 'nothing'}"
