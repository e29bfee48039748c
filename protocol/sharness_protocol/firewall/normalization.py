"""What a post says, however its author dressed it up.

Text is read as it was sent and, where that makes a difference, in more ways: normalized (NFKC, without
invisible characters), reduced to the Latin letters that it looks like, with JSON's escapes undone, and
without a terminal's colours. Each stage is paid for before it runs.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

import msgspec
import re2

from ..communication.content import Part
from .sieve import SEPARATOR, Sieve
from .work import Work

_ASCII = bytes(range(128))
_PLAIN = bytes([*range(9, 14), *range(32, 127)])
_ONLY_WORDS = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))
_ESCAPE = re.compile(r"(\\u(?:[dD][89abAB][0-9a-fA-F]{2}\\u)?[0-9a-fA-F]{4})")
_COLOUR = re.compile(r"(?:\x1b|\\{1,4}(?:u001b|x1b))\[[0-9;]{0,32}+[mK]")
_ONE_READING = re.compile("[\u4e00-\u9fff\uac00-\ud7a3]+")  # Chinese and Korean have many, so this saves work
_PAIR_LENGTH = 256  # how much of a value is read together with its key
# Unicode's default-ignorable code points that are not in the category Cf, and the Braille blank.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0]")
_TAGS = range(0xE0000, 0xE1000)
_PILE_OF_MARKS = re2.compile(rb"(\pM{30})\pM+")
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
    return unicodedata.normalize("NFKC", character), "".join(letters)


@lru_cache(maxsize=8192)
def _unescaped(escape: str) -> tuple[str, str]:
    try:
        return _readings_of(msgspec.json.decode(f'"{escape}"'))
    except ValueError:  # half of a surrogate pair
        return escape, escape


class Texts:
    """Every reading of every text, key, string and number in `content`. Raises `TooCostly`."""

    def __init__(self, content: list[Part], work: Work) -> None:
        self.work = work
        said = [_said_in(part) for part in content]
        texts = [each for each in said if type(each) is str]
        work.spend(2000 + 500 * len(content) + 2 * sum(map(len, texts)))
        self._met: set[str] = set()
        found = dict.fromkeys([*texts, "".join(texts)] if texts else ())  # a phrase may be split in parts
        self._add_leaves([each for each in said if type(each) is not str], found)
        self.all = self._with_readings(list(found))
        self._encoded = " ".join(self.all).encode()
        self.size = len(self._encoded)
        self._beyond_ascii = self._encoded.translate(None, _ASCII).decode()

    @cached_property
    def foreign(self) -> set[str]:
        """The characters that are not ASCII."""
        return self._distinct(self._beyond_ascii)

    @cached_property
    def sieve(self) -> Sieve:
        return Sieve(self.all, self.foreign, self.work)

    @cached_property
    def vocabulary(self) -> Sieve:
        """Each different word once. An ordinary text has few, in however many ways it is read."""
        self.work.spend(3 * self.size)
        spaced = self._encoded.translate(_ONLY_WORDS)
        self.work.spend(20 * spaced.count(b" "))
        words = spaced.split()
        self.work.spend(30 * len(words))
        return Sieve([b" ".join(dict.fromkeys(words)).decode()], self.foreign, self.work)

    def first_in_each(self, positions: int) -> Iterator[tuple[str, int]]:
        """Each text that holds one of the sieve's `positions`, with the first of them."""
        if not positions:
            return
        self.work.spend(3 * positions.bit_length() + 100 * len(self.all))
        bits, starts = f"{positions:b}"[::-1], [0, *accumulate(len(text) + 1 for text in self.all)]
        position = bits.find("1")
        while 0 <= position < starts[-1]:
            index = bisect_right(starts, position) - 1
            yield self.all[index], position - starts[index]
            position = bits.find("1", starts[index + 1])

    def _add_leaves(self, values: list[object], found: dict[str, None]) -> None:
        while values:
            self.work.spend(200 * len(values))
            strings = [value for value in values if type(value) is str]
            numbers = [value for value in values if type(value) in (int, float)]
            lists = [value for value in values if type(value) is list and value]
            objects = [value for value in values if type(value) is dict and value]
            self.work.spend(100 * len(strings) + 300 * len(lists) + 200 * len(numbers) + 1500 * len(objects))
            self.work.spend(20 * sum(map(len, lists)) + 700 * sum(map(len, objects)))
            found.update(dict.fromkeys(strings))
            found.update(dict.fromkeys(_json(numbers)[1:-1].split(",") if numbers else ()))
            values = [value for each in lists for value in each]
            for each in objects:
                values += each.values()
                found.update(dict.fromkeys(each))
            for name, value in _named(objects, lists):
                if type(value) is str:  # as it would stand in a text
                    found[f'"{name}": "{value[:_PAIR_LENGTH]}"'] = None
                elif type(value) is not list and type(value) is not dict:
                    found[f'"{name}": {_json(value)}'] = None

    def _with_readings(self, texts: list[str]) -> list[str]:
        """Texts are read end to end where they can be, since a post may hold tens of thousands."""
        self.work.spend(550 * len(texts) + 2 * sum(map(len, texts)))
        odd = [text for text in texts if not (text.isascii() and text.isprintable()) or "\\" in text]
        apart = [text for text in odd if SEPARATOR in text]
        together = SEPARATOR.join([text for text in odd if SEPARATOR not in text])
        found = dict.fromkeys(texts)
        for reading in self._readings(together, _PLAIN + SEPARATOR.encode()):
            self.work.spend(550 * len(odd))
            found.update(dict.fromkeys(reading.split(SEPARATOR)))
        for text in apart:
            found.update(dict.fromkeys(self._readings(text, _PLAIN)))
        self.work.spend(3 * sum(map(len, found)))
        return list(found)

    def _readings(self, text: str, plain: bytes) -> Iterator[str]:
        self.work.spend(10_000 + 4 * len(text))
        normal = text
        odd = text.encode().translate(None, plain).decode()
        self.work.spend(30 * len(odd))
        if odd := _ONE_READING.sub("", odd):
            alphabet = self._distinct(odd)
            self.work.spend(10_000 + 2000 * len(alphabet) + 5000 * len(alphabet - self._met))
            self._met |= alphabet
            table = {character: _readings_of(character) for character in sorted(alphabet)}
            normal = self._replaced(text, odd, {old: new[0] for old, new in table.items() if new[0] != old})
            if any(map(_may_combine, "".join(new[0] for new in table.values()))):
                normal = self._composed(normal)
            latin = self._replaced(text, odd, {old: new[1] for old, new in table.items() if new[1] != old})
            yield from (reading for reading in (normal, latin) if reading != text)
        if "\\" in normal:
            yield from self._without_escapes(normal)
        if "\x1b[" in text or "1b[" in text:
            self.work.spend(30 * len(text) + 100 * text.count("\\"))
            yield from self._without_escapes(_COLOUR.sub("", text))

    def _without_escapes(self, text: str) -> Iterator[str]:
        self.work.spend(10 * len(text) + 100 * text.count("\\"))
        text = text.replace("\\\\", "\\").replace("\\\\", "\\")  # JSON may be quoted in JSON
        for escape in r"\n", r"\r", r"\t", r"\"", r"\/":
            text = text.replace(escape, _unescaped(escape)[0])
        self.work.spend(600 * text.count(r"\u"))
        pieces = _ESCAPE.split(text)
        escapes = pieces[1::2]
        self.work.spend(7000 * len(set(escapes)))
        table = {escape: _unescaped(escape) for escape in set(escapes)}
        for way in (0, 1) if any(normal != latin for normal, latin in table.values()) else (0,):
            pieces[1::2] = [table[escape][way] for escape in escapes]
            yield "".join(pieces)

    def _distinct(self, characters: str) -> set[str]:
        self.work.spend(50 * len(characters))
        found: set[str] = set()
        for start in range(0, len(characters), 4096):
            known = len(found)
            found.update(characters[start : start + 4096])
            self.work.spend(400 * (len(found) - known))
        return found

    def _replaced(self, text: str, odd: str, changes: dict[str, str]) -> str:
        longest = max(map(len, changes.values()), default=0)
        self.work.spend(len(odd) * (20 + 6 * longest) if changes else 0)
        one_by_one = len(changes) * (200 + len(text) + len(odd) * longest)
        self.work.spend(min(one_by_one, 60 * len(text)))
        if one_by_one > 60 * len(text):
            return text.translate({ord(old): new for old, new in changes.items()})
        for old, new in changes.items():
            text = text.replace(old, new)
        return text

    def _composed(self, text: str) -> str:
        encoded = text.encode()
        self.work.spend(10_000 + 30 * len(text) + 150 * (len(encoded) - len(text)))

        def shortened(pile: re.Match[bytes]) -> bytes:  # normalizing sorts each pile, in quadratic time
            self.work.spend(40_000)
            return pile[1]

        return unicodedata.normalize("NFKC", _PILE_OF_MARKS.sub(shortened, encoded).decode())


def _named(objects: list[dict[str, object]], lists: list[list[object]]) -> Iterator[tuple[str, object]]:
    """Values with their names, in each of the ways that data spells a header or a setting."""
    for each in objects:
        for key, value in each.items():
            if type(value) is dict and "value" in value:
                yield key, value["value"]
            yield key, value[0] if type(value) is list and len(value) == 1 else value
        if "value" in each and type(name := each.get("name", each.get("key"))) is str:
            yield name, each["value"]
    for pair in lists:
        if len(pair) == 2 and type(pair[0]) is str:
            yield pair[0], pair[1]


def _may_combine(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" or "\u1160" < character < "\u1200"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _said_in(part: Part) -> object:
    if part["type"] == "file":
        return [part["name"], part["media_type"]]
    return part["text"] if part["type"] == "text" else part["value"]
