"""Gives the agent a piece of a file, or says why it cannot."""

from functools import partial

from ...core.failures import Failure
from ..api import Caller, FilePiece, ReadFile
from ..loader import Loader
from ..shelf import Shelf, chunks_in


def read_file(shelf: Shelf, loader: Loader, caller: Caller[FilePiece], query: ReadFile) -> None:
    """Raises `Failure`."""

    def try_again(conversation: bytes) -> None:
        if loaded := loader.get(conversation):
            loaded.files.try_again(file)

    def found(data: bytes | None) -> None:
        if data is not None and size is not None:
            return caller.reply(FilePiece(data, size))
        for conversation in (awaiting := shelf.awaiting(file)):
            loader.open(conversation, partial(try_again, conversation))
        if awaiting:
            why = "it comes when a member that has it is up, and never if all have forgotten it"
            message = f"the file {file.hex()} has not arrived yet: {why}"
            return caller.reply(Failure("pending", message, cause="file"))
        caller.reply(_unknown(file))

    try:
        file = bytes.fromhex(query.sha256)
    except ValueError:
        file = b""
    if len(file) != 32:
        raise Failure("invalid_request", "a file's sha256 is 64 hexadecimal digits")
    if not (query.owner or shelf.is_open(file)):
        raise _unknown(file)
    size = shelf.size_of(file)
    if size is not None and not 0 <= query.index < chunks_in(size):
        raise Failure("invalid_request", f"the file has only {size} bytes")
    shelf.read(file, query.index, found)


def _unknown(file: bytes) -> Failure:
    why = "it was never sent here, the owner's policy did not let it in, or it was forgotten"
    return Failure("unknown_file", f"this endpoint has no file {file.hex()}: {why}")
