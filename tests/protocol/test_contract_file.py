import re
from pathlib import Path

import msgspec
import pytest

from sharness.contract_library import SHIPPED, load_contract
from sharness_protocol.firewall.toml_file import TomlError
from sharness_protocol.norms.contract_check import check
from sharness_protocol.norms.contract_drawing import draw_dot, draw_mermaid, draw_text
from sharness_protocol.norms.contract_file import parse_contract
from sharness_protocol.norms.contracts import Contract, to_json

REVIEW = """\
version = 1
name = "review"
start = "open"

[roles]
author = "one"

[states.open]
timeout_seconds = 60
on_timeout = "done"

[[states.open.moves]]
name = "submit"
role = "author"
to = "done"
schema = { type = "integer" }

[states.done]
final = true
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('{ type = "integer" }', """'{"type": "integer"}'"""),
        ("\n", "\r\n"),
        ("version", "\ufeffversion"),
        ("60", '"60"'),
        ("60", "60.0"),
        ('"done"', '" Done"'),
        ("states.done", "states.Done"),
        ('"one"', '"One"'),
        ("[[states.open.moves]]", "[states.open.moves]"),
        ('name = "review"', 'name = "review"\nnotice_seconds = 300'),
    ],
)
def test_other_spellings_are_the_same_contract(old, new):
    assert parse_contract(REVIEW.replace(old, new)).hash() == parse_contract(REVIEW).hash()


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("version = 1", "version = 2\nnovelty = 1", "line 1: version: this sharness reads version 1, not 2"),
        ("version = 1", "", "version: it is missing"),
        ("role =", "rol =", "line 14: states.open.moves[1].rol: unknown key: did you mean role?"),
        ('role = "author"', "", "line 12: states.open.moves[1]: role is missing"),
        ('role = "author"', 'role = "editor"', "line 14: states.open.moves[1].role: there is no role editor"),
        ('to = "done"', 'to = "gone"', "line 15: states.open.moves[1].to: there is no state gone"),
        ('on_timeout = "done"', "", "line 8: states.open: timeout_seconds and on_timeout go together"),
        ('start = "open"', 'start = "done"', "line 3: start: done must be a state, and not a final one"),
        ("60", '"1 minute"', "line 9: states.open.timeout_seconds: write a number of seconds"),
        ("60", "nan", "line 9: states.open.timeout_seconds: write a number of seconds"),
        ('"one"', '"two"', 'line 5: roles: name 1 to 32 roles, each "one" or "many"'),
        ('"review"', '"Obey me"', "line 2: name: a name is"),
        ("true", "True", "line 19: not valid TOML"),
        ('{ type = "integer" }', "'{type}'", "line 16: states.open.moves[1].schema: the text is not JSON"),
        ('type = "integer"', "const = 2030-01-01", "line 16: states.open.moves[1].schema: data holds a date"),
        ('type = "integer"', '"$ref" = "a.json"', "nothing is fetched"),
        ("final = true", "final = true\n[states.DONE]", "done is named twice"),
        ("final = true", "#" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_gives_the_place_and_the_cause(old, new, error):
    with pytest.raises(TomlError) as raised:
        parse_contract(REVIEW.replace(old, new))
    assert error in str(raised.value)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_contract_is_sound_and_keeps_its_hash_in_a_post(name):
    contract = load_contract(name)
    assert (contract.name, check(contract)) == (name, [])
    assert msgspec.convert(to_json(contract), Contract).hash() == contract.hash()


def machine(text):
    """`s: a>t *>u` is a state s, with a move by role a to t and a timeout to u. `end` is final."""
    states = {}
    for line in text.split(";"):
        name, _, arrows = line.strip().partition(":")
        state = states[name] = {"moves": [], "final": name == "end"}
        for role, to in (arrow.split(">") for arrow in arrows.split()):
            if role == "*":
                state |= {"timeout_seconds": 1, "on_timeout": to}
            else:
                state["moves"].append({"name": "go", "role": role, "to": to})
    fields = {"version": 1, "name": "m", "start": "s", "roles": {"a": "one", "b": "one"}, "states": states}
    return msgspec.convert(fields, Contract)


@pytest.mark.parametrize(
    ("text", "findings"),
    [
        ("s: a>end b>end; end", []),
        ("s: a>end *>end; lost: a>end; end", [("unreachable", "lost")]),
        ("s: a>t *>end; t: b>u; u: a>t; end", [("dead_end", "t"), ("dead_end", "u")]),
        ("s: a>end b>s; end", [("held", "s")]),
        ("s: a>end *>s; end", [("held", "s")]),
        ("s: a>end b>t; t: *>s; end", [("held", "s")]),
        ("s: a>t *>t; t: a>end; end", [("held", "t")]),
        ("s: a>t *>t; t: b>s *>s", []),
        ("s: a>t; t: b>s *>s", [("held", "s")]),
        ("s: a>t *>t; t:", [("dead_end", "t")]),
    ],
)
def test_findings(text, findings):
    assert [(finding.kind, finding.state) for finding in check(machine(text))] == findings


def test_the_manuals_contract_is_sound():
    manual = (Path(__file__).parents[2] / "docs/contracts.md").read_text()
    [text] = re.findall(r"```toml\n(version.*?)```", manual, re.DOTALL)
    assert check(parse_contract(text)) == []


def test_drawings():
    contract = parse_contract(REVIEW)
    assert (
        draw_text(contract) == "open (start)\n  submit by author -> done\n  after 60 s -> done\ndone (final)"
    )
    assert {"[*] --> s0", "s0 --> s1: submit by author", "s1 --> [*]"} <= set(
        draw_mermaid(contract).split("\n    ")
    )
    assert '"open" -> "done" [label="after 60 s"]' in draw_dot(contract)
