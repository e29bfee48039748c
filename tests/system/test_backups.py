"""`backup` and `restore`."""

import os
import re
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Barrier, BrokenBarrierError

import pytest
import trio
from msgspec.structs import replace

import sharness
from real import ROOT, receive, texts
from sharness import ClusterError
from sharness.cli.keeping_commands import backup, restore
from sharness.history import erasing
from sharness.history.reader import History
from sharness.keeping import backup_file
from sharness.keeping.backing_up import back_up
from sharness.keeping.backup_file import BackupWriter, Contents, Entry
from sharness.runtime import sqlite
from sharness.runtime.sqlite import SqliteDisk
from sharness.state import later_keys
from sharness.state.folders import StateFolder
from sharness.state.later_keys import add_later_key
from sharness.waking.journal import Notes, open_journal
from sharness_protocol.core import limits
from sharness_protocol.core.node import Write
from sharness_protocol.endpoint.store import tables
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.successions import Succession

PASSPHRASE = "café au lait"
EXTRAS = {"earlier.keys": b"old", "files/ab/cd e\n.bin": os.urandom(2 * limits.MIB + 1), "files/empty": b""}


@pytest.fixture(scope="module", autouse=True)
def passphrase():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARNESS_PASSPHRASE", PASSPHRASE)
        yield


