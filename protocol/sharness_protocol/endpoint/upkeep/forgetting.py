"""Drops the content of a conversation's oldest records, and keeps their hashes and signatures.

It goes only as far as every member is known to hold, and stops where no contract or operation is open.
A member that recovers from what is left can then follow the norms from there.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from ...communication.members import OpenRecord, conversation_id
from ...communication.records import CertifiedRecord
from ...core import limits
from ...core.encoding import ordinal
from ...core.io import Io
from ...core.node import Rows
from ...identity.addresses import parse_address
from ...norms.ledger import Ledger
from ..api import Caller, Forget, Forgot
from ..conversation.log import Conversation
from ..delivery.held import HeldDeliveries
from ..delivery.inbox import Inbox
from ..loader import Loader
from ..settings import Settings
from ..store import tables as t
from ..store.rows import Fields

_Records = list[CertifiedRecord]


class _Job(Struct):
    caller: Caller[Forgot]
    order: Forget
    id: bytes
    ledger: Ledger
    until: int = 0
    posts: int = 0
    deliveries: int = 0
    kept_for: list[str] = field(default_factory=list)


class Forgetting:
    def __init__(self, io: Io, settings: Settings, loader: Loader, inbox: Inbox, held: HeldDeliveries):
        self._io, self._settings, self._loader, self._inbox, self._held = io, settings, loader, inbox, held
        self._jobs: deque[_Job] = deque()

    def forget(self, caller: Caller[Forgot], order: Forget) -> None:
        """Raises `Failure`."""
        names = parse_address(order.address, self._settings.name)
        self._jobs.append(
            _Job(caller, order, conversation_id(self._settings.registry_key, names), Ledger(names))
        )
        if len(self._jobs) == 1:
            self._start(self._jobs[0])

    def _start(self, job: _Job) -> None:
        def opened() -> None:
            if (conversation := self._loader.get(job.id)) is None:
                return self._finish(job)
            job.until = conversation.history.forgotten.until
            self._read(job, job.until, partial(self._choose, job, conversation))

        self._loader.pin(job.id)
        self._loader.open(job.id, opened)

    def _read(self, job: _Job, height: int, then: Callable[[_Records], None]) -> None:
        prefix = t.RECORDS.key(b"", job.id)
        self._io.scan(
            prefix,
            lambda rows: then([t.RECORDS.decode(row) for row in rows.values()]),
            start=prefix + ordinal(height),
            limit=limits.CATCH_UP_RECORDS,
            max_bytes=limits.CATCH_UP_BYTES,
        )

    def _choose(self, job: _Job, conversation: Conversation, records: _Records) -> None:
        """Find how far to go."""
        ledger, before, height = job.ledger, job.order.before, 0
        for certified in records:
            posts, height = OpenRecord.trusted(certified.signed).posts, certified.signed.record.height
            # A date is its author's claim, and one in the future must not keep all that follows it.
            if before is not None and any(
                before <= post.post.sent_at / 1000 <= self._io.now for post in posts
            ):
                break
            if lacking := conversation.not_known_to_hold(height):
                job.kept_for = [f"agent:{name}" for name in lacking]
                break
            for post in posts:
                ledger.apply(post, self._io.now)
            job.until = height + 1 if ledger.at_rest else job.until
        else:
            if records:
                return self._read(job, height + 1, partial(self._choose, job, conversation))
        job.kept_for += [] if ledger.at_rest else ["norms"]
        conversation.history.forgot(job.until, conversation.history.forgotten.emptied, 0)
        self._read(job, conversation.history.forgotten.emptied, partial(self._empty, job, conversation))

    def _empty(self, job: _Job, conversation: Conversation, records: _Records) -> None:
        records = [certified for certified in records if certified.signed.record.height < job.until]
        if not records:
            conversation.files.forget(job.until)
            return self._finish(job) if job.order.keep_unread else self._sweep(job)
        posts = 0
        for certified in records:
            signed = certified.signed
            posts += sum(post.post.has_content for post in OpenRecord.trusted(signed).posts)
            emptied = replace(certified, signed=replace(signed, posts=()))
            t.RECORDS.put(self._io, emptied, ordinal(signed.record.height), job.id)
        job.posts, height = job.posts + posts, records[-1].signed.record.height + 1
        conversation.history.forgot(job.until, height, posts)
        self._read(job, height, partial(self._empty, job, conversation))

    def _sweep(self, job: _Job) -> None:
        """Deliveries hold content too. A gather's result has another address, so they go by their posts."""

        def sift(page: dict[str, Fields], drop: Callable[[str], object], go_on: Callable[[], object]) -> None:
            marks = {id: t.mark_name(job.id, one["post_id"]) for id, one in page.items()}

            def found(rows: Rows) -> None:
                for id, name in marks.items():
                    if (mark := t.MARKS.get(rows, name)) and mark.judged is None and mark.height < job.until:
                        job.deliveries += 1
                        drop(id)
                go_on()

            self._io.read([t.MARKS.key(name) for name in marks.values()], found)

        self._inbox.sift(sift, partial(self._held.sift, sift, partial(self._finish, job)))

    def _finish(self, job: _Job) -> None:
        conversation = self._loader.get(job.id)
        left = conversation.head.posts if conversation else 0
        job.caller.reply(Forgot(job.posts, job.deliveries, left, job.kept_for))
        self._loader.unpin(job.id)
        self._jobs.popleft()
        if self._jobs:
            self._start(self._jobs[0])
