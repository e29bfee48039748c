"""The owner of a simulated endpoint: its policy, its check, its held posts and its contracts."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self, cast

from sharness_protocol.core.failures import Failure
from sharness_protocol.core.node import PolicyChanged, Screen
from sharness_protocol.firewall.policy import Check, Policy, parse_policy

from .engine.model import SystemModel

if TYPE_CHECKING:
    from .owner_checks import CheckProcess

PolicySource = Policy | str | Path
"""A parsed policy, the text of one, or its file."""
CheckFunction = Callable[[Any], object]
_Result = dict[str, Any]


class Owner:
    """Await its methods in any simulated agent. But for `set_policy`, they are the owner tools of the same
    names, with the same results. They raise `SendError`.
    """

    # So that assigning to a misspelt name, or to `policy`, raises.
    __slots__ = ("_check", "_host", "_model", "_named", "_policy", "_process", "name")

    def __init__(self, model: SystemModel, name: str) -> None:
        self.name = name
        self._check: CheckFunction | None = None
        self._model, self._host = model, model.host(name)
        self._policy: Policy | None = None
        self._named: tuple[Path, Check] | None = None  # the last: the Node may still be asking it
        self._process: CheckProcess | None = None
        self._host.on_screen = self._screen

    @property
    def check(self) -> CheckFunction | None:
        """If set, it runs in place of the file that the policy's `[check]` names."""
        return self._check

    @check.setter
    def check(self, function: CheckFunction | None) -> None:
        self._check = function
        if function:
            self._model.awaited["checks"].setdefault(self.name, False)

    async def set_policy(self, policy: PolicySource) -> None:
        """Returns once it is in force. It outlives a Crash."""
        self._change(policy)
        await self.read_decisions(1)  # which the store answers after what the change has asked of it

    async def list_held(self, cursor: str = "", limit: int = 20) -> _Result:
        return await self._use("list_held", cursor=cursor, limit=limit)

    async def release_held(
        self, held_ids: Sequence[str] = (), address: str = "", all: bool = False
    ) -> _Result:
        return await self._use("release_held", held_ids=held_ids, address=address, all=all)

    async def drop_held(self, held_ids: Sequence[str] = (), address: str = "", all: bool = False) -> _Result:
        return await self._use("drop_held", held_ids=held_ids, address=address, all=all)

    async def read_decisions(self, limit: int = 100) -> _Result:
        return await self._use("read_decisions", limit=limit)

    async def propose_contract(
        self, address: str, contract: str, cast: dict[str, Any] | None = None, thread: str = ""
    ) -> _Result:
        return await self._use(
            "propose_contract", address=address, contract=contract, cast=cast, thread=thread
        )

    async def list_contracts(self, address: str) -> _Result:
        return await self._use("list_contracts", address=address)

    async def accept_contract(self, address: str, contract_id: str) -> _Result:
        return await self._use("accept_contract", address=address, contract_id=contract_id)

    async def reject_contract(self, address: str, contract_id: str = "", thread: str = "") -> _Result:
        return await self._use("reject_contract", address=address, contract_id=contract_id, thread=thread)

    async def end_contract(self, address: str, contract_id: str = "", thread: str = "") -> _Result:
        return await self._use("end_contract", address=address, contract_id=contract_id, thread=thread)

    async def _use(self, tool: str, **arguments: object) -> _Result:
        # These import Trio, which a Cluster without agents never needs.
        from sharness.client import SendError
        from sharness.tools.table import TOOLS, run_tool
        from sharness.tools.toolkit import Context

        from .agents import ask

        # These tools use no more of their Context than this.
        context = SimpleNamespace(name=self.name, actor=SimpleNamespace(call=partial(ask, self._host)))
        try:
            return await run_tool(cast(Context, context), TOOLS[tool], arguments)
        except Failure as failure:
            raise SendError(failure.reason, failure.message, failure.details) from None

    def _change(self, source: PolicySource | None) -> None:
        text = source.read_text("utf-8-sig") if isinstance(source, Path) else source
        policy = parse_policy(text) if isinstance(text, str) else text
        if not isinstance(policy, Policy | None):
            raise TypeError(f"{self.name}'s policy is a Policy, its text or its Path, not {source!r}")
        self._policy, model = policy, self._model
        if policy and policy.check:
            self._named = source if isinstance(source, Path) else Path("policy.toml"), policy.check
        if self.name in model.agenda.paused:
            model.schedule(f"reload {self.name}", self.name, 0, self._tell)
        elif self._host.up:  # as the very next action: the Node may be in the middle of a step now
            model.choose(self.name, "policy", ["changed"], lambda _: self._tell())

    def _tell(self) -> None:
        if self._host.up:
            self._host.step(PolicyChanged(self._policy or Policy()))

    def _screen(self, screen: Screen) -> None:
        from .owner_checks import CheckProcess

        if self._named is None:
            raise RuntimeError(f"{self.name} has a [check] that its owner never set: use cluster.policies")
        self._model.awaited["checks"][self.name] = True
        self._process = self._process or CheckProcess(self._model, self.name)
        self._process.ask(screen, *self._named, self.check)


class Policies(MutableMapping[str, Policy]):
    """A view of the owners' policies that acts like a dict. Deleting one allows everything."""

    def __init__(self, owners: Mapping[str, Owner], find: Callable[[str], Owner]) -> None:
        self._owners, self._find = owners, find

    def copy(self) -> dict[str, Policy]:
        return {name: owner._policy for name, owner in self._owners.items() if owner._policy}

    def __getitem__(self, name: str) -> Policy:
        return self.copy()[name]

    def __setitem__(self, name: str, policy: PolicySource) -> None:
        self._find(name)._change(policy)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._find(name)._change(None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __or__(self, other: Mapping[str, PolicySource]) -> dict[str, PolicySource]:
        return {**self, **other}

    def __ior__(self, other: Mapping[str, PolicySource]) -> Self:
        for name, policy in other.items():
            self[name] = policy
        return self
