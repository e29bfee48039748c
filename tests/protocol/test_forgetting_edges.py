"""Exactly where forgetting stops, and what it leaves alone."""

import pytest

from keepers import Keepers
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from watched import outside


@pytest.fixture
def pair():
    script = Keepers("alice", "bob")
    script.began = script.now
    script.say("alice", "agent:bob", "first", "second", "third")
    return script


def test_a_post_of_the_very_date_stays_with_its_delivery(pair):
    assert pair.one("bob", api.Forget("agent:alice", pair.began + 8)) == api.Forgot(1, 1, 2, [])
    assert pair.texts("bob") == ["second", "third"]


def test_a_post_of_this_very_moment_is_not_from_the_future(pair):
    pair.send("alice", "agent:bob", "now")
    assert pair.one("bob", api.Forget("agent:alice", pair.now)) == api.Forgot(3, 3, 1, [])


def test_orders_are_carried_out_in_turn_and_a_page_at_a_time(pair, monkeypatch):
    monkeypatch.setattr(limits, "CATCH_UP_RECORDS", 1)
    orders = [api.Forget("agent:alice", before) for before in (pair.began + 9, None, pair.began)]
    assert pair.ask("bob", *orders) == [
        api.Forgot(2, 2, 1, []),
        api.Forgot(1, 1, 0, []),
        api.Forgot(0, 0, 0, []),
    ]
    store = outside(pair.storage["bob"])
    id = store.summary("agent:alice").conversation
    assert store.forgotten(id) == 3 and [one.signed.posts for one in store.records(id, 0, 9)] == [()] * 3


def test_deliveries_that_were_kept_go_with_the_next_order_and_no_others_do():
    script = Keepers("alice", "bob", "carol")
    for name in "alice", "carol":
        script.say(name, "agent:bob", name)
    for keep, forgot in (True, api.Forgot(1, 0, 0, [])), (False, api.Forgot(0, 1, 0, [])):
        assert script.one("bob", api.Forget("agent:alice", keep_unread=keep)) == forgot
    assert script.texts("bob") == ["carol"]


def test_a_refused_post_is_no_part_of_a_history_so_word_of_its_failure_stays(pair):
    pair.set_policy("bob", "[sign]\ndeny_text = ['refused']")
    pair.crash("bob")
    pair.send("alice", "agent:bob", "refused", timeout=1)
    pair.wait(2)
    pair.start("bob")
    pair.wait(20)
    pair.say("bob", "agent:alice", "fourth")
    before = pair.inbox("alice")
    assert pair.one("alice", api.Forget("agent:bob")) == api.Forgot(4, 1, 0, [])
    assert len(before) == 2 and pair.inbox("alice") == before[:1]


def test_no_record_is_passed_over_between_pages(pair, monkeypatch):
    monkeypatch.setattr(limits, "CATCH_UP_RECORDS", 1)
    assert pair.one("bob", api.Forget("agent:alice", pair.began + 1)) == api.Forgot(1, 1, 2, [])


def test_a_record_stays_whole_if_one_of_its_posts_is_too_new(pair):
    pair.crash("router")
    for text in "proposed", "old", "new":
        pair.wait(1)
        pair.send("alice", "agent:bob", text)
    date = pair.now
    pair.start("router")
    pair.wait(20)
    store = outside(pair.storage["bob"])
    head = store.summary("agent:alice")
    together = len(store.record(head.conversation, head.records - 1).signed.posts)
    assert pair.one("bob", api.Forget("agent:alice", date)).posts_left == together > 1
