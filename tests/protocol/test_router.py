"""The Router Node and its feed, spoken to over the wire."""

import pickle
from collections import defaultdict
from itertools import count

import pytest
from msgspec.structs import replace

from sharness_protocol.communication.feed import (
    COMMAND,
    Append,
    Dropped,
    Fed,
    Follow,
    MemoryFeed,
    Trim,
    Unfollow,
)
from sharness_protocol.communication.router import FEED, Router
from sharness_protocol.communication.router_wire import (
    FROM_ROUTER,
    SIGNED_MESSAGE,
    Accepted,
    Clock,
    Delivery,
    Hello,
    SignedMessage,
    Submit,
    Welcome,
    hello_hash,
)
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_sim.simulated_cluster import REGISTRY_KEY, card_of, keys_of

IDS = count()


def message(sender, recipients, body=b"hello", signer=None):
    ids = tuple(card_of(name).id for name in recipients)
    id = next(IDS).to_bytes(16)
    return encode(SignedMessage.sign(keys_of(signer or sender), card_of(sender).id, ids, id, body))


class Exchange:
    """A link is named after its agent, with a digit if it has several."""

    def __init__(self, **options):
        self.router, self.now = Router(REGISTRY_KEY, **options), 0
        self.heard, self.closed, self.timers, self.notes = defaultdict(list), [], {}, {}
        self.clocks = []
        self.tell(n.Boot(bytes(32)))

    def tell(self, event):
        for effect in self.router.handle(event, self.now):
            match effect:
                case n.Send(link, data):
                    said = (COMMAND if link == FEED else FROM_ROUTER).decode(data)
                    (self.clocks if isinstance(said, Clock) else self.heard[link]).append(said)
                case n.Close(link):
                    self.closed.append(link)
                case n.SetTimer(timer, delay):
                    self.timers[timer] = delay
                case n.CancelTimer(timer):
                    del self.timers[timer]
                case n.Note(name, value):
                    self.notes[name] = value

    def say(self, link, said):
        self.tell(n.Received(link, encode(said)))

    def hello(self, link, epoch=b"", seen=0):
        self.tell(n.LinkUp(link))
        name, nonce = link.rstrip("12"), self.heard.pop(link)[-1].nonce
        return Hello(card_of(name), keys_of(name).sign(hello_hash(REGISTRY_KEY, nonce)), epoch, seen)

    def connect(self, link, *place):
        self.say(link, self.hello(link, *place))
        return self.heard[link][0] if self.heard[link] else None

    def bodies(self, link):
        mail = [said for said in self.heard[link] if isinstance(said, Delivery)]
        return [(each.number, SIGNED_MESSAGE.decode(each.message).body) for each in mail]

    def dismissal(self, link):
        assert self.closed.count(link) == 1 and self.notes["link_refused"]
        return self.heard[link][-1].reason


@pytest.fixture
def two():
    exchange = Exchange()
    for name in "ann", "ben":
        exchange.connect(name)
    return exchange


def test_a_message_reaches_its_recipients_alone_and_is_counted(two):
    two.say("ann", Submit(0, sent := message("ann", ["ben", "cat"])))
    assert (two.bodies("ann"), two.heard["ben"][1:]) == ([], [Delivery(1, sent)])
    assert two.notes["routed_bytes"] == len(sent) and two.notes["backlog_bytes"] > 2 * len(sent)
    two.connect("cat")
    assert two.bodies("cat") == [(1, b"hello")] and two.notes["connected_agents"] == 3
    two.tell(n.LinkDown("cat"))
    two.tell(n.LinkDown("cat"))
    assert (two.notes["connected_agents"], two.closed, two.timers) == (2, [], {})


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        (lambda: Submit(0, message("ben", ["ben"])), "not signed"),
        (lambda: Submit(0, message("ben", ["ben"], signer="ann")), "not signed"),
        (lambda: Submit(0, message("ann", ["ben"], signer="ben")), "not signed"),
        (lambda: Submit(0, message("ann", ["ben", "ben"])), "repeated"),
        (lambda: Submit(0, message("ann", [])), "length"),
        (lambda: Hello(card_of("ann"), bytes(64), b"", 0), "already answered"),
        (lambda: ["x" * 999], "Invalid value"),
    ],
)
def test_a_bad_message_goes_nowhere_and_ends_its_link(two, said, cause):
    two.say("ann", said())
    two.say("ann", Submit(0, message("ann", ["ben"])))
    assert cause in two.dismissal("ann") and two.bodies("ben") == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda hello: replace(hello, card=replace(hello.card, name="ben")),
            "not from this Router's Registry",
        ),
        (lambda hello: replace(hello, card=card_of("ben")), "challenge is wrong"),
        (lambda hello: Submit(0), "answer the challenge first"),
    ],
)
def test_a_link_must_prove_its_card(two, change, cause):
    two.say("cat", change(two.hello("cat")))
    assert cause in two.dismissal("cat") and (two.closed, two.timers) == (["cat"], {})


