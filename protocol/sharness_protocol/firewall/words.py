"""What an author chose to say in a post's control, apart from the ids, hashes and times around it."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ..communication.content import Part, data_part, text_part
from ..communication.records import Post
from ..core import limits

_WORDLESS = ("withdraw", "answer", "commit", "reveal", "close", "decide", "timeout")


class _Question(Struct):
    schema: Any = None


class _Move(Struct):
    name: str
    schema: Any = None
    ask: _Question | None = None


class _State(Struct):
    moves: Annotated[tuple[_Move, ...], Meta(max_length=limits.CONTRACT_MOVES)] = ()


class _Contract(Struct):
    name: str
    roles: dict[str, Any]
    states: Annotated[dict[str, _State], Meta(max_length=limits.CONTRACT_STATES)]


def words_of(post: Post) -> list[Part] | None:
    """A post's content, its thread's label and the words in its control. None if it has only content."""
    label = [] if post.thread is None else [text_part(post.thread)]
    if not post.has_control:
        return [*post.content, *label] if label else None
    return [*post.content, *label, data_part(_in_control(post.control or {}))]


def _in_control(control: dict[str, Any]) -> object:
    """Whatever is not recognized counts as words."""
    try:
        match control:
            case {"kind": kind} if kind in _WORDLESS:
                return None
            case {"kind": "request", "question": question}:
                return msgspec.convert(question, _Question).schema
            case {"kind": "propose", "contract": terms}:
                contract = msgspec.convert(terms, _Contract)
                moves = [move for state in contract.states.values() for move in state.moves]
                said = [[move.name, move.schema, move.ask and move.ask.schema] for move in moves]
                return [contract.name, *contract.roles, *contract.states, *said]
    except msgspec.ValidationError:
        pass
    return control


def words_in_state(described: dict[str, Any]) -> list[object]:
    """The proposer's words in what agents are told of the contract in force."""
    said = [
        [move["move"], move.get("schema"), move.get("ask", {}).get("schema")] for move in described["allowed"]
    ]
    return [described["name"], described["state"], *said]
