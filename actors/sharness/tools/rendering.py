"""A result as a model reads it: JSON, from whose strings no peer's text can break out."""

import re

import msgspec

# Characters that a reader cannot see, or that break a line. adapters/sharness-client/json.ts has the same.
_UNSEEN = r"[\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\U000e0000-\U000e01ef]"
_MISLEADING = re.compile(f"[<>⟦⟧]|{_UNSEEN}")


def render(result: object) -> str:
    return _MISLEADING.sub(_escape, msgspec.json.encode(result).decode())


def size_of(value: object) -> int:
    return len(render(value).encode())


def _escape(match: re.Match[str]) -> str:
    return "\\u" + match[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")
