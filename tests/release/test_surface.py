"""Programs written against a release keep working: names may be added, and none removed or narrowed."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import trio

import sharness
from release.surface import SNAPSHOT, breaks, public_objects, surface
from sharness.monitoring.metrics import Metrics
from sharness.monitoring.monitor import Monitor
from sharness.monitoring.routes import serve_monitor

RELEASED = json.loads(SNAPSHOT.read_text())


def test_nothing_released_is_gone_or_narrowed():
    assert list(breaks(RELEASED, surface())) == []


def test_every_public_class_and_function_has_a_docstring():
    defined = [(name, value) for name, value in public_objects() if not name.startswith("sharness_protocol")]
    needing = [(name, value) for name, value in defined if callable(value)]
    assert [name for name, value in needing if not value.__doc__] == []


@pytest.mark.parametrize(
    ("now", "fails"),
    [
        (["to", "text?", "*", "key?"], False),
        (["to?", "text?", "slot?", "*", "key?", "timeout?"], False),
        (["to", "text?", "key?"], False),
        (["to", "text?"], True),
        (["to", "text", "*", "key?"], True),
        (["to", "slot?", "text?", "*", "key?"], True),
        (["to", "*", "text?", "key?"], True),
        (["address", "text?", "*", "key?"], True),
        (["to", "text?", "*", "key?", "token"], True),
        (None, True),
    ],
)
def test_what_counts_as_a_break(now, fails):
    new = {"other": []} | ({"send": now} if now else {})
    assert bool(list(breaks({"send": ["to", "text?", "*", "key?"]}, new))) == fails


async def test_every_route_is_served():
    def status(url, path):
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    async with sharness.open_cluster(["alice"]) as cluster, trio.open_nursery() as nursery:
        monitor = await nursery.start(serve_monitor, Monitor(Metrics()), "127.0.0.1:0")
        servers = {"endpoint": cluster.agents["alice"].mcp_url, "monitor": monitor}
        routes = [name.split()[1:] for name in RELEASED if name.startswith("route ")]
        assert {server for server, _ in routes} == set(servers)
        for server, path in routes:
            assert await trio.to_thread.run_sync(status, servers[server], path) != 404, path
            assert await trio.to_thread.run_sync(status, servers[server], "/absent") == 404
        nursery.cancel_scope.cancel()
