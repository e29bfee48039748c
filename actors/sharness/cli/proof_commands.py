"""`sharness proof` and `sharness verify`."""

import hashlib
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from sharness_protocol.communication.content import files_in
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.credentials import parse_agent
from sharness_protocol.institutions import proofs
from sharness_protocol.institutions.summaries import summarize, summarize_comparison

from ..errors import ClusterError
from ..state import files
from ..state.folders import StateFolder
from ..terminal import printable
from ..tools.proof_tools import Exported, export_contradictions, export_proof
from .contract_audit import audit_failure, audit_fields, print_audit
from .options import NO_OPTIONS, Dir, Json, Owner
from .output import place_of, print_json, print_post, print_table

Height = Annotated[int | None, Parameter(validator=validators.Number(gte=0))]


def proof(
    address: str,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o", allow_leading_hyphen=True)] = None,
    post: list[str] | None = None,
    first: Height = None,
    last: Height = None,
    thread: str = "",
    for_: Annotated[str | None, Parameter(name="--for")] = None,
    contradiction: str | None = None,
    owner: Owner = NO_OPTIONS,
) -> None:
    """Export evidence of a conversation, as JSON that anyone can read and verify.

    Parameters
    ----------
    address
        The conversation: agent:bob, or group:bob,carol
    output
        The file to write. Default: standard output.
    post
        Show only the post with this id. Repeatable.
    first
        The first height to show.
    last
        The last height to show.
    thread
        Show only the posts of this thread.
    for_
        The agent that the proof is meant for. Without one, every disclose rule applies.
    contradiction
        Export, in place of posts, the evidence that this member contradicted itself.
    """
    if contradiction is None:
        heights = first or 0, -1 if last is None else last
        exported = owner.call(
            export_proof, address, post or [], *heights, recipient=for_ or "", as_text=True, thread=thread
        )
    elif post or thread or first is not None or last is not None:
        raise ClusterError("a contradiction shows no posts: leave out --post, --thread, --first and --last")
    else:
        exported = Exported(_contradiction(owner, address, contradiction), 0, {})
    # JSON leaves some control codes unescaped, and a proof is made to be opened in a terminal.
    text = "\n".join(map(_escaped, str(exported.proof).split("\n")))
    for post_id, rule in exported.withheld.items():
        print(printable(f"Your policy left out post {post_id} ({rule})."), file=sys.stderr)
    if exported.forgotten:
        print(f"{exported.forgotten} post(s) are left out because they are forgotten.", file=sys.stderr)
    if output is None or str(output) == "-":
        sys.stdout.buffer.write(text.encode())
        return
    try:
        output.expanduser().write_bytes(text.encode())
    except OSError as error:
        raise ClusterError(f"cannot write {output} ({error.strerror}): check the path") from None
    what = "a contradiction" if contradiction else f"{exported.posts} post(s)"
    written = {"file": str(output), "posts": exported.posts, "withheld": exported.withheld}
    owner.report(written, printable(f"Wrote the proof of {what} to {output}"))


def _escaped(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in line)


def _contradiction(owner: Owner, address: str, member: str) -> str:
    found = owner.call(export_contradictions, address, as_text=True).contradictions
    against = {one.signer: str(one.proof) for one in found}
    if (signer := f"agent:{parse_agent(member)}") not in against:
        others = f", only against {', '.join(against)}" if against else ""
        raise ClusterError(f"the endpoint holds no evidence against {signer} in {address}{others}")
    return against[signer]


