"""This endpoint's place in one conversation: who the members are, and how to write to them."""

from collections.abc import Sequence

from ...communication.members import Members
from ...communication.messages import Bundle, Letter, Message
from ...communication.sealing import Keyed, Sealed, encrypt, seal
from ...core.encoding import encode
from ...core.io import Io
from ...identity.addresses import format_address
from ..links.router_link import RouterLink
from ..settings import Settings


class Seat:
    def __init__(self, io: Io, settings: Settings, link: RouterLink, members: Members, key: bytes | None):
        self._random, self._link, self._key = io.random, link, key
        self.me, self.keys, self.members = settings.name, settings.keys, members
        self.peers = tuple(name for name in members.names if name != self.me)
        self.address = format_address(members.names, self.me)

    @property
    def key(self) -> bytes | None:
        """The conversation key, once GENESIS has committed."""
        return self._key

    @property
    def connected(self) -> bool:
        return self._link.connected

    def use_key(self, key: bytes | None) -> None:
        assert self._key is None and key is not None
        self._key = key

    def send(self, message: Message, to: Sequence[str]) -> None:
        """Nothing is queued for a Router that is away: everything outstanding is resent when it is back."""
        if not self.connected:
            return
        members = self.members
        body: Keyed | Sealed
        mine, cards = members.cards[self.me], [members.cards[name] for name in to]
        if isinstance(message, Bundle) and message.height > 0:
            assert self._key is not None
            body = encrypt(members.id, self._key, mine.id, encode(message), self._random)
        else:
            body = seal(self.keys, mine, cards, encode(Letter(members.names, message)), self._random)
        self._link.send((members.id, type(message), tuple(to)), tuple(card.id for card in cards), body)

    def is_sending(self, kind: type[Message], to: Sequence[str]) -> bool:
        return self._link.is_sending((self.members.id, kind, tuple(to)))
