"""A store's files: its log, what deleting leaves behind, and what a repair saves."""

import random
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import trio
import trio.testing

from real import PATIENCE
from sharness.history.erasing import Eraser
from sharness.keeping import repairing
from sharness.keeping.sound_rows import copy_sound_rows
from sharness.runtime.ports import DiskError
from sharness.runtime.sqlite import DamagedStore, SqliteDisk, StoreReader, check_store, create_store
from sharness.state.folders import ActorFolder
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.core.node import Write
from sharness_protocol.endpoint.api import Forget, Forgot
from sharness_protocol.endpoint.store import tables
from sharness_protocol.firewall.policy import Policy

PAGE = 4096
ROWS = {b"row/%04d" % n: b"<%04d>" % n * (1500 if n % 100 == 50 else 15) for n in range(600)}


def rows_of(path):
    with StoreReader(path) as reader:
        return reader.scan(b"", b"\xff")


@pytest.fixture
def folder(tmp_path):
    create_store((folder := ActorFolder(tmp_path)).store, ROWS.items())
    return folder


def rescued(folder, data):
    folder.store.write_bytes(data)
    damaged = copy_sound_rows(folder.store, folder.path / "sound.db")
    rows = rows_of(folder.path / "sound.db")
    assert rows.items() <= ROWS.items()
    assert damaged is None or damaged == ROWS.keys() - rows.keys()
    return rows, damaged


def test_a_new_store_ignores_the_log_of_a_deleted_one(tmp_path):
    (left := tmp_path / "left").mkdir()
    with SqliteDisk(tmp_path / "store.db") as disk:
        disk.run_now([Write(0, ROWS)])
        for end in "-wal", "-shm":
            shutil.copy(tmp_path / f"store.db{end}", left)
    with SqliteDisk(left / "store.db") as disk:
        disk.check()
        assert disk.scan(b"", b"\xff") == {}


async def test_the_log_shrinks_once_a_long_reader_ends(folder, nursery, autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "STORE_LOG_BYTES", 100_000)
    log = folder.path / "store.db-wal"
    with SqliteDisk(folder.store) as disk, closing(sqlite3.connect(folder.store)) as reader:
        nursery.start_soon(disk.tend)
        unfinished = reader.execute("SELECT * FROM kv")
        await disk.run([Write(0, {b"large": bytes(500_000)})])
        await trio.sleep(3 * limits.FOLDER_POLL)
        assert log.stat().st_size > 500_000
        unfinished.close()
        await trio.sleep(2 * limits.FOLDER_POLL)
        assert log.stat().st_size == 0 and disk.get(b"large")


async def test_scrubbing_leaves_no_byte_of_a_deleted_row(tmp_path):
    draw = random.Random(1)
    rows = {b"%05d" % n: b"<%05d>" % n * draw.choice([5, 20, 60, 900]) for n in range(3000)}
    gone = {key: draw.choice([None, b"short"]) for key in draw.sample(sorted(rows), 2000)}
    with SqliteDisk(tmp_path / "store.db") as disk:
        await disk.run([Write(0, rows)])
        await disk.run([Write(0, gone)])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(disk.scrub)
            await trio.lowlevel.checkpoint()
            await disk.run([Write(0, {b"meanwhile": b"kept"})])
        found = {key for path in tmp_path.iterdir() for key in re.findall(rb"<(\d{5})>", path.read_bytes())}
        assert found == rows.keys() - gone.keys() and disk.get(b"meanwhile") == b"kept"


@pytest.mark.parametrize("part", [b"<0123>", b"<0250>", b"row/0123<"])
def test_an_altered_value_or_key_costs_its_row_which_is_named(folder, part):
    _, damaged = rescued(folder, folder.store.read_bytes().replace(part, part.replace(b"0", b"1", 1), 1))
    assert damaged == {b"row/" + re.search(rb"\d+", part)[0]}


