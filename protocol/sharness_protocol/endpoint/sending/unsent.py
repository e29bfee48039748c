"""The owner's view of the outboxes, and taking a post back."""

from collections.abc import Iterator

from ...communication.content import timestamp
from ...communication.records import OpenPost
from ...core import limits
from ...core.failures import Failure
from ...core.io import Io
from ...identity.addresses import format_address, parse_address
from ..api import Caller, ReadOutbox, Unsent
from ..conversation.log import Conversation
from ..loader import Loader
from .gathers import Gathers


class UnsentPosts:
    def __init__(self, io: Io, me: str, loader: Loader, gathers: Gathers) -> None:
        self._io, self._me, self._loader, self._gathers = io, me, loader, gathers

    def read(self, caller: Caller[list[Unsent]], query: ReadOutbox) -> None:
        only = (
            None
            if query.address is None
            else format_address(parse_address(query.address, self._me), self._me)
        )
        self._loader.open_all(lambda: caller.reply(self._page(only, query)))

    def cancel(self, caller: Caller[None], post_id: str) -> None:
        self._loader.open_all(lambda: caller.reply(self._cancel(post_id.strip().lower())))

    def _all(self) -> Iterator[tuple[Conversation, OpenPost]]:
        return ((conversation, post) for conversation in self._loader for post in conversation.outbox)

    def _page(self, only: str | None, query: ReadOutbox) -> list[Unsent]:
        """In the order of their ids, which begin with the time. A gather's copies stay on one page."""
        after, limit = query.after.strip().lower(), max(1, min(query.limit, limits.INBOX_PAGE))
        found = [(c, post) for c, post in self._all() if post.id > after and only in (None, c.seat.address)]
        page: list[Unsent] = []
        size = 0
        for conversation, post in sorted(found, key=lambda pair: pair[1].id):
            if (len(page) >= limit or size >= limits.INBOX_PAGE_BYTES) and post.id != page[-1].post_id:
                break
            said, size = post.post, size + len(post.raw)
            times = timestamp(said.sent_at), None if said.expires_at is None else timestamp(said.expires_at)
            waiting_for, free = conversation.waiting_for(), not self._why_not(conversation, post)
            page.append(
                Unsent(
                    post.id, conversation.seat.address, said.content, *times, waiting_for, free, said.thread
                )
            )
        return page

    def _why_not(self, conversation: Conversation, post: OpenPost) -> str | None:
        outbox = conversation.outbox
        if outbox.is_offered(post):
            return f"it has left for {conversation.seat.address}, where it may be certified already"
        if not outbox.receipt(post) and not self._gathers.unconfirmed(post.id):
            return "other members have it already" if post.post.is_the_agents else "the norms call for it"
        return None

    def _cancel(self, post_id: str) -> Failure | None:
        if not (copies := [(conversation, post) for conversation, post in self._all() if post.id == post_id]):
            why = "it is certified, it has failed, or the id is mistyped"
            return Failure("unknown_post", f"no post {post_id[:60]!a} is in the outbox: {why}")
        for conversation, post in copies:
            if reason := self._why_not(conversation, post):
                return Failure("too_late", f"post {post_id} cannot be taken back: {reason}")
        for conversation, post in copies:
            self._loader.get(conversation.seat.members.id)
            conversation.outbox.drop(post, "cancelled")
        return None
