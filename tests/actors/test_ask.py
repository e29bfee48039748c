"""`ask` beside `serve`, on an endpoint with no I/O and a virtual clock, as a simulator supplies."""

import json

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import sharness


class Scripted:
    """Each `send` runs the next step, which may deliver, wait or raise."""

    def __init__(self, *steps):
        self.steps, self.keys, self.inbox, self.acked = list(steps), [], [], []
        self.news, self.reader = trio.Event(), None

    def deliver(self, kind, operation_id=None, **fields):
        fields |= {"delivery_id": str(len(self.inbox)), "kind": kind, "address": "agent:bob"}
        content = [{"type": "text", "text": kind}]
        self.inbox.append(
            fields | {"operation_id": operation_id, "post_id": operation_id, "content": content}
        )
        self.wake()

    def wake(self):
        self.news.set()
        self.news = trio.Event()

    async def send(self, to, content, *, key=None, **params):
        self.keys.append(key)
        if self.steps:
            await self.steps.pop(0)(self)
        return sharness.Sent(content, to, content)

    async def messages(self):
        self.reader, place = (me := object()), 0
        self.wake()
        while self.reader is me:
            if place == len(self.inbox):
                await self.news.wait()
                continue
            place += 1
            if str(place - 1) not in self.acked:
                yield sharness.Delivery(json.dumps(self.inbox[place - 1]).encode(), self.ack)
        raise sharness.Superseded

    async def ack(self, id):
        self.acked.append(id)


def failing(reason, **details):
    async def step(_):
        raise sharness.SendError(reason, reason, details)

    return step


async def overtaken(endpoint):
    endpoint.deliver("result", "op")
    await trio.sleep(0.5)


@pytest.mark.parametrize("in_handler", [True, False])
async def test_a_result_that_overtakes_its_send_still_goes_to_ask(autojump_clock, nursery, in_handler):
    endpoint, handled, results = Scripted(overtaken), [], []

    async def handle(delivery):
        handled.append(delivery.operation_id)
        if in_handler and delivery.kind == "message":
            results.append(await sharness.ask(endpoint, "agent:bob", "op"))

    nursery.start_soon(sharness.serve, endpoint, handle)
    endpoint.deliver("message")
    endpoint.deliver("result", "another's")
    if not in_handler:
        results.append(await sharness.ask(endpoint, "agent:bob", "op"))
    await trio.sleep(1)
    assert [result.operation_id for result in results] == ["op"]
    assert (handled, sorted(endpoint.acked)) == ([None, "another's"], ["0", "1", "2"])


async def test_asks_share_a_subscription_while_serve_comes_and_goes(autojump_clock, nursery):
    endpoint, results, handled = Scripted(), [], []

    async def ask(name):
        results.append((await sharness.ask(endpoint, "agent:bob", name)).operation_id)

    async def handle(delivery):
        handled.append(delivery.kind)

    async def conclude(name):
        await wait_all_tasks_blocked()
        endpoint.deliver("result", name)
        await wait_all_tasks_blocked()

    endpoint.deliver("message")
    for name in "abcd":
        nursery.start_soon(ask, name)
    await conclude("c")
    assert endpoint.acked == ["1"]
    async with trio.open_nursery() as serving:
        serving.start_soon(sharness.serve, endpoint, handle)
        await conclude("a")
        serving.cancel_scope.cancel()
    await conclude("d")
    await conclude("b")
    assert (results, handled) == (list("cadb"), ["message"])


async def test_an_interrupted_send_is_repeated_under_its_key_and_pending_is_enough(autojump_clock):
    steps = failing("interrupted", key="k"), failing("unavailable"), failing("pending", operation_id="op")
    endpoint = Scripted(*steps)
    endpoint.deliver("result", "op")
    assert (await sharness.ask(endpoint, "agent:bob", "?", ack=False)).operation_id == "op"
    assert (endpoint.keys, endpoint.acked) == ([None, "k", "k"], [])


async def test_ask_always_ends(autojump_clock, nursery):
    endpoint = Scripted()
    endpoint.deliver("failure", "lost", reason="refused")
    for name, reason in ("lost", "refused"), ("silent", "pending"):
        with pytest.raises(sharness.SendError) as raised:
            await sharness.ask(endpoint, "agent:bob", name)
        assert (raised.value.reason, raised.value.operation_id) == (reason, name)

    async def stranger():
        await trio.sleep(1)
        endpoint.reader = None
        endpoint.wake()

    nursery.start_soon(stranger)
    with pytest.raises(sharness.Superseded):
        await sharness.ask(endpoint, "agent:bob", "displaced")


async def test_a_handler_that_runs_again_finds_the_result_that_it_left(autojump_clock, nursery):
    endpoint, results = Scripted(overtaken), []

    async def handle(_):
        results.append(await sharness.ask(endpoint, "agent:bob", "op", key="k", ack=False))
        if len(results) == 1:
            raise RuntimeError("the first run fails")
        await results[-1].ack()

    nursery.start_soon(sharness.serve, endpoint, handle)
    endpoint.deliver("message")
    await trio.sleep(5)
    assert (len(results), endpoint.acked) == (2, ["1", "0"])
    with pytest.raises(sharness.SendError, match="no result"):
        await sharness.ask(endpoint, "agent:bob", "op", key="k")
