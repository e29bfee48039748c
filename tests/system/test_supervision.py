"""Processes: who is restarted, what is left behind, and what is refused at the start."""

import json
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import trio

import sharness
from real import PATIENCE, Background, alive, ok, refusal, run, until, up
from sharness.cluster.supervision import pack


def test_each_actor_has_a_process_and_is_restarted_alone(cluster):
    before, pids = cluster.actor("registry"), cluster.pids()
    assert len(pids) == 6
    cluster.restart("registry")
    after = cluster.actor("registry")
    assert pids - cluster.pids() == {before["pid"]}
    assert (after["url"], after["key"]) == (before["url"], before["key"])
    assert after["restarts"] == before["restarts"] + 1
    assert "killed by signal 9" in ok(cluster.run("status"))


def test_state_is_readable_by_its_owner_alone(cluster):
    paths = list(cluster.dir.rglob("*"))
    assert cluster.dir / "agents/alice/private.key" in paths
    secret = [path for path in paths if not path.name.startswith("search.db")]
    assert [path for path in secret if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_no_process_outlives_up(tmp_path, how):
    with up(tmp_path, "alice", "--processes", 2) as running:
        pids = running.pids()
        assert len(pids) == 2 and all(map(alive, pids))
        status = running.stop(how)
        if how == signal.SIGKILL:
            until(lambda: not any(map(alive, pids)), "the children to stop")
        else:
            assert status == 0 and not any(map(alive, pids))
        assert (tmp_path / "cluster.json").exists() == (how == signal.SIGKILL)
        assert "Traceback" not in running.output
        assert "not running" in refusal(running.run("status"))


def test_no_process_outlives_up_killed_while_it_starts(tmp_path):
    with Background("up", "alice", "--dir", tmp_path) as starting:
        children = psutil.Process(starting.process.pid).children
        pids = until(lambda: len(found := children()) == 3 and [child.pid for child in found], "the children")
        starting.stop(signal.SIGKILL)
        until(lambda: not any(map(alive, pids)), "the children to stop")


@pytest.mark.parametrize(("program", "arguments"), [("sharness", ["up", "eve"]), ("sharnessd", [])])
def test_a_second_daemon_on_one_folder_is_refused(cluster, program, arguments):
    before = cluster.manifest
    assert "already running" in refusal(run(*arguments, "--dir", cluster.dir, program=program))
    assert cluster.manifest == before
    assert not (cluster.dir / "agents/eve").exists()


@pytest.fixture
async def stopped(tmp_path):
    """The folder of a cluster that is not running, in which alice has told bob something."""
    async with (
        sharness.open_cluster(["alice", "bob"], tmp_path) as cluster,
        cluster.connect("alice") as alice,
    ):
        await alice.send("agent:bob", "keep this")
    return tmp_path


@pytest.mark.parametrize("actor", ["router", "agents/bob"])
async def test_a_port_in_use_is_named_and_nothing_is_lost(stopped, actor):
    port = json.loads((stopped / actor / "settings.json").read_text())["port"]
    with socket.create_server(("127.0.0.1", port)):
        message = refusal(run("up", "--dir", stopped, "--processes", 2))
    assert f"{port} is in use" in message and "settings.json" in message
    async with sharness.open_cluster([], stopped) as cluster, cluster.connect("bob") as bob:
        async for delivery in bob.messages():
            assert delivery.text == "keep this"
            break


async def test_a_store_from_a_newer_version_is_left_untouched(stopped):
    store = stopped / "agents/bob/store.db"
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 999")
    before = store.read_bytes()
    refused = run("up", "--dir", stopped, "--processes", 1)
    notice, error = refused.stderr.splitlines()
    assert refused.returncode == 1 and "newer sharness" in error and "bob: Store:" in notice
    assert store.read_bytes() == before


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("agents/bob/settings.json", '{"version": 2, "port": "elsewhere"}', "newer sharness"),
        ("agents/bob/settings.json", "{", "not valid"),
        ("agents/bob/private.key", "abc", "64 hex digits"),
        ("agents/bob/private.key", None, "is missing"),
        ("registry/private.key", None, "is missing"),
    ],
)
async def test_a_bad_state_file_is_named_and_never_replaced(stopped, file, content, message):
    path = stopped / file
    path.unlink()
    if content is not None:
        path.write_text(content)
    with pytest.raises(sharness.ClusterError, match=message) as error:
        async with sharness.open_cluster([], stopped):
            pass
    assert file in str(error.value)
    assert (path.read_text() if path.exists() else None) == content


