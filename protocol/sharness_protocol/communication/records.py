"""Posts, records, statements and certificates: the values that are hashed and signed."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct
from msgspec.msgpack import Decoder
from msgspec.structs import astuple, replace

from ..core import limits
from ..core.encoding import Codec, Count, Hash, Malformed, Signature, Value, digest, encode, require
from ..core.failures import Failure
from ..identity.addresses import Name
from ..identity.cards import Card
from .content import UNPRINTABLE, Part, files_in, json_size, parse_content, text_part
from .packing import unpack

Milliseconds = Annotated[int, Meta(ge=0, lt=253402300800000)]  # up to the year 9999
NO_HASH = bytes(32)
NEVER_STAGED = -1

WITHDRAWAL = {"kind": "withdraw"}
"""The control of an empty post, whose only job is to end a height at which its author gave up on one."""


PostId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]


class Place(Value, frozen=True):
    """Where in its conversation a post belongs. The first release cannot read a post that has one."""

    thread: Annotated[str, Meta(min_length=1, max_length=limits.THREAD_LENGTH)] | None = None
    reply_to: PostId | None = None
    if_last: PostId | None = None
    """Members sign only if no other member has posted in the thread since this post."""


class Post(Value, frozen=True):
    author: Name
    salt: Annotated[bytes, Meta(min_length=22, max_length=22)]
    content: list[Part]
    sent_at: Milliseconds
    expires_at: Milliseconds | None = None
    control: dict[str, Any] | None = None
    """What the post means to the endpoints (see `norms`). A post with no content is for them alone."""
    place: Place | None = None

    @property
    def thread(self) -> str | None:
        return self.place.thread if self.place else None

    @property
    def if_last(self) -> str | None:
        return self.place.if_last if self.place else None

    @property
    def has_content(self) -> bool:
        return bool(self.content)

    @property
    def has_control(self) -> bool:
        return self.control is not None

    @property
    def is_withdrawal(self) -> bool:
        return self.control == WITHDRAWAL

    @property
    def control_kind(self) -> object:
        return (self.control or {}).get("kind")

    @property
    def is_the_agents(self) -> bool:
        """Whether the author's agent said it, and not just its owner or its endpoint."""
        return self.has_content or self.control_kind == "commit"


class _PackedPost(Post, frozen=True):
    """A post that keeps its content and control as bytes, and decodes them whenever they are asked for."""

    @property  # type: ignore[misc]
    def content(self) -> list[Part]:
        content: list[Part] = unpack(_CONTENT.__get__(self))
        return content

    @property  # type: ignore[misc]
    def control(self) -> dict[str, Any] | None:
        control: dict[str, Any] | None = unpack(_CONTROL.__get__(self))
        return control

    @property
    def has_content(self) -> bool:
        return bool(_CONTENT.__get__(self) != _NO_CONTENT)

    @property
    def has_control(self) -> bool:
        return bool(_CONTROL.__get__(self) != _NO_CONTROL)

    @property
    def is_withdrawal(self) -> bool:
        return bool(_CONTROL.__get__(self) == _WITHDRAWAL)


_CONTENT, _CONTROL = vars(Post)["content"], vars(Post)["control"]
_NO_CONTENT, _NO_CONTROL, _WITHDRAWAL = (Raw(encode(value)) for value in (list[Part](), None, WITHDRAWAL))
_FILE = encode({"type": "file"})[1:]
_ONE_TEXT = encode([text_part("")])[:-1]


class _Fields(Value, frozen=True):
    author: str
    salt: bytes
    content: Raw
    sent_at: int
    expires_at: int | None
    control: Raw
    place: Place | None = None


_FIELDS = Decoder(_Fields)


def packed_post(raw: bytes) -> Post:
    """A post that was checked before, in a form that takes little more memory than its bytes."""
    fields = _FIELDS.decode(raw)
    plain = fields.control == _NO_CONTROL and memoryview(fields.content)[: len(_ONE_TEXT)] == _ONE_TEXT
    return POST.decode(raw) if plain else _PackedPost(*astuple(fields))


def encode_post(post: Post) -> bytes:
    """One without a place has six fields, as in the first release."""
    return encode(post if post.place else astuple(post)[:6])


def make_salt(sent_at: int, random: bytes) -> bytes:
    """Six bytes of clock, then 16 random ones. The clock leads the id, which keeps its index compact."""
    return sent_at.to_bytes(6) + random


def post_id(salt: bytes, author: str) -> str:
    return (salt[:6] + digest("post-id", salt + author.encode())[:14]).hex()


def sent_at_of(post_id: str) -> int:
    return int(post_id[:12], 16)