def test_ruined_pages_cost_only_the_rows_on_them(folder):
    data = folder.store.read_bytes()
    count = len(data) // PAGE
    for pages in [[n] for n in range(3, count)] + [[n, n + 2, n + 3] for n in range(3, count - 3, 3)]:
        ruined = bytearray(data)
        for page in pages:
            ruined[page * PAGE : (page + 1) * PAGE] = bytes(PAGE)
        rows, _ = rescued(folder, ruined)
        whole = {key for key, value in ROWS.items() if key + value in ruined}
        assert whole <= rows.keys(), pages


def test_a_file_that_was_cut_short_keeps_the_rows_before_the_cut(folder):
    data = folder.store.read_bytes()[: 20 * PAGE]
    rows, _ = rescued(folder, data)
    assert {key for key, value in ROWS.items() if key + value in data} <= rows.keys() != set()


def test_any_flipped_bit_is_harmless_or_reported_and_never_rescued(folder):
    data, draw = folder.store.read_bytes(), random.Random(2)
    headers = [page + draw.randrange(16) for page in range(0, len(data), PAGE)]
    for place in [*range(16, 60, 3), *range(PAGE - 150, PAGE, 7), *headers]:
        flipped = bytearray(data)
        flipped[place] ^= 1 << draw.randrange(8)
        folder.store.write_bytes(flipped)
        try:
            check_store(folder.store)
            assert rows_of(folder.store) == ROWS
        except DamagedStore:
            rescued(folder, flipped)


@pytest.mark.parametrize("data", [b"", b"not a database" * 500, None])
def test_a_store_with_nothing_to_save_becomes_an_empty_one_that_says_so(folder, data):
    folder.settings.touch()
    folder.store.unlink() if data is None else folder.store.write_bytes(data)
    assert repairing.mend(folder)
    assert tables.LOST.get(rows_of(folder.store)) == "repaired"
    assert not repairing.mend(folder, thorough=True)


def test_a_repair_that_is_interrupted_at_any_rename_is_finished_by_the_next(folder, monkeypatch):
    monkeypatch.setattr(repairing, "salvage", lambda sound, _: sound.scan(b"", b"\xff").items())
    damaged, rename = folder.store.read_bytes().replace(b"<0123>", b"<9123>", 1), Path.rename
    for allowed in range(5):
        folder.store.write_bytes(damaged)
        turns = iter(range(allowed))

        def failing(path, to, turns=turns):
            if next(turns, None) is None:
                raise OSError("power cut")
            return rename(path, to)

        with monkeypatch.context() as patch, pytest.raises(DiskError, match="power cut"):
            patch.setattr(Path, "rename", failing)
            repairing.mend(folder)
        assert repairing.mend(folder)
        assert ROWS.keys() - rows_of(folder.store).keys() == {b"row/0123"}
    assert len(list(folder.set_aside.iterdir())) == limits.SET_ASIDE_COPIES


async def test_an_erasure_that_fails_is_reported_and_tried_again(folder, nursery, monkeypatch):
    monkeypatch.setattr(limits, "RETENTION_POLL", 0.01)
    problems, disk_is_full = [], True

    async def scrub():
        if disk_is_full:
            raise DiskError("the disk is full")

    actor = SimpleNamespace(call=AsyncMock(return_value=Forgot(1, 0, 0, [])), recorder=None)
    eraser = Eraser(actor, AsyncMock(), folder, scrub, problems.append, nursery)
    nursery.start_soon(eraser.retain, SimpleNamespace(policy=Policy()))
    await trio.testing.wait_all_tasks_blocked()
    with pytest.raises(Failure, match="may still be on the disk"):  # which nobody hears after Ctrl-C
        await eraser.forget(Forget("agent:bob", None))
    with trio.fail_after(PATIENCE):
        while "the disk is full" not in problems[-1]:
            await trio.sleep(0.01)
        disk_is_full = False
        while problems[-1]:
            await trio.sleep(0.01)
    assert not folder.erasing.exists()
