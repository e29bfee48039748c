"""Crashes of the agent that are tied to the post that it is handling.

A crash at a random step seldom falls within the handling of the one post that matters, and loses its place
when the Shrinker leaves out an earlier post. One that names its post does neither.
"""

from collections.abc import Mapping, Sequence
from random import Random

from sharness_protocol.core import node as n
from sharness_protocol.endpoint import api

from ..checkers import stored_rows
from ..engine.conditions import Watcher
from ..engine.faults import Crash
from ..engine.model import SystemModel
from .sources import Said

_MOMENTS = {"acknowledges": 2, "replies to": 1, "": 3}
"""What the agent is about to do with a post, by weight. The last is no crash."""


class HandlingCrashes(Watcher):
    """The agent dies with its reply or acknowledgment on the way to its endpoint, which never gets it."""

    def __init__(self, model: SystemModel, agent: str, *, active: bool) -> None:
        self._model, self._agent, self._active = model, agent, active
        self._coming: dict[str, list[tuple[Said, str]]] = {}
        """By sender: each post that has yet to be delivered, with its moment."""
        self._due: set[tuple[str, str]] = set()
        """Moments, with the id of the delivery."""

    def expect(self, said: Said) -> None:
        [moment] = Random(f"{self._model.seed}/{said.post_id}").choices([*_MOMENTS], [*_MOMENTS.values()])
        crash = f"{self._agent} crashes as it {moment} {said.post_id}"
        aimed = self._active and moment and self._model.includes(crash)
        self._coming.setdefault(f"agent:{said.author}", []).append((said, moment if aimed else ""))

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items() if node == self._agent and self._active else ():
            if delivery := stored_rows.delivery(key, value):
                coming = self._coming.get(delivery.get("sender", ""), [])
                # The post has a new id in this run, so it is known by its words.
                if found := next(
                    (pair for pair in coming if pair[0].content == delivery.get("content")), None
                ):
                    coming.remove(found)
                    self._due.add((found[1], delivery["delivery_id"]))

    def wrap(self, name: str, node: n.Node) -> n.Node:
        return _Intercepted(node, self) if name == self._agent else node

    def strikes(self, request: object) -> bool:
        match request:
            case api.Acknowledge(ids):
                moments = {("acknowledges", id) for id in ids}
            case api.SendPost(key=str(key)):  # that of `reply` has the delivery's id
                moments = {("replies to", part) for part in key.split("/")}
            case _:
                return False
        if struck := moments & self._due:
            self._due -= struck
            lane = f"{self._agent}-agent"
            self._model.record(lane, "this never reaches its endpoint")
            self._model.plan(Crash(lane, restart_after=0), 0)
        return bool(struck)


class _Intercepted:
    def __init__(self, node: n.Node, crashes: HandlingCrashes) -> None:
        self._node, self._crashes = node, crashes

    def handle(self, event: n.Event, now: float) -> Sequence[n.Effect]:
        lost = isinstance(event, n.Request) and self._crashes.strikes(event.body)
        return [] if lost else self._node.handle(event, now)
