"""An Endpoint's link to the Router: the handshake, the cursor, and signing what goes out.

Only a window of bytes is on its way at a time. The rest waits here, one message per topic, so that a
slow link is shared in turn, and resending replaces a message instead of piling up behind it.
"""

from collections.abc import Hashable

from ...communication.router_wire import (
    FROM_ROUTER,
    SIGNED_MESSAGE,
    STRIDE,
    Accepted,
    Challenge,
    Delivery,
    Dismissed,
    Hello,
    SignedMessage,
    Submit,
    Welcome,
    hello_hash,
    weight,
)
from ...communication.sealing import Keyed, Sealed
from ...core import limits
from ...core.encoding import WIRE_VERSION, encode
from ...core.io import Io
from ...core.node import Close, Send
from ...identity.cards import Card
from ..settings import ROUTER, Settings


class RouterLink:
    def __init__(self, io: Io, settings: Settings) -> None:
        self._io, self._settings = io, settings
        self.card: Card | None = None
        self.connected = False
        self.problem = "not connected yet"
        self._dismissed = False
        self._challenge: bytes | None = None
        self._epoch, self._seen = b"", 0
        self._unacknowledged = self._unacknowledged_bytes = 0
        self._sent = self._accepted = 0
        self._queued: dict[Hashable, bytes] = {}
        self._under_way: dict[Hashable, int] = {}  # large messages, by the total weight that includes them

    def registered(self, card: Card) -> None:
        self.card = card
        self._answer_challenge()

    def down(self, reason: str) -> None:
        self.connected, self._challenge = False, None
        self._sent = self._accepted = 0
        self._queued, self._under_way = {}, {}
        if not self._dismissed:
            self.problem = reason or "the connection closed"
        self._dismissed = False

    def receive(self, data: bytes) -> SignedMessage | Welcome | None:
        """Returns what the conversations need to hear of."""
        match said := FROM_ROUTER.decode(data):
            case Delivery(number, message):
                self._seen = max(self._seen, number)
                self._unacknowledged += 1
                self._unacknowledged_bytes += len(message)
                if (
                    self._unacknowledged >= limits.UNACKNOWLEDGED_MESSAGES
                    or self._unacknowledged_bytes >= limits.UNACKNOWLEDGED_BYTES
                ):
                    self._submit(None)
                return SIGNED_MESSAGE.decode(message)
            case Accepted(total):
                self._accepted = total
                self._under_way = {topic: end for topic, end in self._under_way.items() if end > total}
                while self._queued and self._sent - total < limits.SEND_WINDOW_BYTES:
                    topic = next(iter(self._queued))
                    self._transmit(topic, self._queued.pop(topic))
            case Challenge(version, nonce) if version == WIRE_VERSION:
                self._challenge = nonce
                self._answer_challenge()
            case Challenge(version):
                self._dismissed = True
                self.problem = f"the Router speaks version {version}, and this endpoint {WIRE_VERSION}"
                self._io.emit(Close(ROUTER))
            case Welcome(epoch, seen, resumed):
                if self._epoch:
                    self._io.note("router_resumed" if resumed else "router_gap")
                self.connected, self._epoch, self._seen = True, epoch, seen
                return said
            case Dismissed(reason):
                self._dismissed, self.problem = True, f"the Router closed the link: {reason!a}"
        return None

    def send(self, topic: Hashable, recipients: tuple[bytes, ...], body: Keyed | Sealed) -> None:
        assert self.card is not None
        message = SignedMessage.sign(
            self._settings.keys, self.card.id, recipients, self._io.random(16), encode(body)
        )
        encoded = encode(message)
        # Votes are small and others are waiting for them, so they may pass a window full of large messages.
        window = limits.SEND_WINDOW_BYTES * (1 if len(encoded) >= STRIDE else 3)
        if topic in self._queued or self._sent - self._accepted >= window:
            self._queued[topic] = encoded
        else:
            self._transmit(topic, encoded)

    def is_sending(self, topic: Hashable) -> bool:
        """Whether a message on this topic is known not to have reached the Router yet."""
        return topic in self._queued or topic in self._under_way

    def _transmit(self, topic: Hashable, message: bytes) -> None:
        self._sent += weight(message)
        if len(message) >= STRIDE:
            self._under_way[topic] = self._sent
        self._submit(message)

    def _submit(self, message: bytes | None) -> None:
        self._unacknowledged = self._unacknowledged_bytes = 0
        self._io.emit(Send(ROUTER, encode(Submit(self._seen, message))))

    def _answer_challenge(self) -> None:
        if self.card is not None and self._challenge is not None:
            signature = self._settings.keys.sign(hello_hash(self._settings.registry_key, self._challenge))
            self._io.emit(Send(ROUTER, encode(Hello(self.card, signature, self._epoch, self._seen))))
            self._challenge = None
