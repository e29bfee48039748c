"""Has the peers say again what they said, through real endpoints, and hears what the agent says now."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables
from sharness_protocol.identity.addresses import format_address
from sharness_protocol.norms import controls

from ..checkers import stored_rows
from ..engine.conditions import Quiescence, Watcher
from ..engine.host import INTERRUPTED
from ..engine.model import SystemModel
from ..simulated_cluster import Cluster
from ..wiretap import posts_of
from .handling_crashes import HandlingCrashes
from .sources import Said

_LONGEST_GAP = 3600
"""Seconds. A post's time is its author's own claim, and may be years out."""
_PATIENCE = 30
_SETTLING = 60

_MADE_BY_ENDPOINTS = ("withdraw", "close", "timeout", "reveal")
_MADE_BY_OWNERS = ("propose", "decide")
_NO_BREAKER = "[loop_breaker]\nenabled = false\n"

Line = tuple[int, Said]
"""A post, and the second of the run at which it is due."""


def timetable(posts: Sequence[Said]) -> list[Line]:
    """Times are cut to whole seconds, so that posts which were close may come in either order."""
    seconds = sorted({said.sent_at // 1000 for said in posts})
    due = dict.fromkeys(seconds[:1], 0)
    for before, second in pairwise(seconds):
        due[second] = due[before] + min(second - before, _LONGEST_GAP)
    return [(due[said.sent_at // 1000], said) for said in posts]


class Reenactment:
    """One run of an incident. `cluster` has an endpoint for each member."""

    def __init__(self, model: SystemModel, agent: str, lines: Sequence[Line], crashing: bool) -> None:
        conversations: dict[tuple[str, ...], list[Line]] = {}
        for line in lines:
            conversations.setdefault(line[1].members, []).append(line)
        peers = sorted({name for members in conversations for name in members} - {agent})
        crashes = HandlingCrashes(model, agent, active=crashing)
        policies = dict.fromkeys(peers, _NO_BREAKER)
        self.cluster = Cluster(model, [agent, *peers], policies=policies, wrap=crashes.wrap)
        self.posts: list[Said] = []
        """What the agent's endpoint has committed so far in this run, the agent's own posts included."""
        self._model, self._settled = model, False
        self._scripts = {
            members: _Script(model, agent, part, self._script_ended, crashes)
            for members, part in conversations.items()
        }
        self._unfinished = len(self._scripts)
        for script in self._scripts.values():
            script.go_on()
        model.declare(crashes, _Commits(agent, self._committed), Quiescence(lambda _: self._settled))

    def _committed(self, said: Said) -> None:
        self.posts.append(said)
        if script := self._scripts.get(said.members):
            script.hear(said)

    def _script_ended(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._model.count("peers_finished")
            self._model.schedule("the incident is over", "", _SETTLING, self._settle)

    def _settle(self) -> None:
        self._settled = True


class _Commits(Watcher):
    def __init__(self, agent: str, tell: Callable[[Said], None]) -> None:
        self._agent, self._tell = agent, tell
        self._members: dict[bytes, tuple[str, ...]] = {}

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items() if node == self._agent else ():
            if value and stored_rows.record_place(key):
                signed = tables.RECORDS.decode(value).signed
                names = tuple(card.name for card in signed.record.cards)  # only GENESIS has them
                for post in posts_of(signed):
                    self._tell(Said.of(self._members.setdefault(signed.record.conversation, names), post))


class _Script:
    """One conversation. Each post waits for its time, for the one before it, and for the agent to have
    answered as often as it really had. An agent that now says less is waited for only a while.
    """

    def __init__(
        self,
        model: SystemModel,
        agent: str,
        lines: list[Line],
        ended: Callable[[], None],
        crashes: HandlingCrashes,
    ) -> None:
        self._model, self._agent, self._ended = model, agent, ended
        self._new_ids: dict[str, str] = {}
        self._stand_ins: dict[tuple[str, int], dict[str, object]] = {}  # by post and part
        self._agents_requests: deque[str] = deque()
        self._agents_messages: dict[str | None, deque[str]] = {}  # by thread
        self._revealed = {_slot(said): said.content for _, said in lines if said.kind == "reveal"}
        self._cues: deque[tuple[int, int, Said]] = deque()
        """Each with its time, and how many posts the agent had made since the cue before."""
        self._owed = 0
        self._said_twice: set[str] = set()
        self._waiting: Said | None = None
        answers, included = 0, True
        for at, said in lines:
            if said.kind in _MADE_BY_ENDPOINTS or (said.kind == "commit" and self._lost(said)):
                continue
            if said.author == agent and said.kind not in _MADE_BY_OWNERS:
                answers += included  # what answered a post that is left out is not waited for
                if said.kind == "request":
                    self._agents_requests.append(said.post_id)
                elif said.kind == "message":
                    self._agents_messages.setdefault(said.thread, deque()).append(said.post_id)
            elif included := model.includes(f"{said.author} posts {said.post_id}"):
                self._cues.append((at, answers, said))
                answers = 0
                if said.author != agent:
                    crashes.expect(said)

    def _lost(self, sealed: Said) -> bool:
        if lost := sealed.author != self._agent and _slot(sealed) not in self._revealed:
            self._model.warn(
                "a sealed answer is left out", f"{sealed.author} never revealed {sealed.post_id}"
            )
        return lost

    def go_on(self) -> None:
        if not self._cues:
            return self._ended()
        at, answers, said = self._cues.popleft()
        self._owed += answers
        self._later("cue", said, at - self._model.time, self._due)

    def hear(self, said: Said) -> None:
        if said.author != self._agent or said.kind in (*_MADE_BY_ENDPOINTS, *_MADE_BY_OWNERS):
            return
        if said.kind == "request" and self._agents_requests:
            self._new_ids[self._agents_requests.popleft()] = said.post_id
        elif said.kind == "message" and (earlier := self._agents_messages.get(said.thread)):
            self._new_ids[earlier.popleft()] = said.post_id
        self._owed -= 1
        if self._waiting and self._owed <= 0:
            self._stop_waiting(self._waiting)

    def _later(self, verb: str, said: Said, delay: float, then: Callable[[Said], None]) -> None:
        key = f"{verb} {said.author} {said.post_id[-8:]}"
        self._model.schedule(key, said.author, max(delay, 0), partial(then, said))

    def _due(self, said: Said) -> None:
        if self._owed <= 0:
            return self._say(said)
        self._waiting = said
        self._later("stop waiting", said, _PATIENCE, self._stop_waiting)

    def _stop_waiting(self, said: Said) -> None:
        if self._waiting is said:
            if self._owed > 0:
                self._model.count("peer_stopped_waiting")
            self._waiting, self._owed = None, min(self._owed, 0)
            self._say(said)

    def _say(self, said: Said) -> None:
        host = self._model.host(said.author)

        def stored(at: int, result: object) -> None:
            if not isinstance(result, api.Uploaded):
                return self._answered(said, result)
            self._stand_ins[said.post_id, at] = {"size": result.size, "sha256": result.sha256}
            self._say(said)

        for at, part in enumerate(said.content):
            if part.get("type") == "file" and (said.post_id, at) not in self._stand_ins:
                self._model.warn(
                    "a file of the incident has a stand-in", f"{said.post_id}: its bytes are not kept"
                )
                return host.request(
                    api.PutFile(f"{part.get('sha256')}\n".encode(), True), partial(stored, at)
                )
        content = [part | self._stand_ins.get((said.post_id, at), {}) for at, part in enumerate(said.content)]
        host.request(self._request(replace(said, content=content)), partial(self._answered, said))

    def _answered(self, said: Said, result: object) -> None:
        pending = isinstance(result, Failure) and result.reason == "pending"
        if result is INTERRUPTED or (pending and said.kind not in _MADE_BY_OWNERS):  # those have no key
            return self._say(said)
        early = isinstance(result, Failure) and result.reason == "operation_closed"
        if early and said.post_id not in self._said_twice:  # its endpoint may not have the request yet
            self._said_twice.add(said.post_id)
            return self._later("say again", said, 1, self._say)
        if isinstance(result, api.Sent):
            self._new_ids[said.post_id] = result.post_id
        elif isinstance(result, Failure) and pending:
            self._new_ids[said.post_id] = str(result.details["post_id"])
        else:
            detail = f"{said.post_id} by {said.author}: {result}"
            self._model.warn("a post of the incident could not be made again", detail)
        self.go_on()

    def _request(self, said: Said) -> object:
        to, control = format_address(said.members, said.author), said.control or {}
        about = control.get("operation") or control.get("contract")
        about = self._new_ids.get(about, about) if isinstance(about, str) else None
        # A post that this run lacks cannot be named. `if_last` stays out of it: a peer that lost a race
        # here would leave unsaid what it really said.
        reply_to = self._new_ids.get(said.reply_to or "")
        send = partial(api.SendPost, to, key=said.post_id, thread=said.thread, reply_to=reply_to)
        match said.kind:
            case "request":
                return send(said.content, operation=control["question"])
            case "answer":
                return send(said.content, answers=about, decline=control.get("decline", False))
            case "commit":
                return send(self._revealed[_slot(said)], answers=about)
            case "propose":
                proposal = msgspec.convert(control, controls.Propose)
                return api.ProposeContract(to, proposal.contract, dict(proposal.cast), thread=said.thread)
            case "decide":
                return api.DecideContract(to, control["decision"], about)
        if control:
            self._model.warn("a post of the incident has lost its control", f"{said.post_id} had {control}")
        return send(said.content)


def _slot(said: Said) -> tuple[str, str]:
    return said.author, str((said.control or {}).get("operation"))
