"""When a member repeats itself, when a round times out, and when a waiting conversation leaves memory."""

from itertools import groupby, islice, pairwise

import pytest

from liars import THREE, Liars, gist
from sharness_protocol.communication.messages import Bundle, Head
from sharness_protocol.communication.records import NO_HASH, Kind
from sharness_protocol.communication.router_wire import Accepted
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store import tables

IN_A_GROUP = limits.RESEND_DELAY + 4 * limits.DELAY_PER_MEMBER


def about(seconds):
    return pytest.approx(seconds, abs=0.04)  # a small record's journey is allowed for too


def quiet(others=THREE):
    liars = Liars(others)
    for name in others:
        liars.say(name, Head(1, False))
    list(liars.watch(100))
    liars.heard()
    return liars


def answered(others=THREE):
    """The endpoint has signed a post of bob's, and waits for the others."""
    liars = quiet(others)
    liars.signed = liars.record("bob", liars.post("bob"))
    liars.say("bob", liars.proposal(liars.signed))
    liars.heard()
    return liars


def ticks(liars, seconds):
    """When it repeats itself or leaves its round. A repeated proposal comes with a nudge of its own."""
    return (at for at, bundle in liars.watch(seconds) if not bundle.proposal)


def speak(liars, *names):
    for name in names:
        liars.say(name, Bundle(liars.head[0], None, ()))


@pytest.mark.parametrize(
    ("size", "least"), [(2, limits.DIRECT_DELAY), (3, limits.DIRECT_DELAY), (4, IN_A_GROUP)]
)
def test_a_member_waits_as_long_again_as_it_has_got_nowhere_and_silence_ends_no_round(size, least):
    liars = answered(THREE[: size - 1])
    assert list(islice(ticks(liars, 30), 4)) == about([least, 2 * least, 4 * least, 8 * least])
    assert not liars.notes["round_changed"]


def test_the_wait_starts_with_the_first_post_and_a_second_does_not_shorten_it():
    liars = quiet()
    liars.write("first")
    first, _, third = islice(ticks(liars, 30), 3)
    liars.write("second")
    assert first == about(IN_A_GROUP) and next(ticks(liars, 30)) == about(third)


def test_the_wait_allows_for_a_large_record_on_a_slow_link():
    liars = quiet()
    liars.write("x" * 3 * limits.SLOWEST_LINK_BYTES_PER_SECOND)
    liars.tell(n.Received("router", encode(Accepted(10**6))))
    assert next(ticks(liars, 30)) == about(IN_A_GROUP + 3)


def test_a_tick_is_put_off_when_the_member_has_just_got_somewhere():
    liars = answered()
    assert list(ticks(liars, IN_A_GROUP / 2)) == []
    for name in "bob", "carol":
        liars.vote(name, Kind.ACTION, 0, liars.signed.record.hash())
    assert gist(liars.bundles()) == ["h1 DURABLE r0"]
    assert next(ticks(liars, 30)) == about(IN_A_GROUP)


@pytest.mark.parametrize(("present", "rounds"), [(THREE[:1], 0), (THREE[:2], 1)])
def test_a_round_times_out_when_a_quorum_answers_a_nudge_and_nothing_changes(present, rounds):
    liars = answered()
    for expected in 0, rounds:
        speak(liars, *present)
        next(ticks(liars, 30))
        assert liars.notes["round_changed"] == expected


def test_only_those_who_spoke_since_the_last_nudge_count():
    liars = answered()
    for name in THREE:
        speak(liars, name)
        next(ticks(liars, 30))
    assert not liars.notes["round_changed"]


@pytest.mark.parametrize("kind", [Kind.ACTION, Kind.DURABLE])
def test_a_round_in_which_votes_still_come_does_not_time_out(kind):
    liars = answered()
    next(ticks(liars, 30))
    liars.vote("bob", kind, 0, liars.signed.record.hash())
    for rounds in 0, 1:
        speak(liars, *THREE)
        next(ticks(liars, 30))
        assert liars.notes["round_changed"] == rounds


def test_the_wait_grows_by_half_with_each_timeout_up_to_its_limit():
    liars, gaps = quiet(), []
    liars.write("mine")
    for _ in range(18):
        speak(liars, *THREE)
        for name in THREE if liars.notes["round_changed"] else ():
            liars.vote(name, Kind.NEXT_ROUND, liars.notes["round_changed"], NO_HASH)
        liars.heard()
        gaps.append(round(next(ticks(liars, 30)), 2))
    longest = limits.RESEND_DELAY_MAX
    assert [gap for gap, _ in groupby(gaps)] == about([min(IN_A_GROUP * 1.5**n, longest) for n in range(8)])


def test_signs_of_life_bring_a_distant_tick_forward():
    liars = answered()
    list(islice(ticks(liars, 30), 5))
    speak(liars, "bob", "carol")
    assert next(ticks(liars, 30)) == about(IN_A_GROUP)


def test_talk_does_not_put_a_tick_off():
    liars = answered()
    assert list(ticks(liars, 0.75 * IN_A_GROUP)) == []
    speak(liars, *THREE)
    assert next(ticks(liars, 30)) == about(0.25 * IN_A_GROUP)


