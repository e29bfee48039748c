"""Which contracts can run at all, which casts suit them, and which operations a move may start."""

import msgspec
import pytest
from msgspec.structs import replace

from rooms import contract
from sharness_protocol.communication.content import data_part, json_size, text_part
from sharness_protocol.core import limits
from sharness_protocol.firewall.toml_file import TomlError
from sharness_protocol.norms.collectives import Question
from sharness_protocol.norms.contract_check import check
from sharness_protocol.norms.contract_drawing import draw_dot, draw_mermaid, draw_text
from sharness_protocol.norms.contract_file import parse_contract
from sharness_protocol.norms.contracts import Asking, Move, to_json


def moving(**fields):
    return {"moves": [{"name": "go", "role": "chair", "to": "done"} | fields]}


@pytest.mark.parametrize(
    ("state", "problem"),
    [
        ({"on_timeout": "done"}, "go together"),
        ({"final": True} | moving(), "a final state has no moves"),
        ({"final": True, "timeout_seconds": 1, "on_timeout": "done"}, "a final state has no moves"),
        ({"timeout_seconds": 1, "on_timeout": "gone"}, "there is no state gone"),
        (moving(to="gone"), "there is no state gone"),
        (moving(role="gone"), "move go: there is no role gone"),
        (moving(schema={"type": 1}), "move go: $.type"),
        (moving(schema={"type": 1}, ask={"kind": "all_gather"}), "move go: $.type"),
        (moving(ask={"kind": "all_reduce"}), "takes reduce"),
        (moving(ask={"kind": "all_gather", "min_seconds": 6, "max_seconds": 5}), "above max_seconds"),
    ],
)
def test_a_state_that_cannot_run(state, problem):
    found = contract(open=moving(), odd=state).problem()
    assert found.startswith("states.odd: ") and problem in found


def test_a_contract_starts_somewhere_and_fits_in_a_post(monkeypatch):
    sound = contract(open=moving(ask={"kind": "all_gather", "min_seconds": 5, "max_seconds": 5}))
    assert "must be a state" in replace(sound, start="gone").problem()
    assert "64 bits" in contract(open=moving(schema={"const": 2**64})).problem()
    monkeypatch.setattr(limits, "CONTRACT_BYTES", size := json_size(to_json(sound)))
    assert sound.problem() is None
    assert replace(sound, name="tests").problem() == f"it is larger than {size} bytes"


@pytest.mark.parametrize(
    ("cast", "problem"),
    [
        ({"chair": ["a"]}, "exactly the roles chair, floor"),
        ({"chair": ["a"], "floor": []}, "floor needs distinct members"),
        ({"chair": ["a"], "floor": ["b", "b"]}, "floor needs distinct members"),
        ({"chair": ["a"], "floor": ["stranger"]}, "floor needs distinct members"),
        ({"chair": ["a", "b"], "floor": ["b"]}, "chair takes one agent"),
    ],
)
def test_a_cast_that_does_not_suit(cast, problem):
    sound = contract(open=moving())
    assert sound.cast_problem({"chair": ["a"], "floor": ["a", "b"]}, ("a", "b")) is None
    assert problem in sound.cast_problem(cast, ("a", "b"))


def test_a_move_starts_only_the_operation_that_it_asks_for():
    asking = Asking(kind="all_reduce", reduce="max", sealed=True, schema={}, min_seconds=5, max_seconds=9)
    move, question = Move(name="go", role="r", to="s", ask=asking), Question("all_reduce", 5, {}, "max", True)
    assert move.misfit([], question) is move.misfit([], replace(question, deadline_seconds=9)) is None
    changes = {"reduce": "min", "sealed": False, "include_self": True, "schema": None}
    for field, value in *changes.items(), ("deadline_seconds", 4.5), ("deadline_seconds", 9.5):
        assert "does not start" in move.misfit([], replace(question, **{field: value}))
    free = Asking(kind="all_gather")
    fits = [free.fits(Question("all_gather", seconds, {})) for seconds in (0.1, 86400, 86401)]
    assert fits == [True, True, False]


