"""After a loss: whom a member asks and when, what ends its doubt, and which rounds it then avoids."""

import pytest

from sharness_protocol.communication.messages import Head, Recall, Reminder
from sharness_protocol.core import limits
from sharness_protocol.endpoint.conversation.recovery import Recovery
from sharness_protocol.endpoint.conversation.stored_history import StoredHistory
from sharness_protocol.endpoint.losses import Losses
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.endpoint.store.rows import Recovering, Spent
from workbench import PAIR, START, THREE, Workbench

SOON = limits.DIRECT_DELAY / 2


class Unsure(Workbench):
    def __init__(self, others=PAIR, cause="restored"):
        super().__init__(others)
        self.losses, self.inquiries = Losses(self.io, lambda: "delivery", lambda: None), []
        if cause:
            self.losses.declare(cause)
        self.load()

    def load(self, rows=None):
        self.run()
        rows = self.storage.rows if rows is None else rows
        history, upgraded = StoredHistory(self.scope, self.seat, rows), self._inquire
        self.recovery = Recovery(self.scope, self.seat, self.losses, upgraded, self.patience, history, rows)

    def _inquire(self, names, then):
        self.inquiries.append(then)

    @property
    def loss(self):
        return self.losses.latest.id

    def advance(self, records=5, needed=True, fetching=False):
        return self.recovery.advance(records, needed=needed, fetching=fetching)

    def asks(self, records=5, after=0, **state):
        """Who is sent a Recall."""
        self.wait(after)
        assert self.advance(records, **state) is None
        return [peer for _, *peers in self.said(Recall) for peer in peers]

    def hear(self, *peers, records=5, **fields):
        for peer in peers:
            self.recovery.heard(peer, Reminder(self.loss, records, **fields))

    def stored_row(self):
        self.recovery.store(begin=True)
        return self.row(t.RECOVERY)


def test_it_asks_those_who_have_not_answered_for_its_head_at_first_often_and_then_with_patience():
    alice = Unsure(THREE)
    alice.advance()
    assert alice.said() == [(Recall(alice.loss, 5), *THREE)] and alice.asks() == []
    alice.wait(50)
    alice.hear("bob")
    alice.hear("carol", records=4)
    delays = []
    for _ in range(5):
        assert alice.asks(after=alice.timers.get("recall", 0)) == ["carol", "dave"]
        delays.append(alice.timers["recall"])
    assert delays == [SOON, SOON, 2 * SOON, 4 * SOON, 8 * SOON]
    alice.recovery.reconnected()
    assert alice.asks() == ["carol", "dave"]


@pytest.mark.parametrize(("others", "asked"), [(PAIR, ["bob"]), (THREE, [])])
def test_a_new_head_is_asked_about_at_once_only_where_nobody_can_move_on_without_it(others, asked):
    alice = Unsure(others)
    alice.asks()
    assert alice.asks(6) == asked


def test_it_does_not_ask_while_it_is_fetching_or_has_mail_at_the_router():
    alice = Unsure()
    assert alice.asks(fetching=True) == [] and alice.recovery.busy
    alice.link.caught_up = False
    assert alice.asks() == []


@pytest.mark.parametrize("why", ["not needed", "no quorum"])
def test_it_stops_asking_when_that_can_lead_nowhere_and_later_begins_anew(why):
    alice = Unsure(THREE)
    for _ in range(4):
        alice.asks(after=100)
    for name in THREE[:2] if why == "no quorum" else ():
        alice.stand(name, "revoked")
    assert alice.asks(needed=why != "not needed") == [] and not (alice.recovery.busy or alice.timers)
    assert alice.recovery.unsure and not alice.recovery.wants_marker(5)
    alice.stand("bob", "trusted")
    delays = [alice.asks(after=100 * bool(turn)) and alice.timers["recall"] for turn in range(4)]
    assert delays == [SOON, SOON, SOON, 700]


