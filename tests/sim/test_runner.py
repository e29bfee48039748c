"""The commands, and the two functions for pytest."""

import json
import os
import pty
import subprocess
import sys
from functools import partial
from itertools import count

import pytest
from msgspec.structs import replace

import sharness
import sharness_sim as sim
from real import BIN, ROOT, ok, refusal, run
from sharness_protocol.core import node as n
from sharness_sim.scenarios import lost_write
from sharness_sim.scenarios.lost_write import LOST_WRITE
from toy_models import failing_seeds, rally, recorded, scripted

RALLY = sim.Scenario("rally", rally)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a Runner's command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(scenario, line):
        with pytest.raises(SystemExit) as exit:
            sim.Runner([scenario], name="sim").main(line.split())
        return subprocess.CompletedProcess(line, exit.value.code, *capsys.readouterr())

    return command


def report(result, status):
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def test_record_replay_shrink_and_inspect(tmp_path):
    installed = partial(run, program="sharness-sim")
    assert "lost-write" in ok(installed("list"))
    found = report(installed("run", "lost-write", "--runs", 500, "--jobs", 2, "--out", tmp_path, "--json"), 1)
    assert found["failure_signature"] == "safety_violation: acknowledged writes survive"
    again = report(installed("replay", found["artifact"], "--json"), 1)
    assert again["trace_digest"] == found["trace_digest"]
    small = report(installed("shrink", found["artifact"], "-o", tmp_path / "small.json", "--json"), 1)
    assert small["failure_signature"] == found["failure_signature"]
    assert small["actions"] <= 20 and small["shrinking"]["finished"]
    assert "acknowledged writes survive" in ok(installed("inspect", small["artifact"]))
    ok(installed("inspect", small["artifact"], "--html", tmp_path / "run.html"))
    assert "<html" in (tmp_path / "run.html").read_text()


@pytest.mark.parametrize("more", ["", "--keep-going"])
def test_the_report_is_the_same_for_any_number_of_jobs(command, more):
    closure = replace(LOST_WRITE, setup=lambda model: LOST_WRITE.setup(model))
    one, three = (
        report(command(closure, f"run lost-write --runs 100 --jobs {j} {more} --json"), 1) for j in (1, 3)
    )
    assert one == three
    assert one["seed"] == next(failing_seeds(LOST_WRITE))
    assert one["runs"] == (100 if more else one["seed"] + 1)


def test_keep_going_tallies_signatures_and_counters(command):
    def setup(model):
        model.facts["parity"] = "odd" if model.seed % 2 else "even"
        for _ in range(model.seed % 2 * 3):
            model.count("odd")
        model.declare(*(sim.SafetyInvariant(f"by {d}", lambda _, d=d: model.seed % d) for d in (3, 5)))

    scenario = sim.Scenario("a/../b", setup)
    found = report(command(scenario, "run a/../b --seed 1 --runs 10 --keep-going --out o --json"), 1)
    assert [
        (f["signature"]["name"], f["first_seed"], f["runs"], f["artifact"]) for f in found["failures"]
    ] == [
        ("by 3", 3, 3, "o/a-..-b-3.json"),
        ("by 5", 5, 2, "o/a-..-b-5.json"),
    ]
    assert found["counters"] == {"odd": {"total": 15, "runs": 5}}
    assert found["runs_by_fact"] == {"parity": {"odd": 5, "even": 5}}
    assert report(command(scenario, "replay o/a-..-b-5.json --json"), 1)["seed"] == 5


def test_without_a_failure_the_last_run_is_recorded(command):
    found = report(command(RALLY, "run rally --seed 5 --runs 3 --json"), 0)
    assert (found["outcome"], found["runs"], found["artifact"]) == (
        "verified",
        3,
        "sim-artifacts/rally-7.json",
    )
    assert "verified" in ok(command(RALLY, "replay sim-artifacts/rally-7.json"))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("run ralley", "there are rally"),
        ("run rally --runs 0", "--runs"),
        ("run rally --jobs 100000", "--jobs"),
        ("run rally --strategy best", "uniform"),
        ("run rally --out good.json", "cannot make the folder"),
        ("replay missing.json", "No such file"),
        ("replay .", "holds no recording"),
        ("replay old.json", "needs version 2 of the scenario"),
        ("shrink old.json", "no failure to shrink"),
        ("shrink good.json -o .", "is a folder"),
        ("inspect foreign.json", "the program that recorded it"),
        ("inspect good.json --html good.json", "the artifact itself"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, line, reason):
    for name, change in {"good": {}, "old": {"version": 2}, "foreign": {"name": "other"}}.items():
        recorded(replace(RALLY, **change)).save(f"{name}.json")
    assert reason in refusal(command(RALLY, line), 2)


@pytest.mark.parametrize("budget", ["actions", "artifact_bytes"])
def test_a_spent_budget_is_status_3(command, budget):
    found = report(command(replace(RALLY, budget=sim.ResourceBudget(**{budget: 5})), "run rally --json"), 3)
    assert found["failure_signature"] == f"budget_exhausted: {budget}"
    assert (found["artifact"] is None) == (budget == "artifact_bytes")


def test_a_diverging_artifact_is_status_3_and_is_not_shrunk(command):
    recorded(LOST_WRITE, next(failing_seeds(LOST_WRITE))).save("run.json")
    for line in ("replay run.json --json", "shrink run.json -o small.json --json"):
        assert report(command(replace(LOST_WRITE, setup=rally), line), 3)["outcome"] == "diverged"
    assert not os.path.exists("small.json")


