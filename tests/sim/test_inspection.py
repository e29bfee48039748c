"""`as_text` and `as_html`, on scripted runs. tests/integration/test_run_page.py has the browser."""

import html
import json
import re

import pytest
from msgspec import Struct
from msgspec.structs import replace

from sharness_protocol.core import limits
from sharness_protocol.identity.cards import Card
from sharness_sim.engine.run import simulate
from sharness_sim.engine.scenario import Inputs, ResourceBudget, Scenario
from sharness_sim.inspection import as_html, as_text, watching_lies
from sharness_sim.inspection.repeats import Fold, find_folds
from sharness_sim.scenarios import SCENARIOS
from sharness_sim.simulated_cluster import Cluster, card_of
from sharness_sim.wiretap import Wiretap
from traced_runs import (
    HOSTILE,
    Script,
    countdown,
    eventful,
    hostile,
    lunch,
    of_cluster,
    pair,
    retrying,
    traced,
    with_a_liar,
)


@pytest.fixture(scope="module")
def short():
    return traced(eventful, "lose *>*", "duplicate *>*")


@pytest.fixture(scope="module")
def long():
    return traced(countdown, budget=ResourceBudget(actions=20_000))


@pytest.fixture(scope="module")
def nasty():
    return traced(hostile, name=HOSTILE, description=HOSTILE)


