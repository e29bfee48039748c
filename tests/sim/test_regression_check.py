"""`check_regression` makes the recorded faults happen, however the agent has changed, or says it cannot."""

from functools import partial

import clinic_sim
import pytest
import trio

import sharness
import sharness_sim as sim
from real import ROOT
from sharness_protocol.core import node as n
from toy_models import failing_seeds, recorded, scripted

DOUBLE_BOOKING = ROOT / "examples/booking/double-booking.json"


async def sleep(endpoint, delivery):
    await trio.sleep(0.5)


async def checkpoints(endpoint, delivery):
    for _ in range(3):
        await trio.lowlevel.checkpoint()


async def one_more_reply(endpoint, delivery):
    await sharness.reply(endpoint, delivery, "One moment.", slot=1)


def clinic(change, places, fixed=False):
    """The tutorial's agent, which also does `change` at some places."""

    async def agent(endpoint, calendar, ask_model):
        async def handle(delivery):
            async def at(place):
                if place in places:
                    await change(endpoint, delivery)

            await at("first")
            slot = await ask_model(delivery.text, await calendar.free_slots())
            await at("chosen")
            booked = await calendar.book(slot, delivery.sender, key=delivery.delivery_id if fixed else None)
            await at("booked")
            await sharness.reply(endpoint, delivery, f"See you at {booked}.")

        if "start" in places:
            await sleep(endpoint, None)
        await sharness.serve(endpoint, handle)

    return sim.Scenario("booking", partial(clinic_sim.setup, agent))


@pytest.mark.parametrize("places", ["first", "chosen", "booked", "start first chosen booked"])
@pytest.mark.parametrize("change", [sleep, checkpoints, one_more_reply])
def test_a_change_that_is_no_fix_does_not_pass(change, places, tmp_path):
    with pytest.raises(sim.SimulationFailed, match="The recorded failure is back"):
        sim.check_regression(
            clinic(change, places), DOUBLE_BOOKING, nearby=30, out=tmp_path, shrink_seconds=0
        )


@pytest.mark.parametrize("change", [sleep, checkpoints, one_more_reply])
def test_the_fix_passes_with_the_same_changes(change):
    check = sim.check_regression(clinic(change, "first booked", fixed=True), DOUBLE_BOOKING, nearby=10)
    assert (check.faults, check.missed_faults) == (["crash clinic-agent for 0s"], [])


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (lambda *_, **__: sim.FaultPlan([]), "is in no Fault Policy"),
        (lambda name, faults, every: sim.FaultPolicy(name, [sim.Crash("ann", 0)]), "is in no Fault Policy"),
        (partial(sim.FaultPolicy, after=50), "could not strike near"),
        (partial(sim.FaultPolicy, on="never"), "could not strike near"),
    ],
    ids=["deleted", "another victim", "too late", "never offered"],
)
def test_it_says_so_if_the_crash_cannot_happen(policy, cause, monkeypatch):
    monkeypatch.setattr(clinic_sim, "FaultPolicy", policy)
    with pytest.raises(AssertionError, match=f"(?s)made 0 of 1 faults.*'crash clinic-agent for 0s' {cause}"):
        sim.check_regression(clinic_sim.BOOKING, DOUBLE_BOOKING, nearby=2)
    with pytest.warns(sim.SimulationWarning, match=cause):
        sim.check_regression(clinic_sim.BOOKING, DOUBLE_BOOKING, nearby=0, require_faults=False)


def test_a_crash_during_start_up_does_not_count(monkeypatch):
    monkeypatch.setattr(clinic_sim, "BoundedEventually", lambda *_, **__: sim.FaultPlan([]))
    idle = sim.Scenario("booking", partial(clinic_sim.setup, lambda *_: trio.sleep(1)))
    with pytest.raises(AssertionError, match="could not strike near"):
        sim.check_regression(idle, DOUBLE_BOOKING, nearby=0, at_least=0.4)


def careless(padding):
    """It fails if it dies twice while it waits with the door open."""

    def setup(model):
        left_open = []

        async def agent():
            assert len(left_open) < 2
            for _ in range(padding):
                await trio.sleep(0.1)
            left_open.append(True)
            await trio.sleep(2)
            left_open.pop()
            await trio.sleep(2)

        model.agent("a", agent)
        model.declare(sim.FaultPolicy("dies", [sim.Crash("a", 0)], times=2))

    return sim.Scenario("careless", setup)


def test_each_of_several_faults_is_moved(tmp_path):
    artifact = recorded(careless(0), next(failing_seeds(careless(0))))
    with pytest.raises(sim.SimulationFailed, match="The recorded failure is back"):
        sim.check_regression(careless(3), artifact, out=tmp_path, shrink_seconds=0)


class Spill(sim.Fault, frozen=True):
    def apply(self, model):
        pass

    def __str__(self):
        return "spill coffee"


@pytest.mark.parametrize("fault", [sim.Crash("a"), Spill()])
def test_a_planned_fault_must_still_be_planned(fault):
    def planning(*faults):
        def setup(model):
            scripted(model, "a", Boot=lambda _: [n.SetTimer("t", 0.5)])
            model.declare(sim.FaultPlan([(1, fault) for fault in faults]))

        return sim.Scenario("plan", setup)

    artifact = recorded(planning(fault))
    assert sim.check_regression(planning(fault), artifact, nearby=0).faults == [str(fault)]
    with pytest.raises(AssertionError, match="no Fault Plan brought it about"):
        sim.check_regression(planning(), artifact, nearby=0)
