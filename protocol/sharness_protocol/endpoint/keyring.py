"""Which card speaks for each name, and which of its own keys this endpoint uses.

A rotation is signed by the old key, so it is followed unasked. A replacement has only the Registry's
word, and the operator could have made it for itself. So it counts for nothing until the owner accepts it.
"""

from typing import Literal

from msgspec import Struct

from ..core.encoding import ordinal
from ..core.failures import Failure
from ..core.io import Io
from ..core.node import Rows
from ..identity.cards import Card
from ..identity.keys import Keys
from ..identity.successions import Lines, Succession
from .api import KeyChange
from .settings import Settings
from .store import tables as t


class Standing(Struct, frozen=True):
    cards: tuple[Card, ...]
    """Those whose signatures count in a history, oldest first."""
    state: Literal["trusted", "untrusted", "revoked"]

    @property
    def current(self) -> Card | None:
        """The one card that may speak now, and be spoken to."""
        return self.cards[-1] if self.state == "trusted" else None


class Keyring:
    def __init__(self, io: Io, settings: Settings) -> None:
        self._io, self._settings, self.name = io, settings, settings.name
        self.lines = Lines()
        self._held = {keys.signing_key: keys for keys in (settings.keys, *settings.later_keys)}
        self._accepted: dict[str, bytes] = {}
        self._met: dict[str, Card] = {}  # the first cards of those with a line that it has dealt with
        self._enrolled: Card | None = None
        self.card: Card | None = None
        """Its latest card. None until the agent is registered."""
        self.keys = settings.keys
        self.yielded = False
        """Whether it has stopped in favour of another copy of itself."""

    def boot(self, rows: Rows) -> None:
        for succession in t.SUCCESSIONS.all(rows).values():
            self.lines.add(succession)
        self._accepted = {name.decode(): id for name, id in t.ACCEPTED.all(rows).items()}
        self._enrolled = t.SELF.get(rows)
        self._choose_keys()

    @property
    def newest(self) -> Keys:
        return next(reversed(self._held.values()))

    @property
    def first_card(self) -> Card | None:
        return self.card and self.lines.first(self.card)

    @property
    def trouble(self) -> Failure | None:
        """Why it must not speak."""
        if self.card and self.lines.current(self.card) != self.card:
            last, how = self.lines[self.name][-1], f"`sharness invite {self.name} --replace`"
            if last.consent is None:
                return Failure("key_retired", f"the hub's operator {last.kind} this key: ask it for {how}")
            return Failure(
                "key_retired",
                "this key was rotated by another holder of it. If that was you, use that folder or a later "
                f"backup. If not, it is stolen: ask the hub's operator for {how}",
            )
        if self.yielded:
            return Failure(
                "unavailable",
                "another copy of this identity is running, so this one has stopped. Stop the other and start "
                "this one again. If the other is not yours, run `sharness rotate-key`",
            )
        return None

    def hold(self, keys: Keys) -> None:
        self._held[keys.signing_key] = keys

    def own_card_in(self, first: Card) -> Card | None:
        """The latest card, of the line that starts with `first`, whose keys are here."""
        cards = (first, *(one.new for one in self.lines[self.name] if one.new))
        mine = (
            c for c in cards[::-1] if c.signing_key in self._held and c.principal == self._settings.principal
        )
        return next(mine, None)

    def enrolled(self, card: Card) -> None:
        self._enrolled = card
        t.SELF.put(self._io, card)
        self._choose_keys()

    def learn(self, succession: Succession) -> bool:
        """Take in a checked succession. False if it changes nothing."""
        if not self.lines.add(succession):
            return False
        t.SUCCESSIONS.put(
            self._io, succession, succession.name.encode() + b"/" + ordinal(succession.generation)
        )
        if succession.name == self.name:
            self._choose_keys()
        self._io.changed("status")
        return True

    def standing(self, first: Card) -> Standing:
        if not (line := self.lines[first.name]):
            return Standing((first,), "trusted")
        cards, accepted = [first], 1
        for succession in line:
            if new := succession.new:
                follows = accepted == len(cards) and succession.consent and succession.old == cards[-1]
                cards.append(new)
                if follows or new.id == self._accepted.get(new.name) or first.name == self.name:
                    accepted = len(cards)
        if accepted < len(cards):
            return Standing(tuple(cards[:accepted]), "untrusted")
        return Standing(tuple(cards), "trusted" if line[-1].new else "revoked")

    def meet(self, first: Card) -> Standing:
        """The standing of one that it deals with, and must therefore tell its owner about."""
        if self.lines[first.name] and first.name not in self._met:
            self._met[first.name] = first
            self._io.changed("status")
        return self.standing(first)

    def has_met(self, name: str) -> bool:
        return name in self._met

    def last_card(self, name: str) -> Card | None:
        line = self.lines[name]
        return line[-1].last_card if line else None

    def accept(self, name: str) -> bool:
        """Trust the whole of this name's line so far. False if it was accepted already."""
        card = self.last_card(name)
        if card is None or self._accepted.get(name) == card.id:
            return False
        self._accepted[name] = card.id
        t.ACCEPTED.put(self._io, card.id, name)
        self._io.changed("status")
        return True

    def changes(self) -> list[KeyChange]:
        """What has become of the keys of those that it deals with."""
        found = []
        for name, first in sorted(self._met.items()):
            last, standing, card = self.lines[name][-1], self.standing(first), self.last_card(name)
            if name != self.name and card:
                trusted = standing.state != "untrusted"
                found.append(KeyChange(f"agent:{name}", last.kind, trusted, card.id.hex(), last.old.id.hex()))
        return found

    def _choose_keys(self) -> None:
        if self._enrolled:
            self.card = self.own_card_in(self._enrolled) or self._enrolled
            self.keys = self._held.get(self.card.signing_key, self._settings.keys)
