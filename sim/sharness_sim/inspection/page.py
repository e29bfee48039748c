"""A run as one HTML page. Python decides what is said; the scripts in `assets/` only lay it out."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from sharness.terminal import printable
from sharness_protocol.core import limits

from ..engine.run import DeterministicSimulation
from ..engine.scenario import Scenario
from ..engine.trace import Step
from .story import Row, Story
from .wording import fact, fields, lines, seconds, shorten, type_of


def as_html(scenario: Scenario, run: DeterministicSimulation) -> str:
    """A page that draws a traced run. It needs no network, and the browser lets it use none."""
    if len(run.decisions) > limits.INSPECT_PAGE_STEPS:
        raise ValueError(
            f"a page holds at most {limits.INSPECT_PAGE_STEPS:,} steps, and this run has "
            f"{len(run.decisions):,}: shrink it first, or inspect it as text"
        )
    story = Story(run)
    style, script = (
        _asset("page.css"),
        "\n".join(map(_asset, ("layout.js", "draw.js", "details.js", "page.js"))),
    )
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(printable=printable, lines=lines, seconds=seconds)
    return environment.from_string(_asset("page.html")).render(
        scenario=scenario,
        run=run,
        facts=[(name, fact(name, value)) for name, value in run.facts.items()],
        warnings=[printable(line) for line in story.warnings],
        data=_data(story, run),
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}",
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def _data(story: Story, run: DeterministicSimulation) -> dict[str, Any]:
    """Lanes go by their place, -1 for none. Rows go by theirs: the boot, each Step, then the end."""
    places = {name: place for place, name in enumerate(story.lanes())}
    rows = [_row(row, places) for row in story.rows]
    ending = str(run.finding.signature) if run.finding else run.outcome.value
    end = Row(Step(len(run.decisions), run.virtual_time, ending, "", False), [], [], [], [])
    rows.append({**_row(end, places), "kind": "end"})
    return {
        "lanes": [printable(name) for name in places],
        "rows": rows,
        "failed": run.finding is not None,
        "culprit": story.culprit.step.index + 1 if story.culprit else None,
        "messages": [
            {
                "label": printable(story.labels[t.id]),
                "source": places[t.source],
                "target": places[t.target],
                "sent": t.sent_in + 1,
                "arrived": [index + 1 for index in t.arrived_in],
                "lost": None if t.lost_in is None else t.lost_in + 1,
            }
            for t in story.trace.transmissions.values()
        ],
        "periods": [
            {
                "kind": period.kind,
                "lane": places[period.lane],
                "start": period.start + 1,
                "end": len(rows) - 1 if period.end is None else period.end + 1,
            }
            for period in story.periods()
            if period.lane in places
        ],
    }


def _row(row: Row, places: dict[str, int]) -> dict[str, Any]:
    step = row.step
    return {
        "kind": row.kind,
        "key": printable(step.key),
        "lane": places.get(step.lane, -1),
        "time": seconds(step.time),
        "gist": " · ".join(row.gist),
        "entries": [[printable(entry.text), entry.fault] for entry in row.entries],
        "handled": [[printable(h.node), *map(_card, (h.event, *h.effects))] for h in step.handled],
    }


def _card(value: Any) -> list[str]:
    """The type, then each field's name and value. As text, a large integer survives JavaScript."""
    parts = (shorten(part, limits.INSPECT_VALUE_LENGTH) for field in fields(value) for part in field)
    return [type_of(value), *parts]
