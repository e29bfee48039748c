"""A member that commits alone must not fork the conversation."""

from functools import partial

from sharness_sim import Scenario, describe, explore
from sharness_sim.scenarios.campaign import FAULTS_UNTIL, Campaign


def _lone_commit(model):
    """Nobody hears alice, and dave cannot stage in round 0, so she commits alone: the edge of a fork."""

    def admits(name, _, data):
        label = describe(data)
        hidden = label.startswith("alice:") or (
            name == "dave" and "ACTION r0" in label and "NEXT" not in label
        )
        return model.time > FAULTS_UNTIL or " h0 " in label or not hidden

    Campaign(model, 4, byzantine=False).chatter(20)
    for name in ("bob", "carol", "dave"):
        model.host(name).links["router"].towards(name).gate = partial(admits, name)


LONE_COMMIT = Scenario("lone-commit", _lone_commit)


def test_a_lone_commit_is_carried_and_does_not_fork(tmp_path):
    assert "carry_signed" in explore(LONE_COMMIT, 10, out=tmp_path).counters
