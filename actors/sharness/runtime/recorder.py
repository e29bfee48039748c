"""Writes one life of an actor to a file. Whatever goes wrong with that, the actor goes on."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from sharness_protocol.core import limits
from sharness_protocol.core import node as n

from .recording_format import FORMAT, SUFFIX, VERSION, Heading, Recipe, encode, encode_step


def recordings_of(folder: Path, actor: str) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(f"{actor}@*{SUFFIX}"))


class Recorder:
    """A replay needs every Event since the boot. So a recording that stops cannot go on before the next."""

    def __init__(self, folder: Path, actor: str, recipe: Recipe) -> None:
        self._actor, self._size, self._file = actor, 0, -1
        self._waiting = [encode(Heading(FORMAT, VERSION, version("sharness"), actor, recipe))]
        self.problem = ""
        self.on_stop: Callable[[str], object] = lambda problem: None
        moment = time.strftime("%Y%m%dT%H%M%S", time.gmtime()) + f".{time.time_ns() % 10**9:09}"
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            _make_room(recordings_of(folder, actor))
            self._file = os.open(
                folder / f"{actor}@{moment}{SUFFIX}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600
            )
        except OSError as error:
            self.stop(f"it cannot write in {folder}: {error.strerror}")

    def watching(self, node: n.Node) -> Callable[[n.Event, float], Sequence[n.Effect]]:
        def handle(event: n.Event, now: float) -> Sequence[n.Effect]:
            try:
                effects = node.handle(event, now)
            except Exception as error:
                self._add(now, event, error)
                raise
            self._add(now, event, effects)
            return effects

        return handle

    def flush(self) -> None:
        if not self._waiting:
            return
        data, self._waiting = memoryview(b"".join(self._waiting)), []
        self._size += len(data)
        try:
            while data:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            return self.stop(f"it cannot write: {error.strerror}")
        if self._size > limits.RECORDING_BYTES:
            self.stop(f"it has reached {limits.RECORDING_BYTES // limits.MIB} MiB")

    def stop(self, why: str) -> None:
        if not self.problem:
            self.problem = f"the recording has stopped, because {why}. A restart begins a new one"
            self._waiting = []
            self.close()
            logging.getLogger("sharness").warning("%s: %s", self._actor, self.problem)
            self.on_stop(self.problem)

    def close(self) -> None:
        self.flush()
        file, self._file = self._file, -1
        with suppress(OSError):
            os.close(file)

    def _add(self, now: float, event: n.Event, effects: Sequence[n.Effect] | Exception) -> None:
        if not self.problem:
            try:
                self._waiting.append(encode_step(now, event, effects))
            except (NotImplementedError, TypeError, ValueError, OverflowError, RecursionError) as error:
                self.flush()
                self.stop(f"a {type(event).__name__} could not be encoded ({type(error).__name__})")


def _make_room(earlier: list[Path]) -> None:
    size = 0
    for number, path in enumerate(reversed(earlier), 1):
        size += path.stat().st_size
        if number >= limits.RECORDINGS or (size > limits.RECORDING_BYTES and number > 1):
            path.unlink()
