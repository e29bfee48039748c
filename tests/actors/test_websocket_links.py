"""Links that end during their handshake are given up at once, and links that are only slow are kept."""

import os
import socket
import ssl
import struct
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import pytest
import trio
import trustme
from trio_websocket import open_websocket_url

import sharness
from peers import REGISTRY_KEYS, Agent, serving
from real import PATIENCE
from sharness.runtime.ports import LinkClosed
from sharness.runtime.websocket import WebsocketNetwork
from sharness_protocol.communication.router import Router
from sharness_protocol.core import limits
from slow_link import SlowLink

CA = trustme.CA()
TRUST, IDENTITY = ssl.create_default_context(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
CA.configure_trust(TRUST)
CA.issue_cert("127.0.0.1").configure_cert(IDENTITY)
REQUEST = (
    b"GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)

either_end = pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
any_layer = pytest.mark.parametrize("layer", ["plain", "below TLS", "inside TLS"])


@pytest.fixture
def patient(monkeypatch):
    """So that a test that waits for the handshake's limit fails, however busy the machine is."""
    monkeypatch.setattr(limits, "HANDSHAKE_TIMEOUT", 10 * PATIENCE)


async def hang_up(tcp, reset):
    if reset:
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    await tcp.aclose()


async def listen(nursery, handler):
    [listener] = await nursery.start(partial(trio.serve_tcp, handler, 0, host="127.0.0.1"))
    return listener.socket.getsockname()[1]


async def answer_badly(layer, answer, reset, tcp):
    stream = tcp
    with suppress(trio.BrokenResourceError):
        if layer == "inside TLS":
            await (stream := trio.SSLStream(tcp, IDENTITY, server_side=True)).do_handshake()
        if answer is not None:
            await stream.receive_some()
            await stream.send_all(answer)
    await hang_up(tcp, reset)


@either_end
@any_layer
@pytest.mark.parametrize(
    "answer",
    [
        None,
        b"",
        b"HTTP/1.1 101 Swi",
        b"HTTP/1.1 502 No\r\nContent-Length: 9\r\n\r\nha",
        b"\x16\x03",
        b"?\r\n\r\n",
    ],
)
async def test_a_dial_that_is_hung_up_on_fails_at_once(nursery, patient, layer, answer, reset):
    port = await listen(nursery, partial(answer_badly, layer, answer, reset))
    url = f"{'ws' if layer == 'plain' else 'wss'}://127.0.0.1:{port}"
    with trio.fail_after(PATIENCE), pytest.raises(LinkClosed, match=rf"{url}( failed)?: \S"):
        async with WebsocketNetwork(trust=TRUST).connect(url):
            pass


@either_end
@pytest.mark.parametrize("scheme", ["ws", "wss"])
async def test_so_does_an_agents_dial_to_its_endpoint(nursery, patient, scheme, reset):
    port = await listen(nursery, partial(answer_badly, "plain", b"", reset))
    with trio.fail_after(PATIENCE), pytest.raises(sharness.ConnectError):
        async with sharness.connect(f"{scheme}://127.0.0.1:{port}/ws", token="token", wait=0):
            pass


@either_end
@any_layer
@pytest.mark.parametrize("said", [b"", REQUEST[:30], REQUEST, b"\x16\x03", b"?\r\n\r\n"])
async def test_a_client_that_hangs_up_frees_its_place_at_once(nursery, patient, layer, said, reset):
    network, ended = WebsocketNetwork(identity=None if layer == "plain" else IDENTITY), trio.Event()

    async def accept(tcp):
        await network._accept(lambda connection: connection.receive(), tcp)
        ended.set()

    stream = tcp = await trio.open_tcp_stream("127.0.0.1", await listen(nursery, accept))
    if layer == "inside TLS":
        await (stream := trio.SSLStream(tcp, TRUST, server_hostname="127.0.0.1")).do_handshake()
    await stream.send_all(said)
    await hang_up(tcp, reset)
    with trio.fail_after(PATIENCE):
        await ended.wait()


async def test_last_words_that_follow_the_handshake_closely_are_heard(nursery):
    url = await nursery.start(WebsocketNetwork().serve, "127.0.0.1:0", lambda link: link.send([b"bye"]))
    for _ in range(20):
        async with WebsocketNetwork().connect(url) as link:
            assert await link.receive() == [b"bye"]


# Time runs 40 times as fast below: 40 KiB/s is 1,600 KiB/s, and a frame of 2 MiB outlasts the patience.
BEAT, RATE = limits.KEEPALIVE / 40, 40 * 40 * limits.KIB


@pytest.mark.parametrize(
    ("up", "down", "tls"), [(2, 0, False), (0, 2, False), (2, 2, False), (2, 2, True)], ids=str
)
async def test_a_slow_link_is_kept_while_large_frames_cross_it(nursery, up, down, tls):
    frame, received = [os.urandom(limits.MESSAGE_BYTES)], trio.Event()

    async def exchange(link, sends, receives):
        async def send():
            for _ in range(sends):
                await link.send(frame)

        async with trio.open_nursery() as both:
            both.start_soon(send)
            for _ in range(receives):
                assert await link.receive() == frame

    async def serve(link):
        await exchange(link, down, up)
        received.set()
        await link.receive()

    network = WebsocketNetwork(trust=TRUST, identity=IDENTITY if tls else None, keepalive=BEAT)
    url = await nursery.start(network.serve, "127.0.0.1:0", serve)
    with SlowLink(url, upload=RATE, download=RATE) as slow, trio.fail_after(PATIENCE):
        async with network.connect(slow.url) as link:
            await exchange(link, up, down)
            await received.wait()


async def test_a_full_backlog_reaches_a_slow_agent_on_one_link_and_starts_to_at_once():
    ann, ben = Agent(), Agent()
    bodies = [bytes([number]) * 64_000 for number in range(126)]
    async with serving(Router(REGISTRY_KEYS.signing_key)) as url, ann.at(url):
        await ann.send([ben], *bodies)
        await ann.settle()
        with SlowLink(url, download=40 * limits.KIB) as slow:
            async with ben.at(slow.url):
                assert slow.carried["download"] < 4 * limits.FRAME_BATCH_BYTES
                await ann.send([ben], *(more := [bytes(limits.MIB)] * 4))
                await ann.settle()
                slow.download = float("inf")
                assert await ben.take(130) == bodies + more


@asynccontextmanager
async def quiet_client(nursery, handler):
    """Yields a connection that has sent only its request, and a channel of why the server ended it."""
    tell, reasons = trio.open_memory_channel(1)

    class Reporting(WebsocketNetwork):
        @asynccontextmanager
        async def _session(self, *arguments):
            try:
                async with super()._session(*arguments) as session:
                    yield session
            except LinkClosed as error:
                tell.send_nowait(str(error))

    url = await nursery.start(Reporting(keepalive=BEAT).serve, "127.0.0.1:0", handler)
    with trio.fail_after(PATIENCE):
        async with await trio.open_tcp_stream("127.0.0.1", urlsplit(url).port) as tcp:
            await tcp.send_all(REQUEST)
            yield tcp, reasons


async def test_a_silent_peer_is_dropped(nursery):
    async with quiet_client(nursery, lambda link: link.receive()) as (_, reasons):
        assert "nothing was heard" in await reasons.receive()


async def test_a_peer_that_has_a_heartbeat_but_does_not_read_is_dropped(nursery, monkeypatch):
    monkeypatch.setattr(limits, "FRAME_WRITE_TIMEOUT", 2 * BEAT)

    async def flood(link):
        while True:
            await link.send([bytes(limits.MIB)])

    async def beat(tcp):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while True:
                await tcp.send_all(b"\x8a\x80mask")
                await trio.sleep(BEAT / 4)

    async with quiet_client(nursery, flood) as (tcp, reasons):
        nursery.start_soon(beat, tcp)
        assert "not reading" in await reasons.receive()


async def test_a_peer_that_pings_as_the_release_does_is_answered_and_kept(nursery):
    async def echo(link):
        await link.send(await link.receive())

    url = await nursery.start(WebsocketNetwork(keepalive=BEAT).serve, "127.0.0.1:0", echo)
    async with open_websocket_url(url) as peer:
        for _ in range(6):
            await trio.sleep(BEAT / 2)
            await peer.ping()
        await peer.send_message(b"\x90")
        assert await peer.get_message() == b"\x90"
