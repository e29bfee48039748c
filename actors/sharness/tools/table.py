"""Every tool, and how an endpoint runs one. MCP and `/tools` both serve this table."""

from collections.abc import Collection
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import anyio
import msgspec

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from .. import tools
from ..runtime.ports import DiskError
from .guidance import UNTRUSTED
from .toolkit import Context, JsonObject, Role, Tool

AnyTool = Tool[..., Any]


def declared() -> dict[str, AnyTool]:
    names = [module.name for module in iter_modules(tools.__path__) if module.name.endswith("_tools")]
    values = [value for name in names for value in vars(import_module(f".{name}", __package__)).values()]
    table = {value.name: value for value in values if isinstance(value, Tool)}
    assert all(table[each.name] is each for each in values if isinstance(each, Tool)), "a name is used twice"
    return table


TOOLS = declared()


def offered(role: Role, lent: Collection[str]) -> dict[str, AnyTool]:
    return {name: tool for name, tool in TOOLS.items() if role in ("owner", tool.role) or name in lent}


def find_tool(offer: dict[str, AnyTool], name: str) -> AnyTool:
    if name not in offer:
        raise Failure("unknown_tool", f"there is no such tool: use {', '.join(offer)}")
    return offer[name]


async def run_tool(context: Context, tool: AnyTool, arguments: JsonObject) -> JsonObject:
    with anyio.move_on_after(limits.TOOL_DEADLINE):
        try:
            result: JsonObject = msgspec.to_builtins(await tool.logic(context, **tool.parse(arguments)))
        except DiskError as error:
            raise Failure("storage", str(error)) from None
        return {"notice": UNTRUSTED, **result} if tool.untrusted else result
    raise Failure("timeout", f"{tool.name} did not finish in {limits.TOOL_DEADLINE:g} seconds")
