"""Certified histories made by signing directly, so that a test can also make ones that conflict."""

from sharness_protocol.communication.content import parse_content
from sharness_protocol.communication.members import Members
from sharness_protocol.communication.records import (
    NO_HASH,
    Certificate,
    Kind,
    OpenPost,
    Post,
    Record,
    Stance,
    Statement,
    key_hash,
    make_salt,
)
from sharness_protocol.core.encoding import digest, encode
from sharness_protocol.identity.cards import issue_card
from sharness_protocol.identity.keys import Keys
from sharness_protocol.institutions.proofs import Excerpt, write_history

REGISTRY = Keys(b"registry")
REGISTRY_KEY = REGISTRY.signing_key
CONVERSATION_KEY = digest("test", b"conversation key")


class History:
    def __init__(self, *names):
        self.keys = {name: Keys(name.encode()) for name in sorted(names)}
        self.cards = tuple(
            issue_card(REGISTRY, name, f"{name}'s owner", keys.signing_key, keys.encryption_key)
            for name, keys in self.keys.items()
        )
        self.members = Members(REGISTRY_KEY, self.cards)
        self.excerpts = []

    def post(self, author, content, **fields):
        now = 1_900_000_000_123 + len(self.excerpts)
        salt = make_salt(now, digest("test", encode((now, content, fields)))[:16])
        return OpenPost.of(Post(author, salt, parse_content(content) if content else [], now, **fields))

    def statement(self, signer, stance, height):
        return Statement(signer, stance, self.keys[signer].sign(stance.hash(self.members.id, height)))

    def add(self, author, *posts, signers=None, round=0, previous=None):
        posts = tuple(post if isinstance(post, OpenPost) else self.post(author, post) for post in posts)
        height = len(self.excerpts)
        previous = previous or (self.excerpts[-1].record.hash() if height else NO_HASH)
        genesis = () if height else (self.cards, key_hash(CONVERSATION_KEY))
        record = Record(self.members.id, height, previous, author, tuple(p.hash for p in posts), *genesis)

        def certificate(kind):
            stance = Stance(kind, round, record.hash())
            votes = [(name, self.statement(name, stance, height).signature) for name in signers or self.keys]
            return Certificate(kind, round, tuple(votes))

        signature = self.keys[author].sign(record.hash())
        self.excerpts.append(
            Excerpt(record, signature, certificate(Kind.ACTION), certificate(Kind.DURABLE), posts)
        )
        return self

    def proof(self, *heights):
        return write_history(REGISTRY_KEY, [self.excerpts[h] for h in heights] or self.excerpts)
