"""Proofs: write one from certified records, and `verify` it with only the Registry's public key."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Raw

from ..communication.members import Members
from ..communication.records import NO_HASH, Contradiction, Kind, Record
from ..core.encoding import Malformed
from ..identity.cards import Card
from ..identity.successions import Succession
from . import key_changes, layout, proof_file, reading
from .layout import Coverage, Excerpt, Json
from .reports import Comparison, ContradictionReport, HistoryReport, ProofError, ProvenPost, Report, compare

__all__ = [
    "Comparison",
    "ContradictionReport",
    "Coverage",
    "Excerpt",
    "HistoryReport",
    "ProofError",
    "ProvenPost",
    "Report",
    "compare",
    "verify",
    "write_contradiction",
    "write_history",
]


def write_history(
    registry_key: bytes, excerpts: Sequence[Excerpt], successions: Sequence[Succession] = ()
) -> bytes:
    """The proof of these excerpts, which are in order of height and start with GENESIS.

    `successions` are those of the members, with each one's oldest first.
    """
    members = Members(registry_key, excerpts[0].record.cards)
    members.later_cards = key_changes.later_cards(successions)
    return layout.dump(layout.history_json(registry_key, members, excerpts, successions))


def write_contradiction(
    registry_key: bytes,
    cards: Sequence[Card],
    contradiction: Contradiction,
    successions: Sequence[Succession] = (),
) -> bytes:
    members = Members(registry_key, cards)
    members.later_cards = key_changes.later_cards(successions)
    return layout.dump(layout.contradiction_json(registry_key, members, contradiction, successions))


def verify(data: bytes | str, registry_key: bytes) -> Report:
    """What a proof establishes. Raises `ProofError` unless everything that it shows is proven."""
    with _checking("the proof cannot be read"):
        proof, records = proof_file.load(data)
        if proof.get("format") != layout.FORMAT:
            raise Malformed(f'it lacks "format": "{layout.FORMAT}"')
        if proof["version"] not in layout.VERSIONS:
            found = ascii(proof["version"])[:20]
            raise Malformed(
                f"it has version {found}, and this sharness reads versions up to {layout.VERSIONS[-1]}"
            )
        if proof["kind"] not in ("history", "contradiction"):
            raise Malformed("its kind is neither history nor contradiction")
        if proof["registry_key"] != registry_key.hex():
            raise ProofError("the proof names another Registry key than the one given")
    with _checking("members"):
        cards = reading.read_cards(proof)
        # A contradiction may concern a GENESIS that never committed, so the cards are checked alone.
        stand_in = Record(bytes.fromhex(proof["conversation"]), 0, NO_HASH, cards[0].name, (), cards)
        members = Members.from_genesis(registry_key, stand_in)
    with _checking("successions"):
        successions = reading.read_successions(proof)
        key_changes.check(successions, members, registry_key)
        members.later_cards = key_changes.later_cards(successions)
    report: Report
    if proof["kind"] == "history":
        report = _history(records, members, cards, successions)
        proven = layout.history_outline(registry_key, members, report.records, report.successions)
    else:
        report = _contradiction(proof, members, cards, successions)
        proven = layout.contradiction_json(registry_key, members, report.contradiction, successions)
    _require_same(proof, proven, "$")
    return report


@contextmanager
def _checking(where: str) -> Iterator[None]:
    """JSON of the wrong shape fails in any of these ways while it is being read."""
    try:
        yield
    except KeyError as error:
        raise ProofError(f"{where}: the field {error} is missing") from None
    except Malformed as error:
        raise ProofError(f"{where}: {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise ProofError(f"{where}: a field is malformed ({ascii(str(error))[1:-1][:200]})") from None


def _history(
    records: list[Raw], members: Members, cards: tuple[Card, ...], successions: tuple[Succession, ...]
) -> HistoryReport:
    with _checking("records"):
        if not records or proof_file.load_record(records[0])["height"] != 0:
            raise Malformed("the first is not GENESIS")
    excerpts: list[Excerpt] = []
    posts: dict[str, ProvenPost] = {}
    later, used = members.later_cards, set[Card]()
    for index, record in enumerate(records):
        with _checking(f"$.records[{index}]"):
            fields = proof_file.load_record(record)
            excerpt = reading.read_excerpt(fields, members.id, cards)
            if successions:  # to try every card of a long line on each signature would take too long
                claimed = reading.read_claimed_cards(fields)
                members.later_cards = {name: [c for c in later[name] if c.id in claimed] for name in later}
        height = excerpt.record.height
        with _checking(f"the record at height {height}"):
            _check_excerpt(excerpt, members, excerpts[-1].record if excerpts else None)
            used.update(signers := excerpt.signers(members))
            endorsed, stored = (tuple(dict(one.signatures)) for one in (excerpt.action, excerpt.durability))
            for post in excerpt.posts:
                if post.id in posts:
                    raise Malformed(f"post {post.id} appears twice")
                posts[post.id] = ProvenPost(height, post, endorsed, stored, signers.author, signers.action)
        _require_same(
            fields, layout.excerpt_json(excerpt, signers if successions else None), f"$.records[{index}]"
        )
        excerpts.append(excerpt)
    coverage = Coverage.of(excerpts)
    members.later_cards, successions = later, key_changes.needed(successions, used)
    notices = tuple(layout.history_notices(coverage, successions))
    return HistoryReport(members, tuple(posts.values()), tuple(excerpts), coverage, notices, successions)


def _check_excerpt(excerpt: Excerpt, members: Members, before: Record | None) -> None:
    """Certificates prove a record without its neighbours, so a proof may skip heights."""
    record = excerpt.record
    if before is not None and record.height <= before.height:
        raise Malformed("it is repeated or out of order")
    hashed = members.check_record(record, excerpt.signature)
    members.check_certificate(excerpt.action, record.height, hashed, Kind.ACTION)
    members.check_certificate(excerpt.durability, record.height, hashed, Kind.DURABLE)
    if before is not None and record.height == before.height + 1 and record.previous != before.hash():
        raise Malformed("it does not follow the record before it")
    if any(post.post.author != record.author for post in excerpt.posts):
        raise Malformed("a post names a sender who did not sign it")


def _contradiction(
    proof: Json, members: Members, cards: tuple[Card, ...], successions: tuple[Succession, ...]
) -> ContradictionReport:
    with _checking("statements"):
        contradiction = reading.read_contradiction(proof, members.id, cards)
        for statement in (contradiction.first, contradiction.second):
            members.check_statement(statement, contradiction.height)
        if not contradiction.holds():
            raise Malformed("they do not contradict each other")
    notices = tuple(layout.contradiction_notices(contradiction, successions))
    return ContradictionReport(members, contradiction.first.signer, contradiction, notices, successions)


def _require_same(shown: Any, proven: Any, path: str) -> None:
    """Equality that tells 1 from 1.0 and true, and names the first difference."""
    if type(shown) is dict and type(proven) is dict:
        for key in sorted(shown.keys() ^ proven.keys()):
            problem = "is not proven" if key in shown else "is missing"
            raise ProofError(f"the field {key[:80]!a} of {path} {problem}")
        for key in proven:
            _require_same(shown[key], proven[key], f"{path}.{key}")
    elif type(shown) is list and type(proven) is list and len(shown) == len(proven):
        for index, (one, other) in enumerate(zip(shown, proven, strict=True)):
            _require_same(one, other, f"{path}[{index}]")
    elif type(shown) is not type(proven) or shown != proven:
        raise ProofError(f"{path} is not what the signatures prove")
