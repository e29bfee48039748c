"""This endpoint's place in one conversation: who the members are, and how to write to them."""

from collections.abc import Sequence

from ...communication.members import Members
from ...communication.messages import Bundle, Chunk, Letter, Message, WantChunk
from ...communication.records import Kind
from ...communication.sealing import Keyed, Sealed, encrypt, seal
from ...core import limits
from ...core.encoding import encode
from ...core.io import Io
from ...identity.addresses import format_address
from ...identity.cards import Card
from ...identity.keys import Keys
from ..keyring import Keyring
from ..links.router_link import RouterLink


class Seat:
    def __init__(self, io: Io, keyring: Keyring, link: RouterLink, members: Members, key: bytes | None):
        self._random, self._keyring, self._link, self._key = io.random, keyring, link, key
        self.me, self.members = keyring.name, members
        self.peers = tuple(name for name in members.names if name != self.me)
        self.address = format_address(members.names, self.me)
        self.refresh()

    def refresh(self) -> None:
        """Take in any change of keys."""
        members = self.members
        standings = {name: self._keyring.meet(card) for name, card in members.cards.items()}
        members.later_cards = {name: one.cards[1:] for name, one in standings.items() if one.cards[1:]}
        self.cards: dict[str, Card] = {name: one.current for name, one in standings.items() if one.current}
        """The only cards that it listens to and writes to."""
        self.changed = self.cards != members.cards
        """If so, a retired key knows the conversation key, and everything is sealed instead."""
        self.reachable = tuple(peer for peer in self.peers if peer in self.cards)
        self.in_good_standing = tuple(peer for peer in self.peers if standings[peer].state != "revoked")

    def has_quorum(self, peers: Sequence[str], height: int) -> bool:
        return len(peers) + 1 >= self.members.needed(Kind.ACTION, height)

    @property
    def keys(self) -> Keys:
        return self._keyring.keys

    @property
    def key(self) -> bytes | None:
        """The conversation key, once GENESIS has committed."""
        return self._key

    @property
    def connected(self) -> bool:
        return self._link.connected

    @property
    def ready(self) -> bool:
        """Whether it has had all that the others said while it was away."""
        return self._link.caught_up

    def use_key(self, key: bytes | None) -> None:
        assert key is not None
        self._key = key

    def send(self, message: Message, to: Sequence[str]) -> None:
        """Nothing is queued for a Router that is away: everything outstanding is resent when it is back."""
        cards = [self.cards[name] for name in to if name in self.cards]
        if not (self.connected and cards and (mine := self.cards.get(self.me))):
            return
        members = self.members
        body: Keyed | Sealed
        if isinstance(message, Bundle) and message.height > 0 and self._key and not self.changed:
            body = encrypt(members.id, self._key, mine.id, encode(message), self._random)
        else:
            body = seal(self.keys, mine, cards, encode(Letter(members.names, message)), self._random)
        lane, topic, id = self._lane(type(message), to), (0, False), None
        if isinstance(message, Bundle):
            topic = message.height if members.n == 2 else 0, message.proposal is None
            if p := message.proposal:  # a resend keeps its id, so that copies do not pile up at the Router
                form = bool(self._key), len(to), len(p.justification), p.lock and p.lock.round
                id = self.keys.tag(encode((p.round, form)) + p.signed.signature)
            elif members.n > 2:
                lane += ("votes",)  # they need not wait behind a large proposal
        elif isinstance(message, Chunk | WantChunk):
            topic = message.index % (2 * limits.FILE_CHUNKS_AHEAD), False
            id = self.keys.tag(encode((type(message).__name__, members.id, message.file, message.index)))
        self._link.send(lane, topic, tuple(card.id for card in cards), encode(body), id)

    def is_sending(self, kind: type[Message] = Bundle, to: Sequence[str] = ()) -> bool:
        return self._link.is_sending(self._lane(kind, to))

    def _lane(self, kind: type[Message], to: Sequence[str]) -> tuple[object, ...]:
        return (self.members.id,) if kind is Bundle else (self.members.id, kind, *to)
