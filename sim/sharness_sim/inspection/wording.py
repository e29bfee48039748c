"""Words for the plain values of a Trace. All that comes out is `printable`."""

import re
from typing import Any

from sharness.terminal import printable

from ..engine.trace import Handling

_GIST_LENGTH = 40
_SUMMARISED_BYTES = re.compile(r"<\d+ bytes [0-9a-f]+>")
_EVIDENCE = {
    "router-conformance": "no link fault was active",
    "fault-tolerance": "a link fault was active, so the run says nothing of Router conformance",
}


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def lines(text: str) -> list[str]:
    return [printable(line) for line in text.rstrip("\n").split("\n")] if text else []


def seconds(time: float) -> str:
    return f"{time:.6f}".rstrip("0").removesuffix(".") + " s"


def fact(name: str, value: str) -> str:
    meaning = _EVIDENCE.get(value) if name == "evidence" else None
    return printable(f"{value} ({meaning})" if meaning else str(value))


def spell(value: Any) -> str:
    """A value as it might be written in Python."""
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, str) and _SUMMARISED_BYTES.fullmatch(value):
        return value
    if not isinstance(value, dict):
        return printable(repr(value))
    if name := type_of(value):
        return f"{name}({', '.join(f'{field}={text}' for field, text in fields(value))})"
    return "{" + ", ".join(f"{spell(key)}: {spell(item)}" for key, item in value.items()) + "}"


def type_of(value: Any) -> str:
    name = value.get("type") if isinstance(value, dict) else None
    return printable(name) if isinstance(name, str) else ""


def fields(value: Any) -> list[tuple[str, str]]:
    if not type_of(value):
        return [("value", spell(value))]
    return [(printable(name), spell(item)) for name, item in value.items() if name != "type"]


def gist(handling: Handling) -> list[str]:
    """The Event and the Effects in a few words each. Messages are told apart from these."""
    phrases = (_phrase(value) for value in (handling.event, *handling.effects))
    return list(dict.fromkeys(printable(phrase) for phrase in phrases if phrase))


def _phrase(value: Any) -> str:
    match value:
        case {"type": "Boot" | "Write" | "Read" | "Scan" | "Claim" | "Screen" as name}:
            return str(name).lower()
        case {"type": "StorageCompleted"}:
            return "storage done"
        case {"type": "TimerFired", "timer": id}:
            return f"timer {shorten(str(id), _GIST_LENGTH)}"
        case {"type": "LinkUp", "link": link}:
            return f"connected to {link}"
        case {"type": "LinkDown", "link": link}:
            return f"disconnected from {link}"
        case {"type": "Close", "link": link}:
            return f"close {link}"
        case {"type": "Request", "body": body}:
            return f"request {brief(body)}"
        case {"type": "Reply", "result": result}:
            return "reply" if result is None else f"reply {brief(result)}"
        case {"type": "Deliver", "item": item}:
            return "deliver" if item is None else f"deliver {brief(item)}"
        case {"type": "Note", "name": "posts_committed", "value": count}:
            return f"commits {counted(count, 'post')}"
        case {"type": "Note", "name": name, "value": 1}:  # other values are measurements, not happenings
            return str(name)
    return ""


def brief(value: Any) -> str:
    """The whole value if it is short, and otherwise its type."""
    whole = spell(value)
    return whole if len(whole) <= _GIST_LENGTH else type_of(value) or shorten(whole, _GIST_LENGTH)
