"""The owner's tools for proofs."""

from typing import Annotated, Any

import anyio.to_thread
import msgspec

from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.credentials import parse_agent
from sharness_protocol.institutions.proofs import compare, verify
from sharness_protocol.institutions.summaries import summarize, summarize_comparison

from ..state.files import parse_key
from .toolkit import Context, JsonObject, about, tool

_AsText = Annotated[bool, about("Return the text of the file, for hosts that round or respell numbers.")]


class Exported(msgspec.Struct):
    proof: str | JsonObject
    posts: int
    withheld: dict[str, str]
    forgotten: int = 0


class Contradiction(msgspec.Struct):
    address: str
    signer: str
    proof: str | JsonObject


class Contradictions(msgspec.Struct):
    contradictions: list[Contradiction]


def _shown(proof: bytes, as_text: bool) -> str | JsonObject:
    return proof.decode() if as_text else msgspec.json.decode(proof, type=JsonObject)


@tool("owner", read_only=True, untrusted=True)
async def export_proof(
    context: Context,
    address: Annotated[str, about("The conversation: agent:NAME or group:NAME,NAME.")],
    post_ids: Annotated[list[str], about("Show only these posts.")] = [],  # noqa: B006 (msgspec copies it)
    first: Annotated[int, about("The first height to show.", ge=0)] = 0,
    last: Annotated[int, about("The last height to show, or -1 for the latest.", ge=-1)] = -1,
    recipient: Annotated[
        str, about("The agent it is meant for. Without one, every disclose rule applies.")
    ] = "",
    as_text: _AsText = False,
    thread: Annotated[str, about("Show only the posts of this thread.", max_length=256)] = "",
) -> Exported:
    """Export a `proof` of a conversation, a range of it or single posts, which anyone can verify with
    only the Registry's public key. `withheld` lists the posts that the disclose policy kept out,
    and `forgotten` counts those that this endpoint no longer has."""
    exported = await context.exporter.history(
        address,
        post_ids,
        first or None,
        None if last < 0 else last,
        parse_agent(recipient) if recipient else None,
        thread,
    )
    return Exported(_shown(exported.proof, as_text), exported.posts, exported.withheld, exported.forgotten)


@tool("owner", read_only=True, untrusted=True)
async def export_contradictions(
    context: Context,
    address: Annotated[str, about("Look only in this conversation.")] = "",
    as_text: _AsText = False,
) -> Contradictions:
    """Export a `proof` for each member that this endpoint caught signing conflicting statements."""
    found = await context.exporter.contradictions(address or None)
    shown = [Contradiction(one.address, f"agent:{one.signer}", _shown(one.proof, as_text)) for one in found]
    return Contradictions(shown)


@tool("owner", read_only=True, untrusted=True)
async def inspect_proof(
    context: Context,
    proof: Annotated[Any, about("The proof: its JSON object, or the text of its file.")],
    other: Annotated[Any, about("A second proof of the same conversation, to compare with.")] = None,
    registry_key: Annotated[str, about("In hex. Omit it for this endpoint's own Registry.")] = "",
) -> JsonObject:
    """Verify a proof, and show who wrote what and who signed. It fails as `invalid_proof` unless all
    of it is proven. Pass its `notices` on: co-signing is not agreement, and `sent_at` is only a claim."""
    key = parse_key(registry_key) if registry_key else context.exporter.registry_key
    if key is None:
        raise Failure("invalid_request", "`registry_key` is not 64 hex digits")

    def inspect() -> JsonObject:
        report = verify(msgspec.json.encode(proof), key)
        result = {"valid": True, **summarize(report)}
        if other is not None:
            second = verify(msgspec.json.encode(other), key)
            result["other"] = summarize(second)
            result["comparison"] = summarize_comparison(compare(report, second))
        return result

    return await anyio.to_thread.run_sync(inspect, abandon_on_cancel=True)
