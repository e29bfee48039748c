"""From what the agent or its owner asked for to the post that says it."""

import math
import re
import unicodedata
from typing import Any

import msgspec
from msgspec import Struct

from ...communication.content import UNPRINTABLE, Part, data_part, files_in, parse_content, text_part
from ...communication.records import OpenPost, Place, Post, open_post
from ...core import limits
from ...core.encoding import Malformed, digest, encode
from ...core.failures import Failure
from ...core.io import Io
from ...firewall.credentials import parse_agent
from ...firewall.words import words_in_state
from ...identity.addresses import format_address, parse_address
from ...norms import controls as c
from ...norms.collectives import Question, commitment
from ...norms.contracts import to_json
from ...norms.schemas import FIRST
from ..api import DecideContract, ProposeContract, SendPost
from ..conversation.log import Conversation
from ..gatekeeper import Gatekeeper
from ..store.rows import Secret

Asked = SendPost | ProposeContract | DecideContract


class Draft(Struct, frozen=True):
    """A request that has passed every check that needs no state."""

    asked: Asked
    names: tuple[str, ...]
    address: str
    content: list[Part]
    at: float
    """When it was asked, by this machine's clock. Expiry and deadlines count from here."""
    key: str | None = None
    question: Question | None = None
    place: Place | None = None
    all_upgraded: bool = False
    """Whether the Registry has said that no member runs the first release."""

    @property
    def needs_preparing(self) -> bool:
        question = self.question
        outvoting = question and question.kind != "gather" and len(self.names) > 3
        return bool(
            self.place
            or files_in(self.content)
            or (outvoting and question and question.settled().schema_rules != FIRST)
        )

    def fingerprint(self) -> bytes:
        asked = self.asked
        meaning = (asked.answers, asked.decline) if isinstance(asked, SendPost) else None
        return _fingerprint(
            self.address, self.content, self.question, meaning, *filter(None, [_place(asked)])
        )

    def disclosed(self) -> list[Part]:
        """All that would leave, for the disclose gate."""
        label = [text_part(self.place.thread)] if self.place and self.place.thread else []
        if isinstance(self.asked, ProposeContract):
            return [data_part(to_json(self.asked.contract)), *label]
        return [*self.content, *([data_part(self.question.schema)] if self.question else []), *label]


def _fingerprint(*asked: object) -> bytes:
    return digest("send", encode(asked))


def fingerprint_of(post: OpenPost, address: str) -> bytes:
    """Of the send that made `post`. Empty, which matches any, if it does not show all that was asked."""
    return (
        b""
        if post.post.has_control or post.post.place
        else _fingerprint(address, post.post.content, None, (None, False))
    )


def _invalid(message: str) -> Failure:
    return Failure("invalid_content", message)


def _check_seconds(name: str, value: float | None, most: float) -> None:
    if value is not None and not (math.isfinite(value) and 0 <= value <= most):
        raise _invalid(f"{name} must be from 0 to {most} seconds")


def parse_thread(typed: str | None) -> str | None:
    """Case, spacing and invisible characters do not tell threads apart."""
    visible = "".join(each for each in typed or "" if unicodedata.category(each) != "Cf")
    label = unicodedata.normalize("NFC", " ".join(visible.split()).casefold())
    if len(label) > limits.THREAD_LENGTH or UNPRINTABLE.search(label):
        raise _invalid(f"a thread's label is at most {limits.THREAD_LENGTH} printable characters")
    return label or None


def _post_id(name: str, typed: str | None) -> str | None:
    if (id := (typed or "").strip().lower()) and not re.fullmatch("[0-9a-f]{40}", id):
        raise _invalid(f"{name} takes a post_id, which is 40 hexadecimal digits, and not a delivery_id")
    return id or None


