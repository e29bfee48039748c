"""A conversation's members, its quorums, and every check that needs only their cards.

The endpoint, catch-up and the offline verifier all use these same checks. Each raises `Malformed`.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from ..core import limits
from ..core.encoding import digest, encode, require
from ..identity.cards import Card
from ..identity.keys import verify
from .records import (
    NO_HASH,
    Certificate,
    CertifiedRecord,
    Kind,
    OpenPost,
    Record,
    SignedRecord,
    Stance,
    Statement,
    open_post,
    packed_post,
)


def quorum(n: int) -> int:
    return n if n < 4 else n - (n - 1) // 3


def conversation_id(registry_key: bytes, names: Iterable[str]) -> bytes:
    """A conversation is its exact member set, on one network."""
    return digest("conversation", encode((registry_key, sorted(names))))


class OpenRecord(Struct, frozen=True):
    """A signed record whose posts have been decoded and checked."""

    signed: SignedRecord
    hash: bytes
    posts: Sequence[OpenPost]

    @property
    def size(self) -> int:
        return sum(map(len, self.signed.posts))

    @classmethod
    def trusted(cls, signed: SignedRecord) -> "OpenRecord":
        """For a record from one's own store, which was checked before it went in."""
        return cls(signed, signed.record.hash(), [OpenPost.of(packed_post(raw), raw) for raw in signed.posts])


class Members:
    def __init__(self, registry_key: bytes, cards: Iterable[Card]) -> None:
        self.cards = {card.name: card for card in sorted(cards, key=lambda card: card.name)}
        self.names = tuple(self.cards)
        self.name_of = {card.id: card.name for card in self.cards.values()}
        self.id = conversation_id(registry_key, self.names)
        self.n = len(self.names)
        self.q = quorum(self.n)
        self.f = self.n - self.q
        self.later_cards: Mapping[str, Sequence[Card]] = {}
        """The cards that have followed a member's first, oldest first. Their signatures count too."""
        self.oldest_cards: dict[str, bytes] = {}
        """The id of the card with which a member last wrote a record. Its earlier ones count no more."""
        self.opened_ahead: Mapping[bytes, OpenPost] = {}
        """Posts that `open_record` need not check, by their bytes: a caller has, at its own pace."""

    @classmethod
    def from_genesis(cls, registry_key: bytes, genesis: Record) -> "Members":
        members = cls(registry_key, genesis.cards)
        require(genesis.height == 0 and members.n >= 2, "the record is not a GENESIS")
        require(tuple(members.cards.values()) == genesis.cards, "the cards are repeated or out of order")
        require(len(members.name_of) == members.n, "two members have the same identity")
        require(all(card.issued_by(registry_key) for card in genesis.cards), "a card is not the Registry's")
        require(members.id == genesis.conversation, "the cards are not this conversation's")
        return members

    def needed(self, kind: Kind, height: int) -> int:
        """How many signatures make a certificate: GENESIS is endorsed by everyone."""
        return self.n if kind is Kind.ACTION and height == 0 else self.q

    def signed(self, name: str, hashed: bytes, signature: bytes) -> bool:
        return self.signer(name, hashed, signature) is not None

    def signer(self, name: str, hashed: bytes, signature: bytes) -> Card | None:
        """Which of that member's cards made the signature, if any did."""
        if (first := self.cards.get(name)) is None:
            return None
        for card in (*reversed(self.later_cards.get(name, ())), first):
            if verify(card.signing_key, hashed, signature):
                return card
            if card.id == self.oldest_cards.get(name):
                break
        return None

    def wrote(self, record: Record, signature: bytes) -> bool:
        """Note the card that signed a committed record. True if that retires earlier ones."""
        card = record.author in self.later_cards and self.signer(record.author, record.hash(), signature)
        if not card or card.id == self.oldest_cards.get(card.name, self.cards[card.name].id):
            return False
        self.oldest_cards[card.name] = card.id
        return True

    def check_statement(self, statement: Statement, height: int) -> None:
        stance = statement.stance
        require(stance.round <= limits.ROUNDS, "the round is beyond any that can be reached")
        if stance.kind is Kind.NEXT_ROUND:
            require(stance.staged < stance.round, "NEXT_ROUND names a round that is not earlier")
        elif stance.kind is not Kind.REFUSE:
            require(stance == Stance(stance.kind, stance.round, stance.record), "a vote has stray fields")
        hashed = stance.hash(self.id, height)
        require(self.signed(statement.signer, hashed, statement.signature), "a signature is wrong")

    def check_certificate(self, certificate: Certificate, height: int, record: bytes, *kinds: Kind) -> None:
        kind, signatures = certificate.kind, certificate.signatures
        require(kind in kinds, f"a {kind} certificate is in the wrong place")
        require(len(dict(signatures)) == len(signatures), f"a member signs {kind} twice")
        require(len(signatures) >= self.needed(kind, height), f"too few members signed {kind}")
        hashed = Stance(kind, certificate.round, record).hash(self.id, height)
        for name, signature in signatures:
            require(self.signed(name, hashed, signature), f"the {kind} signature of {name} is wrong")

    def check_record(self, record: Record, signature: bytes) -> bytes:
        """Check a record without its posts, and return its hash."""
        require(record.conversation == self.id, "the record is from another conversation")
        if record.height == 0:
            require(record.cards == tuple(self.cards.values()), "GENESIS has the wrong cards")
            require(record.previous == NO_HASH, "GENESIS has a previous record")
        else:
            require(not record.cards and record.key_hash == NO_HASH, "only GENESIS has cards and a key")
        hashed = record.hash()
        require(self.signed(record.author, hashed, signature), "the author's signature is wrong")
        return hashed

    def open_record(self, signed: SignedRecord) -> OpenRecord:
        record = signed.record
        hashed = self.check_record(record, signed.signature)
        require(sum(map(len, signed.posts)) <= limits.RECORD_BYTES, "the record is too large")
        posts = [self.opened_ahead.get(raw) or open_post(raw) for raw in signed.posts]
        require(tuple(post.hash for post in posts) == record.posts, "the posts are not the record's")
        require(len({post.id for post in posts}) == len(posts), "a post id is repeated")
        for post in posts:
            require(post.post.author == record.author, "a post is by another author")
            if post.post.is_withdrawal:
                # Where one refusal is final, no author ever needs to withdraw.
                legal = self.f > 0 and record.height > 0 and len(posts) == 1 and not post.post.has_content
                require(legal, "a withdrawal is out of place")
        return OpenRecord(signed, hashed, posts)

    def open_certified(self, certified: CertifiedRecord) -> OpenRecord:
        """One whose content was forgotten has no posts."""
        signed, height = certified.signed, certified.signed.record.height
        opened = (
            self.open_record(signed)
            if signed.posts
            else OpenRecord(signed, self.check_record(signed.record, signed.signature), ())
        )
        self.check_certificate(certified.action, height, opened.hash, Kind.ACTION)
        self.check_certificate(certified.durability, height, opened.hash, Kind.DURABLE)
        return opened
