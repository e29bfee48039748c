"""A run as text for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from io import StringIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sharness.terminal import printable
from sharness_protocol.core import limits

from ..engine.run import DeterministicSimulation
from ..engine.scenario import Scenario
from .story import Row, Story
from .wording import fact, lines, seconds, shorten

_WIDTH = 120


def as_text(scenario: Scenario, run: DeterministicSimulation) -> str:
    """Explain a traced run. A long one is told by its faults and its last Steps."""
    story = Story(run)
    sections = [
        _columns(_summary(scenario, run, story)),
        _section("Traceback", [[line] for line in lines(run.finding.traceback if run.finding else "")]),
        _section("Warnings", [[line] for line in story.warnings]),
        _section("Counters", [[name, f"{count:,}"] for name, count in sorted(run.counters.items())]),
        _ledger(run),
        _steps(story),
    ]
    return "\n\n".join(filter(None, sections))


def _summary(scenario: Scenario, run: DeterministicSimulation, story: Story) -> Iterator[Sequence[str]]:
    yield "Scenario", f"{scenario.name} (version {scenario.version}), seed {run.inputs.seed}"
    yield "Outcome", run.outcome.value
    if run.finding:
        yield "Signature", str(run.finding.signature)
        for number, line in enumerate(lines(run.finding.detail)):
            yield "" if number else "Detail", line
    for name, value in run.facts.items():
        yield name.capitalize(), fact(name, value)
    yield "Steps", f"{len(run.decisions):,} in {seconds(run.virtual_time)} of virtual time"
    yield "Messages", f"{len(story.trace.transmissions):,}"
    if run.inputs.skipped:
        yield "Left out", f"{len(run.inputs.skipped):,} of the workload's operations"


def _ledger(run: DeterministicSimulation) -> str:
    shown = run.ledger[-limits.INSPECT_TEXT_ROWS :]
    part = f", the last {len(shown)} of {len(run.ledger):,} entries" if len(shown) < len(run.ledger) else ""
    rows = [["!" if e.fault else "", seconds(e.time), e.lane, _short(e.text)] for e in shown]
    return _section(f"Ledger{part}", rows)


def _steps(story: Story) -> str:
    rows, title = story.rows, "Steps"
    if len(rows) > limits.INSPECT_TEXT_ROWS:
        earlier, last = rows[: -limits.INSPECT_LAST_STEPS], rows[-limits.INSPECT_LAST_STEPS :]
        faults = [row for row in earlier if row.fault]
        rows = faults[-limits.INSPECT_TEXT_ROWS :] + last
        which = "the" if len(faults) <= limits.INSPECT_TEXT_ROWS else "the latest"
        title = f"Steps: {which} faults and the last {len(last)}; the HTML page has all"
    table, previous = [], -2
    for row in rows:
        step = row.step
        if step.index > previous + 1 and not row.fault:
            table.append(["", "…"])
        previous = step.index
        mark = "X" if row is story.culprit else "!" if row.fault else ""
        number = str(step.index) if step.index >= 0 else ""
        table.append(
            [
                mark,
                number,
                seconds(step.time),
                _short(step.key),
                _short("; ".join(_results(row, story.labels))),
            ]
        )
    return _section(f"{title} (! a fault{', X where it failed' if story.culprit else ''})", table)


def _results(row: Row, labels: dict[int, str]) -> Iterator[str]:
    for message in row.arrived:
        yield f"got {labels[message.id]}" + ("" if message.arrived_in[0] == row.step.index else " again")
    for message in row.lost:
        yield f"lost {labels[message.id]} from {message.source} to {message.target}"
    yield from row.gist[row.kind == "timer" :]  # the key already names the Timer
    for message in row.sent:
        yield f"sent {labels[message.id]} to {message.target}"
    yield from (entry.text for entry in row.entries if entry.text != row.step.key)


def _short(text: str) -> str:
    return shorten(text, limits.INSPECT_CELL_LENGTH)


def _section(title: str, rows: Sequence[Sequence[str]]) -> str:
    return f"{title}\n{_columns(['', *row] for row in rows)}" if rows else ""


def _columns(rows: Iterable[Sequence[str]]) -> str:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(printable(cell), overflow="fold") for cell in row))
    output = StringIO()
    Console(file=output, width=_WIDTH, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
