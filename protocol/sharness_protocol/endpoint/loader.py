"""An Endpoint's conversations: loads each on demand, hands it its mail, and forgets it when idle."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator

from msgspec import Struct

from ..communication.members import Members, conversation_id
from ..communication.messages import BUNDLE, LETTER, Bundle, Letter
from ..communication.router_wire import SignedMessage
from ..communication.sealing import BODY, Keyed, decrypt, unseal
from ..core import limits
from ..core.encoding import Malformed, require
from ..core.io import Io
from ..core.node import Rows
from .conversation.log import Conversation
from .conversation.outbox import Room
from .conversation.outputs import Output
from .conversation.seat import Seat
from .delivery.pipeline import Pipeline
from .gatekeeper import Gatekeeper
from .links.router_link import RouterLink
from .settings import Settings
from .store import tables as t
from .store.scope import Scope


class Loaded(Struct):
    conversation: Conversation
    pipeline: Pipeline
    """Takes its certified posts to the agent."""
    marked_busy: bool = False


class _Mail(Struct, frozen=True):
    message: SignedMessage
    body: Keyed | Letter
    sender: str = ""

    @property
    def weight(self) -> int:
        least = limits.QUEUED_BYTES_PER_SENDER // limits.QUEUED_MESSAGES_PER_SENDER
        return max(len(self.message.body), least)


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
        self._pinned: set[bytes] = set()
        self._mail: dict[bytes, deque[_Mail]] = {}
        self._queued: Counter[bytes] = Counter()  # the weight of that mail, by sender
        self._unfinished: dict[bytes, str] = {}
        self._unfinished_by: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Conversation]:
        return (loaded.conversation for loaded in self._loaded.values())

    def boot(self, rows: Rows) -> None:
        self._unfinished = t.UNFINISHED.all(rows)
        self._unfinished_by.update(self._unfinished.values())
        for id in t.BUSY.all(rows):
            self._load(id, was_busy=True)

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

    def pin(self, id: bytes) -> None:
        """Keep a conversation in memory even if it is idle."""
        self._pinned.add(id)

    def unpin(self, id: bytes) -> None:
        self._pinned.remove(id)
        self._wake(id)

    def create(self, members: Members) -> Conversation:
        """For a conversation that was found not to be stored, while it was pinned or in this same Event."""
        return (self._loaded.get(members.id) or self._add(members, None, {})).conversation

    def reconnected(self) -> None:
        for id, loaded in self._loaded.items():
            loaded.conversation.reconnected()
            self._wake(id)

    def receive(self, message: SignedMessage) -> None:
        """Raises `Malformed`."""
        id, mail = self._sort(message)
        if self._queued[message.sender] + mail.weight > limits.QUEUED_BYTES_PER_SENDER:
            return self._io.note("message_dropped")
        self._queued[message.sender] += mail.weight
        self._mail.setdefault(id, deque()).append(mail)
        self._wake(id)
        if id not in self._loaded:
            self._load(id)

    def advance(self) -> Iterator[tuple[Loaded, Output]]:
        """Advance every conversation that something has happened to, one message at a time."""
        while self._due:
            id = next(iter(self._due))
            del self._due[id]
            if id in self._mail and id not in self._loading:
                self._hand_over_next(id)
            if loaded := self._loaded.get(id):
                for output in loaded.conversation.advance():
                    yield loaded, output
                self._file(id, loaded)
        while len(self._idle) > limits.IDLE_CONVERSATIONS:
            if (id := self._idle.popitem(last=False)[0]) not in self._pinned:
                del self._loaded[id]

    def _wake(self, id: bytes) -> None:
        self._due[id] = None

    def _file(self, id: bytes, loaded: Loaded) -> None:
        """Note whether it has work that boot must find."""
        busy = loaded.conversation.busy or loaded.pipeline.busy
        self._idle.pop(id, None)
        if not busy:
            self._idle[id] = None
        if busy != loaded.marked_busy:
            loaded.marked_busy = busy
            if busy:
                t.BUSY.put(self._io, b"", id)
            else:
                self._io.delete(t.BUSY.key(id))
        if id in self._unfinished and loaded.conversation.head.records:
            self._unfinished_by[self._unfinished.pop(id)] -= 1
            self._io.delete(t.UNFINISHED.key(id))

    def _load(self, id: bytes, *, was_busy: bool = False) -> list[Callable[[], object]]:
        def found(rows: Rows) -> None:
            if (charter := t.CHARTER.get(rows, b"", id)) and id not in self._loaded:
                loaded = self._add(Members(self._settings.registry_key, charter.cards), charter.key, rows)
                if was_busy:
                    loaded.marked_busy = True
                    loaded.conversation.restarted()
            elif was_busy:
                self._io.delete(t.BUSY.key(id))
            self._wake(id)
            for then in self._loading.pop(id):
                then()

        if id not in self._loading:
            self._loading[id] = []
            self._io.scan(t.LIVE + id, found)
        return self._loading[id]

    def _add(self, members: Members, key: bytes | None, rows: Rows) -> Loaded:
        scope = Scope(self._io, members.id, self._wake)
        seat = Seat(self._io, self._settings, self._link, members, key)
        conversation = Conversation(scope, seat, self._gates, self._room, rows)
        self._loaded[members.id] = Loaded(conversation, self._make_pipeline(scope, rows))
        self._wake(members.id)
        return self._loaded[members.id]

    def _sort(self, message: SignedMessage) -> tuple[bytes, _Mail]:
        """Open a message as far as is needed to tell its conversation."""
        settings, card = self._settings, self._link.card
        if card is None or card.id not in message.recipients:
            raise Malformed("the message is for others")
        body = BODY.decode(message.body)
        if isinstance(body, Keyed):
            return body.conversation, _Mail(message, body)
        sender = body.sender
        require(sender.id == message.sender and sender.issued_by(settings.registry_key), "wrong card")
        letter = LETTER.decode(unseal(settings.keys, body, message.recipients.index(card.id)))
        require(card.name in letter.members and sender.name in letter.members, "a stranger's letter")
        return conversation_id(settings.registry_key, letter.members), _Mail(message, letter, sender.name)

    def _hand_over_next(self, id: bytes) -> None:
        mail = self._mail[id].popleft()
        if self._mail[id]:
            self._wake(id)
        else:
            del self._mail[id]
        self._queued[mail.message.sender] -= mail.weight
        if not self._queued[mail.message.sender]:
            del self._queued[mail.message.sender]
        try:
            self._hand_over(id, mail)
        except Malformed:
            self._io.note("message_malformed")

    def _hand_over(self, id: bytes, mail: _Mail) -> None:
        body, signed = mail.body, mail.message
        conversation = self._loaded[id].conversation if id in self._loaded else None
        if isinstance(body, Letter):
            require(
                not isinstance(body.message, Bundle) or body.message.height == 0, "the bundle is not keyed"
            )
            if conversation := conversation or self._invited(id, mail.sender, body):
                conversation.receive(mail.sender, body.message, len(signed.body))
        elif conversation and (key := conversation.seat.key):
            name_of = conversation.seat.members.name_of
            require(name_of.keys() == {signed.sender, *signed.recipients}, "not addressed to all the members")
            bundle = BUNDLE.decode(decrypt(body, key, signed.sender))
            conversation.receive(name_of[signed.sender], bundle, len(signed.body))

    def _invited(self, id: bytes, sender: str, letter: Letter) -> Conversation | None:
        """Only a GENESIS proposal starts a conversation, and each sender has a quota of unfinished ones."""
        if not isinstance(letter.message, Bundle) or letter.message.proposal is None:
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