def _place(asked: Asked) -> Place | None:
    place = Place(None if isinstance(asked, DecideContract) else parse_thread(asked.thread))
    if isinstance(asked, SendPost) and (asked.reply_to or asked.if_last):
        place = Place(place.thread, _post_id("reply_to", asked.reply_to), _post_id("if_last", asked.if_last))
    return None if place == Place() else place


def make_draft(asked: Asked, me: str, at: float) -> Draft:
    names = parse_address(asked.to, me)
    address = format_address(names, me)
    _check_seconds("timeout", asked.timeout, limits.SEND_TIMEOUT)
    if not isinstance(asked, SendPost):
        return Draft(asked, names, address, [], at, place=_place(asked))
    content, place = parse_content(asked.content), _place(asked)
    if place and asked.answers is not None:  # an answer belongs where its request does
        if place.if_last:
            raise _invalid("an answer cannot have if_last: every member is asked")
        place = None
    _check_seconds("expires_in", asked.expires_in, limits.EXPIRES_IN)
    if asked.key is not None and not (
        0 < len(asked.key) <= limits.SEND_KEY_LENGTH and _is_unicode(asked.key)
    ):
        raise _invalid(f"a key is 1 to {limits.SEND_KEY_LENGTH} characters")
    if asked.decline and asked.answers is None:
        raise _invalid("decline needs answers: the id of the operation that is declined")
    if asked.operation is None:
        return Draft(asked, names, address, content, at, asked.key, place=place)
    if asked.answers is not None:
        raise _invalid("a post cannot both start an operation and answer one")
    try:
        question = msgspec.convert(asked.operation, Question)
    except msgspec.ValidationError as error:
        raise _invalid(f"operation is malformed: {error}") from None
    if problem := question.settled().problem():
        raise _invalid(problem)
    if question.kind == "gather" and place and (place.reply_to or place.if_last):
        raise _invalid("a gather goes to several conversations, so it cannot have reply_to or if_last")
    return Draft(asked, names, address, content, at, asked.key, question, place)