class OpenPost(Struct, frozen=True):
    """A post beside its bytes and what is derived from them."""

    post: Post
    raw: bytes
    id: str
    hash: bytes

    @classmethod
    def of(cls, post: Post, raw: bytes | None = None) -> "OpenPost":
        raw = raw or encode_post(post)
        return cls(post, raw, post_id(post.salt, post.author), digest("post", raw))

    @property
    def files(self) -> list[Part]:
        return files_in(self.post.content) if _FILE in self.raw else []

    @property
    def steps(self) -> int:
        """The most work that it takes to check or deliver it, apart from patterns and schemas."""
        dense = isinstance(self.post, _PackedPost)
        return len(self.raw) * (limits.STEPS_PER_DATA_BYTE if dense else limits.STEPS_PER_TEXT_BYTE)


POST: Codec[Post] = Codec(Post)


def open_post(raw: bytes) -> OpenPost:
    """Decode a peer's post, and hold it to the rules that an honest author's endpoint applies."""
    require(len(raw) <= limits.POST_BYTES, "the post is not in its canonical encoding")
    post = POST.decode(raw)
    try:
        content = parse_content(post.content) if post.content or post.control is None else []
        if post.control is not None and json_size(post.control) > limits.CONTENT_BYTES:
            raise Malformed("the post's control is too large")
    except Failure as failure:
        raise Malformed(failure.message) from None
    require(
        post.place != Place() and not UNPRINTABLE.search(post.thread or ""), "the post's place is malformed"
    )
    if encode_post(replace(post, content=content)) != raw:
        raise Malformed("the post is not in its canonical encoding")
    return OpenPost.of(packed_post(raw), raw)


class Record(Value, frozen=True):
    conversation: Hash
    height: Count
    previous: Hash
    author: Name
    posts: Annotated[tuple[Hash, ...], Meta(min_length=1, max_length=limits.RECORD_POSTS)]
    cards: Annotated[tuple[Card, ...], Meta(max_length=limits.MEMBERS)] = ()
    """GENESIS only: every member's card, in name order."""
    key_hash: Hash = NO_HASH
    """GENESIS only: commits to the conversation key."""

    def hash(self) -> bytes:
        return digest("record", encode(self))


def key_hash(key: bytes) -> bytes:
    return digest("conversation-key", key)


class Kind(StrEnum):
    ACTION = "ACTION"
    CARRY = "CARRY"
    REFUSE = "REFUSE"
    DURABLE = "DURABLE"
    NEXT_ROUND = "NEXT_ROUND"


ANSWERS = (Kind.ACTION, Kind.CARRY, Kind.REFUSE)


class Stance(Value, frozen=True):
    """What a statement says, at some height of some conversation."""

    kind: Kind
    round: Count
    record: Hash
    """The record voted on. For NEXT_ROUND, the one last staged, if any."""
    staged: Annotated[int, Meta(ge=NEVER_STAGED, le=2**53)] = NEVER_STAGED
    """NEXT_ROUND only: the highest round in which the signer staged a record."""
    post: Annotated[bytes, Meta(max_length=32)] = b""
    """REFUSE only: the hash of the first post that the signer rejects."""
    reason: Annotated[str, Meta(pattern=r"\A[a-z_]{0,32}\Z")] = ""

    def hash(self, conversation: bytes, height: int) -> bytes:
        return digest("statement", encode((conversation, height, self)))


class Statement(Value, frozen=True):
    signer: Name
    stance: Stance
    signature: Signature


class Certificate(Value, frozen=True):
    """Signatures by distinct members over `Stance(kind, round, record)`, for a record named elsewhere."""

    kind: Kind
    round: Count
    signatures: Annotated[tuple[tuple[Name, Signature], ...], Meta(max_length=limits.MEMBERS)]


class SignedRecord(Value, frozen=True):
    """A record with its author's signature over its hash, and its encoded posts."""

    record: Record
    signature: Signature
    posts: Annotated[tuple[bytes, ...], Meta(max_length=limits.RECORD_POSTS)]


class CertifiedRecord(Value, frozen=True):
    signed: SignedRecord
    action: Certificate
    durability: Certificate


class Contradiction(Value, frozen=True):
    """Two statements that no honest member could both have signed."""

    height: Count
    first: Statement
    second: Statement
    record: Record | None = None
    """When a member signed a record and refused one of its posts: that record."""

    def holds(self) -> bool:
        """Whether the statements conflict. Their signatures are checked separately."""
        one, other = self.first.stance, self.second.stance
        if self.first.signer != self.second.signer:
            return False
        if self.record is not None:
            signed = one.kind is Kind.ACTION and one.record == self.record.hash()
            return signed and other.kind is Kind.REFUSE and other.post in self.record.posts
        same_slot = one.kind is other.kind or (one.kind in ANSWERS and other.kind in ANSWERS)
        return same_slot and one.round == other.round and one != other


CERTIFIED_RECORD: Codec[CertifiedRecord] = Codec(CertifiedRecord)
