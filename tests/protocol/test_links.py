"""One endpoint, whose Registry and Router are played by the test."""

from collections import Counter

import pytest
from msgspec.structs import replace

from colluders import Hosted
from sharness_protocol.communication.router_wire import (
    TO_ROUTER,
    Challenge,
    Delivery,
    Dismissed,
    SignedMessage,
    Submit,
    Welcome,
)
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import WIRE_VERSION, encode
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.identity.registry_wire import (
    TO_REGISTRY,
    WHAT_ELSE,
    Browse,
    Cards,
    Denied,
    Enrol,
    Greeting,
    Lookup,
)
from sharness_sim.simulated_cluster import REGISTRY_KEY, card_of, settings_of
from watched import Watched, reason

ALICE, BOB = card_of("alice"), card_of("bob")
GREETING, CHALLENGE = Greeting(WIRE_VERSION, REGISTRY_KEY), Challenge(WIRE_VERSION, bytes(32))


class Alone(Hosted):
    def __init__(self, **changes):
        self.closed, self._endpoint = Counter(), None
        self._settings = replace(settings_of("alice"), **changes)
        super().__init__(lambda: self)

    def handle(self, event, now):
        if isinstance(event, n.Boot):
            self._endpoint = Endpoint(self._settings)
        effects = self._endpoint.handle(event, now)
        self.closed.update(effect.link for effect in effects if isinstance(effect, n.Close))
        return effects

    def hear(self, link, said):
        """Returns all that the endpoint has said on that link since the last time."""
        if said is not None:
            self.tell(n.Received(link, encode(said)))
        answers = [sent for sent in self.sent if sent.link == link]
        for sent in answers:
            self.sent.remove(sent)
        return [(TO_ROUTER if link == "router" else TO_REGISTRY).decode(sent.message) for sent in answers]

    def greet(self, *known):
        """As a Registry of the first release with these cards for alice. Returns what it is asked next."""
        [probe] = self.hear("registry", GREETING)
        assert probe == Browse(probe.id, WHAT_ELSE, "")
        [lookup] = self.hear("registry", Cards(probe.id, ()))
        assert lookup == Lookup(lookup.id, ("alice",))
        return self.hear("registry", Cards(lookup.id, known))

    def request(self, body):
        self.tell(n.Request(id := next(self._ids), body))
        return lambda: self.replies.get(id)

    @property
    def problems(self):
        return self.ask(api.GetStatus()).problems


@pytest.fixture
def alice():
    alone = Alone()
    [enrol] = alone.greet()
    alone.hear("registry", Cards(enrol.id, (ALICE,)))
    return alone


def test_an_endpoint_registers_by_itself_however_long_that_takes_and_only_once():
    alone = Alone()
    assert alone.ask(api.GetStatus()) == api.Status(
        "agent:alice", None, False, False, [], dict.fromkeys(("router", "registry"), "not connected yet")
    )
    assert alone.hear("router", CHALLENGE) == alone.hear("registry", None) == []
    alone.wait(1000)
    [enrol] = alone.greet()
    alone.hear("registry", Cards(enrol.id, (ALICE,)))
    assert [hello.card for hello in alone.hear("router", None)] == [ALICE]
    alone.hear("router", Welcome(b"epoch", 0, False))
    assert alone.ask(api.GetStatus()) == api.Status("agent:alice", ALICE, True, True, [], {})
    alone.restart()
    assert alone.greet(ALICE) == []
    registered = alone.request(api.Register())
    [lookup] = alone.hear("registry", None)
    assert alone.hear("registry", Cards(lookup.id, (ALICE,))) == [] and registered() == ALICE


