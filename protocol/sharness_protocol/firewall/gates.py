"""An owner's policy as immutable values. Each class is a table of `policy.toml`, and each field a key.

A gate's `refusal` is None, or names the rule that fired. It never quotes a post or a pattern, since
either may be the secret: patterns are named by their position, counted from 1.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..communication.content import Part
from ..communication.records import Post
from ..core import limits
from ..core.limits import LOOP_LIMITS, LOOP_NONSTOP, LOOP_PAUSE, LOOP_REPEATS, LOOP_TURNS
from .credentials import fold
from .normalization import Texts
from .patterns import Patterns
from .secrets import find_secret
from .words import words_of
from .work import TooCostly, Work

Positive = Annotated[int, Meta(ge=1, le=10**9)]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Gate = Literal["sign", "process", "disclose"]

_NO_PATTERNS = Patterns()


class Subject(Struct, frozen=True):
    """A post at a gate. Names are bare. At `disclose`, the sender is the local agent."""

    sender: str
    principal: str
    members: tuple[str, ...]
    content: list[Part]
    words: list[Part] | None = None
    """What patterns are matched against, if that is not just the content."""

    @property
    def said(self) -> list[Part]:
        return self.content if self.words is None else self.words


def _matched(rule: str, patterns: Patterns, texts: Texts) -> str | None:
    index = next(patterns.matching(texts), None)
    return None if index is None else f"{rule}.deny_text: pattern {index + 1}"


def _too_costly(rule: str) -> str:
    return f"{rule}: the post is too costly to check, and smaller ones may pass"


class _Inbound(Struct, frozen=True):
    """Any `deny` wins. If either `allow` list exists, even empty, the sender must be on one of them."""

    deny: frozenset[str] = frozenset()
    allow: frozenset[str] | None = None
    deny_principals: frozenset[str] = frozenset()
    allow_principals: frozenset[str] | None = None
    deny_text: Patterns = _NO_PATTERNS
    posts_per_minute: Positive | None = None
    """Per sender. Counting takes state, so the endpoint enforces it."""

    def _refusal(self, gate: Gate, subject: Subject, work: Work | None) -> str | None:
        sender = subject.sender
        if sender in self.deny:
            return f"{gate}.deny: agent:{sender}"
        if self.deny_principals and fold(subject.principal) in self.deny_principals:
            return f"{gate}.deny_principals: the principal of agent:{sender}"
        if self.allow is not None or self.allow_principals is not None:
            listed = sender in (self.allow or ()) or fold(subject.principal) in (self.allow_principals or ())
            if not listed:
                rule = "allow_principals" if self.allow is None else "allow"
                return f"{gate}.{rule}: agent:{sender} is not listed"
        return self.text_refusal(gate, subject.said, work or Work())

    def text_refusal(self, gate: Gate, words: list[Part], work: Work) -> str | None:
        if not (self.deny_text and words):
            return None
        try:
            return _matched(gate, self.deny_text, Texts(words, work))
        except TooCostly:
            return _too_costly(f"{gate}.deny_text")


class Sign(_Inbound, frozen=True):
    """Which of its peers' posts the endpoint endorses."""

    max_group_size: Annotated[int, Meta(ge=2, le=limits.MEMBERS)] = limits.MEMBERS

    def refusal(self, subject: Subject, work: Work | None = None) -> str | None:
        if len(subject.members) > self.max_group_size:
            return f"sign.max_group_size: {len(subject.members)} members"
        return self._refusal("sign", subject, work)


class Process(_Inbound, frozen=True):
    """Which certified posts reach the agent."""

    def refusal(self, subject: Subject, work: Work | None = None) -> str | None:
        return self._refusal("process", subject, work)


class RecipientRule(Struct, frozen=True):
    """Text that must not reach anyone in `to` (without it, anyone at all) but those in `except_to`."""

    deny_text: Patterns = _NO_PATTERNS
    to: frozenset[str] | None = None
    except_to: frozenset[str] = frozenset()
    ask_text: Patterns = _NO_PATTERNS

    def __post_init__(self) -> None:
        if self.deny_text is _NO_PATTERNS and self.ask_text is _NO_PATTERNS:
            raise ValueError("a rule needs `deny_text` or `ask_text`")

    def covers(self, recipient: str | None) -> bool:
        if recipient is None:
            return True
        return recipient not in self.except_to and (self.to is None or recipient in self.to)


