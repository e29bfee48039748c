"""A Router is ready only on a Redis that lets it do all that it needs, which the manual lists."""

import re
from pathlib import Path

import pytest
import trio

from real import PATIENCE
from servers import Redis
from sharness import backends
from sharness.backends.redis import RedisNetwork
from sharness.cluster.provision import free_ports
from sharness.runtime.ports import LinkClosed
from sharness.runtime.websocket import WebsocketNetwork
from sharness_protocol.communication.feed import FED, Append, Follow, Trim, Unfollow
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import encode

MANUAL = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
GRANT = re.search(r"ACL SETUSER[^`]*", MANUAL)[0].split()
AGENT = b"a" * 32


@pytest.fixture
def redis():
    with Redis() as server:
        assert server.ask(*GRANT) == "OK"
        yield server


def connect(redis):
    return RedisNetwork(WebsocketNetwork()).connect(f"redis://sharness:PASSWORD@127.0.0.1:{redis.port}/1")


async def test_the_manuals_permissions_are_enough(redis):
    async with connect(redis) as link:
        await link.send(
            [encode(Append(b"s" * 32, bytes(16), (AGENT,), b"hi")), encode(Follow(AGENT, 1, b"", 0))]
        )
        assert FED.decode((await link.receive())[-1]).item.message == b"hi"
        await link.send([encode(Trim(AGENT, 1)), encode(Unfollow(AGENT))])
    script = Path(backends.__file__).with_name("feed.lua").read_text()
    assert {f"+{name.lower()}" for name in re.findall(r"call\('(\w+)'", script)} - {"+pubsub"} <= set(GRANT)


async def test_the_lack_of_any_one_is_found_on_connecting(redis):
    for right in (word for word in GRANT if word.startswith("+")):
        redis.ask(*GRANT, f"-{right[1:]}")
        with pytest.raises(LinkClosed, match=f"(?i){right[1:].partition('|')[0]}"):
            async with connect(redis):
                pytest.fail(f"connected without {right}")


async def test_a_replica_is_refused_and_so_is_a_primary_that_becomes_one(redis, monkeypatch):
    monkeypatch.setattr(limits, "KEEPALIVE", 0.05)
    with trio.fail_after(PATIENCE), pytest.raises(LinkClosed, match=r"(?i)replica"):
        async with connect(redis) as link:
            redis.ask("REPLICAOF", "127.0.0.1", next(free_ports(())))
            await link.receive()
    with pytest.raises(LinkClosed, match="give the URL of the primary"):
        async with connect(redis):
            pass
