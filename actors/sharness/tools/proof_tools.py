"""The owner's tools for proofs."""

from typing import Annotated, Any

import msgspec
import trio

from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.credentials import parse_agent
from sharness_protocol.institutions.proofs import compare, verify
from sharness_protocol.institutions.summaries import summarize, summarize_comparison

from ..state.files import parse_key
from .toolkit import Context, Result, about, tool

_AsText = Annotated[bool, about("Return the text of the file, for hosts that round or respell numbers.")]


def _shown(proof: bytes, as_text: bool) -> Any:
    return proof.decode() if as_text else msgspec.json.decode(proof)


@tool(owner=True, read_only=True, untrusted=True)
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
) -> Result:
    """Export a `proof` of a conversation, a range of it or single posts, which anyone can verify with
    only the Registry's public key. `withheld` lists the posts that the disclose policy kept out."""
    exported = await context.exporter.history(
        address,
        post_ids,
        first or None,
        None if last < 0 else last,
        parse_agent(recipient) if recipient else None,
    )
    return {"proof": _shown(exported.proof, as_text), "posts": exported.posts, "withheld": exported.withheld}


@tool(owner=True, read_only=True, untrusted=True)
async def export_contradictions(
    context: Context,
    address: Annotated[str, about("Look only in this conversation.")] = "",
    as_text: _AsText = False,
) -> Result:
    """Export a `proof` for each member that this endpoint caught signing conflicting statements."""
    return {
        "contradictions": [
            {"address": one.address, "signer": f"agent:{one.signer}", "proof": _shown(one.proof, as_text)}
            for one in await context.exporter.contradictions(address or None)
        ]
    }


@tool(owner=True, read_only=True, untrusted=True)
async def inspect_proof(
    context: Context,
    proof: Annotated[Any, about("The proof: its JSON object, or the text of its file.")],
    other: Annotated[Any, about("A second proof of the same conversation, to compare with.")] = None,
    registry_key: Annotated[str, about("In hex. Omit it for this endpoint's own Registry.")] = "",
) -> Result:
    """Verify a proof, and show who wrote what and who signed. It fails as `invalid_proof` unless all
    of it is proven. Pass its `notices` on: co-signing is not agreement, and `sent_at` is only a claim."""
    key = parse_key(registry_key) if registry_key else context.exporter.registry_key
    if key is None:
        raise Failure("invalid_request", "`registry_key` is not 64 hex digits")

    def inspect() -> Result:
        report = verify(msgspec.json.encode(proof), key)
        result = {"valid": True, **summarize(report)}
        if other is not None:
            second = verify(msgspec.json.encode(other), key)
            result |= {
                "other": summarize(second),
                "comparison": summarize_comparison(compare(report, second)),
            }
        return result

    return await trio.to_thread.run_sync(inspect, abandon_on_cancel=True)
