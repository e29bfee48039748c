"""Routers that share a feed on Redis: the contract, and every way in which Redis can lose a backlog."""

import os
import signal
import ssl
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from random import Random

import pytest
import trio
import trustme
from msgspec.structs import replace

from peers import REGISTRY_KEYS, Agent, serving
from real import PATIENCE, until
from router_contract import RouterContract, count_into, numbered
from servers import PASSWORD, Redis
from sharness.backends.redis import RedisAddress, RedisNetwork
from sharness.cluster.provision import free_ports
from sharness.runtime.ports import LinkClosed
from sharness.runtime.websocket import WebsocketNetwork
from sharness_protocol.communication.feed import FED, Append, Dropped, Fed, Follow, MemoryFeed, Trim, Unfollow
from sharness_protocol.communication.router import FEED, Router
from sharness_protocol.communication.router_wire import Welcome
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import encode


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


@asynccontextmanager
async def router(redis, notes=None, **options):
    connected, count = trio.Event(), count_into(Counter() if notes is None else notes)

    def on_note(name, value):
        count(name, value)
        if name == "feed_connected" and value:
            connected.set()

    async with serving(
        Router(REGISTRY_KEYS.signing_key, shared_feed=True),
        network=RedisNetwork(WebsocketNetwork(), expiry=limits.BACKLOG_EXPIRY, **options),
        dial={FEED: [redis.url]},
        on_note=on_note,
    ) as url:
        with trio.fail_after(PATIENCE):
            await connected.wait()
        yield url


@pytest.fixture
def open_routers(redis):
    @asynccontextmanager
    async def open_routers(**options):
        redis.ask("FLUSHALL")
        async with router(redis, **options) as one, router(redis, **options) as two:
            yield one, two

    return open_routers


def feed(url):
    return RedisNetwork(WebsocketNetwork()).connect(url)


class TestRedisFeed(RouterContract):
    pass


async def test_a_follower_is_told_when_its_backlog_is_lost_under_it(redis, open_routers):
    ann, ben = Agent(), Agent()
    async with open_routers() as (one, two), ann.at(one):
        async with ben.at(two) as before:
            redis.ask("FLUSHALL")
            await ann.send([ben], b"after the loss")
            assert "lost this agent's place" in (await ben.wire.hear()).reason
        async with ben.at(two) as after:
            assert not after.resumed and after.epoch != before.epoch
            assert await ben.take(1) == [b"after the loss"]


async def test_a_stale_snapshot_is_not_resumed(redis):
    ann = Agent()
    async with router(redis) as url, ann.at(url) as before:
        redis.ask("SAVE")
        await ann.settle()
    redis.stop(signal.SIGKILL)
    redis.start()
    assert int(redis.ask("DBSIZE")) > 0
    async with router(redis) as url, ann.at(url) as after:
        assert not after.resumed and after.epoch != before.epoch


def append(recipients, message, sender=b"s" * 32):
    return encode(Append(sender, os.urandom(16), tuple(recipients), message))


async def answers(link, *commands):
    """All that the feed says to these commands."""
    await link.send([*commands, encode(Follow(os.urandom(32), 0, b"", 0))])
    await link.send([encode(Follow(os.urandom(32), -1, b"", 0))])
    heard = []
    while not heard or getattr(heard[-1], "ticket", 0) != -1:
        heard += map(FED.decode, await link.receive())
    return [each for each in heard if getattr(each, "ticket", 1) > 0]