def _is_unicode(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def _settled(question: Question, draft: Draft, conversation: Conversation) -> Question:
    """Among four or more, a quorum could pass a request that a member of the first release would ignore."""
    run = conversation.duties.ledger.run_in(draft.place.thread if draft.place else None)
    rules = run.contract.schema_rules if run else FIRST  # such a member has accepted no later ones
    if conversation.seat.members.f and rules == FIRST and not draft.all_upgraded:
        question = msgspec.structs.replace(question, schema_rules=FIRST)
        if problem := question.problem():
            raise _invalid(f"{problem}, until every member of this group has upgraded sharness: use gather")
        return question
    return question.settled(at_least=rules)


def compose(io: Io, draft: Draft, salt: bytes, conversation: Conversation) -> tuple[OpenPost, Secret | None]:
    """The post for `draft`, and what must be kept to reveal it if it is a sealed answer."""
    asked, now = draft.asked, int(1000 * (draft.at + (io.now - io.local_now)))
    content, secret = draft.content, None
    control: c.Control | None = None
    limit: list[int] = []
    if isinstance(asked, ProposeContract):
        cast = {role.strip().lower(): list(map(parse_agent, names)) for role, names in asked.cast.items()}
        control = c.Propose(asked.contract.settled(), cast)
    elif isinstance(asked, DecideContract):
        control = _decision(asked, conversation)
    else:
        if asked.expires_in is not None:
            limit.append(now + round(1000 * asked.expires_in))
        if draft.question:
            question = _settled(draft.question, draft, conversation)
            control = c.Request(question, now + round(1000 * question.deadline_seconds))
            limit.append(control.deadline_at)
        elif asked.answers is not None:
            control, secret, deadline_at = _answer(
                io, asked.answers.strip().lower(), asked.decline, content, conversation
            )
            content = [] if secret else content
            limit.append(deadline_at)
    encoded = None if control is None else to_json(control)
    return OpenPost.of(
        Post(
            conversation.seat.me,
            salt,
            content,
            now,
            min(limit, default=None),
            encoded,
            None if draft.place == Place() else draft.place,
        )
    ), secret


def admit(post: OpenPost, conversation: Conversation, gates: Gatekeeper) -> None:
    """Raise the `Failure` for a post that this conversation's outbox or norms would not take."""
    conversation.outbox.check_room(post)
    if conversation.seat.changed:
        _check_quorum(conversation)
    if post.post.control is not None:
        try:
            open_post(post.raw)  # exactly the check that peers will make
        except Malformed as error:
            raise _invalid(f"the operation or contract cannot be posted: {error}") from None
    ledger = conversation.duties.ledger
    run = ledger.run_in(post.post.thread)
    if post.post.control is None and run is None:
        return
    gates.pace.count(limits.STEPS_PER_GOVERNED_POST)
    if not (objection := ledger.objection(post, None)):
        return
    if objection.reason == "contract" and run:
        rule = f"contract: {run.contract.name}"
        gates.log("contract", "blocked", rule, None, conversation.seat.address, None)
        if withheld := gates.text_refusal([data_part(words_in_state(run.describe()))]):
            why = f"your owner's policy withholds its terms ({withheld})"
            raise Failure("blocked", f"the contract here does not allow it, and {why}")
        raise Failure("blocked", objection.message, contract=run.describe())
    raise Failure(
        "invalid_content" if objection.reason == "invalid_control" else objection.reason, objection.message
    )


def _check_quorum(conversation: Conversation) -> None:
    seat = conversation.seat
    if conversation.is_over:
        gone = ", ".join(f"agent:{name}" for name in seat.peers if name not in seat.in_good_standing)
        raise Failure("revoked", f"the hub's operator has revoked {gone}, so nothing can be certified here")
    if not seat.has_quorum(seat.reachable, conversation.head.records):
        name = next(name for name in seat.in_good_standing if name not in seat.cards)
        raise Failure(
            "untrusted_key",
            f"the hub's operator has replaced the key of agent:{name}: your owner must check the new one, "
            f"and run `sharness trust {name}`",
        )


def _answer(
    io: Io, id: str, decline: bool, content: list[Part], conversation: Conversation
) -> tuple[c.Control, Secret | None, int]:
    seat = conversation.seat
    operation = conversation.duties.ledger.operations.get(id)
    if operation is None or operation.deadline_at <= io.now_ms:
        why = "it is over, or its request came from another address"
        raise Failure("operation_closed", f"no operation {id[:60]!a} is open at {seat.address}: {why}")
    pending: Any = (post.post.control or {} for post in conversation.outbox)
    if any(control.get("operation") == id and control["kind"] != "close" for control in pending):
        raise Failure("operation_closed", f"your answer to operation {id} is already on its way")
    if decline:
        return c.Answer(id, decline=True), None, operation.deadline_at
    if problem := operation.question.misfit(content):
        raise _invalid(f"the answer does not fit, so correct it and send it again: {problem}")
    if not operation.question.sealed:
        return c.Answer(id), None, operation.deadline_at
    secret = Secret(io.random(32).hex(), content)
    return c.Commit(id, commitment(id, seat.me, secret.nonce, content)), secret, operation.deadline_at


def _decision(asked: DecideContract, conversation: Conversation) -> c.Decide:
    every, thread = conversation.duties.ledger.all_contracts(), parse_thread(asked.thread)
    where = [one for label, one in every.items() if thread in (None, label)]
    if asked.decision == "end":
        known = [one.run.id for one in where if one.run]
    else:
        known = [offer.id for one in where for offer in one.proposed.values()]
    id = (asked.contract_id or "").strip().lower()
    if not id and len(known) == 1 and asked.decision != "accept":
        id = known[0]
    if id not in known:
        choices = f"name one of {', '.join(known)}" if known else "there is none"
        raise Failure(
            "unknown_contract",
            f"no such contract to {asked.decision} at {conversation.seat.address}: {choices}",
        )
    return c.Decide(id, asked.decision)
