"""Crashes aimed at the moment after each kind of write. The kinds come from the rows that are written."""

import re
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from sharness_protocol.core import node as n

from ..checkers import stored_rows
from ..checkers.traffic import Traffic
from ..checkers.verifying import Record, Verifier
from ..engine.conditions import Watcher
from ..engine.faults import Crash, FaultPolicy
from ..engine.model import SystemModel

_CUE = "crash_aimed"
_GIVING_UP = "giving_up_a_post"
_STATEMENTS = re.compile(rb"ACTION|CARRY|REFUSE|DURABLE|NEXT_ROUND")


def kinds_of(changes: Mapping[bytes, bytes | None], before: stored_rows.Rows) -> Iterator[str]:
    """Such as `put_inbox` or `delete_outbox`, and `put_ballot_NEXT_ROUND` if a row gains a statement."""
    for key, value in changes.items():
        kind = f"{'delete' if value is None else 'put'}_{stored_rows.table(key)}"
        yield kind
        for word in (
            _STATEMENTS.findall(value) if value and kind != "put_record" and len(value) < 4096 else ()
        ):
            if word not in before.get(key, b""):
                yield f"{kind}_{word.decode()}"


class AimedCrashes(Watcher):
    """Each seed picks some kinds, and which write of each. So rare kinds are struck as often as common ones.

    The crash comes as the write is issued, so that its Choice Point decides whether the write is kept, and
    nothing that waited for it is said.
    """

    def __init__(self, model: SystemModel, names: Sequence[str], traffic: Traffic, until: float) -> None:
        self._model, self._names, self._until = model, names, until
        self.node, self.kinds = "", list[str]()
        self._left: dict[str, int] = {}
        self._first_posts: dict[tuple[bytes, int, str], bytes] = {}
        traffic.on_proposal.append(self._proposed)
        crashes = [_AimedCrash(name, seconds, self) for name in names[:7] for seconds in (0, 0.3)]
        model.declare(self, FaultPolicy("aimed crashes", crashes, times=5, until=until, on=_CUE))

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        for effect in effects:
            if type(effect) is n.Write and self._model.time <= self._until and node in self._names:
                kinds = dict.fromkeys(kinds_of(effect.changes, self._model.stored(node)))
                if [kind for kind in kinds if self._is_due(kind)]:
                    self._aim(node, list(kinds))

    def _is_due(self, kind: str) -> bool:
        if kind not in self._left:
            random = Random(f"{self._model.seed}/{kind}")
            chance = (
                0.15 if kind.islower() else 0.5
            )  # tables are written many at a time, and statements alone
            self._left[kind] = random.choice((1, 1, 2, 3, 5, 9, 17)) if random.random() < chance else -1
        self._left[kind] -= 1
        return self._left[kind] == 0

    def _proposed(self, verifier: Verifier, height: int, record: Record) -> None:
        """Giving a post up writes nothing. It shows when its author passes over a post that still waits."""
        slot, author = (verifier.id, height, record.author), record.author
        earlier, self._first_posts[slot] = self._first_posts.get(slot), record.posts[0].raw
        if earlier not in (None, record.posts[0].raw) and self._model.time <= self._until:
            waiting = (row for key, row in self._model.stored(author).items() if stored_rows.outbox_of(key))
            if any(earlier and earlier in row for row in waiting):
                self._aim(author, [_GIVING_UP])

    def _aim(self, node: str, kinds: list[str]) -> None:
        self.node, self.kinds = node, kinds
        self._model.count(_CUE)


class _AimedCrash(Crash, frozen=True):
    aim: AimedCrashes | None = None

    def __str__(self) -> str:
        return f"{Crash.__str__(self)}, as it writes"

    def possible(self, model: SystemModel) -> bool:
        return self.aim is not None and self.aim.node == self.node and model.is_up(self.node)

    def apply(self, model: SystemModel) -> None:
        for kind in self.aim.kinds if self.aim else ():
            model.count(f"crash_after_{kind}")
        Crash.apply(self, model)
