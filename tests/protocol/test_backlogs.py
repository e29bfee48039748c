"""What the Router's feed drops when it must, whom it tells, and how that is counted."""

from collections import Counter
from random import Random

import pytest

from sharness_protocol.communication.feed import Append, Dropped, Fed, Follow, MemoryFeed, Trim, Unfollow
from sharness_protocol.communication.router import FEED, Router
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_sim.simulated_cluster import REGISTRY_KEY


def mail(feed, id, sender=b"sam", to=b"ann", size=744, now=0):
    return feed.run(Append(sender, bytes([id]), (to,), bytes([id]) * size), now)


def follow(feed, epoch=b"", seen=0, agent=b"ann", now=0):
    """The Welcome, and the ids of the messages that were waiting."""
    welcome, *waiting = (
        fed.item for fed in feed.run(Follow(agent, 1, epoch, seen), now) if isinstance(fed, Fed)
    )
    return welcome, [delivery.message[0] for delivery in waiting]


def test_a_resend_is_queued_again_only_once_the_first_copy_is_acknowledged():
    feed = MemoryFeed(b"life")
    follow(feed)
    assert [len(mail(feed, 1, sender)) for sender in (b"sam", b"sam", b"tom")] == [1, 0, 1]
    feed.run(Trim(b"ann", 1), 0)
    assert mail(feed, 1)[0].item.number == 3


@pytest.mark.parametrize(("seen", "resumed", "ids"), [(0, False, [2, 3]), (1, True, [2, 3]), (2, True, [3])])
def test_a_follower_loses_its_oldest_and_is_told_of_the_gap_once_unless_it_had_them(seen, resumed, ids):
    feed = MemoryFeed(b"life", 2)
    first, _ = follow(feed)
    for id in 1, 2, 3:
        mail(feed, id)
    second, waiting = follow(feed, first.epoch, seen)
    assert (second.resumed, second.epoch == first.epoch, waiting) == (resumed, resumed, ids)
    assert follow(feed, second.epoch, second.seen)[0].resumed


def test_an_acknowledgment_of_the_future_or_the_past_moves_nothing_wrongly():
    feed = MemoryFeed(b"life")
    epoch = follow(feed)[0].epoch
    mail(feed, 1)
    for seen in 9, 0:
        feed.run(Trim(b"ann", seen), 0)
    mail(feed, 2)
    welcome, waiting = follow(feed, epoch, 1)
    assert (welcome.seen, welcome.resumed, waiting) == (1, True, [2])


def test_a_full_backlog_takes_from_the_sender_with_the_most_by_count_or_by_size(monkeypatch):
    for messages, size, ids in (3, 10**6, [1, 2, 4]), (9, 6000, [2, 3, 4]):
        monkeypatch.setattr(limits, "BACKLOG_BYTES", size)
        feed = MemoryFeed(b"life", messages)
        for id, (sender, length) in enumerate(
            [(b"big", 3000), (b"sam", 744), (b"sam", 744), (b"tom", 744)], 1
        ):
            mail(feed, id, sender, size=length)
        assert follow(feed)[1] == ids


def test_backlogs_expire_in_the_order_of_their_last_use_and_never_while_followed():
    feed, week = MemoryFeed(b"life"), limits.BACKLOG_EXPIRY
    for now, (id, to) in enumerate([(1, b"ann"), (2, b"ben"), (3, b"cat"), (4, b"ann"), (5, b"ann")]):
        mail(feed, id, to=to, now=now)
    follow(feed, agent=b"cat", now=5)
    mail(feed, 6, to=b"cat", now=6)
    dropped = [feed.run(Unfollow(b"nobody"), week + after) for after in (0, 1, 4, 99)]
    assert dropped == [[], [Dropped(0, 1)], [Dropped(0, 3)], []]
    assert follow(feed, agent=b"cat", now=2 * week)[1] == [3, 6]


@pytest.mark.parametrize(
    ("dropped", "counter", "warning"),
    [(Dropped(3, 0), "mail_dropped", "backlog_full"), (Dropped(0, 3), "mail_expired", "backlog_expired")],
)
def test_every_dropped_message_is_counted_and_the_warning_is_rationed(dropped, counter, warning):
    router, gap = Router(REGISTRY_KEY, shared_feed=True), limits.BACKLOG_WARNING_INTERVAL
    router.handle(n.Boot(bytes(32)), 0)
    for now, warns in (gap, True), (2 * gap - 1, False), (2 * gap, True), (0, True):
        notes = router.handle(n.Received(FEED, encode(dropped)), now)
        assert notes == [n.Note(counter, 3), *[n.Note(warning)] * warns]


def test_a_full_feed_always_takes_from_the_largest_share_of_the_largest_sender(monkeypatch):
    monkeypatch.setattr(limits, "TOTAL_BACKLOG_BYTES", 60_000)
    feed, chance, kept, lost = MemoryFeed(b"life"), Random(1), {}, 0

    def shares():
        return {key: 2048 + sum(256 + size for _, size in held) for key, held in kept.items() if held}

    for id in range(250):
        sender, to = chance.choice([b"s", b"t", b"u"]), chance.choice([b"a", b"b", b"c"])
        kept.setdefault((sender, to), []).append((id, size := chance.randrange(1, 5000)))
        lost += sum(dropped.over_limit for dropped in mail(feed, id, sender, to, size))
        while sum((sizes := shares()).values()) > limits.TOTAL_BACKLOG_BYTES:
            totals = Counter()
            for (name, _), size in sizes.items():
                totals[name] += size
            kept[max(sizes, key=lambda key: (totals[key[0]], sizes[key]))].pop()
        assert feed.size == sum(sizes.values())
    assert lost == 250 - sum(map(len, kept.values()))
    for agent in b"a", b"b", b"c":
        ids = sorted(id for (_, to), held in kept.items() if to == agent for id, _ in held)
        assert follow(feed, agent=agent)[1] == ids
        feed.run(Trim(agent, 999), 0)
    assert feed.size == 0


def test_an_agent_that_has_left_is_handed_nothing_and_its_mail_expires():
    feed = MemoryFeed(b"life")
    follow(feed)
    feed.run(Unfollow(b"ann"), 0)
    assert mail(feed, 1) == []
    assert feed.run(Trim(b"nobody", 1), limits.BACKLOG_EXPIRY) == [Dropped(0, 1)]
