"""Questions about a conversation's stored posts: which thread one is in, and what has been said since."""

from collections.abc import Callable
from functools import partial

from ...communication.members import OpenRecord
from ...communication.records import OpenPost
from ...core import limits
from ...core.encoding import ordinal
from ...core.node import Rows
from ...firewall.pace import Pace
from ..store import tables as t
from ..store.scope import Scope


def interrupting(record: OpenRecord, author: str, thread: str | None) -> list[str]:
    """The ids of the posts of this record that another member has added to the thread."""
    if record.signed.record.author == author:
        return []
    return [post.id for post in record.posts if post.post.thread == thread and post.post.has_content]


class Lookback:
    def __init__(self, scope: Scope, pace: Pace, records: Callable[[], int]) -> None:
        self._scope, self._pace, self._records = scope, pace, records

    def find(self, post_id: str, then: Callable[[int | None, OpenPost | None], object]) -> None:
        """Its height, if it is certified, and the post, unless it is forgotten."""
        name, id = t.mark_name(self._scope.id, post_id), self._scope.id

        def marked(rows: Rows) -> None:
            if (mark := t.MARKS.get(rows, name)) is None or mark.judged is not None:
                then(None, None)
            else:
                self._scope.io.read([t.RECORDS.key(ordinal(mark.height), id)], partial(found, mark.height))

        def found(height: int, rows: Rows) -> None:
            certified = t.RECORDS.get(rows, ordinal(height), id)
            posts = OpenRecord.trusted(certified.signed).posts if certified else ()
            then(height, next((post for post in posts if post.id == post_id), None))

        self._scope.io.read([t.MARKS.key(name)], marked)

    def missed(
        self, post_id: str, author: str, thread: str | None, then: Callable[[list[str] | None], object]
    ) -> None:
        """What others have added to the thread since that post. None if that cannot be told."""
        prefix, ids, size = t.RECORDS.key(b"", self._scope.id), list[str](), 0

        def read(first: int, height: int) -> None:
            if height >= self._records() or len(ids) >= limits.MISSED_POSTS:
                then(ids[: limits.MISSED_POSTS])
            elif size > limits.LOOKBACK_BYTES:
                then(ids or None)
            elif self._pace.must_rest:
                self._pace.after_rest(author, partial(read, first, height))
            else:
                start, most = prefix + ordinal(height), limits.CATCH_UP_BYTES
                self._scope.io.scan(prefix, partial(found, first), start=start, max_bytes=most)

        def found(first: int, rows: Rows) -> None:
            nonlocal size
            size += (page := sum(map(len, rows.values())))
            self._pace.count(page * limits.STEPS_PER_TEXT_BYTE)
            for row in rows.values():
                record = OpenRecord.trusted(t.RECORDS.decode(row).signed)
                height = record.signed.record.height
                if not record.posts and record.signed.record.author != author:
                    then(ids or None)
                    return
                seen = [post.id for post in record.posts] if height == first else []
                seen = seen[: seen.index(post_id) + 1] if post_id in seen else []
                ids.extend(id for id in interrupting(record, author, thread) if id not in seen)
            if rows:
                read(first, height + 1)
            else:
                then(None)

        self.find(post_id, lambda height, _: then(None) if height is None else read(height, height))
