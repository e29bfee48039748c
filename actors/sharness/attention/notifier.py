"""Tells an owner of notices: in the process's log, in `notices.json`, and at the policy's `[notify]` URLs.

The Node never waits for any of this. Telling and pushing are separate tasks, so that a slow URL delays
only other URLs.
"""

import hashlib
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio
from msgspec.structs import replace

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..errors import ClusterError
from ..policy_io.live import LivePolicy
from ..policy_io.owner_files import read_policy
from ..runtime.ports import DiskError
from ..runtime.supervisor import root_cause
from ..state import files
from ..state.folders import ActorFolder
from ..terminal import printable
from .notice_source import NoticeSource
from .owner_notices import Notice, Pacer, problem
from .told_notices import ToldNotices, read_told

_log = logging.getLogger("sharness")
_REST = 20


class Notifier:
    def __init__(self, name: str, folder: ActorFolder) -> None:
        self._name, self._path = name, folder.notices
        self._saved = record = read_told(self._path)
        self._pacer, self._pushed, self._past = Pacer(record.told), dict(record.pushed), list(record.past)
        self._news = dict(record.news)
        self._failed: dict[str, str] = {}
        """By URL: what went wrong. These are left alone until the next retry."""
        self._checked: set[str] = set()
        self._saving = trio.Lock()
        self._told = trio.Event()

    async def run(self, source: NoticeSource, live: LivePolicy) -> None:
        if standing := self._pacer.told.get("notify"):  # until the URLs are tried again, or it would be news
            source.report("notify", standing.text.partition(": ")[2])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_pushing, source, live)
            while True:
                cursor, began = source.cursor, trio.current_time()
                try:
                    notices = (await source.look())[1]
                except DiskError as error:
                    notices = [problem("store", str(error))]
                except Failure:  # the endpoint is overloaded, or stopping
                    await trio.sleep(limits.NOTICE_PAUSE)
                    continue
                took = min(trio.current_time() - began, limits.NOTICE_LOOK)
                await self._tell(notices)
                self._told.set()
                # However large the store, looking takes a small share of the time.
                await trio.sleep(max(limits.NOTICE_LOOK, _REST * took))
                await source.wait(cursor, min(limits.NOTICE_GRACE, self._pacer.next_at - trio.current_time()))

    async def tell_last(self, notice: Notice, urls: tuple[str, ...]) -> None:
        """For an endpoint that cannot run, and so cannot be asked."""
        await self._tell([*(each for each in self._pacer.told.values() if each.subject != "store"), notice])
        if trouble := await self._push(urls):
            _log.warning("%s: %s", self._name, trouble)

    async def _tell(self, notices: list[Notice]) -> None:
        for notice in self._pacer.due(notices, trio.current_time()):
            self._past.append((round(1000 * time.time()), notice.subject, notice.text))
            if notice.kind == "news" and self._news.get(notice.subject, ("",))[0] != notice.ids[0]:
                self._news[notice.subject] = notice.ids[0], time.time()
            _log.warning("%s: %s", self._name, notice.line(self._name), extra={"event": "notice"})
        del self._past[: -limits.NOTICES_KEPT]
        await self._save()

    async def _keep_pushing(self, source: NoticeSource, live: LivePolicy) -> None:
        retry_at, tried = 0.0, live.policy.notify.urls
        while True:
            await self._told.wait()
            self._told = trio.Event()
            urls = live.policy.notify.urls
            if urls != tried or trio.current_time() >= retry_at:
                self._failed.clear()
                retry_at, tried = trio.current_time() + limits.NOTIFY_RETRY, urls
            source.report("notify", await self._push(urls))

    async def _push(self, urls: tuple[str, ...]) -> str:
        """Send each URL what it lacks, as one message. Returns what went wrong, if anything."""
        told = list(self._pacer.told.values())
        pushed: dict[str, list[str]] = {}
        for number, url in enumerate(urls, 1):
            # A URL often holds a password, so it is neither stored nor logged.
            hashed = hashlib.sha256(url.encode()).hexdigest()[:16]
            keys = {each.subject: f"{hashed} {each.subject}" for each in told}
            pushed |= {key: self._pushed[key] for key in keys.values() if key in self._pushed}
            news = [each for each in told if each.is_news(pushed.get(keys[each.subject], ()))]
            if url in self._failed or not (news or url not in self._checked):
                continue
            if trouble := await self._send(url, news):
                self._failed[url] = f"notify.urls[{number}] {trouble}"
            else:
                self._checked.add(url)
                pushed |= {keys[each.subject]: each.ids for each in news}
        self._pushed = pushed
        await self._save()
        return "; ".join(self._failed.values())

    async def _send(self, url: str, notices: list[Notice]) -> str:
        lines = [line for each in notices for line in (each.line(self._name), each.excerpt) if line]
        title, body = f"sharness: {self._name} needs you", "\n".join(map(printable, lines))
        with trio.move_on_after(limits.NOTIFY_TIMEOUT):
            return await trio.to_thread.run_sync(_apprise, url, title, body, abandon_on_cancel=True)
        return f"did not answer in {limits.NOTIFY_TIMEOUT:g} s: check that service"

    async def _save(self) -> None:
        async with self._saving:
            told = [replace(each, excerpt="") for each in self._pacer.told.values()]
            record = ToldNotices(
                told=told, pushed=dict(self._pushed), past=list(self._past), news=dict(self._news)
            )
            if record != self._saved and self._path.parent.exists():  # a folder that was moved stays so
                self._saved = record
                try:
                    await trio.to_thread.run_sync(files.save, self._path, record)
                except ClusterError as error:
                    _log.warning("%s: notices may be repeated after a restart: %s", self._name, error)


def _apprise(url: str, title: str, body: str) -> str:
    """With no `body`, this only checks that the URL could be used."""
    try:
        import apprise
    except ImportError:
        return "needs Apprise: install sharness with its [notify] extra"
    logging.getLogger("apprise").propagate = False  # it would log a mistyped URL, with its password
    service = apprise.Apprise()
    if not service.add(url.strip()):
        return "is not a URL that Apprise knows: correct it"
    if body and not service.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        return "did not take a notification, which will be tried again: check the URL and that service"
    return ""


@asynccontextmanager
async def telling_of_damage(name: str, folder: ActorFolder) -> AsyncIterator[None]:
    """An endpoint stops when its store fails, so that is told on the way out."""
    try:
        yield
    except Exception as raised:
        if isinstance(error := root_cause(raised), DiskError):
            urls: tuple[str, ...] = ()
            with suppress(ClusterError):
                urls = read_policy(folder.policy)[0].notify.urls
            with trio.move_on_after(limits.NOTIFY_TIMEOUT):
                await Notifier(name, folder).tell_last(problem("store", str(error)), urls)
        raise
