"""An honest member stores a statement before sending it, and never contradicts itself, across any Crash."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sharness_protocol.communication.messages import Bundle
from sharness_protocol.communication.records import ANSWERS, NEVER_STAGED, Claim, Kind, Statement
from sharness_protocol.core import node as n
from sharness_protocol.endpoint.settings import ROUTER
from sharness_protocol.endpoint.store import tables
from sharness_protocol.endpoint.store.tables import BALLOT, BODIES

from ..engine.conditions import Watcher
from ..wiretap import Tapped, Wiretap
from .histories import Histories


class Honesty(Watcher):
    name = "no honest member contradicts itself"

    def __init__(self, histories: Histories) -> None:
        self._histories = histories
        self._tap = Wiretap()
        self._stored: set[bytes] = set()  # signatures
        self._round: dict[tuple[str, bytes], int] = {}  # of the stored ballot
        self._posts: dict[bytes, tuple[bytes, ...]] = {}  # by record hash
        self._said: dict[tuple[str, bytes, int], list[Claim]] = defaultdict(list)

    def stored(self, node: str, changes: Mapping[bytes, bytes | None]) -> None:
        if node not in self._histories.honest:
            return
        for key, value in changes.items():
            if not value:
                if key.endswith(b"ballot"):
                    self._round.pop((node, key[5:37]), None)
                continue
            if key.endswith(b"ballot"):
                ballot = BALLOT.decode(value)
                self._stored.update(statement.signature for statement in ballot.statements)
                self._round[node, key[5:37]] = ballot.next_round.claim.round if ballot.next_round else 0
            elif key[-37:-32] == b"body/" and key[-32:] not in self._posts:
                self._posts[key[-32:]] = BODIES.decode(value).signed.record.posts
            elif key.endswith(b"charter") and (secret := tables.CHARTER.decode(value).key):
                self._tap.learn(key[5:37], secret)
            elif (
                key.startswith(tables.EVIDENCE.prefix)
                and key[len(tables.EVIDENCE.prefix) + 32 :].decode() in self._histories.honest
            ):
                self.fail(f"{node} holds evidence against an honest member")

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        if node in self._histories.honest:
            for effect in effects:
                if (
                    type(effect) is n.Send
                    and effect.link == ROUTER
                    and (tapped := self._tap.submitted(effect.message))
                ):
                    for statement in tapped.message.statements if isinstance(tapped.message, Bundle) else ():
                        self._check(tapped, statement)

    def _check(self, tapped: Tapped, statement: Statement) -> None:
        assert isinstance(tapped.message, Bundle)
        node, height, claim = tapped.sender, tapped.message.height, statement.claim
        said = self._said[node, tapped.conversation, height]
        if claim in said:
            return
        history = self._histories.of.get(tapped.conversation)
        committed = history is not None and history.heights.get(node, 0) > height
        where = f"{claim.kind} in round {claim.round} of height {height}"
        left = self._round.get((node, tapped.conversation), 0) > claim.round
        if (
            statement.signature not in self._stored and not committed and not left
        ):  # a batch keeps its last word
            self.fail(f"{node} sent {where} before storing it")
        for earlier in said:
            same_slot = claim.kind is earlier.kind or (claim.kind in ANSWERS and earlier.kind in ANSWERS)
            if same_slot and claim.round == earlier.round:
                self.fail(f"{node} sent {where} after another {earlier.kind} there")
            for signed, refused in ((claim, earlier), (earlier, claim)):
                both = signed.kind is Kind.ACTION and refused.kind is Kind.REFUSE
                if both and refused.post in self._posts.get(signed.record, ()):
                    self.fail(f"{node} both signed and refused a post at height {height}")
        said.append(claim)
        for entry in (other for other in said if other.kind is Kind.NEXT_ROUND):
            durable = (
                other.round for other in said if other.kind is Kind.DURABLE and other.round < entry.round
            )
            if max(durable, default=NEVER_STAGED) > entry.staged:
                self.fail(
                    f"{node}'s NEXT_ROUND {entry.round} at height {height} hides a record that it staged"
                )
