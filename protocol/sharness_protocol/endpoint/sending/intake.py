"""Takes sends into outboxes, in order of arrival per address.

Load, then decide: a queue per address holds each send until its facts are here (what its key
stood for, the conversation, the members' cards, the verdict of the owner's check).
"""

from collections import deque
from functools import partial
from itertools import chain
from typing import Any, Literal

from msgspec import Struct, field

from ...communication.content import files_in
from ...communication.members import Members, conversation_id
from ...communication.records import make_salt
from ...core import limits
from ...core.failures import Failure
from ...core.io import Io
from ...firewall.policy import Subject
from ...identity.cards import Card
from ..api import Caller, SendPost, Sent
from ..conversation.log import Conversation
from ..gatekeeper import ASKS, Gatekeeper
from ..links.registry_link import RegistryLink
from ..loader import Loader
from ..settings import Settings
from ..shelf import Shelf
from ..store.rows import Receipt, Unapproved
from .approvals import Approvals, pending
from .drafts import Asked, Draft, admit, compose, make_draft
from .gathers import Gathers
from .preparing import Preparation
from .receipts import KEY_CONFLICT, Receipts, Reservation

Names = tuple[str, ...]


class _Submission(Struct):
    caller: Caller[Any]
    draft: Draft
    deadline: float
    reservation: Reservation | None
    targets: list[Names]
    """The conversations that get the post: one, except for a gather."""
    check: Literal["due", "running", "passed"] = "due"
    failure: Failure | None = None
    asks: str | None = None
    """The rule by which the owner must approve it."""
    approved: Unapproved | None = None
    preparation: Preparation | None = None
    awaited: bool = True
    """False once its caller has gone."""


class _Pin(Struct):
    """A conversation that queued sends need. It stays loaded until they are gone."""

    id: bytes
    names: Names
    users: int = 0
    state: Literal["loading", "absent", "resolving"] = "loading"
    queues: dict[Names, None] = field(default_factory=dict)


