"""Colluders who tell one deliberate lie at a time, and read what the endpoint says back."""

import math
from random import Random

from colluders import Surrounded
from sharness_protocol.communication.content import parse_content
from sharness_protocol.communication.messages import Bundle
from sharness_protocol.communication.records import POST, Post, Stance, encode_post
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import digest
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.policy import parse_policy

THREE = "bob", "carol", "dave"


class Liars(Surrounded):
    def __init__(self, others=THREE, genesis=True):
        self._policy = parse_policy("")
        super().__init__(Random(0), others)
        if genesis:
            self.commit("bob", self.post("bob", "genesis"))

    def restart(self):
        super().restart()
        self.tell(n.PolicyChanged(self._policy))

    def set_policy(self, text):
        self._policy = parse_policy(text)
        self.tell(n.PolicyChanged(self._policy))

    def post(self, author, content="hi", salt=None, **fields):
        parts = parse_content(content) if content else []
        return encode_post(
            Post(author, salt or self.random.randbytes(22), parts, int(1000 * self.now), **fields)
        )

    def commit(self, author, *posts):
        height, bundle = self.head[0], self.proposal(self.record(author, *posts))
        self.say(author, bundle)
        self.endorse(bundle.proposal)
        assert self.head[0] == height + 1
        self.heard()

    def vote(self, signer, kind, round, record, post=None, reason=""):
        stance = Stance(kind, round, record, post=digest("post", post) if post else b"", reason=reason)
        self.say(signer, Bundle(self.head[0], None, (self.statement(signer, self.head[0], stance),)))

    def heard(self, kind=object):
        """The messages of this kind since the last call, each with its recipients."""
        tapped = [self._tap.submitted(sent.message) for sent in self.sent if sent.link == "router"]
        self.sent.clear()
        return [(each.message, each.recipients) for each in tapped if each and isinstance(each.message, kind)]

    def bundles(self):
        return [bundle for bundle, _ in self.heard(Bundle)]

    def watch(self, seconds):
        """Let time pass timer by timer, and yield each bundle that is sent, with the seconds until then."""
        start = self.now
        while (due := min(self.timers.values(), default=math.inf)) <= start + seconds:
            self.wait(max(0, due - self.now))
            yield from ((self.now - start, bundle) for bundle in self.bundles())
        self.now = start + seconds

    def write(self, content, **params):
        """The endpoint's agent posts. Returns the bundles that go out at once."""
        self.ask(api.SendPost(self.address, content, **params))
        return self.bundles()

    def answer(self, author, *posts, round=0):
        """Propose these posts. Returns `ACTION`, the reason in a REFUSE, or None if there is no answer."""
        self.heard()
        self.say(author, self.proposal(self.record(author, *posts), round))
        stances = [said.stance for bundle, _ in self.heard(Bundle) for said in bundle.statements]
        answers = [each for each in stances if each.round == round and each.kind in ("ACTION", "REFUSE")]
        return answers[-1].reason or "ACTION" if answers else None

    @property
    def delivered(self):
        return len(self.ask(api.ReadInbox()).deliveries)


def gist(bundles):
    """Each as a line such as `h1 PROPOSE r0 [hello], ACTION r0, nudge`."""
    lines = []
    for bundle in bundles:
        words = [f"{said.stance.kind} r{said.stance.round}" for said in bundle.statements]
        if proposal := bundle.proposal:
            posts = [POST.decode(raw) for raw in proposal.signed.posts]
            texts = " ".join(post.content[0].get("text", "data") if post.content else "-" for post in posts)
            words.insert(0, f"PROPOSE r{proposal.round} [{texts}]")
        lines.append(f"h{bundle.height} " + ", ".join(words + ["nudge"] * bundle.nudge))
    return lines
