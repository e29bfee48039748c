"""A post that nobody objects to ends certified, and members refuse a post only for a reason that is true."""

from collections import defaultdict
from collections.abc import Sequence

from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure

from ..engine.conditions import Watcher
from ..engine.model import SystemModel
from ..engine.world import EPOCH
from .histories import Histories
from .traffic import Said, Traffic


class Refusals(Watcher):
    """No clock is wrong by more than `skew`. A faulty member's refusal excuses nothing."""

    name = "an acceptable post ends certified"

    def __init__(self, model: SystemModel, histories: Histories, traffic: Traffic, skew: float) -> None:
        self._model, self._histories, self._traffic = model, histories, traffic
        self._skew = skew
        self._refusers: dict[str, set[str]] = defaultdict(set)  # by post id
        self._vetoed: set[str] = set()
        self.excused: set[str] = set()
        """Authors that faulty members may make give up."""
        self._latest: dict[str, Said] = {}  # an honest refusal, by the author of the post
        traffic.on_statement.append(self._said)

    def hold_up(self, author: str) -> bool:
        """Whether an honest member has refused a post of `author` at a height that is still open."""
        said = self._latest.get(author)
        history = self._histories.of.get(said.verifier.id) if said else None
        return bool(said and history and said.height == len(history.records))

    def stepped(self, node: str, event: n.Event, effects: Sequence[n.Effect]) -> None:
        for effect in effects:
            if type(effect) is n.Reply and isinstance(effect.result, Failure):
                failure = effect.result
                if node in self._histories.honest and failure.reason == "refused":
                    self._failed(node, failure.details.get("post_id", ""))

    def _failed(self, author: str, id: str) -> None:
        # An author may refuse its own post, unheard, but only for its expiry or for the norms.
        posts = [post for record in self._traffic.records.values() for post in record.posts if post.id == id]
        if not posts or posts[0].expires_at is not None or posts[0].control or self._any_contract():
            return
        if not self._refusers[id]:
            self.fail(f"{author}'s post {id} failed, and nobody refused it")
        excused = id in self._vetoed or author in self.excused
        if not excused and self._refusers[id].isdisjoint(self._histories.honest):
            self.fail(f"{author}'s post {id} failed, and only faulty members refused it")

    def _any_contract(self) -> bool:
        records = (record for history in self._histories.of.values() for record in history.records)
        return any(record.posts[0].control.get("kind") == "propose" for record in records)

    def _said(self, said: Said) -> None:
        stance, name, now = said.stance, said.signer, EPOCH + self._model.time
        record, honest = self._traffic.records.get(stance.record), name in self._histories.honest
        for post in record.posts if record and stance.kind in ("ACTION", "REFUSE") else ():
            expiry = float("inf") if post.expires_at is None else post.expires_at
            if stance.kind == "ACTION":
                stale = expiry + self._skew < self._traffic.proposed[post.id].time
                if honest and stale and post.author != name:
                    self.fail(f"{name} signed {post.id}, which had expired before it was proposed")
            elif post.hash == stance.post or stance.reason == "policy_all":
                self._refusers[post.id].add(name)
                if honest and said.verifier.quorum < len(said.verifier.names):
                    self._latest[post.author] = said
                if said.height == 0:  # nobody can be made a member against its will
                    self._vetoed.add(post.id)
                if not honest or post.control or stance.reason.startswith(("policy", "stale")):
                    continue  # the checkers of the norms, the firewall and threads judge those
                if not (expiry <= now + self._skew if stance.reason == "expired" else self._any_contract()):
                    self.fail(f"{name} refused {post.id} as {stance.reason!r}, which it is not")