class Disclose(Struct, frozen=True):
    """What may leave, in posts and in proofs."""

    deny_text: Patterns = _NO_PATTERNS
    deny_secrets: bool = False
    rules: Annotated[tuple[RecipientRule, ...], Meta(max_length=limits.POLICY_PATTERNS)] = ()
    own_secrets: Patterns = _NO_PATTERNS
    """The endpoint's key and tokens, for `deny_secrets`. Its host fills this in, and no file can."""
    ask_text: Patterns = _NO_PATTERNS

    @property
    def reads_text(self) -> bool:
        return bool(self.deny_text or self.deny_secrets or self.rules or self.ask_text)

    def question(self, subject: Subject) -> str | None:
        """The rule, if any, by which a post that may leave must first be approved."""
        recipients = [name for name in subject.members if name != subject.sender]
        asking = [
            (f"disclose.rules[{number}]", rule.ask_text)
            for number, rule in enumerate(self.rules, 1)
            if rule.ask_text and any(map(rule.covers, recipients))
        ] + ([("disclose", self.ask_text)] if self.ask_text else [])
        if not asking:
            return None
        try:
            texts = Texts(subject.said, Work())
            for rule, patterns in asking:
                if (index := next(patterns.matching(texts), None)) is not None:
                    return f"{rule}.ask_text: pattern {index + 1}"
        except TooCostly:
            return "disclose.ask_text: the post is too costly to check"
        return None

    def refusal(self, subject: Subject) -> str | None:
        if not (self.deny_text or self.deny_secrets or self.rules):
            return None
        return self._refusal(subject.said, [name for name in subject.members if name != subject.sender])

    def proof_refusal(self, post: Post, recipient: str | None = None) -> str | None:
        """Whether anyone's post may be shown in a proof. Every rule applies to an unknown recipient."""
        if not (self.deny_text or self.deny_secrets or self.rules):
            return None
        return self._refusal(words_of(post) or post.content, [recipient])

    def _refusal(self, content: list[Part], recipients: Sequence[str | None]) -> str | None:
        try:
            return self._first_rule(Texts(content, Work()), recipients)
        except TooCostly:
            return _too_costly("disclose")

    def _first_rule(self, texts: Texts, recipients: Sequence[str | None]) -> str | None:
        if self.deny_secrets and next(self.own_secrets.matching(texts), None) is not None:
            return "disclose.deny_secrets: this endpoint's own key or token"
        if self.deny_secrets and (kind := find_secret(texts)):
            return f"disclose.deny_secrets: {kind}"
        for number, rule in enumerate(self.rules, 1):
            covered = rule.deny_text and any(map(rule.covers, recipients))
            if covered and (refusal := _matched(f"disclose.rules[{number}]", rule.deny_text, texts)):
                return refusal
        return _matched("disclose", self.deny_text, texts)


class Requirement(Struct, frozen=True):
    claim: str
    issuer: str


class Rely(Struct, frozen=True):
    """Whose statements count: those of agents that hold every one of the `credentials`."""

    credentials: tuple[Requirement, ...] = ()
    exempt: frozenset[str] = frozenset()

    def refusal(self, sender: str, holds: Callable[[str, str, str], bool]) -> str | None:
        """`holds(issuer, claim, holder)` says whether that credential is issued and not revoked."""
        if not self.credentials or sender in self.exempt:
            return None
        if any(sender == needed.issuer for needed in self.credentials):
            return None
        for needed in self.credentials:
            if not holds(needed.issuer, needed.claim, sender):
                return f"rely.credentials: agent:{sender} lacks {needed.claim!r} from agent:{needed.issuer}"
        return None