def test_no_round_times_out_over_one_post_that_only_lacks_the_votes_of_absent_members():
    liars = answered()
    liars.vote("carol", Kind.REFUSE, 0, liars.signed.record.hash(), liars.signed.posts[0], "policy")
    for _ in range(5):
        speak(liars, "bob", "carol")
        next(ticks(liars, 30))
    assert not liars.notes["round_changed"]
    liars.vote("bob", Kind.NEXT_ROUND, 1, NO_HASH)
    liars.say("carol", Bundle(1, None, ()))
    assert next(ticks(liars, 30)) == about(IN_A_GROUP) and liars.notes["round_changed"] == 1


def test_a_member_does_not_answer_its_own_nudge():
    liars = answered()
    liars.say("alice", Bundle(1, None, (), nudge=True))
    assert liars.bundles() == []
    liars.say("carol", Bundle(1, None, (), nudge=True))
    assert gist(liars.bundles()) == ["h1 ACTION r0"]


def parks_after(liars, most=200):
    start, parked = liars.now, liars.notes["conversation_parked"]
    while liars.notes["conversation_parked"] == parked and liars.now < start + most:
        list(liars.watch(1))
    return liars.now - start


@pytest.fixture
def parked():
    liars = quiet(("bob",))
    [liars.waiting] = liars.write("waiting", timeout=3)
    assert parks_after(liars) == limits.PARK_AFTER
    return liars


def test_a_parked_conversation_holds_one_alarm_and_repeats_itself_ever_less_often(parked):
    assert len(parked.timers) == 1
    times = [limits.PARK_AFTER + at for at in ticks(parked, 6 * limits.RETRY_DELAY_MAX)]
    for before, after in pairwise(times):
        least = min(before, limits.RETRY_DELAY_MAX)
        assert least - 0.1 <= after - before <= least + 2 * limits.PARK_AFTER + 0.1
    assert times[0] == about(2 * limits.PARK_AFTER) and times[-1] > 4 * limits.RETRY_DELAY_MAX


@pytest.mark.parametrize("use", [lambda liars: speak(liars, "bob"), lambda liars: liars.write("x" * 40_000)])
def test_a_conversation_that_is_in_use_stays_in_memory(use):
    liars = quiet(("bob",))
    liars.write("waiting")
    list(liars.watch(10))
    use(liars)
    assert parks_after(liars) > limits.PARK_AFTER


def test_mail_brings_a_parked_conversation_back_and_its_alarm_goes(parked):
    parked.endorse(parked.waiting.proposal)
    parked.say("bob", Head(2, False))
    list(parked.watch(5))
    assert (parked.head[0], parked.timers, tables.BUSY.all(parked.storage.rows)) == (2, {}, {})


def test_a_new_link_brings_a_parked_conversation_back_with_its_whole_chain():
    liars = quiet(("bob",))
    for text in "ab":
        liars.write(text, timeout=0)
    assert parks_after(liars) < 100
    liars.tell(n.LinkDown("router"))
    liars.welcome()
    assert [bundle.height for bundle in liars.bundles() if bundle.proposal] == [1, 2]


@pytest.mark.parametrize("limit", ["OUTBOX_POSTS", "OUTBOX_BYTES"])
def test_parked_posts_take_their_room_once(parked, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, {"OUTBOX_POSTS": 2, "OUTBOX_BYTES": 200}[limit])
    list(parked.watch(500))
    results = [parked.ask(api.SendPost(parked.address, "waiting")) for _ in range(2)]
    assert [result and result.reason for result in results] == [None, "overloaded"]


def test_a_post_in_a_parked_conversation_expires_on_time():
    liars = quiet(("bob",))
    liars.tell(n.LinkDown("router"))
    for seconds in 5000, 1000, 3000:
        liars.write("soon", expires_in=seconds, timeout=1)
    delivered = liars.delivered
    for seconds, failed in (999.9, 0), (0.2, 1), (1999.8, 1), (0.2, 2):
        list(liars.watch(seconds))
        assert liars.delivered == delivered + failed
    assert liars.notes["conversation_parked"]


def test_a_conversation_stays_in_memory_while_the_owners_check_thinks(monkeypatch):
    monkeypatch.setattr(limits, "PARK_AFTER", 3)
    liars = quiet()
    liars.write("waiting")
    liars.set_policy("check = {file = 'c.py', gates = ['sign'], deadline_seconds = 20, default = 'allow'}")
    liars.answer("bob", liars.post("bob"))
    assert parks_after(liars) > 20


def test_a_parked_conversation_without_posts_is_not_in_the_outbox_nor_loaded_for_it():
    liars = answered()
    assert parks_after(liars) < 100
    timers = dict(liars.timers)
    assert liars.ask(api.GetStatus()).outbox == liars.ask(api.ReadOutbox()) == [] and liars.timers == timers
    assert gist(bundle for _, bundle in liars.watch(45))[0] == "h1 ACTION r0, nudge"


def test_a_conversation_that_is_done_is_not_parked():
    liars = quiet(("bob",))
    [bundle] = liars.write("a")
    list(liars.watch(10))
    liars.endorse(bundle.proposal)
    liars.say("bob", Head(2, False))
    list(liars.watch(5))
    assert liars.timers == {} and not liars.notes["conversation_parked"]
