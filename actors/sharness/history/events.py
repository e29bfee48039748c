"""What a post means to the endpoints, in words for its owner: a question, an answer, a contract's step."""

from typing import Any

import msgspec

from sharness_protocol.communication.content import timestamp
from sharness_protocol.communication.records import Post
from sharness_protocol.norms import controls as c

_DECISIONS = {"accept": "accepts the", "reject": "rejects the", "end": "moves to end the"}


def event_of(post: Post) -> dict[str, Any] | None:
    """None for an ordinary post. `text` goes on from the author's name, and quotes nobody's free text."""
    try:
        control = c.read_control(post)
    except msgspec.ValidationError:
        return _event("unknown", "posts something that this release of sharness cannot read")
    match control:
        case c.Request(question, deadline_at):
            how = ", ".join(filter(None, [question.kind, question.reduce, "sealed" * question.sealed]))
            terms = msgspec.to_builtins(question)
            return _event("request", f"asks ({how})", question=terms, deadline_at=timestamp(deadline_at))
        case c.Answer(id, True):
            return _event("decline", "declines to answer", operation_id=id)
        case c.Answer(id):
            return _event("answer", "answers", operation_id=id)
        case c.Commit(id):
            return _event("sealed_answer", "gives a sealed answer", operation_id=id)
        case c.Reveal(id):
            return _event("answer", "reveals its sealed answer", operation_id=id)
        case c.Close(id, phase):
            return _event("close", f"notes that the time for {phase} is up", operation_id=id)
        case c.Propose(contract):
            return _event("propose", f"proposes the contract {contract.name}")
        case c.Decide(id, decision):
            return _event(decision, f"{_DECISIONS[decision]} contract", contract_id=id)
        case c.Timeout(id, _, of):
            return _event("timeout", f"notes that the contract's {of} has timed out", contract_id=id)
    return None


def _event(kind: str, text: str, **details: object) -> dict[str, Any]:
    return {"kind": kind, "text": text, **details}
