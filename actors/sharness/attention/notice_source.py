"""The one source of what needs a running endpoint's owner. The tools and the notifier all ask it."""

import os
import time

import trio

from sharness_protocol.core import limits
from sharness_protocol.endpoint import api

from ..history.gated_export import GatedExporter
from ..history.reader import History
from ..runtime.actor import Actor
from ..state.folders import ActorFolder
from .key_news import news
from .notice_finder import NoticeFinder, Unread, repairs, stray_policy
from .owner_notices import Notice
from .told_notices import read_told

_TOPICS = ("held", "approvals", "decisions", "status", "history")


class NoticeSource:
    def __init__(self, actor: Actor, exporter: GatedExporter, folder: ActorFolder) -> None:
        self._actor, self._exporter, self.folder = actor, exporter, folder
        self._problems: dict[str, str] = {}
        self._changed, self._unread = trio.Event(), Unread()
        self.cursor = os.urandom(8).hex()
        """It is replaced whenever anything that an owner can see has changed."""

    async def run(self) -> None:
        async def follow(topic: str) -> None:
            while True:
                await self._actor.changed(topic).wait()
                await trio.sleep(limits.CHANGE_GATHER)  # what changes meanwhile is seen with it
                self._advance()

        async with trio.open_nursery() as nursery:
            for topic in _TOPICS:
                nursery.start_soon(follow, topic)

    async def wait(self, cursor: str, seconds: float) -> None:
        """Until `cursor` is out of date, or for `seconds` at most."""
        if cursor == self.cursor:
            with trio.move_on_after(max(0, seconds)):
                await self._changed.wait()

    def report(self, subject: str, problem: str) -> None:
        """Set, or with no `problem` clear, one that the Node cannot know of."""
        if self._problems.get(subject, "") != problem:
            self._problems[subject] = problem
            self._advance()

    async def look(self) -> tuple[api.Status, list[Notice]]:
        status = await self._actor.call(api.GetStatus())
        status.problems.update((subject, text) for subject, text in self._problems.items() if text)
        if not self._exporter.live.sha256 and (
            stray := await trio.to_thread.run_sync(stray_policy, self.folder)
        ):
            status.problems.setdefault("policy", stray)
        name, key, policy = self._exporter.name, self._exporter.registry_key, self._exporter.live.policy

        def find() -> list[Notice]:
            with History(self._exporter.store, name) as history:
                now, finder = time.time(), NoticeFinder(history, name, key, policy.notify.include_text)
                told = read_told(self.folder.notices).news if status.keys or status.recovery else {}
                unread = self._unread.notices(history, time.monotonic())  # which leaves out a laptop's sleep
                return [*finder.notices(status, now), *news(status, told, now), *unread]

        return status, [*await trio.to_thread.run_sync(find, abandon_on_cancel=True), *repairs(self.folder)]

    def _advance(self) -> None:
        self._changed.set()
        self._changed, self.cursor = trio.Event(), os.urandom(8).hex()
