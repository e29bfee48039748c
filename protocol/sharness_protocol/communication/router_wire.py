"""What an endpoint and the Router say to each other."""

from typing import Annotated

from msgspec import Meta

from ..core import limits
from ..core.encoding import Codec, Count, Hash, Label, Signature, Value, digest, encode
from ..identity.cards import AgentId, Card
from ..identity.keys import Keys
from ..identity.successions import Succession

Epoch = Annotated[bytes, Meta(max_length=32)]
"""Names one rising numbering of one recipient's deliveries."""

Encoded = Annotated[bytes, Meta(max_length=limits.MESSAGE_BYTES)]
"""A SignedMessage as its sender encoded it. Every recipient gets these very bytes."""


class SignedMessage(Value, frozen=True):
    sender: AgentId
    recipients: Annotated[tuple[AgentId, ...], Meta(min_length=1, max_length=limits.MEMBERS)]
    id: Annotated[bytes, Meta(min_length=16, max_length=16)]
    body: bytes
    signature: Signature

    @classmethod
    def sign(
        cls, keys: Keys, sender: bytes, recipients: tuple[bytes, ...], id: bytes, body: bytes
    ) -> "SignedMessage":
        return cls(sender, recipients, id, body, keys.sign(_message_hash(sender, recipients, id, body)))

    def hash(self) -> bytes:
        return _message_hash(self.sender, self.recipients, self.id, self.body)


def _message_hash(sender: bytes, recipients: tuple[bytes, ...], id: bytes, body: bytes) -> bytes:
    return digest("message", encode((sender, recipients, id, body)))


class Challenge(Value, frozen=True, tag="challenge"):
    version: int
    nonce: Hash


def hello_hash(registry_key: bytes, nonce: bytes) -> bytes:
    return digest("hello", encode((registry_key, nonce)))


class Hello(Value, frozen=True, tag="hello"):
    """Proves a card, and asks to resume after delivery `seen` of `epoch`."""

    card: Card
    signature: Signature
    epoch: Epoch
    seen: Count


class Welcome(Value, frozen=True, tag="welcome"):
    """Deliveries go on after number `seen`. Unless `resumed`, some may have been lost."""

    epoch: Epoch
    seen: Count
    resumed: bool


class Clock(Value, frozen=True, tag="clock"):
    """The Router's time, said before the Welcome. The first release neither sends nor reads it."""

    now_ms: Count
    retired: Count = 0
    """How many retired cards it knows of. An endpoint that knows of more tells it."""


class Retire(Value, frozen=True, tag="retire"):
    """Only for a Router that has said its Clock."""

    successions: Annotated[tuple[Succession, ...], Meta(max_length=limits.NEWS_PAGE)]


DISPLACED = "another endpoint connected with the same identity"


class Dismissed(Value, frozen=True, tag="dismissed"):
    """Why the Router is closing the link."""

    reason: Label


class Submit(Value, frozen=True, tag="submit"):
    """Acknowledges deliveries up to `seen`, and submits `message` if there is one."""

    seen: Count
    message: Encoded | None = None


class Accepted(Value, frozen=True, tag="accepted"):
    """The total `weight` of the messages taken on this link. Said each time that it has grown by a stride."""

    weight: Count


STRIDE = 32 * limits.KIB


def weight(message: bytes) -> int:
    """What a message counts for in its sender's window. Tiny ones still cost the Router a signature check."""
    return max(len(message), limits.KIB)


class Delivery(Value, frozen=True, tag="delivery"):
    number: Count
    message: Encoded


SIGNED_MESSAGE: Codec[SignedMessage] = Codec(SignedMessage)
TO_ROUTER: Codec[Hello | Submit | Retire] = Codec(Hello | Submit | Retire)
FromRouter = Challenge | Clock | Welcome | Dismissed | Accepted | Delivery
FROM_ROUTER: Codec[FromRouter] = Codec(FromRouter)
