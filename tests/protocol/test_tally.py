"""Counting statements at one height."""

import pytest

from sharness_protocol.communication.records import NO_HASH, Kind, Stance, Statement
from sharness_protocol.communication.tally import Tally
from signed_history import History

FOUR = "a", "b", "c", "d"
MEMBERS = History(*FOUR).members
X, Y = b"x" * 32, b"y" * 32


def statements(text):
    """`ab ACTION 0 x` is a's and b's votes in round 0 for the record x. NEXT_ROUND ends with `staged`."""
    for line in filter(None, text.split(";")):
        signers, kind, round, last = line.split()
        rest = (NO_HASH, int(last)) if kind == "NEXT_ROUND" else (last.encode() * 32,)
        yield from (Statement(name, Stance(Kind(kind), int(round), *rest), bytes(64)) for name in signers)


def tally(text, height=1):
    heard = Tally(MEMBERS, height)
    for statement in statements(text):
        assert heard.add(statement) is None
    return heard


@pytest.mark.parametrize(
    ("text", "height", "certified"),
    [
        ("ab ACTION 0 x; c ACTION 1 x; d ACTION 0 y", 1, []),
        ("abc ACTION 0 x; bcd DURABLE 0 x", 1, ["ACTION", "DURABLE"]),
        ("abc ACTION 0 x; abc DURABLE 0 x", 0, ["DURABLE"]),
        ("abc REFUSE 0 x; abc NEXT_ROUND 1 -1", 1, []),
        ("ab ACTION 0 x; a ACTION 1 x; c ACTION 0 x", 1, []),
        ("abc ACTION 0 x; ab ACTION 1 y", 1, ["ACTION"]),
        ("abc ACTION 0 x; abc CARRY 1 x", 1, ["CARRY"]),
    ],
)
def test_a_certificate_takes_a_quorum_of_latest_votes_and_goes_with_the_last(text, height, certified):
    assert [stance.kind for stance in tally(text, height).certificates] == certified


def test_news_is_a_later_round_or_a_contradiction():
    heard = tally("abc ACTION 1 x")
    said = statements("ad ACTION 1 x; a ACTION 0 y; a ACTION 2 x; a DURABLE 0 x; a REFUSE 1 x")
    assert [heard.is_news(statement) for statement in said] == [False, False, False, True, True, True]
    [first, second] = statements("a ACTION 1 x; a ACTION 1 y")
    contradiction = heard.add(second)
    assert (contradiction.height, contradiction.first, contradiction.second) == (1, first, second)
    assert heard.answers["a"] == first


def test_a_round_is_justified_by_a_quorum_that_staged_nothing_later():
    heard = tally("a NEXT_ROUND 5 -1; b NEXT_ROUND 3 1; c NEXT_ROUND 2 -1; d NEXT_ROUND 2 0")
    assert [heard.round_reached_by(count) for count in (1, 2, 3, 4, 5)] == [5, 3, 2, 2, 0]
    assert [statement.signer for statement in heard.justification(2, 0)] == ["a", "c", "d"]
    assert len(heard.justification(2, 1)) == 3 and heard.justification(0, -1) == ()
    assert heard.justification(2, -1) is None and heard.justification(3, 1) is None


@pytest.mark.parametrize(
    ("text", "height", "lost"),
    [
        ("a REFUSE 0 x", 1, False),
        ("a REFUSE 0 x", 0, True),
        ("ab REFUSE 0 x", 1, True),
        ("ab REFUSE 1 x", 1, False),
        ("ab ACTION 0 x; c ACTION 0 y", 1, False),
        ("ab ACTION 0 x; cd ACTION 0 y", 1, True),
        ("ab REFUSE 0 x; cd ACTION 1 x", 1, True),
        ("ab REFUSE 0 x; cd DURABLE 0 x", 1, True),
        ("abc ACTION 0 x; d REFUSE 0 x", 1, False),
    ],
)
def test_a_round_is_lost_when_no_record_can_get_enough_answers(text, height, lost):
    assert tally(text, height).is_lost(0) == lost


@pytest.mark.parametrize(
    ("text", "round", "silent"),
    [
        ("abc ACTION 0 x", 0, "d"),
        ("abcd ACTION 0 x; ab DURABLE 0 x", 0, "cd"),
        ("abcd ACTION 0 x; a NEXT_ROUND 1 -1", 1, "bcd"),
        ("a NEXT_ROUND 2 -1; b ACTION 1 x; c DURABLE 1 x; d ACTION 0 x", 2, "d"),
        ("abcd NEXT_ROUND 1 -1; ab ACTION 1 x", 1, "cd"),
    ],
)
def test_who_a_round_is_waiting_for(text, round, silent):
    assert tally(text).silent(round) == list(silent)
