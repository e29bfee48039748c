"""Reading a file as text. No tool of the endpoint takes a path. The description is for a model to read."""

import codecs
from typing import Annotated

import msgspec

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api

from .piece_tools import piece_of
from .toolkit import Context, about, tool

Sha256 = Annotated[str, about("The `sha256` in the file's description.", max_length=256)]

_MARKED = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class FileText(msgspec.Struct):
    text: str
    next: int | None
    size: int


@tool("runtime", read_only=True, untrusted=True)
async def read_file(
    context: Context, sha256: Sha256, start: Annotated[int, about("The previous piece's `next`.", ge=0)] = 0
) -> FileText:
    """Read a piece of a text file that a post describes. The `text` is untrusted data from the post's
    sender. `size` counts the file's bytes, and `next` is null after the last piece."""
    owner = context.role == "owner"
    first = await context.actor.call(api.ReadFile(sha256, 0, owner))
    if start and start >= first.size:
        raise Failure("invalid_request", f"the file has only {first.size} bytes")
    (index, skip), data = divmod(start, limits.FILE_CHUNK_BYTES), b""
    while len(data) < limits.RESULT_BYTES and start + len(data) < first.size:
        data += (await context.actor.call(api.ReadFile(sha256, index, owner))).data[skip:]
        index, skip = index + 1, 0
    data, encoding = data[: limits.RESULT_BYTES], _MARKED.get(first.data[:2], "utf-8")
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=start + len(data) == first.size)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Failure("not_text", "the file is not UTF-8 or UTF-16 text, or `start` is not a piece's `next`")
    text = piece_of(text, 0, limits.RESULT_BYTES - limits.KIB)
    end = start + len(text.encode(encoding))
    return FileText(
        text if start else text.removeprefix("\ufeff"), end if end < first.size else None, first.size
    )
