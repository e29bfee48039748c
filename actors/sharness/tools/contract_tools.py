"""The owner's tools for contracts."""

from typing import Annotated, Any

import msgspec

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.credentials import fold, parse_agent
from sharness_protocol.identity.addresses import parse_address
from sharness_protocol.norms.contract_check import check
from sharness_protocol.norms.contracts import Cast, Contract

from ..contract_library import SHIPPED, read_contract, shipped_text
from .toolkit import ABSENT, Address, Context, JsonObject, Thread, about, tool

ContractId = Annotated[str, about("The `contract_id`, from list_contracts.", max_length=256)]


class Proposed(msgspec.Struct):
    contract_id: str
    address: str
    cast: Cast
    hash: str
    warnings: list[str]


@tool("owner")
async def propose_contract(
    context: Context,
    address: Address,
    contract: Annotated[str, about(f"One of {', '.join(SHIPPED)}, or the whole text of a contract's TOML.")],
    cast: Annotated[
        dict[str, Any],
        about(
            'Who plays each role, as {"seller": ["agent:NAME"]}. One role for many may be left to the rest.'
        ),
    ] = ABSENT,
    thread: Annotated[str, about("Govern only the thread with this label.", max_length=256)] = "",
) -> Proposed:
    """Propose rules for who may post what in a conversation, and accept them for this agent. They come
    into force when every other member's owner has accepted. `warnings` are flaws found in the rules."""
    text = shipped_text(contract) or contract
    if "=" not in text:
        raise Failure("invalid_contract", f"give the text of a contract, or one of {', '.join(SHIPPED)}")
    terms = read_contract(text, "the contract")
    players = _cast(terms, cast or {}, parse_address(address, context.name))
    sent = await context.actor.call(
        api.ProposeContract(address, terms, players, limits.TOOL_WAIT, thread or None)
    )
    return Proposed(sent.post_id, sent.address, players, terms.hash(), _warnings(terms))


def _cast(contract: Contract, given: dict[str, Any], members: tuple[str, ...]) -> Cast:
    cast: Cast = {}
    for role, agents in given.items():
        agents = agents.split(",") if isinstance(agents, str) else agents
        if not (isinstance(agents, list) and all(isinstance(agent, str) for agent in agents)):
            raise Failure("invalid_request", f"the role {role[:60]!a} takes a list of agents")
        cast[fold(role)] = names = [parse_agent(agent) for agent in agents]
        if strangers := [name for name in names if name not in members]:
            why = f"{strangers[0]} is not in this conversation: cast only {', '.join(members)}"
            raise Failure("invalid_content", why)
    left = [role for role in contract.roles if role not in cast]
    rest = [name for name in members if not any(name in names for names in cast.values())]
    if len(left) == 1 and (contract.roles[left[0]] == "many" or len(rest) == 1):
        cast[left[0]] = rest
    return cast


def _warnings(contract: Contract) -> list[str]:
    return [finding.message for finding in check(contract)]


class Contracts(msgspec.Struct, omit_defaults=True):
    in_force: JsonObject | None
    proposed: list[JsonObject]
    threads: dict[str, "Contracts"] = {}


@tool("owner", read_only=True, untrusted=True)
async def list_contracts(context: Context, address: Address) -> Contracts:
    """Show the contract `in_force` in a conversation, with its state and whose turn it is, and those
    `proposed`, with who has accepted and `warnings` of flaws. `threads` has the same for each thread
    that has contracts of its own. Another agent's owner may have written them."""
    found = msgspec.convert(await context.actor.call(api.ReadContracts(address)), Contracts)
    for offer in (offer for each in (found, *found.threads.values()) for offer in each.proposed):
        offer["warnings"] = _warnings(msgspec.convert(offer["contract"], Contract))
    return found


@tool("owner")
async def accept_contract(context: Context, address: Address, contract_id: ContractId) -> api.Sent:
    """Accept a proposed contract, after reading it in list_contracts. Once every member has, it limits
    what this agent may post in that conversation."""
    return await context.actor.call(api.DecideContract(address, "accept", contract_id, limits.TOOL_WAIT))


@tool("owner")
async def reject_contract(
    context: Context, address: Address, contract_id: ContractId = "", thread: Thread = ""
) -> api.Sent:
    """Reject a proposed contract, or withdraw this agent's own. The id is needed if there are several."""
    return await context.actor.call(
        api.DecideContract(address, "reject", contract_id, limits.TOOL_WAIT, thread or None)
    )


@tool("owner")
async def end_contract(
    context: Context, address: Address, contract_id: ContractId = "", thread: Thread = ""
) -> api.Sent:
    """Move to end the contract in force. It ends when all members but one, and at least two, have so
    moved, or when nobody then makes a move during its notice period."""
    return await context.actor.call(
        api.DecideContract(address, "end", contract_id, limits.TOOL_WAIT, thread or None)
    )
