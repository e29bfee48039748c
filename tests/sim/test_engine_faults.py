"""Faults strike where they matter, wrong ones are refused, and a model cannot cheat the engine."""

import datetime
import fcntl
import pydoc
import random
import secrets
import sqlite3
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from time import time as imported_time

import pytest
import trio

import sharness_sim as sim
from sharness_protocol.core import node as n
from toy_models import run, scripted, seen


def replays(setup, result):
    scenario = sim.Scenario("toy", setup)
    seed = result.inputs.seed
    traced = sim.simulate(scenario, sim.Inputs(seed), sim.Explorer(seed), trace=True)
    return sim.replay(scenario, sim.ReplayArtifact.of(scenario, traced)).outcome == traced.outcome


def ticking(model, name="a", **more):
    """A Node whose Timer fires at 1 s, and which notes what its clock then says."""
    times = []

    class Ticking:
        def handle(self, event, now):
            if isinstance(event, n.TimerFired):
                times.append((model.time, now - 1_900_000_000))
            return [n.SetTimer("t", 1)] if isinstance(event, n.Boot) else []

    model.node(name, Ticking, **more)
    return times


@pytest.mark.parametrize(
    ("faults", "fired"),
    [
        ([(0.5, sim.Pause("a", 5))], (5.5, 5.5)),
        ([(0.5, sim.Suspend("a", 5))], (6, 6)),
        ([(0.5, sim.ClockSkew("a", -90))], (1, -89)),
        ([(0.5, sim.Pause("a", 5)), (2, sim.Crash("a", 0))], (3, 3)),
    ],
)
def test_when_a_timer_fires_and_what_the_clock_says(faults, fired):
    def setup(model):
        model.times = ticking(model)
        model.declare(sim.FaultPlan(faults))

    assert run(setup, 0, "calm")[1].times == [fired]


def test_a_paused_node_loses_no_message_and_holds_up_nobody_else():
    def setup(model):
        scripted(model, "a", Boot=lambda _: [n.SetTimer("t", 1)], TimerFired=lambda _: [n.Send("b", 1)])
        scripted(model, "b")
        model.times = ticking(model, "c")
        model.declare(sim.FaultPlan([(0.5, sim.Pause("b", 9))]))

    result, model = run(setup, 0, "calm")
    assert (len(seen(model, "b", n.Received)), result.virtual_time, model.times) == (1, 9.5, [(1, 1)])


def test_a_narrow_link_carries_one_message_after_another():
    def setup(model):
        model.bandwidth = lambda source, target: 100
        scripted(model, "a", LinkUp=lambda _: [n.Send("b", bytes(200)), n.Send("b", bytes(100))])
        scripted(model, "b")
        model.link("a", "b")

    assert run(setup, 0, "calm")[0].virtual_time == 3


def test_a_policy_strikes_while_an_agent_sleeps_and_that_replays():
    def setup(model):
        async def agent():
            for _ in range(200):
                await trio.lowlevel.checkpoint()
            await trio.sleep(2)

        model.agent("a", agent)
        model.declare(sim.FaultPolicy("dies", [sim.Crash("a")]))

    results = [run(setup, seed, "mixed")[0] for seed in range(100)]
    asleep = [result for result in results if [entry.time for entry in result.ledger] == [1]]
    assert len(asleep) >= 5
    assert asleep[0].decisions.keys[asleep[0].faults[0]] == "crash a while idle"
    assert replays(setup, asleep[0])


def test_a_policy_on_a_milestone_strikes_only_right_after_it():
    def setup(model):
        def tick(event):
            number = int(event.timer) + 1
            return [n.Note("third")] * (number % 3 == 0) + [n.SetTimer(str(number), 0)] * (number < 9)

        scripted(model, "a", Boot=lambda _: [n.SetTimer("0", 0)], TimerFired=tick)
        model.declare(sim.FaultPolicy("aimed", [sim.Crash("a")], on="third"))

    results = [run(setup, seed, "uniform")[0] for seed in range(100)]
    assert {tuple(result.faults) for result in results} == {(), (3,), (6,), (9,)}
    assert all(replays(setup, result) for result in results[:20])


def test_weights_make_an_option_or_a_fault_likelier():
    def setup(model):
        scripted(model, "a", Boot=lambda _: [n.Choose("c", "xyz", (1, 9, 0)), n.SetTimer("t", 0)])
        model.declare(sim.FaultPolicy("f", [sim.Stall(1), sim.Stall(2)], every=1, weights=(1, 9)))

    runs = [run(setup, seed, "uniform") for seed in range(300)]
    options = Counter(seen(model, "a", n.Chosen)[0].value for _, model in runs)
    stalls = Counter(result.virtual_time for result, _ in runs)
    assert options["y"] > 4 * options["x"] > 0 == options["z"]
    assert stalls[2] > 4 * stalls[1] > 0


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (sim.NetworkPartition(("alise",)), "did you mean alice"),
        (sim.NetworkPartition("alice"), "write ['alice']"),
        (sim.NetworkPartition(()), "cuts nothing"),
        (sim.NetworkPartition(("alice", "bob")), "cuts nothing"),
        (sim.Lose(), "talk over Links"),
        (sim.Delay("alice", "bob"), "talk over Links"),
        (sim.Duplicate(target="bop"), "did you mean bob"),
        (sim.Disconnect("alice", "alice"), "no Link joins"),
        (sim.Pause("nobody", 1), "no Node or agent called nobody"),
        (sim.Crash("alice", -1), "from 0 up"),
        (sim.NetworkPartition(("alice",), -1), "from 0 up"),
    ],
)
def test_a_fault_that_could_do_nothing_is_refused(fault, cause, planned):
    def setup(model):
        for name in ("alice", "bob"):
            ticking(model, name, links_only=True)
        model.link("alice", "bob")
        model.declare(sim.FaultPlan([("never", fault)]) if planned else sim.FaultPolicy("f", [fault]))

    finding = run(setup, 0, "calm")[0].finding
    assert finding.signature.outcome == "model_error" and cause in finding.detail


