"""The spelling under which a text is indexed and a query is looked up, so that the two meet."""

import re
import unicodedata
from functools import lru_cache

from anyascii import anyascii

# Marks that writers leave out at will: accents, Hebrew and Arabic vowels, Devanagari's nukta, and invisible
# hints on layout. Others, such as Devanagari's vowel signs, tell words apart.
_OPTIONAL = re.compile(
    r"[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\u093c"
    r"\xad\u200d-\u200f\u2060\ufe00-\ufe0f]"
)
# Symbols and these scripts have no spaces between words, so each character is indexed as a word.
# Korean has spaces, but joins its particles to the word before.
_UNSPACED = re.compile(
    r"[\xa9\xae\xb0\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2190-\u2bff\u3005\u3040-\u30ff\u3400-\u9fff"
    r"\uac00-\ud7a3\U0001f000-\U0003ffff]"
)
_BETWEEN_KOREAN_WORDS = re.compile(r"(?<=[\uac00-\ud7a3])\s+(?=[\uac00-\ud7a3])")
# Signs that decompose into letters, and would then be glued to the word beside them.
_LETTERED_SIGN = re.compile(r"[\u2116\u2120-\u2122]")
# What keyboards give for one character: an apostrophe that is a letter, and Persian's kaf and yeh.
_TYPED_AS = str.maketrans("\u02bb\u02bc\u06a9\u06cc", "''\u0643\u064a")


def fold(text: str) -> str:
    if not text.isascii():
        text = _LETTERED_SIGN.sub(r" \g<0> ", text)
        bare = _OPTIONAL.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_TYPED_AS)
        text = _BETWEEN_KOREAN_WORDS.sub("\N{OPEN BOX}", unicodedata.normalize("NFC", bare))
        text = "".join(map(_spelling, text))
    return text.replace("\0", " ")


@lru_cache(maxsize=16384)
def _spelling(character: str) -> str:
    if character.isdecimal() or unicodedata.name(character, "").startswith("LATIN "):
        return anyascii(character)
    return f" {character} " if _UNSPACED.match(character) else character
