"""The format of a backup, which is written and read in one pass and in bounded memory.

    "sharness backup 1\\n", a salt, libsodium's secretstream header, and then chunks

Argon2id makes the key from the passphrase and the salt. A chunk is its length in four bytes, and one
secretstream message, so none can be altered, moved or left out. The first holds the `Contents`. Each file
then has one with its `Entry`, and its bytes in chunks up to one tagged PUSH. The last is tagged FINAL.
"""

import os
import re
import unicodedata
from collections.abc import Iterator
from typing import BinaryIO, TypeVar

import msgspec
from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id

from sharness_protocol.core import limits

from ..errors import ClusterError

MAGIC = b"sharness backup "
_VERSION = 1
_PASSES, _MEMORY = 3, 64 * limits.MIB  # part of the format, so that no file can ask for more
_MORE = sodium.crypto_secretstream_xchacha20poly1305_TAG_MESSAGE
_END_OF_FILE = sodium.crypto_secretstream_xchacha20poly1305_TAG_PUSH
_END = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL
_OVERHEAD = sodium.crypto_secretstream_xchacha20poly1305_ABYTES

T = TypeVar("T")


class Contents(msgspec.Struct, frozen=True):
    made_at: str
    actors: list[str]
    """`registry`, `router` or `agent:NAME`."""


class Entry(msgspec.Struct, frozen=True):
    actor: str
    path: bytes
    """Within the actor's folder."""
    executable: bool = False


def _key(passphrase: str, salt: bytes) -> bytes:
    # Keyboards spell one accented letter in different ways, and a file adds a line ending.
    typed = unicodedata.normalize("NFC", passphrase.strip()).encode(errors="surrogateescape")
    return argon2id.kdf(32, typed, salt, opslimit=_PASSES, memlimit=_MEMORY)


class BackupWriter:
    def __init__(self, file: BinaryIO, passphrase: str, contents: Contents) -> None:
        self._file, self._state = file, sodium.crypto_secretstream_xchacha20poly1305_state()
        salt = os.urandom(argon2id.SALTBYTES)
        header = sodium.crypto_secretstream_xchacha20poly1305_init_push(self._state, _key(passphrase, salt))
        file.write(MAGIC + b"%d\n" % _VERSION + salt + header)
        self._put(msgspec.msgpack.encode(contents))

    def add(self, entry: Entry, source: BinaryIO) -> None:
        self._put(msgspec.msgpack.encode(entry))
        while data := source.read(limits.BACKUP_CHUNK_BYTES):
            self._put(data)
        self._put(b"", _END_OF_FILE)

    def finish(self) -> None:
        self._put(b"", _END)

    def _put(self, data: bytes, tag: int = _MORE) -> None:
        sealed = sodium.crypto_secretstream_xchacha20poly1305_push(self._state, data, tag=tag)
        self._file.write(len(sealed).to_bytes(4) + sealed)


class BackupReader:
    """Raises `ClusterError`. The backup is known to be whole only once `entries` has ended."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._state = sodium.crypto_secretstream_xchacha20poly1305_state()
        line = file.readline(32)
        if not (found := re.fullmatch(re.escape(MAGIC) + rb"([1-9][0-9]*)\n", line)):
            raise ClusterError(f"{name} is not a backup: give a file that `sharness backup` wrote")
        if (version := int(found[1])) > _VERSION:
            raise ClusterError(
                f"{name} is from a newer sharness (format {version}; this one knows {_VERSION}): "
                "upgrade sharness"
            )

    def unlock(self, passphrase: str) -> Contents:
        salt = self._read(argon2id.SALTBYTES)
        header = self._read(sodium.crypto_secretstream_xchacha20poly1305_HEADERBYTES)
        sodium.crypto_secretstream_xchacha20poly1305_init_pull(self._state, header, _key(passphrase, salt))
        wrong = (
            f"the passphrase does not open {self._name}: type it again. If it is right, the file is altered"
        )
        return self._decode(self._next(ClusterError(wrong))[0], Contents)

    def entries(self) -> Iterator[tuple[Entry, Iterator[bytes]]]:
        """Each file with its bytes, which are skipped unless they are taken before the next."""
        while (chunk := self._next())[1] != _END:
            yield self._decode(chunk[0], Entry), (data := self._data())
            for _ in data:
                pass
        if self._file.read(1):
            raise self.altered()

    def altered(self) -> ClusterError:
        return ClusterError(f"{self._name} has been altered, so nothing was restored: use another copy")

    def _data(self) -> Iterator[bytes]:
        while (chunk := self._next())[1] != _END_OF_FILE:
            yield chunk[0]

    def _next(self, otherwise: ClusterError | None = None) -> tuple[bytes, int]:
        if not _OVERHEAD <= (size := int.from_bytes(self._read(4))) <= limits.BACKUP_CHUNK_BYTES + _OVERHEAD:
            raise self.altered()
        try:
            return sodium.crypto_secretstream_xchacha20poly1305_pull(self._state, self._read(size))
        except CryptoError:
            raise otherwise or self.altered() from None

    def _read(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise ClusterError(f"{self._name} is cut off, so nothing was restored: copy the whole of it")
        return data

    def _decode(self, data: bytes, kind: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(data, type=kind)
        except msgspec.DecodeError:
            raise self.altered() from None
