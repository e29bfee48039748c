"""What a post says, however its author dressed it up.

Text is read as it was sent and, unless it is plain ASCII, in two more ways: normalized (NFKC, without
invisible characters), and reduced to the Latin letters that it looks like.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import msgspec
import re2

from ..communication.content import Part

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
# Unicode's default-ignorable code points that are not in the category Cf, and the Braille blank.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0]")
_TAGS = range(0xE0000, 0xE1000)
_PILE_OF_MARKS = re2.compile(r"(\pM{30})\pM+")
_LOOKS_LIKE = dict(
    zip(
        "аеорсухіјѕԁһԛԝӏАВЕКМНОРСТХУІЈЅαικνορυΑΒΕΖΗΙΚΜΝΟΡΤΥΧıɡ‐‒–—−‘’“”",  # noqa: RUF001
        "aeopcyxijsdhqwlABEKMHOPCTXYIJSaikvopuABEZHIKMNOPTYXig-----''\"\"",
        strict=True,
    )
)


def _is_invisible(character: str) -> bool:
    if unicodedata.category(character) in ("Cc", "Cf"):
        return character not in "\t\n\v\f\r\x85"
    return ord(character) in _TAGS or _BLANK.match(character) is not None


@lru_cache(maxsize=8192)
def _readings_of(character: str) -> tuple[str, str]:
    if 0x20 <= ord(character) - _TAGS.start < 0x7F:
        return "", chr(ord(character) - _TAGS.start)  # people see nothing, and models read ASCII
    if _is_invisible(character):
        return "", ""
    pieces = unicodedata.normalize("NFKD", character)
    letters = (_LOOKS_LIKE.get(piece, piece) for piece in pieces if unicodedata.category(piece)[0] != "M")
    return pieces, "".join(letters)


def _readings(text: str) -> Iterator[str]:
    yield text
    if text.isascii() and not _CONTROL.search(text):
        return
    table = {ord(character): _readings_of(character) for character in set(text)}
    visible = text.translate({code: pair[0] for code, pair in table.items()})
    if len(visible) > 256:  # normalizing sorts each run of combining marks, in quadratic time
        visible = _PILE_OF_MARKS.sub(r"\1", visible)
    yield unicodedata.normalize("NFKC", visible)
    yield text.translate({code: pair[1] for code, pair in table.items()})


def _leaves(value: object, found: set[str]) -> None:
    if isinstance(value, str):
        found.add(value)
    elif isinstance(value, dict):
        found.update(value)
        for item in value.values():
            _leaves(item, found)
    elif isinstance(value, list):
        for item in value:
            _leaves(item, found)
    elif type(value) in (int, float):
        found.add(msgspec.json.encode(value).decode())


def texts_of(content: list[Part]) -> set[bytes]:
    """Every reading of every text, key, string and number in `content`, as UTF-8."""
    texts = [part["text"] for part in content if part["type"] == "text"]
    found = {*texts, "".join(texts)} if texts else set()  # a phrase may be split between parts
    _leaves([part["value"] for part in content if part["type"] == "data"], found)
    return {reading.encode() for text in found for reading in _readings(text)}
