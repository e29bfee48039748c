"""By default the loop breaker stops a loop at any pace, and leaves real work alone."""

import random
from itertools import count, cycle, islice

import pytest

from sharness_protocol.communication.content import text_part
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import Codec, encode
from sharness_protocol.firewall.loops import Exchange
from sharness_protocol.firewall.policy import LoopBreaker
from watched import Watched, data

HOUR = 3600


def first_trip(gaps, posts=None, chat=True, most=3000):
    """The turn at which the default breaker trips and its rule, or None."""
    exchange, now, posts = Exchange(), 1e9, posts or map(str, count())
    for turn, gap in enumerate(islice(gaps, most), 1):
        now += gap
        exchange = exchange.saw([text_part(next(posts))]).saw([text_part(next(posts))])
        exchange, rule = exchange.turn(LoopBreaker(), now, chat=chat)
        if rule:
            return turn, rule.partition(":")[0].removeprefix("loop_breaker.")
    return None


@pytest.mark.parametrize("gap", [0.5, 10, 130, 900, 6 * HOUR])
def test_chat_that_never_takes_a_break_is_stopped_at_any_pace(gap):
    chance = random.Random(1)
    turn, rule = first_trip(gap * chance.uniform(0.5, 1.5) for _ in count())
    assert limits.LOOP_TURNS < turn < limits.LOOP_TURNS + 5 and rule == "max_turns"


@pytest.mark.parametrize("gap", [0, 5, 130, HOUR])
def test_chat_that_says_nothing_new_is_stopped_early(gap):
    chance = random.Random(1)
    thanks = (chance.choice(["Thanks!", "You're welcome!", "Bye!", "Take care.", "👍"]) for _ in count())
    turn, rule = first_trip(cycle([gap]), thanks)
    assert turn < 2 * limits.LOOP_REPEATS and rule == "max_repeats"


def test_programs_get_ten_times_as_many_turns():
    assert first_trip(cycle([130]), chat=False) == (2002, "max_turns")
    assert first_trip(cycle([130]), cycle(["done?", "no"]), chat=False) == (202, "max_repeats")


def test_real_work_is_left_alone():
    acknowledged = (text for n in count() for text in (f"item {n}", "ok"))
    assert first_trip(cycle([0.01]), acknowledged, most=2000) is None
    assert first_trip(cycle([30] * 150 + [HOUR])) is None
    assert first_trip(cycle([600] * 50 + [15 * HOUR])) is None
    assert first_trip(cycle([24 * HOUR]), cycle(["Good morning", "All is well"])) is None


@pytest.mark.parametrize("answer", ["ok", "Thanks, I have filed number {}."])
@pytest.mark.parametrize("order", [1, -1], ids=["reporter", "reader"])
@pytest.mark.parametrize(("gap", "trips"), [(HOUR, False), (600, False), (130, True)])
def test_a_steady_report_that_is_acknowledged_is_no_loop(answer, order, gap, trips):
    report = "Report {}: all twelve machines are up, the queue is empty, and the backups are done."
    posts = (text.format(n) for n in count() for text in (report, answer)[::order])
    assert first_trip(cycle([gap]), posts) == ((202, "max_turns") if trips else None)


def test_reports_may_be_discussed_now_and_then_but_a_slow_loop_may_not_hide_behind_a_few():
    def posts(discussed):
        return (text for n in count() for text in (f"say {n}", f"and {n}" if discussed(n) else "ok"))

    assert first_trip(cycle([HOUR]), posts(lambda n: n % 12 == 0)) is None
    assert first_trip(cycle([HOUR]), posts(lambda n: n % 2 == 0))[1] == "max_turns"


def test_the_released_row_still_opens():
    exchange = Codec(Exchange).decode(encode([True, [[5.0, 7], [5.0, 7]], 5.0, 9.0]))
    assert exchange.turn(LoopBreaker(), 10)[0].windows == ((5, 8), (5, 8))


@pytest.mark.parametrize(
    ("say", "turns", "rule"),
    [(str, 6, "max_turns"), (lambda _: "Thanks!", 4, "max_repeats"), (data, 10, None)],
)
def test_two_slow_bots_are_held_across_restarts(say, turns, rule):
    script = Watched("alice", "bob")
    script.set_policy("bob", "loop_breaker = {max_turns = 5, max_repeats = 3}")
    for turn in range(10):
        script.send("bob", "agent:alice", say(turn))
        script.wait(65)
        script.restart("bob")
        script.send("alice", "agent:bob", say(-turn))
        script.wait(65)
    assert len(script.inbox("bob")) == turns
    assert {held.rule.partition(":")[0] for held in script.held("bob")} <= {f"loop_breaker.{rule}"}
