"""A token bucket, for every rate that has a limit."""

from collections.abc import Hashable

from . import limits


class Bucket:
    """Allows `rate` units a second on average, and `burst` at once."""

    def __init__(self, rate: float, burst: float, now: float) -> None:
        self._rate, self._burst = rate, burst
        self._level, self._at = burst, now

    def take(self, amount: float, now: float) -> bool:
        self._level = min(self._burst, self._level + max(0.0, now - self._at) * self._rate)
        self._at = now
        if amount > self._level:
            return False
        self._level -= amount
        return True


class Buckets:
    """One for each of the senders that were heard from most lately."""

    def __init__(self) -> None:
        self._buckets: dict[Hashable, Bucket] = {}

    def of(self, sender: Hashable, rate: float, burst: float, now: float) -> Bucket:
        known = self._buckets.pop(sender, None)
        bucket = self._buckets[sender] = known or Bucket(rate, burst, now)
        if len(self._buckets) > limits.RATE_SENDERS:
            del self._buckets[next(iter(self._buckets))]
        return bucket
