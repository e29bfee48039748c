"""What a post says: text, JSON and file parts that arrive exactly as sent, or are refused when sent."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import chain, filterfalse
from typing import Any

import msgspec

from ..core import limits
from ..core.failures import Failure

Part = dict[str, Any]
"""`{"type": "text", "text": str}`, `{"type": "data", "value": <JSON>}`, or what `file_part` makes."""

_SHAPE = (
    'a nonempty string, or a nonempty list of {"type": "text", "text": …} and {"type": "data", "value": …}'
)
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")
_SHA256 = re.compile("[0-9a-f]{64}")
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
"""Fixed, unlike Unicode's own classes, so that members on any Python agree."""
_SCALARS = frozenset({str, int, float, bool, type(None)})
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _invalid(message: str) -> Failure:
    return Failure("invalid_content", message)


def parse_content(content: object) -> list[Part]:
    """Check what an agent or a peer sent, and return it as parts."""
    if isinstance(content, str):
        content = [text_part(content)]
    if not isinstance(content, list | tuple) or not content:
        raise _invalid(f"content must be {_SHAPE}")
    if len(content) > limits.CONTENT_PARTS:
        raise Failure(
            "too_large", f"content has {len(content)} parts, and the limit is {limits.CONTENT_PARTS}"
        )
    parts, size = [], 0
    try:
        for part in content:
            match part:
                case {"type": "text", "text": str(text)} if len(part) == 2:
                    if not text:
                        raise _invalid("the text is empty")
                    size += len(text.encode())
                    parts.append(text_part(text))
                case {"type": "data", "value": value} if len(part) == 2:
                    size += json_size(value)
                    parts.append(data_part(value))
                case {
                    "type": "file",
                    "name": str(name),
                    "media_type": str(kind),
                    "size": length,
                    "sha256": str(hashed),
                } if len(part) == 5:
                    parts.append(file_part(name, kind, length, hashed))
                    size += len(name.encode()) + len(kind)
                    if len(files_in(parts)) > limits.FILES_PER_POST:
                        raise Failure("too_large", f"a post has at most {limits.FILES_PER_POST} files")
                case {"type": "file"}:
                    raise _invalid(f"part {len(parts) + 1} needs exactly name, media_type, size and sha256")
                case _:
                    raise _invalid(f"part {len(parts) + 1} is malformed: content must be {_SHAPE}")
    except UnicodeEncodeError:
        raise _invalid("the text is not valid Unicode: it holds half of a surrogate pair") from None
    if size > limits.CONTENT_BYTES:
        raise Failure(
            "too_large", f"content is {size} bytes, and the limit is {limits.CONTENT_BYTES}: split it up"
        )
    return parts


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def data_part(value: object) -> Part:
    return {"type": "data", "value": value}


def file_part(name: str, media_type: str, size: object, sha256: str) -> Part:
    """A post holds only this description. The name is its sender's words, and never a path."""
    media_type, sha256 = media_type.partition(";")[0].strip().lower(), sha256.strip().lower()
    if not 0 < len(name) <= limits.FILE_NAME_LENGTH or UNPRINTABLE.search(name):
        raise _invalid(f"a file's name is 1 to {limits.FILE_NAME_LENGTH} printable characters")
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise _invalid("a file's media_type looks like application/pdf")
    if type(size) is not int or size < 0 or not _SHA256.fullmatch(sha256):
        raise _invalid("a file's size is a number of bytes, and its sha256 is 64 hexadecimal digits")
    if size > limits.FILE_BYTES:
        raise Failure("too_large", f"a file has at most {limits.FILE_BYTES // limits.MIB} MiB")
    return {"type": "file", "name": name, "media_type": media_type, "size": size, "sha256": sha256}


def files_in(content: list[Part]) -> list[Part]:
    return [part for part in content if part["type"] == "file"]


def json_size(value: object) -> int:
    """The size of `value` as compact JSON. Refuses whatever would not come back the same."""
    _check(value)
    try:
        return len(msgspec.json.encode(value))
    except UnicodeEncodeError:
        raise _invalid("data is not valid Unicode: it holds half of a surrogate pair") from None


def _check(value: object) -> None:
    """A level at a time, so that the loops run in C: a peer can send 130,000 lists in one post."""
    level: list[Any] = [value]
    for depth in range(limits.DATA_DEPTH + 1):
        kinds = set(map(type, level))
        if odd := {kind for kind in kinds - _SCALARS if not issubclass(kind, dict | list)}:
            first = next(item for item in level if type(item) in odd)
            raise _invalid(f"data holds a {type(first).__name__}, which is not JSON")
        if float in kinds:
            for number in filterfalse(math.isfinite, _only(float, level)):
                raise _invalid(f"data holds {number}, which JSON cannot express")
        if int in kinds and not -(2**63) <= min(numbers := _only(int, level)) <= max(numbers) < 2**64:
            raise _invalid("data holds an integer beyond 64 bits: send it as a string")
        if kinds <= _SCALARS:
            return
        if depth == limits.DATA_DEPTH:
            raise _invalid(f"data is nested more than {limits.DATA_DEPTH} deep")
        if len(level) > limits.CONTENT_BYTES:  # a list that holds itself twice would double at every level
            level = list(dict(zip(map(id, level), level, strict=True)).values())
        objects = [] if kinds == {list} else _only(dict, filter(None, level))
        if set(map(type, chain.from_iterable(objects))) - {str}:
            raise _invalid("data has an object key that is not a string")
        arrays = level if kinds == {list} else _only(list, level)
        level = [*chain.from_iterable(arrays), *chain.from_iterable(map(dict.values, objects))]


def _only(kind: type, items: Iterable[Any]) -> list[Any]:
    return list(filter(type.__instancecheck__.__get__(kind), items))


def as_text(content: list[Part]) -> str:
    """All parts as text, one per line, with data and a file's description as compact JSON."""
    return "\n".join(
        part["text"] if part["type"] == "text" else msgspec.json.encode(part.get("value", part)).decode()
        for part in content
    )


def timestamp(milliseconds: int) -> str:
    """A post's clock as RFC 3339, such as `2030-01-31T09:00:00.000Z`."""
    return (_EPOCH + timedelta(milliseconds=milliseconds)).isoformat(timespec="milliseconds")[:-6] + "Z"
