"""The checkers that every campaign has, joined up."""

from collections.abc import Collection

from ..engine.model import SystemModel
from .deliveries import Deliveries
from .firewall import Firewall
from .histories import Histories
from .honesty import Honesty
from .norms import NormsHold
from .refusals import Refusals
from .routing import Blindness
from .sends import Sends
from .traffic import Traffic


class Suite:
    """No clock may be wrong by more than `skew`. See `Refusals` and `NormsHold` for what is strict."""

    def __init__(
        self,
        model: SystemModel,
        honest: Collection[str],
        skew: float = 0,
        *,
        strict_refusals: bool = False,
        strict_answers: bool = False,
    ) -> None:
        self.traffic = traffic = Traffic(model, honest)
        self.histories = histories = Histories(model, honest, traffic)
        self.firewall = Firewall(model, histories, traffic)
        self.deliveries = Deliveries(histories, self.firewall)
        model.declare(
            traffic,
            histories,
            Honesty(model, histories, traffic),
            Sends(model, histories),
            Refusals(model, histories, traffic, skew, strict=strict_refusals),
            self.firewall,
            self.deliveries,
            NormsHold(model, histories, traffic, self.deliveries, skew, strict=strict_answers),
            Blindness(),
        )
