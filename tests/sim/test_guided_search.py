"""Guided search reaches what random search does not, and its runs are ordinary runs."""

import runpy

import pytest
from clinic_sim import BOOKING

import sharness_sim as sim
from real import ROOT

ELECTION = runpy.run_path(str(ROOT / "examples/election.py"))["ELECTION"]
BUDGET = 400


@pytest.mark.parametrize("seed", [0, 100_000])
def test_it_finds_a_bug_that_needs_four_leader_changes_in_a_row(seed, tmp_path):
    with pytest.raises(sim.SimulationFailed, match="the balance survives") as failure:
        sim.explore(ELECTION, BUDGET, seed=seed, strategy="guided", out=tmp_path, shrink_seconds=0)
    run = sim.replay(ELECTION, sim.ReplayArtifact.load(failure.value.report.artifact))
    (ledger,) = (e["item"] for e in run.trace.steps[-1].handled[0].effects if e["type"] == "Deliver")
    assert run.outcome == "safety_violation" and ledger[0].endswith("leads")


@pytest.mark.parametrize("seed", [0, 100_000])
def test_random_search_does_not_within_the_same_budget(seed):
    assert sim.explore(ELECTION, BUDGET, seed=seed).counters["fault_partition"].total > BUDGET


def test_the_report_depends_on_the_seed_and_not_on_the_jobs():
    one, two, other = (
        sim.explore(ELECTION, 40, seed=seed, strategy="guided", jobs=jobs)
        for seed, jobs in ((0, 1), (0, 2), (1000, 1))
    )
    assert one == two != other


def test_it_works_on_a_cluster_of_agents(tmp_path):
    with pytest.raises(sim.SimulationFailed, match="one slot for each patient"):
        sim.explore(BOOKING, 200, seed=1000, strategy="guided", out=tmp_path, shrink_seconds=0)
