import asyncio
import json
import subprocess
import sys

import pytest
import trio

from attached import agents, emptied, send_all, take, until
from sharness.attach.tokens import Tokens
from sharness.client import ConnectError, Delivery, SendError, Superseded, connect, reply, serve
from sharness_protocol.core import limits


async def test_restarts_lose_double_and_reorder_nothing(tmp_path):
    texts = [str(n) for n in range(1500)]
    async with agents(tmp_path, "alice", "bob") as (a, b), a.connect() as alice, b.connect() as bob:
        messages, got = bob.messages(), []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send_all, alice, "agent:bob", texts)
            for agent in a, b, a:
                got += await take(messages, 300)
                await agent.stop()
                await agent.start()
            await got[0].ack()
        await alice.send("agent:bob", "end")
        got += await take(messages, 601)
        assert [delivery.text for delivery in got] == [*texts, "end"]
        assert (await anext(bob.messages())).json == got[1].json


async def test_a_later_reader_supersedes_even_one_that_was_disconnected(tmp_path):
    async with agents(tmp_path, "alice", "bob") as (a, b), a.connect() as alice, b.connect() as bob:
        await alice.send("agent:bob", "hi")
        async with b.connect() as other:
            first = bob.messages()
            await anext(first)
            await anext(second := other.messages())
            await anext(third := other.messages())
            for displaced in first, second:
                with pytest.raises(Superseded):
                    await anext(displaced)
            await b.stop()
            await b.start()
            await anext(fourth := bob.messages())
            with pytest.raises(Superseded):
                await anext(third)
            with trio.move_on_after(0.01):
                await anext(fourth)
            await alice.send("agent:bob", "after a cancelled wait")
            assert (await anext(fourth)).text == "after a cancelled wait"


