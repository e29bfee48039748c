"""What must reach the disk before a key is used."""

import errno
import fcntl
import os

import pytest

from sharness.errors import ClusterError
from sharness.state import files


def inodes(*paths):
    return [path.stat().st_ino for path in paths]


def test_a_new_key_is_synced_with_every_folder_that_was_made_for_it(tmp_path, monkeypatch):
    synced = []
    monkeypatch.delattr(fcntl, "F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    files.create_secret(key := tmp_path / "state/alice/private.key")
    assert synced == inodes(tmp_path, tmp_path / "state", key, key.parent)


@pytest.mark.parametrize("failure", [None, errno.ENOTSUP, errno.EIO])
def test_macos_is_asked_to_empty_the_drives_cache(tmp_path, monkeypatch, failure):
    fully, plainly = [], []

    def control(descriptor, command):
        fully.append((os.fstat(descriptor).st_ino, command))
        if failure:
            raise OSError(failure, os.strerror(failure))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", plainly.append)
    if failure == errno.EIO:
        with pytest.raises(ClusterError, match="Input/output"):
            files.create_secret(tmp_path / "key")
    else:
        files.create_secret(tmp_path / "key")
        assert fully == [(inode, 51) for inode in inodes(tmp_path / "key", tmp_path)]
    assert len(plainly) == (2 if failure == errno.ENOTSUP else 0)
