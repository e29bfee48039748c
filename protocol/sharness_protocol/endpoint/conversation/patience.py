"""How long a conversation waits before it repeats itself."""

from ...core import limits
from ...core.io import Io


class Patience:
    """As long again as it has got nowhere, so a week of silence costs under two hundred repeats."""

    def __init__(self, io: Io, since: float | None = None) -> None:
        self._io = io
        self.since = io.now if since is None else since

    @property
    def waited(self) -> float:
        return max(0.0, self._io.now - self.since)

    def progressed(self) -> None:
        self.since = self._io.now

    def delay(self, least: float) -> float:
        return max(least, min(self.waited, limits.RETRY_DELAY_MAX))
