import json
import socket

import pytest
import trio
from websockets.exceptions import ConnectionClosed

from attached import agents, rpc, send_all
from sharness.attach.server import serve_attach
from sharness.attach.tokens import Tokens
from sharness_protocol.core import limits

UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
}
POST = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


async def open_http(agent, path, message=None, **changes):
    """Send one request. Returns the status, and the stream with the rest unread."""
    body = "" if path.startswith("/ws") else json.dumps(message or rpc(1, "tools/list"))
    headers = {"Host": f"127.0.0.1:{agent.port}", "Authorization": f"Bearer {agent.tokens.runtime}"}
    headers |= ({**POST, "Content-Length": len(body)} if body else UPGRADE) | changes
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
    stream = await trio.open_tcp_stream("127.0.0.1", agent.port)
    await stream.send_all(f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\n{lines}\r\n{body}".encode())
    return int((await stream.receive_some(12)).split()[1]), stream


async def status(agent, path, **changes):
    code, stream = await open_http(agent, path, **changes)
    await stream.aclose()
    return code


@pytest.mark.parametrize(("path", "admitted"), [("/ws", 101), ("/mcp", 200)])
async def test_guards(tmp_path, path, admitted):
    async with agents(tmp_path, "alice", "bob") as (alice, bob):
        for changes, expected in [
            ({}, admitted),
            ({"Authorization": f"bearer {alice.tokens.owner}"}, admitted),
            ({"Host": f"localhost:{alice.port}", "Origin": "http://localhost:6274"}, admitted),
            ({"Authorization": None}, 401),
            ({"Authorization": "Bearer "}, 401),
            ({"Authorization": "Bearer é"}, 401),
            ({"Authorization": f"Basic {alice.tokens.runtime}"}, 401),
            ({"Authorization": f"Bearer {bob.tokens.runtime}"}, 401),
            ({"Host": "other.example"}, 403),
            ({"Host": "localhost.other.example"}, 403),
            ({"Origin": "https://other.example"}, 403),
            ({"Origin": "http://localhost.other.example"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert await status(alice, path, **changes) == expected, changes
        assert await status(alice, f"{path}x") == 404
        alice.tokens, old = Tokens("", "new"), alice.tokens
        assert await status(alice, path) == 401
        assert await status(alice, path, Authorization=f"Bearer {old.owner}") == 401
        assert await status(alice, path, Authorization="Bearer new") == admitted


async def test_a_batch_is_certified_in_order_and_replays_until_acknowledged(tmp_path):
    async with agents(tmp_path, "alice", "bob") as (alice, bob), alice.raw() as sender:
        batch = [rpc(f"id{n}", "send", to="Agent: Bob", content=str(n)) for n in range(50)]
        await sender.socket.send(json.dumps(batch))
        results = {(answer := await sender.next())["id"]: answer["result"] for _ in batch}
        assert results["id0"] == {"post_id": results["id0"]["post_id"], "address": "agent:bob"}
        async with bob.raw() as first, bob.raw() as second:
            assert (await first.call("subscribe"))["result"] == {"self": "agent:bob"}
            got = [(await first.next())["params"] for _ in batch]
            assert [each["post_id"] for each in got] == [results[each["id"]]["post_id"] for each in batch]
            ids = [each["delivery_id"] for each in got[1:]]
            assert (await first.call("ack", delivery_ids=ids))["result"] == {}
            await second.call("subscribe")
            assert (await second.next())["params"] == got[0]
            assert (await first.next())["method"] == "superseded"
            refused = await first.call("subscribe", reader="first", resume=True)
            assert refused["error"]["data"]["reason"] == "superseded"


async def test_a_subscription_with_a_bad_cursor_fails_and_displaces_nobody(tmp_path):
    async with agents(tmp_path, "alice", "bob") as (alice, bob), bob.raw() as first, bob.raw() as second:
        await first.call("subscribe")
        refused = await second.call("subscribe", after="17")
        assert (refused["id"], refused["error"]["data"]["reason"]) == (1, "invalid_request")
        await alice.tool("send_message", to="agent:bob", text="hi")
        assert (await first.next())["method"] == "delivery"


async def test_bad_input_is_explained_and_the_connection_goes_on(tmp_path):
    def send(**changes):
        return json.dumps(rpc(7, "send", **{"to": "agent:bob", "content": "hi"} | changes))

    async with agents(tmp_path, "alice", "bob") as (alice, _), alice.raw() as raw:
        for frame, id, reason in [
            ("{", None, "invalid_request"),
            (b"\xff", None, "invalid_request"),
            ("[]", None, "invalid_request"),
            ("5", None, "invalid_request"),
            ("[" * 100_000, None, "invalid_request"),
            (json.dumps([0] * (limits.ATTACH_FRAME_MESSAGES + 1)), None, "invalid_request"),
            ('{"id": 7, "method": "send"}', 7, "invalid_request"),
            (json.dumps(rpc(7, "read_history")), 7, "invalid_request"),
            (json.dumps(rpc(7, "ack", delivery_ids="x")), 7, "invalid_request"),
            (
                json.dumps(rpc(7, "set_aside", delivery_id="1", reason="x", colour="red")),
                7,
                "invalid_request",
            ),
            (json.dumps(rpc(7, "send", to="agent:bob")), 7, "invalid_content"),
            (send(colour="red"), 7, "invalid_request"),
            (send(timeout=float("nan")), 7, "invalid_content"),
            (send(to=5), 7, "invalid_address"),
            (send(to="bob"), 7, "invalid_address"),
            (send(to="agent:nobody"), 7, "unknown_agent"),
            (send(content=""), 7, "invalid_content"),
            (send(content="half \ud83d"), 7, "invalid_content"),
            (send(key="half \ud83d"), 7, "invalid_content"),
            (send(content=[{"type": "data", "value": float("nan")}]), 7, "invalid_content"),
            (send(content=[{"type": "data", "value": 2**70}]), 7, "invalid_content"),
            (send(content="x" * (limits.CONTENT_BYTES + 1)), 7, "too_large"),
        ]:
            await raw.socket.send(frame)
            answer = await raw.next()
            assert (answer["id"], answer["error"]["data"]["reason"]) == (id, reason), frame[:100]
        await raw.socket.send(f"[{send(content=chr(0xD83D))}, {send()}]")
        assert "error" in await raw.next()
        assert "result" in await raw.next()
        await raw.socket.send("x" * (limits.ATTACH_FRAME_BYTES + 1))
        with pytest.raises(ConnectionClosed) as closed:
            await raw.next()
        assert closed.value.rcvd.code == 1009


async def test_requests_past_the_limit_are_refused_and_a_stop_is_never_an_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ATTACH_REQUESTS", 2)
    async with agents(tmp_path, "alice", "bob") as (alice, bob), alice.raw() as raw:
        await bob.stop()
        await raw.socket.send(json.dumps([rpc(n, "send", to="agent:bob", content="hi") for n in range(3)]))
        answer = await raw.next()
        assert (answer["id"], answer["error"]["data"]["reason"]) == (2, "overloaded")
        alice.actor_alone.cancel()
        with pytest.raises(ConnectionClosed) as closed:
            await raw.next()
        assert closed.value.rcvd.code == 1012


async def test_rotating_a_token_ends_its_connections(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TOKEN_CHECK_INTERVAL", 0.02)
    async with agents(tmp_path, "alice") as (alice,), alice.raw() as idle, alice.raw() as busy:
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        listen = rpc(1, "subscriptions/listen", notifications={"toolsListChanged": True}, _meta=meta)
        headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "subscriptions/listen"}
        code, listening = await open_http(alice, "/mcp", listen, **headers)
        assert code == 200
        alice.tokens = Tokens("new", alice.tokens.owner)
        for attempt in busy.call("subscribe"), idle.next():
            with pytest.raises(ConnectionClosed) as closed:
                await attempt
            assert closed.value.rcvd.code == 1008
        async with listening:
            assert b"acknowledged" in b"".join([data async for data in listening])


async def test_connections_are_limited_and_silent_ones_are_dropped(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "ATTACH_CONNECTIONS", 1)
        async with agents(tmp_path, "alice") as (alice,), alice.raw():
            extra = await trio.open_tcp_stream("127.0.0.1", alice.port)
            async with extra:
                assert b" 503 " in await extra.receive_some()
    async with agents(tmp_path, "alice") as (alice,):
        monkeypatch.setattr(limits, "HANDSHAKE_TIMEOUT", 0.1)
        for start in b"", b"GET /ws HT", b"POST /mcp HT":
            async with await trio.open_tcp_stream("127.0.0.1", alice.port) as silent:
                await silent.send_all(start)
                assert await silent.receive_some() == b""


async def test_a_client_that_never_reads_holds_up_neither_others_nor_shutdown(tmp_path):
    async with agents(tmp_path, "alice", "bob") as (alice, bob), alice.connect() as sender:
        await send_all(sender, "agent:bob", ["<" * limits.CONTENT_BYTES] * 40)
        _, deaf = await open_http(bob, "/ws")
        subscribe = json.dumps(rpc(1, "subscribe")).encode()
        await deaf.send_all(bytes([0x81, 0x80 | len(subscribe), 0, 0, 0, 0]) + subscribe)
        _, also_deaf = await open_http(bob, "/mcp", rpc(1, "tools/call", name="read_inbox", arguments={}))
        async with deaf, also_deaf:
            assert await sender.send("agent:bob", "still here")
            with trio.fail_after(limits.ATTACH_WRITE_TIMEOUT / 2):
                await bob.stop()


async def test_a_port_in_use_is_an_os_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        port = taken.getsockname()[1]
        await serve_attach(
            None,
            name="a",
            store=tmp_path,
            search_index=tmp_path,
            exporter=None,
            notices=None,
            scrub=None,
            tokens=None,
            port=port,
        )