def test_an_answer_to_one_challenge_is_no_use_for_another(two):
    overheard = two.hello("cat1")
    two.hello("cat2")
    two.say("cat2", overheard)
    assert "challenge is wrong" in two.dismissal("cat2")
    assert two.timers == {"cat1": limits.HANDSHAKE_TIMEOUT}
    for link in "cat1", "cat2":
        two.tell(n.TimerFired(link))
    assert "in time" in two.dismissal("cat1")


def test_a_second_link_takes_the_place_of_the_first(two):
    two.connect("ben2")
    two.say("ann", Submit(0, message("ann", ["ben"])))
    assert "same identity" in two.dismissal("ben") and two.bodies("ben2") == [(1, b"hello")]


@pytest.mark.parametrize(("limit", "value"), [("MESSAGES", 2), ("BYTES", 4 * len(message("ann", ["ben"])))])
def test_a_sender_has_a_rate_that_reconnecting_does_not_refill(monkeypatch, limit, value):
    monkeypatch.setattr(limits, f"SENDER_{limit}_PER_SECOND", value)
    exchange = Exchange()
    for link, now, tries in ("ann", 0, 5), ("ann1", 0, 1), ("ann2", 1, 9):
        exchange.now = now
        exchange.connect(link)
        for _ in range(tries):
            exchange.say(link, Submit(0, message("ann", ["ben"])))
        assert "too fast" in exchange.dismissal(link)
    exchange.connect("ben")
    assert len(exchange.bodies("ben")) == (6 if limit == "MESSAGES" else 8)


def test_a_sender_hears_how_much_was_accepted_at_each_stride(two):
    for _ in range(65):
        two.say("ann", Submit(0, message("ann", ["ben"])))
    two.say("ann", Submit(0, large := message("ann", ["ben"], bytes(40_000))))
    assert two.heard["ann"][1:] == [
        Accepted(32 * 1024),
        Accepted(64 * 1024),
        Accepted(65 * 1024 + len(large)),
    ]


@pytest.mark.parametrize(
    ("known", "seen", "resumed", "numbers"),
    [
        (True, 0, False, [2, 3]),
        (True, 1, True, [2, 3]),
        (True, 2, True, [3]),
        (True, 3, True, []),
        (True, 4, False, [2, 3]),
        (False, 2, False, [2, 3]),
    ],
)
def test_a_recipient_resumes_only_from_a_place_that_is_still_kept(two, known, seen, resumed, numbers):
    for _ in range(3):
        two.say("ann", Submit(0, message("ann", ["ben"])))
    two.say("ben", Submit(1))
    two.tell(n.LinkDown("ben"))
    epoch = two.heard["ben"][0].epoch
    assert two.connect("ben2", epoch if known else b"", seen) == Welcome(epoch, 3 - len(numbers), resumed)
    assert [number for number, _ in two.bodies("ben2")] == numbers


