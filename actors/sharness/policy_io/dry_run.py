"""Trying a policy file on a sample post, with no endpoint. The owner's check really runs."""

from pathlib import Path

import trio
from msgspec import Struct

from sharness_protocol.communication.content import parse_content
from sharness_protocol.endpoint.gatekeeper import ASKS
from sharness_protocol.firewall.credentials import parse_claim
from sharness_protocol.firewall.policy import Check, Gate, Subject, parse_policy
from sharness_protocol.identity.addresses import parse_address

from .check import OwnerCheck, read_program, rule_of
from .owner_files import own_secrets, read_policy, with_own_secrets

_ACTIONS = {"sign": "refused", "process": "held", "rely": "held", "disclose": "blocked"}


class Sample(Struct, frozen=True):
    """A post that `peer` sends to `me`, and that `me` sends in turn. Names are bare."""

    me: str
    peer: str
    principal: str
    address: str | None
    text: str
    claims: list[str]


def try_policy(path: Path, sample: Sample, draft: str | None = None) -> dict[str, dict[str, str | None]]:
    """Each gate's `action`, and the `rule` that fired. Raises `ClusterError` or `Failure`.

    A `draft` stands in for the file's text, and can raise `PolicyError`.
    """
    policy = read_policy(path)[0] if draft is None else parse_policy(draft)
    policy = with_own_secrets(policy, own_secrets(path.parent))
    content, claims = parse_content(sample.text), set(map(parse_claim, sample.claims))
    members = parse_address(sample.address or f"agent:{sample.peer}", sample.me)
    inbound = Subject(sample.peer, sample.principal, tuple(sorted({*members, sample.peer})), content)
    outbound = Subject(sample.me, "", members, content)
    rules = {
        "sign": policy.sign.refusal(inbound),
        "process": policy.process.refusal(inbound),
        "rely": policy.rely.refusal(sample.peer, lambda issuer, claim, holder: claim in claims),
        "disclose": policy.disclose.refusal(outbound),
    }
    if policy.check:
        due = [gate for gate in sorted(policy.check.gates) if rules[gate] is None]
        subjects = {gate: outbound if gate == "disclose" else inbound for gate in due}
        rules |= trio.run(_screen, path, policy.check, subjects)
    actions = {gate: "allowed" if rule is None else _ACTIONS[gate] for gate, rule in rules.items()}
    rule = rules["disclose"]
    if (rule is None or rule.startswith(ASKS)) and (question := policy.disclose.question(outbound) or rule):
        actions["disclose"], rules["disclose"] = "asked", question
    return {gate: {"action": actions[gate], "rule": rule} for gate, rule in rules.items()}


async def _screen(path: Path, check: Check, subjects: dict[Gate, Subject]) -> dict[str, str | None]:
    running = OwnerCheck(read_program(path, check))
    rules: dict[str, str | None] = {}
    async with trio.open_nursery() as nursery:
        await nursery.start(running.run)
        for gate, subject in subjects.items():
            rules[gate] = rule_of(check, await running.ask(gate, subject, check.deadline_seconds))
        running.lifetime.cancel()
    return rules