def test_an_owner_registers_an_endpoint_that_has_no_credential():
    alone = Alone(credential=None)
    assert alone.greet() == []
    assert "its owner must register it" in alone.ask(api.SendPost("agent:bob", "hi")).message

    def register(credential):
        result = alone.request(api.Register(credential))
        [lookup] = alone.hear("registry", None)
        return result, *alone.hear("registry", Cards(lookup.id, ()))

    for credential in None, " ", "x" * 257:
        [result] = register(credential)
        assert result().reason == "not_admitted"
    (denied, first), (stolen, second), (issued, third) = map(register, ("x" * 256, "y", " z "))
    alone.hear("registry", Denied(first.id, "name_taken", "it is\x1b taken"))
    assert (denied().reason, alone.problems["registry"]) == (
        "name_taken",
        "the Registry refused: it is taken",
    )
    alone.hear("registry", Cards(second.id, (BOB,)))
    assert "another agent's card" in stolen().message and alone.ask(api.GetStatus()).card is None
    alone.hear("registry", Cards(third.id, (ALICE,)))
    assert (third.credential, issued()) == ("z", ALICE) and "registry" not in alone.problems


def test_a_send_waits_for_a_registration_that_is_under_way_and_fails_with_it():
    alone = Alone()
    waiting = alone.request(api.SendPost("agent:bob", "hi"))
    [enrol] = alone.greet()
    assert waiting() is None
    [lookup] = alone.hear("registry", Denied(enrol.id, "not_admitted", "no"))
    alone.hear("registry", Cards(lookup.id, (BOB,)))
    for failure in waiting(), alone.ask(api.SendPost("agent:bob", "hi")):
        assert failure.message == "agent:alice is not registered: the Registry refused: no"


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [(Greeting(WIRE_VERSION, bytes(32)), "not the one pinned"), (Greeting(2, REGISTRY_KEY), "version 2")],
)
def test_the_wrong_registry_is_told_nothing_and_the_right_one_is_still_asked(greeting, cause):
    alone = Alone()
    search = alone.request(api.SearchAgents())
    assert alone.hear("registry", greeting) == [] and alone.closed == {"registry": 1}
    alone.tell(n.LinkDown("registry", "closed"))
    assert search().reason == "wrong_registry" and cause in alone.problems["registry"]
    assert [type(each) for each in alone.greet()] == [Enrol]
    alone.tell(n.LinkDown("registry", "reset"))
    assert alone.problems["registry"] == "reset"


def test_only_a_true_answer_to_an_open_question_counts(alice):
    search = alice.request(api.SearchAgents(" Agent: B ", "agent:A"))
    [browse] = alice.hear("registry", None)
    assert (browse.prefix, browse.after) == ("b", "a")
    for said in Cards(browse.id, (BOB, replace(BOB, name="boss"))), Cards(999, ()), Denied(999, "x", ""):
        assert alice.hear("registry", said) == []
    alice.tell(n.LinkDown("registry"))
    for said in Cards(browse.id, ()), Denied(browse.id, "x", ""):
        alice.hear("registry", said)
    assert (search(), alice.problems["registry"]) == (None, "the connection closed")
    assert alice.greet(ALICE) == [browse]
    alice.hear("registry", Cards(browse.id, (BOB,)))
    assert (search(), alice.timers, alice.notes) == ([BOB], {}, {"message_malformed": 1})


def test_a_search_for_what_cannot_be_a_name_finds_nothing_without_asking(alice):
    longest = "x" * limits.NAME_LENGTH
    for prefix, after in ("é", ""), ("", "é"), (longest + "x", ""), ("", longest + "x"):
        assert alice.ask(api.SearchAgents(prefix, after)) == []
    assert alice.ask(api.SearchAgents(longest, longest)) is None


def test_questions_go_a_few_at_a_time_and_time_out_with_the_cause(alice):
    searches = [alice.request(api.SearchAgents()) for _ in range(130)]
    asked = alice.hear("registry", None)
    assert len(asked) == 128 and len(alice.hear("registry", Cards(asked[0].id, ()))) == 1
    alice.wait(limits.LOOKUP_TIMEOUT)
    assert "did not answer in time" in searches[-1]().message
    alice.tell(n.LinkDown("registry", "refused"))
    search = alice.request(api.SearchAgents())
    alice.wait(limits.LOOKUP_TIMEOUT)
    assert (search().reason, search().message) == (
        "unavailable",
        "cannot reach the Registry (refused): try again",
    )


