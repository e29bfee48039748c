"""A Ledger with no endpoint around it, and small contracts for it to run."""

import msgspec

from sharness.contract_library import load_contract
from sharness_protocol.communication.content import data_part
from sharness_protocol.norms import controls as c
from sharness_protocol.norms.audit import audit
from sharness_protocol.norms.contracts import Contract, to_json
from sharness_protocol.norms.ledger import Ledger
from signed_history import History


def contract(**states):
    """It starts in the state `open`, and has a final one called `done`."""
    fields = {"version": 1, "name": "test", "start": "open", "roles": {"chair": "one", "floor": "many"}}
    return msgspec.convert(fields | {"states": states | {"done": {"final": True}}}, Contract)


class Room:
    """A history in which every post is certified, whatever the Ledger thinks of it."""

    def __init__(self, *names):
        self.history, self.ledger, self.posts = History(*names), Ledger(names), []
        self.place = None

    def draft(self, author, value=None, control=None):
        content = None if value is None else [data_part(value)]
        return self.history.post(author, content, control=control and to_json(control), place=self.place)

    def post(self, author, value=None, control=None, now=0):
        self.posts.append(post := self.draft(author, value, control))
        self.history.add(author, post)
        self.happened = self.ledger.apply(post, now)
        return post.id

    def agree(self, name, **cast):
        proposer, *others = self.ledger.members
        id = self.post(proposer, control=c.Propose(load_contract(name), cast))
        for member in others:
            assert self.run is None
            self.post(member, control=c.Decide(id, "accept"))
        return id

    def _request(self, author, question):
        sent_at = self.draft(author, "?").post.sent_at
        return author, "?", c.Request(question, sent_at + round(1000 * question.deadline_seconds))

    def request(self, author, question):
        return self.draft(*self._request(author, question))

    def ask(self, author, question):
        return self.post(*self._request(author, question))

    def verdict(self, author, value=None, control=None, now=None):
        """The reason for which members would not sign this post, if there is one."""
        objection = self.ledger.objection(self.draft(author, value, control), now)
        return objection and objection.reason

    def outcomes(self):
        [concluded] = self.happened
        return concluded.operation.final_outcomes()

    def events(self):
        return [(notice.event, notice.contract_id) for notice in self.happened]

    @property
    def run(self):
        return self.ledger.contracts.run

    def audit(self):
        return audit(self.ledger.members, self.posts)
