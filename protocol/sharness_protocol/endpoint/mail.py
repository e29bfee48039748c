"""Messages from the Router wait here, by conversation, and are opened and handed over one at a time."""

from collections import Counter, deque
from collections.abc import Callable, Iterator

from msgspec import Struct

from ..communication.members import Members, conversation_id
from ..communication.messages import BUNDLE, LETTER, Bundle, Letter, Message
from ..communication.router_wire import SignedMessage
from ..communication.sealing import BODY, Keyed, decrypt, unseal
from ..core import limits
from ..core.encoding import Malformed, require
from ..core.io import Io
from ..identity.cards import Card
from .conversation.log import Conversation
from .gatekeeper import Gatekeeper
from .holdings import Holdings
from .keyring import Keyring
from .links.router_link import Arrival
from .settings import Settings


class Mail(Struct):
    number: int
    message: SignedMessage
    body: Keyed | Letter
    sender: str = ""
    searched: bool = False

    @property
    def weight(self) -> int:
        least = limits.QUEUED_BYTES_PER_SENDER // limits.QUEUED_MESSAGES_PER_SENDER
        return max(len(self.message.body), least)


class Mailroom:
    """`invite` starts a conversation for a GENESIS from that sender, or returns None if it may not."""

    def __init__(
        self,
        io: Io,
        settings: Settings,
        keyring: Keyring,
        gates: Gatekeeper,
        holdings: Holdings,
        invite: Callable[[Members, str], Conversation | None],
    ) -> None:
        self._io, self._settings, self._keyring, self._gates = io, settings, keyring, gates
        self._holdings, self._invite = holdings, invite
        self._queues: dict[bytes, deque[Mail]] = {}
        self._queued: Counter[bytes] = Counter()  # the weight of that mail, by sender
        self._reading: dict[bytes, Iterator[None]] = {}  # where the first mail is half read

    def __contains__(self, id: bytes) -> bool:
        return id in self._queues

    def first(self, id: bytes) -> Mail:
        return self._queues[id][0]

    def is_half_read(self, id: bytes) -> bool:
        return id in self._reading

    def add(self, arrival: Arrival) -> bytes | None:
        """Its conversation, unless its sender has too much waiting. Raises `Malformed`."""
        sender = arrival.message.sender
        id, mail = self._sort(arrival.number, arrival.message)
        if self._queued[sender] + mail.weight > limits.QUEUED_BYTES_PER_SENDER:
            self._io.note("message_dropped")
            return None
        self._queued[sender] += mail.weight
        self._queues.setdefault(id, deque()).append(mail)
        return id

    def hand_over_first(self, id: bytes, conversation: Conversation | None) -> None:
        """As far as it can go before a rest."""
        mail = self.first(id)
        reading = self._reading.pop(id, None) or self._hand_over(id, mail, conversation)
        try:
            for _ in reading:
                self._reading[id] = reading
                return
        except Malformed:
            self._io.note("message_malformed")
        self._gates.pace.count(limits.STEPS_PER_MESSAGE + len(mail.message.body) * limits.STEPS_PER_TEXT_BYTE)
        self._queues[id].popleft()
        if not self._queues[id]:
            del self._queues[id]
        self._queued[mail.message.sender] -= mail.weight
        if not self._queued[mail.message.sender]:
            del self._queued[mail.message.sender]

    def _sort(self, number: int, message: SignedMessage) -> tuple[bytes, Mail]:
        """Open a message as far as is needed to tell its conversation."""
        settings, card = self._settings, self._keyring.card
        if card is None or card.id not in message.recipients:
            raise Malformed("the message is for others")
        body = BODY.decode(message.body)
        if isinstance(body, Keyed):
            return body.conversation, Mail(number, message, body)
        sender = body.sender
        require(sender.id == message.sender and sender.issued_by(settings.registry_key), "wrong card")
        letter = LETTER.decode(unseal(self._keyring.keys, body, message.recipients.index(card.id)))
        require(card.name in letter.members and sender.name in letter.members, "a stranger's letter")
        return conversation_id(settings.registry_key, letter.members), Mail(
            number, message, letter, sender.name
        )

    def _hand_over(self, id: bytes, mail: Mail, conversation: Conversation | None) -> Iterator[None]:
        body, signed = mail.body, mail.message
        if isinstance(body, Letter):
            # Only a key proves that everyone was sent the same. But a pair's first chain has no key yet.
            keyless = len(body.members) == 2 or (conversation and conversation.seat.changed)
            sealable = not isinstance(body.message, Bundle) or not body.message.height or keyless
            require(sealable, "the bundle is not keyed")
            if not self._has_room(id, mail.sender, body.message, len(signed.body)):
                return
            if conversation is None or conversation.is_blank:
                conversation = self._invited(id, mail, body, conversation)
            if conversation and self._is_heard(conversation.seat.cards.get(mail.sender), signed):
                yield from conversation.incoming.receive(mail.sender, body.message, len(signed.body))
        elif conversation and (key := conversation.seat.key):
            name_of = conversation.seat.members.name_of
            require(name_of.keys() == {signed.sender, *signed.recipients}, "not addressed to all the members")
            bundle = BUNDLE.decode(decrypt(body, key, signed.sender))
            sender, size = name_of[signed.sender], len(signed.body)
            if not self._is_heard(conversation.seat.cards.get(sender), signed):
                return
            if conversation.incoming.hears(sender, bundle, signed) and self._has_room(
                id, sender, bundle, size
            ):
                yield from conversation.incoming.receive(sender, bundle, size)
        elif conversation and (sender := conversation.seat.members.name_of.get(signed.sender, "")):
            conversation.incoming.hint(sender)

    def _is_heard(self, card: Card | None, signed: SignedMessage) -> bool:
        if not (heard := card is not None and card.id == signed.sender):
            self._io.note("retired_key_ignored")
        return heard

    def _has_room(self, id: bytes, sender: str, message: Message, size: int) -> bool:
        large = isinstance(message, Bundle) and size > limits.SMALL_MESSAGE_BYTES
        if large and sender != self._settings.name:
            if self._holdings.elsewhere(id, sender) + size > limits.PINNED_BYTES_PER_SENDER:
                self._io.note("message_dropped")
                return False
            self._holdings.watch(id)
        return True

    def _invited(
        self, id: bytes, mail: Mail, letter: Letter, blank: Conversation | None
    ) -> Conversation | None:
        """Only a GENESIS proposal starts a conversation."""
        if not isinstance(letter.message, Bundle) or letter.message.proposal is None or letter.message.height:
            return blank
        members = Members.from_genesis(self._settings.registry_key, letter.message.proposal.signed.record)
        require(members.id == id, "the GENESIS is for other members")
        if not self._is_heard(self._keyring.meet(members.cards[sender := mail.sender]).current, mail.message):
            return None
        return self._invite(members, sender)
