"""Mistakes that mypy must catch between a command and a tool's logic. `make lint` checks this file.

Strict mypy reports a `type: ignore` that hides nothing, so each line fails if its mistake goes unseen.
"""

from typing import assert_type

from sharness.cli.options import Owner
from sharness.tools.firewall_tools import Released, list_held, release_held
from sharness.tools.toolkit import Context, tool
from sharness_protocol.endpoint import api


def command(owner: Owner) -> None:
    assert_type(owner.call(release_held, all=True), Released)
    assert_type(next(owner.pages(list_held)).held, list[api.Held])
    owner.call(release_held, everything=True)  # type: ignore[call-arg]
    owner.call(release_held, held_ids="one")  # type: ignore[arg-type]
    print(owner.call(release_held).dropped)  # type: ignore[attr-defined]
    owner.pages(release_held)  # type: ignore[type-var]


@tool("owner")
async def logic(context: Context) -> Released:
    return Released(await context.actor.call(api.ReadHeld()))  # type: ignore[arg-type]


def in_the_node(caller: api.Caller[int]) -> None:
    caller.reply("three")  # type: ignore[arg-type]
