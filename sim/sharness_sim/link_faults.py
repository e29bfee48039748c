"""Directed link faults: they act on deliveries after the Router has ordered them.

A scope selects by sender and recipient. It may drop, delay, hold or reorder; it hands on the very
bytes that it took, and so can neither alter nor forge a message. Production code knows nothing of it.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Literal, get_args

from msgspec import Struct, field

from sharness_protocol.communication.router_wire import FROM_ROUTER, SIGNED_MESSAGE, Delivery
from sharness_protocol.endpoint.settings import ROUTER

from .engine.faults import Fault
from .engine.model import SystemModel
from .engine.network import Pipe

LinkEffect = Literal["drop", "delay", "hold", "reorder"]
_Taken = tuple[int, bytes]


class _Scope(Struct):
    effect: LinkEffect
    delay: float
    connection: int = 0
    taken: list[_Taken] = field(default_factory=list)


class LinkFaults:
    """The mechanism, private to one run. Until a scope is opened it is not even on the path."""

    def __init__(self, model: SystemModel, ids: Mapping[str, bytes]) -> None:
        self._model = model
        self._names = {id: name for name, id in ids.items()}
        self._scopes: dict[tuple[str, str], _Scope] = {}
        model.facts["evidence"] = "router-conformance"

    def fault(
        self, effect: LinkEffect, sender: str, recipient: str, seconds: float, delay: float = 1.0
    ) -> "LinkFault":
        """A Fault that opens a scope for `seconds`. Each delivery that it delays waits for `delay`."""
        if effect not in get_args(LinkEffect):
            raise ValueError(f"a link fault cannot {effect!r}: it can {', '.join(get_args(LinkEffect))}")
        for name in (sender, recipient):
            if name not in self._names.values():
                raise LookupError(
                    f"a link fault is between endpoints, and the Cluster has none called {name}"
                )
        if not (seconds >= 0 and 0 <= delay < math.inf):
            raise ValueError("a link fault's seconds and delay are numbers of seconds, from 0 up")
        return LinkFault(self, effect, sender, recipient, seconds, delay)

    def is_open(self, sender: str, recipient: str) -> bool:
        return (sender, recipient) in self._scopes

    def open(self, fault: "LinkFault") -> None:
        model, pair = self._model, (fault.sender, fault.recipient)
        model.facts["evidence"] = "fault-tolerance"
        self._scopes[pair] = _Scope(fault.effect, fault.delay)
        self._pipe(fault.recipient).gate = partial(self._admits, fault.recipient)
        model.schedule(
            f"end link {fault.sender}>{fault.recipient}",
            fault.recipient,
            fault.seconds,
            partial(self._close, *pair),
        )

    def _close(self, sender: str, recipient: str) -> None:
        scope = self._scopes.pop((sender, recipient))
        self._model.record(recipient, f"end link {sender}>{recipient}", fault=True)
        if scope.effect != "delay":  # what is delayed keeps its own time
            self._pipe(recipient).give_back(scope.taken, scope.connection)

    def _pipe(self, recipient: str) -> Pipe:
        return self._model.host(recipient).links[ROUTER].towards(recipient)

    def _admits(self, recipient: str, id: int, data: bytes) -> bool:
        said = FROM_ROUTER.decode(data)
        sender = (
            self._names.get(SIGNED_MESSAGE.decode(said.message).sender)
            if isinstance(said, Delivery)
            else None
        )
        scope = self._scopes.get((sender or "", recipient))
        if scope is None:
            return True
        model, pipe = self._model, self._pipe(recipient)
        model.count(f"link_{scope.effect}")
        if scope.connection != pipe.seen:
            scope.connection, scope.taken = pipe.seen, []
        if scope.effect == "drop":
            if model.trace is not None:
                model.trace.arrived(id, False)
        elif scope.effect == "delay":
            scope.taken.append((id, data))
            release = partial(_release_oldest, pipe, scope.taken, pipe.seen)
            model.schedule(f"release {sender}>{recipient}", recipient, scope.delay, release)
        elif scope.effect == "reorder" and scope.taken:
            pipe.give_back([(id, data), scope.taken.pop()], pipe.seen)
        else:
            scope.taken.append((id, data))
        return False


def _release_oldest(pipe: Pipe, taken: list[_Taken], connection: int) -> None:
    pipe.give_back([taken.pop(0)], connection)


class LinkFault(Fault, frozen=True):
    """`drop` loses each delivery, `delay` makes each late, `hold` keeps all until the scope ends, and
    `reorder` swaps each with the next. Other senders' deliveries go on, and so overtake these.
    """

    mechanism: LinkFaults
    effect: LinkEffect
    sender: str
    recipient: str
    seconds: float
    delay: float

    def __str__(self) -> str:
        return f"link {self.effect} {self.sender}>{self.recipient} for {self.seconds:g}s"

    def possible(self, model: SystemModel) -> bool:
        return not self.mechanism.is_open(self.sender, self.recipient)

    def apply(self, model: SystemModel) -> None:
        self.mechanism.open(self)

    def lane(self) -> str:
        return self.recipient
