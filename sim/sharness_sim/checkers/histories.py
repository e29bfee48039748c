"""No two honest members hold different records at one height, and every stored record verifies."""

from collections.abc import Callable, Collection, Mapping

from msgspec import Struct, field

from sharness_protocol.communication.records import CERTIFIED_RECORD, CertifiedRecord
from sharness_protocol.core.encoding import Malformed

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from ..engine.world import EPOCH
from . import stored_rows
from .traffic import Traffic
from .verifying import NOTHING, Invalid, Record, Verifier


class History(Struct):
    verifier: Verifier
    records: list[Record] = field(default_factory=list)
    certified: list[CertifiedRecord] = field(default_factory=list)
    stored_at: list[dict[str, float]] = field(default_factory=list)
    """When each honest member stored each record, by a true clock."""
    heights: dict[str, int] = field(default_factory=dict)
    """How many records each honest member has stored."""
    height_of: dict[str, int] = field(default_factory=dict)
    """By post id."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.verifier.names


class Histories(Watcher):
    """Also the Observation that the other checkers share: what is certified, and who has it."""

    name = "one verified history"

    def __init__(self, model: SystemModel, honest: Collection[str], traffic: Traffic) -> None:
        self._model, self.honest, self._traffic = model, honest, traffic
        self.of: dict[bytes, History] = {}
        self.on_record: list[Callable[[History, Record], None]] = []
        """Told of each record when its first member stores it."""
        self._verified: dict[tuple[bytes, bytes], tuple[CertifiedRecord, Record]] = {}

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        if node in self.honest:
            for key, value in changes.items():
                if place := stored_rows.record_place(key):
                    self._check(node, *place, value or b"")

    def agree(self) -> bool:
        return all(
            history.heights.get(name, 0) == len(history.records)
            for history in self.of.values()
            for name in history.names
            if name in self.honest
        )

    def _check(self, node: str, id: bytes, height: int, value: bytes) -> None:
        certified, record = self._verified.get((id, value)) or self._verify(node, id, value)
        history, header, now = self.of[id], certified.signed.record, EPOCH + self._model.time
        if height != header.height or height != history.heights.get(node, 0):
            self.fail(f"{node} stored height {height} out of turn")
        history.heights[node] = height + 1
        if height < len(history.records):
            if history.records[height].hash != record.hash:
                self.fail(f"fork: {node} stored another record at height {height}")
            history.stored_at[height][node] = now
            return
        if header.previous != (history.records[-1].hash if height else NOTHING):
            self.fail(f"{node} stored a record at height {height} that does not follow the last")
        history.records.append(record)
        history.certified.append(certified)
        history.stored_at.append({node: now})
        for post in record.posts:
            if history.height_of.setdefault(post.id, height) != height:
                self.fail(f"post {post.id} appears twice")
        for listener in self.on_record:
            listener(history, record)

    def _verify(self, node: str, id: bytes, value: bytes) -> tuple[CertifiedRecord, Record]:
        try:
            certified = CERTIFIED_RECORD.decode(value)
            if id not in self.of:
                names = [card.name for card in certified.signed.record.cards]
                self.of[id] = History(self._traffic.verifier(id, names))
            self._verified[id, value] = certified, self.of[id].verifier.certified(certified)
        except (Invalid, Malformed) as problem:
            self.fail(f"{node} stored a record that does not verify: {problem}")
        return self._verified[id, value]
