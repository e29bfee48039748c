"""Finds out when it is safe to sign again, after a loss.

Until then the member is *unsure*: it fetches, commits and delivers, but signs no statement. It asks every
other member for a Reminder, and one of two things ends that:

    it holds                                              and so
    ----------------------------------------------------  -------------------------------------------
    a Reminder for its own head, from everyone            it keeps out of every round that they know
                                                          it may have spoken in
    a *marker* that it made since the loss, certified     its old self never reached a later height

In a group that can outvote a member, Reminders are not enough once anyone has signed at the open height:
the old self may have staged that record, and the new one would deny it. So it stays out of that height,
and ends it with the marker, which is an empty post.
"""

from collections.abc import Callable

from msgspec.structs import replace

from ...communication.messages import Head, Recall, Reminder
from ...core import limits
from ...core.node import Rows
from ..losses import Losses
from ..store import tables as t
from ..store.rows import Recovering, Spent
from ..store.scope import Scope
from .patience import Patience
from .seat import Seat
from .stored_history import StoredHistory

_TIMER = "recall"
AskWhoIsUpgraded = Callable[[tuple[str, ...], Callable[[tuple[str, ...] | None], object]], None]


class Recovery:
    def __init__(
        self,
        scope: Scope,
        seat: Seat,
        losses: Losses,
        upgraded: AskWhoIsUpgraded,
        patience: Patience,
        history: StoredHistory,
        rows: Rows,
    ) -> None:
        self._scope, self._seat, self._losses, self._patience = scope, seat, losses, patience
        self._ask_who_is_upgraded, self._history = upgraded, history
        self._row = self._stored = scope.get(t.RECOVERY, rows) or Recovering()
        if losses.latest and not losses.recent and not rows:
            self._row = Recovering(losses.latest.id, sure=True)
        self._first_release: set[str] | None = None  # the peers that cannot answer a Recall
        self._asked_at: int | None = None
        self._asks = 0
        self.busy = False

    @property
    def unsure(self) -> bool:
        loss = self._losses.latest
        return loss is not None and (self._row.loss != loss.id or not self._row.sure)

    def may_have_signed(self, height: int) -> bool:
        return self.unsure or height < self._row.doubt_below

    def agent_may_have_had(self, height: int, sent_at: int) -> bool:
        loss = self._losses.latest
        return bool(
            loss and loss.seen_below and (self.may_have_signed(height) or sent_at <= loss.seen_before)
        )

    @property
    def reminders(self) -> dict[str, Reminder]:
        loss = self._losses.latest
        return self._row.reminders if loss and loss.id == self._row.loss else {}

    @property
    def forgotten_by_all(self) -> int:
        """The records below this height have lost their content everywhere."""
        reminders = self.reminders
        return min(
            (reminders[p].forgotten if p in reminders else 0 for p in self._seat.in_good_standing), default=0
        )

    def awaited(self, records: int) -> list[str]:
        answered = {peer for peer, said in self.reminders.items() if said.records == records}
        return [peer for peer in self._seat.in_good_standing if peer not in answered]

    def wants_marker(self, records: int) -> bool:
        members = self._seat.members
        possible = members.f and records and len(self._seat.reachable) >= members.q
        return bool(self.busy and possible and (self._asks > 1 or not self.awaited(records)))

    def yields(self, height: int, round: int, *, refused: bool) -> bool:
        """In a pair, the old self may have been alone in committing what the peer voted for early."""
        row = self._row
        if height < row.yield_below and (refused or round > row.yield_round):
            self.stop_yielding()
        return height < self._row.yield_below

    def stop_yielding(self) -> None:
        if self._row.yield_below:
            self._row = replace(self._row, yield_below=0)

    def heard(self, peer: str, reminder: Reminder) -> None:
        if self.unsure and self._losses.latest and reminder.loss == self._losses.latest.id:
            self._row = Recovering(reminder.loss, reminders=self.reminders | {peer: reminder})
            self._patience.progressed()

    def heard_head(self, peer: str, records: int, round: int) -> None:
        """All that a member of the first release can tell. `round` is the highest that anyone has shown."""
        loss = self._losses.latest
        if loss and self._asks > 1 and peer in (self._first_release or ()) and peer in self.awaited(records):
            used = round + 1 if records else -1
            self.heard(peer, Reminder(loss.id, records, used, records, signed=records > 0))

    def reconnected(self) -> None:
        self._asked_at = None

    def advance(self, records: int, *, needed: bool, fetching: bool) -> Spent | None:
        """`needed`: there is a history, or something to vote on. Once sure, returns the rounds to avoid."""
        seat = self._seat
        self.busy = self.unsure and needed and seat.has_quorum(seat.in_good_standing, records)
        if not self.busy:
            self._scope.cancel_timer(_TIMER)
            self._asked_at, self._asks = None, 0
        elif not (awaited := self.awaited(records)):
            return self._settle(records)
        elif seat.ready and not fetching:
            moved_on = self._asked_at != records and not seat.members.f
            if moved_on or self._asked_at is None or not self._scope.has_timer(_TIMER):
                self._ask(records, awaited)
        return None

    def marker_committed(self, records: int) -> None:
        assert self._losses.latest
        self._row = Recovering(self._losses.latest.id, sure=True, doubt_below=records)
        self.busy = False
        self._scope.cancel_timer(_TIMER)

    def store(self, *, begin: bool) -> None:
        """With `begin`, even if that makes it the conversation's first row."""
        if self._row is not self._stored and begin:
            self._stored = self._row
            self._scope.put(t.RECOVERY, self._row)

    def _ask(self, records: int, awaited: list[str]) -> None:
        loss, seat = self._losses.latest, self._seat
        assert loss is not None
        self._asked_at, self._asks = records, self._asks + 1
        seat.send(Recall(loss.id, records, self._history.head.head), awaited)
        if self._first_release is None:
            self._ask_who_is_upgraded(seat.peers, self._scope.waking(self._told_who))
        old = [peer for peer in awaited if peer in (self._first_release or ())]
        if old:
            seat.send(Head(records, ask=True), old)
        if not records and self._asks > 2:  # one that has never heard of this conversation says nothing
            for peer in old:
                if peer not in self.reminders:
                    self.heard(peer, Reminder(loss.id, 0))
        delay = limits.DIRECT_DELAY / 2 if self._asks < 4 else self._patience.delay(limits.DIRECT_DELAY)
        self._scope.set_timer(_TIMER, delay, lambda: None)

    def _told_who(self, upgraded: tuple[str, ...] | None) -> None:
        if upgraded is not None:
            self._first_release = set(self._seat.peers).difference(upgraded)

    def _settle(self, records: int) -> Spent | None:
        members, loss = self._seat.members, self._losses.latest
        said = [self.reminders[peer] for peer in self._seat.in_good_standing]
        assert loss is not None
        dispensable = sum(not one.unsure for one in said) >= members.q
        if dispensable and any(one.staged or (one.signed and records) for one in said):
            if not self._scope.has_timer(_TIMER) and self._seat.ready:  # they may have moved on since
                self._ask(records, list(self._seat.in_good_standing))
            return None
        used, until = max(one.used for one in said), max(one.until for one in said)
        if members.n > 2:
            until = min(
                until, records + 1
            )  # nobody gets further ahead, so a liar cannot keep it out for long
        spent = Spent(until, used + bool(members.f)) if used >= 0 else Spent()
        ahead = records + said[0].ahead if members.n == 2 else 0
        self._row = Recovering(loss.id, True, {}, max(spent.until + 1, ahead), ahead, said[0].round)
        self.busy = False
        self._scope.cancel_timer(_TIMER)
        return spent
