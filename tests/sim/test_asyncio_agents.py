"""asyncio agents in the simulator."""

import asyncio
import signal
import socket
import subprocess
import threading
import time

import anyio
import pytest
import trio

import sharness
from sharness_sim import Cluster, Crash, Explorer, FaultPlan, FaultPolicy, Inputs, Scenario, choose, simulate
from sharness_sim.bug_finding.replaying import repeat


def run(setup, seed=0):
    return simulate(Scenario("test", setup), Inputs(seed), Explorer(seed), trace=True)


def alone(function, *declarations):
    return run(lambda model: (model.agent("a", function, backend="asyncio"), model.declare(*declarations)))


async def _loop_is_asked_for(_):
    asyncio.get_running_loop()


async def _future_is_awaited(_):
    class Foreign:
        def __await__(self):
            yield self

    await Foreign()


async def _task_sleeps(_):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(asyncio.sleep, 1)


@pytest.mark.parametrize(
    "agent",
    [
        lambda _: asyncio.sleep(1),
        lambda _: asyncio.Event().wait(),
        lambda endpoint: sharness.serve(endpoint, lambda _: asyncio.sleep(1)),
        _loop_is_asked_for,
        _future_is_awaited,
        _task_sleeps,
    ],
)
def test_an_asyncio_agent_without_its_backend_is_told_the_fix(agent):
    def setup(model):
        cluster = Cluster(model, ["alice", "bob"])
        cluster.agent("alice", lambda endpoint: endpoint.send("agent:bob", "hello"))
        cluster.agent("bob", agent)

    finding = run(setup).finding
    assert finding.signature.outcome == "model_error"
    assert 'bob-agent uses asyncio: add backend="asyncio"' in finding.detail


@pytest.mark.parametrize("agent", [lambda: trio.sleep(1), trio.lowlevel.checkpoint, trio.sleep_forever])
def test_a_trio_agent_with_the_asyncio_backend_is_told_the_fix(agent):
    in_cluster = run(lambda model: Cluster(model, ["bob"]).agent("bob", lambda _: agent(), backend="asyncio"))
    for finding in alone(agent).finding, in_cluster.finding:
        assert 'remove backend="asyncio"' in finding.detail and finding.detail in finding.traceback


@pytest.mark.parametrize(
    "agent", [lambda: asyncio.sleep(1), lambda: asyncio.sleep(0), lambda: asyncio.Event().wait()]
)
def test_an_asyncio_agent_outside_a_cluster_is_told_the_fix_too(agent):
    assert 'add backend="asyncio"' in run(lambda model: model.agent("a", agent)).finding.detail


def test_no_other_error_is_blamed_on_the_backend():
    async def timing_out(_):
        await asyncio.wait_for(asyncio.Event().wait(), 1)

    async def broken(_):
        raise RuntimeError("its own")

    late = run(lambda model: Cluster(model, ["bob"]).agent("bob", timing_out, backend="asyncio"))
    assert late.finding.signature.name.startswith("TimeoutError")
    assert run(lambda model: Cluster(model, ["bob"]).agent("bob", broken)).finding.detail == "its own"


def test_time_is_virtual_and_callbacks_keep_their_order():
    seen = []

    async def agent():
        loop, start = asyncio.get_running_loop(), time.time()
        for number in range(5):
            loop.call_soon(seen.append, number)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(3600):
                await asyncio.gather(asyncio.sleep(10), asyncio.Event().wait())
        seen.extend((round(time.time() - start), await choose("mood", ["calm"])))

    result = alone(agent)
    assert (result.finding, seen) == (None, [0, 1, 2, 3, 4, 3600, "calm"])


def test_a_crash_runs_no_finally_block_and_a_restart_begins_again():
    seen = []

    async def agent():
        seen.append("start")
        try:
            await asyncio.sleep(10)
        finally:
            seen.append(asyncio.get_running_loop().time())

    assert alone(agent, FaultPlan([(1, Crash("a", 2))])).finding is None
    assert seen[:3] == ["start", "start", 13]


