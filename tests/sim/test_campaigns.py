"""A short slice of each campaign."""

from collections import Counter

import pytest
from msgspec.structs import replace

from sharness_sim import Explorer, Inputs, simulate
from sharness_sim.scenarios import (
    ACTORS,
    BYZANTINE,
    CHAT,
    FAULTS,
    NORMS,
    RECOVERY,
    ROUTER_ORDER,
    THREADS,
    deadlines,
    stories,
)
from sharness_sim.scenarios.aimed_crashes import kinds_of
from sharness_sim.scenarios.tricks import ROLL_CALL

PROTOCOL = {"round_changed", "carry_signed", "post_refused", "record_fetched", "genesis_contested"}
SLICES = [
    (FAULTS, 25, PROTOCOL | {"fault_crash", "fault_partition", "fault_link", "fault_policy", "router_gap"}),
    (BYZANTINE, 15, PROTOCOL | {"contradiction_kept"}),
    (NORMS, 15, {"operation_concluded", "send_blocked"}),
    (RECOVERY, 20, {"recovery_started", "record_fetched"}),
    (THREADS, 15, {"post_stale", "file_received"}),
    (ACTORS, 10, {"supervisor_restart", "fault_crash", "fault_reset"}),
    (ROUTER_ORDER, 20, {"router_resumed", "router_gap"}),
    (CHAT, 20, {"fault_crash"}),
]
MOST_SEEDS = 300


def runs(scenario, seeds):
    return (simulate(scenario, Inputs(seed), Explorer(seed)) for seed in range(seeds))


def described(run):
    return f"seed {run.inputs.seed}: {run.finding.signature.name}: {run.finding.detail}"


@pytest.mark.parametrize(("scenario", "least", "reaches"), SLICES, ids=[row[0].name for row in SLICES])
def test_seeds_are_verified_until_every_trick_has_happened(scenario, least, reaches):
    roll_call = simulate(scenario, Inputs(ROLL_CALL - 1), Explorer(0))
    happened = Counter(dict.fromkeys([*reaches, *roll_call.reached["sometimes"]], 0))
    for run in runs(scenario, MOST_SEEDS):
        assert not run.finding, described(run)
        happened.update(run.reached["sometimes"] | {name: name in run.counters for name in reaches})
        if run.inputs.seed + 1 >= least and all(happened.values()):
            break
    assert [name for name, times in happened.items() if not times] == []


@pytest.mark.parametrize("seed", [20321, 20754], ids=["crash-after-rollback", "unsure-in-a-later-round"])
def test_recoveries_that_once_failed(seed):
    run = simulate(RECOVERY, Inputs(seed), Explorer(seed))
    assert not run.finding, described(run)


def test_a_new_table_is_a_new_kind_of_write():
    changes = {b"novel/1": b"row", b"inbox/1": None}
    assert list(kinds_of(changes, {})) == ["put_novel", "delete_inbox"]


def test_a_lone_commit_is_carried_and_does_not_fork():
    reached = set()
    for run in runs(replace(FAULTS, setup=stories.lone_commit), 40):
        assert not run.finding, described(run)
        reached |= run.counters.keys()
        if {"lone_commit", "carry_signed"} <= reached:
            break
    assert {"lone_commit", "carry_signed"} <= reached


@pytest.mark.parametrize(
    ("story", "seeds"),
    [
        (stories.by_turns, 10),
        (stories.large_post, 3),
        (stories.lone_refusal, 8),
        (deadlines.outage, 20),
        (deadlines.long_sleep, 4),
        (deadlines.far_clock, 8),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_rare_story_is_verified(story, seeds):
    for run in runs(replace(FAULTS, setup=story), seeds):
        assert not run.finding, described(run)
