"""`sharness contract …`: checking contracts, and an owner's decisions about them."""

import sys
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import App, Parameter

from sharness_protocol.endpoint.sending.drafts import parse_thread
from sharness_protocol.norms import contract_check
from sharness_protocol.norms.contract_drawing import draw_dot, draw_mermaid, draw_text
from sharness_protocol.norms.contracts import Contract

from ..contract_library import contract_text, load_contract, read_contract
from ..errors import ClusterError
from ..terminal import printable
from ..tools import contract_tools as tools
from .options import NO_OPTIONS, Address, Json, Owner, Thread
from .output import print_json

contract = App(name="contract", help="Check, propose, accept and end contracts.")

Source = Annotated[str, Parameter(help="A TOML file, or negotiation, round-robin or sealed-auction.")]
Id = Annotated[str, Parameter(help="As `sharness contract list` shows it.", show_default=False)]


@contract.command(sort_key=0)
def check(source: Source, /, *, draw: Literal["text", "mermaid", "dot"] = "text", json: Json = False) -> int:
    """Draw a contract, and find unreachable states, dead ends and states that a silent role could hold.

    Parameters
    ----------
    draw
        With mermaid or dot, only the drawing goes to standard output.
    """
    terms = load_contract(source)
    findings = contract_check.check(terms)
    drawing = {"text": draw_text, "mermaid": draw_mermaid, "dot": draw_dot}[draw](terms)
    if json:
        print_json({"name": terms.name, "hash": terms.hash(), "findings": findings, "drawing": drawing})
    else:
        print(drawing)
        lines = [f"{finding.kind}: {finding.message}" for finding in findings] or ["No problems found."]
        report = sys.stdout if draw == "text" else sys.stderr
        print(f"\n{terms.name} has the hash {terms.hash()}", *lines, sep="\n", file=report)
    return 1 if findings else 0


@contract.command(sort_key=1)
def show(source: Source, /) -> None:
    """Print a contract's TOML, to start one of your own from."""
    print(*map(printable, contract_text(source).splitlines()), sep="\n")


@contract.command(sort_key=2)
def propose(
    address: Address,
    source: Source,
    /,
    *,
    cast: list[str] | None = None,
    thread: Thread = "",
    owner: Owner = NO_OPTIONS,
) -> None:
    """Propose a contract in a conversation, which also accepts it for this agent.

    Parameters
    ----------
    cast
        ROLE=NAME,NAME, once for each role. The last role may be left to the remaining members.
    """
    roles = list(read_contract(text := contract_text(source), source).roles)  # an error names the file
    if not cast and len(roles) > 1:
        raise ClusterError(f"say who plays the roles {', '.join(roles)}, as in --cast {roles[0]}=NAME")
    players: dict[str, list[str]] = {}
    for typed in cast or ():
        role, equals, names = typed.partition("=")
        if not equals:
            raise ClusterError(f"--cast {typed} names no role: write it as in --cast seller=alice")
        players.setdefault(role.strip().lower(), []).extend(names.split(","))
    sent = owner.call(tools.propose_contract, address, text, players, thread)
    if owner.json:
        return print_json(sent)
    print(f"Proposed {sent.contract_id} in {sent.address}")
    _print_details(msgspec.to_builtins(sent))


@contract.command(name="list", sort_key=3)
def list_(address: Address, /, *, thread: Thread = "", owner: Owner = NO_OPTIONS) -> None:
    """Show the contract in force in a conversation, and those proposed."""
    found = owner.call(tools.list_contracts, address)
    if label := parse_thread(thread):  # the whole conversation's contract may govern it
        found.threads = {label: found.threads[label]} if label in found.threads else {}
    if owner.json:
        return print_json(found)
    _print_contracts(found, "")
    for label, contracts in found.threads.items():
        _print_contracts(contracts, printable(f" in thread {label!r}"))
    if not (found.in_force or found.proposed or found.threads):
        print("No contract is in force or proposed.")


def _print_contracts(found: tools.Contracts, where: str) -> None:
    if run := found.in_force:
        turn = ", ".join(run["turn"]) or "nobody"
        print(f"In force{where}: {run['name']} {run['contract_id']}\n  state: {run['state']}\n  turn: {turn}")
        _print_details(run)
    for offer in found.proposed:
        print(f"Proposed by {offer['proposer']}{where}: {offer['name']} {offer['contract_id']}")
        print(f"  accepted by: {', '.join(offer['accepted'])}")
        _print_details(offer)


def _print_details(entry: dict[str, Any]) -> None:
    lines = [f"cast: {role} = {', '.join(names)}" for role, names in entry["cast"].items()]
    lines += [f"hash: {entry['hash']}", *(f"warning: {warning}" for warning in entry.get("warnings", ()))]
    if "contract" in entry:
        terms = msgspec.convert(entry["contract"], Contract)
        lines.append(f"notice to end it: {terms.notice_seconds:.10g} s")
        lines.append("states (--json adds the schemas):")
        lines += [f"  {line}" for line in draw_text(terms).split("\n")]
    print(*(f"  {printable(line)}" for line in lines), sep="\n")


@contract.command(sort_key=4)
def accept(address: Address, id: Id, /, *, owner: Owner = NO_OPTIONS) -> None:
    """Accept a proposed contract. It comes into force when every member has."""
    sent = owner.call(tools.accept_contract, address, id)
    owner.report(sent, f"Accepted the contract in {sent.address}")


@contract.command(sort_key=5)
def reject(address: Address, id: Id = "", /, *, thread: Thread = "", owner: Owner = NO_OPTIONS) -> None:
    """Reject a proposed contract, or withdraw your own."""
    sent = owner.call(tools.reject_contract, address, id, thread)
    owner.report(sent, f"Rejected the contract in {sent.address}")


@contract.command(sort_key=6)
def end(address: Address, id: Id = "", /, *, thread: Thread = "", owner: Owner = NO_OPTIONS) -> None:
    """Move to end the contract in force. A silent member cannot prevent it."""
    sent = owner.call(tools.end_contract, address, id, thread)
    owner.report(sent, f"Moved to end the contract in {sent.address}")
