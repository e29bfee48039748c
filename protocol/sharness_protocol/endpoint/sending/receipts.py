"""What the agent is told about its sends: replies, `pending` at the timeout, and what each key stood for."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ...communication.records import OpenPost
from ...core.failures import Failure
from ...core.io import Io
from ...core.node import Rows
from ..api import Caller, Sent
from ..delivery.notices import Delivery, of_failure
from ..links.router_link import RouterLink
from ..losses import Losses
from ..settings import Settings
from ..store import tables as t
from ..store.rows import Receipt
from .drafts import fingerprint_of

_TIMER = "sends"
_SWEEP_GAP = 0.05
KEY_CONFLICT = "this key was already used, for another address or content"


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
    def __init__(
        self, io: Io, settings: Settings, losses: Losses, link: RouterLink, tell: Callable[[Delivery], None]
    ) -> None:
        self._io, self._losses, self._link, self._tell = io, losses, link, tell
        self._first_keys = settings.keys
        self._tags: dict[bytes, str] = {}  # of some reserved keys
        self._reserved: dict[str, Reservation] = {}
        self._unread: dict[str, Reservation] = {}
        self._callers: dict[str, list[_Waiting]] = {}
        self._undisturbed: set[str] = set()  # posts whose first caller is still waiting
        self._next_sweep = float("inf")

    def tag(self, key: str) -> bytes:
        """Ends the salt of the post that is sent with `key`, so that history can tell which keys are used."""
        return self._first_keys.tag(b"send-key " + key.encode())

    def found(self, post: OpenPost, address: str) -> None:
        """An own post came back from a peer."""
        tag, asks = post.post.salt[6:], post.post.control_kind == "request"
        receipt = Receipt(post.id, address, None, fingerprint_of(post, address), post.id if asks else None)
        t.FOUND_SENDS.put(self._io, receipt, tag)
        if len(self._tags) < len(self._reserved):
            self._tags = {self.tag(key): key for key in self._reserved}
        if (reservation := self._reserved.get(self._tags.get(tag, ""))) and not reservation.receipt:
            reservation.known, reservation.receipt = True, receipt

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
                    stored, sent = t.RECEIPTS.get(rows, key), t.FOUND_SENDS.get(rows, tags.get(key, b""))
                    stored = stored if stored and not (stored.failure and sent) else sent  # history is right
                    reservation.known, reservation.receipt = True, stored
            then()

        unread, self._unread = self._unread, {}
        tags = {key: self.tag(key) for key in unread} if self._losses.latest else {}
        if unread:
            self._io.read([*map(t.RECEIPTS.key, unread), *map(t.FOUND_SENDS.key, tags.values())], found)

    def release(self, key: str) -> None:
        self._reserved[key].holders -= 1
        if not self._reserved[key].holders:
            del self._reserved[key]
            if self._tags:
                self._tags.pop(self.tag(key), None)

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

    def stop_waiting(self, requests: set[int]) -> None:
        """If their posts fail, the agent gets a delivery, as it does once a send has timed out."""
        for post_id, callers in self._callers.items():
            if any(one.caller.request in requests for one in callers):
                self._undisturbed.discard(post_id)

    def certified(self, receipt: Receipt) -> None:
        self._answer(receipt, receipt.sent())

    def repeated(self, receipt: Receipt, earlier: OpenPost, names: tuple[str, ...]) -> None:
        """Its key had been used before a loss, for `earlier`."""
        if fingerprint_of(earlier, receipt.address) not in (b"", receipt.fingerprint) and receipt.key:
            return self.failed(receipt, names, "key_conflict", KEY_CONFLICT)
        stands = replace(receipt, post_id=earlier.id, operation_id=receipt.operation_id and earlier.id)
        self.store(stands)
        self._answer(receipt, stands.sent())

    def failed(
        self, receipt: Receipt, names: tuple[str, ...], reason: str, message: str, **details: object
    ) -> None:
        self.store(replace(receipt, failure=(reason, message)))
        if receipt.post_id not in self._undisturbed:
            self._tell(of_failure(receipt, names, reason, message, self._io.now_ms, details))
        self._answer(receipt, receipt.error(reason, message, **details))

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
                if self._link.connected:
                    cause, why = "members", f"for {', '.join(names) or 'its turn'}"
                else:
                    cause, why = "router", "because this endpoint cannot reach the Router"
                message = f"the post is stored and still waiting {why}: do not send it again"
                one.caller.reply(one.receipt.error("pending", message, waiting_for=names, cause=cause))
            if not callers:
                del self._callers[post_id]
        self._next_sweep = float("inf")
        if self._callers:
            soonest = min(one.deadline for callers in self._callers.values() for one in callers)
            self._sweep_at(max(soonest, due + _SWEEP_GAP))

    def _sweep_at(self, when: float) -> None:
        self._next_sweep = when
        self._io.set_timer(_TIMER, max(0.0, when - self._io.local_now), partial(self._sweep, when))
