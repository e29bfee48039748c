"""Nothing is signed, reaches an agent or leaves it against its owner's policy, or is stopped without cause.

It reads policies for itself, and knows what the campaigns use: `deny`, `allow`, plain words in `deny_text`,
and a check that denies by default. A rate or a loop breaker counts as a cause, whatever the count.
"""

import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import Struct

from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.api import ReleaseOrDrop, SendPost

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from . import stored_rows
from .histories import Histories
from .traffic import Said, Traffic
from .verifying import Record, Verifier

Fields = dict[str, Any]
_Policy = dict[str, Any]
_read = cache(tomllib.loads)
_STORAGE = (n.Write, n.Read, n.Scan, n.Claim)


class _Words(Struct, frozen=True):
    """What one agent said, as a gate sees it."""

    sender: str
    text: str


class _Era(Struct):
    policy: _Policy
    last_step: float = float("inf")


def _words(sender: str, content: Any) -> _Words:
    parts = [{"text": content}] if isinstance(content, str) else content
    return _Words(sender.removeprefix("agent:"), "\n".join(str(p.get("text", p.get("value"))) for p in parts))


def _words_in(fields: Fields, reader: str) -> Iterator[_Words]:
    if fields["sender"] and fields["sender"] != f"agent:{reader}":
        yield _words(fields["sender"], fields["content"])
    for sender, outcome in fields.get("outcomes", {}).items():
        if sender != f"agent:{reader}" and outcome["status"] in ("answered", "declined"):
            yield _words(sender, str(outcome.get("value", outcome.get("reason"))))


def _forbids(policy: _Policy, gate: str, words: _Words) -> bool:
    rules, sender = policy.get(gate, {}), f"agent:{words.sender}"
    unwanted = sender in rules.get("deny", ()) or sender not in rules.get("allow", [sender])
    return unwanted or any(word in words.text for word in rules.get("deny_text", ()))


def _checks(policy: _Policy, gate: str) -> bool:
    return gate in policy.get("check", {}).get("gates", ())


def identity(fields: Fields) -> tuple[str, str, str]:
    """Tells one of an agent's deliveries from its others, while it has no id."""
    return fields["kind"], fields["address"], fields["post_id"]


