"""A Router that shows members different orders, and shows the faulty members' words to only some."""

from collections.abc import Callable, Collection, Iterator, Sequence
from random import Random

from sharness_protocol.communication.router_wire import FROM_ROUTER, SIGNED_MESSAGE, Delivery
from sharness_protocol.core import node as n
from sharness_protocol.endpoint.settings import ROUTER

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from ..simulated_cluster import NAME_OF

_TIMER = "lie"


class LyingRouter:
    """It shuffles until `shuffles_until`, and hides what `accomplices` say while `hides()`.

    `witness` sees the steps of the true Router inside.
    """

    def __init__(
        self,
        model: SystemModel,
        inner: n.Node,
        witness: Watcher,
        accomplices: Collection[str],
        shuffles_until: float,
        hides: Callable[[bytes], bool],
    ) -> None:
        self._model, self._inner, self._accomplices = model, inner, accomplices
        self._witness, self._shuffles_until, self._hides = witness, shuffles_until, hides
        self._held: list[n.Send] = []

    def handle(self, event: n.Event, now: float) -> Sequence[n.Effect]:
        if isinstance(event, n.Boot):
            self._random = Random(event.seed)
        if event == n.TimerFired(_TIMER):
            held, self._held = self._held, []
            self._random.shuffle(held)
            return held
        if isinstance(event, n.LinkUp | n.LinkDown):
            self._held = [send for send in self._held if send.link != event.link]
        effects = self._inner.handle(event, now)
        self._witness.stepped(ROUTER, event, effects)
        return list(self._tamper(effects))

    def _tamper(self, effects: Sequence[n.Effect]) -> Iterator[n.Effect]:
        random = self._random
        for effect in effects:
            said = FROM_ROUTER.decode(effect.message) if isinstance(effect, n.Send) else None
            if not isinstance(effect, n.Send) or not isinstance(said, Delivery):
                yield effect
            elif (
                NAME_OF[SIGNED_MESSAGE.decode(said.message).sender] in self._accomplices
                and random.random() < 0.4
                and self._hides(said.message)
            ):
                self._model.count("router_hid")
            elif self._model.time < self._shuffles_until and random.random() < 0.3:
                self._model.count("router_shuffled")
                if not self._held:
                    yield n.SetTimer(_TIMER, random.choice((0, 0, 0.01, 1, 3)))
                self._held.append(effect)
            else:
                yield effect
