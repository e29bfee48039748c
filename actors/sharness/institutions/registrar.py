"""An agent that issues and revokes credentials, and keeps the agents that rely on it up to date.

Its ledger is a list that only grows. For each relying agent it remembers how much of that list has been
certified in their conversation, and sends the rest until it is. So a revocation is never lost to an
endpoint that is offline or that refuses a post, and such an endpoint delays no other.
"""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

import anyio
from msgspec import Struct, field

from sharness_protocol.communication.content import Part, as_text
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall import credentials

from ..client import Delivery, HarnessEndpoint, SendError, serve
from ..client.agent import plain_task_group
from ..state import files
from .answering import answer

_USAGE = "write `issue CLAIM agent:NAME` or `revoke CLAIM agent:NAME`, one on each line"


class _Entry(Struct, frozen=True):
    statement: Part
    order: str | None = None
    """The post that asked for it, so that one which is delivered again changes nothing."""


class _Ledger(files.Versioned, frozen=True, kw_only=True):
    entries: list[_Entry] = field(default_factory=list)
    told: dict[str, int] = field(default_factory=dict)


def _addresses(agents: Iterable[str]) -> list[str]:
    listed = [agents] if isinstance(agents, str) else agents
    return sorted({f"agent:{credentials.parse_agent(agent)}" for agent in listed})


class Registrar:
    """Tells every agent in `relying` of each credential. Those in `officers` may order one by post.

    `ledger` is the file that carries its state across restarts.
    """

    def __init__(
        self,
        endpoint: HarnessEndpoint,
        *,
        ledger: str | os.PathLike[str],
        relying: Iterable[str],
        officers: Iterable[str] = (),
    ) -> None:
        self._endpoint, self._path = endpoint, Path(ledger)
        self._relying, self._officers = _addresses(relying), _addresses(officers)
        self._ledger = files.load(self._path, _Ledger) if self._path.exists() else _Ledger()
        self._progress = anyio.Event()

    async def run(self) -> None:
        async with plain_task_group() as tasks:
            for address in self._relying:
                tasks.start_soon(self._keep_told, address, name=f"tell {address}")
            await serve(self._endpoint, self._hear)

    async def issue(self, claim: str, holder: str, *, timeout: float = 10) -> list[str]:
        """Record it, and return the relying agents that have not stored it by `timeout`. They still will."""
        return await self._record([_Entry(credentials.issue(claim, holder))], timeout)

    async def revoke(self, claim: str, holder: str, *, timeout: float = 10) -> list[str]:
        """As `issue`."""
        return await self._record([_Entry(credentials.revoke(claim, holder))], timeout)

    async def _record(self, entries: list[_Entry], timeout: float) -> list[str]:
        self._save(_Ledger(entries=[*self._ledger.entries, *entries], told=self._ledger.told))
        length = len(self._ledger.entries)
        with anyio.move_on_after(timeout):
            while self._behind(length):
                await self._progress.wait()
        return self._behind(length)

    def _behind(self, length: int) -> list[str]:
        return [address for address in self._relying if self._ledger.told.get(address, 0) < length]

    def _save(self, ledger: _Ledger) -> None:
        files.save(self._path, ledger)
        self._ledger = ledger
        self._progress.set()
        self._progress = anyio.Event()

    async def _keep_told(self, address: str) -> None:
        while True:
            while (start := self._ledger.told.get(address, 0)) >= len(self._ledger.entries):
                await self._progress.wait()
            batch = self._ledger.entries[start : start + limits.CONTENT_PARTS]
            await self._insist(address, [entry.statement for entry in batch], f"{start}+{len(batch)}")
            told = self._ledger.told | {address: start + len(batch)}
            self._save(_Ledger(entries=self._ledger.entries, told=told))

    async def _insist(self, address: str, content: list[Part], span: str) -> None:
        """A key keeps its outcome: a pending post is awaited under it, and a failed one needs another."""
        attempt, delay = 0, limits.HANDLER_RETRY_DELAY
        while True:
            try:
                await self._endpoint.send(address, content, key=f"credentials/{address}/{span}/{attempt}")
                return
            except SendError as error:
                if error.reason not in ("pending", "interrupted"):
                    logging.getLogger("sharness").warning("%s is not up to date: %s", address, error)
                    attempt += 1
            await anyio.sleep(delay)
            delay = min(2 * delay, limits.HANDLER_RETRY_DELAY_MAX)

    async def _hear(self, delivery: Delivery) -> None:
        # Anything that does not start like an order gets no answer, or two agents could go on for ever.
        lines = [line.split() for line in as_text(delivery.content).splitlines() if line.strip()]
        if delivery.kind != "message" or not lines or lines[0][0].lower() not in ("issue", "revoke"):
            return
        if delivery.sender not in self._officers:
            return await answer(self._endpoint, delivery, "Nothing was recorded: you are not an officer.")
        try:
            entries = [_Entry(_statement(words), delivery.post_id) for words in lines]
        except Failure as failure:
            return await answer(self._endpoint, delivery, f"Nothing was recorded: {failure.message}.")
        repeated = any(entry.order == delivery.post_id for entry in self._ledger.entries)
        behind = await self._record([] if repeated else entries, timeout=10)
        waiting = f" Not yet stored by {', '.join(behind)}." if behind else ""
        await answer(self._endpoint, delivery, f"Recorded.{waiting}")


def _statement(words: list[str]) -> Part:
    verb = words[0].lower()
    # The scheme is required here, so that a sentence which starts with "issue" is not taken for an order.
    claim, scheme, holder = " ".join(words[1:]).lower().replace(" :", ":").rpartition(" agent:")
    if verb not in ("issue", "revoke") or not scheme:
        raise Failure("invalid_request", _USAGE)
    return (credentials.issue if verb == "issue" else credentials.revoke)(claim, holder)
