"""Reads recordings, and runs the production Node on one's Events. It touches no store and no network."""

from collections.abc import Iterator, Sequence
from io import BufferedReader
from itertools import zip_longest
from pathlib import Path

import msgpack
import msgspec
from msgspec import Struct

from sharness.runtime import recording_format as f
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure

from ..bug_finding.artifact import ArtifactError
from ..engine.trace import plain

_DAMAGE = msgpack.UnpackException, LookupError, TypeError, ValueError, RecursionError
_SHOWN = 300


class Replayed(Struct, frozen=True):
    now: float
    event: n.Event
    effects: Sequence[n.Effect]
    raised: Exception | None


def lives_in(path: Path) -> list["Life"]:
    """`path` is a recording, a folder of them, or a state folder. Raises `ArtifactError`."""
    folder = path / "recordings" if (path / "recordings").is_dir() else path
    files = sorted(folder.glob(f"*{f.SUFFIX}")) if folder.is_dir() else [path]
    # An actor that was killed as it started may have left an empty one.
    if not (lives := [Life(file) for file in files if not folder.is_dir() or file.stat().st_size]):
        raise ArtifactError(f"{path} holds no recording: start the actors with --record")
    return lives


def _values(file: BufferedReader) -> Iterator[bytes]:
    """Each whole msgpack value. A kill may have left a part of one at the end."""
    unpacker, start = msgpack.Unpacker(max_buffer_size=limits.RECORDED_STEP_BYTES), 0
    unread = bytearray()
    while data := file.read(limits.MIB):
        unpacker.feed(data)
        unread += data
        while True:
            try:
                unpacker.skip()
            except msgpack.OutOfData:
                break
            size, start = unpacker.tell() - start, unpacker.tell()
            yield bytes(unread[:size])
            del unread[:size]


class Life:
    """One life of one actor. After `replay`, `divergence` says where the Node went its own way, if it did."""

    def __init__(self, path: Path) -> None:
        self.path, self.steps = path, 0
        self.divergence: str | None = None
        self.damage = ""
        """Why a step could not be read, if one could not. Those before it are good."""
        self.unread = 0
        """How many bytes follow the last whole step."""
        self.crash: Exception | None = None
        """What the Node raised in its last step, both then and now."""
        try:
            with path.open("rb") as file:
                first = next(_values(file), b"")
            said = msgspec.msgpack.decode(first)
            if said["format"] != f.FORMAT:
                raise ValueError
            if said["version"] != f.VERSION:
                raise ArtifactError(
                    f"{path} has version {said['version']!a:.20}: upgrade sharness to read it"
                )
            self.heading = msgspec.msgpack.decode(first, type=f.Heading)
            self.heading.recipe.make()
        except OSError as error:
            raise ArtifactError(f"cannot read {path}: {error.strerror}") from None
        except ArtifactError:
            raise
        except (*_DAMAGE, Failure):
            raise ArtifactError(f"{path} is not a recording, or its start is damaged") from None

    @property
    def shortfall(self) -> str:
        """After `replay`: what the file holds and was not replayed, in words."""
        cut = f"{self.unread:,} bytes after the last whole step were not read: it is cut off or damaged there"
        return self.damage or (cut if self.unread else "")

    def replay(self) -> Iterator[Replayed]:
        node, self.steps = self.heading.recipe.make(), 0
        for step, event in self._read():
            outcome: Sequence[n.Effect] | Exception
            try:
                outcome = node.handle(event, step.now)
            except Exception as error:
                outcome = error
            if (now := f.encode_effects(outcome)) != bytes(step.effects):
                try:
                    difference = _difference(bytes(step.effects), now)
                    self.divergence = f"step {self.steps}, {_show(plain(event))}: {difference}"
                except _DAMAGE:
                    self.damage = f"cannot read step {self.steps}: it is damaged"
                return
            self.steps += 1
            self.crash = outcome if isinstance(outcome, Exception) else None
            yield Replayed(step.now, event, () if isinstance(outcome, Exception) else outcome, self.crash)

    def _read(self) -> Iterator[tuple[f.Step, n.Event]]:
        decode = msgspec.msgpack.Decoder(f.Step).decode
        with self.path.open("rb") as file:
            values = _values(file)
            end = len(next(values))
            while True:
                try:
                    if (value := next(values, None)) is None:
                        self.unread = file.tell() - end
                        return
                    event = f.decode_event(step := decode(value))
                except _DAMAGE:
                    why = f"it is damaged, or needs the release that made it ({self.heading.release!a:.40})"
                    self.damage = f"cannot read step {self.steps}: {why}"
                    return
                end += len(value)
                yield step, event


def _show(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"


def _difference(then: bytes, now: bytes) -> str:
    outcomes = [msgspec.msgpack.decode(each) for each in (then, now)]
    lists = [[["raised", each]] if isinstance(each, str) else each for each in outcomes]
    for number, pair in enumerate(zip_longest(*lists)):
        if pair[0] != pair[1]:
            return f"Effect {number} was {_show(plain(pair[0]))}, and is now {_show(plain(pair[1]))}"
    return "the Effects are encoded differently"