def test_a_card_that_was_looked_up_is_kept_even_if_the_send_failed():
    script = Watched("alice", "bob")
    script.send("alice", "group:bob,nobody", "hi")
    script.crash("registry")
    script.restart("alice")
    script.tell("alice", n.LinkDown("registry", "refused"))
    assert reason(script.send("alice", "agent:bob", "hi")[0]) == "sent"


@pytest.mark.parametrize(
    ("said", "cause", "closed"),
    [(Challenge(2, bytes(32)), "speaks version 2", 1), (Dismissed("too fast"), "'too fast'", 0)],
)
def test_the_owner_is_told_why_the_routers_link_ended(alice, said, cause, closed):
    assert alice.hear("router", said) == [] and alice.closed["router"] == closed
    alice.tell(n.LinkDown("router", "closed"))
    assert cause in alice.problems["router"]
    for why, problem in ("reset", "reset"), ("", "the connection closed"):
        alice.tell(n.LinkDown("router", why))
        assert alice.problems == {"router": problem}


def test_a_challenge_is_answered_only_on_its_own_link():
    alone = Alone()
    alone.hear("router", CHALLENGE)
    alone.tell(n.LinkDown("router", "reset"))
    [enrol] = alone.greet()
    alone.hear("registry", Cards(enrol.id, (ALICE,)))
    assert (alone.hear("router", None), alone.problems) == ([], {"router": "reset"})


def test_an_endpoint_asks_to_resume_after_its_last_delivery_and_counts_the_gaps(alice):
    def reconnect(welcome, *numbers):
        alice.tell(n.LinkDown("router"))
        hello = alice.hear("router", CHALLENGE)[-1]
        for said in welcome, *(Delivery(number, b"") for number in numbers):
            alice.hear("router", said)
        return hello.epoch, hello.seen

    assert reconnect(Welcome(b"first", 0, False), 2, 1) == (b"", 0)
    assert reconnect(Welcome(b"second", 1, False)) == (b"first", 2)
    assert reconnect(Welcome(b"second", 1, True)) == reconnect(Welcome(b"second", 1, True)) == (b"second", 1)
    assert (alice.notes["router_gap"], alice.notes["router_resumed"]) == (1, 2)


@pytest.mark.parametrize(("limit", "value"), [("MESSAGES", 3), ("BYTES", 3)])
def test_deliveries_are_acknowledged_even_with_nothing_to_send(alice, monkeypatch, limit, value):
    monkeypatch.setattr(limits, f"UNACKNOWLEDGED_{limit}", value)
    alice.hear("router", Welcome(b"epoch", 0, False))
    said = [each for number in range(1, 8) for each in alice.hear("router", Delivery(number, b"?"))]
    assert said == [Submit(3), Submit(6)] and alice.notes == {"message_malformed": 7}


def test_deliveries_are_acknowledged_after_a_delay_and_once(alice):
    alice.hear("router", Welcome(b"epoch", 4, False))
    for number, said in (5, []), (6, [Submit(6)]), (None, []), (None, []):
        alice.hear("router", number and Delivery(number, b"?"))
        alice.wait(0.6 * limits.ACKNOWLEDGE_DELAY)
        assert alice.hear("router", None) == said
    alice.hear("router", Delivery(7, b"?"))
    alice.tell(n.LinkDown("router"))
    assert alice.timers == {}


def test_a_jump_of_the_clock_ends_only_a_link_that_is_up(alice):
    alice.tell(n.ClockJumped())
    alice.hear("router", Welcome(b"epoch", 0, False))
    assert alice.closed == {"registry": 1}
    alice.tell(n.LinkDown("registry"))
    alice.tell(n.ClockJumped())
    assert alice.closed == {"registry": 1, "router": 1}


def test_mail_before_registration_is_for_nobody():
    alone, mail = Alone(), SignedMessage(BOB.id, (ALICE.id,), bytes(16), b"", bytes(64))
    assert alone.hear("router", Delivery(1, encode(mail))) == [] and alone.notes == {"message_malformed": 1}
