"""Fetches the files of a conversation's posts from its members, and serves theirs.

The member that lacks a file asks for it chunk by chunk, a few ahead, so a break loses only those few and
other traffic is never far back in a queue. One file is fetched at a time.
"""

from collections import Counter
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ...communication.content import Part
from ...communication.messages import Chunk, WantChunk
from ...core import limits
from ...core.io import Then
from ..shelf import Shelf, chunks_in
from ..store.rows import Blob, Use
from ..store.scope import Scope
from .patience import Patience
from .seat import Seat

_TIMER = "file"


class _Download(Struct):
    file: bytes
    sources: list[str]
    hasher: Any
    """None unless it has seen every chunk so far."""
    asked: int = 0
    checking: bool = False
    tainted: set[str] = field(default_factory=set)
    """Who supplied the chunks that it has."""


class FileExchange:
    """`on_settled` is called when a file has arrived, or has proved not to be had."""

    def __init__(self, scope: Scope, seat: Seat, shelf: Shelf, patience: Patience, on_settled: Then) -> None:
        self._scope, self._seat, self._shelf, self._patience = scope, seat, shelf, patience
        self._on_settled = on_settled
        uses = shelf.uses(scope.id)
        self._due = {file: None for file, use in uses.items() if use.height >= 0 and not self._holds(file)}
        self._serving: Counter[str] = Counter()
        self._offered: dict[bytes, set[str]] = {}  # at this height, and by whom
        self._hopeless: set[tuple[bytes, str]] = set()  # the offers that came to nothing
        self._download: _Download | None = None

    @property
    def busy(self) -> bool:
        return bool(self._due and self._seat.reachable)

    def room_needed(self, part: Part) -> int:
        return (
            0
            if bytes.fromhex(part["sha256"]) in self._uses
            else max(part["size"], limits.SMALLEST_FILE_BYTES)
        )

    def space_of(self, sender: str) -> int:
        return self._shelf.space[sender]

    def offered(self, part: Part, author: str) -> Literal["held", "coming", "hopeless"]:
        """A proposed post has this file."""
        file = bytes.fromhex(part["sha256"])
        if self._holds(file):
            return "held" if self._uses[file].size == part["size"] else "hopeless"
        if (file, author) in self._hopeless:
            self._hopeless.remove((file, author))
            return "hopeless"
        self._want(file, part["size"], author, -1)
        if file not in self._offered:
            self._due = {file: None} | self._due
            self._stop()
        self._offered.setdefault(file, set()).add(author)
        return "coming"

    def certified(self, part: Part, author: str, height: int) -> None:
        file = bytes.fromhex(part["sha256"])
        if self._holds(file):
            self._shelf.set_use(self._scope.id, file, replace(self._uses[file], height=height))
        else:
            self._want(file, part["size"], author, height)
            self._due[file] = None

    def next_height(self) -> None:
        """Call this after `certified`. What has come of a file that lost stays, for its next offer."""
        for file in self._offered:
            if file in self._due and (file not in self._uses or self._uses[file].height < 0):
                self._settle(file)
        self._offered.clear()
        self._hopeless.clear()

    def left_outbox(self, part: Part) -> None:
        if use := self._uses.get(file := bytes.fromhex(part["sha256"])):
            self._shelf.set_use(self._scope.id, file, replace(use, in_outbox=False, at=self._scope.io.now))

    def forget(self, below: int) -> int:
        old = [file for file, use in self._uses.items() if 0 <= use.height < below and not use.in_outbox]
        for file in old:
            self._settle(file)
            self._shelf.end_use(self._scope.id, file)
        return len(old)

    def try_again(self, file: bytes) -> None:
        if file in self._uses and not self._holds(file):
            self._due.setdefault(file)

    def reconnected(self) -> None:
        self._scope.cancel_timer(_TIMER)

    def serve(self, peer: str, want: WantChunk, *, unsure: bool) -> None:
        """It says that it has no such file only if that will stay so."""

        def found(data: bytes | None) -> None:
            self._serving[peer] -= 1
            self._seat.send(Chunk(want.file, want.index, data), [peer])

        if not self._holds(want.file) and (
            unsure or (want.file in self._due and want.file not in self._offered)
        ):
            return
        if self._serving[peer] >= 2 * limits.FILE_CHUNKS_AHEAD:
            return  # a few bytes must not make it read a whole file into memory
        self._serving[peer] += 1
        if self._holds(want.file):
            self._shelf.read(want.file, want.index, found)
        else:
            found(None)

    def receive(self, peer: str, chunk: Chunk) -> None:
        """A chunk that waited at the Router comes before its download has begun again, and counts too."""
        download, use = self._download, self._uses.get(chunk.file)
        if not (use and use.partial) or chunk.index != use.chunks or use.chunks == chunks_in(use.size):
            return
        if download and (download.file, download.sources[0]) != (chunk.file, peer):
            return
        if not download and use.height < 0 and peer != use.sender:
            return
        due = min(limits.FILE_CHUNK_BYTES, use.size - chunk.index * limits.FILE_CHUNK_BYTES)
        if chunk.data is None or len(chunk.data) != due:
            return self._give_up_on({peer}) if download else None
        self._shelf.put_chunk(use.partial, chunk.index, chunk.data)
        self._shelf.set_use(
            self._scope.id, chunk.file, replace(use, chunks=use.chunks + 1, at=self._scope.io.now)
        )
        self._patience.progressed()
        if download:
            download.tainted.add(peer)
            if download.hasher:
                download.hasher.update(chunk.data)
            self._ask(download)

    def advance(self) -> None:
        while self._download is None and self.busy:
            file = next(iter(self._due))
            if (use := self._uses.get(file)) is None or self._holds(file):
                self._settle(file)
                continue
            if use.partial is None:  # it was here once
                self._want(file, use.size, use.sender, use.height)
            if sources := self._sources(use):
                self._download = _Download(file, sources, None if use.chunks else sha256())
            else:
                self._settle(file)
        if (download := self._download) and not download.checking and not self._scope.has_timer(_TIMER):
            download.asked = 0
            self._ask(download)

    @property
    def _uses(self) -> dict[bytes, Use]:
        return self._shelf.uses(self._scope.id)

    def _holds(self, file: bytes) -> bool:
        return self._shelf.holds(self._scope.id, file)

    def _sources(self, use: Use) -> list[str]:
        """Its sender, and once it is certified everyone else."""
        others = [peer for peer in self._seat.reachable if peer != use.sender and use.height >= 0]
        return [use.sender] * (use.sender in self._seat.reachable) + others

    def _want(self, file: bytes, size: int, author: str, height: int) -> None:
        io, use = self._scope.io, self._uses.get(file)
        if use and use.partial and (use.size == size or use.height >= 0):
            if height > use.height or (use.height < 0 and use.sender != author):
                self._shelf.set_use(self._scope.id, file, use := replace(use, height=height, sender=author))
                if (download := self._download) and download.file == file:
                    download.sources += [peer for peer in self._sources(use) if peer not in download.sources]
            return
        if use and use.partial:
            self._shelf.discard(use.partial, use.chunks)
            self._stop()
        if use and height < use.height:  # an offer's word cannot change what is certified
            author, size, height = use.sender, use.size, use.height
        withheld = use.withheld if use else author != self._seat.me
        wanted = Use(author, size, io.now, height, io.random(16), withheld=withheld)
        wanted = replace(wanted, in_outbox=bool(use and use.in_outbox))
        self._shelf.begin_use(self._scope.id, file, wanted)

    def _ask(self, download: _Download) -> None:
        if (use := self._uses.get(download.file)) is None or use.partial is None:
            return self._settle(download.file)
        total = chunks_in(use.size)
        if use.chunks == total:
            download.checking = True
            self._scope.cancel_timer(_TIMER)
            return self._hash(download, use, total if download.hasher else 0, download.hasher or sha256())
        until = min(total, use.chunks + limits.FILE_CHUNKS_AHEAD)
        for index in range(max(download.asked, use.chunks), until):
            self._seat.send(WantChunk(download.file, index), download.sources[:1])
        download.asked = until
        travel = min(use.size, limits.FILE_CHUNK_BYTES) / limits.SLOWEST_LINK_BYTES_PER_SECOND
        self._scope.set_timer(_TIMER, self._patience.delay(limits.FETCH_TIMEOUT + travel), self._timed_out)

    def _timed_out(self) -> None:
        """Another member has a turn, or else another file."""
        if download := self._download:
            download.sources.append(download.sources.pop(0))
            if len(self._due) > 1 and download.sources[0] == min(download.sources):
                self._due[download.file] = self._due.pop(download.file)
                self._stop()

    def _hash(self, download: _Download, use: Use, index: int, hasher: Any) -> None:
        def found(data: bytes | None) -> None:
            hasher.update(data or b"")
            self._hash(download, use, index + 1, hasher)

        if download is not self._download or self._uses.get(download.file, use).partial != use.partial:
            return self._stop() if download is self._download else None
        assert use.partial is not None
        if index < use.chunks:
            return self._shelf.read_chunk(use.partial, index, self._scope.waking(found))
        now = self._uses.get(download.file, use)
        if hasher.digest() == download.file:
            self._shelf.set_use(self._scope.id, download.file, replace(now, partial=None, chunks=0))
            self._shelf.complete(download.file, Blob(use.partial, use.size))
            self._scope.io.note("file_received")
            return self._settle(download.file)
        self._shelf.discard(use.partial, use.chunks)
        self._shelf.set_use(self._scope.id, download.file, replace(now, chunks=0))
        # Chunks from an earlier run, or from several members, blame nobody. The next try has one source.
        alone = download.tainted if download.hasher and len(download.tainted) == 1 else set()
        download.hasher, download.tainted, download.checking = sha256(), set(), False
        self._give_up_on(alone)

    def _give_up_on(self, peers: set[str]) -> None:
        assert self._download is not None
        file, self._download.sources = (
            self._download.file,
            [p for p in self._download.sources if p not in peers],
        )
        self._scope.cancel_timer(_TIMER)
        if not self._download.sources:
            self._scope.io.note("file_unavailable")
            self._hopeless |= {(file, author) for author in self._offered.pop(file, ())}
            if self._seat.reachable == self._seat.in_good_standing:
                self._shelf.end_use(self._scope.id, file)
            self._settle(file)

    def _settle(self, file: bytes) -> None:
        self._due.pop(file, None)
        if self._download and self._download.file == file:
            self._stop()
        self._on_settled()

    def _stop(self) -> None:
        self._download = None
        self._scope.cancel_timer(_TIMER)