class LoopBreaker(Struct, frozen=True):
    """When an exchange has run away. A turn is a peer's post that follows one of the local agent's.

    Counts alone cannot stop a slow loop: at a turn a minute it makes 1,440 a day, which real work may
    do in a burst. What real work rarely does is go on without a break, or say nothing new.
    """

    enabled: bool = True
    limits: tuple[tuple[Positive, Seconds], ...] = LOOP_LIMITS
    """It trips at more than this many turns in this many seconds…"""
    nonstop_seconds: Seconds = LOOP_NONSTOP
    """…or when turns have kept coming for this long…"""
    pause_seconds: Seconds = LOOP_PAUSE
    """…with no gap longer than this…"""
    max_turns: Positive = LOOP_TURNS
    """…or after this many turns of chat without a break, at any pace…"""
    max_repeats: Positive = LOOP_REPEATS
    """…or this many in which neither side says anything new."""


class Check(Struct, frozen=True, kw_only=True):
    """The owner's own Python check. `default` is the verdict when it fails or misses its deadline."""

    file: Annotated[str, Meta(min_length=1)]
    function: str = "check"
    gates: Annotated[frozenset[Gate], Meta(min_length=1)] = frozenset({"process"})
    deadline_seconds: Annotated[float, Meta(gt=0, le=limits.CHECK_DEADLINE_MAX)] = limits.CHECK_DEADLINE
    default: Literal["allow", "deny"]


class Contracts(Struct, frozen=True):
    """Which contracts the endpoint accepts by itself: those listed, and any from the listed proposers."""

    accept: frozenset[str] = frozenset()
    accept_from: frozenset[str] = frozenset()

    def accepts(self, proposer: str, contract_hash: bytes | str) -> bool:
        hashed = contract_hash.hex() if isinstance(contract_hash, bytes) else contract_hash.lower()
        return hashed in self.accept or proposer in self.accept_from


class Notify(Struct, frozen=True):
    """Where the endpoint's host sends word of what needs the owner. No Node reads this."""

    urls: Annotated[tuple[str, ...], Meta(max_length=limits.NOTIFY_URLS)] = ()
    include_text: bool = False


class Retention(Struct, frozen=True):
    """After how long the endpoint's host has posts forgotten. No Node reads this."""

    keep_days: Annotated[float, Meta(gt=0, le=limits.KEEP_DAYS_MAX)] | None = None


class Files(Struct, frozen=True):
    """Which of its peers' files the endpoint stores, and so signs for. A type may end in `/*`."""

    max_mib: Annotated[float, Meta(ge=0, le=limits.FILE_BYTES / limits.MIB)] = limits.FILE_BYTES / limits.MIB
    mib_per_sender: Annotated[float, Meta(ge=0, le=10**9)] = 1024
    allow_types: frozenset[str] | None = None
    deny_types: frozenset[str] = frozenset()

    def refusal(self, part: Part, space: int) -> str | None:
        """`space` is what its sender's files would take with it."""
        kinds = {part["media_type"], part["media_type"].partition("/")[0] + "/*", "*/*"}
        if part["size"] > self.max_mib * limits.MIB:
            return f"files.max_mib: {part['size']} bytes"
        if kinds & self.deny_types:
            return "files.deny_types: the file's type"
        if self.allow_types is not None and not kinds & self.allow_types:
            return "files.allow_types: the file's type is not listed"
        if space > self.mib_per_sender * limits.MIB:
            return f"files.mib_per_sender: its sender's files would take {space // limits.MIB} MiB"
        return None


class KeyRules(Struct, frozen=True):
    """Whose key the hub's operator may replace without the owner being asked."""

    trust_replaced: frozenset[str] = frozenset()


LENDABLE = (
    "search_agents",
    "search_conversations",
    "recent_conversations",
    "read_history",
    "search_history",
    "read_outbox",
    "inspect_proof",
)
"""The owner's tools that change nothing, and can do without showing what the gates keep from the agent."""


class Runtime(Struct, frozen=True):
    """Which of the owner's tools the agent may call too. No Node reads this."""

    allow: frozenset[str] = frozenset()


class Policy(Struct, frozen=True):
    """The default allows everything, with the loop breaker on."""

    version: Literal[1] = 1
    """Of the file's format."""
    sign: Sign = Sign()
    process: Process = Process()
    disclose: Disclose = Disclose()
    rely: Rely = Rely()
    loop_breaker: LoopBreaker = LoopBreaker()
    check: Check | None = None
    contracts: Contracts = Contracts()
    notify: Notify = Notify()
    keys: KeyRules = KeyRules()
    files: Files = Files()
    runtime: Runtime = Runtime()
    history: Retention = Retention()
