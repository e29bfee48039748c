"""What an Agreement and its Turns tell their caller about a round, which decides who proposes next."""

import pytest

from sharness_protocol.communication.turns import Turns
from transcript_drivers import NAMES, AgreementDriver


def after(members, *steps):
    """alice's Agreement after these commands of a transcript."""
    driver = AgreementDriver()
    list(driver.start("alice", members=members))
    for step in steps:
        command, *words = step.split()
        options = dict(word.split("=") for word in words if "=" in word)
        said = list(getattr(driver, command)(*(word for word in words if "=" not in word), **options))
        assert said == [] or not said[0].startswith(("rejected", "has ")), said
    return driver._agreement


MINE, BOBS = "propose alice r0 alice1", "propose bob r0 bob1"
VOTED = MINE, "answer alice"


@pytest.mark.parametrize(
    ("steps", "dead"),
    [
        (["hear bob NEXT_ROUND r1"], False),
        (VOTED, False),
        ([*VOTED, "hear bob ACTION r0 alice1"], False),
        ([*VOTED, "hear bob REFUSE r0 alice1"], True),
        ([*VOTED, "hear bob ACTION r0 bob1"], True),
        ([*VOTED, "hear bob NEXT_ROUND r1"], True),
        ([*VOTED, "hear bob NEXT_ROUND r1 alice1 staged=0"], False),
        ([*VOTED, "give_up"], False),
        ([*VOTED, "hear bob,carol ACTION r0 alice1", "hear bob NEXT_ROUND r1"], False),
        (["propose alice r1 alice1", "answer alice", "hear bob NEXT_ROUND r1"], False),
        (["propose alice r1 alice1", "answer alice", "hear bob REFUSE r0 alice1"], False),
    ],
)
def test_an_early_vote_is_dead_once_another_member_can_never_stage_it(steps, dead):
    assert after(3, *steps).early_vote_is_dead == dead


REFUSED = BOBS, "hear carol REFUSE r0 bob1"


@pytest.mark.parametrize(
    ("steps", "lacks"),
    [
        (REFUSED, True),
        ([*REFUSED, "answer bob"], True),
        ([BOBS, "answer bob"], False),
        (["hear carol REFUSE r0 bob1"], False),
        ([*REFUSED, "propose dave r0 dave1"], False),
        ([*REFUSED, "hear dave ACTION r0 dave1"], False),
        ([*REFUSED, "hear dave NEXT_ROUND r1"], False),
        ([*REFUSED, "answer bob", "hear bob,dave ACTION r0 bob1"], False),
        ([*REFUSED, "hear dave ACTION r1 dave1"], True),
    ],
)
def test_another_round_is_no_help_where_one_refused_post_lacks_only_votes(steps, lacks):
    assert after(4, *steps).lacks_only_votes == lacks


@pytest.mark.parametrize(
    ("steps", "contested"),
    [
        ([], False),
        ([MINE], False),
        ([BOBS], True),
        (["hear bob ACTION r0 bob1"], True),
        ([BOBS, "give_up"], False),
    ],
)
def test_a_round_is_contested_by_any_answer_or_anothers_proposal(steps, contested):
    assert after(3, *steps).contested == contested


@pytest.mark.parametrize(
    ("members", "heard", "leads"),
    [
        (3, "bob ACTION r0 bob1", True),
        (3, "bob ACTION r0 bob2", False),
        (3, "carol ACTION r0 bob1", False),
        (4, "bob ACTION r0 bob1", False),
    ],
)
def test_a_proposer_leads_where_all_must_sign_and_it_has_signed(members, heard, leads):
    assert after(members, BOBS, f"hear {heard}").leads("bob") == leads


@pytest.mark.parametrize(
    ("steps", "own"),
    [
        (VOTED, True),
        ([MINE], False),
        ([*VOTED, "give_up"], False),
        ([BOBS, "answer bob"], False),
        ([*VOTED, "propose alice r1 alice1", "answer alice refuse=yes"], False),
    ],
)
def test_a_members_own_record_is_one_that_it_wrote_and_signed_in_this_round(steps, own):
    assert bool(after(3, *steps).own_record()) == own


@pytest.mark.parametrize("size", [2, 3])
def test_in_round_r_of_height_h_member_h_plus_r_leads(size):
    turns = Turns(NAMES[:size], 5)
    for height, least, place in ((h, r, p) for h in (5, 6) for r in (1, 2, 3) for p in range(size)):
        first = next(round for round in range(least, 9) if (height + round) % size == place)
        assert turns.next_round_of(NAMES[place], height, least) == first


@pytest.mark.parametrize(
    ("size", "round", "line"),
    [
        (3, 0, ("carol", "alice")),
        (3, 1, ("carol", "alice")),
        (4, 0, ("alice", "carol")),
        (4, 1, (None, None)),
    ],
)
def test_where_all_must_sign_the_line_is_a_rotation_that_outlasts_a_later_round(size, round, line):
    turns = Turns(NAMES[:size], 1)
    for name in "bob", "alice", "carol":
        turns.saw(name, 1)
    turns.committed("bob", round, False)
    assert (turns.preferred(0), turns.after(line[0])) == line


def test_durable_votes_commit_a_record_but_never_stage_it():
    agreement = after(4, BOBS, "hear bob,carol,dave ACTION r0 bob1", "hear bob,carol,dave DURABLE r1 bob1")
    assert agreement.decision() and agreement.ballot.staged.lock.round == agreement.round == 0


def test_forgetting_an_ill_formed_proposal_keeps_the_others():
    assert after(4, BOBS, "propose carol r0 carol1", "discard bob").proposers() == ["carol"]
