"""How an endpoint's link to the Router begins, and how it ends when the agent's key changes."""

import pytest

from parts import ALICE, BOB, NOW, Parts, holding, lines, rotated
from sharness_protocol.communication import router_wire as r
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import WIRE_VERSION, encode
from sharness_protocol.endpoint.links.hub_clock import HubClock
from sharness_protocol.endpoint.links.router_link import RouterLink

CHALLENGE, CLOCK = r.Challenge(WIRE_VERSION, bytes(32)), r.Clock(int(NOW * 1000), 0)
LINE = rotated(*BOB[:2]), rotated(*BOB[1:3], 2), rotated(*BOB[2:], 3)


class Dialling(Parts):
    def __init__(self, *rows, **settings):
        super().__init__(*rows, **settings)
        self.clock = HubClock(self.io)
        self.link = RouterLink(self.io, self.settings, self.keyring, self.clock, self.reply, self.reply)
        self.link.card_changed()

    def says(self, *heard):
        for one in heard:
            self.link.receive(encode(one))
        return [r.TO_ROUTER.decode(one.message) if isinstance(one, n.Send) else one for one in self.calls()]

    def hellos(self, *heard):
        return [(one.card, one.epoch, one.seen) for one in self.says(*heard)]


def test_a_new_key_closes_the_link_ignores_its_last_words_and_starts_from_nothing():
    alice = Dialling(**holding(ALICE[1]))
    alice.says(CHALLENGE, r.Welcome(b"epoch", 4, True))
    alice.link.card_changed()
    assert (alice.says(), alice.link.connected, alice.link.problem) == (
        [n.Close("router")],
        False,
        "the key changed",
    )
    assert alice.says(CHALLENGE, r.Welcome(b"late", 9, True)) == [] and alice.timers == {}
    alice.link.down("")
    assert alice.hellos(CHALLENGE) == [(ALICE[0], b"epoch", 4)]
    alice.link.down("")
    alice.keyring.learn(rotated(*ALICE[:2]))
    alice.link.card_changed()
    assert alice.hellos(CHALLENGE) == [(ALICE[1], b"", 0)]


def test_without_a_card_or_with_a_retired_one_it_says_nothing():
    unknown, retired = Dialling(card=None), Dialling(lines(rotated(*ALICE[:2])))
    assert unknown.says(CHALLENGE, r.Welcome(b"epoch", 0, True)) == retired.says(CHALLENGE) == []
    assert not unknown.link.connected and not unknown.link.caught_up


@pytest.mark.parametrize("news_came", [True, False])
def test_the_hello_waits_for_the_registry_once_and_not_for_long(news_came):
    alice = Dialling()
    alice.link.wait_for_registry()
    assert alice.says(CHALLENGE) == [] and alice.timers.pop("hello") == limits.REGISTRY_WAIT
    assert alice.says(CHALLENGE) == [] and alice.timers == {}
    alice.link.go_ahead() if news_came else alice.io.fired("hello")
    assert alice.hellos() == [(ALICE[0], b"", 0)] and not alice.io.has_timer("hello")
    alice.link.go_ahead()
    assert alice.says() == [] and len(alice.hellos(CHALLENGE)) == 1


def test_a_router_that_tells_the_time_is_told_of_the_retired_keys_that_it_lacks(monkeypatch):
    monkeypatch.setattr(limits, "NEWS_PAGE", 2)
    alice = Dialling(lines(*LINE))
    alice.link.retire(LINE)
    assert alice.says(r.Clock(CLOCK.now_ms, 3)) == []
    assert alice.says(r.Clock(CLOCK.now_ms, 2)) == [r.Retire(LINE[:2]), r.Retire(LINE[2:])]
    alice.link.retire(LINE[:1])
    assert alice.says() == [r.Retire(LINE[:1])]
    alice.link.down("")
    alice.link.retire(LINE)
    assert alice.says() == []


@pytest.mark.parametrize(("router", "words"), [(5, None), (-10, "10 s ahead of"), (40, "10 s behind")])
def test_the_routers_time_is_measured_from_the_hello(router, words):
    alice = Dialling()
    alice.says(CHALLENGE)
    alice.at(30)
    alice.says(r.Clock(CLOCK.now_ms + 1000 * router))
    assert words in alice.clock.problem if words else alice.clock.problem is None


def test_the_host_is_told_when_the_backlog_has_been_read():
    alice = Dialling()
    alice.says(CHALLENGE, r.Welcome(b"epoch", 0, True))
    alice.fire("marker")
    assert (alice.told(), alice.results()) == ({"status"}, [None])
