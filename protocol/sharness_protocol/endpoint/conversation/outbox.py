"""The local agent's uncertified posts in one conversation, and what becomes of those that are refused.

A refused post is cut from its batch and tried alone. More than f refusals are final, since verdicts
are fixed for the height and no quorum is left to sign it. With fewer it may only be abandoned: it
could still be staged somewhere, so it fails only when the height commits without it. Abandoning takes
rounds that time out, ever more slowly, so a queue of such posts must not wait its turn at one height:
those that the same members reject go together, and after a few a withdrawal ends the height.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile

from msgspec import Struct, field

from ...communication.content import Part
from ...communication.members import OpenRecord
from ...communication.records import POST, WITHDRAWAL, OpenPost, Post, Statement, make_salt
from ...core import limits
from ...core.encoding import ordinal
from ...core.failures import Failure
from ...core.node import Rows
from ..store import tables as t
from ..store.rows import Receipt, StoredPost
from ..store.scope import Scope
from .outputs import Output, PostCertified, PostFailed
from .seat import Seat

_WHY = {
    "expired": ("expired", "it expired before enough members had signed it"),
    "operation_closed": ("operation_closed", "the operation closed before this answer was certified"),
    "contract": ("refused", "the contract in force no longer allows it"),
}


class Room(Struct):
    """How much all of an endpoint's outboxes hold."""

    posts: int = 0
    bytes: int = 0

    def count(self, posts: int, size: int) -> None:
        self.posts += posts
        self.bytes += size


class _Entry(Struct):
    number: int
    post: OpenPost
    receipt: Receipt | None
    """None for a post that the endpoint makes by itself."""


class _Trouble(Struct):
    refusals: dict[str, Statement] = field(default_factory=dict)
    also: dict[str, tuple[bytes, ...]] = field(default_factory=dict)
    """The posts that each of those members said it rejects as well."""
    alone_in: int | None = None
    lost_rounds: int = 0


class _Cause(Struct, frozen=True):
    """Why a post was abandoned: these members refused `post`, which is itself or one that it went with."""

    post: bytes
    refusers: tuple[str, ...]


