"""The local agent's uncertified posts in one conversation, and what becomes of those that are refused.

A refused post is cut from its batch and tried alone. More than f refusals are final, since verdicts
are fixed for the height and no quorum is left to sign it. Fewer never fail it: it waits for whoever is
away. A post that is *on offer* has left in a record that may yet be certified, so even when it expires
it fails only once that height commits without it. An empty withdrawal can end the height for that.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile

from msgspec import Struct

from ...communication.content import Part
from ...communication.members import OpenRecord
from ...communication.records import POST, WITHDRAWAL, OpenPost, Post, Statement, make_salt
from ...core import limits
from ...core.encoding import ordinal
from ...core.failures import Failure
from ...core.node import Rows
from ...norms.controls import must_upgrade, names_schema_rules
from ..store import tables as t
from ..store.rows import Offered, Receipt, StoredPost
from ..store.scope import Scope
from .lookback import interrupting
from .outputs import Output, OwnPostFound, PostCertified, PostFailed
from .seat import Seat


def stale(missed: Sequence[str] | None) -> str:
    if missed:
        return f"other members have posted in this thread since: read {', '.join(missed)}, and decide again"
    return "other members may have posted in this thread since: read its latest posts, and decide again"


_WHY = {
    "stale": ("stale", stale(None)),
    "file": ("refused", "{who} could not get its file from this endpoint"),
    "unsupported": ("unsupported", "{who} cannot tell that every member has upgraded sharness"),
    "expired": ("expired", "it expired before enough members had signed it"),
    "operation_closed": ("operation_closed", "the operation closed before this answer was certified"),
    "contract": ("refused", "the contract in force no longer allows it"),
    "early": ("refused", "it is dated in the future"),
    "revoked": (
        "revoked",
        "the hub's operator has revoked a member who had to sign it, and who may have seen it",
    ),
    "cancelled": ("cancelled", "its owner took it back"),
}

_IN_DOUBT = 2**53
"""As the height of an offer: the member has lost its memory, and may have offered these posts anywhere."""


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


class Outbox:
    def __init__(
        self, scope: Scope, seat: Seat, room: Room, report: Callable[[Output], None], height: int, rows: Rows
    ) -> None:
        self._scope, self._io, self._seat, self._room, self._report = scope, scope.io, seat, room, report
        self._entries: dict[bytes, _Entry] = {}  # by post hash, in the author's order
        self._ids: set[str] = set()
        self._conditional: dict[bytes, None] = {}  # the hashes of those with `if_last`
        self.size = self._last = 0
        self._refusals: dict[bytes, dict[str, Statement]] = {}  # at this height, by post and signer
        self._given_up: set[bytes] = set()  # expired, but on offer
        self._withdrawal: OpenPost | None = None
        self._hurried = 0
        self.marking = False
        """While a recovering member sets this, an empty post of its own is all that it proposes."""
        self.expires_at: float | None = None
        """When the next post expires."""
        for number, stored in t.OUTBOX.all(rows, scope.id).items():
            self._last = int.from_bytes(number)
            self._append(OpenPost.of(POST.decode(stored.raw), stored.raw), stored.receipt)
        self._offered = scope.get(t.OFFERED, rows) or Offered(
            self._last, height
        )  # the first release had none

    def __len__(self) -> int:
        return len(self._entries)

    def __bool__(self) -> bool:
        return bool(self._entries) or self.marking

    def __contains__(self, post_id: str) -> bool:
        return post_id in self._ids

    def __iter__(self) -> Iterator[OpenPost]:
        return (entry.post for entry in self._entries.values())

    def has_control(self, control: dict[str, object]) -> bool:
        return any(post.post.control == control for post in self)

    def compose(self, content: list[Part], control: dict[str, object]) -> OpenPost:
        """A post that the endpoint makes by itself."""
        at = self._io.now_ms
        return OpenPost.of(
            Post(self._seat.me, make_salt(at, self._io.random(16)), content, at, None, control)
        )

    def check_room(self, post: OpenPost) -> None:
        room, size = self._room, len(post.raw)
        if size > limits.POST_BYTES:
            raise Failure("too_large", f"the post takes {size} bytes, and the limit is {limits.POST_BYTES}")
        # The second half of the endpoint's room goes in small shares, so that dead peers cannot take it.
        crowded = 2 * room.posts >= limits.OUTBOX_POSTS or 2 * room.bytes >= limits.OUTBOX_BYTES
        share = 32 if crowded else 1
        if (
            len(self) >= limits.CONVERSATION_OUTBOX_POSTS // share
            or self.size >= limits.CONVERSATION_OUTBOX_BYTES // share
            or room.posts >= limits.OUTBOX_POSTS
            or room.bytes + size > limits.OUTBOX_BYTES
        ):
            raise Failure("overloaded", f"{room.posts} earlier posts are still pending: try again later")

    def add(self, post: OpenPost, receipt: Receipt | None, *, hurry: bool = False) -> None:
        """`hurry`: its sender will not wait for the outcome, and may be about to leave."""
        if not self._entries:
            self._set_offered(Offered(0, 0))
        self._last += 1
        self._hurried = self._last if hurry else self._hurried
        self._append(post, receipt)
        self._scope.put(t.OUTBOX, StoredPost(post.raw, receipt), ordinal(self._last))
        self._watch_expiry(post.post.expires_at)

    @property
    def hurried(self) -> bool:
        return self._hurried > self._offered.number

    @property
    def unoffered(self) -> int:
        """At most how many posts are not on offer."""
        last = next(reversed(self._entries.values())).number if self._entries else 0
        return min(len(self._entries), last - self._offered.number)

    def is_offered(self, post: OpenPost) -> bool:
        return post.hash in self._entries and self._entries[post.hash].number <= self._offered.number

    def has_given_up(self, record: OpenRecord) -> bool:
        return not self._given_up.isdisjoint(record.signed.record.posts)

    def offer(self, posts: list[OpenPost], height: int) -> None:
        if last := self._entries.get(posts[-1].hash):
            self._set_offered(
                Offered(max(last.number, self._offered.number), max(height, self._offered.height))
            )

    def withdraw_offers(self) -> None:
        """No record that has left so far can be certified any more."""
        if self._entries and self._offered.number and self._offered.height != _IN_DOUBT:
            self._set_offered(Offered(0, 0))
            if self._given_up:
                self.expire()

    def doubt(self) -> None:
        """Any of these posts may be certified already."""
        self._withdrawal = None
        if self._entries:
            self._set_offered(Offered(self._last, _IN_DOUBT))

    def end_doubt(self, height: int) -> None:
        """None of them is in a record below `height`."""
        self.marking = False
        if self._entries and self._offered.height == _IN_DOUBT:
            self._set_offered(Offered(self._offered.number, height))

    def is_marker(self, post: OpenPost) -> bool:
        return self.marking and self._withdrawal is not None and post.hash == self._withdrawal.hash

    def drop(self, post: OpenPost, reason: str) -> None:
        assert not self._seat.members.f or not self.is_offered(post)
        self._fail(self._entries[post.hash], reason)

    def fail_all(self, reason: str) -> None:
        for entry in list(self._entries.values()):
            self._fail(entry, reason)

    def expire(self, due: int = 0) -> None:
        """A post that is not on offer needs no quorum to say that it has expired."""
        self.expires_at, now = None, max(due, self._io.now_ms)
        self._scope.cancel_timer("expiry")
        for entry in [entry for entry in self._entries.values() if entry.post.post.expires_at is not None]:
            if (at := entry.post.post.expires_at or 0) > now:
                self._watch_expiry(at)
            elif self.is_offered(entry.post):
                self._given_up.add(entry.post.hash)
            else:
                self._fail(entry, "expired")

    def batch(self, most: int, *, may_withdraw: bool) -> list[OpenPost]:
        """The posts to propose at the open height, in order."""
        skipped = self._given_up if may_withdraw else ()
        usable = (entry for hashed, entry in self._entries.items() if hashed not in skipped)
        if not self.marking and ((posts := self._fill(usable, most)) or not self._entries):
            return posts
        self._withdrawal = self._withdrawal or self.compose([], control=dict(WITHDRAWAL))
        return [self._withdrawal]

    def has_posts_after(self, record: OpenRecord) -> bool:
        return next(reversed(self._entries)) != record.posts[-1].hash

    def batch_after(self, record: OpenRecord, most: int) -> list[OpenPost]:
        """The posts for a later height, supposing that `record` commits. None while any is in dispute."""
        last = record.posts[-1].hash
        later = list(takewhile(lambda entry: entry.post.hash != last, reversed(self._entries.values())))
        ahead = takewhile(lambda entry: entry.post.hash not in self._conditional, reversed(later))
        return [] if self._refusals or self._given_up else self._fill(ahead, most)

    def _fill(self, entries: Iterable[_Entry], most: int) -> list[OpenPost]:
        posts: list[OpenPost] = []
        size = 0
        for post in (entry.post for entry in entries):
            alone = (
                post.hash in self._refusals or post.post.control is not None or post.hash in self._conditional
            )
            size += len(post.raw)
            if posts and (
                alone or size > limits.RECORD_BYTES or len(posts) >= min(most, limits.RECORD_POSTS)
            ):
                break
            posts.append(post)
            if alone:
                break
        return posts

    def post(self, post_hash: bytes) -> OpenPost:
        return self._entries[post_hash].post

    def receipt(self, post: OpenPost) -> Receipt | None:
        return self._entries[post.hash].receipt

    def holds(self, post_hash: bytes) -> bool:
        return post_hash in self._entries

    def refused(self, refusal: Statement, height: int) -> list[Statement]:
        """Count a checked REFUSE of one of these posts. Returns the refusals that failed it, if they did."""
        refusals = self._refusals.setdefault(refusal.stance.post, {})
        refusals[refusal.signer] = refusal
        if len(refusals) <= (self._seat.members.f if height else 0):
            return []
        self._fail(self._entries[refusal.stance.post])
        return list(refusals.values())

    def found(self, record: OpenRecord, *, is_news: bool) -> None:
        """Before `committed`, for a record of this member's that may be from before a loss.

        The end of a salt follows from the send's key, so it tells a repeat from a new post.
        """
        strangers = [post for post in record.posts if post.hash not in self._entries]
        repeats = {entry.post.post.salt[6:]: entry for entry in self._entries.values()} if strangers else {}
        for post in strangers:
            if entry := repeats.pop(post.post.salt[6:], None):
                self._remove(entry)
                self._report(PostCertified(entry.post, entry.receipt, post))
            elif post.post.is_the_agents or post.post.control_kind in ("propose", "decide"):
                self._report(OwnPostFound(post, is_news))

    def committed(self, record: OpenRecord) -> None:
        certified = [self._entries[post.hash] for post in record.posts if post.hash in self._entries]
        last = certified[-1].number if certified else 0
        overtaken = list(takewhile(lambda entry: entry.number < last, self._entries.values()))
        for entry in overtaken if len(overtaken) >= len(certified) else ():
            if entry.post.hash not in record.signed.record.posts:  # it was given up, perhaps before a Crash
                self._fail(entry, None if entry.post.post.expires_at is None else "expired")
        for entry in certified:
            self._remove(entry)
            self._report(PostCertified(entry.post, entry.receipt))
        if certified:
            self._io.note("send_seconds", max(0, self._io.now_ms - certified[0].post.post.sent_at) / 1000)
        self._refusals.clear()
        self._withdrawal = None
        if record.signed.record.height >= self._offered.height:
            self.withdraw_offers()

    def interrupted_by(self, record: OpenRecord) -> None:
        """Fail the posts whose `if_last` this record makes false. None is on offer beyond its height."""
        for entry in [self._entries[hashed] for hashed in self._conditional]:
            if missed := interrupting(record, self._seat.me, entry.post.post.thread)[: limits.MISSED_POSTS]:
                self._remove(entry)
                self._io.note("post_stale")
                self._report(
                    PostFailed(entry.post, entry.receipt, "stale", stale(missed), missed=tuple(missed))
                )

    def _fail(self, entry: _Entry, own_reason: str | None = None) -> None:
        said, refusals = entry.post.post, self._refusals.pop(entry.post.hash, {})
        reasons = {own_reason} if own_reason else {refusal.stance.reason for refusal in refusals.values()}
        refusers = {self._seat.me} if own_reason else set(refusals)
        who = ", ".join(f"agent:{name}" for name in sorted(refusers)) or "other members"
        self._remove(entry)
        self._io.note("post_refused")
        too_soon = said.expires_at is not None and said.expires_at > self._io.now_ms
        skewed = not own_reason and (reasons == {"early"} or (reasons == {"expired"} and too_soon))
        if reasons <= {"expired", "operation_closed"} and "operation" in (said.control or {}):
            reasons = {"operation_closed"}  # an answer expires at its operation's deadline
        why = ("refused", "{who} refused to sign it")
        reason, message = _WHY.get(reasons.pop(), why) if len(reasons) == 1 else why
        message += "; this machine's clock disagrees with that of {who}, so check both" if skewed else ""
        behind = sorted(name for name, one in refusals.items() if one.stance.reason == "invalid_control")
        if behind and names_schema_rules(said):
            reason, message = "unsupported", must_upgrade(behind)
        self._report(PostFailed(entry.post, entry.receipt, reason, message.format(who=who), skewed))

    def _set_offered(self, offered: Offered) -> None:
        self._offered = offered
        self._scope.put(t.OFFERED, offered)

    def _watch_expiry(self, at: int | None) -> None:
        if at is not None and (self.expires_at is None or at / 1000 < self.expires_at):
            self.expires_at = at / 1000
            self._scope.set_alarm("expiry", at / 1000, partial(self.expire, at))

    def _append(self, post: OpenPost, receipt: Receipt | None) -> None:
        self._entries[post.hash] = _Entry(self._last, post, receipt)
        self._ids.add(post.id)
        if post.post.if_last:
            self._conditional[post.hash] = None
        self._count(1, len(post.raw))

    def _remove(self, entry: _Entry) -> None:
        del self._entries[entry.post.hash]
        self._ids.remove(entry.post.id)
        self._conditional.pop(entry.post.hash, None)
        self._given_up.discard(entry.post.hash)
        self._count(-1, -len(entry.post.raw))
        self._scope.delete(t.OUTBOX, ordinal(entry.number))
        if not self._entries:
            self.expires_at = None
            self._scope.delete(t.OFFERED)
            self._scope.cancel_timer("expiry")

    def _count(self, posts: int, size: int) -> None:
        self.size += size
        self._room.count(posts, size)
