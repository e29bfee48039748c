"""Threads and profiles from the command line, and the example in which agents claim tasks."""

import json
from subprocess import PIPE, Popen

import pytest

from real import BIN, ROOT, ok, refusal, run, until
from sharness_protocol.institutions.proofs import ProofError, verify


def test_a_deal_in_a_thread_by_commands(cluster, tmp_path):
    def alice(*arguments):
        return ok(cluster.run(*arguments, "--as", "alice"))

    def tool(name, tool, **arguments):
        return cluster.tool(name, tool, **arguments)

    room = "group:alice,carol,dave"
    first = json.loads(alice("send", room, "beams?", "--thread", "steel", "--json"))["post_id"]
    proposed = alice("contract", "propose", room, "round-robin", "--thread", "steel", "--json")
    id = json.loads(proposed)["contract_id"]
    until(lambda: tool("dave", "list_contracts", address=room).get("threads"), "the proposal")
    assert any(id in each["ids"] for each in tool("dave", "status")["notices"])
    until(lambda: tool("carol", "list_contracts", address=room).get("threads"), "the proposal")
    for name in "carol", "dave":
        tool(name, "accept_contract", address=room, contract_id=id)
    until(lambda: tool("alice", "list_contracts", address=room)["threads"]["steel"]["in_force"], "acceptance")
    assert "In force in thread 'steel': round-robin" in alice("contract", "list", room)
    assert "turn" in refusal(cluster.run("send", "--as", "dave", room, "me", "--reply-to", first))
    tool("dave", "send_message", to=room, text="invoice 17 is overdue")
    alice("send", room, "forty", "--reply-to", first, "--if-last", first)
    history = alice("history", room, "--thread", "Steel")
    assert history.count("accepts the contract") == 2 and "invoice" not in history
    assert f"thread 'steel'  reply to {first}  if last {first}" in history

    path = tmp_path / "steel.json"
    alice("proof", room, "--thread", "steel", "-o", path)
    proof = path.read_text()
    assert json.loads(proof)["version"] == 2 and "invoice" not in proof
    assert f"thread 'steel'  reply to {first}" in ok(cluster.run("verify", path))
    for old, new in (
        ('"thread": "steel"', '"thread": "brass"'),
        (f'"reply_to": "{first}",', ""),
        ('"version": 2', '"version": 1'),
    ):
        with pytest.raises(ProofError):
            verify(proof.replace(old, new), bytes.fromhex(json.loads(proof)["registry_key"]))
    alice("proof", room, "-o", tmp_path / "all.json")
    verified = ok(cluster.run("verify", tmp_path / "all.json"))
    assert "round-robin of thread 'steel' is in force" in verified and "no post broke it" in verified


def test_finding_an_agent_by_its_profile(cluster):
    ok(cluster.run("profile", "--as", "dave", "--about", "Stål beams,\n[red]cheap[/red]"))
    found = ok(cluster.run("agents", "--as", "alice", "BEAM", "stal")).splitlines()
    assert len(found) == 2 and "unchecked" in found[0]
    assert found[1].startswith("agent:dave") and found[1].endswith("Stål beams, [red]cheap[/red]")
    assert ok(cluster.run("profile", "--as", "dave")) == "Stål beams, [red]cheap[/red]\n"
    cluster.tool("dave", "set_profile", about="")
    assert cluster.tool("alice", "search_agents", query="beams")["agents"] == []


def test_five_agents_claim_each_task_once():
    lines = ok(run(ROOT / "examples/claiming/claims.py", program="python")).splitlines()
    assert len({line.partition(":")[0] for line in lines}) == len(lines) == 8


def test_without_if_last_tasks_are_taken_twice():
    rows = ok(run(ROOT / "examples/claiming/claims_sim.py", "1", program="python")).splitlines()[1:]
    assert [float(row.split()[-1]) > 0 for row in rows] == [True, True, False, False]


def test_the_bridge_lists_what_the_policy_lends(tmp_path):
    (home := tmp_path / "agents/alice").mkdir(parents=True)
    (home / "policy.toml").write_text('[runtime]\nallow = ["read_history"]')
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    with Popen(
        [BIN / "sharness", "mcp-stdio", "alice", "--dir", tmp_path], stdin=PIPE, stdout=PIPE
    ) as bridge:
        for method, params in ("initialize", hello), ("tools/list", {}):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            bridge.stdin.write(json.dumps(request).encode() + b"\n")
            bridge.stdin.flush()
            answer = json.loads(bridge.stdout.readline())
    names = {tool["name"] for tool in answer["result"]["tools"]}
    assert "read_history" in names and "search_history" not in names
