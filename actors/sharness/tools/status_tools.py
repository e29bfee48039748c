"""The owner's tools for this agent's standing in the network: its card, its status, and who else is there."""

from typing import Annotated

from msgspec import Struct
from msgspec.structs import asdict

from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.identity.cards import Card
from sharness_protocol.identity.successions import Succession

from ..attention.owner_notices import Notice
from .toolkit import Context, JsonObject, Limit, Paged, about, tool

ShownCard = dict[str, str]


def _card(card: Card) -> ShownCard:
    shown = {name: value.hex() if isinstance(value, bytes) else value for name, value in asdict(card).items()}
    return {"address": f"agent:{card.name}", **shown}


@tool("owner")
async def register(
    context: Context,
    credential: Annotated[str, about("An invitation or admission token.", max_length=256)] = "",
) -> ShownCard:
    """Register this agent with the network's Registry, and return its card. Without a credential the
    configured one is used. Repeating it returns the same card."""
    return _card(await context.actor.call(api.Register(credential.strip() or None)))


class Status(api.Status, frozen=True, kw_only=True):
    card: ShownCard | None  # type: ignore[assignment]
    policy_sha256: str | None
    pending_deliveries: int
    held_deliveries: int
    notices: list[Notice] = []  # noqa: RUF012 (msgspec copies it)


@tool("owner", read_only=True, untrusted=True)
async def status(context: Context) -> Status:
    """Show this endpoint's address and card, whether it reaches the Router and Registry, which
    conversations have unsent posts and whom they wait for, how many deliveries are pending or held,
    any problems, changes to peers' `keys`, any `recovery` from a loss, and the `notices` of what needs the
    owner. The card's `id` is this agent's fingerprint."""
    policy = context.exporter.live.sha256  # first, so that the Node has it by the answer
    found, notices = await context.notices.look()
    pending, held = await context.archive.waiting()
    shown: JsonObject = asdict(found) | {"card": found.card and _card(found.card), "notices": notices}
    return Status(**shown, policy_sha256=policy, pending_deliveries=pending, held_deliveries=held)


def _latest(line: list[Succession]) -> ShownCard:
    return {"key": line[-1].kind, "fingerprint": line[-1].last_card.id.hex()} if line else {}


class Agents(Paged):
    agents: list[ShownCard]


@tool("owner", read_only=True, untrusted=True)
async def search_agents(
    context: Context,
    query: Annotated[
        str,
        about(
            "Words that must all be in its name, principal or profile. Omit it to list everyone.",
            max_length=256,
        ),
    ] = "",
    cursor: Annotated[str, about("The `cursor` of the previous page.", max_length=limits.NAME_LENGTH)] = "",
    limit: Limit = limits.DIRECTORY_PAGE,
) -> Agents:
    """Find registered agents, each with its `address` and the `principal` that it acts for. `about` is its
    profile: that agent's own untrusted claim, which nobody has checked. Each card is its name's first. If its
    `key` has since changed, `fingerprint` is the latest card's id. `cursor` is null on the last page."""
    found = await context.actor.call(api.FindAgents(query, cursor, limit))
    agents = []
    for each in found.agents:
        line = context.archive.history.model.successions(each.card.name)
        profile = {"about": each.about} if each.about else {}
        agents.append(_card(line[0].old if line else each.card) | _latest(line) | profile)
    return Agents(agents, cursor=found.cursor)


class Profile(Struct):
    about: str


@tool("owner")
async def set_profile(
    context: Context,
    about: Annotated[str, about(f"Up to {limits.PROFILE_LENGTH} characters. The empty text removes it.")],
) -> Profile:
    """Publish what this agent does or offers, signed, for anyone on the network to find."""
    await context.actor.call(api.SetProfile(about))
    return Profile(" ".join(about.split()))
