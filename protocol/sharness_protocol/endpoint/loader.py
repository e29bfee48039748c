"""An Endpoint's conversations: loads each on demand, hands it its mail, and forgets it when idle.

One that only waits for an absent member is *parked*: it leaves memory too, but for a line in the status
and an alarm. Mail, a send, a new link to the Router or that alarm brings it back.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from ..communication.members import Members, conversation_id
from ..communication.messages import BUNDLE, LETTER, Bundle, Letter, Message
from ..communication.router_wire import SignedMessage
from ..communication.sealing import BODY, Keyed, decrypt, unseal
from ..core import limits
from ..core.encoding import Malformed, require
from ..core.io import Io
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
from .links.router_link import Arrival, RouterLink
from .settings import Settings
from .store import tables as t
from .store.scope import Scope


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


class _Mail(Struct, frozen=True):
    number: int
    message: SignedMessage
    body: Keyed | Letter
    sender: str = ""

    @property
    def weight(self) -> int:
        least = limits.QUEUED_BYTES_PER_SENDER // limits.QUEUED_MESSAGES_PER_SENDER
        return max(len(self.message.body), least)


def _stalled(conversation: Conversation) -> Stalled:
    return Stalled(conversation.seat.address, len(conversation.outbox), conversation.waiting_for())


class Loader:
    def __init__(
        self,
        io: Io,
        settings: Settings,
        link: RouterLink,
        gates: Gatekeeper,
        make_pipeline: Callable[[Scope, Rows], Pipeline],
    ) -> None:
        self._io, self._settings, self._link, self._gates = io, settings, link, gates
        self._make_pipeline, self._room = make_pipeline, Room()
        self._loaded: dict[bytes, Loaded] = {}
        self._loading: dict[bytes, list[Callable[[], object]]] = {}
        self._due: dict[bytes, None] = {}  # those that must be advanced before this Event ends
        self._idle: OrderedDict[bytes, None] = OrderedDict()
        self._parked: dict[bytes, _Parked] = {}
        self._pinned: set[bytes] = set()
        self._mail: dict[bytes, deque[_Mail]] = {}
        self._queued: Counter[bytes] = Counter()  # the weight of that mail, by sender
        self._reading: dict[bytes, Iterator[None]] = {}  # where the first mail is half read
        self._resting: set[bytes] = set()
        self._holdings = Holdings()
        self._unfinished: dict[bytes, str] = {}
        self._unfinished_by: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Conversation]:
        return (loaded.conversation for loaded in self._loaded.values())

    def boot(self, rows: Rows) -> None:
        self._unfinished = t.UNFINISHED.all(rows)
        self._unfinished_by.update(self._unfinished.values())
        for id in t.BUSY.all(rows):
            self._load(id, restarting=True)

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

    def pin(self, id: bytes) -> None:
        """Keep a conversation in memory even if it is idle."""
        self._pinned.add(id)

    def unpin(self, id: bytes) -> None:
        self._pinned.remove(id)
        self._wake(id)

    def create(self, members: Members) -> Conversation:
        """For a conversation that was found not to be stored, while it was pinned or in this same Event."""
        return (self._loaded.get(members.id) or self._add(members, None, {}, None)).conversation

    def reconnected(self) -> None:
        for id, loaded in self._loaded.items():
            loaded.conversation.resend(link_is_new=True)
            self._wake(id)
        for id in list(self._parked):
            self._retry(id, link_is_new=True)

    def receive(self, arrival: Arrival) -> None:
        """Raises `Malformed`."""
        message = arrival.message
        id, mail = self._sort(arrival.number, message)
        if self._queued[message.sender] + mail.weight > limits.QUEUED_BYTES_PER_SENDER:
            return self._io.note("message_dropped")
        self._queued[message.sender] += mail.weight
        if id not in self._mail and self._listening(id):
            self._link.still_reading(id, mail.number)
        self._mail.setdefault(id, deque()).append(mail)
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
                self._link.still_reading(id, self._mail[id][0].number if id in self._mail else None)
                if id in self._mail:
                    self._take_turn(id, b"")
        while len(self._idle) > limits.IDLE_CONVERSATIONS:
            id = self._idle.popitem(last=False)[0]
            if id not in self._pinned and id not in self._resting and id not in self._reading:
                del self._loaded[id]
                self._holdings.forget(id)

    def _take_turn(self, id: bytes, sender: bytes) -> None:
        def rested() -> None:
            self._resting.remove(id)
            self._wake(id)

        if not self._gates.pace.must_rest:
            self._wake(id)
        elif id not in self._resting:
            self._resting.add(id)
            self._gates.pace.after_rest(
                self._mail[id][0].message.sender if id in self._mail else sender, rested
            )

    def _wake(self, id: bytes) -> None:
        self._due[id] = None

    def _listening(self, id: bytes) -> bool:
        return id not in self._loaded or self._loaded[id].conversation.listening

    def _file(self, id: bytes, loaded: Loaded) -> None:
        """Note whether it has work that boot must find."""
        busy = loaded.conversation.busy or loaded.pipeline.busy
        if id not in self._reading:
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
            self._unfinished_by[self._unfinished.pop(id)] -= 1
            self._io.delete(t.UNFINISHED.key(id))

    def _park(self, id: bytes, unless_used_after: float) -> None:
        conversation, loaded = self._loaded[id].conversation, self._loaded[id]
        active = max(loaded.used_at, conversation.patience.since) > unless_used_after
        active = active or conversation.seat.is_sending() or id in self._mail
        if conversation.only_waiting and not (active or loaded.pipeline.busy or id in self._pinned):
            loaded.scope.close()
            del self._loaded[id]
            self._parked[id] = _Parked(
                _stalled(conversation), conversation.outbox.size, conversation.patience.since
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
            elif restarting or parked:
                self._io.delete(t.BUSY.key(id))
            self._wake(id)
            for then in self._loading.pop(id):
                then()

        if id not in self._loading:
            self._loading[id] = []
            self._io.scan(t.LIVE + id, found)
        return self._loading[id]

    def _add(self, members: Members, key: bytes | None, rows: Rows, waiting_since: float | None) -> Loaded:
        scope = Scope(self._io, members.id, self._wake)
        seat = Seat(self._io, self._settings, self._link, members, key)
        conversation = Conversation(
            scope, seat, self._gates, self._room, Patience(self._io, waiting_since), rows
        )
        self._loaded[members.id] = Loaded(conversation, self._make_pipeline(scope, rows), scope)
        self._wake(members.id)
        return self._loaded[members.id]

    def _sort(self, number: int, message: SignedMessage) -> tuple[bytes, _Mail]:
        """Open a message as far as is needed to tell its conversation."""
        settings, card = self._settings, self._link.card
        if card is None or card.id not in message.recipients:
            raise Malformed("the message is for others")
        body = BODY.decode(message.body)
        if isinstance(body, Keyed):
            return body.conversation, _Mail(number, message, body)
        sender = body.sender
        require(sender.id == message.sender and sender.issued_by(settings.registry_key), "wrong card")
        letter = LETTER.decode(unseal(settings.keys, body, message.recipients.index(card.id)))
        require(card.name in letter.members and sender.name in letter.members, "a stranger's letter")
        return conversation_id(settings.registry_key, letter.members), _Mail(
            number, message, letter, sender.name
        )

    def _hand_over_next(self, id: bytes) -> None:
        mail = self._mail[id][0]
        reading = self._reading.pop(id, None) or self._hand_over(id, mail)
        try:
            for _ in reading:
                self._reading[id] = reading
                break
        except Malformed:
            self._io.note("message_malformed")
        if loaded := self._loaded.get(id):
            loaded.used_at, loaded.last_sender = self._io.now, mail.message.sender
        if id in self._reading:
            return
        self._gates.pace.count(limits.STEPS_PER_MESSAGE + len(mail.message.body) * limits.STEPS_PER_TEXT_BYTE)
        self._mail[id].popleft()
        if not loaded:
            self._holdings.forget(id)
        if not self._mail[id]:
            del self._mail[id]
        self._queued[mail.message.sender] -= mail.weight
        if not self._queued[mail.message.sender]:
            del self._queued[mail.message.sender]

    def _hand_over(self, id: bytes, mail: _Mail) -> Iterator[None]:
        body, signed = mail.body, mail.message
        conversation = self._loaded[id].conversation if id in self._loaded else None
        if isinstance(body, Letter):
            # Only a key proves that everyone was sent the same. But a pair's first chain has no key yet.
            sealable = (
                not isinstance(body.message, Bundle) or not body.message.height or len(body.members) == 2
            )
            require(sealable, "the bundle is not keyed")
            if not self._has_room(id, mail.sender, body.message, len(signed.body)):
                return
            if conversation := conversation or self._invited(id, mail.sender, body):
                yield from conversation.receive(mail.sender, body.message, len(signed.body))
        elif conversation and (key := conversation.seat.key):
            name_of = conversation.seat.members.name_of
            require(name_of.keys() == {signed.sender, *signed.recipients}, "not addressed to all the members")
            bundle = BUNDLE.decode(decrypt(body, key, signed.sender))
            sender, size = name_of[signed.sender], len(signed.body)
            if conversation.hears(sender, bundle, signed) and self._has_room(id, sender, bundle, size):
                yield from conversation.receive(sender, bundle, size)

    def _has_room(self, id: bytes, sender: str, message: Message, size: int) -> bool:
        large = isinstance(message, Bundle) and size > limits.SMALL_MESSAGE_BYTES
        if large and sender != self._settings.name:
            if self._holdings.elsewhere(id, sender) + size > limits.PINNED_BYTES_PER_SENDER:
                self._io.note("message_dropped")
                return False
            self._holdings.watch(id)
        return True

    def _invited(self, id: bytes, sender: str, letter: Letter) -> Conversation | None:
        """Only a GENESIS proposal starts a conversation, and each sender has a quota of unfinished ones."""
        if not isinstance(letter.message, Bundle) or letter.message.proposal is None or letter.message.height:
            return None
        members = Members.from_genesis(self._settings.registry_key, letter.message.proposal.signed.record)
        require(members.id == id, "the GENESIS is for other members")
        if id not in self._unfinished:
            if self._unfinished_by[sender] >= limits.UNFINISHED_GENESIS_PER_SENDER:
                self._io.note("message_dropped")
                return None
            self._unfinished[id] = sender
            self._unfinished_by[sender] += 1
            t.UNFINISHED.put(self._io, sender, id)
        return self.create(members)
