"""Keeps a Message as it was when it was sent, as a real network does by encoding it."""

import io
import pickle
from enum import Enum
from types import ModuleType
from typing import Any

ATOMS = frozenset({bytes, str, int, float, bool, type(None)})


class _Packer(pickle.Pickler):
    """Classes, functions and markers stay out of the pickle, so they need not be importable."""

    def __init__(self, message: object) -> None:
        self.kept: list[object] = []
        self.has_identity = False
        super().__init__(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self.dump(message)
        self.data = buffer.getvalue()

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        if callable(value) or kind is object or isinstance(value, Enum | ModuleType):
            self.kept.append(value)
            return len(self.kept)
        if value is not None and not any("__eq__" in vars(base) for base in kind.__mro__[:-1]):
            self.has_identity = True
        return None


class Parcel:
    """Each delivery gets a copy. A Message that holds objects which are equal only to themselves is
    the exception: a copy of it would be another Message, so it is handed over for as long as it is unchanged.
    """

    __slots__ = ("_message", "_packed")

    def __init__(self, message: object) -> None:
        self._message, self._packed = message, _Packer(message)

    def open(self) -> Any:
        packed = self._packed
        if packed.has_identity and _Packer(self._message).data == packed.data:
            return self._message
        unpickler = _Unpacker(io.BytesIO(packed.data))
        unpickler.kept = packed.kept
        return unpickler.load()


class _Unpacker(pickle.Unpickler):
    kept: list[object]

    def persistent_load(self, number: int) -> object:
        return self.kept[number - 1]
