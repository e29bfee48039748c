"""What a verified proof establishes, and what two of them establish together. Names are bare."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from ..communication.members import Members
from ..communication.records import Contradiction, OpenPost
from ..core.failures import Failure
from ..identity.cards import Card
from ..identity.successions import Succession
from .layout import Coverage, Excerpt


class ProofError(Failure):
    """A proof does not verify, or two cannot be compared. The message names what fails."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_proof", message)


class ProvenPost(Struct, frozen=True):
    height: int
    post: OpenPost
    endorsed_by: tuple[str, ...]
    """Who signed ACTION for its record."""
    stored_by: tuple[str, ...]
    """Who voted DURABLE for its record."""
    author_card: Card | None = None
    endorsing_cards: tuple[Card, ...] = ()
    """The cards with which its author, and those in `endorsed_by`, signed."""


class HistoryReport(Struct, frozen=True):
    members: Members
    posts: tuple[ProvenPost, ...]
    """In the conversation's order."""
    records: tuple[Excerpt, ...]
    coverage: Coverage
    notices: tuple[str, ...]
    """What a reader must be told along with the posts."""
    successions: tuple[Succession, ...] = ()
    """The changes of key that its signatures need."""

    @property
    def complete(self) -> bool:
        """Whether every post from GENESIS to `coverage.last_height` is shown."""
        return self.coverage.complete


class ContradictionReport(Struct, frozen=True):
    members: Members
    signer: str
    """Who contradicted itself."""
    contradiction: Contradiction
    notices: tuple[str, ...]
    successions: tuple[Succession, ...] = ()


Report = HistoryReport | ContradictionReport


class Comparison(Struct, frozen=True):
    relation: Literal["same", "first_ahead", "second_ahead", "conflict", "undetermined"]
    """`undetermined`: no conflict shows, but the longer proof leaves out where the shorter one ends."""
    height: int
    """The first height at which they are known to differ; else the last that is known to be shared."""
    summary: str
    signed_both: tuple[str, ...] = ()
    """Who signed for both versions. Across different rounds, a correct member may have done so."""
    faulty: tuple[str, ...] = ()
    """Who signed for both in one round with one key, which a correct member never does."""


def compare(first: Report, second: Report) -> Comparison:
    """Compare the histories behind two verified proofs, whichever posts each one shows."""
    if not isinstance(first, HistoryReport) or not isinstance(second, HistoryReport):
        raise ProofError("only proofs of a history can be compared: a contradiction stands by itself")
    if first.members.id != second.members.id:
        one, other = (", ".join(report.members.names) for report in (first, second))
        raise ProofError(f"the proofs are of different conversations: one of {one}, and one of {other}")
    ours, theirs = dict(_hashes(first)), dict(_hashes(second))
    shared = sorted(ours.keys() & theirs.keys())
    if differing := [height for height in shared if ours[height] != theirs[height]]:
        return _conflict(first, second, differing)
    height, ends = shared[-1], (first.coverage.last_height, second.coverage.last_height)
    agreed = f"The proofs show the same history up to height {height}"
    if height < min(ends):
        advice = f"export the longer one again, with height {min(ends)}"
        return Comparison("undetermined", height, f"{agreed}, and have no later record in common: {advice}.")
    if ends[0] == ends[1]:
        return Comparison("same", height, f"{agreed}, where both end.")
    if ends[0] > ends[1]:
        return Comparison("first_ahead", height, f"{agreed}, and the first goes on to {ends[0]}.")
    return Comparison("second_ahead", height, f"{agreed}, and the second goes on to {ends[1]}.")


def _hashes(report: HistoryReport) -> Iterator[tuple[int, bytes]]:
    for excerpt in report.records:
        record = excerpt.record
        if record.height:
            yield record.height - 1, record.previous
        yield record.height, record.hash()


def _votes(excerpt: Excerpt, members: Members) -> set[tuple[str, str, int, bytes]]:
    """With the card, since a member is not at fault for what another key has signed in its name."""
    signers = excerpt.signers(members)
    certificates = (excerpt.action, signers.action), (excerpt.durability, signers.durability)
    return {(card.name, one.kind, one.round, card.id) for one, cards in certificates for card in cards}


def _conflict(first: HistoryReport, second: HistoryReport, heights: list[int]) -> Comparison:
    ours, theirs = (
        {one.record.height: _votes(one, report.members) for one in report.records}
        for report in (first, second)
    )
    summary = f"The proofs conflict at height {heights[0]}."
    both: set[str] = set()
    faulty: set[str] = set()
    for height in set(heights) & ours.keys() & theirs.keys():
        both |= {vote[0] for vote in ours[height]} & {vote[0] for vote in theirs[height]}
        faulty |= {vote[0] for vote in ours[height] & theirs[height]}
    for label, names in (("Signed for both versions", both), ("Did so in one round, a fault", faulty)):
        if names:
            summary += f" {label}: {', '.join(f'agent:{name}' for name in sorted(names))}."
    if not both:
        summary += " Export both with that height to see who signed each version."
    return Comparison("conflict", heights[0], summary, tuple(sorted(both)), tuple(sorted(faulty)))
