"""A full disk and a damaged store, on real files."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing, nullcontext, suppress
from functools import partial

import psutil
import pytest
import trio

import sharness
from real import PATIENCE, receive, texts, until
from sharness.cli.keeping_commands import repair
from sharness.client.tool_calls import ToolError, call_tool
from sharness.runtime.sqlite import check_store
from sharness_protocol.core import limits

GROUP = "group:alice,bob,carol,dave"
TRUE, FALSE = b"pay 100 euros", b"pay 900 euros"


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the files of another process")
async def test_a_full_disk_stops_signing_says_why_and_loses_nothing(cluster):
    def limit(pid, size):
        psutil.Process(pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    def make_room():
        for pid in cluster.process.pid, *cluster.pids():
            with suppress(psutil.NoSuchProcess):
                limit(pid, psutil.RLIM_INFINITY)

    async with cluster.connect("carol") as carol:
        before = await carol.send("agent:dave", "before the disk filled")
        cluster.agreed_history(("carol", "dave"), before.post_id)
        large = "x" * 200_000
        try:
            # Dave's next lives inherit the limit from the supervisor, whose own files are smaller.
            for pid in cluster.process.pid, cluster.actor("dave")["pid"]:
                limit(pid, len(large) // 2)
            with pytest.raises(sharness.SendError) as stalled:
                await carol.send("agent:dave", large, key="large", timeout=1)
            assert (stalled.value.reason, stalled.value.waiting_for) == ("pending", ["agent:dave"])
            until(lambda: "free some space" in cluster.actor("dave")["error"], "dave to say why")
            assert "free some space" in cluster.json("status")["agents"]["dave"]["error"]
            assert "free some space" in cluster.output
            assert cluster.history("carol", "agent:dave")[-1]["post_id"] == before.post_id
        finally:
            make_room()
        after = await carol.send("agent:dave", large, key="large", timeout=PATIENCE)
    assert texts(cluster.agreed_history(("carol", "dave"), after.post_id))[-2:] == [
        "before the disk filled",
        large,
    ]


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """The folder of a stopped cluster. `early.db` is dave's store from before the last two posts."""
    dir = tmp_path_factory.mktemp("stopped")

    async def say(*posts):
        async with sharness.open_cluster(["alice", "bob", "carol", "dave"], dir) as cluster:
            for text in posts:
                async with cluster.connect("alice") as alice:
                    sent = await alice.send(GROUP, text)
            for name in "bob", "carol", "dave":
                async with cluster.connect(name) as member:
                    await receive(member, sent.post_id)

    trio.run(say, "hello")
    shutil.copy(whole_store(dir, "dave"), dir / "early.db")
    trio.run(say, TRUE.decode(), "thanks")
    return dir


@pytest.fixture
def dir(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "copy")


def whole_store(dir, name):
    """The path of a store, with its log folded in."""
    with closing(sqlite3.connect(path := dir / f"agents/{name}/store.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path


async def eventually(condition):
    await trio.to_thread.run_sync(until, condition, abandon_on_cancel=True)


def alter(path):
    data = path.read_bytes()
    assert TRUE in data
    path.write_bytes(data.replace(TRUE, FALSE))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_history", {"address": GROUP}),
        ("search_history", {"query": "euros"}),
        ("export_proof", {"address": GROUP}),
    ],
)
async def test_a_reader_that_meets_damage_reports_it_and_the_endpoint_repairs_itself(
    dir, tool, arguments, caplog, monkeypatch
):
    monkeypatch.setattr(limits, "FOLDER_POLL", 0.05)
    monkeypatch.setattr(limits, "INDEX_QUIET", 1000)
    async with sharness.open_cluster([], dir) as cluster:
        bob = cluster.agents["bob"]
        with closing(sqlite3.connect(dir / "agents/bob/store.db")) as db, db:
            db.execute(
                "UPDATE kv SET crc = crc + 1 WHERE key >= x'7265636f72642f' AND instr(value, ?)", [TRUE]
            )
        with pytest.raises(ToolError, match=r"store\.db is damaged"):
            await trio.to_thread.run_sync(call_tool, bob.mcp_url, bob.owner_token, tool, arguments)
        await eventually(lambda: bob.restarts and bob.state == "running")
        assert "is damaged" in bob.error and "store.db is repaired" in caplog.text
    check_store(dir / "agents/bob/store.db")


