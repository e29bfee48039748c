"""A conversation's Ledger at one Endpoint: storing it, and making the posts that it calls for."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from ...communication.content import Part
from ...communication.records import OpenPost, Post
from ...core import limits
from ...core.node import Rows
from ...firewall.gates import Contracts
from ...firewall.pace import Pace
from ...norms import controls as c
from ...norms import ledger as norms
from ...norms.collectives import Outcome
from ...norms.contracts import to_json
from ...norms.ledger import Concluded, Ledger, Notice
from ..store import tables as t
from ..store.rows import Secret
from ..store.scope import Scope
from .outbox import Outbox
from .outputs import Committed
from .seat import Seat


class _Retry(NamedTuple):
    at: float = 0.0
    delay: float = limits.DUTY_STAGGER


def _name(duty: Mapping[str, object]) -> str:
    return repr(sorted(duty.items()))


def _cuts_short(control: Mapping[str, object] | None) -> bool:
    """Whether this ends the time for a move or a reveal, which unlike an answer has no expiry of its own."""
    return control is not None and (control.get("kind") == "timeout" or control.get("phase") == "reveals")


def _describe(contracts: norms.Contracts) -> dict[str, Any]:
    run = contracts.run
    proposed = [
        {"contract_id": offer.id, "name": offer.contract.name, "proposer": f"agent:{offer.proposer}"}
        | {"accepted": [f"agent:{name}" for name in offer.accepted]}
        | {"hash": offer.contract.hash(), "contract": to_json(offer.contract), "cast": offer.cast}
        for offer in contracts.proposed.values()
    ]
    whole = run and {"hash": run.contract.hash(), "contract": to_json(run.contract), "cast": run.cast}
    return {"in_force": run and whole and run.describe() | whole, "proposed": proposed}


class Duties:
    def __init__(self, scope: Scope, seat: Seat, outbox: Outbox, pace: Pace, rows: Rows) -> None:
        self._pace = pace
        self._scope, self._io, self._me, self._outbox = scope, scope.io, seat.me, outbox
        self.ledger = Ledger(seat.members.names)
        self.ledger.restore(
            t.OPERATIONS.all(rows, scope.id).values(),
            scope.get(t.CONTRACTS, rows),
            {label.decode(): one for label, one in t.THREAD_CONTRACTS.all(rows, scope.id).items()},
        )
        self._secrets = {id.decode(): secret for id, secret in t.SECRETS.all(rows, scope.id).items()}
        self._wake_at: float | None = None
        self._retries: dict[str, _Retry] = {}  # by duty, so that one which keeps failing delays no other
        self._woken = 0.0
        self._patient_until = 0.0
        self._reveals_seen: set[tuple[object, str]] = set()

    @property
    def busy(self) -> bool:
        return self._wake_at is not None

    @property
    def one_at_a_time(self) -> bool:
        return self.ledger.any_in_force

    @property
    def must_rest(self) -> bool:
        return self._pace.must_rest

    @property
    def wakes_at(self) -> float | None:
        return self._wake_at

    @property
    def now(self) -> float:
        """An alarm may ring a hair early."""
        return self._woken if 0 < self._woken - self._io.now < limits.CLOCK_TOLERANCE else self._io.now

    def unfit(self, post: OpenPost, *, timeless: bool = False, ledger: Ledger | None = None) -> str:
        """The reason why `post` may not come next, if there is one. `ledger` is a forecast to judge it by."""
        said, ledger, now = post.post, ledger or self.ledger, None if timeless else self.now
        if said.has_control or ledger.run_in(said.thread):
            self._pace.count(limits.STEPS_PER_GOVERNED_POST)
            if objection := ledger.objection(post, now):
                return objection.reason
        if now is None:
            return ""
        if _cuts_short(said.control) and (now < self._patient_until or self._own_post_is_on_its_way(said)):
            return "early"
        return "expired" if said.expires_at is not None and said.expires_at <= now * 1000 else ""

    def was_cut_off(self) -> None:
        """What others sent in time may only now be on its way."""
        self._patient_until = max(self._patient_until, self._io.now + limits.OUTAGE_GRACE)

    def saw_proposed(self, post: OpenPost) -> None:
        """A reveal that has been shown gets its time to be certified, once."""
        control = post.post.control or {}
        if control.get("kind") == "reveal" and not self.ledger.objection(post, None):
            reveal = control["operation"], post.post.author
            if reveal not in self._reveals_seen:
                self._reveals_seen.add(reveal)
                self._patient_until = max(self._patient_until, self._io.now + limits.REVEAL_SECONDS)

    def _own_post_is_on_its_way(self, ending: Post) -> bool:
        """Its own endings queue behind its posts anyway."""
        return ending.author != self._me and any(post.post.is_the_agents for post in self._outbox)

    def answer_in(self, post: OpenPost) -> tuple[str, Outcome] | None:
        """The gather that `post` answers, if it does, and what it will say once it is certified."""
        control = post.post.control or {}
        operation = (
            self.ledger.operations.get(control["operation"]) if control.get("kind") == "answer" else None
        )
        if operation is None or self.ledger.objection(post, None):
            return None
        return operation.id, operation.question.outcome(post.post.content, bool(control.get("decline")))

    def keep_secret(self, id: str, secret: Secret) -> None:
        self._secrets[id] = secret
        self._scope.put(t.SECRETS, secret, id)

    def apply(self, post: OpenPost) -> Committed:
        """Take in a certified post."""
        ledger, kind = self.ledger, post.post.control_kind
        thread = ledger.thread_of(post) if kind else post.post.thread
        governed = ledger.run_in(thread) is not None or kind in ("propose", "decide")
        self._pace.count(limits.STEPS_PER_GOVERNED_POST if governed or kind else 0)
        happenings = ledger.apply(post, self._io.now)
        if kind and happenings:
            self._retries = {duty: _Retry(retry.at) for duty, retry in self._retries.items()}
        if governed:
            self._scope.put(t.CONTRACTS, ledger.contracts)
            if thread in ledger.threads:
                self._scope.put(t.THREAD_CONTRACTS, ledger.threads[thread], thread)
            elif thread:
                self._scope.delete(t.THREAD_CONTRACTS, thread)
        for happening in happenings:
            if isinstance(happening, Notice):
                self._io.note(f"contract_{happening.event}")
            elif isinstance(happening, Concluded) and happening.operation.question.kind != "gather":
                self._io.note("operation_concluded")
        return Committed(post, happenings, run.describe() if (run := ledger.run_in(thread)) else None)

    def failed(self, post: OpenPost) -> None:
        """A post without a receipt failed. If it was a duty, it is tried again, ever more slowly."""
        if post.post.control_kind != "request":
            duty = _name(post.post.control or {})
            delay = self._retries.get(duty, _Retry()).delay
            self._retries[duty] = _Retry(self._io.now + delay, min(2 * delay, limits.DUTY_RETRY_MAX))

    def advance(self, standing: Contracts) -> bool:
        """Post what is due, and say whether anything was. `standing` is what the owner accepts unasked."""
        ledger, before = self.ledger, len(self._outbox)
        if ledger.operations or ledger.has_contracts or self.busy:
            self._wake(self._do_duties(standing))
        self._store()
        return len(self._outbox) > before

    def pause(self) -> None:
        """In place of `advance`, while this member cannot post."""
        self._wake(None)
        self._store()

    def _store(self) -> None:
        ledger = self.ledger
        for id in ledger.take_changed():
            if id in ledger.operations:
                self._scope.put(t.OPERATIONS, ledger.operations[id], id)
            else:
                self._scope.delete(t.OPERATIONS, id)
                self._reveals_seen = {seen for seen in self._reveals_seen if seen[0] != id}
                if self._secrets.pop(id, None):
                    self._scope.delete(t.SECRETS, id)

    def _woke(self, due: float) -> None:
        self._woken, self._wake_at = due, None

    def describe(self) -> dict[str, Any]:
        threads = {label: _describe(one) for label, one in sorted(self.ledger.threads.items())}
        return _describe(self.ledger.contracts) | ({"threads": threads} if threads else {})

    def _do_duties(self, standing: Contracts) -> float | None:
        """Post what is due, and say when something next will be."""
        ledger, now = self.ledger, self.now
        later: list[float] = []
        for operation in list(ledger.operations.values()):
            if operation.question.kind == "gather":
                if operation.closes_at <= now:
                    ledger.forget(operation.id)
                else:
                    later.append(operation.closes_at)
        # Members wait in turn, so that one post usually does for all, and any one can stand in for the rest.
        stagger = limits.DUTY_STAGGER * (0.1 + ledger.members.index(self._me))
        duties: list[tuple[float, c.Control, list[Part]]] = [
            (due + stagger, control, []) for due, control in ledger.clockwork()
        ]
        for id, secret in self._secrets.items():
            sealed = ledger.operations.get(id)
            if sealed and sealed.revealing_since is not None and self._me in sealed.unrevealed:
                duties.append((0, c.Reveal(id, secret.nonce), secret.content))
        for offer in (offer for one in ledger.all_contracts().values() for offer in one.proposed.values()):
            if self._me not in offer.accepted and standing.accepts(offer.proposer, offer.contract.hash()):
                duties.append((0, c.Decide(offer.id, "accept"), []))
        retries, self._retries = self._retries, {}
        for due, control, content in duties:
            encoded = to_json(control)
            if retries and (retry := retries.get(duty := _name(encoded))):
                self._retries[duty], due = retry, max(due, retry.at)
            due = max(due, self._patient_until + stagger) if _cuts_short(encoded) else due
            if due > now:
                later.append(due)
            elif not self._outbox.has_control(encoded):
                self._outbox.add(self._outbox.compose(content, control=encoded), None)
        return min(later, default=None)

    def _wake(self, at: float | None) -> None:
        if at is None:
            self._scope.cancel_timer("norms")
        elif at != self._wake_at:
            self._scope.set_alarm("norms", at, partial(self._woke, at))
        self._wake_at = at