def verify(
    file: Annotated[Path, Parameter(name="PROOF")],
    other: Path | None = None,
    /,
    *,
    registry_key: str | None = None,
    contract: str | None = None,
    attached: Annotated[list[Path] | None, Parameter(name="--file")] = None,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Check a proof offline, or compare two. Exit status 0 only if everything shown is proven.

    Parameters
    ----------
    file
        The proof.
    other
        Another member's proof of the same conversation. Exit status 1 if the two conflict.
    registry_key
        The Registry's public key, in hex. Default: the one that the agents in the state folder trust.
    contract
        A contract, by file or name, that must have been in force. A whole history is always checked
        against the contracts that it holds.
    attached
        A file that one of the first proof's posts must have carried, byte for byte. Repeatable.
    """
    key = _registry_key(registry_key, dir)
    report = _verified(file, key)
    result: dict[str, Any] = {
        "valid": True,
        "registry_key": key.hex(),
        **summarize(report),
        **audit_fields(report),
    }
    if other is not None:
        second = _verified(other, key)
        result["other"] = summarize(second) | audit_fields(second)
        result["comparison"] = summarize_comparison(proofs.compare(report, second))
    failure = audit_failure(result, contract) or audit_failure(result.get("other", {}), None)
    if attached:
        result["files"] = [_carriers(path, result.get("posts", ())) for path in attached]
        for strange in (each["file"] for each in result["files"] if not each["posts"]):
            failure = failure or Failure("unknown_file", f"no post that {file} shows carried {strange}")
    if failure:
        result |= {"valid": False, "reason": failure.reason}
    if json:
        print_json(result)
    else:
        _print_summary(file, key, result)
        for each in result.get("files", ()):
            for post in each["posts"]:
                print(printable(f"{each['file']} is what {post['sender']} sent in post {post['post_id']}"))
        if other is not None:
            print()
            _print_summary(other, key, result["other"])
            print(f"\n{result['comparison']['summary']}")
    if other is not None and result["comparison"]["relation"] == "conflict":
        raise Failure("conflict", "both proofs verify, and they conflict")
    if failure:
        raise failure


def _carriers(path: Path, posts: list[dict[str, Any]]) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as opened:
            sha256 = hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError as error:
        raise ClusterError(f"cannot read {path} ({error.strerror}): check the path") from None
    carriers = [
        {"post_id": post["post_id"], "sender": post["sender"]}
        for post in posts
        if any(part["sha256"] == sha256 for part in files_in(post["content"]))
    ]
    return {"file": str(path), "sha256": sha256, "posts": carriers}


def _registry_key(typed: str | None, dir: Path | None) -> bytes:
    """Never the key in the proof: whoever forged one would have put their own there."""
    if typed is None:
        trusted = {settings.registry_key for settings in StateFolder.find(dir).agents().values()}
        if len(trusted) != 1:
            raise ClusterError("add --registry-key with the Registry's public key, from a source you trust")
        typed = trusted.pop()
    if (key := files.parse_key(typed.strip().lower().removeprefix("0x"))) is None:
        raise ClusterError(
            '--registry-key is not 64 hex digits: `sharness registry` prints it, and it is "key" under '
            '"registry" in an agent\'s cluster.json'
        )
    return key


def _verified(file: Path, key: bytes) -> proofs.Report:
    try:
        with file.expanduser().open("rb") as opened:
            return proofs.verify(opened.read(limits.PROOF_BYTES + 1), key)
    except OSError as error:
        raise ClusterError(f"cannot read {file} ({error.strerror}): check the path") from None
    except proofs.ProofError as error:
        raise proofs.ProofError(f"{file} does not verify: {error.message}") from None


def _print_summary(file: Path, key: bytes, summary: dict[str, Any]) -> None:
    print(printable(f"{file} verifies against the Registry key {key.hex()}"), end="\n\n")
    print_table(("Member", "Acts for"), ((one["address"], one["principal"]) for one in summary["members"]))
    print()
    if changes := summary.get("key_changes"):
        rows = ((one["address"], one["change"], one["earlier_card"], one["card"] or "") for one in changes)
        print_table(("Member", "Key", "From the card", "To the card"), rows)
        print()
    for card in summary.get("cards", ()):
        print(f"Signed with the card {card}")
    for post in summary.get("posts", ()):
        control = [{"type": "data", "value": {"control": post["control"]}}] if "control" in post else []
        heading = post["sent_at"], post["sender"], f"height {post['height']}", *place_of(post)
        print_post(heading, post["content"] + control)
        if changes:
            print(f"  written with the card {post['sender_card']}")
        signers = [f"{who} (card {card[:16]})" for who, card in post.get("signed_with", {}).items()]
        print(f"  signed by {', '.join(signers or post['signed_by'])}", end="\n\n")
    print("\n".join(summary["notices"]))
    print_audit(summary)
