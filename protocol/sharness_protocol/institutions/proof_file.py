"""From a proof's bytes to its JSON, in memory that a real proof could need.

Parsed, JSON can take sixty times its size. So the file is only measured and cut up, and each record is
parsed when those before it have been proven. No piece may be larger than a record can be.
"""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ..core import limits
from ..core.encoding import Malformed
from .layout import Json

# On the wire each value or key takes a byte or more, and JSON spends up to six on a byte of text.
_PIECE_VALUES = limits.RECORD_BYTES + 64 * limits.KIB
_PIECE_BYTES = 8 * limits.RECORD_BYTES
_SHORTEST_LINE = 16  # that a proof has many of, as `layout.dump` indents it
_CHUNK = 256 * limits.KIB


class _Outline(Struct):
    records: Raw = Raw()


def load(data: bytes | str) -> tuple[Json, list[Raw]]:
    """The proof with its `records` emptied, and those records for `load_record`."""
    if len(data) > limits.PROOF_BYTES:
        raise Malformed(f"it is larger than {limits.PROOF_BYTES // limits.MIB} MiB")
    try:
        text = msgspec.json.format(_in_utf8(data), indent=-1)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Malformed(f"it is not valid JSON ({error})") from None
    if not text.startswith(b"{"):
        raise Malformed("it is not a JSON object")
    if _holds_more(text, b",", limits.PROOF_BYTES // _SHORTEST_LINE):
        raise Malformed("it holds more values than a proof can")
    records = memoryview(msgspec.json.decode(text, type=_Outline).records)
    if bytes(records[:1]) != b"[":
        return _parse(text, limits.PROOF_DEPTH), []
    start = text.find(records)
    proof = _parse(b"%b[]%b" % (text[:start], text[start + len(records) :]), limits.PROOF_DEPTH)
    if proof.get("records") != []:
        raise Malformed("its records appear twice")
    return proof, msgspec.json.decode(records, type=list[Raw])


def load_record(record: Raw) -> Any:
    return _parse(bytes(record), limits.PROOF_DEPTH - 2)


def _in_utf8(data: bytes | str) -> bytes:
    if isinstance(data, str):
        return data.encode()
    encoding = json.detect_encoding(data)
    if encoding == "utf-8-sig":
        return data[3:]
    return data if encoding == "utf-8" else data.decode(encoding).encode()


def _too_deep() -> Malformed:
    return Malformed(f"it is nested more than {limits.PROOF_DEPTH} deep")


def _parse(text: bytes, deepest: int) -> Any:
    if len(text) > _PIECE_BYTES or _holds_more(text, b",:[{", _PIECE_VALUES):
        raise Malformed("it holds more than a record can")
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Malformed(f"it is not valid JSON ({error})") from None
    level: list[Any] = [value] if type(value) in (dict, list) else []
    for _ in range(deepest):
        inside = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
        level = [item for item in inside if type(item) in (dict, list)]
    if level:
        raise _too_deep()
    return value


def _holds_more(text: bytes, marks: bytes, most: int) -> bool:
    """Whether compact JSON has more than `most` of these marks, outside its strings, `[]` and `{}`."""
    if sum(map(text.count, marks)) <= most:
        return False
    for outside in _outside_strings(text):
        most -= sum(map(outside.replace(b"[]", b"").replace(b"{}", b"").count, marks))
        if most < 0:
            return True
    return False


def _outside_strings(text: bytes) -> Iterator[bytes]:
    """In chunks, with a quote in place of each string."""
    text, inside = text.replace(b"\\\\", b"").replace(b'\\"', b""), False
    for start in range(0, len(text), _CHUNK):
        pieces = text[start : start + _CHUNK].split(b'"')
        yield b'"'.join(pieces[inside::2])
        inside ^= len(pieces) % 2 == 0


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """Readers disagree on which of two equal keys counts, so a person could be shown the unproven one."""
    value: Json = {}
    for key, item in pairs:
        if key in value:
            raise ValueError(f"the key {key[:80]!a} appears twice in one object")
        value[key] = item
    return value