async def test_a_slow_reader_is_dropped_and_resumes_where_it_was(tmp_path, monkeypatch):
    texts = [f"{n:02}" * (limits.CONTENT_BYTES // 2) for n in range(50)]
    async with agents(tmp_path, "alice", "bob") as (a, b), a.connect() as alice, b.connect() as bob:
        await send_all(alice, "agent:bob", texts)
        monkeypatch.setattr(limits, "ATTACH_WRITE_TIMEOUT", 0.3)
        got = await take(messages := bob.messages(), 1)
        await bob.send("agent:alice", "a full subscription does not hold up a send")
        async with b.raw() as other:
            while "error" in await other.call("subscribe", reader="other", resume=True):
                await trio.sleep(0.02)
            monkeypatch.undo()
            while (await other.next())["params"]["content"][0]["text"] != texts[-1]:
                pass
        got += await take(messages, len(texts) - 1)
        assert [delivery.text[:2] for delivery in got] == [text[:2] for text in texts]


async def test_send_errors(tmp_path):
    async def failure(*arguments, **params):
        with pytest.raises(SendError) as caught:
            await alice.send(*arguments, **params)
        return caught.value

    async with agents(tmp_path, "alice", "bob") as (a, b), a.connect() as alice:
        for value in float("nan"), b"bytes", {1: 2}, {3}:
            assert (
                await failure("agent:bob", [{"type": "data", "value": value}])
            ).reason == "invalid_content"
        assert (await failure("x" * limits.ATTACH_FRAME_BYTES, "hi")).reason == "too_large"
        assert (await failure("agent:bob", "hi", timeout="soon")).reason == "invalid_request"
        assert "colour" in str(await failure("agent:bob", "hi", colour="red"))
        sent = await alice.send("agent:bob", "hi", key="k")
        assert await alice.send("agent:bob", "hi", key="k") == sent
        assert (await failure("agent:bob", "ho", key="k")).post_id == sent.post_id
        await b.stop()
        pending = await failure("agent:bob", "hi", timeout=0.2)
        assert (pending.reason, pending.waiting_for) == ("pending", ["agent:bob"])

        async def stop_once_stored():
            while (await a.tool("status"))["outbox"][0]["posts"] < 2:
                await trio.sleep(0.01)
            await a.stop()

        await a.tool("status")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_once_stored)
            unknown = await failure("agent:bob", "in flight", timeout=2)
        assert unknown.reason == "interrupted"
        assert (await failure("agent:bob", "never written", timeout=0.1)).reason == "unavailable"
        await a.start()
        await b.start()
        await alice.send("agent:bob", "in flight", key=unknown.details["key"])
        posts = (await a.tool("read_history", address="agent:bob"))["posts"]
        assert [post["content"][0]["text"] for post in posts] == ["hi", "hi", "in flight"]
    assert "closed" in str(await failure("agent:bob", "hi"))


async def test_connect_errors(tmp_path):
    async def reason(url, token):
        with pytest.raises(ConnectError) as caught:
            async with connect(url, token=token):
                pass
        return caught.value.reason

    async with agents(tmp_path, "alice") as (alice,):
        assert await reason(alice.ws_url, "wrong") == "unauthorized"
        assert await reason(alice.ws_url, "a\r\nb: c") == "unauthorized"
        assert await reason(alice.mcp_url, alice.tokens.runtime) == "invalid_url"
        assert await reason(alice.ws_url[:-2], alice.tokens.runtime) == "invalid_url"
        with pytest.raises(ConnectError, match="token"):
            async with connect(alice.ws_url, token=alice.tokens.runtime + "\n") as endpoint:
                alice.tokens = Tokens("new", "newer")
                await serve(endpoint, None)
        await alice.stop()
        assert await reason(alice.ws_url, "new") == "unavailable"


async def test_an_asyncio_agent_replies_once_across_a_restart(tmp_path):
    attempts = []

    async def agent():
        async with b.connect() as bob:

            async def handle(delivery):
                attempts.append(delivery.text)
                await reply(bob, delivery, f"{delivery.text}, attempt {len(attempts)}")
                if len(attempts) == 1:
                    raise RuntimeError("after the reply")

            with pytest.raises(Superseded):
                await serve(bob, handle, on_error=lambda *_: None)

    async with (
        agents(tmp_path, "alice", "bob") as (a, b),
        a.connect() as alice,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(
            lambda: trio.to_thread.run_sync(lambda: asyncio.run(asyncio.wait_for(agent(), 60)))
        )
        messages = alice.messages()
        await alice.send("agent:bob", "one")
        await until(lambda: len(attempts) == 2)
        await b.stop()
        await b.start()
        await alice.send("agent:bob", "two")
        assert [each.text for each in await take(messages, 2)] == ["one, attempt 1", "two, attempt 3"]
        await emptied(b)
        async with b.raw() as other:
            await other.call("subscribe")


class Scripted:
    """A HarnessEndpoint with no I/O."""

    def __init__(self, *ids):
        self.ids, self.acknowledged = ids, []

    async def ack(self, delivery_id):
        self.acknowledged.append(delivery_id)

    async def messages(self):
        for id in self.ids:
            yield Delivery(json.dumps({"delivery_id": id, "address": id[0]}).encode(), self.ack)


async def test_serve_retries_one_conversation_in_order_while_the_others_go_on(autojump_clock):
    endpoint, failures = Scripted("a1", "a2", "a3", "b1", "b2"), []

    async def handle(delivery):
        if delivery.delivery_id == "a1" and len(failures) < 3:
            raise ValueError

    await serve(endpoint, handle, on_error=lambda *_: failures.append(trio.current_time()))
    assert endpoint.acknowledged == ["b1", "b2", "a1", "a2", "a3"]
    assert failures == [0, limits.HANDLER_RETRY_DELAY, 3 * limits.HANDLER_RETRY_DELAY]


async def test_serve_reads_no_further_than_its_backlog(autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "SERVE_BACKLOG_BYTES", 1)
    await serve(Scripted("a1", "b1", "c1"), lambda _: trio.sleep(1))
    assert trio.current_time() == 3


def test_a_delivery_of_a_new_kind():
    content = [{"type": "text", "text": "hi"}, {"type": "image"}, {"type": "data", "value": [1]}]
    delivery = Delivery(json.dumps({"kind": "new", "content": content, "ack": 1, "x": 2}).encode(), None)
    assert (delivery.kind, delivery.sender, delivery.x, delivery.fields["ack"]) == ("new", None, 2, 1)
    assert (delivery.text, delivery.data) == ("hi\n[1]", [[1]])
    assert callable(delivery.ack) and not hasattr(delivery, "y")


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("client.tool_calls", "trio mcp websockets nacl"), ("attach.server", "mcp hypercorn pydantic")],
)
def test_imports_stay_light(module, heavy):
    program = f"import sys, sharness.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not set(heavy.split()) & set(loaded.split())


async def test_a_repeat_that_meets_a_busy_endpoint_may_still_have_posted(tmp_path, monkeypatch):
    async with agents(tmp_path, "alice", "bob") as (a, b), a.connect() as alice:

        async def restart_busy():
            while not (await a.tool("read_outbox"))["posts"]:
                await trio.sleep(0.01)
            await a.stop()
            monkeypatch.setattr(limits, "WAITING_SENDS", 0)
            await a.start()

        await b.stop()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(restart_busy)
            with pytest.raises(SendError) as repeated:
                await alice.send("agent:bob", "stored", key="k")
        with pytest.raises(SendError) as fresh:
            await alice.send("agent:bob", "never stored")
    assert (repeated.value.reason, repeated.value.details) == ("interrupted", {"key": "k"})
    assert fresh.value.reason == "overloaded"
