"""The feed: where messages get their one order, and wait in a bounded backlog per recipient.

A Router keeps its feed in memory, or shares one with other Routers by speaking these same
commands over a link. Commands take effect, and are answered, in the order that they were given.
The script behind a shared feed, `sharness/backends/feed.lua`, keeps the same rules as this module:

- A backlog holds a sender's message id once. A resend is queued only after the first copy has gone.
- What one sender has in one backlog is its *share*. A backlog that is over a limit takes from its
  largest share. A feed that is over its total takes from the sender whose shares add up to most,
  and from the largest of those.
- An absent agent's share loses its newest message, since a chain of records is useful only from its
  start. A connected agent's loses its oldest, which was handed over longest ago.
- A backlog expires when its agent has been away, and nobody has written to it, for `BACKLOG_EXPIRY`.
- A dropped message leaves a hole in the numbering. If the agent had not seen it, its next Welcome
  starts a new epoch. So an agent that misses that Welcome does not resume at the one after, either.
"""

import heapq
from collections import OrderedDict

from ..core import limits
from ..core.encoding import Codec, Value, ordinal
from .router_wire import Delivery, Welcome

# Bytes of bookkeeping, so that tiny messages count too, and so do backlogs for made-up recipients.
_MESSAGE_OVERHEAD = 256
_SHARE_OVERHEAD = 2048


class Append(Value, frozen=True, tag="append"):
    """Add `message`, in one step, to every recipient's backlog that does not hold this sender's `id`."""

    sender: bytes
    id: bytes
    recipients: tuple[bytes, ...]
    message: bytes


class Follow(Value, frozen=True, tag="follow"):
    """Answered, under `ticket`, by a Welcome, what is left of the backlog, and all that is appended."""

    agent: bytes
    ticket: int
    epoch: bytes
    seen: int


class Unfollow(Value, frozen=True, tag="unfollow"):
    agent: bytes


class Trim(Value, frozen=True, tag="trim"):
    """The agent has its deliveries up to `seen`."""

    agent: bytes
    seen: int


class Fed(Value, frozen=True, tag="fed"):
    """Something to pass on to the follower with this ticket. None ends a Follow that cannot go on."""

    ticket: int
    item: Welcome | Delivery | None


class Dropped(Value, frozen=True, tag="dropped"):
    """How many messages left backlogs unacknowledged, for each of the two reasons."""

    over_limit: int
    expired: int


Command = Append | Follow | Unfollow | Trim
COMMAND: Codec[Command] = Codec(Command)
FED: Codec[Fed | Dropped] = Codec(Fed | Dropped)


class _Sizes:
    """Sizes by name. Changing one is cheap, because they are ranked only when the largest is asked for."""

    __slots__ = ("_changed", "_ranked", "sizes")

    def __init__(self) -> None:
        self.sizes: dict[bytes, int] = {}
        self._changed: set[bytes] = set()
        self._ranked: list[tuple[int, bytes]] = []  # a heap, in which outdated sizes linger

    def add(self, name: bytes, change: int) -> None:
        if size := self.sizes.get(name, 0) + change:
            self.sizes[name] = size
            self._changed.add(name)
        else:
            del self.sizes[name]
            self._changed.discard(name)

    def largest(self) -> bytes:
        if len(self._ranked) > 2 * len(self.sizes):
            self._ranked, self._changed = [], set(self.sizes)
        while self._changed:
            name = self._changed.pop()
            heapq.heappush(self._ranked, (-self.sizes[name], name))
        while self.sizes.get(self._ranked[0][1]) != -self._ranked[0][0]:
            heapq.heappop(self._ranked)
        return self._ranked[0][1]


class _Share:
    __slots__ = ("numbers", "sender", "size")

    def __init__(self, sender: bytes) -> None:
        self.sender = sender
        self.numbers: OrderedDict[bytes, int] = OrderedDict()  # by message id, the oldest first
        self.size = 0


class _Backlog:
    __slots__ = ("agent", "entries", "epoch", "last", "lost", "shares", "size", "ticket", "trimmed")

    def __init__(self, agent: bytes, epoch: bytes) -> None:
        self.agent, self.epoch = agent, epoch
        self.entries: OrderedDict[int, tuple[_Share, bytes]] = OrderedDict()  # messages, by number
        self.shares: dict[bytes, _Share] = {}
        self.last = self.trimmed = self.lost = 0  # the highest numbers given out, acknowledged and dropped
        self.size = 0
        self.ticket: int | None = None


