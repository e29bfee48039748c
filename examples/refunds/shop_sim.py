"""The shop's busy day, simulated: python examples/refunds/shop_sim.py run refunds --runs 20"""

from functools import partial
from pathlib import Path

from shop import Bank, clerk, fixed_clerk

from sharness_sim import Runner, SafetyInvariant, read_incident


def setup(agent, model, reenactment):
    bank = Bank()

    def refunded_once(_):
        for order, count in bank.refunds.items():
            assert count == 1, f"order {order} is refunded {count} times"
        return True

    reenactment.cluster.agent("shop", lambda endpoint: agent(endpoint, bank), backend="asyncio")
    model.declare(SafetyInvariant("an order is refunded once", refunded_once))


INCIDENT = read_incident(Path(__file__).with_name("incident.json"), "shop")
REFUNDS = INCIDENT.scenario(partial(setup, clerk), "refunds")
FIXED = INCIDENT.scenario(partial(setup, fixed_clerk), "refunds-fixed")

if __name__ == "__main__":
    Runner([REFUNDS, FIXED]).main()
