"""Forgetting posts, when the owner asks or the policy's `keep_days` are up, down to the bytes on disk.

The Node only drops rows. Their bytes are still in the store's free space and log, in the search index,
in recordings, and in any store that was set aside or that a killed backup left.
A file marks that until they are gone, so a crash leaves none behind.
"""

import logging
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from msgspec.structs import replace

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint.api import Forget, Forgot

from ..errors import ClusterError
from ..policy_io.live import LivePolicy
from ..runtime.actor import Actor
from ..runtime.recorder import recordings_of
from ..state import files
from ..state.folders import ActorFolder, StateFolder
from ..state.staging import workspace
from .archive import Archive
from .reader import History

_DAY = 86400
_TROUBLES = Failure, ClusterError, OSError


class _Job:
    def __init__(self) -> None:
        self.done = trio.Event()
        self.outcome: Forgot | Failure = Failure("interrupted", "the endpoint stopped: forget it again")


class Eraser:
    """`scrub` is the store's. `report` sets the problem that the owner is shown, or clears it with ""."""

    def __init__(
        self,
        actor: Actor,
        archive: Archive,
        folder: ActorFolder,
        scrub: Callable[[], Awaitable[None]],
        report: Callable[[str], None],
        nursery: trio.Nursery,
    ) -> None:
        self._actor, self._archive, self._folder = actor, archive, folder
        self._scrub, self._report, self._nursery = scrub, report, nursery
        self._jobs: dict[Forget, _Job] = {}
        self._turn = trio.Lock()

    async def forget(self, order: Forget) -> Forgot:
        """The work goes on if the caller is cancelled, and the same order then waits for that."""
        if order not in self._jobs:
            if len(self._jobs) >= limits.FORGET_JOBS:
                raise Failure("overloaded", "other conversations are being forgotten: try again shortly")
            self._jobs[order] = _Job()
            self._nursery.start_soon(self._carry_out, order)
        await (job := self._jobs[order]).done.wait()
        if isinstance(job.outcome, Failure):
            raise job.outcome
        return job.outcome

    async def retain(self, live: LivePolicy) -> None:
        """Apply `keep_days` now and once a day, and finish what an earlier life left."""
        while True:
            due = time.time() + limits.RETENTION_INTERVAL
            try:
                async with self._turn:
                    await self._expire(live.policy.history.keep_days)
            except _TROUBLES as error:
                self._report(f"old posts may still be on the disk ({error})")
                due = 0
            await trio.sleep(limits.RETENTION_POLL)
            # Trio's clock stands still while the machine sleeps. A `forget` that failed leaves its file.
            while time.time() < due and (self._turn.locked() or not self._folder.erasing.exists()):
                await trio.sleep(limits.RETENTION_POLL)

    async def _carry_out(self, order: Forget) -> None:
        job = self._jobs[order]
        try:
            async with self._turn:
                files.write(self._folder.erasing, b"")
                forgot = await self._drop_patiently(order)
                await self._erase()
            job.outcome = forgot
        except Failure as failure:
            job.outcome = failure
        except _TROUBLES as error:
            job.outcome = Failure(
                "storage", f"the posts may still be on the disk ({error}): forget them again"
            )
        finally:
            del self._jobs[order]
            job.done.set()

    async def _drop_patiently(self, order: Forget) -> Forgot:
        """A member that is up confirms the latest posts within moments."""
        posts, deliveries, deadline = 0, 0, trio.current_time() + limits.FORGET_WAIT
        while True:
            forgot = await self._drop(order)
            posts, deliveries = posts + forgot.posts, deliveries + forgot.deliveries
            if forgot.kept_for in ([], ["norms"]) or trio.current_time() >= deadline:
                return replace(forgot, posts=posts, deliveries=deliveries)
            await trio.sleep(limits.FOLDER_POLL)

    async def _drop(self, order: Forget) -> Forgot:
        forgot = await self._actor.call(order)
        if forgot.posts:
            said = "forgot %d post(s) of %s"
            logging.getLogger("sharness").info(said, forgot.posts, order.address, extra={"event": "forgot"})
        return forgot

    async def _expire(self, days: float | None) -> None:
        owed = self._folder.erasing.exists()
        if days is not None:
            before = time.time() - days * _DAY
            forgotten = await self._archive.beside(History.all_forgotten)
            files.write(self._folder.erasing, b"")
            for address in await self._archive.beside(_addresses):
                await self._drop(Forget(address, before, keep_unread=True))
            owed |= forgotten != await self._archive.beside(History.all_forgotten)
        if owed:
            await self._erase()
        self._folder.erasing.unlink(missing_ok=True)
        self._report("")

    async def _erase(self) -> None:
        if self._actor.recorder:
            self._actor.recorder.stop("it held posts that are now forgotten")
        await self._archive.discard_index()
        await trio.to_thread.run_sync(_delete_copies, self._folder)
        await self._scrub()
        self._folder.erasing.unlink(missing_ok=True)


def _addresses(history: History) -> list[str]:
    """Of the conversations that have anything left to forget."""
    model = history.model
    return [
        at for at, summary in model.summaries() if model.forgotten(summary.conversation) < summary.records
    ]


def _delete_copies(folder: ActorFolder) -> None:
    """A damaged store cannot be edited, so each one that was set aside goes whole."""
    state = StateFolder(folder.path.parent.parent)
    for old in folder.set_aside, *(each.agent(folder.path.name).path for each in state.replaced()):
        for space in list(old.rglob(folder.repair_space.name)):
            shutil.rmtree(space)
        for database in folder.store, folder.search_index, folder.a2a_journal:
            for copy in list(old.rglob(f"{database.name}*")):
                copy.unlink()
                files.sync_folder(copy.parent)
    for recording in recordings_of(folder.recordings, f"agent.{folder.path.name}"):
        recording.unlink()
        files.sync_folder(recording.parent)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.repair_space)
    for space in state.backup_space, state.restore_space:
        if space.exists():  # a command that was killed left it, or one that is at work will clear it
            with suppress(ClusterError), workspace(space):
                pass
    files.sync_folder(folder.path)
