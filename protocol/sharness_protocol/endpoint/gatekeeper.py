"""Applies the owner's policy. It keeps the rates, credentials, open checks and the decision log."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from ..communication.content import Part, data_part, timestamp
from ..communication.members import Members
from ..communication.records import Post
from ..core import limits
from ..core.encoding import ordinal
from ..core.io import Io
from ..core.node import PolicyChanged, Rows, Screen, Verdict
from ..core.rates import Buckets
from ..firewall.credentials import read_credentials
from ..firewall.pace import Pace
from ..firewall.policy import Gate, Policy, Subject
from ..firewall.words import words_of
from ..firewall.work import Work
from .api import Caller, Decision
from .store import tables as t

Screened = Callable[[str | None], object]
"""Is given the rule that stops a post, or None if the owner's check allows it."""
ASKS = "check asks"
"""How that rule starts when the check leaves the decision to the owner."""


class Screening(Struct, frozen=True):
    """The subject of a Screen Effect."""

    gate: Gate
    subject: Subject


def subject_of(post: Post, members: Members) -> Subject:
    """A post as the gates see it. What a control says reaches the agent too, so it is included."""
    content = [*post.content, data_part(post.control)] if post.has_control else post.content
    content = content if post.thread is None else [*content, data_part({"thread": post.thread})]
    return Subject(post.author, members.cards[post.author].principal, members.names, content, words_of(post))


class Gatekeeper:
    def __init__(self, io: Io, policy: Policy) -> None:
        self._io = io
        self.policy = policy
        self.pace = Pace(io)
        self.unscreened: Counter[str | None] = Counter()
        """The size of the deliveries that wait at the gates, by sender."""
        self.error: str | None = None
        self._asked: dict[int, tuple[Screened, bool]] = {}  # with whether to allow by default
        self._rates = Buckets()
        self._last_decision = 0
        self._credentials: dict[str, dict[tuple[str, str], bool]] = {}  # only of issuers that a policy named
        self._load_credentials(policy)

    def boot(self, rows: Rows) -> None:
        self._last_decision = t.LAST_DECISION.get(rows) or 0

    def change(self, event: PolicyChanged) -> None:
        self.error = event.error
        self._io.changed("status")
        if event.policy is not None:
            self._load_credentials(event.policy)
            self._io.after_reads(partial(self._enforce, event.policy))  # once the credentials are here

    def refusal(self, gate: Gate, subject: Subject) -> str | None:
        """The rule, if any, that stops a post at this gate. Counts towards the sender's rate."""
        if gate == "disclose":
            return self.policy.disclose.refusal(subject)
        rules = self.policy.sign if gate == "sign" else self.policy.process
        if rate := rules.posts_per_minute:  # first, so that it also bounds the work that patterns do
            now = self._io.now
            if not self._rates.of((gate, subject.sender), rate / 60, rate, now).take(1, now):
                return f"{gate}.posts_per_minute: more than {rate} from agent:{subject.sender}"
        rule = rules.refusal(subject, work := Work())
        self.pace.count(work.steps)
        if rule is None and gate == "process":
            rule = self.policy.rely.refusal(subject.sender, self._holds)
        return rule

    def text_refusal(self, words: list[Part]) -> str | None:
        """The pattern, if any, that keeps these words of a peer's from the agent."""
        rule = self.policy.process.text_refusal("process", words, work := Work())
        self.pace.count(work.steps)
        return rule

    def screens(self, gate: Gate) -> bool:
        return self.policy.check is not None and gate in self.policy.check.gates

    def screen(self, gate: Gate, subject: Subject, then: Screened) -> None:
        check, id = self.policy.check, self._io.next_id()
        assert check is not None
        self._asked[id] = then, check.default == "allow"
        self._io.emit(Screen(id, Screening(gate, subject)))
        late = Verdict(id, None, "no verdict before the deadline")
        self._io.set_timer(f"screen/{id}", check.deadline_seconds, partial(self.verdict, late))

    def verdict(self, verdict: Verdict) -> None:
        if verdict.screen in self._asked:
            then, by_default = self._asked.pop(verdict.screen)
            self._io.cancel_timer(f"screen/{verdict.screen}")
            source, allow = (
                ("check.default", by_default) if verdict.allow is None else ("check", verdict.allow)
            )
            source = ASKS if verdict.ask else source
            then(
                None
                if allow
                else f"{source}: {verdict.reason[:200] or ('no reason given' if verdict.ask else 'denied')}"
            )

    def learn(self, post: Post) -> None:
        """Keep what a certified post says about credentials, whether or not anything relies on it yet."""
        # An answer says what the question's schema demands, so only a plain post can issue anything.
        for claim, holder, issued in read_credentials(post.content) if post.control is None else ():
            key = t.CREDENTIALS.key(f"{post.author}/{holder}/{claim}")
            if issued:
                self._io.put(key, b"")
            else:
                self._io.delete(key)
            if post.author in self._credentials:
                self._credentials[post.author][holder, claim] = issued

    def log(
        self, gate: str, action: str, rule: str, sender: str | None, address: str, post_id: str | None
    ) -> None:
        self._last_decision += 1
        decision = Decision(timestamp(self._io.now_ms), gate, action, rule, sender, address, post_id)
        t.DECISIONS.put(self._io, decision, ordinal(self._last_decision))
        t.LAST_DECISION.put(self._io, self._last_decision)
        if self._last_decision > limits.DECISIONS:
            self._io.delete(t.DECISIONS.key(ordinal(self._last_decision - limits.DECISIONS)))
        self._io.note(f"firewall_{action}")
        self._io.changed("decisions")

    def log_failure(self, reason: str, address: str, post_id: str | None) -> None:
        """For a send that nobody waited for. What the owner or the policy did is known to the owner."""
        if reason not in ("blocked", "cancelled"):
            self.log("send", "failed", reason, None, address, post_id)

    def read_log(self, caller: Caller[list[Decision]], limit: int) -> None:
        def found(rows: Rows) -> None:
            caller.reply(list(t.DECISIONS.all(rows).values()))

        first = max(0, self._last_decision - max(1, min(limit, limits.INBOX_PAGE)) + 1)
        self._io.scan(t.DECISIONS.prefix, found, start=t.DECISIONS.key(ordinal(first)))

    def _enforce(self, policy: Policy) -> None:
        self.policy = policy
        self._rates = Buckets()

    def _load_credentials(self, policy: Policy) -> None:
        def found(rows: Rows) -> None:
            for name in t.CREDENTIALS.all(rows):
                issuer, holder, claim = name.decode().split("/", 2)
                self._credentials[issuer].setdefault((holder, claim), True)

        for needed in policy.rely.credentials:
            if needed.issuer not in self._credentials:
                self._credentials[needed.issuer] = {}
                self._io.scan(t.CREDENTIALS.key(f"{needed.issuer}/"), found)

    def _holds(self, issuer: str, claim: str, holder: str) -> bool:
        return self._credentials[issuer].get((holder, claim), False)