def data_of(page):
    return json.loads(re.search(r'<script id="run"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def test_text_tells_a_short_run_in_full(short):
    text = as_text(*short)
    for expected in (
        r"Signature +safety_violation: a stays up",
        r"Detail +it does not hold",
        r"fault_crash +2",
        r"! +2 s +b +crash b for 1s",
        r"lose \*>\* +lost Ping\(number=1\) from a to b",
        r"got Ping\(number=2\) again",
        rf"X +{len(short[1].decisions) - 1} +7 s +crash a",
    ):
        assert re.search(expected, text), expected
    numbers = re.findall(r"^ +[!X]? +(\d+) +[\d.]+ s", text.partition("\nSteps (")[2], re.MULTILINE)
    assert list(map(int, numbers)) == list(range(len(short[1].decisions)))


def test_text_tells_a_long_run_by_its_faults_and_last_steps(long):
    steps = as_text(*long).partition("\nSteps:")[2]
    assert "crash b" in steps and "restart b" in steps and " 19999 " in steps
    assert steps.count("deliver") == limits.INSPECT_LAST_STEPS
    assert "X" not in steps  # no one step used up the budget


def test_text_of_a_model_reaches_the_terminal_as_text(nasty):
    text = as_text(*nasty)
    assert text.replace("\n", "").isprintable()
    assert r"[red]\x1b[2J\x9b\u202e" in text
    assert "raise AssertionError(HOSTILE)" in text
    assert r"lone \ud800" in text


def test_link_faults_change_the_evidence_and_last_until_their_scope_ends():
    def setup(model, faulty):
        cluster = Cluster(model, ["alice", "bob"])
        model.agent("alice-agent", idle)
        if faulty:
            model.plan(cluster.link_faults.fault("hold", "alice", "bob", 2), 1)

    async def idle():
        pass

    assert "router-conformance (no link fault" in as_text(*traced(lambda model: setup(model, False)))
    run = traced(lambda model: setup(model, True))
    assert "fault-tolerance (a link fault" in as_text(*run)
    data = data_of(as_html(*run))
    assert data["lanes"] == ["registry", "router", "alice", "alice-agent", "bob"]
    [period] = data["periods"]
    assert (period["kind"], period["lane"]) == ("link", 4)
    assert [data["rows"][period[edge]]["time"] for edge in ("start", "end")] == ["1 s", "3 s"]


def test_page_has_each_period_and_the_fate_of_each_message(short):
    data = data_of(as_html(*short))
    time = [row["time"] for row in data["rows"]]
    assert [
        (p["kind"], data["lanes"][p["lane"]], time[p["start"]], time[p["end"]]) for p in data["periods"]
    ] == [
        ("down", "b", "2 s", "3 s"),
        ("partitioned", "a", "4 s", "5 s"),
        ("down", "a", "7 s", "7 s"),
    ]
    assert [(m["label"], len(m["arrived"]), m["lost"] is not None) for m in data["messages"]] == [
        ("Ping(number=1)", 0, True),
        ("Ping(number=2)", 2, False),
        ("Ping(number=3)", 0, True),
        (f"Ping(number={2**60 + 1})", 1, False),
    ]
    assert data["rows"][data["culprit"]]["key"] == "crash a"


def test_page_refers_to_nothing_outside_itself(short):
    page = as_html(*short).replace("http://www.w3.org/2000/svg", "")
    assert not re.search(r"https?:|\b(src|href)=|url\(|@import", page)
    assert "default-src 'none'" in html.unescape(page)


def test_a_setup_that_fails_is_still_explained():
    run = traced(lambda model: model.host("absent"))
    assert "no Node or agent called absent" in as_text(*run)
    assert "no Node or agent called absent" in as_html(*run)


@pytest.mark.parametrize("explain", [as_text, as_html])
def test_a_run_without_a_trace_is_refused(explain):
    scenario = Scenario("pair", pair)
    with pytest.raises(ValueError, match="trace=True"):
        explain(scenario, simulate(scenario, Inputs(0), Script()))


def test_a_run_too_long_for_a_page_is_refused(short, monkeypatch):
    monkeypatch.setattr(limits, "INSPECT_PAGE_STEPS", 5)
    with pytest.raises(ValueError, match="shrink it first"):
        as_html(*short)


def test_every_commit_is_marked_and_no_message_is_only_bytes():
    scenario, run = of_cluster(lunch)
    data = data_of(as_html(scenario, run))
    commits = [mark for row in data["rows"] for mark in row["marks"] if mark[1] == "commit"]
    for post in range(len(data["posts"])):
        assert sum(post in posts for _, _, posts, _ in commits) == 4
    assert len(data["posts"]) == 5 and any(len(posts) > 1 for _, _, posts, _ in commits)
    assert not re.search(r"<\d+ bytes", str(data["cargoes"]))
    assert not re.search(
        r"'message', '<\d+ bytes", str([row["handled"] for row in data["rows"] if row["kind"] == "message"])
    )
    assert any(message["lost"] for message in data["messages"])
    assert all(message["why"] for message in data["messages"] if not message["arrived"])


def test_a_kind_of_message_that_has_no_words_is_told_by_its_fields(monkeypatch):
    class Handover(Struct):
        card: Card
        digest: bytes
        chunks: tuple[bytes, ...]

    scenario, run = of_cluster(retrying)
    message, opened = Handover(card_of("ann"), bytes(32), (bytes(900),)), Wiretap.open
    monkeypatch.setattr(Wiretap, "open", lambda *given: (t := opened(*given)) and replace(t, message=message))
    cargo = next(c for c in data_of(as_html(scenario, run))["cargoes"] if c["kinds"] == ["handover"])
    assert cargo["fields"][4:] == ["card", "the card of ann", "digest", "000000", "chunks", "900 bytes"]


def test_watching_for_lies_changes_no_step_of_a_run_of_real_actors():
    [actors] = [scenario for scenario in SCENARIOS if scenario.name == "actors"]
    actors = replace(actors, budget=ResourceBudget(actions=150))
    plain, watched = (simulate(s, Inputs(3), Script(), trace=True) for s in (actors, watching_lies(actors)))
    assert any(step.handled for step in plain.trace.steps) and watched.trace.steps == plain.trace.steps


def test_text_names_a_faulty_member_and_its_lies():
    text = as_text(*of_cluster(with_a_liar))
    assert re.search(r"Faulty +dave", text) and "lie: " in text


def test_the_agents_view_has_no_step_of_the_protocol_and_tells_a_loop_once():
    run = of_cluster(retrying)
    told = as_text(*run, agents=True).partition("What agents did")[2]
    assert re.search(r"sends “Today\?”.*got a message.*chose slot: 09:00.*19 more times.*X ", told, re.DOTALL)
    assert len(told.splitlines()) < 12 and not re.search("PROPOSE|storage|router", told)
    assert re.search(r"1\d more times", as_text(*run))  # other steps come between the first few


@pytest.mark.parametrize(
    ("items", "folds"),
    [
        ("", []),
        ("abab", []),
        ("aaaa", []),
        ("xaaaaay", [Fold(1, 2, 6)]),
        ("abababa", [Fold(0, 2, 6)]),
        ("aabaabaabccccc", [Fold(0, 3, 9), Fold(9, 10, 14)]),
    ],
)
def test_only_whole_repeats_that_save_room_are_folded(items, folds):
    assert find_folds(items) == folds
