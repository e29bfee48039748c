"""Campaigns in which some Nodes run the released code. As a program, it has the commands of `sharness-sim`.

All that it needs of a Scenario is that it builds a `Cluster`. The faults and the checkers are the Scenario's.
"""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

from msgspec.structs import replace

from integration.released_nodes import load, released_node
from integration.released_source import extract
from sharness_sim import Cluster, Crash, Runner
from sharness_sim.checkers.refusals import Refusals
from sharness_sim.scenarios import BYZANTINE, FAULTS, NORMS, norms_campaign, stories

_SERVICES = "router", "registry"
_UPGRADES_UNTIL = 8
"""Virtual seconds. A campaign's own faults go on for longer."""


def _draw_upgrades(seed, names):
    """The Nodes that start on released code, each with the time at which it is upgraded, or None."""
    random, old = Random(f"releases/{seed}"), []
    while not 0 < len(set(old) - {"registry"}) <= len(names):  # a Registry alone is too little of a mix
        old = random.sample(names, random.randint(0, len(names)))
        old += [service for service in _SERVICES if random.random() < 0.4]
    return {name: random.uniform(0, _UPGRADES_UNTIL) if random.random() < 0.3 else None for name in old}


def mixed(scenario):
    """`scenario`, with some Nodes on released code. Some of those are upgraded, and keep their store."""
    build = Cluster.__init__

    def build_mixed(cluster, model, names, *, wrap=lambda name, node: node, **options):
        upgrades = _draw_upgrades(model.seed, list(names))
        router_options = {key: options[key] for key in options.keys() & {"backlog_messages"}}

        def choose(name, node):
            role = name if name in _SERVICES else "endpoint"
            if name not in upgrades:
                model.count(f"present_{role}")
            elif upgrades[name] is not None and model.time >= upgrades[name]:
                model.count(f"upgraded_{role}")
            else:
                model.count(f"released_{role}")
                node = released_node(name, cluster.policies.get(name), **router_options)
            return wrap(name, node)

        build(cluster, model, names, wrap=choose, **options)
        model.facts["released"] = " ".join(sorted(upgrades))
        for name, at in upgrades.items():
            if at is not None:
                model.plan(Crash(name, 0.1), at)

    def setup(model):
        with patch.object(Cluster, "__init__", build_mixed):
            built = scenario.setup(model)
        assert "released" in model.facts, f"{scenario.name} built no Cluster"
        for watcher in model.watchers:
            if isinstance(watcher, Refusals):  # a released author gives up a post that a minority refuses
                watcher.excused.update(model.facts["released"].split())
        return built

    return replace(scenario, name=f"mixed-{scenario.name}", setup=setup)


# The other stories ask for what the release cannot do, such as reaching a peer that is away.
MIXED_FAULTS = mixed(replace(FAULTS, setup=stories.free_for_all))
MIXED_NORMS = mixed(replace(NORMS, setup=norms_campaign.free_for_all))
MIXED_BYZANTINE = mixed(BYZANTINE)
SCENARIOS = MIXED_FAULTS, MIXED_BYZANTINE, MIXED_NORMS

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        load(extract(Path(folder), "protocol"))
        Runner(SCENARIOS, name="make mixed-sim").main()
