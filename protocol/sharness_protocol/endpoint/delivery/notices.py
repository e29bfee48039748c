"""What the agent is told: each kind of delivery, with the peers' words in it that the gates must see."""

import re
from collections.abc import Iterator, Sequence

from ...communication.content import Part, data_part, text_part, timestamp
from ...firewall.policy import Subject
from ...firewall.words import words_in_state
from ...identity.addresses import format_address
from ...norms.collectives import Outcome, Question
from ...norms.ledger import Concluded, Notice, Opened, Said
from ..conversation.outputs import Committed
from ..conversation.seat import Seat
from ..gatekeeper import subject_of
from ..store.rows import Fields, Gather, Receipt

Delivery = tuple[Fields, list[Subject]]

_NAME_IN_NOTICE = re.compile(r"(?:[Tt]he contract|reached) ([a-z0-9_-]+)")


def of_post(seat: Seat, committed: Committed) -> Iterator[Delivery]:
    id, said, me, members = committed.post.id, committed.post.post, seat.me, seat.members

    def make(kind: str, sender: str | None, content: list[Part]) -> Fields:
        return _fields(kind, id, seat.address, members.names, sender, content, said.sent_at)

    for happening in committed.happenings:
        subjects = [] if said.author == me else [subject_of(said, members)]
        quoted = [] if committed.contract is None else words_in_state(committed.contract)
        thread = said.thread
        match happening:
            case Said() if said.author != me:
                fields = make("message", said.author, said.content)
            case Opened(operation) if me in operation.asked:
                question = operation.question
                fields = make("request", said.author, said.content)
                fields |= {"operation_id": id, "operation": question.kind, "schema": question.schema}
                fields |= {"reduce": question.reduce, "sealed": question.sealed}
                fields["deadline_at"] = timestamp(operation.deadline_at)
            case Concluded(operation) if operation.question.kind != "gather":
                outcomes, thread = operation.final_outcomes(), operation.thread
                fields = make("result", None, []) | _result(operation.id, operation.question, outcomes)
                if operation.question.sealed:
                    fields["unrevealed"] = [f"agent:{name}" for name in sorted(operation.unrevealed)]
                # Whoever may not reach the agent may not by asking, either.
                spoken = [*_words(outcomes), (operation.requester, [], None)]
                subjects = [
                    Subject(name, members.cards[name].principal, members.names, parts, words)
                    for name, parts, words in spoken
                    if name != me
                ]
            case Notice(event, contract_id, text, thread):
                fields = make("contract", None, [text_part(text)])
                fields |= {"event": event, "contract_id": contract_id}
                subjects = subjects if event in ("proposed", "rejected", "ending") else []
                quoted += _NAME_IN_NOTICE.findall(text)
            case _:
                continue
        if thread is not None:
            fields["thread"] = thread
            quoted += [] if fields["sender"] else [thread]
        if fields["sender"] and said.place and said.place.reply_to:
            fields["reply_to"] = said.place.reply_to
        if committed.contract is not None:
            fields["contract"] = committed.contract
        if quoted:  # a contract's terms are repeated long after its proposal, and in no one's name
            subjects.append(Subject("", "", members.names, [data_part(quoted)]))
        if committed.seen == "perhaps":
            fields["recovered"] = True
        yield fields, subjects


def of_gather(gather: Gather, me: str, at: int) -> Delivery:
    id, names = gather.receipt.post_id, gather.names
    silent: dict[str, Outcome] = {name: {"status": "no_answer"} for name in names if name != me}
    fields = _fields("result", id, format_address(names, me), names, None, [], at)
    subjects = [
        Subject(name, gather.principals[name], tuple(sorted((name, me))), parts, words)
        for name, parts, words in _words(gather.outcomes)
    ]
    fields |= {} if gather.thread is None else {"thread": gather.thread}
    return fields | _result(id, gather.question, silent | gather.outcomes), subjects


def of_failure(
    receipt: Receipt, names: Sequence[str], reason: str, message: str, at: int, details: Fields
) -> Delivery:
    content = [text_part(f"Your pending post {receipt.post_id} failed: {message}.")]
    fields = _fields("failure", receipt.post_id, receipt.address, names, None, content, at)
    about = {"operation_id": receipt.operation_id} if receipt.operation_id else {}
    return {**fields, "reason": reason, **about, **details}, []


def _fields(
    kind: str, id: str, address: str, names: Sequence[str], sender: str | None, content: list[Part], at: int
) -> Fields:
    return {
        "kind": kind,
        "post_id": id,
        "address": address,
        "sender": sender and f"agent:{sender}",
        "members": [f"agent:{name}" for name in names],
        "content": content,
        "sent_at": timestamp(at),
    }


def _result(id: str, question: Question, outcomes: dict[str, Outcome]) -> Fields:
    result = question.result(outcomes)
    answered = sum(outcome["status"] == "answered" for outcome in outcomes.values())
    text = f"The {question.kind} {id} is over: {answered} of {len(outcomes)} answered. The values are theirs."
    return {"content": [text_part(text), data_part(result)], "operation_id": id, **result}


def _words(outcomes: dict[str, Outcome]) -> Iterator[tuple[str, list[Part], list[Part] | None]]:
    """What each member itself said, as a Subject's content and words."""
    for name, outcome in outcomes.items():
        if outcome["status"] == "declined":
            reason = outcome["reason"]  # its parts, one to a line: they are read apart and joined too
            readings = [reason, reason.replace("\n", ""), *reason.split("\n")]
            yield name, [text_part(reason)], [data_part(readings)]
        elif "value" in outcome:
            yield name, [data_part(outcome["value"])], None
