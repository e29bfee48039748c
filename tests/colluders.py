"""One real Endpoint Node, whose fellow members are all played by the test and will sign anything."""

from collections import Counter, deque
from itertools import count

from sharness_protocol.communication.members import conversation_id
from sharness_protocol.communication.messages import Bundle, Letter, Page, Proposal
from sharness_protocol.communication.records import (
    NO_HASH,
    Certificate,
    CertifiedRecord,
    Kind,
    Record,
    SignedRecord,
    Stance,
    Statement,
    key_hash,
)
from sharness_protocol.communication.router_wire import (
    SIGNED_MESSAGE,
    TO_ROUTER,
    Challenge,
    Delivery,
    SignedMessage,
    Welcome,
)
from sharness_protocol.communication.sealing import encrypt, seal
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import WIRE_VERSION, digest, encode
from sharness_protocol.endpoint.settings import ROUTER
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.firewall import pace
from sharness_protocol.identity.addresses import format_address
from sharness_sim.engine.storage import StableStorage
from sharness_sim.simulated_cluster import REGISTRY_KEY, card_of, keys_of, settings_of
from sharness_sim.wiretap import Wiretap

KEY = digest("test", b"key")
ME = "alice"


class Hosted:
    """Runs a Node's Effects at once. `sent` collects what it says."""

    def __init__(self, make, rows=None):
        self.now, self.storage, self.notes = 1.9e9, StableStorage(), Counter()
        self.storage.perform(n.Write(0, rows or {}))
        self._make, self._ids = make, count(1)
        self.restart()

    def restart(self):
        self.node, self.timers, self.sent, self.replies = self._make(), {}, deque(), {}
        self.tell(n.Boot(digest("test", encode(next(self._ids)))))

    def tell(self, event):
        events = deque([event])
        for _ in range(10_000):
            if not events and self.timers.pop(pace.TIMER, None) is not None:
                events.append(n.TimerFired(pace.TIMER))
            if not events:
                return
            for effect in self.node.handle(events.popleft(), self.now):
                match effect:
                    case n.Read() | n.Scan() | n.Write() | n.Claim():
                        events.append(n.StorageCompleted(effect.id, self.storage.perform(effect)))
                    case n.SetTimer(timer, delay):
                        assert delay >= 0, effect  # Trio refuses a deadline that is NaN
                        self.timers[timer] = self.now + delay
                    case n.CancelTimer(timer):
                        self.timers.pop(timer, None)
                    case n.Choose(name, options):
                        events.append(n.Chosen(name, options[0]))
                    case n.Send():
                        self.sent.append(effect)
                    case n.Reply(request, result):
                        self.replies[request] = result
                    case n.Note(name):
                        self.notes[name] += 1
        raise AssertionError("the Node never comes to rest")

    def ask(self, body):
        """The result, if there is one at once."""
        self.tell(n.Request(id := next(self._ids), body))
        return self.replies.pop(id, None)

    def wait(self, seconds):
        self.now += seconds
        for timer in [timer for timer, due in self.timers.items() if due <= self.now]:
            if self.timers.pop(timer, None) is not None:
                self.tell(n.TimerFired(timer))


