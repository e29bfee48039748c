"""The wire format's hashes, signatures and certificates, checked as docs/protocol.md describes them."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from msgspec import Struct
from msgspec.msgpack import decode, encode
from nacl import bindings
from nacl.exceptions import CryptoError

from sharness_protocol.communication.messages import Proposal
from sharness_protocol.communication.records import Certificate, CertifiedRecord, SignedRecord, Statement

from ..simulated_cluster import card_of, keys_of

NOTHING = bytes(32)


class Invalid(Exception):
    pass


class Post(Struct, frozen=True):
    id: str
    hash: bytes
    raw: bytes
    author: str
    content: list[dict[str, Any]]
    sent_at: float
    expires_at: float | None
    control: dict[str, Any]
    """Empty for an ordinary post."""
    thread: str | None = None
    if_last: str | None = None


class Record(Struct, frozen=True):
    hash: bytes
    author: str
    posts: list[Post]


def required_quorum(n: int) -> int:
    return n if n < 4 else (2 * n) // 3 + 1


def hash_of(tag: str, value: object) -> bytes:
    return sha256(
        f"sharness/{tag}/1\0".encode() + (value if type(value) is bytes else encode(value))
    ).digest()


@lru_cache(maxsize=4096)
def is_signed(name: str, hashed: bytes, signature: bytes) -> bool:
    try:
        return bindings.crypto_sign_open(signature + hashed, keys_of(name).signing_key) == hashed
    except CryptoError:
        return False


def _expect(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


def _post(raw: bytes) -> Post:
    author, salt, content, sent_at, expires_at, control, *place = decode(raw)
    thread, _, if_last = place[0] if place else (None, None, None)
    id = (salt[:6] + hash_of("post-id", salt + author.encode())[:14]).hex()
    expiry = None if expires_at is None else expires_at / 1000
    return Post(
        id, hash_of("post", raw), raw, author, content, sent_at / 1000, expiry, control or {}, thread, if_last
    )


class Verifier:
    """The checks for one conversation. Those that return no verdict raise `Invalid`."""

    def __init__(self, id: bytes, names: Sequence[str]) -> None:
        self.id, self.names, self.quorum = id, tuple(names), required_quorum(len(names))
        self.unanimous = self.quorum == len(names)
        """Then no member may be faulty, and the rules for rounds are checked only by what comes of them."""
        self._records: dict[SignedRecord, Record] = {}

    def needed(self, kind: str, height: int) -> int:
        return len(self.names) if kind == "ACTION" and height == 0 else self.quorum

    def is_genuine(self, statement: Statement, height: int) -> bool:
        hashed = hash_of("statement", (self.id, height, statement.stance))
        return statement.signer in self.names and is_signed(statement.signer, hashed, statement.signature)

    def record(self, signed: SignedRecord) -> Record:
        if signed not in self._records:
            record, hashed = signed.record, hash_of("record", signed.record)
            posts = [_post(raw) for raw in signed.posts]
            _expect(record.conversation == self.id, "it is of another conversation")
            _expect(record.author in self.names, "its author is no member")
            _expect(is_signed(record.author, hashed, signed.signature), "its author did not sign it")
            _expect(tuple(post.hash for post in posts) == record.posts, "the posts are not the record's")
            _expect(all(post.author == record.author for post in posts), "a post names another author")
            _expect(len({post.id for post in posts}) == len(posts), "it repeats a post")
            cards = () if record.height else tuple(map(card_of, self.names))
            _expect(record.cards == cards, "its cards are not the Registry's")
            self._records[signed] = Record(hashed, record.author, posts)
        return self._records[signed]

    def certificate(self, certificate: Certificate, height: int, record: bytes, *kinds: str) -> None:
        kind, signers = certificate.kind, [name for name, _ in certificate.signatures]
        _expect(kind in kinds, f"it has a {kind} certificate in place of {kinds[0]}")
        _expect(len(set(signers)) == len(signers) >= self.needed(kind, height), f"too few signed {kind}")
        hashed = hash_of("statement", (self.id, height, (kind, certificate.round, record, -1, b"", "")))
        for name, signature in certificate.signatures:
            _expect(name in self.names and is_signed(name, hashed, signature), f"{name} did not sign {kind}")

    def certified(self, certified: CertifiedRecord) -> Record:
        record, height = self.record(certified.signed), certified.signed.record.height
        self.certificate(certified.action, height, record.hash, "ACTION")
        self.certificate(certified.durability, height, record.hash, "DURABLE")
        return record

    def proposal(self, proposal: Proposal, proposer: str, height: int) -> Record:
        record, lock, why = self.record(proposal.signed), proposal.lock, proposal.justification
        _expect(proposal.signed.record.height == height, "it is for another height")
        promised = NOTHING if proposal.key is None else hash_of("conversation-key", proposal.key)
        _expect(proposal.signed.record.key_hash == promised, "its key is not the record's")
        if lock and proposal.action:
            _expect(lock.round < proposal.round, "its record was not staged in an earlier round")
            self.certificate(lock, height, record.hash, "ACTION", "CARRY")
            self.certificate(proposal.action, height, record.hash, "ACTION")
        else:
            _expect(not lock and not proposal.action, "it lacks a certificate")
            _expect(proposer == record.author, "its record is new, and by another author")
        justified = self.unanimous or not proposal.round or len({s.signer for s in why}) >= self.quorum
        _expect(justified, "no quorum is in its round")
        for statement in why:
            stance = statement.stance
            _expect(self.is_genuine(statement, height), f"{statement.signer} did not sign its justification")
            _expect(
                stance.kind == "NEXT_ROUND" and stance.round >= proposal.round, "its round is unjustified"
            )
            _expect(stance.staged <= (lock.round if lock else -1), "it ignores a staged record")
        return record
