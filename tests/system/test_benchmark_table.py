"""The benchmark's verdicts, from made-up figures. Nothing here is timed."""

from importlib import import_module

import pytest

from real import ROOT

CONDITIONS = {"machine": "2 cores", "software": "Linux", "commit": "abc1234", "quick": False}


@pytest.fixture
def markdown(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("benchmarks.table").markdown


def rows_of(text):
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if "|" in line]
    return {what: rest for what, *rest in lines}


def test_the_table_says_what_holds_what_does_not_and_what_was_not_judged(markdown):
    times = {
        "2": {"sharness": [6, 12, 60], "bare": [5, 10, 5], "jetstream": [0.25, 0.5, 0.25]},
        "4": {"sharness": [20], "bare": [10]},
    }
    short = {
        "posts": 900,
        "records": 900,
        "seconds": 1,
        "meanwhile_ms": {"median": 8, "worst": 9, "after": 7},
    }
    text = markdown(
        {
            "latency": {"ms": times, "versions": {"jetstream": "2.9"}, "conditions": CONDITIONS},
            "catch-up-unbatched": {**short, "conditions": CONDITIONS},
            "router": {"agents": 50, "mib": 40, "conditions": CONDITIONS | {"quick": True}},
        }
    )
    rows = rows_of(text)

    assert rows["One send, 2 members, against the bare pattern"] == [
        "1.2x (12 against 5 ms)",
        "at most 1.3x",
        "yes",
    ]
    assert rows["One send, 4 members, against the bare pattern"][-1] == "NO"
    assert rows["One send, 2 members, against Synapse"][-1] == "skipped"
    assert rows["Catching up on 900 posts in 900 records"][-1] == "too few posts"
    assert rows["One Router with 50 agents"][-1] == "quick run"
    assert rows["throughput"][0] == "not measured"
    assert text.endswith("Measured at commit abc1234, on 2 cores.\nLinux, JetStream 2.9.\n")


def test_round_trips_leave_out_work_and_a_group_is_judged_by_its_slowest_member(markdown):
    crowd = {"agents": 200, "few": 8, "cpu_seconds": {"few": 2, "all": 2.4}}
    parts = {
        "round-trips": {"ms": {"25": {"delivery": 70, "send": 170}, "100": {"delivery": 222, "send": 620}}},
        "far-throughput": {"delay_ms": 100, "in_flight": 64, "per_second": 119},
        "far-group": {"delay_ms": 100, "wait_ms": [400, 1900, 400, 400]},
        "recording": {
            "per_second": {"16": {"on": [95], "off": [100]}, "256": {"on": [80], "off": [100]}},
            "kib_per_post": [6],
        },
        "crowd-first": crowd | {"first": True, "finished": 200},
        "crowd": crowd | {"first": False, "finished": 199},
    }
    rows = rows_of(markdown({name: part | {"conditions": CONDITIONS} for name, part in parts.items()}))
    verdicts = {what: (measured.split(" (")[0], holds) for what, (measured, _, holds) in rows.items()}

    assert verdicts["Round trips to the Router for a direct delivery"] == ("1", "yes")
    assert verdicts["Round trips to the Router for its send"] == ("3", "NO")
    assert verdicts["64 in flight, at 100 ms each way"] == ("119 posts/s", "NO")
    assert verdicts["4 all posting, at 100 ms each way: each one's wait"] == ("1.9 s", "NO")
    assert verdicts["16 in flight, rate lost to `--record`"] == ("5%", "yes")
    assert verdicts["256 in flight, rate lost to `--record`"] == ("20%", "NO")
    assert verdicts["CPU for 200 first posts at once, against 8 at a time"] == ("1.2x", "yes")
    assert verdicts["CPU for 200 posts at once, against 8 at a time"] == ("over 1.2x", "NO")


def test_the_manual_leads_with_a_few_rows_and_counts_the_misses_that_it_folds_away(markdown):
    times = {"2": {"sharness": [6], "bare": [3], "synapse": [20]}, "4": {"sharness": [11], "bare": [10]}}
    measured = {"latency": {"ms": times, "conditions": CONDITIONS}}
    shown, hidden = markdown(measured).split("<details>")

    assert [what for what in rows_of(shown) if "send" in what] == ["One send, 2 members, against Synapse"]
    assert "Targets missed among them: 1<" in hidden
    assert rows_of(hidden)["One send, 2 members, against the bare pattern"][-1] == "NO"