@pytest.fixture(scope="module")
def saved(tmp_path_factory, passphrase):
    """A stopped cluster's folder, and a backup from while it ran, between its two posts."""
    top = tmp_path_factory.mktemp("saved")

    async def talk():
        async with sharness.open_cluster(["alice", "bob"], top / "state") as cluster:
            for name, data in {**EXTRAS, "../../recordings/run": b"x", "search.db-wal": b""}.items():
                (path := cluster.dir / "agents/bob" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            async with cluster.connect("alice") as alice, cluster.connect("bob") as bob:
                await receive(bob, (await alice.send("agent:bob", "the secret plan")).post_id)
                await trio.to_thread.run_sync(partial(backup, output=top / "backup", dir=cluster.dir))
                await receive(bob, (await alice.send("agent:bob", "later")).post_id)

    trio.run(talk)
    return top


@pytest.fixture
def dir(saved, tmp_path):
    return shutil.copytree(saved / "state", tmp_path / "state")


def everything(path):
    return {each: each.is_file() and each.read_bytes() for each in path.rglob("*")}


def refused(file, dir, message, **options):
    before = everything(dir.parent)
    with pytest.raises(ClusterError, match=message):
        restore(file, dir=dir, **options)
    assert everything(dir.parent) == before


def bobs_posts(store):
    with History(store, "bob") as history:
        return texts(history.posts("agent:alice").items)


def test_a_running_folder_comes_back_whole_private_and_marked(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARNESS_PASSPHRASE", "cafe\u0301 au lait\r\n")
    restore(saved / "backup", dir=(dir := tmp_path / "new"))
    bob = dir / "agents/bob"
    assert {name: (bob / name).read_bytes() for name in EXTRAS} == EXTRAS
    assert not [*dir.rglob("recordings"), *bob.glob("search.db*"), *dir.glob(".*")]
    assert [path for path in dir.rglob("*") if path.stat().st_mode & 0o077] == []
    assert bobs_posts(bob / "store.db") == ["the secret plan"]
    with History(bob / "store.db", "bob") as history:
        assert history.get(tables.LOST.key()) == b"restored"
    sealed = (saved / "backup").read_bytes()
    assert b"secret plan" not in sealed and (bob / "private.key").read_bytes() not in sealed


def test_restoring_one_agent_over_itself_keeps_what_it_replaces_and_spares_the_rest(saved, dir):
    others = everything(dir / "agents/alice") | everything(dir / "registry")
    restore(saved / "backup", dir=dir, as_=" Agent:Bob ")
    [replaced] = dir.glob("agents/bob/set-aside/*/store.db")
    assert bobs_posts(replaced) == ["the secret plan", "later"]
    assert bobs_posts(dir / "agents/bob/store.db") == ["the secret plan"]
    assert everything(dir / "agents/alice") | everything(dir / "registry") == others
    refused(saved / "backup", dir, "has no agent:eve", as_="eve")


def test_a_wrong_or_missing_passphrase_changes_nothing(saved, dir, monkeypatch):
    for typed, message in ("cafe", "passphrase does not open"), (" ", "is empty"):
        monkeypatch.setenv("SHARNESS_PASSPHRASE", typed)
        refused(saved / "backup", dir, message)
    monkeypatch.delenv("SHARNESS_PASSPHRASE")
    refused(saved / "backup", dir, "no terminal")


def test_a_cut_off_or_altered_backup_changes_nothing(saved, dir, tmp_path, monkeypatch):
    data, file = (saved / "backup").read_bytes(), tmp_path / "bad"
    key = backup_file._key(PASSPHRASE, data[18:34])
    monkeypatch.setattr(backup_file, "_key", lambda *_: key)  # which is slow by design
    middle = len(data) // 2
    for bad, message in [
        *((data[:kept], "is cut off") for kept in (20, 70, middle, -21, -1)),
        (data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :], "has been altered"),
        (data[:58] + b"\xff" + data[59:], "has been altered"),
        (data + b"\n", "has been altered"),
        (data.replace(b"backup 1", b"backup 2", 1), "upgrade sharness"),
        (b"", "is not a backup"),
    ]:
        file.write_bytes(bad)
        refused(file, dir, message)
        refused(file, tmp_path / "new", message)
    refused(tmp_path / "absent", dir, "No such file")


@pytest.mark.parametrize(("actor", "path"), [("agent:bob", b"../../../out"), ("agent:../../../out", b"x")])
def test_a_backup_writes_nowhere_but_its_actors_folders(tmp_path, actor, path):
    with (tmp_path / "odd").open("wb") as file, open(os.devnull, "rb") as nothing:
        writer = BackupWriter(file, PASSPHRASE, Contents("now", [actor]))
        writer.add(Entry(actor, path), nothing)
        writer.finish()
    refused(tmp_path / "odd", tmp_path / "new", "has been altered")


async def test_a_live_or_different_identity_is_not_replaced(saved, tmp_path):
    async with sharness.open_cluster(["bob"], other := tmp_path / "other"):
        refused(saved / "backup", other, "is running")
    refused(saved / "backup", other, "another key", as_="bob")
    refused(saved / "backup", other, "another network", as_="alice")


def test_a_backup_never_replaces_another_file_or_a_good_backup_with_a_bad_one(saved, dir, tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    earlier = shutil.copy(saved / "backup", tmp_path)
    store = dir / "agents/bob/store.db"
    store.write_bytes(store.read_bytes().replace(b"secret plan", b"secret plot"))
    for output, message in [
        (notes, "not an earlier backup"),
        (dir / "agents/bob/backup", "inside the folder"),
        (tmp_path / "absent/backup", "no folder"),
        (tmp_path / "backup", "run `sharness repair` first"),
    ]:
        with pytest.raises(ClusterError, match=message):
            backup(output=output, dir=dir)
    store.unlink()
    with pytest.raises(ClusterError, match="is missing"):
        backup(output=tmp_path / "backup", dir=dir)
    assert notes.read_text() == "mine" and sorted(os.listdir(tmp_path)) == ["backup", "notes", "state"]
    assert (tmp_path / earlier).read_bytes() == (saved / "backup").read_bytes()


def test_a_backup_never_replaces_one_of_other_actors_or_with_keys_that_it_lacks(saved, dir, tmp_path, caplog):
    earlier, bob = Path(shutil.copy(saved / "backup", tmp_path)), StateFolder(dir).agent("bob")
    with pytest.raises(ClusterError, match="is a backup of registry, router, agent:alice, which"):
        backup(output=earlier, dir=dir, as_="bob")
    with pytest.raises(ClusterError, match="this passphrase does not open"):
        back_up(StateFolder(dir), ["agent:bob"], earlier, "a slip of the finger")
    with SqliteDisk(bob.store) as disk:
        card = tables.SELF.decode(disk.get(tables.SELF.key()))
        new = replace(card, signing_key=Keys(add_later_key(bob)).signing_key)
        rotation = Succession.issue(Keys(bytes(32)), card, new, 1, bytes(64), b"")
        disk.run_now([Write(0, {tables.SUCCESSIONS.key("bob/1"): tables.SUCCESSIONS.encode(rotation)})])
    backup(output=shutil.copyfile(earlier, tmp_path / "whole"), dir=dir)
    bob.later_keys.write_text("{")
    with pytest.raises(ClusterError, match=r"later-keys\.json"):
        backup(output=earlier, dir=dir)
    bob.later_keys.unlink()
    with pytest.raises(ClusterError, match="lacks the latest key of agent:bob"):
        backup(output=earlier, dir=dir)
    assert earlier.read_bytes() == (saved / "backup").read_bytes()
    backup(output=tmp_path / "new", dir=dir)
    assert "cannot speak for that name" in caplog.text


def test_a_restore_says_which_of_the_owners_decisions_it_undoes(saved, dir, tmp_path, capsys):
    restore(saved / "backup", dir=dir, as_="bob")
    assert not re.search("rotate-token|The policy|had unsent", capsys.readouterr().out)
    bob, id = StateFolder(dir).agent("bob"), bytes(32)
    with SqliteDisk(bob.store) as disk:
        disk.run_now([Write(0, {tables.BUSY.key(b"", id): b"", tables.OUTBOX.key(b"1", id): b"a post"})])
    backup(output=tmp_path / "later", dir=dir)
    for token in bob.token("owner"), dir / "registry/admission.token":
        token.write_text("ab" * 32)
    bob.policy.write_text("[history]\nkeep_days = 90")
    restore(tmp_path / "later", dir=dir)
    said = capsys.readouterr().out
    assert re.findall(r"rotate-token (\w+)", said) == ["admission", "owner"]
    assert "policy of agent:bob" in said and "agent:bob had unsent posts in 1 conversation" in said


def test_a_hub_whose_cards_are_elsewhere_says_so_both_ways(dir, tmp_path, capsys):
    (dir / "registry/database.json").write_text('{"place": "the database cards"}')
    backup(output=tmp_path / "hub", dir=dir, hub=True)
    restore(tmp_path / "hub", dir=tmp_path / "new")
    assert capsys.readouterr().out.count("lacks the Registry's cards") == 2
    assert sorted(os.listdir(tmp_path / "new")) == ["registry", "router"]


def test_memory_does_not_grow_with_a_file(dir, tmp_path):
    os.truncate(dir / "agents/bob/files/empty", 32 * limits.MIB)
    tracemalloc.start()
    try:
        backup(output=tmp_path / "large", dir=dir)
        restore(tmp_path / "large", dir=tmp_path / "new")
        assert tracemalloc.get_traced_memory()[1] < 10 * limits.MIB
    finally:
        tracemalloc.stop()
    assert (tmp_path / "new/agents/bob/files/empty").stat().st_size == 32 * limits.MIB


def test_the_first_format_still_opens(tmp_path):
    restore(ROOT / "tests/release/samples/backup-1/bob.backup", dir=tmp_path)
    original = ROOT / "tests/release/samples/v1/state/agents/bob"
    assert (tmp_path / "agents/bob/private.key").read_bytes() == (original / "private.key").read_bytes()
    with History(tmp_path / "agents/bob/store.db", "bob") as history:
        assert history.conversations().items


@pytest.fixture
def quick(monkeypatch):
    """For tests that open only their own backups."""
    monkeypatch.setattr(backup_file, "_MEMORY", 8192)


def test_a_journal_that_is_written_during_a_backup_is_saved_whole(dir, tmp_path, monkeypatch, caplog, quick):
    add, bob = BackupWriter.add, dir / "agents/bob"
    (bob / "a2a.db").write_bytes(b"ruined" * 100)
    with open_journal(bob / "serve.db") as journal:
        (handled := Notes(journal, "handled", bool)).put("before", True)

        def add_as_serve_goes_on(*arguments):
            add(*arguments)
            if arguments[1].path == b"serve.db":
                journal.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                handled.put("meanwhile", True)

        monkeypatch.setattr(BackupWriter, "add", add_as_serve_goes_on)
        backup(output=tmp_path / "busy", dir=dir, as_="bob")
    restore(tmp_path / "busy", dir=tmp_path / "new")
    with open_journal(tmp_path / "new/agents/bob/serve.db") as journal:
        assert Notes(journal, "handled", bool).get("before")
    assert "a2a.db is damaged" in caplog.text and not (tmp_path / "new/agents/bob/a2a.db").exists()


def test_a_file_that_is_named_after_the_store_is_saved(dir, tmp_path, quick):
    (dir / "agents/bob/store.db.notes").write_text("mine")
    backup(output=tmp_path / "all", dir=dir, as_="bob")
    restore(tmp_path / "all", dir=tmp_path / "new")
    assert (tmp_path / "new/agents/bob/store.db.notes").read_text() == "mine"


def test_a_backup_does_not_read_itself_through_a_link(dir, tmp_path, monkeypatch, quick):
    monkeypatch.setattr(BackupWriter, "add", lambda *_: None)  # so that a failure cannot fill the disk
    (shared := tmp_path / "shared").mkdir()
    (dir / "agents/bob/a link").symlink_to(shared)
    with pytest.raises(ClusterError, match="leads to the place of"):
        backup(output=shared / "backup", dir=dir, as_="bob")
    assert os.listdir(shared) == []


def test_a_backup_never_replaces_one_of_a_namesake_or_of_a_later_key(dir, tmp_path, quick):
    stale, file = shutil.copytree(dir, tmp_path / "stale"), tmp_path / "bob.backup"
    backup(output=file, dir=dir)
    add_later_key(StateFolder(dir).agent("bob"))
    backup(output=file, dir=dir)
    earlier = file.read_bytes()
    with pytest.raises(ClusterError, match="has a key of agent:bob that"):
        backup(output=file, dir=stale)
    (stale / "registry/private.key").write_text("ab" * 32)
    with pytest.raises(ClusterError, match="has a key of registry that"):
        backup(output=file, dir=stale)
    assert file.read_bytes() == earlier
    file.write_bytes(earlier[:-9])
    backup(output=file, dir=dir)
    restore(file, dir=tmp_path / "new")


def test_two_keys_that_are_made_at_once_are_both_kept(dir, monkeypatch):
    bob, save, both_have_read = StateFolder(dir).agent("bob"), later_keys.save_later_keys, Barrier(2)

    def save_late(*arguments):
        with suppress(BrokenBarrierError):
            both_have_read.wait(0.2)
        save(*arguments)

    monkeypatch.setattr(later_keys, "save_later_keys", save_late)
    with ThreadPoolExecutor() as threads:
        made = set(threads.map(add_later_key, [bob, bob]))
    assert made == set(later_keys.all_secrets(bob)[1:])


def test_a_restore_says_what_else_it_takes_back(dir, tmp_path, capsys, quick):
    bob = StateFolder(dir).agent("bob")
    bob.policy.write_text("[history]\nkeep_days = 1")
    bob.token("a2a").write_text("leaked")
    backup(output=tmp_path / "old", dir=dir)
    restore(tmp_path / "old", dir=tmp_path / "new")
    assert not re.search("token|policy|keys|recovered", capsys.readouterr().out.replace(str(tmp_path), ""))
    bob.policy.unlink()
    bob.token("a2a").write_text("fresh")
    bob.later_keys.write_text("{")
    (bob.path / "serve.db").touch()
    restore(tmp_path / "old", dir=dir)
    said = capsys.readouterr().out
    assert "policy of agent:bob" in said and "a2a.token of agent:bob" in said
    assert "later keys of agent:bob" in said and "can run again" in said


def test_a_journal_in_use_or_a_newer_registry_stops_a_restore(dir, tmp_path, monkeypatch, quick):
    with monkeypatch.context() as newer:
        newer.setattr(sqlite, "MIGRATIONS", [*sqlite.MIGRATIONS, lambda _: None])
        SqliteDisk((later := shutil.copytree(dir, tmp_path / "later")) / "registry/store.db").close()
        backup(output=tmp_path / "newer", dir=later, hub=True)
    refused(tmp_path / "newer", dir, "upgrade sharness")
    backup(output=tmp_path / "bob", dir=dir, as_="bob")
    with open_journal(dir / "agents/bob/a2a.db"):
        refused(tmp_path / "bob", dir, r"still has .*a2a\.db open")


@pytest.mark.parametrize("swapped", [False, True])
def test_a_killed_restore_hides_no_key_from_the_next_and_no_post_from_forget(dir, tmp_path, quick, swapped):
    bob, rename = StateFolder(dir).agent("bob"), Path.rename
    backup(output=tmp_path / "bob", dir=dir, as_="bob")
    key, killed = add_later_key(bob), tmp_path / "killed"
    bob.repair_space.mkdir()
    shutil.copy(bob.store, bob.repair_space / "sound.db")

    def rename_and_copy(path, to):
        rename(path, to)
        if (to if swapped else path) == bob.path:
            shutil.copytree(dir, killed)
        return to

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "rename", rename_and_copy)
        restore(tmp_path / "bob", dir=dir)
    for state in [dir, shutil.copytree(killed, tmp_path / "started")] if swapped else []:
        erasing._delete_copies(StateFolder(state).agent("bob"))
        holders = [path for path, data in everything(state).items() if data and b"secret plan" in data]
        assert [path for path in holders if "bob" in path.parts] == [state / "agents/bob/store.db"]
    restore(tmp_path / "bob", dir=killed)
    assert key in later_keys.all_secrets(StateFolder(killed).agent("bob")) and not [*killed.glob(".*")]
    assert any("later" in bobs_posts(store) for store in killed.glob("agents/bob/set-aside/*/store.db"))