class MemoryFeed:
    def __init__(self, life: bytes, backlog_messages: int = limits.BACKLOG_MESSAGES) -> None:
        self.size = 0
        self._life = life
        self._backlog_messages = backlog_messages
        self._epochs = 0
        self._backlogs: dict[bytes, _Backlog] = {}
        self._expiries: OrderedDict[bytes, float] = OrderedDict()  # of absent agents, the soonest first
        self._senders = _Sizes()
        self._shares_of: dict[bytes, _Sizes] = {}  # by sender, and then by recipient
        self._over_limit = 0

    def run(self, command: Command, now: float) -> list[Fed | Dropped]:
        fed: list[Fed | Dropped] = []
        self._over_limit, expired = 0, self._expire(now)
        match command:
            case Append():
                for agent in command.recipients:
                    fed += self._append(self._touch(agent, now), command)
                while self.size > limits.TOTAL_BACKLOG_BYTES:
                    sender = self._senders.largest()
                    backlog = self._backlogs[self._shares_of[sender].largest()]
                    self._drop(backlog, backlog.shares[sender])
            case Trim(agent, seen) if agent in self._backlogs:
                self._trim(self._backlogs[agent], seen)
            case Follow(agent):
                fed += self._follow(self._touch(agent, now), command)
            case Unfollow(agent) if agent in self._backlogs:
                self._backlogs[agent].ticket = None
                self._touch(agent, now)
        if self._over_limit or expired:
            fed.append(Dropped(self._over_limit, expired))
        return fed

    def _touch(self, agent: bytes, now: float) -> _Backlog:
        if (backlog := self._backlogs.get(agent)) is None:
            backlog = self._backlogs[agent] = _Backlog(agent, self._new_epoch())
        if backlog.ticket is None:
            self._expiries[agent] = now + limits.BACKLOG_EXPIRY
            self._expiries.move_to_end(agent)
        return backlog

    def _new_epoch(self) -> bytes:
        self._epochs += 1
        return self._life + ordinal(self._epochs)

    def _append(self, backlog: _Backlog, append: Append) -> list[Fed]:
        if (share := backlog.shares.get(append.sender)) is None:
            share = backlog.shares[append.sender] = _Share(append.sender)
        elif append.id in share.numbers:
            return []
        number = backlog.last = backlog.last + 1
        share.numbers[append.id] = number
        backlog.entries[number] = share, append.message
        self._resize(backlog, share, len(append.message) + _MESSAGE_OVERHEAD)
        # This sender comes first, so that it loses a tie.
        while len(backlog.entries) > self._backlog_messages:
            self._drop(backlog, max(share, *backlog.shares.values(), key=lambda each: len(each.numbers)))
        while backlog.size > limits.BACKLOG_BYTES:
            self._drop(backlog, max(share, *backlog.shares.values(), key=lambda each: each.size))
        return [] if backlog.ticket is None else [Fed(backlog.ticket, Delivery(number, append.message))]

    def _follow(self, backlog: _Backlog, follow: Follow) -> list[Fed]:
        backlog.ticket = follow.ticket
        self._expiries.pop(backlog.agent, None)
        resumed = follow.epoch == backlog.epoch and backlog.trimmed <= follow.seen <= backlog.last
        if resumed:
            self._trim(backlog, follow.seen)
        if backlog.lost > backlog.trimmed:
            backlog.epoch, backlog.lost, resumed = self._new_epoch(), 0, False
        waiting = [Delivery(number, message) for number, (_, message) in backlog.entries.items()]
        welcome = Welcome(backlog.epoch, backlog.trimmed, resumed)
        return [Fed(follow.ticket, welcome), *(Fed(follow.ticket, each) for each in waiting)]

    def _trim(self, backlog: _Backlog, seen: int) -> None:
        backlog.trimmed = max(backlog.trimmed, min(seen, backlog.last))
        while backlog.entries and (number := next(iter(backlog.entries))) <= seen:
            self._remove(backlog, backlog.entries[number][0], newest=False)

    def _drop(self, backlog: _Backlog, share: _Share) -> None:
        absent = backlog.ticket is None
        backlog.lost = max(backlog.lost, self._remove(backlog, share, newest=absent))
        self._over_limit += 1
        if absent and not backlog.entries:
            del self._backlogs[backlog.agent], self._expiries[backlog.agent]

    def _expire(self, now: float) -> int:
        expired = 0
        while self._expiries and next(iter(self._expiries.values())) <= now:
            backlog = self._backlogs.pop(self._expiries.popitem(last=False)[0])
            expired += len(backlog.entries)
            self._trim(backlog, backlog.last)
        return expired

    def _remove(self, backlog: _Backlog, share: _Share, *, newest: bool) -> int:
        """Take one message off an end of the share, and return its number."""
        number = share.numbers.popitem(last=newest)[1]
        self._resize(backlog, share, -len(backlog.entries.pop(number)[1]) - _MESSAGE_OVERHEAD)
        return number

    def _resize(self, backlog: _Backlog, share: _Share, change: int) -> None:
        sender, was_empty = share.sender, not share.size
        share.size += change
        backlog.size += change
        if was_empty:
            change += _SHARE_OVERHEAD
            if sender not in self._shares_of:
                self._shares_of[sender] = _Sizes()
        elif not share.size:
            change -= _SHARE_OVERHEAD
            del backlog.shares[sender]
        self.size += change
        self._senders.add(sender, change)
        self._shares_of[sender].add(backlog.agent, change)
        if sender not in self._senders.sizes:
            del self._shares_of[sender]