def test_only_reminders_for_the_latest_loss_count_and_they_outlast_a_restart():
    alice = Unsure(THREE)
    alice.recovery.heard("bob", Reminder(bytes(16), 5))
    assert alice.stored_row() is None
    alice.hear("carol")
    alice.recovery.store(begin=False)
    assert alice.row(t.RECOVERY) is None and alice.stored_row()
    alice.recovery.store(begin=True)
    assert alice.io.finish() == []
    alice.load()
    assert alice.recovery.awaited(5) == ["bob", "dave"]
    alice.losses.declare("restored")
    assert alice.recovery.awaited(5) == list(THREE)


def test_content_counts_as_gone_only_where_everyone_in_good_standing_has_forgotten_it():
    alice, heights = Unsure(THREE), []
    for peer, forgotten in ("bob", 4), ("carol", 3):
        alice.hear(peer, forgotten=forgotten)
    for revoked in reversed(THREE):
        heights.append(alice.recovery.forgotten_by_all)
        alice.stand(revoked, "revoked")
    assert [*heights, alice.recovery.forgotten_by_all] == [0, 3, 4, 0]


@pytest.mark.parametrize(
    ("size", "said", "spent", "doubt_below", "yield_below"),
    [
        (2, {}, Spent(), 5, 5),
        (2, {"used": 0, "until": 9, "signed": True, "staged": True}, Spent(9, 0), 10, 5),
        (2, {"used": 2, "until": 5, "ahead": 3, "round": 2}, Spent(5, 2), 8, 8),
        (3, {"used": 2, "until": 9, "ahead": 3}, Spent(6, 2), 7, 0),
        (4, {"used": 2, "until": 5}, Spent(5, 3), 6, 0),
        (4, {"until": 5}, Spent(), 0, 0),
    ],
)
def test_once_all_have_answered_it_avoids_the_rounds_that_any_of_them_names(
    size, said, spent, doubt_below, yield_below
):
    alice = Unsure(THREE[: size - 1])
    alice.asks()
    alice.hear(*THREE[: size - 1])
    alice.hear("bob", **said)
    assert alice.advance() == spent and not (alice.recovery.unsure or alice.recovery.busy or alice.timers)
    alice.hear("bob", used=50)
    assert alice.stored_row() == Recovering(
        alice.loss, True, {}, doubt_below, yield_below, said.get("round", 0)
    )
    assert sum(map(alice.recovery.may_have_signed, range(20))) == doubt_below


@pytest.mark.parametrize(
    ("records", "said", "also_unsure", "settles"),
    [
        (5, {"signed": True}, False, False),
        (5, {"signed": True}, True, True),
        (0, {"signed": True}, False, True),
        (0, {"staged": True}, False, False),
    ],
)
def test_it_stays_out_of_a_height_that_others_have_begun_and_can_finish(records, said, also_unsure, settles):
    alice = Unsure(THREE)
    alice.hear("bob", "carol", records=records, unsure=False)
    alice.hear("dave", records=records, unsure=also_unsure, **said)
    assert (alice.advance(records) is not None, alice.recovery.unsure) == (settles, not settles)


def test_while_it_stays_out_it_asks_everyone_again_from_time_to_time():
    alice = Unsure(THREE)
    alice.hear(*THREE, signed=True)
    assert [alice.asks(), alice.asks(), alice.asks(after=SOON)] == [list(THREE), [], list(THREE)]
    alice.link.caught_up = False
    assert alice.asks(after=SOON) == []


def test_it_wants_a_marker_after_all_answers_or_a_second_ask_if_the_others_could_certify_one():
    alice = Unsure(THREE)
    alice.asks()
    assert not alice.recovery.wants_marker(5)
    alice.hear(*THREE, signed=True)
    assert alice.recovery.wants_marker(5) and not alice.recovery.wants_marker(6)
    alice.asks(6, after=SOON)
    assert alice.recovery.wants_marker(6) and not alice.recovery.wants_marker(0)
    alice.stand("dave", "untrusted")
    assert not alice.recovery.wants_marker(6)
    alice.recovery.marker_committed(7)
    assert alice.stored_row() == Recovering(alice.loss, True, doubt_below=7)
    assert not (alice.recovery.unsure or alice.recovery.busy or alice.timers)


