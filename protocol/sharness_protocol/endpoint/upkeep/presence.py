"""What an endpoint settles with the Registry on each connection, before it goes to the Router.

In order: which keys have changed, that it has a card, that its store is the latest, and that peers are
told if it is not. A Registry that is away holds nothing up for longer than `REGISTRY_WAIT`.
"""

from functools import partial

from ...core import limits
from ...core.failures import Failure
from ...core.io import Io, Then
from ...identity import registry_wire as w
from ...identity.cards import Card
from ..keyring import Keyring
from ..links.registry_link import RegistryLink
from ..links.router_link import RouterLink
from ..losses import Losses
from .enrolment import Enrolment
from .news import NewsReader
from .witness import Witness


class Presence:
    def __init__(
        self,
        io: Io,
        keyring: Keyring,
        losses: Losses,
        registry: RegistryLink,
        router: RouterLink,
        news: NewsReader,
        enrolment: Enrolment,
        witness: Witness,
        on_present: Then,
    ) -> None:
        self._io, self._keyring, self._losses, self._registry = io, keyring, losses, registry
        self._router, self._news, self._enrolment, self._witness = router, news, enrolment, witness
        self._on_present = on_present
        self._on_settled: Then | None = None
        self._announced = b""
        self._refusal: str | None = None

    @property
    def problem(self) -> str | None:
        """Why peers have not been told of a loss."""
        loss = self._losses.recent
        if loss is None or loss.id == self._announced or loss.is_only_a_new_key:
            return None
        if self._registry.connected and not self._registry.has_bulletin:
            return "until the Registry is upgraded, a lost conversation comes back only with its next post"
        return self._refusal and f"peers have not been told: {self._refusal}"

    def boot(self, then: Then, *, wait: bool) -> None:
        self._on_settled = then
        if wait:
            self._io.set_timer("settle", limits.REGISTRY_WAIT, self._settled)
        else:
            self._settled()

    def greeted(self) -> None:
        self._news.read(self._enrol)

    def down(self) -> None:
        if self._on_settled:
            self._settled()
        elif self._registry.connected and self._registry.has_bulletin:
            self._router.wait_for_registry()

    def look(self, at: w.Topic) -> None:
        if at == "news":
            self._news.read(lambda failure: None if failure else self._trust())
        elif at == "life":
            self._witness.check_in(lambda: None, rise=False)
        else:
            self._witness.saw_twin()

    def registered(self) -> None:
        """It got a card, or a new one, outside the usual order."""
        if self._registry.connected and self._registry.has_bulletin:
            self._witness.check_in(self._checked_in)

    def announce_loss(self) -> None:
        loss, card, registry = self._losses.recent, self._keyring.card, self._registry
        self._io.cancel_timer("announce-loss")
        if not (loss and card) or loss.is_only_a_new_key:  # peers hear of that anyway
            return
        if registry.connected and registry.has_bulletin and not self._keyring.trouble:
            lost = w.Lost.sign(self._keyring.keys, card, loss.id)
            registry.ask(lambda id: w.Announce(id, lost), partial(self._told_peers, loss.id))

    def _told_peers(self, loss: bytes, answer: w.Answer | Failure) -> None:
        if not isinstance(answer, Failure):
            self._announced, self._refusal = loss, None
        elif self._registry.connected and self._losses.latest and self._losses.latest.id == loss:
            self._refusal = answer.message
            self._io.set_timer("announce-loss", limits.RETRY_DELAY_MAX, self.announce_loss)
        self._io.changed("status")

    def _enrol(self, failure: Failure | None) -> None:
        if failure is None and (self._enrolment.needed or not self._registry.has_bulletin):
            self._enrolment.ensure(None, self._check_in, patient=False)
        elif failure is None:
            self._check_in(None)

    def _check_in(self, _: Card | Failure | None) -> None:
        if self._registry.has_bulletin:
            self._witness.check_in(self._checked_in)
        else:
            self._checked_in()

    def _checked_in(self) -> None:
        if self._registry.connected:
            self._trust()
            self.announce_loss()
            self._on_present()
            self._registry.open()
            self._settled()

    def _trust(self) -> None:
        self._news.trust_unasked(strangers=self._witness.confirmed)

    def _settled(self) -> None:
        self._io.cancel_timer("settle")
        self._router.go_ahead()
        if then := self._on_settled:
            self._on_settled = None
            then()
