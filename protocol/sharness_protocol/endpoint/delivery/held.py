"""Deliveries that the firewall kept from the agent, until the owner releases or drops them."""

from collections import deque
from functools import partial

from msgspec import Struct, field

from ...core import limits
from ...core.io import Io, Then
from ...core.node import Rows
from ...identity.addresses import format_address, parse_address
from ..api import Caller, Held, ReadHeld, ReleaseOrDrop, SetAside
from ..gatekeeper import Gatekeeper
from ..store import tables as t
from ..store.rows import Fields
from .inbox import Inbox, Sift, parse_id, scan_page


class _Order(Struct):
    caller: Caller[int]
    release: bool
    ids: set[str] | None
    address: str | None
    count: int = 0
    still_held: set[str] = field(default_factory=set)


class HeldDeliveries:
    def __init__(self, io: Io, me: str, inbox: Inbox, gates: Gatekeeper) -> None:
        self._io, self._me, self._inbox, self._gates = io, me, inbox, gates
        self.tripped: dict[str, str] = {}
        """The conversations whose loop breaker has tripped, with the rule."""
        self._orders: deque[_Order] = deque()  # one at a time, or a delivery could be released twice

    def boot(self, rows: Rows) -> None:
        self.tripped = {address.decode(): rule for address, rule in t.TRIPPED.all(rows).items()}

    def trip(self, address: str, rule: str) -> None:
        self.tripped[address] = rule
        t.TRIPPED.put(self._io, rule, address)
        self._io.note("loop_broken")
        self._io.changed("status")

    def hold(self, fields: Fields, rule: str) -> None:
        id = self._inbox.new_id()
        t.HELD.put(self._io, Held(id, rule, fields), id)
        self._log(
            next((gate for gate in ("rely", "runtime") if rule.startswith(gate)), "process"),
            "held",
            rule,
            fields,
        )

    def set_aside(self, caller: Caller[None], order: SetAside) -> None:
        def taken(fields: Fields | None) -> None:
            if fields is not None:
                self.hold(
                    fields | {"retried": True},
                    "runtime: " + "".join(filter(str.isprintable, order.reason[:200])),
                )
            caller.reply(None)

        self._inbox.take(parse_id(order.delivery_id), taken)

    def read(self, caller: Caller[list[Held]], query: ReadHeld) -> None:
        def found(rows: Rows) -> None:
            caller.reply(list(t.HELD.all(rows).values()))

        scan_page(self._io, t.HELD.prefix, parse_id(query.after) if query.after else "", query.limit, found)

    def sift(self, sift: Sift, then: Then, after: str = "") -> None:
        def drop(id: str) -> None:
            self._io.delete(t.HELD.key(id))
            self._io.changed("held")

        def found(rows: Rows) -> None:
            page = {held.held_id: held.delivery for held in t.HELD.all(rows).values()}
            sift(page, drop, partial(self.sift, sift, then, max(page)) if page else then)

        scan_page(self._io, t.HELD.prefix, after, limits.INBOX_PAGE, found)

    def release_or_drop(self, caller: Caller[int], order: ReleaseOrDrop) -> None:
        ids = None if order.held_ids is None else {parse_id(id) for id in order.held_ids}
        address = (
            None
            if order.address is None
            else format_address(parse_address(order.address, self._me), self._me)
        )
        self._orders.append(_Order(caller, order.release, ids, address))
        if len(self._orders) == 1:
            self._scan()

    def _go_through_page(self, rows: Rows) -> None:
        waiting, page = self._orders[0], list(t.HELD.all(rows).values())
        for held in page:
            address = held.delivery["address"]
            if waiting.address in (None, address) and (waiting.ids is None or held.held_id in waiting.ids):
                waiting.count += 1
                self._io.delete(t.HELD.key(held.held_id))
                self._log("owner", "released" if waiting.release else "dropped", held.rule, held.delivery)
                if waiting.release:
                    self._inbox.add(held.delivery, was=held.held_id)
                elif held.delivery["sender"]:
                    t.DROPPED.put(self._io, b"", held.delivery["post_id"])
            elif address in self.tripped:
                waiting.still_held.add(address)
        if page:
            return self._scan(page[-1].held_id)
        for address in [address for address in self.tripped if address not in waiting.still_held]:
            del self.tripped[address]
            self._io.delete(t.TRIPPED.key(address))
            self._io.changed("status")
        waiting.caller.reply(waiting.count)
        self._orders.popleft()
        if self._orders:
            self._scan()

    def _scan(self, after: str = "") -> None:
        scan_page(self._io, t.HELD.prefix, after, limits.INBOX_PAGE, self._go_through_page)

    def _log(self, gate: str, action: str, rule: str, fields: Fields) -> None:
        self._gates.log(gate, action, rule, fields["sender"], fields["address"], fields["post_id"])
        self._io.changed("held")
