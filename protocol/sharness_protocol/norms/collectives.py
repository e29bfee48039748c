"""Collective operations: what may be asked, and how certified answers become one result."""

import math
from collections import Counter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from ..communication.content import Part, as_text
from ..core import limits
from ..core.encoding import digest, encode
from .equality import earliest, spelling, spellings
from .schemas import FIRST, TOO_COSTLY, Rules, Schema, misfit, rules_for, schema_problem

OperationKind = Literal["gather", "all_gather", "all_reduce"]
Reduce = Literal["majority", "sum", "min", "max", "intersection"]
Outcome = dict[str, Any]
"""`{"status": "answered", "value": …}`, or `declined`, `invalid` or `no_answer` with a `reason`."""


class Question(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The `operation` param of `send`."""

    kind: OperationKind
    deadline_seconds: Annotated[float, Meta(gt=0, le=limits.OPERATION_SECONDS)]
    schema: Schema | None = None
    reduce: Reduce | None = None
    sealed: bool = False
    """No member sees an answer before giving its own."""
    include_self: bool = False
    """The requester is asked too."""
    schema_rules: Rules = FIRST
    """Set by the requester's endpoint, with `settled`."""

    def settled(self, *, at_least: Rules = FIRST) -> "Question":
        """The question as it is posted. `at_least` gives the rules of a contract in force."""
        if self.schema is None:
            return msgspec.structs.replace(self, schema_rules=FIRST)
        rules = max(at_least, rules_for([self.schema]))
        return msgspec.structs.replace(self, schema_rules=rules)

    def problem(self) -> str | None:
        if (self.kind == "all_reduce") != (self.reduce is not None):
            return "all_reduce, and nothing else, takes reduce: majority, sum, min, max or intersection"
        if self.kind == "gather" and (self.sealed or self.include_self):
            return "sealed and include_self are for all_gather and all_reduce: a gather is already private"
        problem = None if self.schema is None else schema_problem(self.schema, self.schema_rules)
        return problem and f"the schema cannot be used: {problem}"

    def misfit(self, content: list[Part]) -> str | None:
        """Why `content` is not an answer to this."""
        if len(content) != 1 or content[0]["type"] != "data":
            return 'an answer is exactly one part, {"type": "data", "value": …}'
        value = content[0]["value"]
        if len(msgspec.json.encode(value)) > limits.ANSWER_BYTES:
            return f"an answer is at most {limits.ANSWER_BYTES} bytes"
        if self.reduce in ("sum", "min", "max") and type(value) not in (int, float):
            return f"$: {self.reduce} takes a number"
        if self.reduce == "intersection" and not isinstance(value, list):
            return "$: intersection takes a list"
        if self.schema is None:
            return None
        # Only its requester has a gather's result.
        return misfit(self.schema, value, self.schema_rules, agreed=self.kind != "gather")

    def is_undecided(self, content: list[Part]) -> bool:
        """Whether checking was given up here, though the first release would go on and might accept it."""
        return self.schema_rules == FIRST and self.misfit(content) == TOO_COSTLY

    def outcome(self, content: list[Part], declined: bool = False) -> Outcome:
        if declined:
            return {"status": "declined", "reason": as_text(content)[: limits.ANSWER_BYTES // 4]}
        if self.misfit(content):
            # The validator's wording varies with its version, and every member must hold the same result.
            return {"status": "invalid", "reason": "the answer does not fit the request"}
        return {"status": "answered", "value": content[0]["value"]}

    def result(self, outcomes: dict[str, Outcome]) -> dict[str, Any]:
        """The fields of a `result` delivery."""
        fields: dict[str, Any] = {"outcomes": {f"agent:{name}": outcomes[name] for name in sorted(outcomes)}}
        if self.reduce is not None:
            values = [outcome["value"] for outcome in fields["outcomes"].values() if "value" in outcome]
            fields["value"] = _reduce(self.reduce, values) if values else None
        return fields


class Operation(Struct):
    """An operation that has no result yet."""

    id: str
    requester: str
    asked: list[str]
    question: Question
    deadline_at: int
    """The request's, or later if a contract promises more time than was left. No part of the result."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    commitments: dict[str, str] = field(default_factory=dict)
    revealing_since: float | None = None
    """When, by the local clock, a sealed operation stopped taking answers. No part of the result."""
    thread: str | None = None

    def awaits(self, name: str) -> bool:
        answered = name in self.outcomes or name in self.commitments
        return name in self.asked and not answered and self.revealing_since is None

    @property
    def unrevealed(self) -> list[str]:
        return [name for name in self.commitments if name not in self.outcomes]

    @property
    def closes_at(self) -> float:
        if self.revealing_since is None:
            return self.deadline_at / 1000
        # Whoever withholds a reveal could as well have kept everyone waiting until the deadline.
        return max(self.revealing_since, self.deadline_at / 1000) + limits.REVEAL_SECONDS

    def final_outcomes(self) -> dict[str, Outcome]:
        silent: dict[str, Outcome] = {name: {"status": "no_answer"} for name in self.asked}
        hidden = {name: {"status": "no_answer", "reason": "not revealed"} for name in self.unrevealed}
        return silent | hidden | self.outcomes


def commitment(operation: str, author: str, nonce: str, content: list[Part]) -> str:
    """Binds the author too, so that nobody can copy another's sealed answer."""
    return digest("commitment", encode((operation, author, nonce, content))).hex()


def _reduce(how: Reduce, values: list[Any]) -> object:
    """`values` are in the order of their authors' names, which settles whatever is left to settle."""
    if how == "majority":
        spelled = [spelling(value) for value in values]
        votes = Counter(spelled)
        most = max(votes.values())
        return values[spelled.index(earliest(one for one in votes if votes[one] == most))]
    if how == "intersection":
        items = dict(zip(spellings(values[0]), values[0], strict=True))
        common = set(items).intersection(*map(spellings, values[1:]))
        return [item for spelled_item, item in items.items() if spelled_item in common]
    if how == "sum":
        if all(type(value) is int for value in values) and -(2**63) <= sum(values) < 2**64:
            return sum(values)
        try:
            return math.fsum(values)
        except OverflowError:
            return None
    return min(values) if how == "min" else max(values)
