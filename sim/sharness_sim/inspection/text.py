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


def as_text(scenario: Scenario, run: DeterministicSimulation, *, agents: bool = False) -> str:
    """Explain a traced run. A long one is told by its faults and its last Steps.

    With `agents`, it tells only what agents sent, got and chose.
    """
    story = Story(run)
    sections = [
        _columns(_summary(scenario, run, story)),
        _section("Traceback", [[line] for line in lines(run.finding.traceback if run.finding else "")]),
        _section("Warnings", [[line] for line in story.warnings]),
    ]
    if not agents:
        counters = [[name, f"{count:,}"] for name, count in sorted(run.counters.items())]
        sections += [_section("Counters", counters), _ledger(run)]
    sections.append(_steps(story, agents))
    return "\n\n".join(filter(None, sections))


def _summary(scenario: Scenario, run: DeterministicSimulation, story: Story) -> Iterator[Sequence[str]]:
    if not story.recorded:
        yield "Scenario", f"{scenario.name} (version {scenario.version}), seed {run.inputs.seed}"
    yield "Outcome", story.outcome
    if run.finding:
        yield "Signature", str(run.finding.signature)
        for number, line in enumerate(lines(run.finding.detail)):
            yield "" if number else "Detail", line
    for name, value in run.facts.items():
        yield name.capitalize(), fact(name, value)
    if story.trace.faulty:
        yield "Faulty", ", ".join(story.trace.faulty)
    yield "Steps", f"{len(run.decisions):,} in {story.duration}"
    yield "Messages", f"{len(story.trace.transmissions):,}"
    if run.inputs.skipped:
        yield "Left out", f"{len(run.inputs.skipped):,} of the workload's operations"


def _ledger(run: DeterministicSimulation) -> str:
    shown = run.ledger[-limits.INSPECT_TEXT_ROWS :]
    part = f", the last {len(shown)} of {len(run.ledger):,} entries" if len(shown) < len(run.ledger) else ""
    rows = [["!" if e.fault else "", seconds(e.time), e.lane, _short(e.text)] for e in shown]
    return _section(f"Ledger{part}", rows)


def _steps(story: Story, agents: bool) -> str:
    rows, title = story.agents_view() if agents else story.rows, "What agents did" if agents else "Steps"
    told: list[Row | str] = list(rows)
    for fold in reversed(story.folds(rows, agents=agents)):
        told[fold.again : fold.end] = [fold.words([row.step.index for row in rows[fold.start : fold.end]])]
    if len(told) > limits.INSPECT_TEXT_ROWS:
        kept = limits.INSPECT_TEXT_ROWS if agents else limits.INSPECT_LAST_STEPS
        faults = [row for row in told[:-kept] if isinstance(row, Row) and (row.fault or row.lied)]
        told = [*faults[-limits.INSPECT_TEXT_ROWS :], "", *told[-kept:]]
        which = "the" if len(faults) <= limits.INSPECT_TEXT_ROWS else "the latest"
        title = f"{title}: {which} faults and the last {kept}; the HTML page has all"
    table = [["", "…", "", "", row] if isinstance(row, str) else _cells(story, row, agents) for row in told]
    legend = (
        f"(! a fault{' or a lie' * bool(story.trace.faulty)}{', X where it failed' if story.culprit else ''})"
    )
    return _section(f"{title} {legend}", table) or "No agent sent, got or chose anything."


def _cells(story: Story, row: Row, agents: bool) -> list[str]:
    step, results = row.step, "; ".join(story.results(row, agents=agents))
    mark = "X" if row is story.culprit else "!" if row.fault or row.lied else ""
    what = (story.actor(row), results or step.key) if agents else (step.key, results)
    return [mark, str(step.index) if step.index >= 0 else "", seconds(step.time), *map(_short, what)]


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
