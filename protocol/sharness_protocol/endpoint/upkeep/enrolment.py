"""Gets this agent its card: the first, the same one again after a lost store, or a new one."""

from collections.abc import Callable
from functools import partial

from ...core.failures import Failure
from ...core.io import Io
from ...core.node import Rows
from ...identity import registry_wire as w
from ...identity.admission import is_invitation
from ...identity.cards import Card, agent_id
from ...identity.keys import Keys
from ...identity.successions import rotation_hash
from ..api import RotateKey
from ..keyring import Keyring
from ..links.registry_link import RegistryLink
from ..links.router_link import RouterLink
from ..losses import Losses
from ..settings import Settings
from ..store import tables as t
from .news import NewsReader

_LABEL_LENGTH = 256
_Done = Callable[[Card | Failure], object]


class Enrolment:
    def __init__(
        self,
        io: Io,
        settings: Settings,
        keyring: Keyring,
        losses: Losses,
        registry: RegistryLink,
        router: RouterLink,
        news: NewsReader,
    ) -> None:
        self._io, self._settings, self._keyring, self._losses = io, settings, keyring, losses
        self._registry, self._router, self._news = registry, router, news
        self._applied = False  # if it has not, a card with its keys was issued to an earlier store

    def boot(self, rows: Rows) -> None:
        self._applied = t.APPLIED.get(rows) is not None

    @property
    def needed(self) -> bool:
        return self._keyring.card is None or self._replaces(self._settings.credential or "")

    def ensure(self, credential: str | None, done: _Done, *, patient: bool) -> None:
        """See that the Registry knows this agent, and apply with `credential` if it does not."""
        credential = (credential or self._settings.credential or "").strip()
        found = partial(self._looked_up, credential, partial(self._note, credential, done))
        self._registry.ask_for_cards(lambda id: w.Lookup(id, (self._keyring.name,)), found, patient=patient)

    def rotate(self, order: RotateKey, done: _Done) -> None:
        """Raises `Failure`."""
        keyring, new = self._keyring, Keys(order.secret)
        if (old := keyring.card) is None:
            raise Failure(
                "unavailable", f"agent:{keyring.name} is not registered, so it has no key to rotate"
            )
        keyring.hold(new)
        new_id = agent_id(new.signing_key, new.encryption_key, old.principal)
        hashed = rotation_hash(self._settings.registry_key, old, new_id)
        signatures = keyring.keys.sign(hashed), new.sign(hashed)

        def ask(failure: Failure | None) -> None:
            if failure:
                done(failure)
                return
            self._registry.ask_for_cards(
                lambda id: w.Rotate(id, old, new.signing_key, new.encryption_key, *signatures),
                partial(self._issued, new, done),
                patient=False,
            )

        self._registry.when_open("change keys", ask)

    def _replaces(self, credential: str) -> bool:
        keyring = self._keyring
        return is_invitation(credential, "replacement") and not any(
            one.new and one.new.signing_key == keyring.newest.signing_key
            for one in keyring.lines[keyring.name]
        )

    def _note(self, credential: str, done: _Done, result: Card | Failure) -> None:
        if isinstance(result, Card):
            self._registry.denial = None
        elif result.reason not in ("unavailable", "wrong_registry") and (credential or self._keyring.card):
            self._registry.denial = result
        self._io.changed("status")
        done(result)

    def _looked_up(self, credential: str, done: _Done, cards: list[Card] | Failure) -> None:
        keyring, name = self._keyring, self._keyring.name
        if isinstance(cards, Failure):
            done(cards)
        elif cards and not self._replaces(credential) and (card := keyring.own_card_in(cards[0])):
            self._adopt(card, done, lost=not self._applied)
        elif not 0 < len(credential) <= _LABEL_LENGTH:
            why = "registering takes an invitation or the network's admission token"
            if keyring.card:
                why = f"the Registry no longer knows this agent:{name}, perhaps after a restore, and {why}"
            done(Failure("not_admitted", why))
        else:
            me, keys = self._settings, keyring.newest if self._replaces(credential) else keyring.keys
            proof = keys.sign(w.enrolment_hash(me.registry_key, name, me.principal, keys.encryption_key))
            if keyring.card is None:
                self._applied = True
                t.APPLIED.put(self._io, b"")
            self._registry.ask_for_cards(
                lambda id: w.Enrol(
                    id, name, me.principal, keys.signing_key, keys.encryption_key, credential, proof
                ),
                partial(self._issued, keys, done),
                patient=False,
            )

    def _issued(self, keys: Keys, done: _Done, cards: list[Card] | Failure) -> None:
        if isinstance(cards, Failure):
            done(cards)
        elif [(card.name, card.signing_key) for card in cards] != [(self._keyring.name, keys.signing_key)]:
            done(Failure("not_admitted", "the Registry answered with another agent's card"))
        else:
            self._news.read(
                lambda failure: done(failure) if failure else self._adopt(cards[0], done, lost=False)
            )

    def _adopt(self, card: Card, done: _Done, *, lost: bool) -> None:
        keyring = self._keyring
        if keyring.card is None:
            keyring.enrolled(card)
            self._io.delete(t.APPLIED.key())
            if lost or keyring.first_card != card:
                self._losses.declare("deleted")
            self._router.card_changed()
        retired = keyring.trouble if keyring.lines.current(card) != card else None
        done(retired or card)
