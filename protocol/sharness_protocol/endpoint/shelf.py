"""The files that this endpoint holds, in chunks, and which conversation may be given which.

Knowing a file's hash gives a peer nothing: a conversation gets a file only if its bytes were sent there.
"""

from collections import Counter
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..core import limits
from ..core.encoding import ordinal
from ..core.failures import Failure
from ..core.io import Io
from ..core.node import Rows
from .api import PutFile, Uploaded
from .store import tables as t
from .store.rows import Blob, Use


def chunks_in(size: int) -> int:
    return max(1, -(-size // limits.FILE_CHUNK_BYTES))


class _Upload(Struct):
    hasher: Any
    at: float
    size: int = 0


class Shelf:
    def __init__(self, io: Io) -> None:
        self._io = io
        self._blobs: dict[bytes, Blob] = {}
        self._uses: dict[bytes, dict[bytes, Use]] = {}  # by conversation, then by hash
        self._users: Counter[bytes] = Counter()  # by hash
        self._uploads: dict[bytes, _Upload] = {}
        self._tidied_at = float("-inf")
        self.space: Counter[str] = Counter()
        """What each sender's files take. The empty name has the uploads that no post uses yet."""

    def boot(self, rows: Rows) -> None:
        self._blobs = t.FILES.all(rows)
        for name, use in t.USES.all(rows).items():
            self._index(name[:32], name[32:], use)
        for id, size in t.UPLOADS.all(rows).items():
            self._abandon(id, size)
        self._tidy()

    def size_of(self, file: bytes) -> int | None:
        return blob.size if (blob := self._blobs.get(file)) else None

    def uses(self, conversation: bytes) -> dict[bytes, Use]:
        return self._uses.get(conversation, {})

    def holds(self, conversation: bytes, file: bytes) -> bool:
        use = self.uses(conversation).get(file)
        return use is not None and use.partial is None and file in self._blobs

    def awaiting(self, file: bytes) -> list[bytes]:
        """The conversations where it is certified, and has yet to arrive."""
        return [id for id, uses in self._uses.items() if file in uses and uses[file].height >= 0]

    def is_open(self, file: bytes) -> bool:
        """Whether the agent may read it or send it on. Knowing its hash is not enough."""
        return any(file in uses and not uses[file].withheld for uses in self._uses.values())

    def let_in(self, file: bytes) -> None:
        for conversation, uses in self._uses.items():
            if file in uses and uses[file].withheld:
                self.set_use(conversation, file, replace(uses[file], withheld=False))

    def set_use(self, conversation: bytes, file: bytes, use: Use) -> None:
        self._index(conversation, file, use)
        t.USES.put(self._io, use, conversation + file)

    def begin_use(self, conversation: bytes, file: bytes, use: Use) -> None:
        self.set_use(conversation, file, use)
        self._tidy()

    def end_use(self, conversation: bytes, file: bytes) -> None:
        if (use := self.uses(conversation).get(file)) is None:
            return
        if use.partial:
            self.discard(use.partial, use.chunks)
        self._index(conversation, file, None)
        self._io.delete(t.USES.key(conversation + file))
        if not self._users[file]:
            self._drop_blob(file)

    def put_chunk(self, blob: bytes, index: int, data: bytes) -> None:
        t.CHUNKS.put(self._io, data, blob + ordinal(index))

    def read_chunk(self, blob: bytes, index: int, then: Callable[[bytes | None], object]) -> None:
        name = blob + ordinal(index)
        self._io.read([t.CHUNKS.key(name)], lambda rows: then(t.CHUNKS.get(rows, name)))

    def read(self, file: bytes, index: int, then: Callable[[bytes | None], object]) -> None:
        """A file that turns out to lack a chunk, after a repair, is dropped and so fetched again."""

        def found(data: bytes | None) -> None:
            if data is None and self._blobs.get(file) is blob:
                self._drop_blob(file)
            then(data)

        if (blob := self._blobs.get(file)) and index < chunks_in(blob.size):
            self.read_chunk(blob.id, index, found)
        else:
            then(None)

    def complete(self, file: bytes, blob: Blob) -> None:
        """Its chunks are stored, and have this hash."""
        if file in self._blobs:
            self.discard(blob.id, chunks_in(blob.size))
        else:
            self._blobs[file] = blob
            t.FILES.put(self._io, blob, file)
        self._io.changed("files")

    def discard(self, blob: bytes, chunks: int) -> None:
        for index in range(chunks):
            self._io.delete(t.CHUNKS.key(blob + ordinal(index)))

    def upload(self, piece: PutFile) -> Uploaded:
        """Raises `Failure`."""
        id = self._begin_upload() if piece.upload is None else piece.upload
        if (upload := self._uploads.get(id)) is None:
            raise Failure(
                "invalid_request", "that upload has ended, or the endpoint restarted: send it again"
            )
        size, whole = upload.size + len(piece.data), len(piece.data) == limits.FILE_CHUNK_BYTES
        try:
            if not whole and (not piece.last or len(piece.data) > limits.FILE_CHUNK_BYTES):
                raise Failure(
                    "invalid_request", f"each piece but the last has {limits.FILE_CHUNK_BYTES} bytes"
                )
            if size > limits.FILE_BYTES:
                raise Failure("too_large", f"a file has at most {limits.FILE_BYTES // limits.MIB} MiB")
            if self.space[""] + size > limits.UNSENT_FILE_BYTES:
                raise Failure("overloaded", "too many uploaded files have not been sent")
        except Failure:
            self._abandon(id, upload.size)
            raise
        if piece.data or not size:
            self.put_chunk(id, upload.size // limits.FILE_CHUNK_BYTES, piece.data)
        upload.hasher.update(piece.data)
        upload.size, upload.at = size, self._io.now
        if not piece.last:
            t.UPLOADS.put(self._io, size, id)
            return Uploaded(id, size, None)
        del self._uploads[id]
        self._io.delete(t.UPLOADS.key(id))
        self.complete(file := upload.hasher.digest(), Blob(id, size))
        self.begin_use(t.NO_CONVERSATION, file, Use("", size, self._io.now))
        return Uploaded(id, size, file.hex())

    def attach(self, conversation: bytes, file: bytes, me: str) -> None:
        """An own post with this file has gone into that conversation's outbox."""
        earlier = self.uses(conversation).get(file)
        if earlier and earlier.partial:
            self.discard(earlier.partial, earlier.chunks)
        size = self._blobs[file].size  # a peer's offer may have claimed another
        use = replace(earlier, size=size) if earlier else Use(me, size, self._io.now)
        self.set_use(conversation, file, replace(use, partial=None, chunks=0, in_outbox=True, withheld=False))
        self.end_use(t.NO_CONVERSATION, file)

    def _begin_upload(self) -> bytes:
        for id, upload in list(self._uploads.items()):
            if self._io.now > upload.at + limits.UPLOAD_IDLE:
                self._abandon(id, upload.size)
        if len(self._uploads) >= limits.UPLOADS:
            raise Failure("overloaded", f"{limits.UPLOADS} uploads are under way: try again shortly")
        self._uploads[id := self._io.random(16)] = _Upload(sha256(), self._io.now)
        return id

    def _abandon(self, id: bytes, size: int) -> None:
        self._uploads.pop(id, None)
        self._io.delete(t.UPLOADS.key(id))
        self.discard(id, chunks_in(size))

    def _drop_blob(self, file: bytes) -> None:
        if blob := self._blobs.pop(file, None):
            self._io.delete(t.FILES.key(file))
            self.discard(blob.id, chunks_in(blob.size))

    def _index(self, conversation: bytes, file: bytes, use: Use | None) -> None:
        uses = self._uses.setdefault(conversation, {})
        for sign, one in (-1, uses.get(file)), (1, use):
            if one:
                self._users[file] += sign
                self.space[one.sender] += sign * max(one.size, limits.SMALLEST_FILE_BYTES)
        if use:
            uses[file] = use
        else:
            del uses[file]
        if not self._users[file]:
            del self._users[file]

    def _tidy(self) -> None:
        """Drop what never became part of a history."""
        if (now := self._io.now) > self._tidied_at + limits.RETRY_DELAY_MAX:
            self._tidied_at = now
            for conversation, uses in list(self._uses.items()):
                for file, use in list(uses.items()):
                    if use.height < 0 and not use.in_outbox and now > use.at + limits.UNSENT_FILE_SECONDS:
                        self.end_use(conversation, file)
