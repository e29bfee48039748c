"""No honest author starves, and nobody is kept busy without progress."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from sharness_protocol.core.node import Effect, Event, Note

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from . import stored_rows
from .histories import Histories

_ROUND_CHANGED = Note("round_changed")
_ROUNDS_PER_SECOND = 60


class Fairness(Watcher):
    """An author with a post waiting is served within 2n + 2 records. It needs Messages that take some
    time: with none, the scheduler may keep an author from acting for any number of records.

    The count starts again while `excused` holds of the author.
    """

    name = "no honest author starves"

    def __init__(
        self,
        model: SystemModel,
        histories: Histories,
        after: str,
        excused: Callable[[str], bool] = lambda author: False,
    ) -> None:
        self._model, self._histories, self._after, self._excused = model, histories, after, excused
        self._outboxes: dict[tuple[str, bytes], set[bytes]] = {}
        self._since: dict[tuple[str, bytes], int] = {}

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items() if node in self._histories.honest else ():
            if conversation := stored_rows.outbox_of(key):
                waiting = self._outboxes.setdefault((node, conversation), set())
                if value is None:
                    waiting.discard(key)
                    self._since.pop((node, conversation), None)
                else:
                    waiting.add(key)
        for (author, id), waiting in self._outboxes.items() if self._after in self._model.counters else ():
            if waiting and self._excused(author):
                self._since.pop((author, id), None)
            elif waiting and (history := self._histories.of.get(id)):
                height = len(history.records)
                passed = height - self._since.setdefault((author, id), height)
                if passed > 2 * len(history.names) + 2:
                    self.fail(f"{author} has waited for {passed} records")


class Pace(Watcher):
    """Every round costs signatures and synced writes, so members must never race through them."""

    name = "rounds do not spin"

    def __init__(self, model: SystemModel, histories: Histories) -> None:
        self._model, self._histories = model, histories
        self._rounds: Counter[tuple[str, int]] = Counter()

    def stepped(self, node: str, event: Event, effects: Sequence[Effect]) -> None:
        if node in self._histories.honest and _ROUND_CHANGED in effects:
            second = node, int(self._model.time)
            self._rounds[second] += 1
            if self._rounds[second] > _ROUNDS_PER_SECOND:
                self.fail(f"{node} entered more than {_ROUNDS_PER_SECOND} rounds in one second")
