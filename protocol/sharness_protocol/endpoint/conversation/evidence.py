"""Keeps one pair of conflicting statements per member of a conversation."""

from ...communication.records import CertifiedRecord, Contradiction, Kind, Stance, Statement
from ...core import limits
from ...core.node import Rows
from ..store import tables as t
from ..store.scope import Scope


class Evidence:
    def __init__(self, scope: Scope, rows: Rows) -> None:
        self._scope = scope
        self._final = scope.get(t.REFUSALS, rows) or []
        self._latest: dict[str, Statement] = {}
        self._caught: set[str] = set()

    def store(self, contradiction: Contradiction) -> None:
        name = contradiction.first.signer
        if name not in self._caught and contradiction.holds():
            self._caught.add(name)
            self._scope.put(t.EVIDENCE, contradiction, name)
            self._scope.io.note("contradiction_kept")

    def heard(self, refusal: Statement) -> None:
        self._latest[refusal.signer] = refusal

    def keep(self, refusals: list[Statement]) -> None:
        """Store the refusals that failed an own post: if it appears after all, they show who lied."""
        self._final = [*self._final, *refusals][-limits.KEPT_REFUSALS :]
        self._scope.put(t.REFUSALS, self._final)

    def committed(self, certified: CertifiedRecord) -> None:
        record, action = certified.signed.record, certified.action
        for refusal in (*self._final, *self._latest.values()):
            signature = dict(action.signatures).get(refusal.signer)
            if signature and refusal.stance.post in record.posts:
                signed = Statement(
                    refusal.signer, Stance(Kind.ACTION, action.round, record.hash()), signature
                )
                self.store(Contradiction(record.height, signed, refusal, record))
        if self._final:
            self._scope.delete(t.REFUSALS)
        self._final, self._latest = [], {}
