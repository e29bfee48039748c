"""The verdict on a proposed record: unused post ids, expiry, the norms, and the sign gate.

A verdict is fixed for the height once a statement rests on it. An approval is remembered by the
signed body, which is stored anyway; only when that body is replaced does it become a Mark.
"""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from ...communication.agreement import Body, Offer
from ...communication.content import Part
from ...communication.records import OpenPost
from ...core import limits
from ...core.io import Then
from ...core.node import Rows
from ...norms.controls import names_schema_rules
from ..gatekeeper import Gatekeeper, subject_of
from ..links.registry_link import RegistryLink
from ..store import tables as t
from ..store.rows import Mark
from ..store.scope import Scope
from .duties import Duties
from .file_exchange import FileExchange
from .lookback import Lookback
from .seat import Seat

_LATER = "later"


class Ruling(Struct, frozen=True):
    offer: Offer
    well_formed: bool = True
    refused: OpenPost | None = None
    reason: str = ""
    later: bool = False
    """It cannot be judged until a file or the Registry's word has come."""


class _Case(Struct):
    offer: Offer
    signed: Body | None
    fixed: dict[bytes, str]
    """By post hash: the reason for refusing it, or nothing for an approval."""
    loaded: bool = False


class Validator:
    def __init__(
        self,
        scope: Scope,
        seat: Seat,
        duties: Duties,
        gates: Gatekeeper,
        registry: RegistryLink,
        files: FileExchange,
        lookback: Lookback,
        on_news: Then,
        rows: Rows,
    ) -> None:
        self._scope, self._io, self._seat, self._duties, self._gates = scope, scope.io, seat, duties, gates
        self._registry, self._files, self._lookback, self._on_news = registry, files, lookback, on_news
        self._is_last: dict[bytes, bool] = {}
        self._outdated: bool | None = None  # the Registry's latest word, until it is used
        self._inquiring = False
        self.ruling: Ruling | None = None
        self._case: _Case | None = None
        self._gated: dict[bytes, str | None] = {}  # the sign gate's word on posts at this height
        self._screening = False
        judged = t.JUDGED.all(rows, scope.id)
        self._judged = {id.decode(): judged[id] for id in sorted(judged, key=judged.__getitem__)}

    @property
    def offer(self) -> Offer | None:
        """The offer being judged."""
        return self._case.offer if self._case else None

    def open(self, offer: Offer, signed: Body | None, *, first_answer: bool) -> None:
        posts = offer.body.opened.posts
        self._case, self.ruling = _Case(offer, signed, {}), None
        while len(self._gated) > limits.RECORD_POSTS * self._seat.members.n:
            del self._gated[next(iter(self._gated))]
        if first_answer and posts[0].post.author == self._seat.me:
            self._marks_found(self._case, {})  # its own fresh ids can have no Mark yet
        else:
            marks = [t.MARKS.key(t.mark_name(self._scope.id, post.id)) for post in posts]
            self._io.read(marks, self._scope.waking(partial(self._marks_found, self._case)))

    def close(self) -> None:
        self._case = self.ruling = None

    def next_height(self) -> None:
        """Verdicts hold for one height. Call this before the committed posts' Marks are written."""
        self._gated.clear()
        self._is_last = {}
        for id in list(self._judged):
            self._unmark(id)

    def _unmark(self, id: str) -> None:
        del self._judged[id]
        self._io.delete(t.MARKS.key(t.mark_name(self._scope.id, id)))
        self._scope.delete(t.JUDGED, id)

    def _marks_found(self, case: _Case, rows: Rows) -> None:
        if case is not self._case:
            return
        opened = case.offer.body.opened
        if case.signed:
            case.fixed = dict.fromkeys(case.signed.opened.signed.record.posts, "")
        for post in opened.posts if rows else ():
            if mark := t.MARKS.get(rows, t.mark_name(self._scope.id, post.id)):
                current = mark.height == opened.signed.record.height
                if mark.judged is None or (current and mark.judged != post.hash):
                    self.ruling = Ruling(case.offer, well_formed=False)
                    return
                if current:
                    case.fixed[post.hash] = mark.refusal
        # The norms judge a post by the history before its record, so those that they govern come alone.
        governed = self._duties.one_at_a_time or any(
            post.post.has_control or post.post.if_last for post in opened.posts
        )
        if governed and len(opened.posts) > 1:
            self.ruling = Ruling(case.offer, well_formed=False)
        else:
            case.loaded = True
            self._deliberate(case)

    def _screened(self, post: OpenPost, rule: str | None) -> None:
        self._note(post, rule)
        self._go_on()

    def _go_on(self) -> None:
        self._screening = False
        if self._case and self._case.loaded and not self.ruling:
            self._deliberate(self._case)

    def fix(self, ruling: Ruling, replaced: Body | None) -> None:
        """Store what an answer rests on. `replaced` is the signed body that it displaces."""
        height = ruling.offer.body.opened.signed.record.height
        judged = [ruling.refused] if ruling.refused else replaced.opened.posts if replaced else []
        for post in judged:
            mark = Mark(height, post.hash, ruling.reason)
            t.MARKS.put(self._io, mark, t.mark_name(self._scope.id, post.id))
            if post.id not in self._judged:
                self._judged[post.id] = next(reversed(self._judged.values()), 0) + 1
                self._scope.put(t.JUDGED, self._judged[post.id], post.id)
        while len(self._judged) > limits.JUDGED_POSTS:
            self._unmark(next(iter(self._judged)))

    def _deliberate(self, case: _Case) -> None:
        for post in case.offer.body.opened.posts:
            reason = case.fixed.get(post.hash)
            if reason is None and (reason := self._objection(post)) is None:
                return
            if reason == _LATER:
                self.ruling = Ruling(case.offer, later=True)
                return
            if reason:
                self.ruling = Ruling(case.offer, refused=post, reason=reason)
                return
        self.ruling = Ruling(case.offer)

    def _objection(self, post: OpenPost) -> str | None:
        """The reason to refuse `post`, empty if there is none, or None until a check or a read has ended."""
        said = post.post
        # The gate goes first, so that a sender whom it refuses cannot make the norms do any work.
        if said.author != self._seat.me:
            if not self._gate_has_spoken(post):
                return None
            if self._gated[post.hash]:
                return "policy"
            if reason := self._unsupported(post):
                return reason
            if said.if_last and not self._is_last.get(post.hash):
                return "stale" if post.hash in self._is_last else self._look_back(post, said.if_last)
        return self._duties.unfit(post) or ("" if said.author == self._seat.me else self._lacks_files(post))

    def _unsupported(self, post: OpenPost) -> str:
        """A quorum must not certify what a member of the first release could not read."""

        def told(upgraded: tuple[str, ...] | None) -> None:
            self._inquiring = False
            if upgraded is not None:
                self._outdated = len(upgraded) < len(peers)
                self._on_news()

        said, peers = post.post, self._seat.in_good_standing
        if not self._seat.members.f or self._registry.knows_upgraded(peers):
            return ""
        if not (
            said.place
            or post.files
            or (said.has_control and "question" in (said.control or {}) and names_schema_rules(said))
        ):
            return ""
        if self._outdated is None and not self._inquiring:
            self._inquiring = True
            self._registry.upgraded(peers, self._scope.waking(told))
        outdated, self._outdated = self._outdated, None
        return _LATER if outdated is None else "unsupported" * outdated

    def _look_back(self, post: OpenPost, since: str) -> str | None:
        def found(missed: list[str] | None) -> None:
            at_this_height[post.hash] = missed == []
            self._go_on()

        at_this_height = self._is_last
        if not self._screening:
            self._screening = True
            if len(at_this_height) >= limits.RECORD_POSTS:
                at_this_height.clear()
            self._lookback.missed(since, post.post.author, post.post.thread, self._scope.waking(found))
        return None

    def _lacks_files(self, post: OpenPost) -> str:
        if not (parts := post.files):
            return ""
        if rule := self.file_refusal(parts, post.post.author):
            self._note(post, rule)
            return "policy"
        states = {self._files.offered(part, post.post.author) for part in parts}
        return "file" if "hopeless" in states else _LATER if "coming" in states else ""

    def file_refusal(self, parts: list[Part], author: str) -> str | None:
        more = sum(map(self._files.room_needed, parts))
        space = self._files.space_of(author) + more if more else 0
        return next(filter(None, (self._gates.policy.files.refusal(part, space) for part in parts)), None)

    def _gate_has_spoken(self, post: OpenPost) -> bool:
        """Asks the sign gate, unless it has been asked. The owner's check answers later."""
        if post.hash in self._gated:
            return True
        if self._screening:
            return False
        if self._gates.pace.must_rest:
            self._screening = True
            self._gates.pace.after_rest(post.post.author, self._scope.waking(self._go_on))
            return False
        self._gates.pace.count(post.steps)
        subject = subject_of(post.post, self._seat.members)
        subject = replace(subject, content=[]) if post.post.is_withdrawal else subject
        rule = self._gates.refusal("sign", subject)
        if rule is None and self._gates.screens("sign"):
            self._screening = True
            self._gates.screen("sign", subject, self._scope.waking(partial(self._screened, post)))
            return False
        self._note(post, rule)
        return True

    def _note(self, post: OpenPost, rule: str | None) -> None:
        self._gated[post.hash] = rule
        if rule is not None:
            self._gates.log("sign", "refused", rule, f"agent:{post.post.author}", self._seat.address, post.id)
