"""Results that fit an MCP host: a page is made shorter, and an item that is too long by itself is cut."""

from collections.abc import Awaitable, Callable

from sharness_protocol.communication.content import text_part
from sharness_protocol.core import limits

from ..tools.piece_tools import piece_of, text_of
from ..tools.rendering import size_of
from ..tools.table import AnyTool
from ..tools.toolkit import JsonObject

Call = Callable[[AnyTool, JsonObject], Awaitable[JsonObject]]

_HOW = (
    "An item with `cut` was too long to show. Its `content` holds only the start, and other long fields are "
    "left out. `cut` gives the `start` from which read_piece reads the rest of each `field`."
)


async def fitted(call: Call, tool: AnyTool, arguments: JsonObject) -> JsonObject:
    """A shorter page is asked for anew, so that its cursor is right."""
    result = await call(tool, arguments)
    if not (tool.read_only and "limit" in tool.schema["properties"]):
        return result
    given = tool.parse(arguments)
    limit = given["limit"]
    while (size := size_of(result)) > limits.RESULT_BYTES:
        name, items = next((name, value) for name, value in result.items() if isinstance(value, list))
        if len(items) <= 1 or limit == 1:
            cut = {"how_to_read_on": _HOW, name: list(map(_cut, items))}
            return result | cut if tool.in_pieces else result
        sizes = list(map(size_of, items))
        if "earlier" in result or given.get("latest") or tool.latest:
            sizes.reverse()
        while len(sizes) > 1 and size > limits.RESULT_BYTES:
            size -= sizes.pop()
        limit = min(len(sizes), limit - 1)  # a page can pass its limit: a gather's copies stay together
        result = await call(tool, arguments | {"limit": limit})
    return result


def _cut(item: JsonObject) -> JsonObject:
    long = [name for name, value in item.items() if size_of(value) > limits.RESULT_FIELD_BYTES]
    kept = {name: value for name, value in item.items() if name not in long}
    cut = dict.fromkeys(long, 0)
    if "content" in long:
        text = text_of(item, "content")
        start = piece_of(text, 0, limits.RESULT_BYTES // 4)
        kept["content"], cut["content"] = [text_part(start)], len(start)
        if start == text:
            del cut["content"]
    return kept | {"cut": cut}
