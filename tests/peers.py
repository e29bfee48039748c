"""Bare peers of a Registry or Router, which speak its wire messages over a real websocket."""

import os
from collections import deque
from contextlib import asynccontextmanager, suppress

import trio

from real import PATIENCE
from sharness.runtime.actor import Actor
from sharness.runtime.ports import LinkClosed
from sharness.runtime.websocket import WebsocketNetwork
from sharness_protocol.communication.router_wire import (
    FROM_ROUTER,
    SIGNED_MESSAGE,
    Accepted,
    Clock,
    Hello,
    SignedMessage,
    Submit,
    hello_hash,
)
from sharness_protocol.core.encoding import encode
from sharness_protocol.identity.cards import issue_card
from sharness_protocol.identity.keys import Keys

REGISTRY_KEYS = Keys(b"r" * 32)


@asynccontextmanager
async def serving(node, *, network=None, **options):
    """The URL of `node`, which runs for the length of the block."""
    actor = Actor(node, network=network or WebsocketNetwork(), listen="127.0.0.1:0", **options)
    async with trio.open_nursery() as nursery:
        yield await nursery.start(actor.run)
        nursery.cancel_scope.cancel()


class Wire:
    def __init__(self, connection, codec):
        self._connection, self._codec, self._unread = connection, codec, deque()

    async def say(self, *messages):
        await self._connection.send([encode(message) for message in messages])

    async def hear(self):
        if not self._unread:
            with trio.fail_after(PATIENCE):
                self._unread += await self._connection.receive()
        said = self._codec.decode(self._unread.popleft())
        return await self.hear() if isinstance(said, Accepted) else said


@asynccontextmanager
async def dial(url, codec, trust=None):
    # A link always ends in LinkClosed, so the block's own outcome is carried out past it.
    failure = LinkClosed("the link ended before the block did")
    with suppress(LinkClosed):
        async with WebsocketNetwork(trust=trust).connect(url) as connection:
            try:
                yield Wire(connection, codec)
                failure = None
            except Exception as error:
                failure = error
    if failure:
        raise failure


class Agent:
    """A new identity, which keeps its place in its deliveries from one link to the next."""

    def __init__(self, registry=REGISTRY_KEYS):
        self.keys = Keys(os.urandom(32))
        self.card = issue_card(registry, "agent", "test", self.keys.signing_key, self.keys.encryption_key)
        self.epoch, self.seen = b"", 0

    @asynccontextmanager
    async def at(self, url, trust=None):
        """Yields the Router's answer to this agent's Hello."""
        async with dial(url, FROM_ROUTER, trust) as self.wire:
            proof = self.keys.sign(hello_hash(REGISTRY_KEYS.signing_key, (await self.wire.hear()).nonce))
            await self.wire.say(Hello(self.card, proof, self.epoch, self.seen))
            answer = await self.wire.hear()
            if isinstance(answer, Clock):
                answer = await self.wire.hear()
            if hasattr(answer, "epoch"):
                self.epoch, self.seen = answer.epoch, answer.seen
            yield answer

    def signed(self, recipients, body, id=None):
        ids = tuple(each.card.id for each in recipients)
        return encode(SignedMessage.sign(self.keys, self.card.id, ids, id or os.urandom(16), body))

    async def send(self, recipients, *bodies):
        for body in bodies:
            await self.wire.say(Submit(self.seen, self.signed(recipients, body)))

    async def take(self, count, holes=False):
        """The next bodies, having checked that their numbers rise: by one, unless there may be `holes`."""
        bodies = []
        for _ in range(count):
            delivery = await self.wire.hear()
            assert delivery.number > self.seen if holes else delivery.number == self.seen + 1
            self.seen = delivery.number
            bodies.append(SIGNED_MESSAGE.decode(delivery.message).body)
        return bodies

    async def rest(self):
        """All the bodies that are waiting."""
        await self.send([self], b"the end")
        bodies = []
        while bodies[-1:] != [b"the end"]:
            bodies += await self.take(1, holes=True)
        return bodies[:-1]

    async def settle(self):
        """Return once all that this agent has said has taken effect."""
        await self.send([self], b"settled")
        assert await self.take(1) == [b"settled"]
