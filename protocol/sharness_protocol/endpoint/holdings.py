"""How many bytes of each peer's undecided records an endpoint holds, across all its conversations.

A parked conversation still counts, since it comes back into memory without any help from the peer.
"""

from collections import Counter
from collections.abc import Callable


class Holdings:
    def __init__(self) -> None:
        self._total: Counter[str] = Counter()
        self._watched: dict[bytes, Counter[str]] = {}

    def elsewhere(self, conversation: bytes, sender: str) -> int:
        return self._total[sender] - self._watched.get(conversation, Counter())[sender]

    def watch(self, conversation: bytes) -> None:
        """Count what it holds, until that is nothing. Ordinary posts are too small to be worth counting."""
        self._watched.setdefault(conversation, Counter())

    def recount(self, conversation: bytes, count: Callable[[], Counter[str]]) -> None:
        if conversation in self._watched:
            self.forget(conversation)
            if sizes := count():
                self._watched[conversation] = sizes
                self._total.update(sizes)

    def forget(self, conversation: bytes) -> None:
        for sender, size in self._watched.pop(conversation, Counter()).items():
            self._total[sender] -= size
            if not self._total[sender]:
                del self._total[sender]
