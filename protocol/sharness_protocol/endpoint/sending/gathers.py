"""The local agent's gathers: one request posted in several direct conversations, and one result."""

from collections.abc import Callable
from functools import partial

from msgspec import ValidationError

from ...communication.records import OpenPost
from ...core import limits
from ...core.failures import Failure
from ...core.io import Io
from ...core.node import Rows
from ...norms.collectives import Question
from ...norms.controls import Request, read_control
from ...norms.ledger import Concluded
from ..conversation.outputs import AnswerStaged, Committed, Output, OwnPostFound, PostFailed
from ..conversation.seat import Seat
from ..delivery.notices import Delivery, of_gather
from ..store import tables as t
from ..store.rows import Gather, Receipt
from .receipts import Receipts


class Gathers:
    def __init__(self, io: Io, me: str, receipts: Receipts, tell: Callable[[Delivery], None]) -> None:
        self._io, self._me, self._receipts, self._tell = io, me, receipts, tell
        self._open: dict[str, Gather] = {}

    def boot(self, rows: Rows) -> None:
        for gather in t.GATHERS.all(rows).values():
            self._watch(gather)

    def unconfirmed(self, id: str) -> Gather | None:
        gather = self._open.get(id)
        return gather if gather and not gather.confirmed else None

    def check_room(self) -> None:
        if len(self._open) >= limits.OPEN_GATHERS:
            raise Failure("overloaded", f"{limits.OPEN_GATHERS} gathers are still open: try again later")

    def start(self, receipt: Receipt, names: tuple[str, ...], question: Question, post: OpenPost) -> Gather:
        peers = [name for name in names if name != self._me]
        gather = Gather(
            receipt,
            names,
            question,
            post.post.sent_at / 1000 + question.deadline_seconds,
            peers,
            thread=post.post.thread,
        )
        self._watch(gather)
        self._store(gather)
        return gather

    def follow(self, seat: Seat, output: Output) -> None:
        """Note what became of a copy of a request, or an answer to one."""
        peer = seat.peers[0]
        if isinstance(output, OwnPostFound):
            return self._rebuild(seat, output.post) if output.is_news else None
        if isinstance(output, AnswerStaged):
            if (gather := self._open.get(output.operation)) and not gather.concluded:
                gather.staged[peer], gather.principals[peer] = (
                    output.outcome,
                    seat.members.cards[peer].principal,
                )
                self._store(gather)
            return
        if not isinstance(output, Committed):
            return self._requested(output.post.id, peer, output if isinstance(output, PostFailed) else None)
        for operation in (done.operation for done in output.happenings if isinstance(done, Concluded)):
            if (gather := self._open.get(operation.id)) and not gather.concluded:
                gather.outcomes[peer] = operation.outcomes[peer]
                gather.principals[peer] = seat.members.cards[peer].principal
                self._progress(gather)

    def _rebuild(self, seat: Seat, post: OpenPost) -> None:
        """A request from before a loss. Whom else it asked shows only as their conversations come back."""
        try:
            request = read_control(post.post)
        except ValidationError:  # a thief's, which no member's norms took up
            return
        if not isinstance(request, Request) or request.question.kind != "gather":
            return
        gather, peer = self._open.get(post.id), seat.peers[0]
        if gather is None or gather.concluded:
            receipt = Receipt(post.id, seat.address, None, b"", post.id)
            gather = Gather(
                receipt,
                (self._me,),
                request.question,
                request.deadline_at / 1000,
                [],
                True,
                thread=post.post.thread,
                rebuilt=True,
            )
        gather.names = tuple(sorted({*gather.names, peer}))
        gather.deadline_at = max(
            gather.deadline_at, self._io.now + limits.OUTAGE_GRACE
        )  # its answer may follow
        self._watch(gather)
        self._store(gather)

    def _requested(self, id: str, peer: str, failed: PostFailed | None) -> None:
        gather = self._open.get(id)
        if gather is None or peer not in gather.uncertified:
            return
        gather.uncertified.remove(peer)
        if not failed and not gather.confirmed:
            gather.confirmed = True
            self._receipts.certified(gather.receipt)
        elif failed:
            late = self._io.now >= gather.deadline_at
            refusal = "unsupported" if failed.reason == "unsupported" else "refused"
            gather.outcomes[peer] = {"status": "no_answer", "reason": "expired" if late else refusal}
            if not gather.confirmed and not gather.uncertified:
                gather.concluded = True
                why = (
                    ("expired", "it expired before anyone had signed it")
                    if late
                    else ("refused", "every member refused it")
                )
                if failed.blames_clock or failed.reason in ("cancelled", "unsupported"):
                    why = failed.reason, failed.message
                self._receipts.failed(gather.receipt, gather.names, *why)
        self._progress(gather)

    def _watch(self, gather: Gather) -> None:
        self._open[gather.receipt.post_id] = gather
        if not gather.concluded:
            at = 0 if self._is_complete(gather) else gather.deadline_at
            self._io.set_alarm(f"gather/{gather.receipt.post_id}", at, partial(self._conclude, gather))

    def _is_complete(self, gather: Gather) -> bool:
        return not gather.rebuilt and len(gather.outcomes) == len(gather.names) - 1

    def _progress(self, gather: Gather) -> None:
        self._store(gather)
        if self._is_complete(gather):
            self._conclude(gather)

    def _conclude(self, gather: Gather) -> None:
        self._io.cancel_timer(f"gather/{gather.receipt.post_id}")
        if not gather.concluded:
            gather.concluded, gather.outcomes = True, gather.staged | gather.outcomes
            self._tell(of_gather(gather, self._me, self._io.now_ms))
            self._io.note("operation_concluded")
            self._store(gather)

    def _store(self, gather: Gather) -> None:
        id = gather.receipt.post_id
        if gather.concluded and (gather.confirmed or not gather.uncertified):
            self._open.pop(id, None)
            self._io.delete(t.GATHERS.key(id))
        else:
            t.GATHERS.put(self._io, gather, id)
