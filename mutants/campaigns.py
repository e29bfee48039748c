"""The first seeds of each campaign, as tests, so that each can be picked or skipped by itself."""

import pytest

from sharness_sim import Explorer, Inputs, simulate
from sharness_sim.scenarios import BYZANTINE, FAULTS, NORMS, RECOVERY, THREADS

SEEDS = 16


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(
    "scenario", [FAULTS, BYZANTINE, NORMS, RECOVERY, THREADS], ids=lambda scenario: scenario.name
)
def test_a_run_is_verified(scenario, seed):
    assert simulate(scenario, Inputs(seed), Explorer(seed)).finding is None
