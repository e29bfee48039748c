"""The statements heard at one height: each member's latest of each sort, so its size is fixed."""

from .members import Members
from .records import ANSWERS, Certificate, Contradiction, Kind, Stance, Statement


class Tally:
    def __init__(self, members: Members, height: int) -> None:
        self._members, self._height = members, height
        self.answers: dict[str, Statement] = {}
        self.durables: dict[str, Statement] = {}
        self.next_rounds: dict[str, Statement] = {}
        self.certificates: dict[Stance, Certificate] = {}
        """Every stance that enough members have signed."""
        self._votes: dict[Stance, dict[str, bytes]] = {}

    def _table(self, kind: Kind) -> dict[str, Statement]:
        return (
            self.answers if kind in ANSWERS else self.durables if kind is Kind.DURABLE else self.next_rounds
        )

    def is_news(self, statement: Statement) -> bool:
        """False for a statement that would change nothing, whose signature need not be checked."""
        stance = statement.stance
        held = self._table(stance.kind).get(statement.signer)
        if held is None or held.stance.round < stance.round:
            return stance not in self.certificates
        return held.stance.round == stance.round and held.stance != stance

    def add(self, statement: Statement) -> Contradiction | None:
        """Count a checked statement that is news, unless it contradicts its signer's earlier one."""
        stance, signer = statement.stance, statement.signer
        table = self._table(stance.kind)
        if held := table.get(signer):
            if held.stance.round == stance.round:
                return Contradiction(self._height, held, statement)
            if (votes := self._votes.get(held.stance)) is not None:
                del votes[signer]
                if not votes:
                    del self._votes[held.stance]
                    self.certificates.pop(held.stance, None)
        table[signer] = statement
        if stance.kind not in (Kind.REFUSE, Kind.NEXT_ROUND):
            votes = self._votes.setdefault(stance, {})
            votes[signer] = statement.signature
            if len(votes) == self._members.needed(stance.kind, self._height):
                self.certificates[stance] = Certificate(
                    stance.kind, stance.round, tuple(sorted(votes.items()))
                )
        return None

    def round_reached_by(self, count: int) -> int:
        """The highest round that at least `count` members have entered."""
        if len(self.next_rounds) < count:
            return 0
        return sorted(statement.stance.round for statement in self.next_rounds.values())[-count]

    def justification(self, round: int, staged: int) -> tuple[Statement, ...] | None:
        """A quorum that reached `round` having staged nothing after round `staged`, if there is one."""
        if round == 0:
            return ()
        fitting = [
            s for s in self.next_rounds.values() if s.stance.round >= round and s.stance.staged <= staged
        ]
        return tuple(fitting[: self._members.q]) if len(fitting) >= self._members.q else None

    def answers_in(self, round: int) -> int:
        return sum(answer.stance.round == round for answer in self.answers.values())

    def is_lost(self, round: int) -> bool:
        """Whether no record can get enough answers in `round` any more."""
        undecided = self._members.n - self.answers_in(round)
        if undecided >= self._members.needed(Kind.ACTION, self._height):
            return False
        return not any(
            stance in self.certificates
            or len(votes) + undecided >= self._members.needed(stance.kind, self._height)
            for stance, votes in self._votes.items()
            if stance.round == round and stance.kind is not Kind.DURABLE
        )

    def silent(self, round: int) -> list[str]:
        """The members that `round` is waiting for: those long unheard, or else those due to speak next."""

        def behind(at: int, *tables: dict[str, Statement]) -> list[str]:
            return [
                name
                for name in self._members.names
                if not any(name in table and table[name].stance.round >= at for table in tables)
            ]

        return (
            behind(round - 1, self.answers, self.durables, self.next_rounds)
            or (behind(round, self.next_rounds) if round else [])
            or behind(round, self.answers)
            or behind(round, self.durables)
        )
