"""The Router Node: it checks who sent a message, gives it one place in one order, and passes it on.

It cannot read bodies, knows nothing of conversations and stores nothing on disk. Nobody's safety
rests on it: endpoints resend whatever it loses.
"""

from ..core import limits
from ..core.encoding import WIRE_VERSION, Malformed, encode, require
from ..core.io import Entropy
from ..core.node import (
    Boot,
    CancelTimer,
    Close,
    Effect,
    Event,
    LinkDown,
    LinkUp,
    Note,
    Received,
    Send,
    SetTimer,
    TimerFired,
)
from ..core.rates import Bucket
from ..identity.cards import Card
from ..identity.keys import verify
from .feed import FED, Append, Command, Dropped, Fed, Follow, MemoryFeed, Trim, Unfollow
from .router_wire import (
    DISPLACED,
    SIGNED_MESSAGE,
    STRIDE,
    TO_ROUTER,
    Accepted,
    Challenge,
    Clock,
    Dismissed,
    Hello,
    Retire,
    Submit,
    hello_hash,
    weight,
)

FEED = "feed"
"""The link to a shared feed."""
_RETIRED = "this key was replaced or revoked"


class _Client:
    __slots__ = ("accepted", "card", "link", "nonce", "reported", "seen", "ticket")

    def __init__(self, link: str, ticket: int, nonce: bytes) -> None:
        self.link, self.ticket, self.nonce = link, ticket, nonce
        self.card: Card | None = None
        self.seen = self.accepted = self.reported = 0


