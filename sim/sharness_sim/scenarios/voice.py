"""All that a faulty member can do with its own keys: sign anything, and say it to anyone."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from sharness_protocol.communication.messages import Bundle, Letter, Message
from sharness_protocol.communication.records import (
    NO_HASH,
    OpenPost,
    Post,
    Record,
    SignedRecord,
    Stance,
    Statement,
    make_salt,
)
from sharness_protocol.communication.router_wire import SignedMessage, Submit
from sharness_protocol.communication.sealing import encrypt, seal
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint.settings import ROUTER
from sharness_protocol.identity.cards import Card

from ..checkers import stored_rows
from ..checkers.verifying import hash_of
from ..simulated_cluster import REGISTRY_KEY, card_of, keys_of


class Voice:
    """`stored` gives the rows of the member's endpoint, where the conversation key is."""

    def __init__(
        self, name: str, members: tuple[str, ...], random: Random, stored: Callable[[], stored_rows.Rows]
    ) -> None:
        self.name, self.members, self.random, self._stored = name, members, random, stored
        self.keys, self.card = keys_of(name), card_of(name)
        self.conversation = hash_of("conversation", (REGISTRY_KEY, members))
        self.key: bytes | None = None
        self.height, self.previous = 0, NO_HASH
        self.now = 0
        """In milliseconds."""

    def post(
        self,
        content: list[dict[str, Any]],
        control: dict[str, Any] | None = None,
        expires_at: int | None = None,
    ) -> OpenPost:
        salt = make_salt(self.now, self.random.randbytes(16))
        return OpenPost.of(Post(self.name, salt, content, self.now, expires_at, control))

    def record(self, post: OpenPost) -> SignedRecord:
        return self.signed(
            Record(self.conversation, self.height, self.previous, self.name, (post.hash,)), post.raw
        )

    def signed(self, record: Record, *posts: bytes) -> SignedRecord:
        return SignedRecord(record, self.keys.sign(record.hash()), posts)

    def statement(self, height: int, stance: Stance) -> Statement:
        return Statement(self.name, stance, self.keys.sign(stance.hash(self.conversation, height)))

    def vote(self, height: int, stance: Stance) -> Iterator[n.Send]:
        return self.say(Bundle(height, None, (self.statement(height, stance),)))

    def say(self, message: Message, to: Sequence[str] = (), card: Card | None = None) -> Iterator[n.Send]:
        """To all the members, unless `to` names some. A sealed message shows `card` as its sender's."""
        random, to = self.random.randbytes, to or self.members
        if not isinstance(message, Bundle) or message.height == 0:
            letter = encode(Letter(self.members, message))
            yield self.submit(
                to, encode(seal(self.keys, card or self.card, map(card_of, to), letter, random))
            )
        elif key := self.key or stored_rows.conversation_key(self._stored(), self.conversation):
            yield self.submit(
                to, encode(encrypt(self.conversation, key, self.card.id, encode(message), random))
            )

    def envelope(self, to: Sequence[str], body: bytes, sender: str | None = None) -> SignedMessage:
        recipients, id = tuple(card_of(name).id for name in to), self.random.randbytes(16)
        return SignedMessage.sign(self.keys, card_of(sender or self.name).id, recipients, id, body)

    def submit(self, to: Sequence[str], body: bytes) -> n.Send:
        return n.Send(ROUTER, encode(Submit(0, encode(self.envelope(to, body)))))
