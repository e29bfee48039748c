"""Clients that break the rules are refused quickly and in bounded memory, while agents carry on.

These sit out real timeouts, so `make test` leaves them out. Run with -s to see each figure.
"""

import os
import struct
import time
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import psutil
import pytest
import trio

from peers import dial
from real import PATIENCE, up
from sharness.runtime.ports import LinkClosed
from sharness.state.folders import StateFolder
from sharness_protocol.communication.router_wire import (
    FROM_ROUTER,
    Dismissed,
    Hello,
    SignedMessage,
    Submit,
    Welcome,
    hello_hash,
)
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import encode
from sharness_protocol.identity.cards import issue_card
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.registry_wire import FROM_REGISTRY, Lookup

MIB = limits.MIB
GROWTH = 192 * MIB
QUICKLY = limits.HANDSHAKE_TIMEOUT * 0.8
"""Sooner than a timeout could explain."""
ACTORS = "router", "registry", "bob"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with up(tmp_path_factory.mktemp("rude"), "alice", "bob") as running:
        running.tool("bob", "status")  # so that importing the HTTP server does not count as growth
        yield running


@asynccontextmanager
async def watched(cluster, what):
    """Alice and bob talk throughout the block. No actor may fail, or grow by more than GROWTH."""
    processes = {name: psutil.Process(cluster.actor(name)["pid"]) for name in ACTORS}
    base = {name: process.memory_info().rss for name, process in processes.items()}
    growth, waits, done = dict.fromkeys(ACTORS, 0), [], trio.Event()

    async def measure():
        while not done.is_set():
            for name, process in processes.items():
                growth[name] = max(growth[name], process.memory_info().rss - base[name])
            await trio.sleep(0.01)

    async def talk():
        while not (done.is_set() and waits):
            began = time.monotonic()
            await alice.send("agent:bob", "still here")
            waits.append(time.monotonic() - began)
            await trio.sleep(0.05)

    async with cluster.connect("alice") as alice, trio.open_nursery() as nursery:
        nursery.start_soon(measure)
        nursery.start_soon(talk)
        started = time.monotonic()
        with trio.fail_after(PATIENCE):
            yield
        took = time.monotonic() - started
        done.set()
    grown = {name: size // MIB for name, size in growth.items()}
    print(f"\n{what}: {took:.2f} s, RSS growth {grown} MiB, slowest of {len(waits)} sends {max(waits):.2f} s")
    assert max(growth.values()) < GROWTH
    assert [cluster.actor(name)["restarts"] for name in ACTORS] == [0, 0, 0]


async def connect(cluster, name, upgraded=False):
    actor = cluster.actor(name)
    url = urlsplit(actor.get("url") or actor["ws_url"])
    stream = await trio.open_tcp_stream(url.hostname, url.port)
    if upgraded:
        token = f"Authorization: Bearer {cluster.token(name)}\r\n" if "ws_url" in actor else ""
        await stream.send_all(
            f"GET {url.path or '/'} HTTP/1.1\r\nHost: {url.netloc}\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: 13\r\n{token}\r\n".encode()
        )
        assert b" 101 " in await stream.receive_some()
    return stream


def frame(payload, first=0x82, size=None):
    """A websocket frame as a client sends it, under a mask of zeros."""
    size = len(payload) if size is None else size
    if size < 126:
        length = bytes([0x80 | size])
    else:
        length = struct.pack(">BH", 0xFE, size) if size < 2**16 else struct.pack(">BQ", 0xFF, size)
    return bytes([first]) + length + bytes(4) + payload


async def hung_up_on(stream, data=b"", then=b""):
    """Send `data`, and `then` over and over, and return once the other side has closed."""
    async with stream:
        with suppress(trio.BrokenResourceError):
            await stream.send_all(data)
            while then:
                await stream.send_all(then)
            while await stream.receive_some():
                pass


@pytest.mark.parametrize("name", ACTORS)
async def test_garbage_and_oversized_or_nested_frames(cluster, name):
    chunk = bytes(MIB)
    cases = [
        (False, b"\x16\x03\x01\0 not HTTP\r\n\r\n", b""),
        (False, b"GET / HTTP/1.1\r\nX: ", b"x" * MIB),
        (True, b"\xff" * 64, b""),
        (True, frame(b"", size=2**40), chunk),
        (True, frame(chunk, first=0x02), frame(chunk, first=0x00)),
    ]
    if name != "bob":  # /ws answers these with an error, and goes on
        nested = b"\x91" * MIB
        payloads = b"noise", nested, encode([nested]), b"\xdd\xff\xff\xff\xff", encode([b""] * MIB)
        cases += [(True, frame(payload), b"") for payload in payloads]
    async with watched(cluster, f"{len(cases)} kinds of bad frame to {name}"):
        for upgraded, data, then in cases:
            with trio.move_on_after(QUICKLY) as waited:
                await hung_up_on(await connect(cluster, name, upgraded), data, then)
            assert not waited.cancelled_caught, data[:20]


async def test_half_open_connections_are_dropped(cluster):
    async with watched(cluster, "450 half-open connections"), trio.open_nursery() as nursery:
        for name in ACTORS:
            for number in range(150):
                stream = await connect(cluster, name, upgraded=name == "router" and number % 3 == 2)
                nursery.start_soon(hung_up_on, stream, b"GET / HT" if number % 3 == 1 else b"")


@pytest.mark.parametrize("name", ["router", "registry"])
async def test_pings_whose_answers_are_never_read(cluster, name):
    async with watched(cluster, f"unread pongs from {name}"), await connect(cluster, name, True) as stream:
        with trio.move_on_after(1), suppress(trio.BrokenResourceError):
            while True:
                await stream.send_all(frame(bytes(125), first=0x89) * 1000)


class Registered:
    """An agent with a true card from the cluster's Registry, and no manners."""

    def __init__(self, cluster):
        self._url, self._keys = cluster.actor("router")["url"], Keys(os.urandom(32))
        self._registry = Keys(StateFolder(cluster.dir).registry.secret())
        self.card = issue_card(
            self._registry, "rude", "test", self._keys.signing_key, self._keys.encryption_key
        )

    @asynccontextmanager
    async def connected(self):
        async with dial(self._url, FROM_ROUTER) as wire:
            proof = self._keys.sign(hello_hash(self._registry.signing_key, (await wire.hear()).nonce))
            await wire.say(Hello(self.card, proof, b"", 0))
            while not isinstance(await wire.hear(), Welcome):
                pass
            yield wire

    def message(self, to, body):
        return Submit(0, encode(SignedMessage.sign(self._keys, self.card.id, (to,), bytes(16), body)))


async def test_an_agent_that_never_reads_is_cut_off(cluster):
    rude = Registered(cluster)
    to_itself = rude.message(rude.card.id, bytes(MIB))
    async with watched(cluster, "an agent that never reads"):
        with pytest.raises(LinkClosed):
            async with rude.connected() as wire:
                while True:
                    await wire.say(to_itself)
                    await trio.sleep(2 * MIB / limits.SENDER_BYTES_PER_SECOND)  # within its rate


@pytest.mark.parametrize(("size", "batch"), [(100, limits.FRAME_MESSAGES), (MIB, 2)])
async def test_an_agent_that_floods_another_holds_up_nobody(cluster, size, batch):
    """The Router dismisses it once it passes its rate. A Router too slow for that holds it back by TCP."""
    rude, bob = Registered(cluster), cluster.tool("bob", "status")["card"]["id"]
    flood, sent = [rude.message(bytes.fromhex(bob), bytes(size))] * batch, 0
    async with watched(cluster, f"a flood of {size}-byte messages at bob"):
        with trio.move_on_after(2), suppress(LinkClosed):
            async with rude.connected() as wire:
                while True:
                    await wire.say(*flood)
                    sent += batch
    print(f"{sent} messages were sent")
    assert sent > 4 * batch, "the Router refused the messages themselves, so that was no flood"


async def test_an_agent_past_its_rate_is_told_so(cluster):
    async with watched(cluster, "a flood of acknowledgments"), Registered(cluster).connected() as wire:
        for _ in range(16 * limits.SENDER_MESSAGES_PER_SECOND // limits.FRAME_MESSAGES):
            with suppress(LinkClosed):
                await wire.say(*[Submit(0)] * limits.FRAME_MESSAGES)
        assert await wire.hear() == Dismissed("you are sending too fast")


async def test_a_flood_of_lookups_that_are_never_read_is_cut_off(cluster):
    async with watched(cluster, "a flood of lookups"):
        with pytest.raises(LinkClosed):
            async with dial(cluster.actor("registry")["url"], FROM_REGISTRY) as wire:
                while True:
                    await wire.say(*[Lookup(1, ("alice", "bob"))] * limits.FRAME_MESSAGES)
