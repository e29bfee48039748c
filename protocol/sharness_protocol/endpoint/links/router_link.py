"""An Endpoint's link to the Router: the handshake, the cursor, and signing what goes out.

Only a window of bytes is on its way at a time. The rest waits here, in lanes that take turns, so that a
slow link is shared. A lane holds one message per topic, so a resend replaces the message that it repeats.
"""

from collections.abc import Hashable, Sequence

from msgspec import Struct

from ...communication.router_wire import (
    DISPLACED,
    FROM_ROUTER,
    SIGNED_MESSAGE,
    STRIDE,
    Accepted,
    Challenge,
    Clock,
    Delivery,
    Dismissed,
    Hello,
    Retire,
    SignedMessage,
    Submit,
    Welcome,
    hello_hash,
    weight,
)
from ...core import limits
from ...core.encoding import WIRE_VERSION, encode
from ...core.io import Io, Then
from ...core.node import Close, Send
from ...identity.cards import Card
from ...identity.successions import Succession
from ..keyring import Keyring
from ..settings import ROUTER, Settings
from .hub_clock import HubClock


class Arrival(Struct, frozen=True):
    number: int
    message: SignedMessage


class RouterLink:
    def __init__(
        self,
        io: Io,
        settings: Settings,
        keyring: Keyring,
        clock: HubClock,
        on_caught_up: Then,
        on_displaced: Then,
    ) -> None:
        self._io, self._settings, self._keyring, self._clock = io, settings, keyring, clock
        self._on_caught_up, self._on_displaced = on_caught_up, on_displaced
        self._takes_successions = self._said_hello = self._waits = self._closing = False
        self.card: Card | None = None
        self.connected = False
        self.caught_up = False
        """Whether all that was waiting at the Router has arrived."""
        self.problem = "not connected yet"
        self._dismissed = False
        self._challenge: bytes | None = None
        self._marker = b""
        self._epoch, self._seen, self._acknowledged = b"", 0, 0
        self._unread: dict[bytes, int] = {}
        self._unacknowledged = self._unacknowledged_bytes = 0
        self._sent = self._accepted = 0
        self._lanes: dict[Hashable, dict[Hashable, bytes]] = {}
        self._under_way: dict[Hashable, int] = {}  # lanes, by the total weight with their last large message

    def card_changed(self) -> None:
        """The agent has another card, or must stop using its own."""
        if self._said_hello:
            self._io.emit(Close(ROUTER))
            self.down("the key changed")
            self._closing = True
        if self.card != self._keyring.card:
            self.card, self._epoch, self._seen = self._keyring.card, b"", 0
        self._answer_challenge()

    def wait_for_registry(self) -> None:
        """Its next link waits a little for news of retired keys, whose mail may be in the backlog."""
        self._waits = True

    def go_ahead(self) -> None:
        self._waits = False
        self._io.cancel_timer("hello")
        self._answer_challenge()

    def retire(self, successions: Sequence[Succession]) -> None:
        for start in range(0, len(successions) if self._takes_successions else 0, limits.NEWS_PAGE):
            self._io.emit(Send(ROUTER, encode(Retire(tuple(successions[start : start + limits.NEWS_PAGE])))))

    def down(self, reason: str) -> None:
        self._takes_successions = self._said_hello = self._closing = False
        self.connected, self.caught_up, self._challenge = False, False, None
        self._sent = self._accepted = 0
        self._lanes, self._under_way = {}, {}
        self._io.cancel_timer("marker")
        self._io.cancel_timer("acknowledge")
        if not self._dismissed:
            self.problem = reason or "the connection closed"
        self._dismissed = False

    def reconnect(self) -> None:
        if self.connected:
            self._io.emit(Close(ROUTER))

    def receive(self, data: bytes) -> Arrival | None:
        """Returns what the conversations need to hear of."""
        match FROM_ROUTER.decode(data):
            case _ if self._closing:
                pass
            case Delivery(number, message):
                return self._arrived(number, message)
            case Accepted(total):
                self._accepted = total
                self._under_way = {lane: end for lane, end in self._under_way.items() if end > total}
                while self._lanes and self._sent - total < limits.SEND_WINDOW_BYTES:
                    waiting = self._lanes.pop(lane := next(iter(self._lanes)))
                    self._transmit(lane, waiting.pop(next(iter(waiting))))
                    if waiting:
                        self._lanes[lane] = waiting
            case Challenge(version, nonce) if version == WIRE_VERSION:
                self._challenge = nonce
                self._answer_challenge()
            case Challenge(version):
                self._dismissed = True
                self.problem = f"the Router speaks version {version}, and this endpoint {WIRE_VERSION}"
                self._io.emit(Close(ROUTER))
            case Clock(now_ms, retired):
                self._clock.told(now_ms / 1000)
                self._takes_successions, known = True, list(self._keyring.lines)
                if len({succession.old.id for succession in known}) > retired:
                    self.retire(known)
            case Welcome(epoch, seen, resumed) if self.card:
                if self._epoch:
                    self._io.note("router_resumed" if resumed else "router_gap")
                if epoch != self._epoch:
                    self._unread.clear()
                self.connected, self._epoch, self._seen, self._acknowledged = True, epoch, seen, seen
                # A message to oneself comes back behind the whole backlog, through a Router of any release.
                self._marker = self._io.random(16)
                self.send("marker", None, (self.card.id,), self._marker, None)
                self._await_marker()
            case Dismissed(reason):
                self._dismissed, self.problem = True, f"the Router closed the link: {reason!a}"
                if reason == DISPLACED:
                    self._on_displaced()
        return None

    def still_reading(self, conversation: bytes, number: int | None) -> None:
        """Keep the Router from dropping the deliveries from `number` on: their sender may be gone."""
        if number is None:
            self._unread.pop(conversation, None)
        else:
            self._unread[conversation] = number

    def send(
        self, lane: Hashable, topic: Hashable, recipients: tuple[bytes, ...], body: bytes, id: bytes | None
    ) -> None:
        """The Router does not queue a message for a recipient whose backlog still holds its `id`."""
        assert self.card is not None
        id = id or self._io.random(16)
        encoded = encode(SignedMessage.sign(self._keyring.keys, self.card.id, recipients, id, body))
        # Votes are small and others are waiting for them, so they may pass a window full of large messages.
        window = limits.SEND_WINDOW_BYTES * (1 if len(encoded) >= STRIDE else 3)
        if lane in self._lanes or self._sent - self._accepted >= window:
            self._lanes.setdefault(lane, {})[topic] = encoded
        else:
            self._transmit(lane, encoded)

    def is_sending(self, lane: Hashable) -> bool:
        """Whether a message of this lane is known not to have reached the Router yet."""
        return lane in self._lanes or lane in self._under_way

    def _arrived(self, number: int, encoded: bytes) -> Arrival | None:
        if (
            self._unacknowledged >= limits.UNACKNOWLEDGED_MESSAGES
            or self._unacknowledged_bytes >= limits.UNACKNOWLEDGED_BYTES
        ):
            self._submit(None)
        self._seen = max(self._seen, number)
        self._unacknowledged += 1
        self._unacknowledged_bytes += len(encoded)
        self._acknowledge_soon()
        message = SIGNED_MESSAGE.decode(encoded)
        if self.card is None or message.sender != self.card.id or len(message.recipients) > 1:
            return Arrival(number, message)
        if message.body == self._marker and self.connected:
            self._catch_up()
        return None

    def _await_marker(self) -> None:
        """If the marker is lost, a quiet link has to do."""
        seen = self._seen
        self._io.set_timer(
            "marker",
            limits.DIRECT_DELAY,
            lambda: self._catch_up() if seen == self._seen else self._await_marker(),
        )

    def _catch_up(self) -> None:
        self._io.cancel_timer("marker")
        if not self.caught_up:
            self.caught_up = True
            self._io.changed("status")
            self._on_caught_up()

    @property
    def _read(self) -> int:
        return min(self._seen, min(self._unread.values()) - 1) if self._unread else self._seen

    def _acknowledge_soon(self) -> None:
        if self.connected and not self._io.has_timer("acknowledge"):
            self._io.set_timer("acknowledge", limits.ACKNOWLEDGE_DELAY, self._acknowledge)

    def _acknowledge(self) -> None:
        if self._read > self._acknowledged:
            self._submit(None)
        if self._seen > self._acknowledged:
            self._acknowledge_soon()

    def _transmit(self, lane: Hashable, message: bytes) -> None:
        self._sent += weight(message)
        if len(message) >= STRIDE:
            self._under_way[lane] = self._sent
        self._submit(message)

    def _submit(self, message: bytes | None) -> None:
        self._unacknowledged = self._unacknowledged_bytes = 0
        self._acknowledged = max(self._acknowledged, self._read)
        self._io.emit(Send(ROUTER, encode(Submit(self._acknowledged, message))))

    def _answer_challenge(self) -> None:
        if self.card is None or self._challenge is None or self._keyring.trouble:
            return
        if self._waits:
            if not self._io.has_timer("hello"):
                self._io.set_timer("hello", limits.REGISTRY_WAIT, self.go_ahead)
        else:
            self._said_hello = True
            signature = self._keyring.keys.sign(hello_hash(self._settings.registry_key, self._challenge))
            self._io.emit(Send(ROUTER, encode(Hello(self.card, signature, self._epoch, self._seen))))
            self._clock.asked()
            self._challenge = None
