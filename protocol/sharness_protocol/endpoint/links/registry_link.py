"""An Endpoint's link to the Registry: its own registration, and the cards of others, cached for ever."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

from ...core import limits
from ...core.encoding import WIRE_VERSION, encode, require
from ...core.failures import Failure
from ...core.io import Io
from ...core.node import Close, Rows, Send
from ...identity.cards import Card
from ...identity.registry_wire import (
    FROM_REGISTRY,
    Browse,
    Cards,
    Denied,
    Enrol,
    Greeting,
    Lookup,
    enrolment_hash,
)
from ..api import Caller
from ..settings import REGISTRY, Settings
from ..store import tables as t

_LABEL_LENGTH = 256
_OPEN_QUESTIONS = 128  # at the Registry at once, which keeps a burst under its rate limit


Resolved = Callable[[list[Card] | Failure], object]


class _Resolving(Struct):
    then: Resolved
    names: tuple[str, ...]
    cards: list[Card]


class _Question(Struct):
    """Asked again after every reconnect, until it is answered or times out."""

    message: Enrol | Lookup | Browse
    caller: Caller[Any] | _Resolving | None
    sent: bool = False


class RegistryLink:
    def __init__(self, io: Io, settings: Settings, on_registered: Callable[[Card], None]) -> None:
        self._io, self._settings, self._on_registered = io, settings, on_registered
        self.card: Card | None = None
        self.connected = False
        self.problem = "not connected yet"
        self.denial: Failure | None = None
        self._foreign: Failure | None = None
        self._questions: dict[int, _Question] = {}

    @property
    def trouble(self) -> str | None:
        return self.denial.message if self.denial else None if self.connected else self.problem

    def boot(self, rows: Rows) -> None:
        if card := t.SELF.get(rows):
            self._adopt(card)
        elif self._settings.credential is not None:
            self._enrol(self._settings.credential, None)

    def register(self, caller: Caller[Card], credential: str | None) -> None:
        credential = (credential or self._settings.credential or "").strip()
        if self.card is not None:
            caller.reply(self.card)
        elif not 0 < len(credential) <= _LABEL_LENGTH:
            raise Failure("not_admitted", "registering takes an invitation or the network's admission token")
        else:
            self._enrol(credential, caller)

    def browse(self, caller: Caller[list[Card]], prefix: str, after: str) -> None:
        prefix, after = (text.strip().lower().removeprefix("agent:").strip() for text in (prefix, after))
        if (prefix + after).isascii() and max(len(prefix), len(after)) <= limits.NAME_LENGTH:
            self._ask(Browse(self._io.next_id(), prefix, after), caller)
        else:
            caller.reply([])

    def resolve(self, names: tuple[str, ...], then: Resolved) -> None:
        def found(rows: Rows) -> None:
            cards = [*t.CARDS.all(rows).values(), *([self.card] if self.card else [])]
            if not (missing := set(names).difference(card.name for card in cards)):
                then(cards)
            elif self.card or any(isinstance(asked.message, Enrol) for asked in self._questions.values()):
                self._ask(Lookup(self._io.next_id(), tuple(sorted(missing))), _Resolving(then, names, cards))
            else:
                then(self._unregistered())

        self._io.read([t.CARDS.key(name) for name in names if name != self._settings.name], found)

    def _give_up(self, id: int) -> None:
        why = self.problem if not self.connected else "it did not answer in time"
        self._finish(id, Failure("unavailable", f"cannot reach the Registry ({why}): try again"))

    def down(self, reason: str) -> None:
        self.connected = False
        self.problem = self._foreign.message if self._foreign else reason or "the connection closed"

    def receive(self, data: bytes) -> None:
        match FROM_REGISTRY.decode(data):
            case Greeting(version, key) if (version, key) == (WIRE_VERSION, self._settings.registry_key):
                self.connected, self._foreign = True, None
                for question in self._questions.values():
                    question.sent = False
            case Greeting(version, key):
                why = f"has the key {key.hex()}, not the one pinned here"
                if version != WIRE_VERSION:
                    why = f"speaks version {version}, and this endpoint {WIRE_VERSION}"
                self._foreign = Failure("wrong_registry", f"the Registry at that address {why}")
                self._io.emit(Close(REGISTRY))
                for id, question in list(self._questions.items()):
                    if isinstance(question.caller, Caller):
                        self._finish(id, self._foreign)
            case Cards(id, cards) if self.connected and id in self._questions:
                require(
                    all(card.issued_by(self._settings.registry_key) for card in cards), "a card is forged"
                )
                self._finish(id, list(cards))
            case Denied(id, reason, message) if self.connected and id in self._questions:
                printable = "".join(filter(str.isprintable, message))
                self.denial = Failure(reason, f"the Registry refused: {printable}")
                self._finish(id, self.denial)
        self._send_questions()

    def _enrol(self, credential: str, caller: Caller[Card] | None) -> None:
        me, own = self._settings, self._settings.keys
        proof = own.sign(enrolment_hash(me.registry_key, me.name, me.principal, own.encryption_key))
        id = self._io.next_id()
        self._ask(
            Enrol(id, me.name, me.principal, own.signing_key, own.encryption_key, credential, proof), caller
        )

    def _ask(self, message: Enrol | Lookup | Browse, caller: Caller[Any] | _Resolving | None) -> None:
        self._questions[message.id] = _Question(message, caller)
        if caller is not None:
            self._io.set_timer(f"ask/{message.id}", limits.LOOKUP_TIMEOUT, partial(self._give_up, message.id))
        self._send_questions()

    def _send_questions(self) -> None:
        for question, _ in zip(self._questions.values(), range(_OPEN_QUESTIONS), strict=False):
            if self.connected and not question.sent:
                question.sent = True
                self._io.emit(Send(REGISTRY, encode(question.message)))

    def _finish(self, id: int, answer: list[Card] | Failure) -> None:
        question = self._questions.pop(id)
        self._io.cancel_timer(f"ask/{id}")
        result: object = answer
        if isinstance(question.message, Enrol) and isinstance(answer, list):
            mine = self._settings.name, self._settings.keys.signing_key
            if [(card.name, card.signing_key) for card in answer] != [mine]:
                result = Failure("not_admitted", "the Registry answered with another agent's card")
            else:
                result = answer[0]
                t.SELF.put(self._io, answer[0])
                self._adopt(answer[0])
        if isinstance(question.caller, Caller):
            question.caller.reply(result)
        elif resolving := question.caller:
            found = self._collect(resolving, answer) if isinstance(answer, list) else answer
            resolving.then(found)

    def _collect(self, resolving: _Resolving, fetched: list[Card]) -> list[Card] | Failure:
        if self.card is None:
            return self._unregistered()
        for card in fetched:
            t.CARDS.put(self._io, card, card.name)
        cards = {card.name: card for card in (*fetched, *resolving.cards, self.card)}
        if unknown := [f"agent:{name}" for name in resolving.names if name not in cards]:
            return Failure("unknown_agent", f"the Registry knows no {', '.join(unknown)}: check the spelling")
        return [cards[name] for name in resolving.names]

    def _unregistered(self) -> Failure:
        why = self.denial.message if self.denial else "its owner must register it"
        return Failure("unavailable", f"agent:{self._settings.name} is not registered: {why}")

    def _adopt(self, card: Card) -> None:
        self.card, self.denial = card, None
        self._on_registered(card)