@pytest.mark.parametrize("seed", range(6))
async def test_redis_and_memory_answer_random_commands_alike(redis, monkeypatch, seed):
    monkeypatch.setattr(limits, "BACKLOG_BYTES", 5000)
    monkeypatch.setattr(limits, "TOTAL_BACKLOG_BYTES", 25000 + 10000 * seed)
    redis.ask("FLUSHALL")
    random, memory = Random(seed), MemoryFeed(b"life", 7)
    agents = [random.randbytes(32) for _ in range(6)]
    places, following, on_redis = dict.fromkeys(agents, (b"", 0)), {}, {b"": b""}

    def draw(ticket):
        agent = random.choice(agents)
        epoch, last = places[agent]
        seen = max(0, last - random.choice((0, 0, 1, 3, 9, -1)))
        if random.random() < 0.7:
            to, id = random.sample(agents, random.randint(1, 3)), bytes([random.randrange(12)]) * 16
            return Append(agent, id, tuple(to), random.randbytes(random.choice((1, 1, 500, 1500))))
        if agent not in following:
            following[agent] = ticket
            return Follow(agent, ticket, epoch, seen)
        if random.random() < 0.5:
            return Trim(agent, seen)
        del following[agent]
        return Unfollow(agent)

    async with RedisNetwork(WebsocketNetwork(), backlog_messages=7).connect(redis.url) as link:
        for step in range(1, 150):
            batch = [draw(10 * step + each) for each in range(random.randint(1, 8))]
            expected = [fed for command in batch for fed in memory.run(command, 0)]
            batch = [replace(c, epoch=on_redis[c.epoch]) if isinstance(c, Follow) else c for c in batch]
            heard = await answers(link, *map(encode, batch))
            # Redis may also end a Follow that has ended already, which a Router ignores.
            heard = [f for f in heard if isinstance(f, Dropped) or f.item or f.ticket in following.values()]
            ours, theirs = ([fed for fed in each if isinstance(fed, Fed)] for each in (expected, heard))
            assert dropped(heard) == dropped(expected)
            agent_of = {ticket: agent for agent, ticket in following.items()}
            for mine, its in zip(ours, theirs, strict=True):
                agent = agent_of.get(mine.ticket, b"has left again")
                if isinstance(mine.item, Welcome):
                    assert on_redis.setdefault(mine.item.epoch, its.item.epoch) == its.item.epoch
                    its = Fed(its.ticket, replace(its.item, epoch=mine.item.epoch))
                    places[agent] = mine.item.epoch, mine.item.seen
                elif agent in places:
                    places[agent] = places[agent][0], mine.item.number
                assert its == mine
    assert -int(redis.ask("ZSCORE", "sharness:2:senders", "")) == memory.size


def dropped(heard):
    return sum(each.over_limit for each in heard if isinstance(each, Dropped))


async def test_the_agents_of_a_router_that_died_count_as_absent(redis, monkeypatch):
    monkeypatch.setattr(limits, "BACKLOG_BYTES", 600)
    redis.ask("FLUSHALL")
    ann = b"a" * 32
    async with feed(redis.url) as link:
        await answers(link, encode(Follow(ann, 1, b"", 0)))
    until(lambda: not redis.ask("PUBSUB", "CHANNELS"))
    async with feed(redis.url) as link:
        await answers(link, *(append([ann], body) for body in numbered(4)))
        _, *kept = await answers(link, encode(Follow(ann, 1, b"", 0)))
    assert [fed.item.message for fed in kept] == numbered(2)


@pytest.mark.parametrize("lost", ["agent:" + "61" * 32, "shares:" + "s" * 32, "senders"])
async def test_the_total_limit_outlasts_the_loss_of_any_key(redis, monkeypatch, lost):
    monkeypatch.setattr(limits, "TOTAL_BACKLOG_BYTES", 100_000)
    redis.ask("FLUSHALL")
    ben = b"b" * 32
    async with feed(redis.url) as link:
        await answers(link, append([b"a" * 32], bytes(90_000)))
        assert redis.ask("DEL", f"sharness:2:{lost}") == "1"
        await answers(link, *(append([ben], bytes(30_000), b"t" * 32) for _ in range(5)))
        assert len(await answers(link, encode(Follow(ben, 1, b"", 0)))) == 1 + 3