def test_sets_of_coroutines_and_futures_do_not_go_by_their_addresses():
    seen = []

    async def later(number):
        return await asyncio.sleep(1, number)

    async def agent():
        seen.append([await each for each in asyncio.as_completed(map(later, range(20)))])
        done, _ = await asyncio.wait([asyncio.gather(later(number)) for number in range(20)])
        seen.append([done.pop().result()[0], *(each.result()[0] for each in done)])

    assert (alone(agent).finding, seen) == (None, [list(range(20))] * 2)


async def leaves_a_generator(seen):
    lock = asyncio.Lock()

    async def rows():
        async with lock:
            yield 1

    async for _ in rows():
        break
    async with asyncio.timeout(5), lock:
        seen.append("free")


async def leaves_a_task(seen):
    async def heartbeat():
        try:
            while True:
                await asyncio.sleep(1)
        finally:
            seen.append("ended")

    seen.append(asyncio.create_task(heartbeat()).done())
    await asyncio.sleep(0)


async def handles_a_signal(seen):
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, print)
    seen.append(asyncio.get_running_loop().remove_signal_handler(signal.SIGUSR1))


@pytest.mark.parametrize("program", [leaves_a_generator, leaves_a_task, handles_a_signal])
def test_a_program_does_what_it_does_under_asyncio_run(program):
    real, simulated = [], []
    asyncio.run(program(real))
    assert (alone(lambda: program(simulated)).finding, simulated) == (None, real)


def test_an_agent_that_ends_cancelled_ends_the_run_and_not_the_campaign():
    async def agent():
        task = asyncio.create_task(asyncio.sleep(1))
        task.cancel()
        await task

    assert "CancelledError" in alone(agent).finding.detail


async def connects():
    with socket.create_server(("127.0.0.1", 0)) as own:
        await asyncio.open_connection(*own.getsockname())


async def blocks():
    with socket.create_server(("127.0.0.1", 0)) as own, socket.socket() as plain:
        plain.connect(own.getsockname())


async def uses_a_thread():
    await asyncio.to_thread(print)


async def uses_anyios_thread():
    await anyio.to_thread.run_sync(print)


async def starts_a_thread():
    threading.Thread(target=print).start()


async def starts_a_process():
    await asyncio.create_subprocess_exec("true")


async def runs_a_process():
    subprocess.run(["true"], check=True)


@pytest.mark.parametrize(
    "reach",
    [connects, blocks, uses_a_thread, uses_anyios_thread, starts_a_thread, starts_a_process, runs_a_process],
)
def test_the_real_world_is_refused_with_the_users_line_even_if_that_is_caught(reach):
    async def agent():
        await asyncio.gather(reach(), return_exceptions=True)

    detail = alone(agent).finding.detail
    assert "test_asyncio_agents.py:" in detail and f"in {reach.__name__} uses" in detail


def test_a_task_that_nobody_awaits_cannot_fail_unseen():
    def starting(error):
        async def fails():
            raise error

        async def agent():
            await asyncio.wait([asyncio.create_task(fails())])

        return agent

    assert "wrong sum" in alone(starting(AssertionError("wrong sum"))).finding.detail
    assert "nobody awaited it" in alone(starting(KeyError("k"))).warnings[0].name


def test_agents_of_both_libraries_talk_through_crashes_and_replay_exactly():
    answers = []

    async def idle(task_status):
        task_status.started()
        await anyio.sleep_forever()

    async def bob(endpoint):
        async def echo(delivery):
            async with anyio.create_task_group() as tasks:
                for _ in range(5):
                    await tasks.start(idle)
                await sharness.reply(endpoint, delivery, delivery.text.upper())
                tasks.cancel_scope.cancel()

        await sharness.serve(endpoint, echo)

    async def alice(endpoint):
        await endpoint.send("agent:bob", "hello", key="k")
        answers.append((await anext(endpoint.messages())).text)

    def setup(model):
        cluster = Cluster(model, ["alice", "bob"])
        cluster.agent("alice", alice)
        crashes = [Crash(cluster.agent("bob", bob, backend="asyncio"), 1), Crash("bob", 1)]
        model.declare(FaultPolicy("crashes", crashes, 2, until=5, every=60))

    for seed in range(6):
        first = run(setup, seed)
        again = repeat(Scenario("test", setup), Inputs(seed), first.decisions, None)
        assert (first.finding, again.finding, again.trace.digest()) == (None, None, first.trace.digest())
    assert answers == ["HELLO"] * 12
