"""Each remote post is delivered until acknowledged, identically, in order, and never after."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from sharness_protocol.core import node as n
from sharness_protocol.endpoint.api import Acknowledge, InboxPage, ReadInbox
from sharness_protocol.identity.addresses import format_address

from ..engine.conditions import Watcher
from .histories import Histories
from .policies_hold import Firewall


class Deliveries(Watcher):
    name = "delivered until acknowledged"

    def __init__(self, histories: Histories, firewall: Firewall) -> None:
        self._histories, self._firewall = histories, firewall
        self.dropped = firewall.dropped
        """What each agent was never given, on its owner's word."""
        self.received: dict[str, list[dict[str, Any]]] = defaultdict(list)
        """What each agent was given, once each."""
        self._seen: dict[str, dict[str, bytes]] = defaultdict(dict)
        self._owed: dict[str, set[str]] = defaultdict(set)  # shown, with no acknowledgment even requested
        self._done: dict[str, set[str]] = defaultdict(set)
        self._acks: dict[tuple[str, int], list[str]] = {}
        self._reads: dict[tuple[str, int], tuple[set[str], set[str]]] = {}

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if node not in self._histories.honest:
            return
        if type(event) is n.Request:
            if isinstance(event.body, Acknowledge):
                self._acks[node, event.id] = event.body.delivery_ids
                self._owed[node].difference_update(event.body.delivery_ids)
            elif isinstance(event.body, ReadInbox):
                owed = {id for id in self._owed[node] if id > (event.body.after or "")}
                self._reads[node, event.id] = owed, set(self._done[node])
        for effect in effects:
            if type(effect) is n.Reply:
                self._done[node].update(self._acks.pop((node, effect.request), ()))
                if isinstance(effect.result, InboxPage):
                    self._read(node, effect.result, *self._reads.pop((node, effect.request)))

    def crashed(self, node: str) -> None:
        self._acks = {request: ids for request, ids in self._acks.items() if request[0] != node}

    def _read(self, node: str, page: InboxPage, owed: set[str], done: set[str]) -> None:
        for encoded in page.deliveries:
            fields = msgspec.json.decode(encoded)
            id = fields["delivery_id"]
            owed.discard(id)
            if id in done:
                self.fail(f"{node} got {id} again after acknowledging it")
            if id not in self._seen[node]:
                if id < next(reversed(self._seen[node]), ""):
                    self.fail(
                        f"{node}'s new delivery {id} sorts before an old one, so a cursor would miss it"
                    )
                self._owed[node].add(id)
                self.received[node].append(fields)
            if self._seen[node].setdefault(id, encoded) != encoded:
                self.fail(f"{node} got {id} again, changed")
        if lost := owed & self._owed[node]:
            self.fail(f"{node} no longer gets {min(lost)}, which it never acknowledged")

    def finished(self) -> None:
        for history in self._histories.of.values():
            posts = [post for record in history.records for post in record.posts if not post.control]
            for node in (name for name in history.names if name in self._histories.honest):
                address = format_address(history.names, node)
                dropped = {id for *_, id in self.dropped[node]}
                due = [(p.id, p.content) for p in posts if p.author != node and p.id not in dropped]
                got = [
                    (fields["post_id"], fields["content"])
                    for fields in self.received[node]
                    if (fields["kind"], fields["address"]) == ("message", address)
                ]
                if sorted(got, key=lambda item: item[0]) != sorted(due, key=lambda item: item[0]):
                    self.fail(
                        f"{node} got {len(got)} deliveries at {address} for {len(due)} posts, or other ones"
                    )
                held = {id for *_, id in self._firewall.ever_held[node]}  # released in the owner's own time
                if [item for item in got if item[0] not in held] != [
                    item for item in due if item[0] not in held
                ]:
                    self.fail(f"{node} got the posts at {address} out of order")