def test_a_model_that_is_not_deterministic_is_named_as_such(command):
    lengths = count(5)
    found = report(command(sim.Scenario("leaky", lambda m: rally(m, next(lengths))), "run leaky --json"), 3)
    assert "not deterministic" in found["findings"][0]["detail"]
    assert found["artifact"] is None


def test_a_job_that_dies_is_reported(command):
    fatal = sim.Scenario("fatal", lambda model: model.seed == 3 and os._exit(1))
    assert "seed 3 died" in refusal(command(fatal, "run fatal --runs 9 --jobs 2"), 3)


def test_a_models_text_disturbs_neither_json_nor_the_terminal(command):
    def setup(model):
        print("hello")
        raise ValueError("\x1b[2J[bold]")

    assert report(command(sim.Scenario("x", setup), "run x --json"), 3)["outcome"] == "model_error"
    shown = command(sim.Scenario("x", setup), "run x --keep-going").stdout
    assert "\\x1b[2J[bold]" in shown and "\x1b" not in shown


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    line = [BIN / "sharness-sim", "run", "lost-write", "--runs", "2", "--out", tmp_path]
    subprocess.run(line, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.write(terminal, b".")  # so that the read cannot block
    assert b"1/2" in os.read(screen, 65536)
    os.close(screen), os.close(terminal)


def test_a_users_own_file_has_the_commands_and_never_imports_trio(tmp_path):
    lift = ROOT / "examples/lift.py"
    arguments = "run", "lift", "--runs", 200, "--jobs", 2, "--out", tmp_path, "--json"
    result = run("-X", "importtime", lift, *arguments, program=os.path.basename(sys.executable))
    assert report(result, 0)["counters"]["reopened"]["runs"] > 0
    assert "cyclopts" in result.stderr and " trio" not in result.stderr

    (tmp_path / "lift.py").write_text(lift.read_text().replace('n.CancelTimer("depart"), ', ""))
    broken = report(run(tmp_path / "lift.py", *arguments, program="python"), 1)
    assert broken["failure_signature"] == "safety_violation: never moves with open doors"


@pytest.fixture
def lost(tmp_path):
    with pytest.raises(AssertionError) as failure:
        sim.explore(LOST_WRITE, runs=500, out=tmp_path)
    assert failure.value.report.artifact in str(failure.value)
    return failure.value.report.artifact


def test_explore_fails_with_a_shrunk_artifact(lost):
    assert len(sim.replay(LOST_WRITE, sim.ReplayArtifact.load(lost)).decisions) <= 20


def test_explore_returns_the_report_of_a_verified_campaign():
    assert sim.explore(RALLY, runs=7).runs == 7
    with pytest.raises(ValueError, match="at least one run"):
        sim.explore(RALLY, runs=0)


class CarefulPrimary(lost_write.Primary):
    """Takes `Stored(n)` to mean write n alone."""

    def handle(self, event, now):
        if not isinstance(event, n.Received):
            return super().handle(event, now)
        copy = self._waiting.pop(event.message.number, None)
        return [n.Reply(copy.number, "ok"), n.Deliver(copy.key)] if copy else []


def test_check_regression_fails_before_the_fix_and_passes_after(lost, tmp_path, monkeypatch, capsys):
    with pytest.raises(AssertionError, match="The recorded failure is back"):
        sim.check_regression(LOST_WRITE, lost, out=tmp_path)
    monkeypatch.setattr(lost_write, "Primary", CarefulPrimary)
    check = sim.check_regression(replace(LOST_WRITE, version=2), lost)
    assert check.followed == check.recorded and check.schedules > 100
    assert f"followed {check.followed} of" in capsys.readouterr().out
    sim.explore(LOST_WRITE, runs=300)


def test_check_regression_sees_through_a_fix_that_only_moves_the_bug(tmp_path):
    def unlucky(number):
        def setup(model):
            rally(model, 3)
            scripted(
                model, "c", Boot=lambda _: [n.Choose("x", range(3))], Chosen=lambda e: [n.Note(str(e.value))]
            )
            model.declare(sim.SafetyInvariant("lucky", lambda s: number not in s.counters))

        return sim.Scenario("dice", setup)

    artifact = recorded(unlucky("1"), next(failing_seeds(unlucky("1"))))
    sim.check_regression(unlucky("2"), artifact, nearby=0)
    with pytest.raises(AssertionError, match="lucky"):
        sim.check_regression(unlucky("2"), artifact, out=tmp_path)


def test_check_regression_refuses_to_pass_on_what_it_cannot_follow(lost):
    with pytest.raises(AssertionError, match=r"no longer fits rally \(followed 0 of"):
        sim.check_regression(RALLY, lost)


def test_a_missed_horizon_shows_what_the_handler_raised(command):
    async def handle(delivery):
        raise KeyError("price")

    def setup(model):
        cluster = sim.Cluster(model, ["ann", "shop"])
        cluster.agent("ann", lambda endpoint: endpoint.send("agent:shop", "One, please"))
        cluster.agent("shop", lambda endpoint: sharness.serve(endpoint, handle))
        model.declare(sim.BoundedEventually("served", lambda _: False, within_time=5))

    assert "KeyError('price')" in command(sim.Scenario("shop", setup), "run shop").stdout


def test_a_misspelt_fault_is_named(command):
    def setup(model):
        rally(model)
        model.declare(sim.FaultPolicy("dies", [sim.Crash("nobdy")], every=1))

    result = command(sim.Scenario("typo", setup), "run typo --strategy uniform")
    assert result.returncode == 3 and "no Node or agent called nobdy" in result.stdout
