"""A slip in a user's model is refused or reported. It never just makes the model test less."""

import sys
from collections import deque
from decimal import Decimal
from itertools import count
from uuid import UUID

import pytest

import sharness_sim as sim
from sharness_protocol.core import node as n
from toy_models import Scripted, rally, recorded, run, scripted

pytestmark = pytest.mark.filterwarnings("error::sharness_sim.SimulationWarning")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def toy(*declarations, also=lambda model: None):
    def setup(model):
        rally(model)
        model.count("served")
        model.declare(*declarations)
        also(model)

    return sim.Scenario("toy", setup)


def booting(*effects):
    return lambda model: scripted(model, "c", Boot=lambda _: effects)


def never(_):
    return False


async def awaited(*_):
    return False


def yielding(_):
    yield


def test_a_condition_whose_milestone_no_run_reached_is_untested():
    with pytest.raises(sim.SimulationFailed, match="milestone 'servd' was never reached") as failure:
        sim.explore(toy(sim.BoundedEventually("ends", never, 1, after="servd")), 3)
    report = failure.value.report
    assert (report.failure_signature, report.exit_status) == ("untested: ends", 3)


def test_one_run_that_reaches_the_milestone_is_enough():
    waits = sim.BoundedEventually("ends", lambda _: True, 1, after="rare")
    assert sim.explore(toy(waits, also=lambda model: model.seed == 1 and model.count("rare")), 3).runs == 3


@pytest.mark.parametrize("milestone", ["fault_crash", "fault_restart", "fault_pause"])
def test_waiting_for_a_fault_that_the_search_left_out_is_a_warning_if_it_is_declared(milestone):
    dies = sim.FaultPolicy("dies", [sim.Crash("a", 1)])
    scenario = toy(dies, sim.BoundedEventually("recovers", never, 1, after=milestone))
    undeclared = milestone == "fault_pause"
    with (pytest.raises if undeclared else pytest.warns)(
        sim.SimulationFailed if undeclared else sim.SimulationWarning, match=f"{milestone}' was never reached"
    ):
        sim.explore(scenario, 2, strategy="calm")


@pytest.mark.parametrize(
    "kind", [sim.SafetyInvariant, sim.Sometimes, lambda *given: sim.BoundedEventually(*given, 1), None]
)
@pytest.mark.parametrize(
    "holds", [awaited, yielding, lambda snapshot: snapshot.is_up, lambda _: (False, "it broke")]
)
def test_a_condition_that_could_never_be_false_is_refused(kind, holds):
    finding = run(toy(kind("it", holds) if kind else sim.Quiescence(holds)).setup)[0].finding
    assert finding.signature.outcome == "model_error" and "could never be false" in finding.detail


class Sleepy(sim.Watcher):
    stepped = awaited


async def leave():
    sys.exit(0)


@pytest.mark.parametrize(
    ("also", "cause"),
    [
        (lambda model: model.declare(Sleepy()), "Sleepy.stepped would never run"),
        (lambda model: model.request("a", 1, on_reply=awaited), "on_reply would never run"),
        (lambda model: setattr(model, "observe", awaited), "observe would never run"),
        (lambda model: model.agent("c", leave), "SystemExit"),
        (lambda model: sim.FaultPolicy("f", [], after="served"), "one milestone as on"),
        (lambda model: sim.BoundedEventually("e", never, float("nan")), "from 0 up"),
        (lambda model: sim.Delay(seconds=-1).check(model), "from 0 up"),
        (lambda model: setattr(sim.Cluster(model, ["ann"]).owner("ann"), "policy", ""), "'policy'"),
        (booting(n.Close("a")), "no Link joins c and a"),
        (booting(n.Reply(7, "done")), "no such Request"),
    ],
)
def test_a_slip_is_refused(also, cause):
    finding = run(toy(also=also).setup)[0].finding
    assert finding.signature.outcome == "model_error" and cause in finding.traceback


@pytest.mark.parametrize("setup", [awaited, yielding])
def test_a_setup_that_would_never_run_is_refused(setup):
    with pytest.raises(sim.SimulationFailed, match="setup would never run"):
        sim.explore(sim.Scenario("toy", setup), 1)


class Misspelt(sim.Watcher):
    def steped(self, node, event, effects):
        self.fail("never called")


def emptied(model):
    model.observe = lambda snapshot: list(snapshot.delivered("a"))
    model.declare(sim.SafetyInvariant("empties", lambda seen: seen.clear() or True))


def rewritten(model):
    booting(n.Deliver([1]))(model)
    model.declare(sim.SafetyInvariant("empties", lambda seen: seen.delivered("c")[1].clear() or True))


def too_late(model):
    model.request("a", "hello", at=500)
    model.declare(sim.Quiescence(lambda snapshot: snapshot.delivered("b")[1:]))


