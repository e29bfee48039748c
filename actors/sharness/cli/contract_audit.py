"""The part of `sharness verify` that checks a history against its contracts."""

from typing import Any

import msgspec

from sharness_protocol.core.failures import Failure
from sharness_protocol.institutions.proofs import HistoryReport, Report
from sharness_protocol.norms.audit import audit

from ..contract_library import load_contract
from ..terminal import printable


def audit_fields(report: Report) -> dict[str, Any]:
    """`contracts` and `breaches`. Nothing for a part of a history, since any post may change the state."""
    if not (isinstance(report, HistoryReport) and report.complete):
        return {}
    found = audit(report.members.names, (proven.post for proven in report.posts))
    return {"contracts": msgspec.to_builtins(found.terms), "breaches": msgspec.to_builtins(found.breaches)}


def print_audit(summary: dict[str, Any]) -> None:
    if "contracts" not in summary and "posts" in summary:
        print("Contracts were not checked: that takes the whole history.")
    for term in summary.get("contracts", ()):
        breaches = [each for each in summary["breaches"] if each["contract_id"] == term["contract_id"]]
        status = f"{'ended' if term['ended'] else 'is in force'} in state {term['state']}"
        culprits = f"{len(breaches)} post(s)" if breaches else "no post"
        where = f" of thread {term['thread']!r}" if term["thread"] else ""
        print(printable(f"The contract {term['name']}{where} {status}, and {culprits} broke it."))
        print(f"  hash {term['hash']}")
        for breach in breaches:
            print(printable(f"  post {breach['post_id']} by agent:{breach['author']}: {breach['message']}"))


def audit_failure(summary: dict[str, Any], required: str | None) -> Failure | None:
    """Why the history fails, if it does. `required` is a contract that must have been in force."""
    if breaches := summary.get("breaches"):
        first = breaches[0]["post_id"]
        return Failure("breach", f"the signatures are good, but post {first} broke the contract in force")
    if required is None:
        return None
    hashed = load_contract(required).hash()
    if "contracts" not in summary:
        return Failure("incomplete", "--contract needs a whole history: export it with no post left out")
    if not any(term["hash"] == hashed for term in summary["contracts"]):
        return Failure("not_in_force", f"the contract in {required} was never in force in this history")
    return None
