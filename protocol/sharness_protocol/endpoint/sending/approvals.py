"""Sends that wait for the owner. Later sends to the same address do not wait behind them."""

from functools import partial

from msgspec.structs import replace

from ...communication.content import parse_content, timestamp
from ...core import limits
from ...core.encoding import encode
from ...core.failures import Failure
from ...core.io import Io
from ...core.node import Rows
from ...identity.addresses import parse_address
from ..api import Approval, SendPost
from ..gatekeeper import Gatekeeper
from ..losses import Losses
from ..store import tables as t
from ..store.rows import Loss, Receipt, Unapproved
from .receipts import Receipts

_MEANING = "operation", "answers", "decline", "thread", "reply_to", "if_last"
_NOT_KNOWN = "no approval of it is known since the store went back in time"


def pending(receipt: Receipt) -> Failure:
    message = "the post is stored and waiting for your owner's approval: do not send it again"
    return receipt.error("pending", message, waiting_for=["owner"], cause="owner")


class Approvals:
    def __init__(self, io: Io, me: str, gates: Gatekeeper, receipts: Receipts, losses: Losses) -> None:
        self._losses = losses
        self._io, self._me, self._gates, self._receipts = io, me, gates, receipts
        self._rows: dict[str, bytes] = {}  # encoded, since data can take 100 times its size when it is not
        self._approved: set[str] = set()  # on their way to an outbox

    def __contains__(self, id: str) -> bool:
        return id in self._rows

    def boot(self, rows: Rows) -> None:
        for row in t.UNAPPROVED.all(rows).values():
            self._watch(row)

    def add(self, asked: SendPost, salt: bytes, receipt: Receipt, rule: str) -> None:
        if (
            len(self._rows) >= limits.APPROVALS
            or sum(map(len, self._rows.values())) >= limits.APPROVALS_BYTES
        ):
            raise Failure("overloaded", f"{len(self._rows)} posts already wait for your owner's approval")
        life = limits.APPROVAL_SECONDS if asked.expires_in is None else asked.expires_in
        now = self._io.now
        row = Unapproved(asked, salt, receipt, rule, now, now + min(life, limits.APPROVAL_SECONDS))
        t.UNAPPROVED.put(self._io, row, receipt.post_id)
        self._receipts.store(receipt)
        self._watch(row)
        self._log("disclose", "asked", row)

    def page(self, after: str) -> list[Approval]:
        page: list[Approval] = []
        size = 0
        for id in sorted(self._rows):
            if id > after.strip().lower() and size < limits.INBOX_PAGE_BYTES:
                row, size = t.UNAPPROVED.decode(self._rows[id]), size + len(self._rows[id])
                times = (timestamp(int(1000 * at)) for at in (row.asked_at, row.expires_at))
                params = {name: value for name in _MEANING if (value := getattr(row.asked, name))}
                content = parse_content(row.asked.content)
                page.append(
                    Approval(id, row.receipt.address, content, row.rule, next(times), next(times), params)
                )
        return page

    def approve(self, id: str) -> Unapproved:
        """The send to make now. It stays stored until it is `sent` or has `failed`."""
        row = self._undecided(id)
        self._approved.add(row.receipt.post_id)
        if row.asked.expires_in is None:
            return row
        left = max(0.0, row.asked_at + row.asked.expires_in - self._io.now)
        return replace(row, asked=replace(row.asked, expires_in=left))

    def reject(self, id: str, recovering: dict[str, list[str]]) -> None:
        """`recovering` has whom each conversation waits for. Raises `Failure`."""
        row, why = self._undecided(id), "your owner rejected it"
        if self._loss_since(row):
            if names := recovering.get(row.receipt.address):
                raise Failure(
                    "pending",
                    "it may have been approved and sent before the store went back in time: reject it once "
                    f"{', '.join(names)} has answered, if it is still listed. It is not sent meanwhile",
                    cause="recovery",
                )
            why += f", and {_NOT_KNOWN}"
        self._end(row, "rejected", ("blocked", why))

    def sent(self, row: Unapproved) -> None:
        self._end(row, "approved", None)

    def found_sent(self, id: str) -> None:
        """It was approved before a loss."""
        if id in self._rows and id not in self._approved:
            self.sent(self._undecided(id))

    def failed(self, row: Unapproved, failure: Failure) -> None:
        if failure.reason in ("overloaded", "unavailable"):  # the owner may try again
            self._approved.remove(row.receipt.post_id)
            self._watch(row)
        else:
            self._end(row, "approved", (failure.reason, failure.message), **failure.details)

    def _undecided(self, typed: str) -> Unapproved:
        if (id := typed.strip().lower()) not in self._rows or id in self._approved:
            why = "it is decided or has expired, which the log shows, or the id is mistyped"
            raise Failure("unknown_post", f"no post {id[:60]!a} waits for approval: {why}")
        return t.UNAPPROVED.decode(self._rows[id])

    def _watch(self, row: Unapproved) -> None:
        id = row.receipt.post_id
        self._rows.setdefault(id, encode(row))
        self._io.set_alarm(f"approval/{id}", row.expires_at, partial(self._expire, id))

    def _expire(self, id: str) -> None:
        if id in self._approved:
            return
        if not (loss := self._loss_since(row := self._undecided(id))):
            return self._end(row, "dropped", ("expired", "your owner did not approve it in time"))
        # It may have been approved and sent before the loss. The history gets time to show that.
        if (until := loss.at + limits.RECOVERY_SECONDS) > self._io.now + limits.CLOCK_TOLERANCE:
            return self._io.set_alarm(f"approval/{id}", until, partial(self._expire, id))
        self._end(row, "dropped", ("expired", _NOT_KNOWN))

    def _loss_since(self, row: Unapproved) -> Loss | None:
        loss = self._losses.latest
        return loss if loss and 1000 * row.asked_at <= loss.seen_before else None

    def _end(self, row: Unapproved, action: str, failure: tuple[str, str] | None, **details: object) -> None:
        id = row.receipt.post_id
        del self._rows[id]
        self._approved.discard(id)
        self._io.delete(t.UNAPPROVED.key(id))
        self._io.cancel_timer(f"approval/{id}")
        self._log("disclose" if action == "dropped" else "owner", action, row)
        if failure:
            names = parse_address(row.receipt.address, self._me)
            self._receipts.failed(row.receipt, names, failure[0], failure[1], **details)

    def _log(self, gate: str, action: str, row: Unapproved) -> None:
        self._gates.log(gate, action, row.rule, None, row.receipt.address, row.receipt.post_id)
        self._io.changed("approvals")
