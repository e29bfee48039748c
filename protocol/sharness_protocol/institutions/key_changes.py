"""A proof across a change of key: which card made each signature, and which successions that takes."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from ..communication.members import Members
from ..communication.records import Certificate, Contradiction, Record, Stance
from ..core.encoding import require
from ..identity.cards import Card
from ..identity.successions import Lines, Succession


class Signers(Struct, frozen=True):
    """The cards behind one certified record."""

    author: Card
    action: tuple[Card, ...]
    durability: tuple[Card, ...]

    def __iter__(self) -> Iterator[Card]:
        return iter((self.author, *self.action, *self.durability))


def later_cards(successions: Iterable[Succession]) -> dict[str, list[Card]]:
    found: dict[str, list[Card]] = {}
    for succession in successions:
        if succession.new:
            found.setdefault(succession.name, []).append(succession.new)
    return found


def check(successions: Iterable[Succession], members: Members, registry_key: bytes) -> None:
    """Each rotation must follow from the card before it, so no replacement can be hidden behind one."""
    lines = Lines()
    for one in successions:
        first = members.cards.get(one.name)
        require(first is not None and first.principal == one.old.principal, "one is of no member")
        require(one.issued_by(registry_key), f"one of {one.name} is not the Registry's")
        rooted = bool(lines[one.name]) or one.consent is None or one.old == first
        require(rooted and lines.add(one), f"one of {one.name} does not follow from the card before it")


def needed(successions: Sequence[Succession], used: Iterable[Card]) -> tuple[Succession, ...]:
    """Each member's line as far as its last card that is `used`, in order of name."""
    cards = set(used)
    ends = {one.name: one.generation for one in successions if one.new in cards}
    kept = (one for one in successions if one.generation <= ends.get(one.name, -1))
    return tuple(sorted(kept, key=lambda one: one.name))


def record_signers(members: Members, record: Record, signature: bytes, *certificates: Certificate) -> Signers:
    hashed = record.hash()

    def behind(certificate: Certificate) -> tuple[Card, ...]:
        stance = Stance(certificate.kind, certificate.round, hashed).hash(members.id, record.height)
        return tuple(
            _signer(members, name, stance, signed) for name, signed in sorted(certificate.signatures)
        )

    return Signers(_signer(members, record.author, hashed, signature), *map(behind, certificates))


def statement_signers(members: Members, contradiction: Contradiction) -> dict[bytes, Card]:
    """By signature."""
    return {
        one.signature: _signer(
            members, one.signer, one.stance.hash(members.id, contradiction.height), one.signature
        )
        for one in (contradiction.first, contradiction.second)
    }


def notices(successions: Sequence[Succession]) -> Iterator[str]:
    """Their wording is part of the format."""
    for name, cards in later_cards(successions).items():
        if replaced := [one.new for one in successions if one.name == name and one.new and not one.consent]:
            yield (
                f"The hub's operator replaced the key of agent:{name}, first with the card "
                f"{replaced[0].id.hex()}. Only the operator's word says that the same party signed with that "
                "card, or with any after it."
            )
        else:
            yield (
                f"agent:{name} rotated its key {len(cards)} time(s), up to the card {cards[-1].id.hex()}. "
                "Each key signed for the next."
            )


def _signer(members: Members, name: str, hashed: bytes, signature: bytes) -> Card:
    """This says which card it would be. Whether the signature holds is checked elsewhere."""
    return (name in members.later_cards and members.signer(name, hashed, signature)) or members.cards[name]
