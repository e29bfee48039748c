"""Finds the members of a conversation that mail speaks of, and that this endpoint does not know.

That is how it looks after a lost store. Anyone can make it look so, and it costs questions to the
Registry, so each sender has an allowance. Only a GENESIS with this agent's signature is believed.
"""

from collections.abc import Callable

from ..communication.members import Members
from ..communication.messages import Bundle, Head, Letter, Recall
from ..communication.router_wire import SignedMessage
from ..communication.sealing import Keyed
from ..core import limits
from ..core.failures import Failure
from ..core.io import Io
from ..core.rates import Buckets
from ..identity.cards import Card
from ..identity.registry_wire import Browse
from .links.registry_link import RegistryLink
from .settings import Settings


def speaks_of_a_past(body: Keyed | Letter) -> bool:
    if isinstance(body, Keyed):
        return True
    said = body.message
    if isinstance(said, Bundle):  # a pair's first chain may arrive without its GENESIS
        return said.height > 0 and (said.proposal is None or said.nudge or len(body.members) > 2)
    return isinstance(said, Recall) or (isinstance(said, Head) and said.records > 0)


class Strangers:
    def __init__(self, io: Io, settings: Settings, registry: RegistryLink) -> None:
        self._io, self._settings, self._registry = io, settings, registry
        self._rates = Buckets()

    def find(
        self, id: bytes, message: SignedMessage, body: Keyed | Letter, then: Callable[[Members | None], None]
    ) -> None:
        """Calls `then` in a later Event."""

        def resolved(cards: list[Card] | Failure) -> None:
            members = Members(self._settings.registry_key, cards) if isinstance(cards, list) else None
            then(members if members and members.id == id and len(members.name_of) == members.n > 1 else None)

        def browse(after: str, names: list[str]) -> None:
            def found(cards: list[Card] | Failure) -> None:
                page = cards if isinstance(cards, list) else []
                names.extend(card.name for card in page if card.id in ids)
                if len(names) == len(ids):
                    self._registry.resolve(tuple(names), resolved)
                elif len(page) == limits.DIRECTORY_PAGE and page[-1].name > after:
                    browse(page[-1].name, names)
                else:
                    then(None)

            self._registry.ask_for_cards(lambda id: Browse(id, "", after), found)

        ids = {message.sender, *message.recipients}
        cost = 1 if isinstance(body, Letter) else limits.STRANGE_MAIL_PER_SECOND
        if not (self._registry.connected and self._allows(message.sender, cost)):
            self._io.after_reads(lambda: then(None))  # a true peer will say it again
        elif isinstance(body, Letter):
            self._registry.resolve(body.members, resolved)
        else:  # it names its members only by their ids
            browse("", [])

    def _allows(self, sender: bytes, cost: int) -> bool:
        now = self._io.now
        return self._rates.of(sender, limits.STRANGE_MAIL_PER_SECOND, limits.STRANGE_MAIL, now).take(
            cost, now
        )
