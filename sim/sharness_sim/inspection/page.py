"""A run as one HTML page. Python decides what is said; the scripts in `assets/` only lay it out."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from sharness.terminal import printable
from sharness_protocol.core import limits

from ..engine.run import DeterministicSimulation
from ..engine.scenario import Scenario
from ..engine.trace import Step, plain
from .cargo import MEANINGS, Cargo, quoted, words
from .story import Row, Story
from .wording import fact, fields, lines, seconds, shorten, type_of


def as_html(scenario: Scenario, run: DeterministicSimulation, *, agents: bool = False) -> str:
    """A page that draws a traced run. It needs no network, and the browser lets it use none.

    With `agents`, it opens on what agents sent, got and chose.
    """
    if len(run.decisions) > limits.INSPECT_PAGE_STEPS:
        raise ValueError(
            f"a page holds at most {limits.INSPECT_PAGE_STEPS:,} steps, and this run has "
            f"{len(run.decisions):,}: shrink it first, or inspect it as text"
        )
    story = Story(run)
    style, script = (
        _asset("page.css"),
        "\n".join(map(_asset, ("layout.js", "draw.js", "details.js", "moves.js", "page.js"))),
    )
    kinds = {kind for cargo in story.posts.cargoes.values() if cargo.of_sharness for kind in cargo.kinds}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(printable=printable, lines=lines)
    return environment.from_string(_asset("page.html")).render(
        scenario=scenario,
        run=run,
        story=story,
        facts=[(name, fact(name, value)) for name, value in run.facts.items()],
        warnings=[printable(line) for line in story.warnings],
        faulty=story.trace.faulty,
        meanings=[(word, meaning) for word, meaning in MEANINGS.items() if word in kinds],
        data={**_data(story, run), "agents": agents},
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}",
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def _data(story: Story, run: DeterministicSimulation) -> dict[str, Any]:
    """Lanes go by their place, -1 for none. Rows go by theirs: the boot, each Step, then the end.

    Posts and cargoes go by their places too.
    """
    places = {name: place for place, name in enumerate(story.lanes())}
    posts = {id: place for place, id in enumerate(story.posts.known)}

    def numbered(ids: Iterable[str]) -> list[int]:
        return sorted({posts[id] for id in ids if id in posts})

    rows = [_row(row, places, numbered, story.posts.touched.get(row.step.index, ())) for row in story.rows]
    agents_view = story.agents_view()
    for row in agents_view:
        rows[row.step.index + 1]["actor"] = places.get(story.actor(row), -1)
    ending = str(run.finding.signature) if run.finding else story.outcome
    end = Row(Step(len(run.decisions), run.virtual_time, ending, "", False), [], [], [], [])
    rows.append({**_row(end, places, numbered, ()), "kind": "end"})
    cargoes: dict[Cargo, int] = {}
    messages = [
        {
            "label": printable(story.label(t)),
            "source": places[t.source],
            "target": places[t.target],
            "sent": t.sent_in + 1,
            "arrived": [index + 1 for index in t.arrived_in],
            "lost": None if t.lost_in is None else t.lost_in + 1,
            "why": printable(story.why_missing(t)),
            "cargo": cargoes.setdefault(story.posts.cargoes[t.id], len(cargoes)),
        }
        for t in story.trace.transmissions.values()
    ]
    return {
        "lanes": [printable(name) for name in places],
        "faulty": [places[name] for name in story.trace.faulty],
        "rows": rows,
        "failed": run.finding is not None,
        "culprit": story.culprit.step.index + 1 if story.culprit else None,
        "messages": messages,
        "cargoes": [
            {
                "kinds": [printable(kind) for kind in cargo.kinds],
                "fields": [_value(part) for field in cargo.fields for part in field],
                "speaker": places.get(cargo.speaker, -1),
                "posts": numbered(story.posts.carried(cargo)),
            }
            for cargo in cargoes
        ],
        "posts": [
            {"id": id, "author": post.author, "words": printable(quoted(post)), "text": _value(words(post))}
            for id, post in story.posts.known.items()
        ],
        "folds": {"all": _folds(story, story.rows, False), "agents": _folds(story, agents_view, True)},
        "periods": [
            {
                "kind": period.kind,
                "lane": places[period.lane],
                "start": period.start + 1,
                "end": len(rows) - 1 if period.end is None else period.end + 1,
            }
            for period in story.periods
            if period.lane in places
        ],
    }


def _folds(story: Story, rows: list[Row], agents: bool) -> list[dict[str, Any]]:
    return [
        {
            "first": rows[fold.again].step.index + 1,
            "last": rows[fold.end - 1].step.index + 1,
            "text": fold.words([row.step.index for row in rows[fold.start : fold.end]]),
        }
        for fold in story.folds(rows, agents=agents)
    ]


def _row(
    row: Row, places: dict[str, int], numbered: Callable[[Iterable[str]], list[int]], posts: Iterable[str]
) -> dict[str, Any]:
    step = row.step
    labels = {plain(t.message): t.label for t in (*row.arrived, *row.sent) if isinstance(t.message, bytes)}
    return {
        "kind": row.kind,
        "key": printable(step.key),
        "lane": places.get(step.lane, -1),
        "time": seconds(step.time),
        "gist": " · ".join(row.gist),
        "entries": [[printable(entry.text), entry.fault] for entry in row.entries],
        "marks": [[_value(mark.text), mark.tone, numbered(mark.posts), mark.agents] for mark in row.marks],
        "posts": numbered(posts),
        "handled": [
            [printable(h.node), *(_card(v, labels) for v in (h.event, *h.effects))] for h in step.handled
        ],
    }


def _value(text: str) -> str:
    return shorten(printable(text), limits.INSPECT_VALUE_LENGTH)


def _card(value: Any, labels: dict[str, str]) -> list[str]:
    """The type, then each field's name and value. As text, a large integer survives JavaScript.

    A Message's bytes are told by its label.
    """
    return [type_of(value), *(_value(labels.get(part, part)) for field in fields(value) for part in field)]
