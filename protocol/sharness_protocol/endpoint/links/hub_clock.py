"""Deadlines need members' clocks to agree, so an endpoint whose own is a little out keeps the Router's time.

It follows the Router only as far as `CLOCK_CORRECTION`, which bounds what a lying one could do.
"""

from ...core import limits
from ...core.io import Io


class HubClock:
    def __init__(self, io: Io) -> None:
        self._io = io
        self._behind = self._asked_at = 0.0
        self._doubt: str | None = None

    @property
    def is_out(self) -> bool:
        return bool(self._behind)

    @property
    def problem(self) -> str | None:
        if not self._behind:
            return self._doubt
        how = f"{abs(self._behind):.0f} s {'behind' if self._behind > 0 else 'ahead of'}"
        allowed = abs(self._behind) <= limits.CLOCK_CORRECTION
        then = "the endpoint allows for that" if allowed else "deadlines and expiry will go wrong"
        return f"this machine's clock is {how} the Router's, and {then}: set whichever is wrong"

    def doubt(self, why: str | None) -> None:
        """Peers' answers suggest that a clock is wrong, or show that it no longer is."""
        self._doubt = why

    def asked(self) -> None:
        self._asked_at = self._io.local_now

    def told(self, router_time: float) -> None:
        # The Router read its clock at some moment since the Hello, so only what lies outside that is skew.
        now = self._io.local_now
        behind = router_time - min(max(router_time, self._asked_at), now)
        self._behind = behind if abs(behind) > limits.CLOCK_TOLERANCE else 0.0
        self._io.correct_clock(self._behind if abs(behind) <= limits.CLOCK_CORRECTION else 0.0)
