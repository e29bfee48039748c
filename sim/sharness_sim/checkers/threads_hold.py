"""`if_last` means what it says, deliveries name their thread, and a certified file can be had."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.api import SendPost

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from . import stored_rows
from .deliveries import Deliveries
from .histories import Histories, History
from .verifying import Post, Record


def _since(history: History, post_id: str, author: str, thread: str | None) -> list[Post]:
    posts = [post for record in history.records for post in record.posts]
    later = posts[[post.id for post in posts].index(post_id) + 1 :]
    return [post for post in later if post.author != author and post.thread == thread and post.content]


class ThreadsHold(Watcher):
    name = "threads, if_last and files hold"

    def __init__(self, model: SystemModel, histories: Histories, deliveries: Deliveries) -> None:
        self._model, self._histories, self._deliveries = model, histories, deliveries
        self._asked: dict[tuple[str, int], SendPost] = {}
        histories.on_record.append(self._certified)

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if (
            isinstance(event, n.Request)
            and isinstance(event.body, SendPost)
            and node in self._histories.honest
        ):
            self._asked[node, event.id] = event.body
        for effect in effects:
            send = self._asked.pop((node, effect.request), None) if type(effect) is n.Reply else None
            if send and type(effect) is n.Reply and isinstance(effect.result, Failure):
                self._failed(node, send, effect.result)

    def _failed(self, author: str, send: SendPost, failure: Failure) -> None:
        if failure.reason == "stale" and send.if_last:
            history = next(one for one in self._histories.of.values() if send.if_last in one.height_of)
            since = [post.id for post in _since(history, send.if_last, author, send.thread)]
            if not since or not set(failure.details.get("missed", ())) <= set(since):
                self.fail(f"{author}'s {send.key} failed as stale, and that is not what the history shows")
        elif failure.reason in ("unsupported", "unknown_file", "unknown_post", "invalid_content"):
            self.fail(f"{author}'s {send.key} failed: {failure.message}")

    def _certified(self, history: History, record: Record) -> None:
        for post in record.posts:
            if post.if_last and _since(history, post.if_last, post.author, post.thread):
                self.fail(f"{post.id} was certified, though another member had posted since its if_last")
            for name, _ in history.certified[-1].action.signatures:
                self._require_files(post, name, "signed")

    def _require_files(self, post: Post, name: str, what: str) -> None:
        for part in post.content if name in self._histories.honest else ():
            if part["type"] == "file" and not _has(self._model.stored(name), part["sha256"]):
                self.fail(f"{name} {what} {post.id}, and does not hold its file")

    def finished(self) -> None:
        for history in self._histories.of.values():
            posts = {post.id: post for record in history.records for post in record.posts}
            for name in history.names:
                for post in posts.values():
                    self._require_files(post, name, "has")
                for fields in self._deliveries.received[name]:
                    said = posts.get(fields["post_id"]) if fields["kind"] == "message" else None
                    if said and fields.get("thread") != said.thread:
                        self.fail(f"{name} was given {said.id} in another thread")


def _has(rows: Mapping[bytes, bytes], hashed: str) -> bool:
    data = stored_rows.file(rows, bytes.fromhex(hashed))
    return data is not None and sha256(data).hexdigest() == hashed
