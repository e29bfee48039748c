"""The actor and the supervisor, on a mock clock."""

import pytest
import trio

from sharness.runtime.actor import Actor
from sharness.runtime.ports import DiskError
from sharness.runtime.supervisor import Outage, Supervised, root_cause
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_sim import StableStorage
from sharness_sim.memory import MemoryDisk


class Clerk:
    """Stores each Request's body and answers once that is done, or after a Timer for a number."""

    def handle(self, event, now):
        match event:
            case n.Request(id, bytes(body)):
                return [n.Write(id, {body: b""})]
            case n.Request(id, delay):
                return [n.SetTimer(str(id), 1000), n.SetTimer(str(id), delay)]
            case n.StorageCompleted(id) | n.TimerFired(id):
                return [n.Reply(int(id), trio.current_time())]
        return []


class CountingDisk(MemoryDisk):
    commits = 0

    async def run(self, requests):
        self.commits += 1
        return await super().run(requests)


async def test_writes_that_are_ready_together_share_one_commit(nursery):
    disk = CountingDisk(storage := StableStorage())
    actor = Actor(Clerk(), network=None, disk=disk)
    await nursery.start(actor.run)
    for number in range(99):
        actor.submit(b"%d" % number, lambda _: None)
    await actor.call(b"last")
    assert (len(storage.rows), disk.commits) == (100, 1)


async def test_setting_a_timer_again_replaces_it(nursery, autojump_clock):
    actor = Actor(Clerk(), network=None)
    await nursery.start(actor.run)
    assert await actor.call(5) == 5
    await trio.sleep(2000)  # the replaced Timer would answer the same Request twice, which is a Crash


async def test_a_failed_write_is_a_crash_and_callers_are_told():
    disk, results = MemoryDisk(StableStorage()), []
    disk.full = True
    actor = Actor(Clerk(), network=None, disk=disk)
    actor.submit(b"key", results.append)
    with pytest.raises(ExceptionGroup) as crash:
        await actor.run()
    assert isinstance(root_cause(crash.value), DiskError)
    assert results[0].reason == "interrupted"
    with pytest.raises(Failure):
        await actor.call(b"later")


async def test_a_child_is_restarted_with_backoff_up_to_a_limit(autojump_clock):
    starts = []

    async def child(*, task_status):
        starts.append(trio.current_time())
        task_status.started()
        raise ValueError("broken")

    supervised = Supervised("child", child, max_restarts=3)
    await supervised.run()
    assert starts == pytest.approx([0, 0.1, 0.3, 0.7])
    assert (supervised.state, supervised.restarts, supervised.error) == ("failed", 3, "broken")


async def test_an_outage_is_waited_out_and_logged_once(autojump_clock, nursery, caplog):
    async def child(*, task_status):
        if supervised.state == "starting":
            task_status.started()
        if trio.current_time() < 3600:
            raise Outage("the database is away")
        task_status.started()
        await trio.sleep_forever()

    supervised = Supervised("child", child, max_restarts=0)
    await nursery.start(supervised.run)
    await trio.sleep(3600 + limits.RESTART_DELAY_MAX)
    assert supervised.state == "running" and supervised.restarts < 3600 / 2
    assert caplog.text.count("the database is away") == 1


async def test_a_child_that_cannot_start_at_all_is_an_error():
    async def child(*, task_status):
        raise OSError("port in use")

    with pytest.raises(OSError, match="port in use"):
        await Supervised("child", child).run()