class Outbox:
    def __init__(
        self, scope: Scope, seat: Seat, room: Room, report: Callable[[Output], None], rows: Rows
    ) -> None:
        self._scope, self._io, self._seat, self._room, self._report = scope, scope.io, seat, room, report
        self._entries: dict[bytes, _Entry] = {}  # by post hash, in the author's order
        self._ids: set[str] = set()
        self._bytes = self._last = 0
        self._troubles: dict[bytes, _Trouble] = {}
        self._abandoned: dict[bytes, _Cause] = {}
        self._withdrawal: OpenPost | None = None
        for number, stored in t.OUTBOX.all(rows, scope.id).items():
            self._last = int.from_bytes(number)
            self._append(OpenPost.of(POST.decode(stored.raw), stored.raw), stored.receipt)
        self._stored = self._storing = self._last

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, post_id: str) -> bool:
        return post_id in self._ids

    def __iter__(self) -> Iterator[OpenPost]:
        return (entry.post for entry in self._entries.values())

    def has_control(self, control: dict[str, object]) -> bool:
        return any(post.post.control == control for post in self)

    def compose(
        self,
        content: list[Part],
        expires_at: int | None = None,
        control: dict[str, object] | None = None,
        at: int | None = None,
    ) -> OpenPost:
        at = self._io.now_ms if at is None else at
        salt = make_salt(at, self._io.random(16))
        return OpenPost.of(Post(self._seat.me, salt, content, at, expires_at, control))

    def check_room(self, post: OpenPost) -> None:
        room, size = self._room, len(post.raw)
        if size > limits.POST_BYTES:
            raise Failure("too_large", f"the post takes {size} bytes, and the limit is {limits.POST_BYTES}")
        # The second half of the endpoint's room goes in small shares, so that dead peers cannot take it.
        crowded = 2 * room.posts >= limits.OUTBOX_POSTS or 2 * room.bytes >= limits.OUTBOX_BYTES
        share = 32 if crowded else 1
        if (
            len(self) >= limits.CONVERSATION_OUTBOX_POSTS // share
            or self._bytes >= limits.CONVERSATION_OUTBOX_BYTES // share
            or room.posts >= limits.OUTBOX_POSTS
            or room.bytes + size > limits.OUTBOX_BYTES
        ):
            raise Failure("overloaded", f"{room.posts} earlier posts are still pending: try again later")

    def add(self, post: OpenPost, receipt: Receipt | None) -> None:
        self._last += 1
        self._append(post, receipt)
        self._scope.put(t.OUTBOX, StoredPost(post.raw, receipt), ordinal(self._last))

    def advance(self) -> None:
        # Proposing waits for the write, and so takes along everything that arrived in the meantime.
        if self._storing < self._last:
            self._storing = self._last
            self._io.when_stored(self._scope.waking(partial(self._on_stored, self._last)))

    def _on_stored(self, stored: int) -> None:
        self._stored = stored

    @property
    def ready(self) -> bool:
        first = next(iter(self._entries.values()), None)
        return first is not None and first.number <= self._stored

    def batch(self, round: int, one_at_a_time: bool) -> list[OpenPost]:
        """The posts to propose in `round`, in order. There may be none yet."""
        posts: list[OpenPost] = []
        size = 0
        enough = len(self._abandoned) >= limits.ABANDONED_POSTS
        for entry in self._entries.values():
            if enough or entry.number > self._stored:
                break
            if entry.post.hash in self._abandoned:
                continue
            trouble = self._troubles.get(entry.post.hash)
            alone = one_at_a_time or trouble is not None or entry.post.post.control is not None
            size += len(entry.post.raw)
            if posts and (alone or size > limits.RECORD_BYTES or len(posts) == limits.RECORD_POSTS):
                break
            posts.append(entry.post)
            if trouble:
                trouble.alone_in = round
            if alone:
                break
        if not posts and (enough or self._stored == self._last):
            self._withdrawal = self._withdrawal or self.compose([], control=dict(WITHDRAWAL))
            posts.append(self._withdrawal)
        return posts

    def holds(self, post_hash: bytes) -> bool:
        return post_hash in self._entries

    def refused(self, refusal: Statement, height: int, also: tuple[bytes, ...]) -> list[Statement]:
        """Count a checked REFUSE of one of these posts. Returns the refusals that failed it, if they did."""
        claim = refusal.claim
        trouble = self._troubles.setdefault(claim.post, _Trouble())
        trouble.refusals[refusal.signer] = refusal
        trouble.also[refusal.signer] = also or trouble.also.get(refusal.signer, ())
        if len(trouble.refusals) > (self._seat.members.f if height else 0):
            self._fail(self._entries[claim.post])
            return list(trouble.refusals.values())
        if trouble.alone_in == claim.round:
            trouble.alone_in = None
            trouble.lost_rounds += 1
            if trouble.lost_rounds == limits.REFUSED_ROUNDS:
                self._abandoned[claim.post] = cause = _Cause(claim.post, tuple(trouble.refusals))
                # Only what all of them reject: otherwise a faulty member could add posts that would pass.
                # Their word on those is no fixed verdict, so it never counts towards a final refusal.
                for hash in self._entries.keys() & set.intersection(*map(set, trouble.also.values())):
                    self._abandoned.setdefault(hash, cause)
        return []

    def committed(self, record: OpenRecord) -> None:
        certified = [self._entries[post.hash] for post in record.posts if post.hash in self._entries]
        mine = {entry.number for entry in certified}
        passed = {entry.post.hash for entry in certified}  # after all, so what went with them may pass too
        lost = self._entries.keys() & {
            hash for hash, cause in self._abandoned.items() if cause.post not in passed
        }
        if certified:  # a post that was overtaken had been abandoned, even if a Crash has since hidden that
            overtaken = takewhile(lambda entry: entry.number < certified[-1].number, self._entries.values())
            lost.update(entry.post.hash for entry in overtaken)
        for entry in sorted((self._entries[hash] for hash in lost), key=lambda entry: entry.number):
            if entry.number not in mine:
                self._io.note("post_abandoned")
                self._fail(entry)
        for entry in certified:
            self._remove(entry)
            self._report(PostCertified(entry.post, entry.receipt))
        if certified:
            self._io.note("send_seconds", max(0, self._io.now_ms - certified[0].post.post.sent_at) / 1000)
        self._troubles.clear()
        self._abandoned.clear()
        self._withdrawal = None

    def _fail(self, entry: _Entry) -> None:
        refusals = self._troubles.pop(entry.post.hash, _Trouble()).refusals
        reasons = {refusal.claim.reason for refusal in refusals.values()}
        cause = self._abandoned.get(entry.post.hash)
        refusers = {*refusals, *(cause.refusers if cause else ())}
        who = ", ".join(f"agent:{name}" for name in sorted(refusers)) or "other members"
        why = ("refused", f"{who} refused to sign it")
        self._remove(entry)
        self._io.note("post_refused")
        if reasons <= {"expired", "operation_closed"} and "operation" in (entry.post.post.control or {}):
            reasons = {"operation_closed"}  # an answer expires at its operation's deadline
        reason, message = _WHY.get(reasons.pop(), why) if len(reasons) == 1 else why
        self._report(PostFailed(entry.post, entry.receipt, reason, message))

    def _append(self, post: OpenPost, receipt: Receipt | None) -> None:
        self._entries[post.hash] = _Entry(self._last, post, receipt)
        self._ids.add(post.id)
        self._count(1, len(post.raw))

    def _remove(self, entry: _Entry) -> None:
        del self._entries[entry.post.hash]
        self._ids.remove(entry.post.id)
        self._count(-1, -len(entry.post.raw))
        self._scope.delete(t.OUTBOX, ordinal(entry.number))

    def _count(self, posts: int, size: int) -> None:
        self._bytes += size
        self._room.count(posts, size)
