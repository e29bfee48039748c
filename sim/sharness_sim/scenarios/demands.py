"""What the campaigns could ask of the protocol, and it cannot yet give.

`tests/sim/test_campaigns.py` expects each of these to fail. Once one passes, add it to `MET`.
"""

from enum import StrEnum


class Demand(StrEnum):
    NO_VETO = "faulty members alone cannot fail a post"
    TIMELY_ANSWERS = "an answer that was certified in time is in the result, whatever the outage"
    TURNS = "members that are never up together still get posts certified"
    WAKING = "a deadline that passes during a suspend fires on waking"
    FAR_CLOCKS = "a question that fails because a clock is far out says so"
    NARROW_LINKS = "a large post crosses a narrow link in about the time that its bytes take"


MET: frozenset[Demand] = frozenset(Demand) - {Demand.TIMELY_ANSWERS}
"""What every campaign asks."""
