"""A recording is a stream of msgpack values: a Heading, and then each Step of one life of one Node."""

import json
from collections.abc import Sequence
from typing import Any, get_args

import msgspec
from msgspec import Struct

from sharness_protocol.communication.router import Router
from sharness_protocol.core import node as n
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.settings import Settings
from sharness_protocol.firewall.patterns import Patterns
from sharness_protocol.firewall.policy import Policy
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.registry import Registry
from sharness_protocol.norms.contracts import Contract

FORMAT, VERSION, SUFFIX = "sharness-recording", 1, ".rec"
_EVENTS = {kind.__name__: kind for kind in get_args(n.Event)}


class RegistryRecipe(Struct, frozen=True, tag="registry"):
    secret: bytes
    admission_token: str
    shared: bool

    def make(self) -> n.Node:
        return Registry(Keys(self.secret), self.admission_token, shared=self.shared)


class RouterRecipe(Struct, frozen=True, tag="router"):
    registry_key: bytes
    shared_feed: bool

    def make(self) -> n.Node:
        return Router(self.registry_key, shared_feed=self.shared_feed)


class EndpointRecipe(Struct, frozen=True, tag="endpoint"):
    name: str
    principal: str
    secrets: tuple[bytes, ...]
    registry_key: bytes
    credential: str | None
    policy: Any

    def make(self) -> n.Node:
        from sharness_protocol.endpoint.switchboard import Endpoint  # a service's process never needs it

        first, *later = map(Keys, self.secrets)
        settings = Settings(
            self.name, self.principal, first, self.registry_key, self.credential, tuple(later)
        )
        return Endpoint(settings, _policy(self.policy))


Recipe = RegistryRecipe | RouterRecipe | EndpointRecipe
"""All that a Node is made from. Production and replay both make it this way."""


class Heading(Struct, frozen=True):
    format: str
    version: int
    release: str
    actor: str
    """`registry`, `router`, or `agent.NAME`."""
    recipe: Recipe

    @property
    def lane(self) -> str:
        """An agent may be called `router` too."""
        name = self.actor.removeprefix("agent.")
        return self.actor if name in ("registry", "router") else name


class Step(Struct, frozen=True, array_like=True):
    now: float
    kind: str
    event: msgspec.Raw
    effects: msgspec.Raw
    """Pairs of a kind and its fields, or else the name of the exception that the Node raised."""


def _builtin(value: object) -> object:
    if isinstance(value, Failure):
        return {"reason": value.reason, "message": value.message, "details": value.details}
    if isinstance(value, Patterns):
        return {"sources": value.sources, "limited": value.limited}
    raise NotImplementedError(f"a {type(value).__name__} cannot be recorded")


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_builtin)
encode = _ENCODER.encode


def _outcome(effects: Sequence[n.Effect] | Exception) -> str | list[tuple[str, object]]:
    if isinstance(effects, Exception):
        return type(effects).__name__
    return [(type(effect).__name__, effect) for effect in effects]


def encode_effects(effects: Sequence[n.Effect] | Exception) -> bytes:
    return encode(_outcome(effects))


def encode_step(now: float, event: n.Event, effects: Sequence[n.Effect] | Exception) -> bytes:
    outcome = _outcome(effects)
    if type(event) is not n.Request:
        return encode((now, type(event).__name__, event, outcome))
    call = type(event.body).__name__
    try:
        return encode((now, "Request", (event.id, call, event.body), outcome))
    except (OverflowError, UnicodeEncodeError):  # content that the Node refuses, and only JSON can hold
        return encode(
            (now, "Request", (event.id, call, json.dumps(msgspec.structs.asdict(event.body))), outcome)
        )


def decode_event(step: Step) -> n.Event:
    """Raises `LookupError`, `TypeError` or `ValueError` for what this release does not know."""
    fields = msgspec.msgpack.decode(step.event)
    if step.kind == "Request":
        id, call, body = fields
        body = json.loads(body) if isinstance(body, str) else body
        if "contract" in body:
            body["contract"] = msgspec.convert(body["contract"], Contract)
        if not (isinstance(kind := vars(api)[call], type) and issubclass(kind, api.Call)):
            raise TypeError(f"{call} is not a request")
        return n.Request(id, kind(**body))
    if step.kind == "PolicyChanged":
        fields["policy"] = _policy(fields["policy"])
    event: n.Event = _EVENTS[step.kind](**fields)
    return event


def _policy(value: Any) -> Policy | None:
    def patterns(_: type, given: dict[str, Any]) -> Patterns:
        return Patterns(given["sources"], limited=given["limited"])

    return value if isinstance(value, Policy | None) else msgspec.convert(value, Policy, dec_hook=patterns)
