"""Bugs planted from outside, by rewriting a line of a production function: the checkers must notice."""

import inspect
import sys
import textwrap
from functools import partial
from typing import NamedTuple

from sharness_protocol.communication import members
from sharness_protocol.communication.agreement import Agreement
from sharness_protocol.communication.turns import Turns
from sharness_protocol.core.io import Io
from sharness_protocol.endpoint.channel import Channel
from sharness_protocol.endpoint.conversation import Conversation
from sharness_protocol.endpoint.inbox import Inbox
from sharness_protocol.endpoint.judge import Judge
from sharness_protocol.endpoint.norms import Norms
from sharness_protocol.endpoint.outbox import Outbox
from sharness_protocol.endpoint.receipts import Receipts
from sharness_protocol.endpoint.voting import Voting
from sharness_protocol.norms.ledger import Ledger
from sharness_sim import Explorer, Inputs, Scenario, describe, simulate
from sharness_sim.scenarios import BYZANTINE, FAULTS, NORMS
from sharness_sim.scenarios.campaign import FAULTS_UNTIL, Campaign

HISTORY = "one verified history"
SENDS = "sends tell the truth"
DELIVERIES = "delivered until acknowledged"
HONESTY = "no honest member contradicts itself"
NORMS_HOLD = "one result, and no breach"
ENDS = "honest posts end"


class Bug(NamedTuple):
    scenario: object
    caught_by: str
    within: int
    """Seeds, counted from 0."""
    edits: list

    def plant(self, monkeypatch):
        sources = {}
        for owner, name, old, new in self.edits:
            source = sources.get((owner, name)) or textwrap.dedent(inspect.getsource(getattr(owner, name)))
            assert source.count(old) == 1, f"{name} no longer has exactly one {old!r}"
            sources[owner, name] = source.replace(old, new)
        for (owner, name), source in sources.items():
            defined = {}
            exec(source, vars(sys.modules[getattr(owner, name).__module__]), defined)
            monkeypatch.setattr(owner, name, defined[name])

    def first_catch(self):
        """The first seed at which the right checker fails, or None."""
        for seed in range(self.within):
            finding = simulate(self.scenario, Inputs(seed), Explorer(seed)).finding
            if finding and finding.signature.name == self.caught_by:
                return seed
        return None


def _lone_commit(model):
    """Nobody hears alice, and dave cannot stage in round 0, so she commits alone: the edge of a fork."""

    def admits(name, _, data):
        label = describe(data)
        hidden = label.startswith("alice:") or (
            name == "dave" and "ACTION r0" in label and "NEXT" not in label
        )
        return model.time > FAULTS_UNTIL or " h0 " in label or not hidden

    Campaign(model, 4, byzantine=False).chatter(20)
    for name in ("bob", "carol", "dave"):
        model.host(name).links["router"].towards(name).gate = partial(admits, name)


LONE_COMMIT = Scenario("lone-commit", _lone_commit)

BUGS = {
    "a quorum one short": Bug(
        FAULTS, HISTORY, 100, [(members, "quorum", "(n - 1) // 3", "(n - 1) // 3 - 1")]
    ),
    "voting before storing": Bug(
        FAULTS, HONESTY, 100, [(Io, "finish", "(self._gate[-1][1] if self._gate else effects)", "effects")]
    ),
    "forgetting the ballot in a Crash": Bug(
        FAULTS, HONESTY, 100, [(Voting, "__init__", 'b"ballot" in rows', "False")]
    ),
    "hiding the staged record": Bug(
        FAULTS, HONESTY, 100, [(Agreement, "_enter", "self.ballot.staged\n", "None\n")]
    ),
    "ignoring the staged record": Bug(
        LONE_COMMIT,
        HISTORY,
        100,
        [
            (Agreement, "_check_justified", "claim.staged <= locked", "True"),
            (Voting, "_propose", "if agreement.ballot.staged:", "if not self._outbox.ready:"),
            (Voting, "_propose", "(round, NEVER_STAGED)", "(round, round)"),
        ],
    ),
    "a lost outbox removal": Bug(FAULTS, ENDS, 100, [(Outbox, "_remove", "self._channel.delete", "len")]),
    "not storing a send's key": Bug(
        FAULTS, SENDS, 100, [(Receipts, "store", "receipt.key is not None", "False")]
    ),
    "failing a post at one refusal": Bug(
        FAULTS, SENDS, 100, [(Outbox, "refused", "(self._channel.members.f if height else 0)", "0")]
    ),
    "changing a verdict within a height": Bug(
        FAULTS, HONESTY, 100, [(Judge, "_deliberate", "case.fixed.get(post.hash)", "None")]
    ),
    "signing a used post id": Bug(
        BYZANTINE, HISTORY, 100, [(Judge, "resume", "if rows else ()", "if False else ()")]
    ),
    "trusting a fetched record": Bug(
        BYZANTINE,
        HISTORY,
        100,
        [(Conversation, "_receive_page", "open_certified(certified)", "open_record(certified.signed)")],
    ),
    "an acknowledgment that is not stored": Bug(
        FAULTS, DELIVERIES, 100, [(Inbox, "acknowledge", "self._io.delete", "len")]
    ),
    "reusing delivery numbers after a Crash": Bug(
        FAULTS, DELIVERIES, 100, [(Inbox, "boot", "int.from_bytes(last)", "0")]
    ),
    "never resending": Bug(FAULTS, ENDS, 100, [(Voting, "resend", "if self.outstanding:", "if False:")]),
    "first come, first served": Bug(
        FAULTS,
        "no honest author starves",
        100,
        [
            (Turns, "saw", "height > self._served[proposer]", "height == self._height"),
            (Turns, "committed", "if round > 0:", "if True:"),
        ],
    ),
    "leaking a body to the Router": Bug(
        FAULTS,
        "the Router sees no plaintext",
        100,
        [
            (
                Channel,
                "send",
                "self.members.id, self.key, self.card.id, encode(message), self.io.random",
                "encode(message), self.key, self.card.id, b'', self.io.random",
            )
        ],
    ),
    "signing a breach of contract": Bug(
        NORMS,
        NORMS_HOLD,
        100,
        [(Judge, "_objection", "reason := self._norms.objection(post)", "reason := None")],
    ),
    "closing an operation early": Bug(
        NORMS,
        NORMS_HOLD,
        100,
        [(Ledger, "objection", "now < due", "False"), (Norms, "_do_duties", "due + stagger", "0")],
    ),
}
