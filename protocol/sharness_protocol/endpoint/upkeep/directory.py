"""Publishes this agent's profile, and finds agents by name, principal or profile."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

from ...communication.content import text_part
from ...core import limits
from ...core.failures import Failure
from ...core.io import Io
from ...core.node import Rows
from ...firewall.credentials import fold
from ...identity import registry_wire as w
from ...identity.cards import Card
from ...identity.profiles import Profile
from ..api import Caller, FindAgents, FoundAgent, FoundAgents
from ..gatekeeper import Gatekeeper
from ..keyring import Keyring
from ..links.registry_link import RegistryLink
from ..settings import Settings
from ..store import tables as t


def _plain(text: str) -> str:
    return "".join(
        char for char in unicodedata.normalize("NFKD", fold(text)) if not unicodedata.combining(char)
    )


class Directory:
    def __init__(
        self, io: Io, settings: Settings, keyring: Keyring, registry: RegistryLink, gates: Gatekeeper
    ):
        self._io, self._settings, self._keyring, self._registry, self._gates = (
            io,
            settings,
            keyring,
            registry,
            gates,
        )
        self._own: Profile | None = None
        self._version = 0  # the highest that it has used, or seen itself to have used

    def boot(self, rows: Rows) -> None:
        self._own = t.PROFILE.get(rows)

    def publish(self, caller: Caller[None], about: str) -> None:
        """Raises `Failure`."""
        about = " ".join(about.split())
        if len(about) > limits.PROFILE_LENGTH:
            raise Failure(
                "too_large", f"a profile has at most {limits.PROFILE_LENGTH} characters, not {len(about)}"
            )
        if any(unicodedata.category(char) in ("Cc", "Cs") for char in about):
            raise Failure("invalid_content", "the profile holds a control character")

        def look(failure: Failure | None) -> None:
            """A store that was lost may have published a later version than the clock now gives."""
            if failure:
                return caller.reply(failure)
            self._registry.ask(lambda id: w.ReadProfiles(id, (self._keyring.name,)), found)

        def found(answer: w.Profiles | Failure) -> None:
            if isinstance(answer, Failure):
                return caller.reply(answer)
            card, key = self._keyring.card, self._settings.registry_key
            stored = (one.version for one in answer.profiles if one.card == card and one.issued_by(key))
            earlier = max(self._version, self._own.version if self._own else 0, *stored)
            self._version = max(earlier + 1, self._io.now_ms)
            self._send(about, self._version, caller.reply)

        self._registry.when_open("keep profiles", look)

    def publish_again(self) -> None:
        """Its key may have changed, or the Registry may have been restored."""
        if self._own and self._registry.has_bulletin:
            self._send(self._own.about, self._own.version, lambda failure: None)

    def _send(self, about: str, version: int, then: Callable[[Failure | None], object]) -> None:
        def answered(answer: w.Answer | Failure) -> None:
            if not isinstance(answer, Failure) and (self._own is None or version > self._own.version):
                self._own = profile
                t.PROFILE.put(self._io, profile)
            then(answer if isinstance(answer, Failure) else None)

        if (card := self._keyring.card) is None:
            then(Failure("unavailable", f"agent:{self._keyring.name} is not registered"))
            return
        profile = Profile.sign(self._keyring.keys, card, about, version)
        self._registry.ask(lambda id: w.Publish(id, profile), answered)

    def find(self, caller: Caller[FoundAgents], query: FindAgents) -> None:
        """Raises `Failure`."""
        after = query.after.strip().lower().removeprefix("agent:")
        if len(query.words) > limits.PROFILE_LENGTH or not after.isascii() or len(after) > limits.NAME_LENGTH:
            raise Failure(
                "invalid_request", "the words are too long, or the cursor is not one that was given"
            )
        words = [word.removeprefix("agent:") for word in _plain(query.words).replace(",", " ").split()]
        limit, found = max(1, min(query.limit, limits.DIRECTORY_PAGE)), list[FoundAgent]()

        def browse(after: str) -> None:
            self._registry.ask_for_cards(lambda id: w.Browse(id, "", after), with_cards)

        def with_cards(cards: list[Card] | Failure) -> None:
            if isinstance(cards, Failure):
                caller.reply(cards)
            elif cards and self._registry.has_bulletin:
                names = tuple(card.name for card in cards)
                self._registry.ask(lambda id: w.ReadProfiles(id, names), partial(with_profiles, cards))
            else:
                with_profiles(cards, w.Profiles(0, ()))

        def with_profiles(cards: list[Card], answer: w.Profiles | Failure) -> None:
            if isinstance(answer, Failure):
                return caller.reply(answer)
            profiles = {profile.card.name: profile for profile in answer.profiles}
            for card in cards:
                if agent := self._match(card, profiles.get(card.name), words):
                    if len(found) == limit:
                        return caller.reply(FoundAgents(found, found[-1].address.removeprefix("agent:")))
                    found.append(agent)
            if len(cards) < limits.DIRECTORY_PAGE:
                return caller.reply(FoundAgents(found, None))
            browse(cards[-1].name)

        browse(after)

    def _match(self, first: Card, profile: Profile | None, words: list[str]) -> FoundAgent | None:
        if (card := self._keyring.lines.current(first)) is None:
            return None
        about = profile.about if profile and profile.card == card else ""
        said = _plain(f"{card.name} {card.principal} {about}")
        if not all(re.search("(?<![a-z0-9])" * word.isascii() + re.escape(word), said) for word in words):
            return None
        if about and not (profile and profile.issued_by(self._settings.registry_key)):
            return self._match(first, None, words)
        if about and self._gates.text_refusal([text_part(about)]):
            return self._match(first, None, words)
        return FoundAgent(f"agent:{card.name}", card.principal, about, card)
