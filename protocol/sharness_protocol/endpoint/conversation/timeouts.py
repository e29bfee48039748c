"""When to repeat oneself, and when a round has timed out.

Silence ends no round: whoever is away, slow or still downloading could not finish a later one either.
A round has timed out only if this member nudged the others, enough of them spoke up, and still nothing
changed by the next tick.
"""

from collections.abc import Callable

from ...communication.agreement import Agreement
from ...communication.records import Kind
from ...communication.router_wire import STRIDE
from ...core import limits
from ..store.scope import Scope
from .patience import Patience
from .seat import Seat

_TIMER = "resend"


def pause_between_repeats(members: int) -> float:
    """How long after it last repeated itself a member ignores nudges.

    Everyone answers a nudge to everyone, in a message that lists them all. Those answers may take half of the
    slowest link. With more, a large group's nudges queue up, and each sets off new answers as it arrives.
    """
    answers = members * (300 + 34 * members)  # bytes, roughly
    return max(limits.RESEND_DELAY / 2, 2 * answers / limits.SLOWEST_LINK_BYTES_PER_SECOND)


class Timeouts:
    """Calls `on_tick`, with whether the round has timed out, for as long as it is kept running."""

    def __init__(self, scope: Scope, seat: Seat, patience: Patience, on_tick: Callable[[bool], None]) -> None:
        self._scope, self._seat, self._patience, self._on_tick = scope, seat, patience, on_tick

    def begin(self, agreement: Agreement) -> None:
        self._agreement = agreement
        self._present = {self._seat.me}  # who has spoken since the last tick
        self._at_last_tick: tuple[int, ...] | None = None
        self._timeouts = self._travelling = 0
        self._may_help = True
        self._scope.cancel_timer(_TIMER)

    def heard(self, sender: str) -> None:
        self._present.add(sender)

    def run(self, travelling: int, next_round_may_help: bool) -> None:
        """`travelling` is the size of the record that some member may still be downloading."""
        woken, self._may_help = next_round_may_help and not self._may_help, next_round_may_help
        grown, self._travelling = travelling > self._travelling + STRIDE, travelling
        least = self._least()
        delay = least if woken or self._enough_present else self._patience.delay(least)
        # A tick that was set for a long absence comes forward once there are signs of life.
        if grown or not self._scope.has_timer(_TIMER) or self._due > self._scope.io.now + delay + least:
            self._set(delay)

    def _set(self, delay: float) -> None:
        self._due = self._scope.io.now + delay
        self._scope.set_timer(_TIMER, delay, self._tick)

    def stop(self) -> None:
        self._at_last_tick = None
        self._scope.cancel_timer(_TIMER)

    @property
    def _enough_present(self) -> bool:
        agreement = self._agreement
        kind = Kind.DURABLE if agreement.ballot.staged else Kind.ACTION
        return self._may_help and len(self._present) >= agreement.members.needed(kind, agreement.height)

    def _least(self) -> float:
        members = self._seat.members
        # Where everyone must sign, nobody can be outvoted, and a tick only mends the rare lost message.
        base = limits.RESEND_DELAY + limits.DELAY_PER_MEMBER * members.n if members.f else limits.DIRECT_DELAY
        travel = self._travelling / limits.SLOWEST_LINK_BYTES_PER_SECOND
        return min(base * 1.5 ** min(self._timeouts, 16), limits.RESEND_DELAY_MAX) + travel

    def _tick(self) -> None:
        if (early := self._least() - self._patience.waited) > limits.TIMER_SLACK and self._patience.waited:
            return self._set(early)  # it has got somewhere meanwhile
        if self._seat.is_sending():
            return  # nobody can have answered what is still on its way out
        tally, round = self._agreement.tally, self._agreement.round
        now = round, tally.answers_in(round), len(tally.durables)
        timed_out = self._enough_present and now == self._at_last_tick
        self._timeouts += timed_out
        self._present, self._at_last_tick = {self._seat.me}, now
        self._on_tick(timed_out)
