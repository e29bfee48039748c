"""An Endpoint's link to the Registry: questions and their answers, and first cards, cached for ever."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

from ...core import limits
from ...core.encoding import WIRE_VERSION, encode, require
from ...core.failures import Failure
from ...core.io import Io, Then
from ...core.node import Close, Rows, Send
from ...identity import registry_wire as w
from ...identity.cards import Card
from ..api import Caller
from ..keyring import Keyring
from ..settings import REGISTRY, Settings
from ..store import tables as t

_OPEN_QUESTIONS = 128  # at the Registry at once, which keeps a burst under its rate limit

Resolved = Callable[[list[Card] | Failure], object]
Asking = Callable[[int], w.Question]
"""Makes a question with the given id."""


class _Question(Struct):
    message: w.Question
    then: Callable[[Any], object]
    patient: bool
    """It waits for the link to be opened, and is asked again after every reconnect, until it times out."""
    sent: bool = False


class RegistryLink:
    """On each connection it calls `on_greeted`, whose business comes first, until that calls `open`."""

    def __init__(
        self,
        io: Io,
        settings: Settings,
        keyring: Keyring,
        on_greeted: Then,
        on_look: Callable[[w.Topic], object],
    ) -> None:
        self._io, self._settings, self._keyring = io, settings, keyring
        self._on_greeted, self._on_look = on_greeted, on_look
        self.connected = self._open = False
        self.has_bulletin = False
        """False for a Registry of the first release."""
        self.problem = "not connected yet"
        self.denial: Failure | None = None
        self._foreign: Failure | None = None
        self._questions: dict[int, _Question] = {}
        self._upgraded: set[str] = set()

    def boot(self, rows: Rows) -> None:
        self._upgraded = {name.decode() for name in t.UPGRADED.all(rows)}

    @property
    def trouble(self) -> str | None:
        return self.denial.message if self.denial else None if self.connected else self.problem

    def open(self) -> None:
        self._open = self.connected
        self._send_questions()

    def reconnect(self) -> None:
        if self.connected:
            self._io.emit(Close(REGISTRY))

    def ask(self, question: Asking, then: Callable[[Any], object], *, patient: bool = False) -> None:
        """`then` gets the answer or a `Failure`. Unless it is `patient`, it fails when the link does."""
        if not patient and not self.connected:
            then(self._unreachable())
            return
        id = self._io.next_id()
        self._questions[id] = _Question(question(id), then, patient)
        if patient:
            late = partial(self._give_up, id)
            self._io.set_timer(f"ask/{id}", limits.LOOKUP_TIMEOUT, late)
            self._send_questions()
        else:
            self._send(self._questions[id])

    def ask_for_cards(self, question: Asking, then: Resolved, *, patient: bool = True) -> None:
        self.ask(
            question, lambda got: then(list(got.cards) if isinstance(got, w.Cards) else got), patient=patient
        )

    def browse(self, caller: Caller[list[Card]], prefix: str, after: str) -> None:
        prefix, after = (text.strip().lower().removeprefix("agent:").strip() for text in (prefix, after))
        plain = (prefix + after).isascii() and prefix != w.WHAT_ELSE
        if plain and max(len(prefix), len(after)) <= limits.NAME_LENGTH:
            self.ask_for_cards(lambda id: w.Browse(id, prefix, after), caller.reply)
        else:
            caller.reply([])

    def when_open(self, need: str, then: Callable[[Failure | None], object]) -> None:
        """Go on once it can be asked what the first release cannot. `need` says what that is."""

        def opened(answer: object) -> None:
            old = Failure("unsupported", f"the Registry cannot {need}: its operator must upgrade it")
            then(answer if isinstance(answer, Failure) else None if self.has_bulletin else old)

        if self._open:
            opened(None)
        else:
            self.ask(lambda id: w.Lookup(id, ()), opened, patient=True)

    def knows_upgraded(self, names: tuple[str, ...]) -> bool:
        return self._upgraded.issuperset(names)

    def upgraded(self, names: tuple[str, ...], then: Callable[[tuple[str, ...] | None], object]) -> None:
        """Which of `names` are known to run more than the first release. None if the Registry is away."""

        def ask(failure: Failure | None) -> None:
            if failure is None:
                self.ask(lambda id: w.Inquire(id, names), told)
            else:
                told(w.Upgraded(0, ()) if failure.reason == "unsupported" else failure)

        def told(answer: w.Upgraded | Failure) -> None:
            if isinstance(answer, Failure):
                then(None)
                return
            for name in sorted(set(names).intersection(answer.names) - self._upgraded):
                self._upgraded.add(name)
                t.UPGRADED.put(self._io, b"", name)
            then(tuple(name for name in names if name in self._upgraded))

        if self.knows_upgraded(names):
            then(names)
        else:
            self.when_open("tell who is upgraded", ask)

    def resolve(self, names: tuple[str, ...], then: Resolved) -> None:
        """The first card of each name."""

        def found(rows: Rows) -> None:
            own = self._keyring.first_card
            cards = [*t.CARDS.all(rows).values(), *([own] if own else [])]
            if not (missing := tuple(sorted(set(names).difference(card.name for card in cards)))):
                then(cards)
            elif own or (self._settings.credential is not None and not self.denial):
                self.ask_for_cards(lambda id: w.Lookup(id, missing), partial(fetched, cards))
            else:
                then(self._unregistered())

        def fetched(cached: list[Card], answer: list[Card] | Failure) -> None:
            then(self._collect(names, cached, answer) if isinstance(answer, list) else answer)

        self._io.read([t.CARDS.key(name) for name in names if name != self._settings.name], found)

    def down(self, reason: str) -> None:
        self.connected = self._open = False
        self.problem = self._foreign.message if self._foreign else reason or "the connection closed"
        for id, question in list(self._questions.items()):
            question.sent = False
            if not question.patient:
                self._finish(id, self._unreachable())

    def receive(self, data: bytes) -> None:
        match said := w.FROM_REGISTRY.decode(data):
            case w.Greeting(version, key) if (version, key) == (WIRE_VERSION, self._settings.registry_key):
                self.down("")
                self.connected, self._foreign = True, None
                self.ask(lambda id: w.Browse(id, w.WHAT_ELSE, ""), self._told_abilities)
            case w.Greeting(version, key):
                why = f"has the key {key.hex()}, not the one pinned here"
                if version != WIRE_VERSION:
                    why = f"speaks version {version}, and this endpoint {WIRE_VERSION}"
                self._foreign = Failure("wrong_registry", f"the Registry at that address {why}")
                self._io.emit(Close(REGISTRY))
                for id in list(self._questions):
                    self._finish(id, self._foreign)
            case w.Look(at):
                if self.connected:
                    self._on_look(at)
            case _ if self.connected and said.id in self._questions:
                self._finish(said.id, self._checked(said))
                self._send_questions()

    def _checked(self, answer: w.Answer) -> w.Answer | Failure:
        if isinstance(answer, w.Denied):
            printable = "".join(filter(str.isprintable, answer.message))
            return Failure(answer.reason, f"the Registry refused: {printable}")
        asked = type(self._questions[answer.id].message)
        fitting = isinstance(answer, w.ANSWER_TO.get(asked, w.Cards))
        require(fitting or (asked is w.Browse and not self._open), "the answer is to another question")
        if isinstance(answer, w.Cards):
            require(
                all(card.issued_by(self._settings.registry_key) for card in answer.cards), "a card is forged"
            )
        return answer

    def _told_abilities(self, answer: w.Answer | Failure) -> None:
        if not isinstance(answer, Failure):
            self.has_bulletin = isinstance(answer, w.Abilities) and "bulletin" in answer.names
            self._on_greeted()

    def _unreachable(self) -> Failure:
        why = self.problem if not self.connected else "it did not answer in time"
        return Failure("unavailable", f"cannot reach the Registry ({why}): try again")

    def _give_up(self, id: int) -> None:
        self._finish(id, self._unreachable())

    def _send_questions(self) -> None:
        for question, _ in zip(self._questions.values(), range(_OPEN_QUESTIONS), strict=False):
            if self._open and not question.sent:
                self._send(question)

    def _send(self, question: _Question) -> None:
        question.sent = True
        self._io.emit(Send(REGISTRY, encode(question.message)))

    def _finish(self, id: int, answer: w.Answer | Failure) -> None:
        self._io.cancel_timer(f"ask/{id}")
        if question := self._questions.pop(id, None):
            question.then(answer)

    def _collect(
        self, names: tuple[str, ...], cached: list[Card], fetched: list[Card]
    ) -> list[Card] | Failure:
        if (own := self._keyring.first_card) is None:
            return self._unregistered()
        for card in fetched:
            t.CARDS.put(self._io, card, card.name)
        cards = {card.name: card for card in (*fetched, *cached, own)}
        if unknown := [f"agent:{name}" for name in names if name not in cards]:
            return Failure("unknown_agent", f"the Registry knows no {', '.join(unknown)}: check the spelling")
        return [cards[name] for name in names]

    def _unregistered(self) -> Failure:
        why = self.denial.message if self.denial else "its owner must register it"
        return Failure("unavailable", f"agent:{self._settings.name} is not registered: {why}")
