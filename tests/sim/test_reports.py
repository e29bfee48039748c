"""`verified` is never said of a run that cannot be repeated, and never hides what was not tested."""

import json
import random
import time
import uuid
from functools import cache
from itertools import count

import pytest

import real
import sharness
import sharness_sim as sim
from sharness_protocol.core import node as n
from sharness_sim.inspection import as_html, as_text
from toy_models import rally, run, scripted


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(setup, line="run toy"):
        with pytest.raises(SystemExit) as exit:
            sim.Runner([sim.Scenario("toy", setup)]).main(line.split())
        return exit.value.code, capsys.readouterr().out

    return command


def shop(handle, **options):
    def setup(model):
        cluster = sim.Cluster(model, ["ann", "shop"])
        cluster.agent("ann", lambda endpoint: endpoint.send("agent:shop", "One, please"))
        cluster.agent("shop", lambda e: sharness.serve(e, lambda delivery: handle(e, delivery), **options))

    return setup


def replying(words):
    async def handle(endpoint, delivery):
        await sharness.reply(endpoint, delivery, f"Your order is {words()}")

    return shop(handle)


@pytest.mark.parametrize("words", [uuid.uuid4, random.random, time.time])
def test_an_agent_that_draws_or_reads_the_clock_replays(command, words):
    assert command(replying(words))[0] == 0
    assert command(replying(words), "replay sim-artifacts/toy-0.json")[0] == 0


def by_address():
    clerks = [type("Clerk", (), {"number": number})() for number in range(8)]
    return [clerk.number for clerk in set(clerks)]


def cached():
    made = []
    load = cache(lambda: made.append(1))
    return lambda: (made.clear(), load(), len(made))[-1]


@pytest.mark.parametrize("words", [count().__next__, by_address, cached()], ids=["counter", "set", "cache"])
def test_an_agent_that_does_not_repeat_is_shown_with_its_line(command, words):
    status, text = command(replying(words))
    assert status == 3 and "toy: diverged" in text and "artifact   none" in text
    assert "one run:  " in text and text.count("Your order is") == 2
    assert f"{__file__}:" in text and " in handle" in text


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_node_that_does_not_repeat_on_a_rare_path_is_found(command, jobs):
    numbers = count()

    def setup(model):
        rare = model.seed == 7
        scripted(model, "a", Boot=lambda _: [n.Note("rare"), n.Send("a", next(numbers))] if rare else [])

    status, text = command(setup, f"run toy --runs 20 --jobs {jobs}")
    assert status == 3 and "the boot differs in Send.message" in text and "Scripted.handle" in text


BY_HASH = """
from sharness_protocol.core.node import Deliver
from sharness_sim import Runner, Scenario

class Speller:
    def handle(self, event, now):
        return [Deliver(letter) for letter in set("abcdefghijklmnop")]

print("starting")
Runner([Scenario("toy", lambda model: model.node("a", Speller))]).main()
"""


def test_an_order_that_goes_by_the_hash_seed_is_found(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    (tmp_path / "toy.py").write_text(BY_HASH)
    result = real.run(tmp_path / "toy.py", "run", "toy", "--out", tmp_path, program="python")
    assert result.returncode == 3 and "in a new process" in result.stdout
    assert "toy.py:6 in Speller.handle" in result.stdout


@pytest.mark.parametrize("options", [{}, {"on_error": lambda delivery, error: None}])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_failed_assert_in_a_handler_is_a_safety_violation(options, grouped, tmp_path):
    async def handle(endpoint, delivery):
        try:
            assert "Two" in delivery.text, "the wrong order"
        except AssertionError as error:
            raise (ExceptionGroup("tasks", [error]) if grouped else error) from None

    scenario = sim.Scenario("shop", shop(handle, **options))
    with pytest.raises(sim.SimulationFailed, match="the wrong order") as failure:
        sim.explore(scenario, 1, out=tmp_path, shrink_seconds=0)
    assert failure.value.report.failure_signature == "safety_violation: AssertionError in test_reports.handle"
    assert sim.replay(scenario, sim.ReplayArtifact.load(failure.value.report.artifact)).finding


@pytest.mark.parametrize("options", [{}, {"on_error": lambda delivery, error: None}])
def test_another_exception_in_a_handler_is_counted_and_shown(command, options):
    def setup(model):
        async def handle(endpoint, delivery):
            if model.time < 0.01:
                raise KeyError("price")

        shop(handle, **options)(model)

    status, text = command(setup, "run toy --runs 3")
    assert status == 0 and "a handler of shop-agent raised KeyError in test_reports.handle" in text
    assert "times: 3, runs: 3" in text and 'raise KeyError("price")' in text and "handler_error" in text


def idle_declarations(model):
    rally(model)
    model.declare(
        sim.FaultPolicy("too late", [sim.Crash("a")], after=5),
        sim.FaultPolicy("in time", [sim.Stall(0)], every=1),
        sim.FaultPlan([(0, sim.Restart("b"))]),
        sim.BoundedEventually("served", lambda _: False, within_time=1, after="fault_crash"),
    )


def test_every_report_lists_what_was_never_reached(command):
    report = json.loads(command(idle_declarations, "run toy --runs 20 --json")[1])
    assert report["never_reached"] == {
        "policies": ["too late"],
        "planned faults": ["restart b"],
        "milestones": ["fault_crash"],
    }
    scenario, traced = sim.Scenario("toy", idle_declarations), run(idle_declarations)[0]
    with pytest.warns(sim.SimulationWarning) as warned:
        assert sim.explore(scenario, 20).never_reached == report["never_reached"]
    assert sim.check_regression(scenario, report["artifact"], nearby=0).never_reached["milestones"]
    for text in (
        command(idle_declarations)[1],
        command(idle_declarations, f"replay {report['artifact']}")[1],
        str(warned[0].message),
        as_text(scenario, traced),
        as_html(scenario, traced).replace("&#39;", "'"),
    ):
        assert "'too late' never fired" in text and "'restart b' never struck" in text
        assert "the milestone 'fault_crash' was never reached" in text


def test_an_unmet_sometimes_fails_a_campaign_but_no_single_run(command):
    def setup(model):
        model.declare(sim.Sometimes("lucky", lambda _: model.seed == 5))

    status, text = command(setup, "run toy --runs 5")
    assert status == 3 and text.startswith("toy: untested: lucky")
    assert command(setup, "replay sim-artifacts/toy-4.json")[0] == 0
    assert command(setup, "run toy --runs 9 --jobs 2")[0] == 0
    with pytest.raises(sim.SimulationFailed, match="true in none of 5 runs"):
        sim.explore(sim.Scenario("toy", setup), 5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("lose", "ann", "ben", 1), "it can drop, delay, hold, reorder"),
        (("drop", "anne", "ben", 1), "none called anne"),
        (("drop", "ann", "router", 1), "none called router"),
        (("delay", "ann", "ben", 1, -1), "from 0 up"),
    ],
)
def test_a_link_fault_that_could_do_nothing_is_refused(arguments, cause):
    finding = run(lambda model: sim.Cluster(model, ["ann", "ben"]).link_faults.fault(*arguments))[0].finding
    assert finding.signature.outcome == "model_error" and cause in finding.detail


def test_an_unknown_strategy_is_refused():
    with pytest.raises(ValueError, match="no strategy is called best"):
        sim.explore(sim.Scenario("rally", rally), strategy="best")
