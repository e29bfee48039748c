"""The state of a conversation's norms: its open operations, proposed contracts and contract in force.

`apply` is a total function of the certified history, so every member, and any verifier, derives the
same results and states. Clocks only decide when `objection` lets a member sign.
"""

import math
from collections.abc import Iterable

import msgspec
from msgspec import Struct, field

from ..communication.records import OpenPost
from ..core import limits
from . import controls as c
from .collectives import Operation, commitment
from .contracts import Cast, Contract, Move, Run


class Objection(Struct, frozen=True):
    reason: str
    message: str


_TOO_MANY = Objection("overloaded", "too many of this agent's operations are still open here")


class Proposed(Struct):
    id: str
    proposer: str
    contract: Contract
    cast: Cast
    accepted: list[str]


class Contracts(Struct):
    run: Run | None = None
    proposed: dict[str, Proposed] = field(default_factory=dict)
    """By proposer: a newer proposal replaces the same member's older one."""

    def concerns(self, id: str) -> bool:
        run = self.run
        running = run is not None and id in (run.id, run.awaited and run.awaited[0])
        return running or any(proposed.id == id for proposed in self.proposed.values())


class Said(Struct, frozen=True):
    """An ordinary post."""


class Opened(Struct, frozen=True):
    operation: Operation


class Concluded(Struct, frozen=True):
    operation: Operation


class Notice(Struct, frozen=True):
    """News of a contract: `proposed`, `rejected`, `in_force`, `moved`, `ending` or `ended`."""

    event: str
    contract_id: str
    text: str
    thread: str | None = None


Happening = Said | Opened | Concluded | Notice