async def test_open_cluster_passes_on_the_callers_exception_and_throws_its_state_away():
    with pytest.raises(KeyError):
        async with sharness.open_cluster(["Alice", "router"]) as cluster:
            assert list(cluster.agents) == ["alice", "router"]
            assert cluster.agents["alice"].runtime_token != cluster.agents["alice"].owner_token
            raise KeyError
    assert not cluster.dir.exists()


@pytest.mark.parametrize(("processes", "sizes"), [(None, [1] * 5), (9, [1] * 5), (1, [5]), (3, [2, 2, 1])])
def test_packing_places_every_actor_once(processes, sizes):
    actors = ["registry", "router", "agent:a", "agent:b", "agent:c"]
    packs = pack(actors, processes)
    assert [len(each) for each in packs] == sizes
    assert sorted(actor for each in packs for actor in each) == sorted(actors)


@pytest.mark.parametrize(
    ("modules", "heavy"),
    [
        (
            "sharness.cluster.processes, sharness.cli.service_commands",
            {"mcp", "sharness.attach", "hypercorn"},
        ),
        ("sharness.cli.message_commands, sharness.client.tool_calls", {"mcp", "trio", "rich", "nacl"}),
    ],
    ids=["services", "send"],
)
def test_only_an_endpoint_pays_for_heavy_imports(modules, heavy):
    code = f"import sys, {modules}; print(*sys.modules)"
    assert heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) == set()


def test_an_actor_that_cannot_resume_does_not_hold_up_those_packed_with_it(tmp_path):
    with up(tmp_path, "alice", "bob", "--processes", 1) as running:
        key = tmp_path / "agents/bob/private.key"
        key.rename(hidden := tmp_path / "hidden")
        running.restart("alice")
        until(lambda: "private.key" in running.actor("bob")["error"], "bob to fail")
        assert running.actor("bob")["state"] == "restarting"
        pid = running.actor("alice")["pid"]
        hidden.rename(key)
        ok(running.run("send", "--as", "bob", "agent:alice", "back again"))
        assert running.pids() == {pid}
        assert running.actor("alice")["restarts"] == 1 < running.actor("bob")["restarts"]


def test_up_fails_once_nothing_is_left_running(tmp_path):
    with up(tmp_path, "alice", "--processes", 1, "--max-restarts", 0) as running:
        running.kill("alice")
        running.expect("nothing is left running")
        assert running.process.wait() == 1


async def test_replacing_a_token_file_revokes_the_old_token():
    async def admits(token):
        try:
            async with sharness.connect(agent.ws_url, token=token):
                return True
        except sharness.ConnectError:
            return False

    async with sharness.open_cluster(["alice"]) as cluster:
        agent = cluster.agents["alice"]
        old = agent.runtime_token
        Path(agent.runtime_token_file).write_text("a-new-token\r\n")
        with trio.fail_after(PATIENCE):
            while not await admits("a-new-token"):
                pass
        assert not await admits(old)


def test_it_stops_if_its_folder_is_replaced_and_mends_a_deleted_manifest(tmp_path):
    with up(state := tmp_path / "state", "alice", "--processes", 1) as running:
        (state / "cluster.json").unlink()
        until((state / "cluster.json").exists)
        state.rename(tmp_path / "moved")
        state.mkdir()
        (state / "cluster.json").write_text("another's")
        running.expect("was deleted, moved or replaced")
        assert running.process.wait(PATIENCE) == 1
    assert [(path.name, path.read_text()) for path in state.iterdir()] == [("cluster.json", "another's")]
