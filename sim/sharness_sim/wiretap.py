"""Opens simulated traffic with the simulated keys, for checkers, faulty members and readable Traces."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from sharness_protocol.communication.members import conversation_id
from sharness_protocol.communication.messages import BUNDLE, LETTER, Bundle, Message
from sharness_protocol.communication.records import POST, OpenPost, SignedRecord
from sharness_protocol.communication.router_wire import (
    FROM_ROUTER,
    SIGNED_MESSAGE,
    TO_ROUTER,
    Delivery,
    Submit,
)
from sharness_protocol.communication.sealing import BODY, Sealed, decrypt, unseal
from sharness_protocol.core.encoding import Malformed
from sharness_protocol.identity.registry_wire import FROM_REGISTRY, TO_REGISTRY

from .simulated_cluster import KEYS_OF, NAME_OF, REGISTRY_KEY

NETWORK_OF: dict[bytes, bytes] = {}
CONVERSATION_KEYS: dict[bytes, bytes] = {}
"""What recordings of real actors have shown: each card's Registry key, and each conversation's key."""

_KEYS_KEPT = 256
_MESSAGES_KEPT = 512


class Tapped(Struct, frozen=True):
    sender: str
    recipients: tuple[str, ...]
    conversation: bytes
    members: tuple[str, ...]
    message: Message
    key: bytes | None
    """The conversation key, if that is what opened it."""


class Wiretap:
    """Learns each conversation's key as its GENESIS proposal goes by."""

    def __init__(self) -> None:
        self._keys: deque[tuple[bytes, bytes]] = deque(maxlen=_KEYS_KEPT)
        self._opened: dict[bytes, Tapped] = {}  # several parties look at each message

    def learn(self, conversation: bytes, key: bytes) -> None:
        with suppress(ValueError):
            self._keys.remove((conversation, key))
        self._keys.appendleft((conversation, key))

    def submitted(self, data: bytes) -> Tapped | None:
        said = TO_ROUTER.decode(data)
        return self.open(said.message) if isinstance(said, Submit) and said.message else None

    def delivered(self, data: bytes) -> Tapped | None:
        said = FROM_ROUTER.decode(data)
        return self.open(said.message) if isinstance(said, Delivery) else None

    def open(self, encoded: bytes) -> Tapped | None:
        """None for what no member could read either."""
        tapped = self._opened.get(encoded) or self._open(encoded)
        if tapped is None:
            return None
        if len(self._opened) >= _MESSAGES_KEPT:
            self._opened.clear()
        self._opened[encoded] = tapped
        if isinstance(bundle := tapped.message, Bundle) and bundle.proposal and bundle.proposal.key:
            self.learn(tapped.conversation, bundle.proposal.key)
        return tapped

    def _open(self, encoded: bytes) -> Tapped | None:
        with suppress(Malformed, KeyError):
            signed = SIGNED_MESSAGE.decode(encoded)
            sender, recipients = NAME_OF[signed.sender], tuple(NAME_OF[id] for id in signed.recipients)
            body = BODY.decode(signed.body)
            if isinstance(body, Sealed):
                place = max(range(len(recipients)), key=lambda at: signed.recipients[at] in KEYS_OF)
                letter = LETTER.decode(unseal(KEYS_OF[signed.recipients[place]], body, place))
                id = conversation_id(NETWORK_OF.get(signed.sender, REGISTRY_KEY), letter.members)
                return Tapped(sender, recipients, id, letter.members, letter.message, None)
            recorded = CONVERSATION_KEYS.get(body.conversation)
            for id, key in [(body.conversation, recorded)] if recorded else self._keys:
                if id == body.conversation:
                    with suppress(Malformed):
                        bundle = BUNDLE.decode(decrypt(body, key, signed.sender))
                        return Tapped(
                            sender, recipients, id, tuple(sorted({sender, *recipients})), bundle, key
                        )
        return None

    def overhear(self, data: object) -> tuple[object, Tapped | None] | None:
        """Anything that sharness sends, decoded, and the members' message inside it. Else None."""
        for codec in (TO_ROUTER, FROM_ROUTER, TO_REGISTRY, FROM_REGISTRY) if isinstance(data, bytes) else ():
            with suppress(Malformed):
                said = codec.decode(data)  # type: ignore[arg-type]
                inside = said.message if isinstance(said, Submit | Delivery) else None
                return said, self.open(inside) if inside else None
        return None


_FOR_TRACES = Wiretap()


def posts_of(signed: SignedRecord) -> Iterator[OpenPost]:
    for raw in signed.posts:
        with suppress(Malformed):
            yield OpenPost.of(POST.decode(raw), raw)


def describe(data: object) -> str | None:
    """A short label for anything that sharness sends. It never shows a Router position."""
    if (heard := _FOR_TRACES.overhear(data)) is None:
        return None
    said, tapped = heard
    if tapped is None:
        return kind_of(said)
    return (f"{tapped.sender}: " if isinstance(said, Delivery) else "") + _label(tapped.message)


def kind_of(said: object) -> str:
    """One word for something that holds no message that a member could read."""
    if not isinstance(said, Submit | Delivery) or said.message is None:
        return type(said).__name__.lower()
    with suppress(Malformed):
        signed = SIGNED_MESSAGE.decode(said.message)
        if signed.recipients == (signed.sender,):
            return "marker"
    return "unreadable"


def _label(message: Message) -> str:
    if not isinstance(message, Bundle):
        return type(message).__name__.lower()
    words = [f"PROPOSE r{message.proposal.round}"] if message.proposal else []
    words += [f"{statement.stance.kind} r{statement.stance.round}" for statement in message.statements]
    return f"h{message.height} " + ", ".join([*words, *["nudge"] * message.nudge])
