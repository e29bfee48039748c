"""Content between A2A and sharness, and the label that ties an answer to its task.

A post has no task or state of its own. So a post that the gateway or `serve --a2a` writes ends with
one more data part, `{"a2a": {…}}`, which the other takes off again. Other agents can ignore it.
"""

import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec
from a2a import types as a2a
from google.protobuf.json_format import MessageToDict, ParseDict

from sharness_protocol.communication.content import Part, data_part, files_in, text_part
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

from ..client import Delivery, EndpointError, HarnessEndpoint
from ..client.transfers import PASSING, describe

State = Literal["completed", "input-required", "auth-required", "failed", "rejected", "canceled"]
Id = Annotated[str, msgspec.Meta(max_length=limits.A2A_ID_LENGTH)]

STATES: dict[State, a2a.TaskState] = {
    "completed": a2a.TaskState.TASK_STATE_COMPLETED,
    "input-required": a2a.TaskState.TASK_STATE_INPUT_REQUIRED,
    "auth-required": a2a.TaskState.TASK_STATE_AUTH_REQUIRED,
    "failed": a2a.TaskState.TASK_STATE_FAILED,
    "rejected": a2a.TaskState.TASK_STATE_REJECTED,
    "canceled": a2a.TaskState.TASK_STATE_CANCELED,
}
"""The states in which an agent has stopped working."""
ASKING: tuple[State, ...] = ("input-required", "auth-required")

_EXACT_INTEGERS = 2**53  # A2A holds every number as a double
_LONG_INTEGERS = 2**64  # up to here, a larger double is most likely an id or an amount that was rounded
_ROUNDED = "A2A would round an integer of 2^53 or more: send it as a string"


class Uncarried(Exception):
    """Content that would not arrive as it was written."""


class Label(msgspec.Struct, omit_defaults=True):
    """A question has a `task` and a `context`. An answer names the post that it `answers`, and a `state`."""

    task: Id = ""
    context: Id = ""
    answers: Id = ""
    state: State = "completed"

    def part(self) -> Part:
        return data_part({"a2a": msgspec.to_builtins(self)})


def split_label(delivery: Delivery) -> tuple[list[Part], Label]:
    """The content without its label, and that label, which is empty if there is none."""
    match delivery.content:
        case [*content, {"type": "data", "value": {"a2a": label, **others}}] if not others:
            try:
                return content, msgspec.convert(label, Label)
            except msgspec.ValidationError:
                pass
    return delivery.content, Label()


def from_a2a(parts: Iterable[a2a.Part]) -> list[Part]:
    content = []
    for part in parts:
        match part.WhichOneof("content"):
            case "text" if part.text:
                content.append(text_part(part.text))
            case "data":
                try:
                    content.append(data_part(_numbers_as_json(MessageToDict(part.data))))
                except ValueError:
                    raise Uncarried("data holds a number that JSON cannot express") from None
            case "url":  # it is told, and never fetched
                link = {"url": part.url, "name": part.filename, "media_type": part.media_type}
                content.append(data_part({name: value for name, value in link.items() if value}))
            case "raw":
                content.append(_described(part))
    return content


def _described(raw: a2a.Part) -> Part:
    try:
        part = describe(raw.filename or "file", raw.media_type)
    except Failure as failure:
        raise Uncarried(failure.message) from None
    return part | {"size": len(raw.raw), "sha256": sha256(raw.raw).hexdigest()}


async def store_files(endpoint: HarnessEndpoint, parts: Iterable[a2a.Part], timeout: float = 30) -> None:
    """Upload what `from_a2a` describes."""
    raw = [part.raw for part in parts if part.HasField("raw")]
    if len(raw) > limits.FILES_PER_POST:
        raise Uncarried(f"a post has at most {limits.FILES_PER_POST} files")
    for data in raw:
        try:
            await endpoint.upload(data, name="file", timeout=timeout)
        except EndpointError as error:
            raise Uncarried(f"the endpoint did not take a file ({error.reason})") from None


async def fetch_files(endpoint: HarnessEndpoint, content: list[Part]) -> dict[str, bytes]:
    """For `to_a2a`. An `EndpointError` means that it is worth another try."""
    if sum(part["size"] for part in files_in(content)) > limits.A2A_FILE_BYTES:
        raise Uncarried(f"A2A takes at most {limits.A2A_FILE_BYTES // limits.MIB} MiB of files at once")
    try:
        return {part["sha256"]: await endpoint.download(part) for part in files_in(content)}
    except EndpointError as error:
        if error.reason in PASSING:
            raise
        raise Uncarried(f"the endpoint does not have a file ({error.reason})") from None


def to_a2a(content: list[Part], files: Mapping[str, bytes]) -> list[a2a.Part]:
    """It never makes a `url` part, which an A2A agent would take as something to fetch."""
    parts = []
    for part in content:
        match part["type"]:
            case "text":
                parts.append(a2a.Part(text=part["text"]))
            case "data":
                _check_fits(part["value"], 0)
                parts.append(ParseDict({"data": part["value"]}, a2a.Part()))
            case "file":
                # An agent may well use the name as a path, so it gets only plain characters.
                name = re.sub(r"[^\w .()+-]|^[.-]", "_", part["name"])
                parts.append(
                    a2a.Part(raw=files[part["sha256"]], filename=name, media_type=part["media_type"])
                )
            case _:
                raise Uncarried("only text, data and files can be carried to A2A")
    return parts


def _numbers_as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _numbers_as_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_numbers_as_json(item) for item in value]
    if type(value) in (int, float):
        if _EXACT_INTEGERS <= abs(value) <= _LONG_INTEGERS:
            raise Uncarried(_ROUNDED)
        return int(value) if value == int(value) and abs(value) < _EXACT_INTEGERS else float(value)
    return value


def _check_fits(value: object, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth == limits.A2A_DATA_DEPTH:
            raise Uncarried(f"A2A cannot carry data that is nested more than {limits.A2A_DATA_DEPTH} deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_fits(item, depth + 1)
    elif isinstance(value, int) and abs(value) >= _EXACT_INTEGERS:
        raise Uncarried(_ROUNDED)
