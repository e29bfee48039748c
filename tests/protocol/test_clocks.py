"""Machines that sleep, and clocks that are wrong."""

import pytest

from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.io import Io
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.links.hub_clock import HubClock
from watched import TRIO, Watched, reason


def skewed(seconds, *, router_tells_time=True):
    script = Watched("alice", "bob", "carol")
    script.clock_errors["alice"] = seconds
    script.router_tells_time = router_tells_time
    script.restart("alice")
    return script


def problem(script):
    return script.one("alice", api.GetStatus()).problems.get("clock", "")


@pytest.mark.parametrize("kind", ["gather", "all_gather"])
@pytest.mark.parametrize(("seconds", "words"), [(90, "90 s ahead of"), (-90, "90 s behind"), (1, "")])
def test_ordinary_skew_is_survived_and_named(kind, seconds, words):
    script = skewed(seconds)
    assert (
        reason(script.send("alice", TRIO, "?", operation={"kind": kind, "deadline_seconds": 20})[0]) == "sent"
    )
    script.wait(18)
    assert script.inbox("alice") == []
    script.wait(7)
    assert [each["kind"] for each in script.inbox("alice")] == ["result"]
    assert words in problem(script) and bool(problem(script)) == bool(words)


@pytest.mark.parametrize("kind", ["gather", "all_gather"])
@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("told", [True, False])
def test_a_clock_that_is_far_out_is_named_in_the_error_and_the_status(kind, way, told):
    script = skewed(way * (limits.CLOCK_CORRECTION + 1), router_tells_time=told)
    [failure] = script.send("alice", TRIO, "?", operation={"kind": kind, "deadline_seconds": 20})
    assert "clock" in failure.message and "clock" in problem(script)
    assert ("will go wrong" in problem(script)) == told


@pytest.mark.parametrize("kind", ["gather", "all_gather"])
def test_deadlines_that_passed_during_a_suspend_fire_on_waking(kind):
    script = skewed(0)
    script.send("alice", TRIO, "?", operation={"kind": kind, "deadline_seconds": 3600})
    script.wait(10)
    for name in (*script.names, "router"):
        script.clock_errors[name] = 4000
    for name in script.names:
        script.tell(name, n.ClockJumped())
    script.wait(1)
    assert [each["kind"] for each in script.inbox("alice")] == ["result"]


def told(router_time, *, took=0):
    """The clock of an endpoint that said Hello at 1000 by its own."""
    io = Io(bytes(32))
    clock = HubClock(io)
    io.begin(1000)
    assert (clock.is_out, clock.problem) == (False, None)
    clock.asked()
    io.begin(1000 + took)
    clock.told(router_time)
    return clock, io


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    ("skew", "followed", "words"),
    [
        (limits.CLOCK_TOLERANCE, 0, None),
        (limits.CLOCK_TOLERANCE + 0.5, 1, "allows for that"),
        (limits.CLOCK_CORRECTION, 1, "allows for that"),
        (limits.CLOCK_CORRECTION + 0.5, 0, "will go wrong"),
    ],
)
def test_the_routers_time_is_kept_between_the_tolerance_and_the_limit(way, skew, followed, words):
    clock, io = told(1000 + way * skew)
    assert io.now == 1000 + followed * way * skew and clock.is_out == bool(words)
    assert words in clock.problem if words else clock.problem is None


@pytest.mark.parametrize(("router_time", "skew"), [(990, -10), (1000, 0), (1030, 0), (1060, 0), (1070, 10)])
def test_the_time_that_the_routers_answer_took_is_not_skew(router_time, skew):
    _, io = told(router_time, took=60)
    assert io.now == 1060 + skew


def test_alarms_move_with_a_correction_and_back_when_the_clock_is_set():
    clock, io = told(1000)
    io.set_alarm("due", 1100, print)
    io.finish()
    for router_time, delays in (1030, [70]), (1030, []), (1200, [0]), (1000, [100]):
        clock.told(router_time)
        assert [timer.delay for timer in io.finish()] == delays
    assert clock.problem is None


def test_a_peers_doubt_about_the_clock_ends_with_a_post_that_passes():
    script = skewed(-1000, router_tells_time=False)
    [failure] = script.send("alice", "agent:bob", "hello", expires_in=10)
    assert "agent:bob, so check both" in failure.message and "agent:bob" in problem(script)
    script.send("alice", "agent:bob", "hello", expires_in=5000)
    assert problem(script) == ""


@pytest.mark.parametrize("pauses", [False, True])
def test_by_default_a_slow_loop_is_held_unless_it_pauses(pauses):
    script, step = Watched("alice", "bob"), limits.LOOP_PAUSE - 1
    turns = int(limits.LOOP_NONSTOP // step) + 2
    for turn in range(turns):
        script.send("bob", "agent:alice", f"and {turn}?")
        script.wait(2 * step if pauses and turn == turns // 2 else step)
        script.send("alice", "agent:bob", str(turn))
    rules = [held.rule for held in script.held("bob")]
    assert rules == ([] if pauses else ["loop_breaker.nonstop_seconds: 14400 s without a pause"])