async def test_the_total_limit_is_half_of_maxmemory_so_redis_evicts_nothing():
    with Redis() as small:
        small.ask("CONFIG", "SET", "maxmemory", "16mb", "maxmemory-policy", "volatile-lru")
        async with feed(small.url) as link:
            await answers(link, append([b"a" * 32], b"kept", b"t" * 32))
            for _ in range(40):
                heard = await answers(link, append([os.urandom(32) for _ in range(32)], bytes(17_000)))
            assert dropped(heard) == 32 and small.info("stats")["evicted_keys"] == "0"
            assert (await answers(link, encode(Follow(b"a" * 32, 1, b"", 0))))[1].item.message == b"kept"


async def test_a_router_of_another_release_is_reported(redis, monkeypatch, caplog):
    async with feed(redis.url), feed(redis.url):
        assert "another release" not in caplog.text
        monkeypatch.setattr("sharness.backends.redis._PREFIX", b"sharness:3:")
        async with feed(redis.url):
            assert "another release" in caplog.text


async def test_a_process_hears_nothing_of_other_agents(redis):
    async with feed(redis.url) as busy, feed(redis.url) as quiet:
        await quiet.send([encode(Follow(b"q" * 32, 1, b"", 0))])
        await quiet.receive()
        sent = int(redis.info("stats")["total_net_output_bytes"])
        await busy.send([encode(Follow(b"b" * 32, 1, b"", 0)), append([b"b" * 32], bytes(10**6))])
        assert 10**6 < int(redis.info("stats")["total_net_output_bytes"]) - sent < 1.1 * 10**6


async def test_a_crowd_with_full_backlogs_does_not_overflow_the_subscription(redis):
    redis.ask("FLUSHALL")
    crowd = tuple(bytes([number]) * 32 for number in range(12))
    async with feed(redis.url) as link:
        await link.send([append(crowd, bytes(limits.MIB)) for _ in range(7)])
        await link.send([encode(Follow(agent, ticket, b"", 0)) for ticket, agent in enumerate(crowd)])
        tickets = []
        while len(tickets) < 8 * len(crowd):
            tickets += [FED.decode(each).ticket for each in await link.receive()]
    assert tickets == sorted([*range(len(crowd))] * 8)
    redis.ask("FLUSHALL")


async def test_a_largest_message_reaches_a_largest_group_on_one_router(open_routers):
    group = [Agent() for _ in range(limits.MEMBERS)]
    body = bytes(limits.MESSAGE_BYTES - 4096)
    async with open_routers() as (one, _), AsyncExitStack() as links:
        for agent in group:
            await links.enter_async_context(agent.at(one))
        await group[0].send(group, body, *numbered(2))
        for agent in group:
            assert await agent.take(3) == [body, *numbered(2)]


async def test_a_wrong_password_is_explained_and_never_shown(redis, caplog):
    with pytest.raises(LinkClosed, match="invalid username-password") as refusal:
        async with feed(f"redis://:mistaken@127.0.0.1:{redis.port}"):
            pass
    assert "invalid username-password" in caplog.text
    assert "mistaken" not in f"{refusal.value} {caplog.text}"


@pytest.mark.parametrize(
    "url", ["redis://:hun/ter@host", "redis://me:hun#ter@host", "redis://me:hunter", "hunter"]
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(ValueError, match="percent-encoded") as refusal:
        RedisAddress.parse(url)
    assert "hun" not in str(refusal.value)


async def test_tls_checks_the_servers_certificate(redis, monkeypatch):
    ca, port, pem = trustme.CA(), next(free_ports(())), redis.dir / "server.pem"
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    settings = "tls-cert-file", pem, "tls-key-file", pem, "tls-auth-clients", "no", "tls-port", port
    assert redis.ask("CONFIG", "SET", *settings) == "OK"
    url = redis.url.replace("redis:", "rediss:").replace(str(redis.port), str(port))
    with pytest.raises(LinkClosed, match="certificate verify failed") as refusal:
        async with feed(url):
            pass
    assert PASSWORD not in str(refusal.value)
    with ca.cert_pem.tempfile() as path:
        monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, path)
        async with feed(url) as link:
            await link.send([encode(Follow(b"t" * 32, 7, b"", 0))])
            assert FED.decode((await link.receive())[0]).ticket == 7
