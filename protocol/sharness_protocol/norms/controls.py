"""The `control` of a post: what it means to the endpoints."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ..communication.records import Milliseconds, Post, PostId
from ..core.encoding import Count
from .collectives import Question
from .contracts import Cast, Contract

Hex = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class _Control(
    Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="kind", tag=str.lower
):
    pass


class Withdraw(_Control, frozen=True):
    pass


class Request(_Control, frozen=True):
    """Opens an operation, whose id is this post's."""

    question: Question
    deadline_at: Milliseconds


class Answer(_Control, frozen=True):
    operation: PostId
    decline: bool = False


class Commit(_Control, frozen=True):
    """A sealed answer."""

    operation: PostId
    hash: Hex


class Reveal(_Control, frozen=True):
    operation: PostId
    nonce: Hex


class Close(_Control, frozen=True):
    """Ends a phase. Any member may post it, and the others sign once their own clocks say it is due."""

    operation: PostId
    phase: Literal["answers", "reveals"]


class Propose(_Control, frozen=True):
    """Proposes a contract, whose id is this post's."""

    contract: Contract
    cast: Cast


class Decide(_Control, frozen=True):
    contract: PostId
    decision: Literal["accept", "reject", "end"]


class Timeout(_Control, frozen=True):
    """Like `Close`, for a contract's state, or for the notice on a motion to end the contract."""

    contract: PostId
    step: Count
    of: Literal["state", "notice"]


Control = Withdraw | Request | Answer | Commit | Reveal | Close | Propose | Decide | Timeout


def read_control(post: Post) -> Control | None:
    """Raises `msgspec.ValidationError`. Only what agents are shown may have content."""
    if post.control is None:
        return None
    control: Control = msgspec.convert(post.control, Control)
    if bool(post.content) != isinstance(control, Request | Answer | Reveal):
        raise msgspec.ValidationError("the content does not suit the control")
    return control


def names_schema_rules(post: Post) -> bool:
    """Whether the first release will refuse this post of ours, as a control that it does not know."""
    control = post.control or {}
    terms = control.get("question") or control.get("contract")
    return isinstance(terms, dict) and "schema_rules" in terms


def must_upgrade(names: list[str]) -> str:
    return f"agent:{', agent:'.join(names)} must upgrade sharness to judge this schema as it is written"
