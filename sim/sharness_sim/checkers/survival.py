"""What must hold although stores are lost and keys are changed or stolen.

It reads stored records and opens the traffic, and shares no bookkeeping with the endpoints.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from sharness_protocol.communication.messages import Bundle
from sharness_protocol.communication.records import CERTIFIED_RECORD, Stance
from sharness_protocol.communication.router_wire import SIGNED_MESSAGE, TO_ROUTER, Submit
from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.settings import ROUTER
from sharness_protocol.endpoint.store import tables

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from ..simulated_cluster import NAME_OF
from ..wiretap import Wiretap, posts_of
from . import stored_rows

_ANSWERS = ("ACTION", "CARRY", "REFUSE")
_Place = tuple[bytes, int]


class OneHistory(Watcher):
    name = "one history, in which no send is repeated"

    def __init__(self, model: SystemModel, names: Collection[str]) -> None:
        self._model, self._names = model, names
        self.records: dict[_Place, bytes] = {}
        self.posts: dict[_Place, list[tuple[str, str, str]]] = {}
        """The id, the author and the text of each that has content."""
        self.members: dict[bytes, tuple[str, ...]] = {}
        self._holders: dict[_Place, set[str]] = defaultdict(set)

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items() if node in self._names else ():
            if value and stored_rows.accused(key) and not self.excused(stored_rows.accused(key)):
                self.fail(f"{node} holds evidence against {stored_rows.accused(key)}")
            if value and (place := stored_rows.record_place(key)):
                self._check(node, place, value)

    def excused(self, name: str | None) -> bool:
        """Whether something has spoken in that name that could not know what the other self had said."""
        return f"{name} spoke blindly" in self._model.counters

    def lost_by(self, name: str, kept: Mapping[bytes, bytes]) -> None:
        """In a pair, a record that only the lost store held was never certified to anyone else."""
        for place, holders in list(self._holders.items()):
            if tables.RECORDS.key(place[1].to_bytes(8), place[0]) not in kept:
                holders.discard(name)
                if not holders and len(self.members[place[0]]) == 2:
                    del self._holders[place], self.records[place], self.posts[place]
                    self._model.count("sole_commit_lost")

    def agree(self, names: Collection[str]) -> bool:
        return all(
            name in holders
            for (id, _), holders in self._holders.items()
            for name in self.members[id]
            if name in names
            and all(one in names for one in self.members[id][: 3 * (len(self.members[id]) < 4)])
        )

    def _check(self, node: str, place: _Place, value: bytes) -> None:
        signed = CERTIFIED_RECORD.decode(value).signed
        if self.records.setdefault(place, signed.record.hash()) != signed.record.hash():
            self.fail(f"fork: {node} stored another record at height {place[1]}")
        self._holders[place].add(node)
        if place[1] == 0:
            self.members[place[0]] = tuple(card.name for card in signed.record.cards)
        if place not in self.posts:
            posts = [
                (p.id, p.post.author, p.post.content[0]["text"]) for p in posts_of(signed) if p.post.content
            ]
            earlier = {text for others in self.posts.values() for *_, text in others}
            if twice := [text for *_, text in posts if text in earlier]:
                self.fail(f"{twice[0]!r} was posted twice")
            self.posts[place] = posts


class NoContradiction(Watcher):
    """A statement that died with the lost store, or that no peer has kept, contradicts nothing."""

    name = "a recovered member does not contradict itself"

    def __init__(self, model: SystemModel, history: OneHistory, names: Collection[str], tap: Wiretap) -> None:
        self._model, self._history, self._names, self._tap = model, history, names, tap
        self._selves: Counter[str] = Counter()
        self._said: dict[tuple[str, bytes, int], dict[Stance, int]] = defaultdict(dict)
        self._heard: dict[str, set[tuple[str, bytes, int, Stance]]] = defaultdict(set)

    def lost_by(self, name: str) -> None:
        self._selves[name] += 1

    def crashed(self, node: str) -> None:
        self._heard.pop(node, None)

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if node not in self._names:
            return
        got = type(event) is n.Received and event.link == ROUTER and self._tap.delivered(event.message)
        if (
            got
            and isinstance(bundle := got.message, Bundle)
            and self._can_keep(node, got.conversation, bundle)
        ):
            self._heard[node] |= {
                (s.signer, got.conversation, bundle.height, s.stance) for s in bundle.statements
            }
        if n.Note("retired_key_ignored") in effects:
            self._heard.pop(node, None)
        for effect in effects:
            sent = type(effect) is n.Send and effect.link == ROUTER and self._tap.submitted(effect.message)
            if sent and isinstance(bundle := sent.message, Bundle):
                for statement in bundle.statements:
                    self._check(node, sent.conversation, bundle.height, statement.stance)

    def _can_keep(self, node: str, id: bytes, bundle: Bundle) -> bool:
        """It cannot place what comes before the GENESIS."""
        begun = stored_rows.conversation_key(self._model.stored(node), id) is not None
        return begun or (bundle.height == 0 and bundle.proposal is not None)

    def _check(self, node: str, id: bytes, height: int, stance: Stance) -> None:
        said = self._said[node, id, height]
        for earlier, self_number in said.items() if stance not in said else ():
            same_slot = stance.kind == earlier.kind or (stance.kind in _ANSWERS and earlier.kind in _ANSWERS)
            if same_slot and stance.round == earlier.round and not self._history.excused(node):
                kept = any((node, id, height, earlier) in heard for heard in self._heard.values())
                if kept or self_number == self._selves[node]:
                    self.fail(f"{node} sent another {stance.kind} in round {stance.round} of height {height}")
        said.setdefault(stance, self._selves[node])


class RetiredKeys(Watcher):
    name = "a retired or unaccepted key is told nothing"

    def __init__(self, model: SystemModel, names: Collection[str], tap: Wiretap) -> None:
        self._model, self._names, self._tap = model, names, tap
        self.accepted: dict[str, set[bytes]] = defaultdict(set)
        """The replacing cards that each owner has been asked to trust."""
        self._shut_out: dict[str, dict[bytes, bool]] = defaultdict(dict)  # true if it is retired

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items():
            if value and key.startswith(tables.SUCCESSIONS.prefix):
                succession = tables.SUCCESSIONS.decode(value)
                self._shut_out[node][succession.old.id] = True
                dealt_with = tables.CARDS.key(succession.name) in self._model.stored(node)
                if succession.new and not succession.consent and succession.name != node and dealt_with:
                    self._shut_out[node].setdefault(succession.new.id, False)

    def lost_by(self, name: str) -> None:
        self._shut_out.pop(name, None)

    def knows_retired(self, node: str, card: bytes) -> bool:
        return self._shut_out[node].get(card, False)

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if node not in self._names or not (shut_out := self._shut_out[node]):
            return
        for effect in effects:
            said = type(effect) is n.Send and effect.link == ROUTER and TO_ROUTER.decode(effect.message)
            if isinstance(said, Submit) and said.message:
                for id in SIGNED_MESSAGE.decode(said.message).recipients:
                    if id in shut_out and (shut_out[id] or id not in self.accepted[node]):
                        self.fail(f"{node} wrote to a card of {NAME_OF[id]} that it must not")
                tapped = self._tap.open(said.message)
                if tapped and tapped.key and any(NAME_OF[id] in tapped.members for id in shut_out):
                    self.fail(f"{node} used a conversation key that a retired card holds")


class NothingMissed(Watcher):
    name = "no post is missed, and one that comes again is marked"

    def __init__(self, history: OneHistory, present: Collection[str]) -> None:
        self._history, self._present = history, present
        self._given: dict[tuple[str, str], str] = {}  # the delivery id, by agent and post
        self._done: set[tuple[str, str]] = set()
        self._acks: dict[tuple[str, int], list[str]] = {}
        self._reads: dict[tuple[str, int], set[tuple[str, str]]] = {}
        self._last: dict[str, str] = defaultdict(str)
        self._ids: set[tuple[str, str]] = set()

    def crashed(self, node: str) -> None:
        self._acks = {request: ids for request, ids in self._acks.items() if request[0] != node}

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if type(event) is n.Request and isinstance(event.body, api.Acknowledge):
            self._acks[node, event.id] = event.body.delivery_ids
        elif type(event) is n.Request and isinstance(event.body, api.ReadInbox):
            self._reads[node, event.id] = set(self._done)
        for effect in effects:
            if type(effect) is n.Reply:
                self._done.update((node, id) for id in self._acks.pop((node, effect.request), ()))
                if isinstance(effect.result, api.InboxPage):
                    done = self._reads.pop((node, effect.request))
                    for encoded in effect.result.deliveries:
                        self._read(node, msgspec.json.decode(encoded), done)

    def _read(self, node: str, fields: dict[str, Any], done: set[tuple[str, str]]) -> None:
        id = fields["delivery_id"]
        if (node, id) not in self._ids:
            if id < self._last[node]:
                self.fail(f"{node}'s new delivery {id} sorts before an old one, so a cursor would miss it")
            self._ids.add((node, id))
            self._last[node] = id
        if fields["kind"] == "message":
            again = self._given.setdefault((node, fields["post_id"]), id) != id or (node, id) in done
            if again and not fields.get("recovered") and not self._history.excused(node):
                self.fail(f"{node} got {fields['content'][0]['text']!r} again, as if it were new")

    def finished(self) -> None:
        history = self._history
        for (conversation, _), posts in history.posts.items():
            members = history.members[conversation]
            if len(members) > 3 or all(name in self._present for name in members):
                for id, author, text in posts:
                    for name in members:
                        if name != author and name in self._present and (name, id) not in self._given:
                            self.fail(f"{name} never got {text!r}")