class Router:
    """With `shared_feed`, the order and the backlog are kept at the other end of link `feed`."""

    def __init__(
        self,
        registry_key: bytes,
        *,
        shared_feed: bool = False,
        backlog_messages: int = limits.BACKLOG_MESSAGES,
    ) -> None:
        self._registry_key = registry_key
        self._shared_feed, self._backlog_messages = shared_feed, backlog_messages
        self._feed_is_up = not shared_feed
        self._last_ticket = 0
        self._by_link: dict[str, _Client] = {}
        self._by_ticket: dict[int, _Client] = {}
        self._by_agent: dict[bytes, _Client] = {}
        self._rates: dict[bytes, tuple[Bucket, Bucket]] = {}  # by agent, so that reconnecting refills nothing
        self._retired: set[bytes] = set()  # it learns of them from endpoints, again after each start
        self._effects: list[Effect] = []
        self._now = 0.0
        self._warned: dict[str, float] = {}

    def handle(self, event: Event, now: float) -> list[Effect]:
        self._effects, self._now = [], now
        match event:
            case Received("feed", message):
                self._pass_on(FED.decode(message))
            case Received(link, message) if link in self._by_link:
                try:
                    self._receive(self._by_link[link], TO_ROUTER.decode(message), now)
                except Malformed as error:
                    self._dismiss(self._by_link[link], str(error))
            case Boot(seed):
                self._random = Entropy(seed).take
                self._memory = MemoryFeed(self._random(16), self._backlog_messages)
            case LinkUp("feed"):
                self._feed_is_up = True
                self._effects.append(Note("feed_connected", 1))
            case LinkDown("feed"):
                self._feed_is_up = False
                self._effects.append(Note("feed_connected", 0))
                for client in list(self._by_agent.values()):
                    self._dismiss(client, "the Router lost its feed")
            case LinkUp(link):
                self._last_ticket += 1
                client = _Client(link, self._last_ticket, self._random(32))
                self._by_link[link] = self._by_ticket[client.ticket] = client
                self._effects.append(Send(link, encode(Challenge(WIRE_VERSION, client.nonce))))
                self._effects.append(SetTimer(link, limits.HANDSHAKE_TIMEOUT))
            case LinkDown(link) if link in self._by_link:
                self._forget(self._by_link[link])
            case TimerFired(link) if link in self._by_link:
                self._dismiss(self._by_link[link], "the challenge was not answered in time")
        return self._effects

    def _receive(self, client: _Client, said: Hello | Submit | Retire, now: float) -> None:
        if isinstance(said, Hello):
            return self._admit(client, said, now)
        card = client.card
        if card is None:
            raise Malformed("answer the challenge first")
        count, volume = self._rates[card.id]
        if isinstance(said, Retire):
            require(count.take(1, now), "you are sending too fast")
            return self._retire(said)
        require(count.take(1, now) and volume.take(len(said.message or b""), now), "you are sending too fast")
        if said.seen > client.seen:
            client.seen = said.seen
            self._command(Trim(card.id, said.seen))
        if said.message is not None:
            message = SIGNED_MESSAGE.decode(said.message)
            require(len(set(message.recipients)) == len(message.recipients), "a recipient is repeated")
            mine = message.sender == card.id and verify(card.signing_key, message.hash(), message.signature)
            require(mine, "the message is not signed by this link's agent")
            self._command(Append(message.sender, message.id, message.recipients, said.message))
            client.accepted += weight(said.message)
            if client.accepted - client.reported >= STRIDE:
                client.reported = client.accepted
                self._effects.append(Send(client.link, encode(Accepted(client.accepted))))
            self._effects.append(Note("routed_bytes", len(said.message)))
            self._effects.append(Note("backlog_bytes", self._memory.size))

    def _retire(self, said: Retire) -> None:
        news = {one.old.id: one for one in said.successions if one.old.id not in self._retired}
        for id, succession in news.items():
            require(succession.issued_by(self._registry_key), "the succession is not the Registry's")
            self._retired.add(id)
        for id in news:
            if id in self._by_agent:
                self._dismiss(self._by_agent[id], _RETIRED)

    def _admit(self, client: _Client, hello: Hello, now: float) -> None:
        card = hello.card
        require(client.card is None, "the challenge was already answered")
        require(card.issued_by(self._registry_key), "your card is not from this Router's Registry")
        proven = verify(card.signing_key, hello_hash(self._registry_key, client.nonce), hello.signature)
        require(proven, "the answer to the challenge is wrong")
        require(card.id not in self._retired, _RETIRED)
        require(self._feed_is_up, "the Router has no feed")
        if card.id in self._by_agent:
            self._dismiss(self._by_agent[card.id], DISPLACED)
        client.card = card
        self._by_agent[card.id] = client
        if card.id not in self._rates:
            count, volume = limits.SENDER_MESSAGES_PER_SECOND, limits.SENDER_BYTES_PER_SECOND
            self._rates[card.id] = Bucket(count, 2 * count, now), Bucket(volume, volume, now)
        self._effects += CancelTimer(client.link), Note("connected_agents", len(self._by_agent))
        self._effects.append(Send(client.link, encode(Clock(int(now * 1000), len(self._retired)))))
        self._command(Follow(card.id, client.ticket, hello.epoch, hello.seen))

    def _command(self, command: Command) -> None:
        if self._shared_feed:
            self._effects.append(Send(FEED, encode(command)))
        else:
            for fed in self._memory.run(command, self._now):
                self._pass_on(fed)

    def _pass_on(self, fed: Fed | Dropped) -> None:
        if isinstance(fed, Dropped):
            self._count("mail_dropped", fed.over_limit, warning="backlog_full")
            self._count("mail_expired", fed.expired, warning="backlog_expired")
        elif client := self._by_ticket.get(fed.ticket):
            if fed.item is None:
                self._dismiss(client, "the feed lost this agent's place")
            else:
                self._effects.append(Send(client.link, encode(fed.item)))

    def _count(self, name: str, messages: int, *, warning: str) -> None:
        """Every message is counted. The warning goes to the log, which a sender must not be able to fill."""
        if messages:
            self._effects.append(Note(name, messages))
            last = self._warned.get(warning)
            if last is None or abs(self._now - last) >= limits.BACKLOG_WARNING_INTERVAL:
                self._warned[warning] = self._now
                self._effects.append(Note(warning))

    def _dismiss(self, client: _Client, reason: str) -> None:
        self._effects += Send(client.link, encode(Dismissed(reason[:256]))), Close(client.link)
        self._effects.append(Note("link_refused"))
        self._forget(client)

    def _forget(self, client: _Client) -> None:
        del self._by_link[client.link], self._by_ticket[client.ticket]
        if client.card is None:
            self._effects.append(CancelTimer(client.link))
        else:
            del self._by_agent[client.card.id]
            self._effects.append(Note("connected_agents", len(self._by_agent)))
            self._command(Unfollow(client.card.id))
