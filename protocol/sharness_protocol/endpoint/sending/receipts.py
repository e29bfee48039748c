"""What the agent is told about its sends: replies, `pending` at the timeout, and what each key stood for."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ...core.failures import Failure
from ...core.io import Io
from ...core.node import Rows
from ..api import Caller, Sent
from ..delivery.notices import Delivery, of_failure
from ..links.router_link import RouterLink
from ..store import tables as t
from ..store.rows import Receipt

_TIMER = "sends"
_SWEEP_GAP = 0.05


class Progress(Protocol):
    def waiting_for(self) -> list[str]: ...


class Reservation(Struct):
    """A key that queued sends are about to use. Memory is the truth for as long as it exists."""

    holders: int = 0
    known: bool = False
    receipt: Receipt | None = None


class _Waiting(Struct, frozen=True):
    caller: Caller[Sent]
    deadline: float
    receipt: Receipt
    progress: Progress


class Receipts:
    def __init__(self, io: Io, link: RouterLink, tell: Callable[[Delivery], None]) -> None:
        self._io, self._link, self._tell = io, link, tell
        self._reserved: dict[str, Reservation] = {}
        self._unread: dict[str, Reservation] = {}
        self._callers: dict[str, list[_Waiting]] = {}
        self._undisturbed: set[str] = set()  # posts whose first caller is still waiting
        self._next_sweep = float("inf")

    def reserve(self, key: str) -> Reservation:
        reservation = self._reserved.get(key) or self._reserved.setdefault(key, Reservation())
        reservation.holders += 1
        if not reservation.known and reservation.holders == 1:
            self._unread[key] = reservation
        return reservation

    def look_up(self, then: Callable[[], object]) -> None:
        """Read what the keys reserved since the last call stood for. If there are any, call `then`."""

        def found(rows: Rows) -> None:
            for key, reservation in unread.items():
                if not reservation.known:
                    reservation.known, reservation.receipt = True, t.RECEIPTS.get(rows, key)
            then()

        unread, self._unread = self._unread, {}
        if unread:
            self._io.read([t.RECEIPTS.key(key) for key in unread], found)

    def release(self, key: str) -> None:
        self._reserved[key].holders -= 1
        if not self._reserved[key].holders:
            del self._reserved[key]

    def store(self, receipt: Receipt) -> None:
        if receipt.key is not None:
            t.RECEIPTS.put(self._io, receipt, receipt.key)
            if reservation := self._reserved.get(receipt.key):
                reservation.known, reservation.receipt = True, receipt

    def wait(
        self, caller: Caller[Sent], deadline: float, receipt: Receipt, progress: Progress, *, first: bool
    ) -> None:
        self._callers.setdefault(receipt.post_id, []).append(_Waiting(caller, deadline, receipt, progress))
        if first:
            self._undisturbed.add(receipt.post_id)
        if deadline < self._next_sweep:
            self._sweep_at(deadline)

    def certified(self, receipt: Receipt) -> None:
        self._answer(receipt, receipt.sent())

    def failed(self, receipt: Receipt, names: tuple[str, ...], reason: str, message: str) -> None:
        self.store(replace(receipt, failure=(reason, message)))
        if receipt.post_id not in self._undisturbed:
            self._tell(of_failure(receipt, names, reason, message, self._io.now_ms))
        self._answer(receipt, receipt.error(reason, message))

    def _answer(self, receipt: Receipt, result: Sent | Failure) -> None:
        self._undisturbed.discard(receipt.post_id)
        for one in self._callers.pop(receipt.post_id, ()):
            one.caller.reply(result)
        if not self._callers:
            self._next_sweep = float("inf")
            self._io.cancel_timer(_TIMER)

    def _sweep(self, due: float) -> None:
        due = max(due, self._io.local_now)
        for post_id, callers in list(self._callers.items()):
            for one in [one for one in callers if one.deadline <= due]:
                callers.remove(one)
                self._undisturbed.discard(post_id)
                names = one.progress.waiting_for()
                cause = (
                    f"for {', '.join(names) or 'its turn'}"
                    if self._link.connected
                    else "because this endpoint cannot reach the Router"
                )
                message = f"the post is stored and still waiting {cause}: do not send it again"
                one.caller.reply(one.receipt.error("pending", message, waiting_for=names))
            if not callers:
                del self._callers[post_id]
        self._next_sweep = float("inf")
        if self._callers:
            soonest = min(one.deadline for callers in self._callers.values() for one in callers)
            self._sweep_at(max(soonest, due + _SWEEP_GAP))

    def _sweep_at(self, when: float) -> None:
        self._next_sweep = when
        self._io.set_timer(_TIMER, max(0.0, when - self._io.local_now), partial(self._sweep, when))
