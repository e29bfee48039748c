"""What an operator sees of running services: health, metrics and logs. And replacing tokens."""

import json
import logging
import signal
import sys
from types import SimpleNamespace

import pytest

import sharness
from hub import Service, get, joined, logged, metrics, ready
from real import ok, refusal, run, until
from sharness.cluster.extras import require_extra
from sharness.errors import ClusterError
from sharness.json_logs import JsonFormatter

OBSERVED = "--metrics", "--log-format", "json"


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    hub, home = tmp_path_factory.mktemp("hub"), tmp_path_factory.mktemp("home")
    with Service("registry", hub, *OBSERVED) as registry:
        net = SimpleNamespace(hub=hub, registry=registry, router=Service("router", hub, *OBSERVED))
        try:
            with joined(hub, home, ["ann", "ben"], options=OBSERVED) as net.daemon:
                net.daemon.json("send", "--as", "ann", "agent:ben", "a confidential word")
                yield net
                assert (net.daemon.stop(), net.router.stop(), registry.stop()) == (0, 0, 0)
        finally:
            net.router.__exit__()


def test_metrics_count_what_happened(net):
    daemon, router = metrics(net.daemon), metrics(net.router)
    assert daemon["sharness_send_seconds_count", "agent:ann"] >= 1
    assert daemon["sharness_posts_committed_total", "agent:ann"] >= 1
    assert daemon["sharness_restarts_total", "agent:ann"] == daemon["sharness_outbox_posts", "agent:ann"] == 0
    assert ("sharness_round_changed_total", "agent:ben") in daemon
    assert router["sharness_connected_agents", "router"] == 2
    assert router["sharness_routed_bytes_count", "router"] > 0 < router["sharness_backlog_bytes", "router"]
    assert metrics(net.registry)["sharness_ready", "registry"] == 1
    assert get(net.router, "/")[0] == 404


def test_an_endpoint_without_a_router_is_alive_but_not_ready(net):
    assert all(ready(each) for each in (net.registry, net.router, net.daemon))
    net.router.stop(signal.SIGKILL)
    net.router.__exit__()
    until(lambda: "Router" in json.loads(get(net.daemon, "/readyz")[1])["actors"]["agent:ann"])
    assert (get(net.daemon, "/readyz")[0], get(net.daemon, "/livez")[0]) == (503, 200)
    assert "still waiting" in refusal(
        net.daemon.run("send", "--as", "ann", "agent:ben", "later", "--timeout", 0.2)
    )
    assert metrics(net.daemon)["sharness_outbox_posts", "agent:ann"] == 1
    net.router = net.router.again()
    until(lambda: ready(net.daemon) and not metrics(net.daemon)["sharness_outbox_posts", "agent:ann"])
    assert "router_gap" in [line.get("event") for line in logged(net.daemon)]


def test_logs_are_json_and_hold_no_content_or_secret(net):
    events = {(line.get("actor"), line.get("event")) for line in logged(net.daemon)}
    assert {("agent:ann", "running"), ("agent:ben", "running")} <= events
    files = [path for dir in (net.hub, net.daemon.dir) for path in dir.rglob("*")]
    secrets = [path.read_text() for path in files if path.suffix in (".token", ".key")]
    assert len(secrets) == 8
    for process in (net.registry, net.router, net.daemon):
        shown = process.output + get(process, "/metrics")[1] + get(process, "/readyz")[1]
        assert not [each for each in ("confidential", "invitation.", *secrets) if each in shown]


def test_an_exceptions_or_a_librarys_words_stay_out_of_the_log():
    try:
        raise ExceptionGroup("private", [ValueError("private")])
    except ExceptionGroup:
        record = logging.LogRecord("mcp", logging.ERROR, "lib.py", 7, "got %s", ("private",), sys.exc_info())
    line = JsonFormatter().format(record)
    assert "private" not in line and json.loads(line)["exception"] == "ValueError"


async def test_a_rotated_token_stops_working_at_once(net):
    url, old = net.daemon.actor("ben")["ws_url"], net.daemon.token("ben")
    assert "say which agent" in refusal(net.daemon.run("rotate-token", "runtime"))
    said = ok(net.daemon.run("rotate-token", "runtime", "Ben"))
    assert net.daemon.token("ben") not in (old, *said.split())
    with pytest.raises(sharness.EndpointError):
        async with sharness.connect(url, token=old, wait=0):
            pass
    async with net.daemon.connect("ben") as ben:
        assert (await ben.send("agent:ann", "with the new token")).post_id


def test_rotating_the_admission_token_ends_unused_invitations(tmp_path):
    with Service("registry", tmp_path) as first:
        invitation = ok(
            run("invite", "cat", "--principal", "Cat", "--dir", tmp_path, "--router-url", first.url)
        )
    ok(run("rotate-token", "admission", "--dir", tmp_path))
    with first.again():
        assert "not made by this Registry" in refusal(run("join", invitation, "--dir", tmp_path / "cat"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["registry", "--metrics"], "add --monitor"),
        (["registry", "--monitor", "0.0.0.0:0"], "--allow-plaintext"),
        (["rotate-token", "owner"], "no agent"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(tmp_path, arguments, message):
    assert message in refusal(run(*arguments, "--dir", tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ClusterError, match=r"--database needs psycopg.*\[postgres\] extra"):
        require_extra("postgres", "--database")
