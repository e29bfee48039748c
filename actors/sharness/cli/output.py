"""How commands print. Everything that a peer could have written goes through here."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from ..state.manifest import Agent
from ..terminal import printable


def print_json(value: object, *, indent: int | None = 2) -> None:
    # ASCII only, so that no control code survives. DEL is the one that json leaves alone.
    print(json.dumps(msgspec.to_builtins(value), indent=indent).replace("\x7f", "\\u007f"), flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(title, overflow="fold") for title in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 4096  # a pipe's reader wants each row on one line
    with console.capture() as rendered:
        console.print(table)
    print("\n".join(line.rstrip() for line in rendered.get().splitlines()), flush=True)


def print_agents(agents: dict[str, Agent]) -> None:
    print_table(("Agent", "Websocket", "MCP"), ((name, at.ws_url, at.mcp_url) for name, at in agents.items()))


def place_of(post: dict[str, Any]) -> list[str]:
    """For a heading: a post's id, and where it stands in its conversation."""
    shown = {
        "post_id": "post {}",
        "thread": "thread {!r}",
        "reply_to": "reply to {}",
        "if_last": "if last {}",
    }
    return [form.format(post[name]) for name, form in shown.items() if post.get(name)]


def print_post(heading: Iterable[object], content: list[dict[str, Any]]) -> None:
    """One heading line, then the content. Every line of that is indented, so none passes for a heading."""
    print(printable("  ".join(str(field) for field in heading if field)))
    for part in content:
        if part["type"] == "file":  # further out than any text, which could otherwise pass for one
            print(
                printable(
                    f"  file {part['sha256']}  {part['size']:,} bytes  {part['media_type']}  {part['name']!r}"
                )
            )
            continue
        text = part["text"] if part["type"] == "text" else json.dumps(part.get("value"), ensure_ascii=False)
        for line in text.replace("\r\n", "\n").removesuffix("\n").split("\n"):
            print(f"    {printable(line)}")


def spaced(fingerprint: str) -> str:
    """In groups, for reading out."""
    return " ".join(fingerprint[start : start + 8] for start in range(0, len(fingerprint), 8))
