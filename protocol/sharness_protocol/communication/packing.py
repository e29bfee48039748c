"""Decodes a peer's data only while it is needed. As Python objects it can take 100 times its size."""

import gc
from functools import lru_cache
from typing import Any

import msgspec

from ..core import limits

_decode = msgspec.msgpack.Decoder().decode


def unpack(packed: msgspec.Raw) -> Any:
    """The result may be shared, so it must not be changed."""
    return _decode(packed) if len(packed) < limits.KIB else _unpack_large(bytes(packed))


@lru_cache(maxsize=2)  # one post's content and its control
def _unpack_large(packed: bytes) -> Any:
    return _decode(packed)


class Unpacking:
    """What is unpacked in this block is gone afterwards.

    It has no cycles, and searching it for them takes longer than decoding it, so the collector waits.
    """

    def __enter__(self) -> None:
        self._collects = gc.isenabled()
        gc.disable()

    def __exit__(self, *_: object) -> None:
        _unpack_large.cache_clear()
        if self._collects:
            gc.enable()
