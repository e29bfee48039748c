"""What a Router does, whatever its feed. Subclass the suite in a test module and give it the fixture."""

import os
from collections import Counter

import pytest
import trio

from peers import Agent
from real import PATIENCE
from sharness_protocol.communication.router_wire import Submit
from sharness_protocol.core import limits
from sharness_protocol.identity.keys import Keys


def numbered(count, prefix=b""):
    return [b"%b%d" % (prefix, number) for number in range(count)]


def count_into(notes):
    """An `on_note` that adds up each Note."""
    return lambda name, value: notes.update({name: value})


class RouterContract:
    """Needs a fixture `open_routers`.

    `async with open_routers(**options) as (one, two)` gives two URLs with one order behind them. The
    options are `backlog_messages`, and `notes`, a Counter for `count_into`. Each opening starts with
    nothing kept.
    """

    async def test_recipients_get_the_same_bytes_and_nobody_else_gets_any(self, open_routers):
        ann, ben, cat = Agent(), Agent(), Agent()
        async with open_routers() as (one, two), ann.at(one), ben.at(two), cat.at(two):
            message = ann.signed([ann, ben], os.urandom(1000))
            await ann.wire.say(Submit(0, message))
            assert [(await each.wire.hear()).message for each in (ann, ben)] == [message, message]
            await cat.settle()

    async def test_racing_senders_are_seen_in_one_order(self, open_routers):
        ann, ben, cat = everyone = Agent(), Agent(), Agent()
        async with open_routers() as (one, two), ann.at(one), ben.at(two), cat.at(one):
            async with trio.open_nursery() as nursery:
                for sender, prefix in zip(everyone, (b"a", b"b", b"c"), strict=True):
                    nursery.start_soon(sender.send, everyone, *numbered(100, prefix))
            orders = [await each.take(300) for each in everyone]
        assert orders[0] == orders[1] == orders[2]
        assert [body for body in orders[0] if body.startswith(b"b")] == numbered(100, b"b")

    async def test_a_recipient_moves_without_a_gap_or_a_repeat(self, open_routers):
        ann, ben = Agent(), Agent()
        async with open_routers() as (one, two), ann.at(one):
            async with ben.at(one) as first:
                await ann.send([ben], b"read", b"in flight")
                assert await ben.take(1) == [b"read"]
            await ann.send([ben], b"while away")
            await ann.settle()
            async with ben.at(two) as second:
                await ann.send([ben], b"live")
                assert await ben.take(3) == [b"in flight", b"while away", b"live"]
        assert (first.resumed, second.resumed, second.epoch) == (False, True, first.epoch)

    async def test_messages_wait_for_a_first_connection(self, open_routers):
        ann, ben = Agent(), Agent()
        async with open_routers() as (one, two), ann.at(one):
            await ann.send([ben], b"early")
            await ann.settle()
            async with ben.at(two):
                assert await ben.take(1) == [b"early"]

    async def test_a_full_backlog_keeps_its_start_and_admits_the_loss_until_that_is_heard(self, open_routers):
        ann, ben, notes = Agent(), Agent(), Counter()
        async with open_routers(backlog_messages=5, notes=notes) as (one, two), ann.at(one):
            async with ben.at(one) as first:
                pass
            await ann.settle()
            await ann.send([ben], *numbered(12))
            await ann.settle()
            assert (notes["mail_dropped"], notes["backlog_full"]) == (7, 1)
            for _ in range(2):
                ben.epoch = first.epoch  # as if the last Welcome had not arrived
                async with ben.at(two) as welcome:
                    assert not welcome.resumed
            async with ben.at(two) as welcome:
                assert welcome.resumed and await ben.take(5) == numbered(5)

    async def test_a_backlog_is_bounded_in_bytes(self, open_routers):
        ann, ben = Agent(), Agent()
        bodies = [bytes([number]) * (limits.BACKLOG_BYTES // 8) for number in range(10)]
        async with open_routers() as (one, two), ann.at(one):
            await ann.send([ben], *bodies)
            await ann.settle()
            async with ben.at(two):
                assert await ben.rest() == bodies[:7]

    async def test_all_that_a_conversation_may_have_waiting_is_kept_and_handed_over(self, open_routers):
        ann, ben = Agent(), Agent()
        padding = 6 * limits.MIB // 6000 - len(ann.signed([ben], bytes(300))) + 300
        bodies = [body.ljust(padding) for body in numbered(6000)]
        async with open_routers() as (one, two), ann.at(one):
            for at in range(0, 6000, 200):
                await ann.wire.say(*(Submit(0, ann.signed([ben], body)) for body in bodies[at : at + 200]))
            await ann.settle()
            async with ben.at(two):
                assert await ben.take(6000) == bodies

    async def test_a_resend_is_queued_only_where_its_first_copy_has_gone(self, open_routers):
        ann, ben, cat = Agent(), Agent(), Agent()
        message = Submit(0, ann.signed([ben, cat], b"again", id := bytes(16)))
        async with open_routers() as (one, two), ann.at(one), ben.at(two):
            await ann.wire.say(message, message)
            await ann.settle()
            assert await ben.rest() == [b"again"]
            await ben.settle()  # which acknowledges it
            await ann.wire.say(message)
            await ann.settle()
            assert await ben.rest() == [b"again"]
            await ben.wire.say(Submit(0, ben.signed([cat], b"the same id from another sender", id)))
            await ben.settle()
            async with cat.at(one):
                assert await cat.rest() == [b"again", b"the same id from another sender"]

    @pytest.mark.parametrize("padding", [0, 3000], ids=["by count", "by size"])
    async def test_a_flood_costs_only_its_sender(self, open_routers, monkeypatch, padding):
        monkeypatch.setattr(limits, "BACKLOG_BYTES", 12000)
        ann, ben, cat = Agent(), Agent(), Agent()
        flood = numbered(20, bytes(padding))
        async with open_routers(backlog_messages=6) as (one, two), ann.at(one), cat.at(two):
            for sender, bodies in (ann, [b"before"]), (cat, flood), (ann, [b"after"]), (cat, flood):
                await sender.send([ben], *bodies)
                await sender.settle()
            async with ben.at(two):
                assert await ben.rest() == [b"before", *flood[: 3 if padding else 4], b"after"]

    async def test_mail_to_made_up_recipients_costs_only_its_sender(self, open_routers, monkeypatch):
        monkeypatch.setattr(limits, "TOTAL_BACKLOG_BYTES", 40000)
        ann, ben, cat, notes = Agent(), Agent(), Agent(), Counter()
        async with open_routers(notes=notes) as (one, two), ann.at(one), cat.at(two):
            for body in b"before", b"after":
                await ann.send([ben], body)
                await ann.settle()
                await cat.send([Agent() for _ in range(limits.MEMBERS)], b"to nobody")
                await cat.settle()
            await cat.settle()
            assert notes["mail_dropped"] > limits.MEMBERS
            async with ben.at(two):
                assert await ben.rest() == [b"before", b"after"]

    @pytest.mark.parametrize(("read", "resumed"), [(2, False), (3, True)])
    async def test_a_connected_agent_loses_what_it_was_handed_first(self, open_routers, read, resumed):
        ann, ben = Agent(), Agent()
        async with open_routers(backlog_messages=5) as (one, two), ann.at(one):
            async with ben.at(two):
                await ann.send([ben], *numbered(8))
                assert await ben.take(8) == numbered(8)
            ben.seen = read
            async with ben.at(two) as welcome:
                assert (welcome.resumed, await ben.rest()) == (resumed, numbered(8)[3:])

    async def test_only_an_absent_agents_backlog_expires(self, open_routers, monkeypatch):
        monkeypatch.setattr(limits, "BACKLOG_EXPIRY", 1.5)
        ann, ben, idle, notes = Agent(), Agent(), Agent(), Counter()
        async with open_routers(notes=notes) as (one, two), ann.at(one), idle.at(two):
            await ann.send([idle], b"unacknowledged")
            await ann.send([ben], b"never", b"fetched")
            sent = trio.current_time()
            with trio.fail_after(PATIENCE):
                while not notes["mail_expired"]:
                    await ann.settle()
                    await trio.sleep(0.05)
            assert trio.current_time() - sent > 1.4
            assert (notes["mail_expired"], notes["backlog_expired"]) == (2, 1)
            assert await idle.rest() == [b"unacknowledged"]
            async with ben.at(two):
                assert await ben.rest() == []

    async def test_what_is_acknowledged_is_dropped(self, open_routers):
        ann = Agent()
        async with open_routers() as (one, two):
            async with ann.at(one):
                await ann.send([ann], *numbered(3))
                await ann.take(3)
                await ann.settle()
            ann.seen = 0
            async with ann.at(two) as welcome:
                assert (welcome.resumed, welcome.seen) == (False, 3)
                assert await ann.take(1) == [b"settled"]

    async def test_a_place_in_the_future_is_not_resumed(self, open_routers):
        ann = Agent()
        async with open_routers() as (one, two):
            async with ann.at(one):
                ann.seen = 2**53
            async with ann.at(two) as welcome:
                assert (welcome.resumed, welcome.seen) == (False, 0)

    async def test_a_lost_feed_shows_as_a_new_epoch(self, open_routers):
        ann = Agent()
        async with open_routers() as (one, _), ann.at(one) as before:
            pass
        async with open_routers() as (one, _), ann.at(one) as after:
            assert not after.resumed and after.epoch != before.epoch

    async def test_a_second_link_of_an_agent_displaces_the_first(self, open_routers):
        ann = Agent()
        async with open_routers() as (one, two), ann.at(one):
            old = ann.wire
            async with ann.at(two):
                assert (await old.hear()).reason
                await ann.settle()
                await ann.settle()

    async def test_a_card_from_another_registry_is_refused_with_the_reason(self, open_routers):
        async with open_routers() as (one, _), Agent(Keys(os.urandom(32))).at(one) as answer:
            assert "not from this Router's Registry" in answer.reason

    async def test_a_message_in_another_name_is_refused_and_goes_nowhere(self, open_routers):
        ann, ben = Agent(), Agent()
        async with open_routers() as (one, two), ann.at(one), ben.at(two):
            await ann.wire.say(Submit(0, ben.signed([ben], b"not ann's")))
            assert "not signed" in (await ann.wire.hear()).reason
            await ben.settle()