def test_a_router_with_a_shared_feed_serves_only_while_it_has_the_feed():
    exchange, ann = Exchange(shared_feed=True), card_of("ann").id
    assert "no feed" in exchange.connect("ann1").reason
    exchange.tell(n.LinkUp(FEED))
    assert exchange.connect("ann", b"epoch", 4) is None and exchange.notes["feed_connected"] == 1
    [follow] = exchange.heard.pop(FEED)
    assert follow == Follow(ann, follow.ticket, b"epoch", 4)
    for ticket in follow.ticket, 999:
        exchange.say(FEED, Fed(ticket, Welcome(b"epoch", 4, True)))
    assert exchange.heard["ann"] == [Welcome(b"epoch", 4, True)]
    for said in Submit(5), Submit(5), Submit(3):
        exchange.say("ann", said)
    exchange.say(FEED, Fed(follow.ticket, None))
    assert "lost this agent's place" in exchange.dismissal("ann")
    assert exchange.heard.pop(FEED) == [Trim(ann, 5), Unfollow(ann)]
    exchange.connect("ben")
    exchange.tell(n.LinkDown(FEED))
    assert "lost its feed" in exchange.dismissal("ben") and exchange.notes["feed_connected"] == 0
    assert "no feed" in exchange.connect("ann2").reason


def append(feed, agent, sender=b"sam", now=0):
    """With its bookkeeping, the message takes 1,000 bytes. A share takes 2,048 more of the total."""
    return feed.run(Append(sender, next(IDS).to_bytes(16), (agent,), bytes(744)), now)


def kept(feed, agent, now=0):
    return [fed.item.number for fed in feed.run(Follow(agent, 1, b"", 0), now)[1:] if isinstance(fed, Fed)]


@pytest.mark.parametrize(
    ("messages", "size", "numbers"), [(2, 9000, [1, 2]), (9, 3000, [1, 2, 3]), (9, 2999, [1, 2])]
)
def test_an_absent_agents_backlog_keeps_its_oldest_messages(monkeypatch, messages, size, numbers):
    monkeypatch.setattr(limits, "BACKLOG_BYTES", size)
    feed = MemoryFeed(b"life", messages)
    assert [fed for _ in range(5) for fed in append(feed, b"ann")] == [Dropped(1, 0)] * (5 - len(numbers))
    assert (kept(feed, b"ann"), feed.size) == (numbers, 2048 + 1000 * len(numbers))
    for agent in b"ann", b"nobody":
        feed.run(Trim(agent, 5), 0)
    assert feed.size == 0


def test_among_equal_shares_the_sender_that_is_writing_loses():
    feed = MemoryFeed(b"life", 2)
    for sender in b"sam", b"tom", b"uma":
        append(feed, b"ann", sender)
    assert kept(feed, b"ann") == [1, 2]


def test_a_full_feed_takes_from_the_largest_share_of_the_largest_sender(monkeypatch):
    monkeypatch.setattr(limits, "TOTAL_BACKLOG_BYTES", 3 * 2048 + 7000)
    feed = MemoryFeed(b"life")
    for sender, agent, messages in (b"sam", b"ann", 1), (b"sam", b"ben", 3), (b"tom", b"cat", 3):
        assert [append(feed, agent, sender) for _ in range(messages)] == [[]] * messages
    assert append(feed, b"cat", b"tom") == [Dropped(1, 0)] and feed.size == limits.TOTAL_BACKLOG_BYTES
    assert [kept(feed, agent) for agent in (b"ann", b"ben", b"cat")] == [[1], [1, 2], [1, 2, 3, 4]]


def test_made_up_recipients_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr(limits, "TOTAL_BACKLOG_BYTES", 100_000)
    feed = MemoryFeed(b"life")
    for number in range(3000):
        append(feed, number.to_bytes(32))
    assert len(pickle.dumps(feed)) < 100_000


@pytest.mark.parametrize(("days", "numbers"), [(6.99, [1]), (7, [])])
@pytest.mark.parametrize("renewal", ["resend", "visit"])
def test_mail_is_kept_for_a_week_from_the_last_resend_or_visit(renewal, days, numbers):
    feed, message, day = MemoryFeed(b"life"), Append(b"sam", bytes(16), (b"ann",), b"hello"), 86400
    feed.run(message, 0)
    if renewal == "visit":
        feed.run(Follow(b"ann", 1, b"", 0), 0)
    feed.run(message if renewal == "resend" else Unfollow(b"ann"), 6 * day)
    assert kept(feed, b"ann", (6 + days) * day) == numbers and bool(feed.size) == bool(numbers)


def test_a_whole_backlog_fits_the_queue_of_a_link_with_room_for_new_mail():
    assert limits.BACKLOG_BYTES + 2 * limits.MESSAGE_BYTES <= limits.LINK_QUEUE_BYTES
