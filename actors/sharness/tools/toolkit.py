"""How a tool is declared. The declarations are in the `*_tools` modules, and `table` collects them.

A tool is an async function of a `Context` and arguments. Its name, docstring and signature become the
tool's name, description and schema. It returns a typed result, or raises `Failure`.

Commands import the declarations for their types, and must start quickly. So these modules import
nothing that only a running endpoint needs, and they wait with AnyIO in place of Trio.
"""

import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, get_args

import msgspec
from msgspec import Struct

from sharness_protocol.core.failures import Failure

if TYPE_CHECKING:
    from ..attention.notice_source import NoticeSource
    from ..history.archive import Archive
    from ..history.erasing import Eraser
    from ..history.gated_export import GatedExporter
    from ..runtime.actor import Actor

Role = Literal["runtime", "owner"]
JsonObject = dict[str, Any]
P = ParamSpec("P")
R = TypeVar("R")

ABSENT: Any = None
"""The default of an optional object. `| None` in its annotation would put anyOf in the schema."""


class Context(Struct, frozen=True):
    actor: "Actor"
    name: str
    archive: "Archive"
    exporter: "GatedExporter"
    notices: "NoticeSource"
    eraser: "Eraser"
    role: Role = "runtime"
    """Of the token that the call came with."""

    @property
    def lent(self) -> frozenset[str]:
        """The owner's tools that the policy lets the agent call."""
        return self.exporter.live.policy.runtime.allow


class Paged(Struct, kw_only=True):
    cursor: str | None
    """Where the next page starts, or None if this is the last."""


def about(description: str, **constraints: Any) -> msgspec.Meta:
    """Describes an argument, inside `Annotated`. An optional one needs a default, and no `| None`."""
    return msgspec.Meta(description=description, **constraints)


Address = Annotated[str, about("agent:NAME for one agent, or group:NAME,NAME for two or more others.")]
PageCursor = Annotated[str, about("The `cursor` of the previous page.", max_length=256)]
Limit = Annotated[int, about("The most items to return.", ge=1)]
Thread = Annotated[
    str, about("The label of a thread in that conversation. Omit it for none.", max_length=256)
]
Logic = Callable[Concatenate[Context, P], Awaitable[R]]


class Tool(Generic[P, R]):
    """Takes the arguments `P`, and returns an `R`."""

    def __init__(
        self,
        logic: Logic[P, R],
        role: Role,
        read_only: bool,
        untrusted: bool,
        in_pieces: bool = False,
        latest: bool = False,
    ) -> None:
        self.logic, self.role, self.read_only, self.untrusted = logic, role, read_only, untrusted
        self.in_pieces, self.latest = in_pieces, latest
        self.name = logic.__name__
        self.description = " ".join((logic.__doc__ or "").split())
        signature = inspect.signature(logic)
        self.result: type[R] = signature.return_annotation
        fields = [
            (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
            for p in list(signature.parameters.values())[1:]
        ]
        self.arguments = msgspec.defstruct(self.name, fields, kw_only=True, forbid_unknown_fields=True)
        self._any_json = {name for name, annotation, _ in fields if get_args(annotation)[:1] == (Any,)}

    @cached_property
    def schema(self) -> JsonObject:
        schema: JsonObject = msgspec.json.schema(self.arguments)["$defs"][self.name]
        del schema["title"]
        for name, field in schema["properties"].items():
            if name in self._any_json:
                # Some hosts refuse an argument with no type, and others one with several. Text can spell any.
                field["type"] = "string"
            if field.get("default", 0) in (None, ""):
                del field["default"]
        return schema

    def parse(self, arguments: JsonObject) -> JsonObject:
        fields, given = self.schema["properties"], {}
        for name, value in arguments.items():
            if name in fields:
                kind = None if name in self._any_json else fields[name]["type"]
                if name in self.schema["required"] or not _is_filler(value, kind):
                    given[name] = _as_meant(name, value, kind)
            elif value is not None:
                given[name] = value
        try:
            return msgspec.structs.asdict(msgspec.convert(given, self.arguments, strict=False))
        except msgspec.ValidationError as error:
            usage = ", ".join(name if name in self.schema["required"] else f"{name}?" for name in fields)
            raise Failure("invalid_request", f"{error!s:.300}: call {self.name}({usage})") from None


def _is_filler(value: Any, kind: str | None) -> bool:
    """Whether this is what a model puts in an optional argument that it has no use for."""
    if isinstance(value, str):
        return value == "" or (kind != "string" and value.strip() in ("", "null"))
    return value is None


def _as_meant(name: str, value: Any, kind: str | None) -> Any:
    """Hosts send arrays and objects as JSON strings, and models send one item in place of a list."""
    if not isinstance(value, str) or kind not in ("array", "object", None):
        return value
    if not value.lstrip().startswith(("[", "{")):
        return [value] if kind == "array" else value
    try:
        return msgspec.json.decode(value)
    except (ValueError, RecursionError) as error:
        fix = "correct it" if kind else "correct it or, if it is plain text, start it with a word"
        raise Failure("invalid_request", f"`{name}` starts like JSON but is not ({error}): {fix}") from None


def tool(
    role: Role,
    *,
    read_only: bool = False,
    untrusted: bool = False,
    in_pieces: bool = False,
    latest: bool = False,
) -> Callable[[Logic[P, R]], Tool[P, R]]:
    """Declare a tool. An owner may call either role's. It is `untrusted` if it returns peers' words.

    Two more say how a page that is too long for a host is shortened. With `in_pieces`, one long item may be
    cut, since `read_piece` can read the rest. With `latest`, a smaller `limit` keeps the end of the list.
    """
    return lambda logic: Tool(logic, role, read_only, untrusted, in_pieces, latest)
