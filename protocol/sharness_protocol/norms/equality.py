"""When two JSON values are equal: whatever the order of their keys, or the spelling of their numbers."""

from collections.abc import Iterable
from typing import Any

import msgspec

_encode = msgspec.json.Encoder(order="sorted").encode
_APART = b"\0"  # JSON never holds this byte


def _number(text: str) -> object:
    number = float(text)
    if not number.is_integer():
        return number
    # Written out, 1e308 would be sixty times its size. No integer in a post is large enough to equal it.
    return int(number) if -(2.0**63) <= number < 2.0**64 else msgspec.Raw(b"\0%b\0" % text.encode())


_decode = msgspec.json.Decoder(float_hook=_number).decode


def _plain(value: object) -> Any:
    text = msgspec.json.encode(value)
    return _decode(text) if b".0" in text or b"e" in text else value


def spelling(value: object) -> bytes:
    """The same for equal values, and for no others."""
    return _encode(_plain(value))


def spellings(items: list[Any]) -> list[bytes]:
    return list(map(_encode, _plain(items)))


def earliest(candidates: Iterable[bytes]) -> bytes:
    """The spelling that sorts first as compact JSON, with its whole numbers written out."""

    def written_out(parts: list[bytes], start: int) -> bytes:
        near = enumerate(parts[start : start + 3], start)
        return b"".join(b"%d" % float(part) if index % 2 else part for index, part in near)

    best, *others = (candidate.split(_APART) for candidate in candidates)
    for other in others:
        pairs = enumerate(zip(best, other, strict=False))
        start = next((index for index, (one, two) in pairs if one != two), 0)
        if written_out(other, start) < written_out(best, start):
            best = other
    return _APART.join(best)