class Firewall(Watcher):
    """A verdict may be older than its effect, so any policy in force since the post was proposed will do."""

    name = "the firewall keeps its policy"

    def __init__(self, model: SystemModel, histories: Histories, traffic: Traffic) -> None:
        self._model, self._honest, self._traffic = model, histories.honest, traffic
        self.ever_held: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
        self.dropped: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
        self._held: dict[str, dict[bytes, Fields]] = defaultdict(dict)
        self._eras: dict[str, list[_Era]] = defaultdict(lambda: [_Era({})])
        self._changing: set[str] = set()  # the old policy may stand until their storage is next idle
        self._unfinished: Counter[str] = Counter()
        self._screens: dict[tuple[str, int], tuple[str, _Words]] = {}
        self._allowed: set[tuple[str, str, _Words]] = set()
        self._requests: dict[tuple[str, int], tuple[int, SendPost | ReleaseOrDrop]] = {}
        self._first_sent: dict[_Words, int] = {}
        traffic.on_statement.append(self._said)
        traffic.on_proposal.append(self._proposed)

    def owner_wrote(self, node: str, policy: str) -> None:
        """Call it with the text of each policy, before the endpoint hears of it."""
        self._eras[node].append(_Era(_read(policy)))
        self._changing.add(node)

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if node not in self._honest:
            return
        if type(event) is n.StorageCompleted:
            self._unfinished[node] -= 1
        elif type(event) is n.Request and isinstance(event.body, SendPost | ReleaseOrDrop):
            self._requests[node, event.id] = self._traffic.step, event.body
            if isinstance(event.body, SendPost):
                self._first_sent.setdefault(_words(node, event.body.content), self._traffic.step)
        elif type(event) is n.Verdict and event.allow:
            self._allowed.add((node, *self._screens[node, event.screen]))
        for effect in effects:
            if isinstance(effect, _STORAGE):
                self._unfinished[node] += 1
            elif type(effect) is n.Screen:
                subject = effect.subject.subject
                self._screens[node, effect.id] = effect.subject.gate, _words(subject.sender, subject.content)
            elif type(effect) is n.Reply and (asked := self._requests.pop((node, effect.request), None)):
                self._answered(node, *asked, effect.result)
        if node in self._changing and (type(event) is n.Boot or not self._unfinished[node]):
            self._changing.remove(node)
            for era in self._eras[node][:-1]:
                era.last_step = min(era.last_step, self._traffic.step)

    def crashed(self, node: str) -> None:
        self._unfinished[node] = 0
        self._requests = {request: body for request, body in self._requests.items() if request[0] != node}

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        if node not in self._honest:
            return
        held = self._held[node]
        unheld = {identity(held.pop(key)) for key in held.keys() & changes.keys() if changes[key] is None}
        for key, value in changes.items():
            if fields := stored_rows.held(key, value):
                self._check_held(node, fields)
                held[key] = fields
                self.ever_held[node].add(identity(fields))
            elif fields := stored_rows.delivery(key, value):
                if identity(fields) in unheld:
                    unheld.remove(identity(fields))
                    self._check_ordered(node, fields["post_id"], release=True)
                else:
                    self._check_delivered(node, fields)
        for dropped in sorted(unheld):
            self._check_ordered(node, dropped[-1], release=False)
            self.dropped[node].add(dropped)

    def _check_ordered(self, node: str, post_id: str, *, release: bool) -> None:
        orders = (body for (name, _), (_, body) in self._requests.items() if name == node)
        done = "released" if release else "dropped"
        if not any(isinstance(order, ReleaseOrDrop) and order.release == release for order in orders):
            self.fail(f"{node} {done} {post_id}, which its owner did not ask for")
        self._model.count(f"held_post_{done}")

    def _check_delivered(self, node: str, fields: Fields) -> None:
        id = fields["post_id"]
        if identity(fields) in self.ever_held[node]:
            self.fail(f"{id} was held at {node}, and reached the agent other than by its one release")
        for words in _words_in(fields, node):
            if not self._may_pass(node, "process", words, self._since(id)):
                self.fail(f"{id} reached {node}'s agent against the policy")

    def _check_held(self, node: str, fields: Fields) -> None:
        since, policies = self._since(fields["post_id"]), self._policies(node, 0)
        if fields["kind"] == "message" and not any("loop_breaker" in policy for policy in policies):
            if not self._may_stop(node, "process", _words(fields["sender"], fields["content"]), since):
                self.fail(f"{node} held {fields['post_id']}, which its policy allows")
        elif not any(policies):
            self.fail(f"{node} held {fields['post_id']}, and has no policy")

    def _said(self, said: Said) -> None:
        node, stance = said.signer, said.stance
        if node not in self._honest or not (stance.kind == "ACTION" or stance.reason.startswith("policy")):
            return
        for post in self._traffic.records[stance.record].posts:
            words, since = _words(post.author, post.content), self._since(post.id)
            exempt = post.author == node
            if stance.kind == "ACTION":
                if not exempt and not self._may_pass(node, "sign", words, since):
                    self.fail(f"{node} signed {post.id} against its policy")
            elif post.hash == stance.post or stance.reason == "policy_all":
                justified = not exempt and self._may_stop(node, "sign", words, since)
                if not justified:
                    self.fail(f"{node} refused {post.id}, which its policy allows")

    def _proposed(self, _: Verifier, height: int, record: Record) -> None:
        for post in record.posts if record.author in self._honest else ():
            words = _words(post.author, post.content)
            since = self._first_sent.get(words) if not post.control else None
            if since is not None and not self._may_pass(post.author, "disclose", words, since):
                self.fail(f"{post.id} left {post.author} against its policy")

    def _answered(self, node: str, since: int, body: SendPost | ReleaseOrDrop, result: object) -> None:
        if isinstance(body, SendPost) and isinstance(result, Failure) and result.reason == "blocked":
            words = _words(node, body.content)
            if "contract" not in result.details and not self._may_stop(node, "disclose", words, since):
                self.fail(f"{node} blocked {body.key}, which its policy allows")

    def _since(self, post_id: str) -> int:
        proposed = self._traffic.proposed.get(post_id)
        return proposed.step if proposed else 0

    def _policies(self, node: str, since: int) -> list[_Policy]:
        return [era.policy for era in self._eras[node] if era.last_step >= since]

    def _may_pass(self, node: str, gate: str, words: _Words, since: int) -> bool:
        policies = self._policies(node, since)
        checked = (node, gate, words) in self._allowed or not all(_checks(one, gate) for one in policies)
        return checked and not all(_forbids(policy, gate, words) for policy in policies)

    def _may_stop(self, node: str, gate: str, words: _Words, since: int) -> bool:
        return any(
            _forbids(policy, gate, words)
            or _checks(policy, gate)
            or "posts_per_minute" in policy.get(gate, ())
            for policy in self._policies(node, since)
        )
