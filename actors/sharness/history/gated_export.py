"""Exports proofs from a running endpoint, through its disclose gate and without holding up its actor."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from sharness_protocol.communication.content import data_part
from sharness_protocol.communication.records import Post
from sharness_protocol.endpoint.gatekeeper import Screening
from sharness_protocol.firewall.policy import Subject

from ..policy_io.check import rule_of
from ..policy_io.live import LivePolicy
from ..runtime.sqlite import StoreReader
from . import proof_export

T = TypeVar("T")


@dataclass(frozen=True)
class GatedExporter:
    name: str
    principal: str
    registry_key: bytes
    store: Path
    live: LivePolicy

    async def history(
        self,
        address: str,
        post_ids: Collection[str],
        first: int | None,
        last: int | None,
        recipient: str | None,
        thread: str = "",
    ) -> proof_export.ExportedProof:
        withhold = partial(self._withhold, recipient)
        export = partial(
            proof_export.export_proof,
            post_ids=post_ids,
            first=first,
            last=last,
            thread=thread,
            withhold=withhold,
        )
        return await self._in_thread(export, address)

    async def contradictions(self, address: str | None) -> list[proof_export.ExportedContradiction]:
        return await self._in_thread(proof_export.export_contradictions, address)

    async def _in_thread(self, export: Callable[..., T], address: str | None) -> T:
        def work() -> T:
            with StoreReader(self.store) as reader:
                return export(reader, self.name, address, registry_key=self.registry_key)

        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)

    def _withhold(self, recipient: str | None, post: Post) -> str | None:
        trio.from_thread.check_cancelled()
        policy = self.live.policy
        rule = policy.disclose.proof_refusal(post, recipient)
        if rule is not None or policy.check is None or "disclose" not in policy.check.gates:
            return rule
        members = tuple(sorted({self.name, recipient or self.name}))
        content = post.content if post.control is None else [*post.content, data_part(post.control)]
        screening = Screening("disclose", Subject(self.name, self.principal, members, content))
        outcome = trio.from_thread.run(self.live.screen, screening, True)
        return None if outcome[0] == "ask" else rule_of(policy.check, outcome)  # it is the owner who exports