@pytest.mark.parametrize(
    ("height", "round", "refused", "now", "afterwards"),
    [
        (6, 2, False, True, True),
        (6, 3, False, False, False),
        (6, 2, True, False, False),
        (7, 2, False, False, True),
        (7, 3, True, False, True),
    ],
)
def test_it_yields_to_the_peers_early_votes_until_they_are_refused_or_their_round_is_over(
    height, round, refused, now, afterwards
):
    alice = Unsure()
    alice.hear("bob", ahead=2, round=2)
    alice.advance()
    assert alice.recovery.yields(height, round, refused=refused) == now
    assert alice.recovery.yields(5, 0, refused=False) == afterwards
    assert alice.stored_row().yield_below == 7 * afterwards


def test_without_a_loss_it_has_no_doubt_and_stores_nothing():
    alice = Unsure(cause=None)
    alice.recovery.heard("bob", Reminder(bytes(16), 5))
    alice.recovery.stop_yielding()
    assert alice.asks() == [] and alice.stored_row() is None
    assert not (alice.recovery.may_have_signed(0) or alice.recovery.agent_may_have_had(0, 0))


@pytest.mark.parametrize(("cause", "had"), [("restored", True), ("new_key", False)])
def test_the_agent_may_have_had_what_it_may_have_signed_and_what_was_sent_before_the_loss(cause, had):
    alice, lost_at = Unsure(cause=cause), int(START * 1000)
    assert alice.recovery.agent_may_have_had(9, lost_at + 1) == had
    alice.recovery.marker_committed(5)
    posts = (4, lost_at + 1), (5, lost_at), (5, lost_at + 1)
    assert [alice.recovery.agent_may_have_had(*post) for post in posts] == [had, had, False]


@pytest.mark.parametrize(("late", "rows", "unsure"), [(-1, {}, True), (0, {}, False), (0, {b"k": b""}, True)])
def test_a_conversation_that_begins_long_after_a_loss_is_new(late, rows, unsure):
    alice = Unsure()
    alice.wait(limits.RECOVERY_SECONDS + late)
    alice.load(rows)
    assert alice.recovery.unsure == unsure
    assert alice.stored_row() == (None if unsure else Recovering(alice.loss, sure=True))


def among_the_first_release(records):
    """Bob and carol run it. The Registry was away at the first ask, and said so at the second."""
    alice = Unsure(THREE)
    for upgraded in None, ("dave",):
        alice.wait(SOON)
        alice.advance(records)
        assert alice.said(Head) == []
        alice.inquiries.pop()(upgraded)
    return alice


def test_members_of_the_first_release_are_asked_for_their_heads_until_they_give_them():
    alice = among_the_first_release(5)
    for peer, round in ("bob", 3), ("bob", 7), ("dave", 3):
        alice.recovery.heard_head(peer, 5, round)
    for _ in range(2):
        alice.wait(SOON)
        alice.advance()
        assert alice.said(Head) == [(Head(5, ask=True), "carol")] and not alice.inquiries
    assert alice.recovery.reminders == {"bob": Reminder(alice.loss, 5, 4, 5, signed=True)}


@pytest.mark.parametrize(("records", "used", "signed"), [(0, -1, False), (1, 1, True)])
def test_a_head_counts_only_after_a_second_ask_and_an_empty_history_has_used_no_round(records, used, signed):
    alice = Unsure()
    alice.advance(records)
    alice.inquiries.pop()(())
    alice.recovery.heard_head("bob", records, 0)
    assert alice.recovery.reminders == {}
    alice.asks(records, after=SOON)
    assert alice.recovery.reminders == {}
    alice.recovery.heard_head("bob", records, 0)
    assert alice.recovery.reminders == {"bob": Reminder(alice.loss, records, used, records, signed)}


def test_the_first_release_says_nothing_of_a_conversation_that_it_does_not_know():
    alice = among_the_first_release(0)
    alice.hear("carol", records=2)
    alice.asks(0, after=SOON)
    assert alice.recovery.reminders == {"bob": Reminder(alice.loss, 0), "carol": Reminder(alice.loss, 2)}