def test_a_move_with_a_schema_takes_one_data_part_and_any_text():
    move = Move(name="go", role="r", to="s", schema={"const": 1})
    assert move.misfit([text_part("here"), data_part(1)], None) is None
    assert "exactly one" in move.misfit([data_part(1)] * 2, None)


@pytest.mark.parametrize(
    "states",
    [
        {"open": {"timeout_seconds": 0, "on_timeout": "done"}},
        {"open": moving(ask={"kind": "all_gather", "min_seconds": -1})},
        {"open": {"novelty": 1}},
        {"open": {"moves": moving()["moves"] * (limits.CONTRACT_MOVES + 1)}},
    ],
)
def test_a_peers_contract_must_have_the_right_shape(states):
    with pytest.raises(msgspec.ValidationError):
        contract(**states)


AUCTION = """\
version = 1
name = "lot"
start = "open"
roles = { bidders = "many" }

[states.open]
timeout_seconds = 0.5
on_timeout = "late"

[[states.open.moves]]
name = "call"
role = "bidders"
to = "done"
in_turn = true
ask = { kind = "All_Reduce", reduce = "max", sealed = true }

[states.late]
moves = [{ name = "poll", role = "bidders", to = "done", ask = { kind = "all_gather" } }]

[states.done]
final = true
"""


def test_drawings_show_turns_operations_and_final_states():
    auction, call = parse_contract(AUCTION), "call by bidders in turn, asking sealed all_reduce max"
    assert draw_text(auction).split("\n") == [
        *("open (start)", f"  {call} -> done", "  after 0.5 s -> late"),
        *("late", "  poll by bidders, asking all_gather -> done", "done (final)"),
    ]
    assert [line for line in draw_mermaid(auction).split("\n    ") if "[*]" in line] == [
        "[*] --> s0",
        "s2 --> [*]",
    ]
    assert {'"open" [peripheries=1]', '"done" [peripheries=2]'} <= set(draw_dot(auction)[:-2].split("\n    "))


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ('{ bidders = "many" }', "7", "line 4: roles: expected a table"),
        ('{ bidders = "many" }', "{}", "line 4: roles: name 1 to 32 roles"),
        ("states.late", 'states."too late"', "a name is 1 to 40"),
        ("in_turn = true", "schema = 7", "line 14: states.open.moves[1].schema: a schema is a table"),
        ("in_turn = true", "in_turn = 7", "line 14: states.open.moves[1].in_turn: write true or false"),
        ('"max"', '"mean"', "line 15: states.open.moves[1].ask.reduce: write majority"),
        (
            "version = 1",
            "version = 1\nflavour = 1",
            "line 2: flavour: unknown key: the keys here are version",
        ),
    ],
)
def test_a_slip_in_a_file_is_placed(old, new, error):
    with pytest.raises(TomlError) as raised:
        parse_contract(AUCTION.replace(old, new))
    assert error in str(raised.value)


def test_a_contract_that_is_too_large_as_a_whole_has_no_line(monkeypatch):
    monkeypatch.setattr(limits, "CONTRACT_BYTES", 10)
    with pytest.raises(TomlError, match=r"^it is larger"):
        parse_contract(AUCTION)


TIMED = {"timeout_seconds": 1, "on_timeout": "open"}


@pytest.mark.parametrize(
    ("state", "roles", "findings"),
    [
        (moving(to="open"), ["chair"], ["dead_end"]),
        (moving(to="open", in_turn=True), ["chair"], ["held"]),
        (moving(to="open", in_turn=True) | TIMED, ["chair"], []),
        (moving(to="open", in_turn=True) | TIMED, ["chair", "floor"], ["held"]),
        (moving(to="open", ask={"kind": "all_gather"}) | TIMED, ["chair"], ["held"]),
    ],
)
def test_an_endless_contract_must_keep_moving(state, roles, findings):
    endless = contract(open=state)
    endless = replace(endless, states={"open": endless.states["open"]}, roles=dict.fromkeys(roles, "many"))
    assert [finding.kind for finding in check(endless)] == findings
