"""Follows the Registry's bulletin, and acts on each change of key and each lost store."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ...core.failures import Failure
from ...core.io import Io, Then
from ...core.node import Rows
from ...identity import registry_wire as w
from ...identity.successions import Succession
from ..api import Caller, TrustKey
from ..gatekeeper import Gatekeeper
from ..keyring import Keyring
from ..links.registry_link import RegistryLink
from ..links.router_link import RouterLink
from ..loader import Loader
from ..losses import Losses
from ..settings import Settings
from ..store import tables as t
from ..store.rows import Bookmark


class NewsReader:
    def __init__(
        self,
        io: Io,
        settings: Settings,
        keyring: Keyring,
        losses: Losses,
        registry: RegistryLink,
        router: RouterLink,
        loader: Loader,
        gates: Gatekeeper,
    ) -> None:
        self._io, self._settings, self._keyring, self._losses = io, settings, keyring, losses
        self._registry, self._router, self._loader, self._gates = registry, router, loader, gates
        self._bookmark = Bookmark()
        self._waiting: list[Callable[[Failure | None], object]] = []
        self._reading = False

    def boot(self, rows: Rows) -> None:
        self._bookmark = t.BOOKMARK.get(rows) or Bookmark()
        self._meet(self._keyring.lines.names(), lambda: None)

    def read(self, then: Callable[[Failure | None], object]) -> None:
        """Go on once it has acted on everything that the bulletin holds now."""
        self._waiting.append(then)
        if not self._reading:
            self._reading, waiting, self._waiting = True, self._waiting, []
            self._next_page(partial(self._done, waiting))

    def trust(self, caller: Caller[None], order: TrustKey) -> None:
        """Raises `Failure`."""
        name = order.name.strip().lower().removeprefix("agent:").strip()
        card = self._keyring.last_card(name)
        if card is None:
            raise Failure(
                "invalid_request", f"the key of {name[:70]!a} has not changed: there is nothing to trust"
            )
        if card.id.hex() != "".join(order.fingerprint.lower().split()):
            raise Failure(
                "invalid_request",
                f"that is not the whole fingerprint of the latest key of agent:{name}, "
                f"which is {card.id.hex()}: if its owner gave you another, do not trust this key",
            )
        self._accept([name])
        caller.reply(None)

    def trust_unasked(self, *, strangers: bool) -> None:
        """Accept what the policy does. With `strangers`, also names that it has never dealt with.

        It would take their first card on the Registry's word too. But after any loss it cannot be sure.
        """
        keyring, policy = self._keyring, self._gates.policy.keys
        strangers = strangers and self._losses.latest is None
        unmet = {name for name in keyring.lines.names() if strangers and not keyring.has_met(name)}
        self._accept(
            [name for name in keyring.lines.names() if name in unmet or name in policy.trust_replaced]
        )

    def _accept(self, names: list[str]) -> None:
        if accepted := {name for name in names if self._keyring.accept(name) and self._keyring.has_met(name)}:
            self._loader.keys_changed()
            self._loader.remind(accepted, lambda: None)

    def _done(self, waiting: list[Callable[[Failure | None], object]], failure: Failure | None) -> None:
        self._reading = False
        for then in waiting:
            then(failure)
        if self._waiting and not self._reading:
            self.read(lambda failure: None)

    def _next_page(self, done: Callable[[Failure | None], None]) -> None:
        if not self._registry.has_bulletin:
            return done(None)
        at = self._bookmark
        self._registry.ask(lambda id: w.Follow(id, at.count, at.mark), partial(self._take_in, done))

    def _take_in(self, done: Callable[[Failure | None], None], news: w.News | Failure) -> None:
        if isinstance(news, Failure):
            return done(news)
        keyring, own = self._keyring, self._keyring.card
        entries = [entry for entry in news.entries if entry.issued_by(self._settings.registry_key)]
        changes = [entry for entry in entries if isinstance(entry, Succession) and keyring.learn(entry)]
        count, went_back = news.start + len(news.entries), news.start < self._bookmark.count
        bookmark = Bookmark(count, news.mark, self._bookmark.must_teach or went_back)
        if changes:
            self._loader.keys_changed()
            self._router.retire(changes)
        if keyring.card != own:
            keyring.yielded = False
            self._losses.declare("new_key")
        if keyring.card != own or keyring.trouble:
            self._router.card_changed()

        def acted() -> None:
            self._keep(bookmark)
            if news.entries and count < news.total:
                self._next_page(done)
            else:
                self._teach(list(keyring.lines) if bookmark.must_teach else [], done)

        names = {entry.name for entry in entries} - {keyring.name}
        self._meet([one.name for one in changes], partial(self._loader.remind, names, acted))

    def _meet(self, names: list[str], then: Then) -> None:
        def found(rows: Rows) -> None:
            for card in t.CARDS.all(rows).values():
                self._keyring.meet(card)
            then()

        if names:
            self._io.read([t.CARDS.key(name) for name in names], found)
        else:
            then()

    def _teach(self, successions: list[Succession], done: Callable[[Failure | None], None]) -> None:
        """A Registry that was restored from a backup learns again which keys are retired."""

        def told(answer: w.Answer | Failure) -> None:
            if isinstance(answer, Failure) and not self._registry.connected:
                done(answer)
            else:
                self._teach(successions[1:], done)

        if successions:
            self._registry.ask(lambda id: w.Announce(id, successions[0]), told)
        else:
            self._keep(replace(self._bookmark, must_teach=False))
            done(None)

    def _keep(self, bookmark: Bookmark) -> None:
        if bookmark != self._bookmark:
            self._bookmark = bookmark
            t.BOOKMARK.put(self._io, bookmark)