@pytest.mark.parametrize("checked_at_once", [True, False])
async def test_damage_from_while_it_was_stopped_is_repaired_unasked(
    dir, checked_at_once, caplog, monkeypatch
):
    if not checked_at_once:
        monkeypatch.setattr(limits, "STORE_CHECKED_AT_ONCE_BYTES", 0)
    alter(path := whole_store(dir, "bob"))
    async with sharness.open_cluster([], dir) as cluster:
        await eventually(lambda: "is repaired" in caplog.text and cluster.agents["bob"].state == "running")
        async with cluster.connect("bob") as bob:
            assert await bob.send("agent:alice", "still here")
    [kept] = dir.glob("agents/bob/set-aside/*/store.db")
    assert FALSE in kept.read_bytes() and FALSE not in path.read_bytes()


async def test_a_damaged_registry_is_left_as_it_is_and_its_operator_told_to_restore(dir):
    with closing(sqlite3.connect(path := dir / "registry/store.db")) as db, db:
        db.execute("UPDATE kv SET crc = crc + 1 WHERE rowid = 1")
    data = path.read_bytes()
    with pytest.raises(sharness.ClusterError, match=r"is damaged .* `sharness restore FILE --hub`"):
        async with sharness.open_cluster([], dir):
            pass
    with pytest.raises(sharness.ClusterError, match="cannot be repaired"):
        repair(dir=dir)
    assert path.read_bytes() == data


async def test_a_deleted_store_is_never_taken_for_a_new_one(dir, caplog):
    (dir / "agents/bob/store.db").unlink()
    async with sharness.open_cluster([], dir):
        assert "bob/store.db is missing" in caplog.text
    (dir / "registry/store.db").unlink()
    with pytest.raises(sharness.ClusterError, match="is missing: run `sharness restore"):
        async with sharness.open_cluster([], dir):
            pass


@pytest.mark.parametrize("running", [True, False])
async def test_the_repair_command_mends_only_what_is_damaged(dir, running, capsys, monkeypatch):
    monkeypatch.setattr(limits, "FOLDER_POLL", 0.05)
    async with sharness.open_cluster([], dir) if running else nullcontext():
        with closing(sqlite3.connect(dir / "agents/bob/store.db")) as db, db:
            db.execute("UPDATE kv SET crc = crc + 1 WHERE instr(value, ?)", [TRUE])
        await trio.to_thread.run_sync(partial(repair, dir=dir, json=True))
        check_store(dir / "agents/bob/store.db")
    stores = json.loads(capsys.readouterr().out)["stores"]
    assert stores.pop("agent:bob") == "repaired" and list(stores.values()) == ["sound"] * 4
    assert [path.parent.name for path in dir.glob("agents/*/set-aside")] == ["bob"]


async def test_altered_bytes_never_reach_a_member_that_catches_up(dir, caplog):
    for name in "alice", "bob", "carol":
        alter(whole_store(dir, name))
    (dir / "early.db").replace(whole_store(dir, "dave"))
    async with sharness.open_cluster([], dir) as cluster, cluster.connect("dave") as dave:
        # This makes dave catch up. It may succeed, since the repairs leave nobody with the altered record.
        with suppress(sharness.SendError):
            await dave.send(GROUP, "what did I miss?", timeout=0.1)
        with trio.fail_after(PATIENCE):
            while "store.db is damaged" not in caplog.text:
                await trio.sleep(0.02)
    stored = whole_store(dir, "dave").read_bytes()
    assert b"hello" in stored and b"euros" not in stored


@pytest.mark.parametrize("kept", [0.5, 0.01, 0])
async def test_a_truncated_store_is_set_aside_as_it_is(dir, kept, caplog):
    path = whole_store(dir, "bob")
    path.write_bytes(data := path.read_bytes()[: int(kept * path.stat().st_size)])
    async with sharness.open_cluster([], dir):
        assert "bob/store.db is damaged" in caplog.text
    assert [path.read_bytes() for path in dir.glob("agents/bob/set-aside/*/store.db")] == [data]


async def test_an_altered_search_index_changes_no_result(dir):
    async def search(query):
        async with sharness.open_cluster([], dir) as cluster:
            bob = cluster.agents["bob"]
            found = await trio.to_thread.run_sync(
                call_tool, bob.mcp_url, bob.owner_token, "search_history", {"query": query}
            )
            return texts(found["posts"])

    assert await search("100") == [TRUE.decode()]
    files = list(dir.glob("agents/bob/search.db*"))
    assert any(b"100" in path.read_bytes() for path in files)
    for path in files:
        path.write_bytes(path.read_bytes().replace(b"100", b"900"))
    assert await search("euros") == [TRUE.decode()]