class Surrounded(Hosted):
    def __init__(self, random, others):
        self.random, self.others, self.members = random, others, (ME, *others)
        self.cards = tuple(map(card_of, self.members))
        self.id, self.address = conversation_id(REGISTRY_KEY, self.members), format_address(self.members, ME)
        self._tap, self._numbers = Wiretap(), count(1)
        self._tap.learn(self.id, KEY)
        super().__init__(
            lambda: Endpoint(settings_of(ME)),
            {tables.SELF.prefix: encode(card_of(ME))} | {tables.UPGRADED.key(name): b"" for name in others},
        )

    def restart(self):
        super().restart()
        self.tell(n.LinkUp(ROUTER))
        self.tell(n.Received(ROUTER, encode(Challenge(WIRE_VERSION, NO_HASH))))
        self.welcome(b"epoch")

    def welcome(self, epoch=b"new"):
        self.tell(n.Received(ROUTER, encode(Welcome(epoch, 0, False))))
        self._deliver(TO_ROUTER.decode(self.sent.pop().message).message)  # its marker, behind no backlog

    @property
    def head(self):
        """The next height, and the hash of the record before it."""
        row = self.storage.rows.get(tables.HEAD.key(b"", self.id))
        return ((summary := tables.SUMMARIES.decode(row)).records, summary.head) if row else (0, NO_HASH)

    def say(self, sender, message, change=encode, signer=None):
        """`change` turns the value that is about to be encrypted into bytes. `signer` poses as `sender`."""
        card, random = card_of(sender), self.random.randbytes
        if isinstance(message, Bundle) and message.height:
            body = encrypt(self.id, KEY, card.id, change(message), random)
        else:
            body = seal(keys_of(sender), card, self.cards, change(Letter(self.members, message)), random)
        ids = tuple(card.id for card in self.cards)
        self._deliver(
            encode(SignedMessage.sign(keys_of(signer or sender), card.id, ids, random(16), encode(body)))
        )

    def _deliver(self, message):
        self.tell(n.Received(ROUTER, encode(Delivery(next(self._numbers), message))))

    def statement(self, signer, height, stance):
        return Statement(signer, stance, keys_of(signer).sign(stance.hash(self.id, height)))

    def certificate(self, kind, round, record):
        stance = Stance(kind, round, record.hash())
        signers = self.others if len(self.others) > 2 else self.members
        votes = tuple((name, self.statement(name, record.height, stance).signature) for name in signers)
        return Certificate(kind, round, votes)

    def record(self, author, *raw_posts):
        height, previous = self.head
        genesis = () if height else (self.cards, key_hash(KEY))
        hashes = tuple(digest("post", raw) for raw in raw_posts)
        record = Record(self.id, height, previous, author, hashes, *genesis)
        return SignedRecord(record, keys_of(author).sign(record.hash()), raw_posts)

    def page(self, signed, round=0):
        certificates = (self.certificate(kind, round, signed.record) for kind in (Kind.ACTION, Kind.DURABLE))
        height = signed.record.height
        return Page(height, (encode(CertifiedRecord(signed, *certificates)),), height + 1, KEY)

    def proposal(self, signed, round=0):
        height = signed.record.height
        moved = Stance(Kind.NEXT_ROUND, round, NO_HASH)
        why = tuple(self.statement(name, height, moved) for name in self.others) if round else ()
        return Bundle(height, Proposal(round, signed, None if height else KEY, why), ())

    def endorse(self, proposal):
        record = proposal.signed.record
        for kind in Kind.CARRY if proposal.lock else Kind.ACTION, Kind.DURABLE:
            for name in self.others:
                vote = self.statement(name, record.height, Stance(kind, proposal.round, record.hash()))
                self.say(name, Bundle(record.height, None, (vote,)))

    def cooperate(self):
        """Echo the endpoint's messages as the Router would, sign its proposals and follow its rounds."""
        for _ in range(40):
            if not self.sent:
                break
            sent = self.sent.popleft()
            said = self._tap.submitted(sent.message) if sent.link == ROUTER else None
            if not said or said.conversation != self.id or not isinstance(said.message, Bundle):
                continue
            message = TO_ROUTER.decode(sent.message).message
            if card_of(ME).id in SIGNED_MESSAGE.decode(message).recipients:
                self._deliver(message)
            bundle = said.message
            if bundle.proposal:
                self.endorse(bundle.proposal)
            for stance in (each.stance for each in bundle.statements if each.stance.kind is Kind.NEXT_ROUND):
                for name in self.others:
                    vote = self.statement(name, bundle.height, Stance(stance.kind, stance.round, NO_HASH))
                    self.say(name, Bundle(bundle.height, None, (vote,)))
