"""An endpoint's link to the Router by itself: its marker, its window, and what it acknowledges."""

import pytest

from sharness_protocol.communication.router_wire import (
    SIGNED_MESSAGE,
    STRIDE,
    TO_ROUTER,
    Accepted,
    Delivery,
    SignedMessage,
    Welcome,
    weight,
)
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.core.io import Io
from sharness_protocol.endpoint.keyring import Keyring
from sharness_protocol.endpoint.links.hub_clock import HubClock
from sharness_protocol.endpoint.links.router_link import RouterLink
from sharness_protocol.endpoint.store.tables import SELF
from sharness_sim.simulated_cluster import card_of, settings_of

ALICE, BOB = card_of("alice").id, card_of("bob").id


class Link(RouterLink):
    def __init__(self):
        self.io, self.times_caught_up, self.weight = Io(bytes(32)), [], 0
        keyring = Keyring(self.io, settings := settings_of("alice"))
        keyring.boot({SELF.key(): encode(card_of("alice"))})
        super().__init__(
            self.io, settings, keyring, HubClock(self.io), lambda: self.times_caught_up.append(1), list
        )
        self.card_changed()
        self.welcome()

    def welcome(self, epoch=b"epoch", seen=0):
        self.down("")
        self.io.finish()
        self.weight = 0
        self.receive(encode(Welcome(epoch, seen, False)))
        [self.marker] = self.bodies()

    def said(self):
        return [TO_ROUTER.decode(each.message) for each in self.io.finish() if isinstance(each, n.Send)]

    def bodies(self):
        messages = [each.message for each in self.said()]
        self.weight += sum(map(weight, messages))
        return [SIGNED_MESSAGE.decode(message).body[:16] for message in messages]

    def deliver(self, number, body=b"", sender=BOB, to=(ALICE,)):
        return self.receive(
            encode(Delivery(number, encode(SignedMessage(sender, to, bytes(16), body, bytes(64)))))
        )

    def put(self, lane, topic, name, size=STRIDE):
        """A message of this size, whose body starts with `name`."""
        empty = len(encode(SignedMessage(ALICE, (BOB,), bytes(16), bytes(300), bytes(64)))) - 300
        self.send(lane, topic, (BOB,), name.ljust(size - empty), None)

    def names(self):
        return b" ".join(self.bodies()).decode().split()

    def accept(self, total):
        self.receive(encode(Accepted(total)))
        return self.names()


@pytest.fixture
def link():
    return Link()


def test_the_backlog_has_been_read_when_this_links_own_marker_comes_back(link):
    old = link.marker
    link.welcome()
    assert link.deliver(1, old, ALICE) is None
    assert link.deliver(2, link.marker) and link.deliver(3, link.marker, ALICE, (ALICE, BOB))
    assert not link.caught_up
    for number in 4, 5:
        assert link.deliver(number, link.marker, ALICE) is None
    assert link.caught_up and link.times_caught_up == [1] and not link.io.has_timer("marker")
    link.down("")
    link.deliver(6, link.marker, ALICE)
    assert not link.caught_up and not link.io.has_timer("acknowledge")


def test_if_the_marker_is_lost_a_quiet_link_will_do(link):
    link.deliver(1)
    link.io.fired("marker")
    assert not link.caught_up and n.SetTimer("marker", limits.DIRECT_DELAY) in link.io.finish()
    link.io.fired("marker")
    assert link.times_caught_up == [1]


def test_deliveries_that_are_still_being_read_are_acknowledged_only_afterwards(link):
    def acknowledged():
        link.io.fired("acknowledge")
        return [each.seen for each in link.said()]

    for number in range(1, 7):
        link.deliver(number)
    link.still_reading(b"one", 3)
    link.still_reading(b"other", 5)
    assert (acknowledged(), acknowledged()) == ([2], [])
    link.still_reading(b"one", None)
    assert acknowledged() == [4]
    link.still_reading(b"other", None)
    assert acknowledged() == [6] and not link.io.has_timer("acknowledge")


@pytest.mark.parametrize(("epoch", "seen"), [(b"epoch", 1), (b"another", 4)])
def test_numbers_that_are_still_being_read_mean_nothing_in_another_epoch(link, epoch, seen):
    link.still_reading(b"one", 2)
    link.welcome(epoch)
    link.deliver(4)
    link.io.fired("acknowledge")
    assert [each.seen for each in link.said()] == [seen]


@pytest.mark.parametrize(("size", "large"), [(STRIDE - 1, False), (STRIDE, True)])
def test_a_large_message_counts_as_on_its_way_until_all_of_it_is_accepted(link, size, large):
    link.put("lane", 0, b"a", size)
    assert link.names() == ["a"]
    for total, sending in (link.weight - 1, large), (link.weight, False):
        link.accept(total)
        assert link.is_sending("lane") == sending


@pytest.fixture
def full(link, monkeypatch):
    monkeypatch.setattr(limits, "SEND_WINDOW_BYTES", link.weight + STRIDE)
    link.put("first", 0, b"first")
    assert link.names() == ["first"]
    return link


def test_lanes_take_turns_for_the_window_and_a_resend_replaces_what_waits(full):
    for lane, topic, name in ("a", 1, b"old"), ("a", 2, b"a2"), ("b", 1, b"b1"), ("a", 1, b"a1"):
        full.put(lane, topic, name)
    assert full.names() == full.accept(0) == [] and full.is_sending("b")
    assert [full.accept(full.weight - STRIDE) for _ in range(4)] == [["a1"], ["b1"], ["a2"], []]


def test_a_small_message_passes_a_full_window_but_not_its_own_lane(full):
    full.put("a", 1, b"large")
    for lane, name in ("a", b"behind"), ("b", b"passing"):
        full.put(lane, 2, name, STRIDE - 1)
    assert full.names() == ["passing"]
    assert full.accept(full.weight) == ["large", "behind"]


def test_a_new_link_has_a_whole_window_and_nothing_waiting(full):
    full.accept(1)
    full.put("a", 1, b"sent")
    full.put("a", 1, b"stale")
    full.welcome()
    for name in b"1", b"2":
        full.put("a", name, name)
    assert (full.names(), full.accept(0), full.is_sending("first")) == (["1"], [], False)
