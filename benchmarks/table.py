"""The results as Markdown: the targets, and where they were measured."""

import re
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .results import Results
from .targets import COLUMNS, SYSTEMS, Row, rows

_LEADING = re.compile(
    r"One send, 2 members, against Synapse|16 in flight, against|256 in flight, against"
    r"|Round trips to the Router for a direct|Sending a file|Recovering |With [\d,]+ posts: a search"
    r"|Endpoint memory, idle"
)
"""How the rows start that say most to someone who is choosing whether to use sharness."""


def markdown(measured: Results) -> str:
    """The leading rows, and then the others folded away, under a count of the targets that they miss."""
    every = list(rows(measured))
    leading = [row for row in every if _LEADING.match(row.what)]
    rest = [row for row in every if row not in leading]
    summary = f"{len(rest)} more rows. Targets missed among them: {sum(row.holds == 'NO' for row in rest)}"
    details = f"<details>\n<summary>{summary}</summary>\n\n{_table(rest)}\n\n</details>"
    return f"{_table(leading)}\n\n{details}\n\n{_conditions(measured)}"


def _table(shown: Iterable[Row]) -> str:
    table = Table(*COLUMNS, box=box.MARKDOWN)
    for row in shown:
        table.add_row(*map(Text, row))
    console = Console(width=4096, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return captured.get().strip()


def _conditions(measured: Results) -> str:
    conditions = [part["conditions"] for part in measured.values()]
    machines, software, commits = (
        "; ".join(dict.fromkeys(each[key] for each in conditions))
        for key in ("machine", "software", "commit")
    )
    versions = {name: at for part in measured.values() for name, at in part.get("versions", {}).items()}
    peers = "".join(f", {SYSTEMS[name]} {version}" for name, version in versions.items())
    return f"Measured at commit {commits}, on {machines}.\n{software}{peers}.\n"
