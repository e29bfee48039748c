"""A whole state folder on a disk that really fills up, so that even cluster.json cannot be written."""

import os
import subprocess
from contextlib import suppress

import pytest

from real import ok, texts, up


@pytest.fixture
def small_disk(tmp_path):
    if (
        os.geteuid()
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]).returncode
    ):
        pytest.skip("mounting a tmpfs needs root")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def test_status_names_a_full_disk_and_nothing_is_lost(small_disk):
    with up(small_disk / "state", "alice", "bob", "--max-restarts", 1000) as cluster:
        ok(cluster.run("send", "--as", "alice", "agent:bob", "before"))
        assert "disk" not in cluster.json("status")["agents"]["alice"]["problems"]
        with open(filler := small_disk / "filler", "wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(4096))
        # An endpoint that restarts deletes its write-ahead log, which makes room for a short post.
        large = "x" * 120_000
        send = "send", "--as", "alice", "agent:bob", large, "--key", "once"
        assert cluster.run(*send, "--timeout", 0.5).returncode
        cluster.expect("database or disk is full")
        assert "is full: free some space" in cluster.json("status")["agents"]["alice"]["problems"]["disk"]
        filler.unlink()
        sent = cluster.json(*send)
        assert texts(cluster.agreed_history(("alice", "bob"), sent["post_id"])) == ["before", large]
