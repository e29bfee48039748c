"""What `send` says is true, and an author's posts appear once each and in order."""

from collections.abc import Mapping, Sequence

from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.api import SendPost, Sent
from sharness_protocol.identity.addresses import parse_address

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from ..simulated_cluster import REGISTRY_KEY
from . import stored_rows
from .histories import Histories, History
from .verifying import hash_of


class Sends(Watcher):
    """The workload gives each send a key of its own, and starts the post's text with that key."""

    name = "sends tell the truth"

    def __init__(self, model: SystemModel, histories: Histories) -> None:
        self._model, self._histories = model, histories
        self._asked: dict[tuple[str, int], SendPost] = {}
        self._arrival: dict[tuple[str, str], int] = {}
        self._arrivals = 0
        self._failed: dict[str, str] = {}  # post id: author
        self._failed_keys: set[tuple[str, str]] = set()  # of calls that said they posted nothing

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if node not in self._histories.honest:
            return
        if isinstance(event, n.Request) and isinstance(send := event.body, SendPost) and send.key:
            self._asked[node, event.id] = send
            self._arrivals += 1
            if (node, send.key) in self._failed_keys:
                self._failed_keys.remove((node, send.key))
                self._arrival.pop((node, send.key), None)
            self._arrival.setdefault((node, send.key), self._arrivals)
        for effect in effects:
            if type(effect) is n.Reply and (asked := self._asked.pop((node, effect.request), None)):
                self._answered(node, asked, effect.result)

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items():
            if (fields := stored_rows.delivery(key, value)) and fields["kind"] == "failure":
                self._failed[fields["post_id"]] = node

    def crashed(self, node: str) -> None:
        self._asked = {request: send for request, send in self._asked.items() if request[0] != node}
        for author, key in list(self._arrival):
            if author == node and not stored_rows.has_send_key(self._model.stored(node), key):
                del self._arrival[author, key]  # it was never accepted, so it takes a new place

    def _answered(self, node: str, send: SendPost, result: Sent | Failure) -> None:
        assert send.key is not None
        if isinstance(result, Failure):
            if result.reason == "pending":
                if not stored_rows.has_send_key(self._model.stored(node), send.key):
                    self.fail(f"{node} called {send.key} pending without having stored it")
            elif "post_id" not in result.details:
                self._failed_keys.add((node, send.key))
            elif result.reason != "key_conflict":
                self._failed[result.details["post_id"]] = node
            return
        names = parse_address(send.to, node)
        private = send.operation is not None and send.operation["kind"] == "gather"
        groups = [(node, name) for name in names if name != node] if private else [names]
        histories = [
            self._histories.of.get(hash_of("conversation", (REGISTRY_KEY, sorted(group)))) for group in groups
        ]
        if not any(history and self._is_safe(history, node, result.post_id) for history in histories):
            self.fail(f"{node} returned {send.key} before it was stored there and staged by a quorum")

    def _is_safe(self, history: History, author: str, post_id: str) -> bool:
        height = history.height_of.get(post_id)
        if height is None or height >= history.heights.get(author, 0):
            return False
        raw = next(post.raw for post in history.records[height].posts if post.id == post_id)
        return all(
            any(raw in row for row in reversed(list(self._model.stored(name).values())))
            for name, _ in history.certified[height].durability.signatures
            if name in self._histories.honest and height >= history.heights.get(name, 0)
        )

    def finished(self) -> None:
        for id, history in self._histories.of.items():
            latest: dict[str, int] = {}
            for post in (post for record in history.records for post in record.posts):
                author, content = post.author, post.content
                if post.id in self._failed and not self._has_proof(author, id, history, post.id):
                    self.fail(f"{author} reported post {post.id} as failed, and it appears")
                key = content[0].get("text", "").partition(" ")[0] if content else ""
                if (author, key) in self._failed_keys:
                    self.fail(f"{author} said that {key} posted nothing, and it appears")
                if not post.control and (place := self._arrival.get((author, key))):
                    if place <= latest.get(author, 0):
                        self.fail(f"{author}'s post {key} is doubled or out of order")
                    latest[author] = place

    def _has_proof(self, author: str, conversation: bytes, history: History, post_id: str) -> bool:
        """The one exception: a faulty member signed it, and the author can show that member to be a liar."""
        self._model.count("refused_post_appeared")
        return any(
            name not in self._histories.honest
            and stored_rows.has_evidence(self._model.stored(author), conversation, name)
            for name, _ in history.certified[history.height_of[post_id]].action.signatures
        )
