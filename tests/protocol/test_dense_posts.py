"""Posts that are small as bytes and huge as objects: the memory that they pin, and the work between rests."""

import tracemalloc
from contextlib import contextmanager

import pytest

from colluders import KEY
from liars import Liars
from script import Script
from sharness_protocol.communication import members, records
from sharness_protocol.communication.content import data_part, parse_content
from sharness_protocol.communication.messages import Page
from sharness_protocol.communication.records import encode_post
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.norms.ledger import Ledger
from sharness_sim.simulated_cluster import REGISTRY_KEY, card_of

DENSE = [data_part([{}] * 30_000)]
CHECK = "[check]\nfile = 'x.py'\ndefault = 'deny'"


@contextmanager
def pins_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[0] < size
    finally:
        tracemalloc.stop()


def meet(liars, *others):
    """Go on in another conversation."""
    liars.others, liars.members = others, ("alice", *others)
    liars.cards, liars.id = (
        tuple(map(card_of, liars.members)),
        members.conversation_id(REGISTRY_KEY, liars.members),
    )


def most_between_rests(monkeypatch, liars, owner, name):
    """A list of how often a function is called in each stretch of work."""
    stretches, function, handle = [0], getattr(owner, name), liars.node.handle

    def counted(*args):
        stretches[-1] += 1
        return function(*args)

    def handled(event, now):
        stretches.extend([0] * (event == n.TimerFired("gates")))
        return handle(event, now)

    monkeypatch.setattr(owner, name, counted)
    liars.node.handle = handled
    return stretches


@pytest.mark.parametrize("policy", ["", "[sign]\ndeny = ['agent:bob']"])
@pytest.mark.parametrize("field", ["content", "control"])
def test_an_undecided_record_pins_about_its_size(policy, field):
    liars = Liars(genesis=False)
    liars.set_policy(policy)
    post = liars.post("bob", DENSE) if field == "content" else liars.post("bob", control={"x": DENSE})
    proposal = liars.proposal(liars.record("bob", post))
    with pins_at_most(10 * len(post)):
        liars.say("bob", proposal)
    with pins_at_most(10 * len(post)):
        liars.restart()


def test_deliveries_that_wait_for_the_owner_pin_about_their_size():
    liars = Liars()
    liars.set_policy(CHECK)
    posts = [liars.post("bob", DENSE) for _ in range(2)]
    with pins_at_most(30 * len(posts[0])):
        liars.commit("bob", *posts)
    with pins_at_most(30 * len(posts[0])):
        liars.restart()


def test_one_senders_waiting_deliveries_are_bounded_across_conversations(monkeypatch):
    monkeypatch.setattr(limits, "SCREENING_BYTES", 30_000)
    liars = Liars(genesis=False)
    liars.set_policy(CHECK)
    for other, author in ("carol", "bob"), ("dave", "bob"), ("erin", "erin"):
        meet(liars, "bob", other)
        liars.commit(author, liars.post(author, "x" * 20_000))
    assert [held.delivery["address"] for held in liars.ask(api.ReadHeld())] == ["group:alice,bob,dave"]


@pytest.mark.parametrize("meanwhile", ["nothing", "restart", "parking"])
def test_one_senders_undecided_records_are_bounded_across_conversations(monkeypatch, meanwhile):
    monkeypatch.setattr(limits, "PINNED_BYTES_PER_SENDER", 50_000, raising=False)
    liars = Liars(genesis=False)

    def answered(author, other):
        meet(liars, "bob", other)
        liars.say(author, bundle := liars.proposal(liars.record(author, liars.post(author, "x" * 20_000))))
        return any(liars.id in key for key in liars.storage.rows) and bundle.proposal

    first, second = answered("bob", "carol"), answered("bob", "dave")
    assert first and second
    if meanwhile == "restart":
        liars.restart()
    for _ in range(3 * (meanwhile == "parking")):
        liars.wait(limits.PARK_AFTER)
    assert not answered("bob", "erin") and answered("fred", "fred")
    meet(liars, "bob", "dave")
    liars.endorse(second)
    assert answered("bob", "erin")


@pytest.mark.parametrize("way", ["proposal", "page"])
def test_a_record_is_checked_once_and_a_dense_post_at_a_time(monkeypatch, way):
    liars = Liars()
    signed = liars.record("bob", *(liars.post("bob", DENSE) for _ in range(4)))
    stretches = most_between_rests(monkeypatch, liars, records, "parse_content")
    liars.say("bob", liars.page(signed) if way == "page" else (bundle := liars.proposal(signed)))
    if way == "proposal":
        liars.endorse(bundle.proposal)
    assert (liars.head[0], sum(stretches), max(stretches)) == (2, 4, 1)


def test_it_rests_between_fetched_records_that_may_meet_a_schema(monkeypatch):
    ahead, liars, fetched = Liars(), Liars(), []
    for _ in range(5):
        page = ahead.page(ahead.record("bob", ahead.post("bob", control={"kind": "answer"})))
        ahead.say("bob", page)
        fetched += page.records
    stretches = most_between_rests(monkeypatch, liars, Ledger, "apply")
    liars.say("bob", Page(1, tuple(fetched), 6, KEY))
    assert (liars.head[0], max(stretches)) == (6, 1)


def test_a_friend_passes_a_flood_of_dense_posts():
    script = Script("alice", "bob", "carol")
    script.ends_rests = False
    script.ask("alice", *[api.SendPost("agent:bob", DENSE)] * 8)
    script.send("carol", "agent:bob", "a friend")
    script.wait(5)
    senders, after = [], None
    while (page := script.ask("bob", api.ReadInbox(after))[0]).deliveries:
        senders, after = senders + [b"a friend" in each for each in page.deliveries], page.cursor
    assert len(senders) == 9 and senders.index(True) <= 1


def test_a_packed_post_reads_and_encodes_as_it_was_sent():
    post = records.Post("bob", bytes(22), DENSE, 1, 2, {"kind": "commit"})
    packed = records.open_post(encode_post(post)).post
    assert (packed.content, packed.control, encode_post(packed)) == (
        post.content,
        post.control,
        encode_post(post),
    )
    assert packed.has_content and packed.has_control and not packed.is_withdrawal


def test_data_that_holds_itself_is_refused():
    loop = []
    loop += loop, loop
    with pytest.raises(Failure, match="nested"):
        parse_content([data_part(loop)])
