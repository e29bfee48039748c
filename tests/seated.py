"""One of alice's conversations on a Workbench, among Liars whose messages reach it unsealed."""

from random import Random
from types import SimpleNamespace

from liars import Liars
from sharness_protocol.communication.messages import Bundle
from sharness_protocol.communication.records import open_post
from sharness_protocol.endpoint.conversation.log import Conversation
from sharness_protocol.endpoint.conversation.outbox import Room
from sharness_protocol.endpoint.gatekeeper import Gatekeeper
from sharness_protocol.endpoint.losses import Losses
from sharness_protocol.endpoint.shelf import Shelf
from sharness_protocol.endpoint.store import tables as t
from sharness_protocol.firewall.policy import parse_policy
from workbench import THREE, Workbench


class Seated(Workbench, Liars):
    """`outputs` collects what it tells the switchboard, and `inquiries` its questions to the Registry."""

    def __init__(self, others=THREE, genesis=True):
        super().__init__(others)
        self.random, self.others, self.members = Random(0), others, self.seat.members.names
        self.cards = tuple(self.seat.members.cards.values())
        self.gates, self.shelf = Gatekeeper(self.io, parse_policy("")), Shelf(self.io)
        self.losses = Losses(self.io, lambda: "delivery", lambda: None)
        self.outputs, self.inquiries = [], []
        self.registry = SimpleNamespace(
            knows_upgraded=lambda names: True, upgraded=lambda names, then: self.inquiries.append(then)
        )
        self.restart()
        if genesis:
            self.commit("bob", self.post("bob", "genesis"))

    def restart(self):
        self.scope.close()
        self.run()
        rows = {key: row for key, row in sorted(self.storage.rows.items()) if key.startswith(t.LIVE)}
        shared = self.gates, Room(), self.patience, self.losses, self.registry, self.shelf
        self.conversation = Conversation(self.scope, self.seat, *shared, rows)
        self.incoming = self.conversation.incoming

    @property
    def now(self):
        return self.io.now

    @property
    def head(self):
        return self.conversation.head.records, self.conversation.head.head

    def set_policy(self, text):
        self.gates.policy = parse_policy(text)

    def lose_memory(self):
        self.losses.declare("restored")
        self.conversation.doubt()

    def advance(self):
        """Until it has nothing more to do. Rests end at once."""
        for _ in range(100):
            wakings = self.wakings
            self.outputs += self.conversation.advance(has_unread_mail=False)
            super().wait(0)
            if not (self.gates.pace.give_turn() or self.conversation.behind or self.wakings > wakings):
                return
        raise AssertionError("the conversation never comes to rest")

    def wait(self, seconds):
        super().wait(seconds)
        self.advance()

    def say(self, sender, message, size=0):
        for _ in self.incoming.receive(sender, message, size):
            super().wait(0)
        self.advance()

    def heard(self, kind=object):
        return [(message, tuple(to)) for message, *to in self.said(kind)]

    def write(self, content="mine", **fields):
        """Alice posts. Returns the post."""
        post = open_post(self.post("alice", content, **fields))
        self.conversation.post(post, None, None, hurry=False)
        self.advance()
        return post

    def proposed(self):
        """What she has proposed since the last look at what she said."""
        return [bundle.proposal for bundle, _ in self.heard(Bundle) if bundle.proposal]

    def fetch(self, author, *posts):
        self.say("bob", self.page(self.record(author, *posts)))
