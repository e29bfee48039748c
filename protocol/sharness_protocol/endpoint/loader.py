"""An Endpoint's conversations: loads each on demand, hands it its mail, and forgets it when idle.

One that only waits for an absent member is *parked*: it leaves memory too, but for a line in the status
and an alarm. Mail, a send, a new link to the Router or that alarm brings it back.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Set
from functools import partial

from msgspec import Struct

from ..communication.members import Members
from ..core import limits
from ..core.io import Io, Then
from ..core.node import Rows
from .api import Stalled
from .conversation.log import Conversation
from .conversation.outbox import Room
from .conversation.outputs import Output
from .conversation.patience import Patience
from .conversation.seat import Seat
from .delivery.pipeline import Pipeline
from .gatekeeper import Gatekeeper
from .holdings import Holdings
from .keyring import Keyring
from .links.registry_link import RegistryLink
from .links.router_link import Arrival, RouterLink
from .losses import Losses
from .mail import Mail, Mailroom
from .settings import Settings
from .shelf import Shelf
from .store import tables as t
from .store.scope import Scope
from .strangers import Strangers, speaks_of_a_past
from .unfinished import Unfinished


class Loaded(Struct):
    conversation: Conversation
    pipeline: Pipeline
    """Takes its certified posts to the agent."""
    scope: Scope
    marked_busy: bool = False
    used_at: float = 0
    last_sender: bytes = b""


class _Parked(Struct, frozen=True):
    stalled: Stalled
    size: int
    since: float
    recovery_waits_for: list[str] | None


def _stalled(conversation: Conversation) -> Stalled:
    return Stalled(conversation.seat.address, len(conversation.outbox), conversation.waiting_for())


class Loader:
    def __init__(
        self,
        io: Io,
        settings: Settings,
        keyring: Keyring,
        losses: Losses,
        registry: RegistryLink,
        link: RouterLink,
        shelf: Shelf,
        gates: Gatekeeper,
        make_pipeline: Callable[[Scope, Rows], Pipeline],
    ) -> None:
        self._io, self._settings, self._link, self._gates = io, settings, link, gates
        self._keyring, self._losses, self._registry, self._shelf = keyring, losses, registry, shelf
        self._strangers = Strangers(io, settings, registry)
        self._leftovers: dict[bytes, Rows] = {}  # of abandoned ones, until they are created again
        self._make_pipeline, self._room = make_pipeline, Room()
        self._loaded: dict[bytes, Loaded] = {}
        self._loading: dict[bytes, list[Callable[[], object]]] = {}
        self._due: dict[bytes, None] = {}  # those that must be advanced before this Event ends
        self._idle: OrderedDict[bytes, None] = OrderedDict()
        self._parked: dict[bytes, _Parked] = {}
        self._pinned: Counter[bytes] = Counter()
        self._resting: set[bytes] = set()
        self._holdings = Holdings()
        self._mail = Mailroom(io, settings, keyring, gates, self._holdings, self._invite)
        self._before_boot: list[Then] | None = []
        self._unfinished = Unfinished(io)
        self._looked_at = 0.0

    def __iter__(self) -> Iterator[Conversation]:
        return (loaded.conversation for loaded in self._loaded.values())

    def boot(self, rows: Rows) -> None:
        self._unfinished.boot(rows)
        for id in t.BUSY.all(rows):
            self._load(id, restarting=True)
        self._look_at_unfinished()
        scans, self._before_boot = self._before_boot or [], None
        for scan in scans:
            scan()

    def get(self, id: bytes) -> Conversation | None:
        """Whoever gets a conversation may change it, so it is advanced afterwards."""
        self._wake(id)
        return self._loaded[id].conversation if id in self._loaded else None

    def open(self, id: bytes, then: Callable[[], object]) -> None:
        """Call `then` once the conversation is loaded, or is known not to be stored."""
        if id in self._loaded:
            then()
        else:
            self._load(id).append(then)

    def open_all(self, then: Callable[[], object]) -> None:
        """Call `then` once every conversation that has posts in its outbox is loaded."""
        for id in [id for id, parked in self._parked.items() if parked.stalled.posts]:
            self._load(id)
        self._io.after_reads(then)

    def stalled(self) -> list[Stalled]:
        every = (*map(_stalled, self), *(parked.stalled for parked in self._parked.values()))
        return [stalled for stalled in every if stalled.posts]

    def recovering(self) -> dict[str, list[str]]:
        """Whom each conversation waits for, before it signs again."""
        waits = {conversation.seat.address: conversation.recovery_waits_for for conversation in self}
        waits |= {parked.stalled.address: parked.recovery_waits_for for parked in self._parked.values()}
        return {address: names for address, names in sorted(waits.items()) if names is not None}

    def pin(self, id: bytes) -> None:
        """Keep a conversation in memory even if it is idle, until as many calls of `unpin`."""
        self._pinned[id] += 1

    def unpin(self, id: bytes) -> None:
        self._pinned -= Counter([id])
        self._wake(id)

    def create(self, members: Members) -> Conversation:
        """For a conversation that was found not to be stored, while it was pinned or in this same Event."""
        leftovers = self._leftovers.pop(members.id, {})
        return (self._loaded.get(members.id) or self._add(members, None, leftovers, None)).conversation

    def doubt(self) -> None:
        """Every conversation must recover from the latest loss."""
        for id, loaded in self._loaded.items():
            loaded.conversation.doubt()
            self._wake(id)
        for id in list(self._parked):
            self._load(id)
        self._each_stored(None, self._losses.begun)

    def keys_changed(self) -> None:
        for id, loaded in self._loaded.items():
            before = loaded.conversation.seat.cards
            loaded.conversation.seat.refresh()
            if loaded.conversation.seat.cards != before:
                loaded.conversation.resend(link_is_new=True)
                self._wake(id)
        for id in [id for id, parked in self._parked.items() if parked.stalled.posts]:
            self._retry(id, link_is_new=True)

    def remind(self, names: Set[str], then: Then) -> None:
        """Tell these agents of every conversation with them. At `then`, a Crash would not forget to."""
        if names:
            self._each_stored(names, then)
        else:
            then()

    def _each_stored(self, names: Set[str] | None, then: Then) -> None:
        def start_again(id: bytes) -> None:
            if conversation := self.get(id):
                self._loaded[id].marked_busy = True
                conversation.start_again_with(names or ())

        def found(rows: Rows) -> None:
            for summary in t.SUMMARIES.all(rows).values():
                if names is None or not names.isdisjoint(summary.members):
                    t.BUSY.put(self._io, b"", summary.conversation)
                    self.open(summary.conversation, partial(start_again, summary.conversation))
            then()

        self._io.scan(t.SUMMARIES.prefix, found)

    def reconnected(self) -> None:
        for id, loaded in self._loaded.items():
            loaded.conversation.resend(link_is_new=True)
            self._wake(id)
        for id in list(self._parked):
            self._retry(id, link_is_new=True)

    def receive(self, arrival: Arrival) -> None:
        """Raises `Malformed`."""
        if (id := self._mail.add(arrival)) is None:
            return
        if self._listening(id):
            self._link.still_reading(id, self._mail.first(id).number)
        self._wake(id)
        if id not in self._loaded:
            self._load(id)

    def advance(self) -> Iterator[tuple[Loaded, Output]]:
        """Advance every conversation that something has happened to, one message at a time."""
        while self._due:
            id = next(iter(self._due))
            del self._due[id]
            rests = self._gates.pace.must_rest
            if id in self._mail and id not in self._loading and self._listening(id) and not rests:
                self._hand_over_next(id)
            if loaded := self._loaded.get(id):
                for output in loaded.conversation.advance(has_unread_mail=id in self._mail):
                    yield loaded, output
                self._file(id, loaded)
                if loaded.conversation.behind:
                    self._take_turn(id, loaded.last_sender)
            if id not in self._loading and self._listening(id):
                self._link.still_reading(id, self._mail.first(id).number if id in self._mail else None)
                if id in self._mail:
                    self._take_turn(id, b"")
        while len(self._idle) > limits.IDLE_CONVERSATIONS:
            id = self._idle.popitem(last=False)[0]
            if self._may_evict(id):
                self._evict(id)

    def _hand_over_next(self, id: bytes) -> None:
        mail, loaded = self._mail.first(id), self._loaded.get(id)
        if loaded or not self._search(id, mail):
            self._mail.hand_over_first(id, loaded.conversation if loaded else None)
            if loaded := self._loaded.get(id):
                loaded.used_at, loaded.last_sender = self._io.now, mail.message.sender
            else:
                self._holdings.forget(id)

    def _search(self, id: bytes, mail: Mail) -> bool:
        """True if the mail must wait, while it looks for a conversation that it may have forgotten."""

        def found(members: Members | None) -> None:
            if members:
                self.create(members)
            self._wake(id)
            for then in self._loading.pop(id):
                then()

        if mail.searched or not speaks_of_a_past(mail.body):
            return False
        mail.searched, self._loading[id] = True, []
        self._strangers.find(id, mail.message, mail.body, found)
        return True

    def _take_turn(self, id: bytes, sender: bytes) -> None:
        def rested() -> None:
            self._resting.remove(id)
            self._wake(id)

        if not self._gates.pace.must_rest:
            self._wake(id)
        elif id not in self._resting:
            self._resting.add(id)
            self._gates.pace.after_rest(
                self._mail.first(id).message.sender if id in self._mail else sender, rested
            )

    def _wake(self, id: bytes) -> None:
        self._due[id] = None

    def _listening(self, id: bytes) -> bool:
        return id not in self._loaded or self._loaded[id].conversation.listening

    def _file(self, id: bytes, loaded: Loaded) -> None:
        """Note whether it has work that boot must find."""
        busy = loaded.conversation.busy or loaded.pipeline.busy
        if not self._mail.is_half_read(id):
            self._holdings.recount(id, loaded.conversation.pinned)
        self._idle.pop(id, None)
        if not busy:
            self._idle[id] = None
            loaded.scope.cancel_timer("park")
        elif loaded.conversation.only_waiting and not loaded.scope.has_timer("park"):
            loaded.scope.set_timer("park", limits.PARK_AFTER, partial(self._park, id, self._io.now))
        if busy != loaded.marked_busy:
            loaded.marked_busy = busy
            if busy:
                t.BUSY.put(self._io, b"", id)
            else:
                self._io.delete(t.BUSY.key(id))
        if id in self._unfinished and loaded.conversation.head.records:
            self._unfinished.remove(id)

    def _invite(self, members: Members, sender: str) -> Conversation | None:
        if self._unfinished.admit(members.id, sender):
            return self.create(members)
        if self._io.now > self._looked_at + limits.RETRY_DELAY_MAX:
            self._look_at_unfinished()
        self._io.note("message_dropped")
        return None

    def _look_at_unfinished(self) -> None:
        """Loading one gives it up, if it is old enough."""
        self._looked_at = self._io.now
        for id in self._unfinished:
            if id in self._idle and self._may_evict(id):
                self._evict(id)
            if id not in self._loaded:
                self._load(id)

    def _may_evict(self, id: bytes) -> bool:
        return id not in self._pinned and id not in self._resting and not self._mail.is_half_read(id)

    def _evict(self, id: bytes) -> None:
        self._idle.pop(id, None)
        del self._loaded[id]
        self._holdings.forget(id)

    def _abandons(self, id: bytes, loaded: Loaded, rows: Rows) -> bool:
        if (invited_at := loaded.scope.get(t.INVITED_AT, rows)) is None:
            loaded.scope.put(t.INVITED_AT, self._io.now)
        elif self._io.now > invited_at + limits.UNFINISHED_SECONDS and loaded.conversation.abandon():
            loaded.scope.close()
            self._evict(id)
            self._unfinished.remove(id)
            self._io.delete(t.BUSY.key(id))
            return True
        return False

    def _park(self, id: bytes, unless_used_after: float) -> None:
        conversation, loaded = self._loaded[id].conversation, self._loaded[id]
        active = max(loaded.used_at, conversation.patience.since) > unless_used_after
        active = active or conversation.seat.is_sending() or id in self._mail
        if conversation.only_waiting and not (active or loaded.pipeline.busy or id in self._pinned):
            loaded.scope.close()
            del self._loaded[id]
            self._parked[id] = _Parked(
                _stalled(conversation),
                conversation.outbox.size,
                conversation.patience.since,
                conversation.recovery_waits_for,
            )
            at = min(
                self._io.now + conversation.patience.delay(limits.PARK_AFTER), conversation.next_deadline
            )
            self._io.set_alarm(f"parked/{id[:8].hex()}", at, partial(self._retry, id))
            self._io.note("conversation_parked")

    def _retry(self, id: bytes, *, link_is_new: bool = False) -> None:
        def resend() -> None:
            if conversation := self.get(id):
                conversation.resend(link_is_new=link_is_new)

        self._load(id).append(resend)

    def _load(self, id: bytes, *, restarting: bool = False) -> list[Callable[[], object]]:
        def found(rows: Rows) -> None:
            if parked := self._parked.pop(id, None):
                self._room.count(-parked.stalled.posts, -parked.size)
                self._io.cancel_timer(f"parked/{id[:8].hex()}")
            if (charter := t.CHARTER.get(rows, b"", id)) and id not in self._loaded:
                members = Members(self._settings.registry_key, charter.cards)
                loaded = self._add(members, charter.key, rows, parked.since if parked else None)
                self._holdings.watch(id)
                if restarting or parked:
                    loaded.marked_busy = True
                    loaded.conversation.restarted()
                if id in self._unfinished and self._abandons(id, loaded, rows):
                    return self._io.scan(t.LIVE + id, found)
            elif id not in self._loaded:
                if restarting or parked:
                    self._io.delete(t.BUSY.key(id))
                if id in self._unfinished:  # it stopped before it had answered
                    self._unfinished.remove(id)
                if spent := rows.get(key := t.SPENT.key(b"", id)):
                    self._leftovers[id] = {key: spent}
            self._wake(id)
            for then in self._loading.pop(id):
                then()

        if id not in self._loading:
            self._loading[id], scan = [], partial(self._io.scan, t.LIVE + id, found)
            if self._before_boot is None:
                scan()
            else:
                self._before_boot.append(scan)
        return self._loading[id]

    def _add(self, members: Members, key: bytes | None, rows: Rows, waiting_since: float | None) -> Loaded:
        scope = Scope(self._io, members.id, self._wake)
        seat = Seat(self._io, self._keyring, self._link, members, key)
        patience = Patience(self._io, waiting_since)
        conversation = Conversation(
            scope, seat, self._gates, self._room, patience, self._losses, self._registry, self._shelf, rows
        )
        self._loaded[members.id] = Loaded(conversation, self._make_pipeline(scope, rows), scope)
        self._wake(members.id)
        return self._loaded[members.id]
