"""How a member announces its head, chooses whom to fetch from, and serves pages."""

import pytest

from sharness_protocol.communication.messages import Fetch, Head, Page
from sharness_protocol.core import limits
from sharness_protocol.core.encoding import ordinal
from sharness_protocol.endpoint.conversation.catchup import CatchUp
from sharness_protocol.endpoint.store import tables as t
from workbench import THREE, Workbench


class Behind(Workbench):
    def __init__(self, records=5):
        super().__init__(THREE)
        self.catch_up = CatchUp(self.scope, self.seat, self.patience, records)

    def learn(self, **heads):
        for peer, records in heads.items():
            self.catch_up.learn(peer, records)

    def fetches(self, after=0):
        self.wait(after)
        self.catch_up.advance()
        return [(peer, fetch.start) for fetch, peer in self.said(Fetch)]

    def announces(self):
        self.wait(self.timers["announce"])
        return self.said()


@pytest.fixture
def alice():
    return Behind()


def test_a_head_is_told_to_all_and_then_put_to_those_who_have_not_confirmed_it(alice):
    alice.catch_up.advanced(6)
    alice.catch_up.reconnected()
    alice.learn(bob=6, carol=5)
    assert alice.timers == {"announce": limits.ANNOUNCE_DELAY}
    assert alice.announces() == [(Head(6, ask=False), *THREE)]
    assert alice.timers == {"announce": 2 * limits.ANNOUNCE_DELAY}
    assert alice.announces() == [(Head(6, ask=True), "carol", "dave")]
    alice.learn(carol=6)
    alice.catch_up.reconnected()
    assert alice.said() == [(Head(6, ask=True), "dave")] and alice.catch_up.busy
    alice.learn(dave=6)
    alice.catch_up.reconnected()
    assert not (alice.catch_up.busy or alice.timers or alice.said())


def test_a_head_that_all_have_already_is_still_told_once(alice):
    alice.catch_up.advanced(6)
    alice.learn(bob=6, carol=6, dave=6)
    assert alice.announces() == [(Head(6, ask=False), *THREE)] and not (alice.catch_up.busy or alice.timers)


@pytest.mark.parametrize(("records", "timers"), [(0, {}), (1, {"announce": 0})])
def test_a_member_that_has_lost_its_store_is_asked_at_once_if_there_is_a_history(records, timers):
    alice = Behind(records)
    alice.learn(bob=records, carol=records, dave=records)
    alice.catch_up.start_again_with(["carol", "stranger"])
    assert (alice.timers, alice.catch_up.busy) == (timers, bool(records))
    alice.wait(0)
    assert alice.said() == [(Head(1, ask=True), "carol")] * records
    alice.learn(stranger=9)
    assert alice.fetches() == []


def test_a_recall_lowers_what_a_member_is_known_to_hold_and_puts_off_no_announcement(alice):
    alice.learn(bob=5, carol=5, dave=5)
    alice.catch_up.recalled("bob", 5)
    assert not alice.catch_up.busy
    alice.catch_up.recalled("bob", 4)
    assert alice.announces() == [(Head(5, ask=True), "bob")]
    alice.catch_up.recalled("carol", 0)
    assert alice.timers == {"announce": 2 * limits.ANNOUNCE_DELAY}


def test_a_record_is_not_known_to_be_with_those_who_lag_or_cannot_be_asked(alice):
    alice.stand("dave", "untrusted")
    assert alice.catch_up.not_known_to_hold(4) == ["dave"]
    alice.catch_up.advanced(6)
    alice.learn(bob=5, carol=6)
    assert [alice.catch_up.not_known_to_hold(height) for height in (4, 5)] == [["dave"], ["dave", "bob"]]
    alice.stand("dave", "revoked")
    assert alice.catch_up.not_known_to_hold(4) == []


def test_silent_sources_take_turns_with_ever_more_time_until_one_answers(alice):
    alice.stand("bob", "untrusted")
    turns = []
    for _ in range(5):
        alice.wait(alice.timers.get("fetch", 0))
        alice.learn(bob=9, carol=9, dave=9)
        turns += [(peer, alice.timers["fetch"]) for peer, _ in alice.fetches()]
    assert turns == [("carol", 2), ("dave", 4), ("carol", 8), ("dave", 16), ("carol", 16)]
    alice.catch_up.fetched("carol", Page(5, (), 9, None), 0)
    assert alice.fetches() == [("dave", 5)] and alice.timers == {"fetch": limits.FETCH_TIMEOUT}
    assert alice.fetches(after=2) == [] and not alice.catch_up.busy


@pytest.mark.parametrize(
    ("gained", "size", "source"),
    [
        (limits.CATCH_UP_RECORDS // 2, 1, "bob"),
        (limits.CATCH_UP_RECORDS // 2 - 1, 1, "carol"),
        (1, limits.CATCH_UP_BYTES + 1, "bob"),
        (1, limits.CATCH_UP_BYTES, "carol"),
    ],
)
def test_it_stays_with_a_source_only_after_a_full_page(alice, gained, size, source):
    alice.learn(bob=999, carol=999)
    alice.fetches()
    alice.catch_up.advanced(5 + gained)
    alice.catch_up.fetched("bob", Page(5, (bytes(size),), 999, None), gained)
    assert alice.fetches() == [(source, 5 + gained)]


@pytest.mark.parametrize(("gained", "fetches"), [(0, []), (1, [("bob", 5)])])
def test_a_page_that_it_did_not_ask_for_is_believed_only_if_it_brought_something(alice, gained, fetches):
    alice.catch_up.fetched("bob", Page(4, (b"record",), 9, None), gained)
    assert alice.fetches() == fetches


def test_a_fetch_is_repeated_on_a_new_link_and_passed_on_once_its_source_is_no_longer_ahead(alice):
    alice.learn(bob=6, carol=7)
    assert alice.fetches() == [("bob", 5)] and alice.fetches() == []
    alice.catch_up.reconnected()
    assert alice.fetches() == [("bob", 5)]
    alice.catch_up.advanced(6)
    assert alice.fetches() == [("carol", 6)]


def test_each_member_is_served_one_page_at_a_time_and_the_key_only_with_the_first(monkeypatch):
    monkeypatch.setattr(limits, "CATCH_UP_RECORDS", 2)
    alice = Behind(3)
    alice.seat.use_key(b"key")
    for height in range(3):
        alice.io.put(t.RECORDS.key(ordinal(height), alice.id), b"%d" % height)
    for peer, start in ("bob", 0), ("bob", 1), ("carol", 1):
        alice.catch_up.serve(peer, Fetch(start))
    assert alice.said() == [
        (Page(0, (b"0", b"1"), 3, b"key"), "bob"),
        (Page(1, (b"1", b"2"), 3, None), "carol"),
    ]
    alice.link.is_sending = lambda lane: "carol" in lane
    for peer in "bob", "carol":
        alice.catch_up.serve(peer, Fetch(3))
    assert alice.said() == [(Page(3, (), 3, None), "bob")]
