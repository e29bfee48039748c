"""The Router never sees plaintext, and gives everyone the same bytes in one order."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct, field

from sharness_protocol.communication.router_wire import (
    FROM_ROUTER,
    SIGNED_MESSAGE,
    TO_ROUTER,
    Challenge,
    Delivery,
    Hello,
    Submit,
    Welcome,
)
from sharness_protocol.core import node as n
from sharness_protocol.endpoint.settings import ROUTER

from ..engine.conditions import Watcher
from ..simulated_cluster import NAME_OF, REGISTRY_KEY, card_of
from .verifying import hash_of, is_signed

PLAINTEXT = "confidential"
"""A word that the workload puts in every post."""


class Blindness(Watcher):
    name = "the Router sees no plaintext"

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if node == ROUTER and type(event) is n.Received and PLAINTEXT.encode() in event.message:
            self.fail(f"{event.link} sent it some")


class _Mail(Struct):
    """The messages that the Router has accepted for one agent, and how far it has got with them."""

    messages: list[bytes] = field(default_factory=list)
    repeats: set[int] = field(default_factory=set)
    """The places of those that have the id of an earlier one, and so need not come again."""
    ids: set[tuple[bytes, bytes]] = field(default_factory=set)
    next: int = 0
    admitted_gap: int = 0
    """Those before this place may be lost."""
    epoch: bytes = b""
    after: dict[tuple[bytes, int], int] = field(default_factory=dict)
    """The place that follows each delivery, by its epoch and number."""


class RouterOrder(Watcher):
    """It judges what the Router sends, so link faults do not disturb it.

    `as_received` judges what recipients get instead, which tests the way there too.
    """

    name = "one order, the same bytes"

    def __init__(self, *, as_received: bool = False) -> None:
        self._as_received = as_received
        self._challenges: dict[str, bytes] = {}
        self._agents: dict[str, str] = {}  # by link, once proven
        self._mail: dict[str, _Mail] = defaultdict(_Mail)

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if node == ROUTER:
            self._router_stepped(event, effects)
        elif self._as_received and type(event) is n.Received and event.link == ROUTER:
            self._told(node, FROM_ROUTER.decode(event.message))

    def _router_stepped(self, event: n.Event, effects: Sequence[n.Effect]) -> None:
        closed = [effect.link for effect in effects if type(effect) is n.Close]
        if type(event) is n.Received and event.link not in closed:
            self._heard(event.link, event.message)
        for effect in effects:
            if type(effect) is n.Send:
                said = FROM_ROUTER.decode(effect.message)
                if isinstance(said, Challenge):
                    self._agents.pop(effect.link, None)
                    self._challenges[effect.link] = said.nonce
                elif isinstance(said, Welcome | Delivery):
                    if effect.link not in self._agents:
                        self.fail(f"the Router serves {effect.link}, which has not proven its card")
                    if not self._as_received:
                        self._told(self._agents[effect.link], said)
        if type(event) is n.Boot:
            closed += [*self._agents, *self._challenges]
        for link in closed:
            self._agents.pop(link, None)
            self._challenges.pop(link, None)

    def _heard(self, link: str, data: bytes) -> None:
        said = TO_ROUTER.decode(data)
        if isinstance(said, Hello):
            name, challenge = said.card.name, hash_of("hello", (REGISTRY_KEY, self._challenges.get(link)))
            if said.card == card_of(name) and is_signed(name, challenge, said.signature):
                self._agents[link] = name
        elif isinstance(said, Submit) and said.message and (sender := self._agents.get(link)):
            signed = SIGNED_MESSAGE.decode(said.message)
            hashed = hash_of("message", (signed.sender, signed.recipients, signed.id, signed.body))
            if signed.sender == card_of(sender).id and is_signed(sender, hashed, signed.signature):
                for mail in (self._mail[NAME_OF[id]] for id in signed.recipients):
                    if (signed.sender, signed.id) in mail.ids:
                        mail.repeats.add(len(mail.messages))
                    mail.ids.add((signed.sender, signed.id))
                    mail.messages.append(said.message)

    def _told(self, agent: str, said: object) -> None:
        mail = self._mail[agent]
        if isinstance(said, Welcome):
            mail.epoch, mail.next = said.epoch, mail.after.get((said.epoch, said.seen), 0)
            if not said.resumed:
                mail.admitted_gap = len(mail.messages)
        elif isinstance(said, Delivery):
            try:
                place = mail.messages.index(said.message, mail.next)
            except ValueError:
                self.fail(f"{agent} got a message out of order, or bytes that nobody signed and sent it")
            if not mail.repeats.issuperset(range(max(mail.next, mail.admitted_gap), place)):
                self.fail(f"{agent} missed a message without being told")
            mail.next = mail.after[mail.epoch, said.number] = place + 1