def reading(read):
    return toy(sim.SafetyInvariant("unserved", lambda snapshot: not read(snapshot.counters)))


@pytest.mark.parametrize(
    ("scenario", "warning"),
    [
        (sim.Scenario("toy", lambda model: None), "no Node or agent"),
        (toy(also=lambda model: (scripted(model, "till"), model.record("til", "sold"))), "mean till"),
        (toy(Misspelt()), "nothing calls Misspelt.steped"),
        (toy(also=lambda model: setattr(model, "latancy", max)), "did you mean latency"),
        (reading(lambda counters: counters["servd"]), "reads the counter 'servd'"),
        (reading(lambda counters: counters.get("servd")), "reads the counter 'servd'"),
        (reading(lambda counters: "servd" in counters), "reads the counter 'servd'"),
        (toy(sim.Quiescence(lambda _: True)), "before anything had happened"),
        (toy(also=too_late), "'request 1 to a' was never made"),
        (toy(also=emptied), "a condition changes the Observation"),
        (toy(also=rewritten), "a list was changed after c delivered it"),
        (toy(sim.FaultPolicy("f", [sim.Stall(1), sim.Lose("a", "a")], 9, every=1)), "'lose a>a' never"),
        (toy(also=lambda model: sim.Cluster(model, ["ann"], checks={"ann": never})), "never asked"),
    ],
)
def test_a_slip_that_might_be_meant_is_a_warning(scenario, warning):
    with pytest.warns(sim.SimulationWarning, match=warning):
        sim.explore(scenario, 6, strategy="uniform")


def test_what_only_looks_like_a_slip_is_not_reported():
    scenario = toy(
        sim.SafetyInvariant("no errors", lambda snapshot: snapshot.counters.copy()["errors"] == 0),
        sim.SafetyInvariant("no losses", lambda snapshot: snapshot.counters["losses"] == 0),
        sim.FaultPolicy("f", [sim.Stall(1), sim.Stall(2)], 9, every=1, weights=[1, 0]),
        also=lambda model: (setattr(model, "mine", []), model.request("a", "hello", at=5)),
    )
    assert sim.explore(scenario, 6, strategy="uniform").never_reached == {}


def test_a_watcher_cannot_take_away_a_nodes_effects():
    class Thief(sim.Watcher):
        def stepped(self, node, event, effects):
            effects.clear()

    assert run(toy(Thief()).setup)[0].trace.digest() == run(toy().setup)[0].trace.digest()


class Slotted:
    __slots__ = ("number",)

    def __init__(self, number):
        self.number = number


def looped(number):
    message = Scripted(number=number)
    message.me = message
    return message


@pytest.mark.parametrize(
    "wrap", [Slotted, looped, Decimal, lambda x: UUID(int=x), lambda x: deque([x]), lambda x: bytearray([x])]
)
def test_a_difference_inside_any_kind_of_message_is_found(wrap):
    def sending(number):
        return toy(also=lambda model: booting(n.Send("c", wrap(number())))(model))

    assert sim.explore(sending(lambda: 1), 1).outcome == "verified"
    with pytest.raises(sim.SimulationFailed, match=rf"diverged(.|\n)*differs in {type(wrap(1)).__name__}\."):
        sim.explore(sending(count().__next__), 1)


def test_a_counter_that_does_not_repeat_is_found():
    numbers = count()
    with pytest.raises(sim.SimulationFailed, match="counted 1 times in one run, and 0 in the next"):
        sim.explore(toy(also=lambda model: model.count(f"order {next(numbers)}")), 1)


def short(snapshot):
    return len(snapshot.delivered("b")) < 4


@pytest.mark.parametrize(
    ("failed", "now"),
    [
        (sim.SafetyInvariant("it", short), []),
        (sim.Quiescence(never), [sim.SafetyInvariant("other", bool)]),
        (
            sim.BoundedEventually("it", never, 1),
            [sim.BoundedEventually("it", never, 1, after="gone"), sim.BoundedEventually("other", bool, 1)],
        ),
    ],
)
def test_a_regression_check_fails_once_nothing_could_see_the_failure(failed, now):
    with pytest.raises(AssertionError, match="no longer tests toy: no run checked"):
        sim.check_regression(toy(*now), recorded(toy(failed)), nearby=1)


def test_a_regression_check_warns_if_the_condition_may_have_been_renamed():
    artifact = recorded(toy(sim.SafetyInvariant("it", short)))
    sim.check_regression(toy(sim.SafetyInvariant("it", bool)), artifact, nearby=1)
    with pytest.warns(sim.SimulationWarning, match="was it renamed"):
        sim.check_regression(toy(sim.SafetyInvariant("new", bool)), artifact, nearby=1)
