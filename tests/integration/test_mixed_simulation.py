"""Released and present Nodes in one simulated network, under the campaigns' faults and checkers."""

import inspect

import pytest
from msgspec.structs import replace

from integration import released_source
from integration.mixed_scenarios import MIXED_BYZANTINE, MIXED_FAULTS, MIXED_NORMS
from integration.released_nodes import RELEASED, Untranslatable, load, released_node, translate
from sharness_protocol.communication import sealing
from sharness_protocol.core.node import Boot
from sharness_protocol.firewall.policy import parse_policy
from sharness_sim import Explorer, Inputs, explore, simulate
from sharness_sim.scenarios import FAULTS


@pytest.fixture(scope="module", autouse=True)
def tree(tmp_path_factory):
    load(tree := released_source.extract(tmp_path_factory.mktemp("released"), "protocol"))
    return tree


def test_a_clone_without_the_released_commit_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(released_source, "COMMIT", "1234567" + "0" * 33)
    with pytest.raises(LookupError, match=r"released commit 1234567.*git fetch --unshallow"):
        released_source.extract(tmp_path)


@pytest.mark.parametrize("name", ["alice", "router", "registry"])
def test_a_released_node_runs_released_code(name, tree):
    wrapped = released_node(name)
    assert inspect.getfile(type(wrapped.node)).startswith(str(tree.parent / "released"))
    assert all(type(effect).__module__ == Boot.__module__ for effect in wrapped.handle(Boot(bytes(32)), 0))


def test_a_value_crosses_whole_or_not_at_all():
    policy = parse_policy('[sign]\ndeny = ["bob"]\ndeny_text = ["veto"]')
    crossed = translate(policy, RELEASED)
    assert type(crossed.sign.deny_text).__module__.startswith(RELEASED)
    assert (crossed.sign.deny, crossed.sign.deny_text.sources) == ({"bob"}, ("veto",))
    novelty = type("Novelty", (), {"__module__": Boot.__module__})()
    with pytest.raises(Untranslatable, match="Novelty"):
        translate(replace(policy, check=novelty), RELEASED)
    with pytest.raises(Untranslatable, match="Novelty"):
        released_node("alice").handle(novelty, 0)


def test_mixed_releases_keep_every_guarantee_under_faults(tmp_path):
    counters = explore(MIXED_FAULTS, 36, out=tmp_path, shrink_seconds=15).counters
    ages, roles = ("released", "present", "upgraded"), ("endpoint", "router", "registry")
    mixes = {f"{age}_{role}" for age in ages for role in roles}
    assert mixes | {"send_certified", "round_changed", "post_refused", "record_fetched"} <= set(counters)


@pytest.mark.parametrize("scenario", [MIXED_BYZANTINE, MIXED_NORMS], ids=lambda scenario: scenario.name)
def test_mixed_releases_keep_them_with_faulty_members_and_under_norms(scenario, tmp_path):
    counters = explore(scenario, 8, out=tmp_path, shrink_seconds=15).counters
    assert {"released_endpoint", "present_endpoint", "send_certified"} <= set(counters)


def test_only_the_mix_notices_a_change_that_the_release_cannot_follow(monkeypatch):
    """Present members now seal their letters in another way, on which they all agree."""
    tags = {"sealed": "another"}
    digest = sealing.digest
    monkeypatch.setattr(sealing, "digest", lambda tag, data: digest(tags.get(tag, tag), data))

    def finding(scenario, seed):
        return simulate(scenario, Inputs(seed), Explorer(seed)).finding

    seed = next(seed for seed in range(10) if finding(MIXED_FAULTS, seed))
    assert finding(MIXED_FAULTS, seed).signature.name == "honest posts end"
    assert finding(FAULTS, seed) is None