def test_a_run_says_what_it_never_reached():
    def setup(model):
        scripted(model, "a", Boot=lambda _: [n.Note("up"), n.SetTimer("t", 1)])
        model.declare(
            sim.FaultPolicy("late", [sim.Crash("a")], after=5),
            sim.FaultPlan([(0, sim.Restart("a"))]),
            sim.BoundedEventually("x", lambda _: False, within_time=1, after="upp"),
            sim.Sometimes("up"),
            sim.Sometimes("later", lambda snapshot: snapshot.time == 1),
            sim.Sometimes("down", lambda snapshot: not snapshot.is_up("a")),
        )

    assert run(setup, 0, "uniform")[0].reached == {
        "policies": {"late": False},
        "planned faults": {"restart a": False},
        "milestones": {"upp": False},
        "sometimes": {"up": True, "later": True, "down": False},
        "conditions": {"x": False},
    }


def test_clocks_and_randomness_belong_to_the_run():
    def setup(model):
        async def agent():
            await trio.sleep(5)
            model.drawn = uuid.uuid4(), random.random(), secrets.token_hex()
            model.clocks = time.time(), imported_time(), datetime.datetime.now().timestamp(), time.monotonic()

        model.agent("a", agent)

    state = random.getstate()
    first, again, other = (run(setup, seed, "calm")[1] for seed in (1, 1, 2))
    assert first.drawn == again.drawn and not set(first.drawn) & set(other.drawn)
    assert first.clocks == (1_900_000_005, 1_900_000_005, 1_900_000_005, 5)
    assert random.getstate() == state and uuid.uuid4() != first.drawn[0] and time.time() < 1_900_000_000


def test_a_crash_frees_the_agents_locks_and_loses_what_it_had_not_committed():
    def setup(model):
        model.lives = []

        async def agent():
            file = sim.own(open(model.folder / "log", "a"))  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            db = sqlite3.connect(model.folder / "db", timeout=0)
            db.execute("CREATE TABLE IF NOT EXISTS t (x)")
            rows = db.execute("SELECT x FROM t").fetchall()
            model.lives.append((rows, (model.folder / "log").read_text()))
            db.execute("INSERT INTO t VALUES ('kept')")
            db.commit()
            file.write("unflushed")
            db.execute("INSERT INTO t VALUES ('lost')")
            await trio.sleep(2)

        model.agent("a", agent)
        model.declare(sim.FaultPlan([(1, sim.Crash("a", 0))]))

    result, model = run(setup, 0, "calm")
    assert result.finding is None
    assert model.lives == [([], ""), ([("kept",)], "")]
    assert not model.folder.exists()


class Plain:
    def __init__(self, entries):
        self.entries = entries


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("kind", ["dataclass", "plain"])
def test_a_message_arrives_as_it_was_sent(kind, linked):
    @dataclass(frozen=True)
    class Local:
        entries: list

    def setup(model):
        log = [1]
        model.latency = lambda source, target: 1

        def send(_):
            return [n.Send("b", (Local if kind == "dataclass" else Plain)(log)), n.SetTimer("t", 0)]

        scripted(
            model, "a", TimerFired=lambda _: log.append(2) or [], **{"LinkUp" if linked else "Boot": send}
        )
        scripted(model, "b")
        if linked:
            model.link("a", "b")

    assert seen(run(setup, 0, "calm")[1], "b", n.Received)[0].message.entries == [1]


def test_an_unchanged_message_that_equals_only_itself_is_still_itself():
    message = ("token", Plain([]), object())

    def setup(model):
        scripted(model, "a", Boot=lambda _: [n.Send("b", message)])
        scripted(model, "b")

    assert seen(run(setup, 0, "calm")[1], "b", n.Received)[0].message == message


def test_a_condition_gets_a_snapshot_and_is_warned_if_it_reaches_past_it():
    def meddle(snapshot):
        snapshot.counters["meddled"] += 1
        return snapshot.seed == 0

    def setup(model):
        ticking(model)
        model.declare(sim.SafetyInvariant("meddles", meddle))

    result = run(setup, 0, "calm")[0]
    assert (result.finding, result.counters) == (None, {})
    assert [warning.name for warning in result.warnings] == ["a condition uses the model's seed"]


@pytest.mark.parametrize("name", sim.__all__)
def test_help_works_for_every_public_name(name):
    assert pydoc.render_doc(getattr(sim, name))
