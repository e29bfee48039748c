"""The checkers that every campaign has, joined up."""

from collections.abc import Collection

from ..engine.model import SystemModel
from .deliveries import Deliveries
from .histories import Histories
from .honesty import Honesty
from .norms_hold import NormsHold
from .policies_hold import Firewall
from .refusals import Refusals
from .routing import Blindness
from .sends import Sends
from .traffic import Traffic


class Suite:
    """No clock may be wrong by more than `skew`."""

    def __init__(
        self,
        model: SystemModel,
        honest: Collection[str],
        skew: float = 0,
    ) -> None:
        self.traffic = traffic = Traffic(model, honest)
        self.histories = histories = Histories(model, honest, traffic)
        self.firewall = Firewall(model, histories, traffic)
        self.deliveries = Deliveries(histories, self.firewall)
        self.refusals = Refusals(model, histories, traffic, skew)
        model.declare(
            traffic,
            histories,
            Honesty(model, histories, traffic),
            Sends(model, histories),
            self.refusals,
            self.firewall,
            self.deliveries,
            NormsHold(model, histories, traffic, self.deliveries, skew),
            Blindness(),
        )
