"""Follows each post through a run: its send, the Messages about it, each commit, its reading and its ack."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from sharness_protocol.communication.records import POST, OpenPost, Post, SignedRecord
from sharness_protocol.endpoint.store import tables

from ..checkers import stored_rows
from ..engine.trace import Handling, Step, Trace, plain
from ..wiretap import posts_of
from .cargo import Cargo, Opener, content_words, quote, quoted
from .wording import counted


class Mark(Struct, frozen=True):
    """A caption for a Step."""

    text: str
    tone: str
    """`post`, `commit`, `choice`, `lie` or `fault`."""
    posts: tuple[str, ...] = ()
    agents: bool = False
    """Whether it belongs in the agents' view."""


class _Send(Struct):
    index: int
    node: str
    body: dict[str, Any]
    post_id: str | None = None


class PostPaths:
    """A run that has no endpoints has no posts, and only `cargoes`."""

    def __init__(self, trace: Trace, agents: Collection[str]) -> None:
        self.known: dict[str, Post] = {}
        self.marks: list[tuple[int, Mark]] = []
        self.touched: defaultdict[int, set[str]] = defaultdict(set)
        """By Step: the posts that it is about, apart from its Messages."""
        self._agents, self._opener = agents, Opener()
        self.cargoes = {id: self._opener.open(sent) for id, sent in trace.transmissions.items()}
        self._by_key: dict[tuple[str, str | None], str] = {}
        self._deliveries: dict[tuple[str, str], dict[str, Any]] = {}
        """By endpoint, and both by id and by what a Trace shows of the delivery's bytes."""
        self._sends: list[_Send] = []
        self._unanswered: dict[tuple[str, int], _Send] = {}
        self._ledger_lines: dict[tuple[str, str], str] = {}
        if any(cargo.of_sharness for cargo in self.cargoes.values()):
            self._follow(trace)
        self._in_record = {hashed: self._learn(signed) for hashed, signed in self._opener.records.items()}
        self._at_place: defaultdict[tuple[bytes, int] | None, set[str]] = defaultdict(set)
        for hashed, signed in self._opener.records.items():
            self._at_place[signed.record.conversation, signed.record.height].update(self._in_record[hashed])

    def carried(self, cargo: Cargo) -> Collection[str]:
        """The posts that it holds or votes on. Failing those, all that were proposed at its height."""
        posts = {id for hashed in cargo.records for id in self._in_record.get(hashed, ())}
        return posts or self._at_place.get(cargo.place, ())

    def _follow(self, trace: Trace) -> None:
        for index, node, changes in trace.writes:
            for key, value in changes.items():
                with suppress(ValueError):  # the row is some other Node's, whose keys only look alike
                    self._stored(index, node, key, value)
        for step in trace.steps:
            for handling in step.handled:
                self._handled(step.index, handling)
            self._noticed(step)
        for send in self._sends:
            id = send.post_id or self._by_key.get((send.node, send.body.get("key")))
            text = f"sends {quote(content_words(send.body.get('content')))} to {send.body.get('to')}"
            self._mark(send.index, text, "post", [id], agents=True)

    def _learn(self, signed: SignedRecord) -> list[str]:
        opened = list(posts_of(signed))
        for post in opened:
            self.known.setdefault(post.id, post.post)
        return [post.id for post in opened]

    def _mark(self, index: int, text: str, tone: str, ids: Iterable[str | None], *, agents: bool) -> None:
        posts = tuple(filter(None, ids))
        self.touched[index].update(posts)
        self.marks.append((index, Mark(text, tone, posts, agents)))

    def _stored(self, index: int, node: str, key: bytes, value: bytes | None) -> None:
        if value and stored_rows.outbox_of(key):
            row = tables.OUTBOX.decode(value)
            post = OpenPost.of(POST.decode(row.raw), row.raw)
            self.known.setdefault(post.id, post.post)
            self.touched[index].add(post.id)
            if row.receipt and row.receipt.key:
                self._by_key[node, row.receipt.key] = post.id
        elif value and (place := stored_rows.record_place(key)):
            ids = self._learn(tables.RECORDS.decode(value).signed)
            what = quoted(self.known[ids[0]]) if len(ids) == 1 else counted(len(ids), "post")
            self._mark(index, f"committed h{place[1]}: {what}", "commit", ids, agents=False)
        elif body := stored_rows.signed_body(key, value):
            self.touched[index].update(self._learn(body[1].signed))
        elif delivery := stored_rows.delivery(key, value):
            self._deliveries[node, delivery["delivery_id"]] = self._deliveries[node, plain(value)] = delivery
        elif held := stored_rows.held(key, value):
            self._mark(index, f"holds {_of(held)} for its owner", "fault", [held.get("post_id")], agents=True)

    def _handled(self, index: int, handling: Handling) -> None:
        node = handling.node
        match handling.event:
            case {"type": "Request", "id": id, "body": {"type": "SendPost"} as body}:
                self._unanswered[node, id] = _Send(index, node, body)
                self._sends.append(self._unanswered[node, id])
            case {"type": "Request", "body": {"type": "Acknowledge", "delivery_ids": list(ids)}}:
                for delivery in self._found(node, ids):
                    text = f"acknowledges {_of(delivery)}"
                    self._mark(index, text, "post", [delivery.get("post_id")], agents=True)
        for effect in handling.effects:
            match effect:
                case {"type": "Reply", "request": id, "result": result} if (node, id) in self._unanswered:
                    self._answered(index, self._unanswered.pop((node, id)), result)
                case {"type": "Reply", "result": {"type": "InboxPage", "deliveries": list(shown)}}:
                    for delivery in self._found(node, shown):
                        self._read(index, node, delivery)

    def _found(self, node: str, names: list[object]) -> list[dict[str, Any]]:
        return [found for name in names if (found := self._deliveries.get((node, str(name))))]

    def _answered(self, index: int, send: _Send, result: object) -> None:
        match result:
            case {"type": "Sent", "post_id": str(id), "address": address}:
                send.post_id = id
                self.touched[index].add(id)
                self._ledger_lines[
                    f"{send.node}-agent", f"sent to {address}: {send.body['content']}"[:120]
                ] = id
            case {"message": message}:
                posts = [self._by_key.get((send.node, send.body.get("key")))]
                self._mark(index, f"the send raises: {message}", "fault", posts, agents=True)

    def _read(self, index: int, node: str, delivery: dict[str, Any]) -> None:
        id = delivery.get("post_id", "")
        self.touched[index].add(id)
        if f"{node}-agent" in self._agents:  # which says in the ledger what it got
            line = f"got a {delivery['kind']} at {delivery['address']}: {content_words(delivery['content'])}"
            self._ledger_lines[f"{node}-agent", line[:120]] = id
        else:
            self._mark(index, f"reads {_of(delivery)}", "post", [id], agents=True)

    def _noticed(self, step: Step) -> None:
        """An agent's line in the ledger is about the post that its endpoint last gave it with those words."""
        for entry in step.entries:
            if id := self._ledger_lines.get((step.lane, entry[:120])):
                self.touched[step.index].add(id)


def _of(delivery: dict[str, Any]) -> str:
    return quote(content_words(delivery.get("content")))