class Intake:
    def __init__(
        self,
        io: Io,
        settings: Settings,
        loader: Loader,
        registry: RegistryLink,
        gates: Gatekeeper,
        receipts: Receipts,
        gathers: Gathers,
        approvals: Approvals,
        shelf: Shelf,
    ) -> None:
        self._shelf = shelf
        self._io, self._settings, self._loader, self._registry = io, settings, loader, registry
        self._gates, self._receipts, self._gathers, self._approvals = gates, receipts, gathers, approvals
        self._queues: dict[Names, deque[_Submission]] = {}
        self._pins: dict[Names, _Pin] = {}
        self._queued = 0
        self._arrived: dict[Names, None] = {}
        self._ready: dict[Names, None] = {}

    def submit(self, caller: Caller[Sent], asked: Asked) -> None:
        """Raises `Failure`."""
        draft = make_draft(asked, self._settings.name, self._io.local_now)
        if self._queued >= limits.WAITING_SENDS:
            raise Failure("overloaded", f"{limits.WAITING_SENDS} sends are waiting: try again shortly")
        self._enqueue(caller, draft)

    def approve(self, caller: Caller[None], id: str) -> None:
        """Raises `Failure`."""
        row = self._approvals.approve(id)
        self._enqueue(caller, make_draft(row.asked, self._settings.name, self._io.local_now), row)

    def stop_waiting(self, requests: set[int]) -> None:
        for submission in chain.from_iterable(self._queues.values()):
            if submission.caller.request in requests:
                submission.awaited = False
        self._receipts.stop_waiting(requests)

    def _enqueue(self, caller: Caller[Any], draft: Draft, approved: Unapproved | None = None) -> None:
        me, deadline = self._settings.name, self._io.local_now + draft.asked.timeout
        targets = [draft.names]
        if draft.question and draft.question.kind == "gather":
            targets = [tuple(sorted((name, me))) for name in draft.names if name != me]
        reservation = None if draft.key is None else self._receipts.reserve(draft.key)
        submission = _Submission(caller, draft, deadline, reservation, targets, approved=approved)
        self._queues.setdefault(draft.names, deque()).append(submission)
        self._queued += 1
        for names in targets:
            self._pin(names, draft.names)
        if not self._arrived:
            # Sends that arrive together share one read of their keys, one write and one record.
            self._io.after_reads(self._all_arrived)
        self._arrived[draft.names] = None

    def _all_arrived(self) -> None:
        self._receipts.look_up(lambda: self._ready.update(dict.fromkeys(self._queues)))
        self._ready |= self._arrived
        self._arrived = {}

    def _opened(self, pin: _Pin) -> None:
        pin.state = "absent"
        self._ready.update(pin.queues)

    def _resolved(self, names: Names, cards: list[Card] | Failure) -> None:
        pin = self._pins.get(names)
        if pin is None or pin.state != "resolving":
            return
        self._opened(pin)
        if isinstance(cards, list) and len({card.id for card in cards}) < len(cards):
            cards = Failure("invalid_address", "two of these names belong to one identity: leave one out")
        if isinstance(cards, list):
            self._loader.create(Members(self._settings.registry_key, cards))
        elif self._loader.get(pin.id) is None:
            for queue in pin.queues:
                for submission in self._queues.get(queue, ()):
                    if names in submission.targets:
                        submission.failure = cards

    def _screened(self, submission: _Submission, rule: str | None) -> None:
        submission.check = "passed"
        if rule is not None and rule.startswith(ASKS):
            submission.asks = submission.asks or rule
        elif rule is not None:
            submission.failure = self._blocked(submission.draft, rule)
        self._ready[submission.draft.names] = None

    def advance(self) -> None:
        while self._ready:
            names = next(iter(self._ready))
            del self._ready[names]
            queue = self._queues.get(names)
            while queue:
                if self._gates.pace.must_rest:
                    self._gates.pace.after_rest(None, partial(self._ready.setdefault, names))
                    break
                try:
                    if not self._decide(queue[0]):
                        break
                except Failure as failure:
                    queue[0].caller.reply(failure)
                    if queue[0].approved:
                        self._approvals.failed(queue[0].approved, failure)
                    elif not queue[0].awaited and failure.reason != "pending":
                        self._gates.log_failure(failure.reason, queue[0].draft.address, None)
                self._release(queue.popleft())
            if not queue:
                self._queues.pop(names, None)

    def _decide(self, submission: _Submission) -> bool:
        """Take the send, or raise its `Failure`. False while a fact is missing."""
        draft, reservation = submission.draft, submission.reservation
        if reservation and not reservation.known:
            return False
        earlier = reservation.receipt if reservation and not submission.approved else None
        if earlier and earlier.fingerprint not in (b"", draft.fingerprint()):
            raise earlier.error("key_conflict", KEY_CONFLICT)
        if earlier and earlier.failure:
            raise earlier.error(*earlier.failure)
        if earlier and earlier.post_id in self._approvals:
            raise pending(earlier)
        if submission.failure and not earlier:
            raise submission.failure
        found = [self._conversation(self._pins[names]) for names in submission.targets]
        conversations = [conversation for conversation in found if conversation]
        if len(conversations) < len(found):
            return False
        if earlier:
            self._repeat(submission, earlier, conversations[0])
            return True
        if submission.check == "running" or (submission.check == "due" and not self._disclose(submission)):
            return False
        if draft.needs_preparing and not self._prepare(submission, conversations):
            return False
        self._accept(submission, conversations)
        return True

    def _prepare(self, submission: _Submission, conversations: list[Conversation]) -> bool:
        if (preparation := submission.preparation) is None:
            draft, submission.check = submission.draft, "passed"
            done = partial(self._ready.setdefault, draft.names)
            preparation = submission.preparation = Preparation(
                draft, conversations, self._registry, self._shelf, self._gates, self._subject(draft), done
            )
            preparation.go_on()
        if not preparation.finished:
            return False
        if preparation.blocked_by:
            raise self._blocked(submission.draft, preparation.blocked_by)
        if preparation.failure:
            raise preparation.failure
        submission.draft = preparation.draft
        submission.asks = None if submission.approved else submission.asks or preparation.asks
        return True

    def _subject(self, draft: Draft) -> Subject:
        return Subject(self._settings.name, self._settings.principal, draft.names, draft.disclosed())

    def _conversation(self, pin: _Pin) -> Conversation | None:
        conversation = self._loader.get(pin.id)
        if conversation is None and pin.state == "absent":
            pin.state = "resolving"
            self._registry.resolve(pin.names, partial(self._resolved, pin.names))
        return conversation

    def _disclose(self, submission: _Submission) -> bool:
        draft, subject = submission.draft, self._subject(submission.draft)
        if rule := self._gates.refusal("disclose", subject):
            raise self._blocked(draft, rule)
        if submission.approved:
            return True
        submission.asks = self._gates.policy.disclose.question(subject)
        if not subject.content or not self._gates.screens("disclose"):
            return True
        if self._io.local_now > submission.deadline + 1:
            raise Failure(
                "overloaded", "the timeout passed while your owner's check was busy with earlier posts"
            )
        submission.check = "running"
        self._gates.screen("disclose", subject, partial(self._screened, submission))
        return False

    def _blocked(self, draft: Draft, rule: str) -> Failure:
        self._gates.log("disclose", "blocked", rule, None, draft.address, None)
        return Failure("blocked", f"your owner's policy does not let this leave ({rule})")

    def _repeat(self, submission: _Submission, receipt: Receipt, conversation: Conversation) -> None:
        gather = self._gathers.unconfirmed(receipt.post_id)
        question = submission.draft.question
        in_outbox = receipt.post_id in conversation.outbox and not (question and question.kind == "gather")
        if gather or in_outbox:
            self._receipts.wait(
                submission.caller, submission.deadline, receipt, gather or conversation, first=False
            )
        else:
            submission.caller.reply(receipt.sent())

    def _accept(self, submission: _Submission, conversations: list[Conversation]) -> None:
        draft, receipts, first = submission.draft, self._receipts, conversations[0]
        salt = submission.approved.salt if submission.approved else self._salt(draft)
        post, secret = compose(self._io, draft, salt, first)
        for conversation in conversations:
            admit(post, conversation, self._gates)
        files = [bytes.fromhex(part["sha256"]) for part in files_in(draft.content)]
        if any(self._shelf.size_of(file) is None for file in files):
            raise Failure("unknown_file", "a file of this post has just been forgotten: upload it again")
        fingerprint = draft.fingerprint() if draft.key else b""
        receipt = Receipt(post.id, draft.address, draft.key, fingerprint, post.id if draft.question else None)
        if submission.asks and isinstance(draft.asked, SendPost):  # the owner makes the others itself
            self._approvals.add(draft.asked, salt, receipt, submission.asks)
            raise pending(receipt)
        gather, hurry = None, draft.asked.timeout < limits.DIRECT_DELAY
        if draft.question and draft.question.kind == "gather":
            self._gathers.check_room()
            gather = self._gathers.start(receipt, draft.names, draft.question, post)
        for conversation in conversations:
            for file in files:
                self._shelf.attach(conversation.seat.members.id, file, self._settings.name)
            conversation.post(post, None if gather else receipt, secret, hurry=hurry)
        receipts.store(receipt)
        if submission.approved:
            self._approvals.sent(submission.approved)
            submission.caller.reply(None)
        else:
            caller, deadline = submission.caller, submission.deadline
            receipts.wait(caller, deadline, receipt, gather or first, first=submission.awaited)

    def _salt(self, draft: Draft) -> bytes:
        at = int(1000 * (draft.at + (self._io.now - self._io.local_now)))
        return make_salt(at, self._io.random(16) if draft.key is None else self._receipts.tag(draft.key))

    def _pin(self, names: Names, queue: Names) -> None:
        if (pin := self._pins.get(names)) is None:
            pin = self._pins[names] = _Pin(conversation_id(self._settings.registry_key, names), names)
            self._loader.pin(pin.id)
            self._loader.open(pin.id, partial(self._opened, pin))
        pin.users += 1
        pin.queues[queue] = None

    def _release(self, submission: _Submission) -> None:
        self._queued -= 1
        if submission.draft.key is not None:
            self._receipts.release(submission.draft.key)
        for names in submission.targets:
            pin = self._pins[names]
            pin.users -= 1
            if not pin.users:
                del self._pins[names]
                self._loader.unpin(pin.id)
