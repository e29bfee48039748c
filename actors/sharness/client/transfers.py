"""Uploading and downloading, for any endpoint, real or simulated. Only a piece is in memory at a time."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

import anyio

from sharness_protocol.communication.content import Part, file_part
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..errors import EndpointError
from .interface import Place, Source

if TYPE_CHECKING:
    from mimetypes import MimeTypes

T = TypeVar("T")
Take = Callable[[bytes], object]

PASSING = ("pending", "unavailable", "interrupted", "overloaded")


@cache
def _types() -> "MimeTypes":
    from mimetypes import MimeTypes

    table = MimeTypes()  # Python's own, and not this machine's
    office = "application/vnd.openxmlformats-officedocument"
    table.add_type(f"{office}.wordprocessingml.document", ".docx")
    table.add_type(f"{office}.spreadsheetml.sheet", ".xlsx")
    table.add_type(f"{office}.presentationml.presentation", ".pptx")
    table.add_type("text/markdown", ".md")
    table.add_type("image/webp", ".webp")
    table.add_type("application/gzip", ".gz")
    table.add_type("video/x-matroska", ".mkv")
    table.add_type("video/x-m4v", ".m4v")
    table.add_type("video/x-ms-wmv", ".wmv")
    table.add_type("audio/mp4", ".m4a")
    table.add_type("audio/flac", ".flac")
    table.add_type("audio/ogg", ".ogg")
    return table


def describe(name: str, media_type: str | None) -> Part:
    """A file's part, but for its size and hash. Raises `Failure`."""
    guess = _types().types_map[True].get(os.path.splitext(name)[1].lower(), "application/octet-stream")
    return file_part(name, media_type or guess, 0, "0" * 64)


def too_large() -> Failure:
    return Failure("too_large", f"a file has at most {limits.FILE_BYTES // limits.MIB} MiB: split it up")


def check_names_a_file(path: str | os.PathLike[str]) -> None:
    """`Path` drops a last slash, so `quotes/` would become a file called `quotes`."""
    if (typed := os.fspath(path)).endswith("/"):
        raise Failure("invalid_path", f"{typed[:200]!a} is a folder: add a name of your own choice")


class Transfers(ABC):
    """The file methods of a HarnessEndpoint, over two that move the bytes once."""

    @abstractmethod
    async def _put(self, pieces: Iterator[bytes], part: Part) -> Part:
        """Return `part` with the size and the hash that the endpoint found."""

    @abstractmethod
    async def _get(self, sha256: str, take: Take) -> None:
        """Pass the file's bytes to `take`, from its start."""

    async def upload(
        self, source: Source, *, name: str | None = None, media_type: str | None = None, timeout: float = 30
    ) -> Part:
        with _explained("read", source), ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                name = Path(source).name if name is None else name
                opened: IO[bytes] = stack.enter_context(Path(source).expanduser().open("rb"))
            else:
                opened = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
            if name is None:
                raise Failure("invalid_request", "only a path names its file: add name=")
            if isinstance(opened, io.TextIOBase):
                raise Failure("invalid_request", "that file is open as text: open it with 'rb'")
            part, start = describe(name, media_type), opened.tell() if opened.seekable() else None
            if start is not None and opened.seek(0, os.SEEK_END) - start > limits.FILE_BYTES:
                raise too_large()

            async def attempt() -> Part:
                if start is not None:
                    opened.seek(start)
                return await self._put(_pieces(opened), part)

            return await _insist(attempt, 0 if start is None else timeout)

    async def download(self, file: Part | str, *, timeout: float = 30) -> bytes:
        await self.save(file, buffer := io.BytesIO(), timeout=timeout)
        return buffer.getvalue()

    async def save(self, file: Part | str, to: Place, *, timeout: float = 30) -> None:
        hasher, taken = hashlib.sha256(), 0

        async def attempt() -> None:
            seen = 0

            def take(data: bytes) -> None:
                nonlocal seen, taken
                new = data[taken - seen :]  # an earlier try wrote what comes before
                seen, taken = seen + len(data), taken + len(new)
                hasher.update(new)
                opened.write(new)

            await self._get(sha256, take)

        with _explained("write", to):
            given = file if isinstance(file, str) else file.get("sha256", "")
            sha256 = given.strip().lower().removeprefix("sha256:")
            if len(sha256) != 64 or sha256.strip("0123456789abcdef"):
                raise Failure("invalid_request", "a file's sha256 is 64 hexadecimal digits: copy all of it")
            with _written_whole(to) as opened:
                await _insist(attempt, timeout)
                if hasher.hexdigest() != sha256:
                    raise Failure(
                        "storage", f"the endpoint's copy of {sha256} is damaged: run `sharness repair`"
                    )


def _pieces(opened: IO[bytes]) -> Iterator[bytes]:
    size = 0
    while piece := opened.read(limits.FILE_CHUNK_BYTES):
        if (size := size + len(piece)) > limits.FILE_BYTES:
            raise too_large()
        yield piece


async def _insist(attempt: Callable[[], Awaitable[T]], timeout: float) -> T:
    deadline, delay = anyio.current_time() + timeout, limits.RECONNECT_DELAY
    while True:
        try:
            return await attempt()
        except EndpointError as error:
            if error.reason not in PASSING or anyio.current_time() >= deadline:
                raise
        await anyio.sleep(delay)
        delay = min(2 * delay, limits.CLIENT_RECONNECT_DELAY_MAX)


@contextmanager
def _explained(verb: str, place: object) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise EndpointError(failure.reason, failure.message) from None
    except OSError as error:
        if not isinstance(place, str | os.PathLike):
            raise
        raise EndpointError(
            "invalid_path", f"cannot {verb} {os.fspath(place)[:300]} ({error.strerror}): check the path"
        ) from None


@contextmanager
def _written_whole(to: Place) -> Iterator[IO[bytes]]:
    """A failure leaves what was at a path before."""
    if not isinstance(to, str | os.PathLike):
        yield to
        return
    check_names_a_file(to)
    path = Path(to).expanduser()
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        with path.open("wb") as opened:
            yield opened
        return
    import tempfile

    path = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".sharness-")
    try:
        with open(descriptor, "wb") as opened:
            yield opened
            if path.exists():  # whoever could read the old one still can, but a peer's bytes are no program
                os.fchmod(descriptor, path.stat().st_mode & 0o666)
            opened.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
