"""The proxy that tests and benchmarks use. A busy machine only adds time, so upper bounds are loose."""

import random
from functools import partial

import pytest
import trio

from slow_link import SlowLink

DATA = random.Random(0).randbytes(40_000)


@pytest.fixture
async def echo(nursery):
    async def serve(stream):
        async for chunk in stream:
            await stream.send_all(chunk)

    (listener,) = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
    return f"ws://127.0.0.1:{listener.socket.getsockname()[1]}"


async def dial(link):
    return await trio.open_tcp_stream("127.0.0.1", int(link.url.rpartition(":")[2]))


async def seconds_to_echo(link, data):
    async with await dial(link) as stream:
        start = trio.current_time()
        await stream.send_all(data)
        await stream.send_eof()
        assert b"".join([chunk async for chunk in stream]) == data
        return trio.current_time() - start


async def test_bytes_are_delayed_each_way_and_travel_together(echo):
    with SlowLink(echo, delay=0.1, upload=250_000) as link:
        assert await seconds_to_echo(link, b"x") >= 0.2
        link.delay = 0.25
        # These are eight chunks, which would take 2 s on the way up if each waited for the last.
        assert 0.5 <= await seconds_to_echo(link, DATA) < 2
    assert link.carried == {"upload": len(DATA) + 1, "download": len(DATA) + 1}


@pytest.mark.parametrize("direction", ["upload", "download"])
async def test_each_direction_has_its_own_rate(echo, direction):
    with SlowLink(echo, **{direction: 200_000}) as link:
        assert 0.2 <= await seconds_to_echo(link, DATA) < 2


async def test_a_connection_ends_if_the_target_is_down():
    with trio.socket.socket() as unheard:
        await unheard.bind(("127.0.0.1", 0))
        with SlowLink(f"ws://127.0.0.1:{unheard.getsockname()[1]}") as link:
            async with await dial(link) as stream:
                assert await stream.receive_some() == b""


async def test_a_connection_ends_with_the_proxy(echo):
    with SlowLink(echo) as link:
        stream = await dial(link)
        await stream.send_all(b"x")
        assert await stream.receive_some() == b"x"
    async with stream:
        assert await stream.receive_some() == b""


def test_a_bad_target_or_rate_is_refused():
    with pytest.raises(ValueError, match="a host and a port"):
        SlowLink("127.0.0.1")
    with pytest.raises(ValueError, match="above zero"):
        SlowLink("ws://127.0.0.1:1", download=0)
