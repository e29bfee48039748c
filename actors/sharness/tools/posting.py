"""What every tool that sends a post has in common."""

import os
from typing import Annotated, Any

import msgspec
import trio

from sharness_protocol.communication.content import Part
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api

from .toolkit import Context, Result, about

Address = Annotated[str, about("agent:NAME for one agent, or group:NAME,NAME for two or more others.")]
Key = Annotated[
    str, about("Omit it, unless an error gave you a `key` to call again with. Keys last for good.")
]


async def post(context: Context, to: str, content: list[Part], key: str, **params: Any) -> Result:
    key = key or os.urandom(16).hex()
    try:
        with trio.move_on_after(limits.TOOL_DEADLINE - 1):
            sent = await context.actor.call(api.SendPost(to, content, key, limits.TOOL_WAIT, **params))
            return dict(msgspec.to_builtins(sent))
    except Failure as failure:
        if failure.reason != "interrupted":
            raise
    raise Failure("interrupted", "the endpoint did not answer, and may have taken the message", key=key)