class Ledger:
    def __init__(self, members: tuple[str, ...]) -> None:
        self.members = members
        self.operations: dict[str, Operation] = {}
        self.contracts = Contracts()
        """Of the whole conversation. One in force governs every thread that has none of its own."""
        self.threads: dict[str, Contracts] = {}
        self._changed: dict[str, None] = {}

    def restore(
        self,
        operations: Iterable[Operation],
        contracts: Contracts | None,
        threads: dict[str, Contracts] | None = None,
    ) -> None:
        self.threads = threads or {}
        self.operations = {operation.id: operation for operation in operations}
        self.contracts = contracts or Contracts()

    @property
    def at_rest(self) -> bool:
        """Whether what comes next means the same without what came before."""
        collective = any(operation.question.kind != "gather" for operation in self.operations.values())
        return not (collective or self.has_contracts)

    @property
    def has_contracts(self) -> bool:
        return bool(self.contracts.run or self.contracts.proposed or self.threads)

    @property
    def any_in_force(self) -> bool:
        return self.contracts.run is not None or any(one.run for one in self.threads.values())

    def all_contracts(self) -> dict[str | None, Contracts]:
        return dict([(None, self.contracts), *self.threads.items()])

    def run_in(self, thread: str | None) -> Run | None:
        """The contract in force for the posts of that thread."""
        own = self.threads.get(thread) if thread else None
        return (own.run if own else None) or self.contracts.run

    def _place_of(self, id: str) -> tuple[str | None, Contracts]:
        """The thread whose contract, proposal or awaited operation has this id."""
        found = ((thread, one) for thread, one in self.threads.items() if one.concerns(id))
        return next(found, (None, self.contracts))

    def _set(self, thread: str | None, contracts: Contracts) -> None:
        if thread is None:
            self.contracts = contracts
        elif contracts.run or contracts.proposed:
            self.threads[thread] = contracts
        else:
            self.threads.pop(thread, None)

    def thread_of(self, post: OpenPost) -> str | None:
        """The thread that a post bears on: its own, or that of the operation or contract that it names."""
        control = post.post.control or {}
        if isinstance(id := control.get("operation"), str) and id in self.operations:
            return self.operations[id].thread
        return self._place_of(id)[0] if isinstance(id := control.get("contract"), str) else post.post.thread

    def take_changed(self) -> Iterable[str]:
        """The ids of the operations that have changed since the last call, for whoever stores them."""
        changed, self._changed = self._changed, {}
        return changed

    def objection(self, post: OpenPost, now: float | None) -> Objection | None:
        """Why `post` may not come next. Without `now`, as in checking a history, nothing is too early."""
        try:
            control = c.read_control(post.post)
        except msgspec.ValidationError as error:
            return Objection("invalid_control", str(error))
        due = self._due(control)
        if now is not None and due is not None and now < due:
            return Objection("early", "it is not due yet")
        if isinstance(control, c.Request) and now is not None:
            if post.post.sent_at / 1000 > now + limits.CLOCK_SKEW:
                return Objection("early", "the request is dated in the future")
            if control.deadline_at / 1000 <= now:
                return Objection("expired", "the deadline has passed")
        if isinstance(control, c.Answer | c.Commit) and now is not None:
            operation = self.operations.get(control.operation)
            if operation and operation.deadline_at / 1000 <= now:
                return Objection("operation_closed", "the deadline has passed")
        # Each member forgets gathers by its own clock, so their number must never affect `apply`.
        gather = isinstance(control, c.Request) and control.question.kind == "gather"
        if (
            gather
            and now is not None
            and self._open_by(post.post.author, gathers=True) >= limits.OPEN_GATHERS
        ):
            return _TOO_MANY
        objection = self._objection(post, control)
        if objection is None and now is not None and isinstance(control, c.Answer | c.Reveal):
            declined = isinstance(control, c.Answer) and control.decline
            if not declined and self.operations[control.operation].question.is_undecided(post.post.content):
                return Objection("invalid_content", "checking the answer takes too many steps")
        return objection

    def _open_by(self, author: str, *, gathers: bool) -> int:
        operations = self.operations.values()
        return sum(op.requester == author and (op.question.kind == "gather") == gathers for op in operations)

    def _objection(self, post: OpenPost, control: c.Control | None) -> Objection | None:
        author = post.post.author
        match control:
            case None:
                return self._breach(post, None)
            case c.Request(question, deadline_at):
                if problem := question.problem():
                    return Objection("invalid_content", problem)
                if deadline_at != post.post.sent_at + round(1000 * question.deadline_seconds):
                    return Objection("invalid_content", "the deadline does not count from the send")
                if question.kind == "gather":
                    private = len(self.members) == 2
                    return (
                        self._breach(post, control)
                        if private
                        else Objection("invalid_content", "gather is direct")
                    )
                if self._open_by(author, gathers=False) >= limits.OPERATIONS_PER_REQUESTER:
                    return _TOO_MANY
                return self._breach(post, control)
            case c.Answer(id) | c.Commit(id):
                operation = self.operations.get(id)
                if operation is None or not operation.awaits(author):
                    return Objection(
                        "operation_closed", f"operation {id} is not waiting for agent:{author} here"
                    )
                declining = isinstance(control, c.Answer) and control.decline
                if not declining and operation.question.sealed != isinstance(control, c.Commit):
                    return Objection("invalid_control", "the answer is not sealed as the request asks")
            case c.Reveal(id, nonce):
                operation = self.operations.get(id)
                if (
                    operation is None
                    or operation.revealing_since is None
                    or author not in operation.unrevealed
                ):
                    return Objection("operation_closed", f"operation {id} is not waiting for this")
                if operation.commitments[author] != commitment(id, author, nonce, post.post.content):
                    return Objection("invalid_control", "that is not the answer that was sealed")
            case c.Propose(contract, cast):
                if run := self.run_in(thread := post.post.thread):
                    return Objection("contract", f"the contract {run.contract.name} is in force")
                others = [one for label, one in self.threads.items() if label != thread] if thread else []
                if sum(author in one.proposed for one in others) >= limits.THREAD_PROPOSALS:
                    return Objection("overloaded", "too many of this agent's proposals are still open here")
                if sum(one.run is not None for one in others) >= limits.THREAD_CONTRACTS:
                    return Objection("overloaded", "too many threads have a contract in force here")
                if problem := contract.problem() or contract.cast_problem(cast, self.members):
                    return Objection("invalid_content", problem)
        return None

    def _breach(self, post: OpenPost, request: c.Request | None) -> Objection | None:
        if (run := self.run_in(post.post.thread)) is None:
            return None
        move = run.match(post.post.author, post.post.content, request.question if request else None)
        if isinstance(move, Move):
            return None
        where = f"the contract {run.contract.name} is in state {run.state}"
        return Objection("contract", f"{where}: {move}; {run.summary()}")

    def _due(self, control: c.Control | None) -> float | None:
        """When a Close or Timeout may be signed. None if it would change nothing, and so is harmless."""
        run = self._place_of(control.contract)[1].run if isinstance(control, c.Timeout) else None
        match control:
            case c.Close(id, phase) if operation := self.operations.get(id):
                current = "answers" if operation.revealing_since is None else "reveals"
                return (
                    operation.closes_at if phase == current and operation.question.kind != "gather" else None
                )
            case c.Timeout(id, step, of) if run and (run.id, run.step) == (id, step):
                return run.times_out_at if of == "state" else run.lapses_at
        return None

    def clockwork(self) -> list[tuple[float, c.Control]]:
        """Every Close and Timeout that would change something, and when it is due."""
        wanted: list[c.Control] = [
            c.Close(id, phase) for id in self.operations for phase in ("answers", "reveals")
        ]
        for run in (one.run for one in self.all_contracts().values() if one.run):
            wanted += c.Timeout(run.id, run.step, "state"), c.Timeout(run.id, run.step, "notice")
        return [(due, control) for control in wanted if (due := self._due(control) or math.inf) < math.inf]

    def apply(self, post: OpenPost, now: float) -> list[Happening]:
        """Take in the next certified post. One that no honest member would have signed does nothing."""
        if post.post.control is None and self.run_in(post.post.thread) is None:
            return [Said()]
        if self.objection(post, None):
            return []
        author, thread, control = post.post.author, post.post.thread, c.read_control(post.post)
        run = self._place_of(control.contract)[1].run if isinstance(control, c.Decide | c.Timeout) else None
        match control:
            case None:
                return [Said(), *self._move(post, None, now)]
            case c.Request(question, deadline_at):
                asked = [name for name in self.members if name != author or question.include_self]
                operation = self.operations[post.id] = Operation(
                    post.id, author, asked, question, deadline_at, thread=thread
                )
                self._changed[post.id] = None
                return [Opened(operation), *self._move(post, control, now)]
            case c.Answer(id) | c.Reveal(id):
                operation = self.operations[id]
                declined = isinstance(control, c.Answer) and control.decline
                operation.outcomes[author] = operation.question.outcome(post.post.content, declined)
                return self._progress(operation, now, closed=False)
            case c.Commit(id, hashed):
                self.operations[id].commitments[author] = hashed
                return self._progress(self.operations[id], now, closed=False)
            case c.Close(id) if self._due(control) is not None:
                return self._progress(self.operations[id], now, closed=True)
            case c.Propose(contract, cast):
                here = self.all_contracts().get(thread) or Contracts()
                here.proposed[author] = Proposed(post.id, author, contract, cast, [author])
                self._set(thread, here)
                text = f"agent:{author} proposes the contract {contract.name}. Only owners can accept it."
                return [Notice("proposed", post.id, text, thread)]
            case c.Decide(id, "end") if run and run.id == id:
                return self._motion(run, author, now)
            case c.Decide(id, "accept" | "reject" as decision):
                return self._decide(id, author, decision == "accept", now)
            case c.Timeout(of="notice") if run and self._due(control) is not None:
                return self._end(run, "nobody moved during the notice")
            case c.Timeout() if run and self._due(control) is not None:
                run.time_out(now)
                return self._moved(run, "timed out")
        return []

    def forget(self, id: str) -> None:
        """Drop a gather at its deadline. Only its requester has a result, so no post needs to close it."""
        del self.operations[id]
        self._changed[id] = None

    def _progress(self, operation: Operation, now: float, *, closed: bool) -> list[Happening]:
        self._changed[operation.id] = None
        if operation.revealing_since is None:
            if not closed and any(map(operation.awaits, operation.asked)):
                return []
            operation.revealing_since, closed = now, False
        if operation.unrevealed and not closed:
            return []
        del self.operations[operation.id]
        if (run := self._place_of(operation.id)[1].run) and run.awaited and run.awaited[0] == operation.id:
            run.enter(run.awaited[1], now)
            return [Concluded(operation), *self._moved(run, "has its result")]
        return [Concluded(operation)]

    def _move(self, post: OpenPost, request: c.Request | None, now: float) -> list[Happening]:
        if (run := self.run_in(post.post.thread)) is None:
            return []
        move = run.match(post.post.author, post.post.content, request.question if request else None)
        assert isinstance(move, Move)
        run.make(move, post.id, now)
        if move.ask:  # counted from here, since its author can backdate a request or hold it back
            least = move.ask.min_seconds - min(limits.CLOCK_TOLERANCE, move.ask.min_seconds / 5)
            operation = self.operations[post.id]
            operation.deadline_at = max(operation.deadline_at, round(1000 * (now + least)))
        return self._end(run, f"it reached {run.state}") if run.current.final else []

    def _moved(self, run: Run, why: str) -> list[Happening]:
        if run.current.final:
            return self._end(run, f"it {why} and reached {run.state}")
        text = f"The contract {run.contract.name} {why}, and is in state {run.state}; {run.summary()}."
        return [Notice("moved", run.id, text, self._place_of(run.id)[0])]

    def _decide(self, id: str, author: str, accept: bool, now: float) -> list[Happening]:
        thread, here = self._place_of(id)
        proposed = next((proposed for proposed in here.proposed.values() if proposed.id == id), None)
        if proposed is None:
            return []
        name = proposed.contract.name
        if not accept:
            del here.proposed[proposed.proposer]
            self._set(thread, here)
            return [Notice("rejected", id, f"agent:{author} rejected the contract {name}.", thread)]
        proposed.accepted = sorted({*proposed.accepted, author})
        if len(proposed.accepted) < len(self.members):
            return []
        run = Run(id, proposed.contract, proposed.cast, proposed.contract.start, step_since=now)
        self._set(thread, Contracts(run))
        text = f"The contract {name} is in force, in state {run.state}; {run.summary()}."
        return [Notice("in_force", id, text, thread)]

    def _motion(self, run: Run, author: str, now: float) -> list[Happening]:
        run.enders = sorted({*run.enders, author})
        if len(run.enders) >= max(2, len(self.members) - 1):
            return self._end(run, "the members ended it")
        if run.notice_since is None:
            run.notice_since = now
        text = (
            f"agent:{author} moves to end the contract {run.contract.name}. It ends unless a move "
            f"changes its state or turn within {run.contract.notice_seconds:g} s."
        )
        return [Notice("ending", run.id, text, self._place_of(run.id)[0])]

    def _end(self, run: Run, why: str) -> list[Happening]:
        self._set(thread := self._place_of(run.id)[0], Contracts())
        return [Notice("ended", run.id, f"The contract {run.contract.name} is over: {why}.", thread)]
