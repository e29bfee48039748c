"""Operations and contracts from the command line and the examples, on real processes."""

import asyncio
import json

import pytest

import sharness
from real import ROOT, Background, ok, refusal, run, until, up
from sharness.contract_library import load_contract


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Not the shared cluster, where a contract left in force would block other tests."""
    with up(tmp_path_factory.mktemp("norms"), "alice", "bob", "carol") as running:
        yield running


def pending(cluster, name, **fields):
    def find():
        deliveries = cluster.tool(name, "read_inbox", limit=500)["deliveries"]
        return next((found for found in deliveries if fields.items() <= found.items()), None)

    return until(find, f"{fields} at {name}")


def test_ask_answer_and_decline_across_a_kill(three):
    schema = '{"enum": ["Tue", 7]}'
    question = "ask", "--as", "alice", "group:bob,carol", "When?", "--schema", schema, "--dir", three.dir
    with Background(*question) as asking:
        id = pending(three, "bob", kind="request")["operation_id"]
        assert f"sharness answer {id} VALUE" in ok(three.run("inbox", "--as", "bob"))
        assert "is not one of" in refusal(three.run("answer", "--as", "bob", id, "8"))
        ok(three.run("answer", "--as", "bob", id, "Tue"))
        three.restart("alice")
        ok(three.run("decline", "--as", "carol", id, "away\x1b[2J"))
        assert asking.process.wait(60) == 0, asking.output
        rows = [line.split() for line in asking.output.splitlines()[1:]]
    assert rows == [["agent:bob", "answered", '"Tue"'], ["agent:carol", "declined", r"away\x1b[2J"]]


def test_ask_inside_a_handler_under_asyncio(three):
    async def main():
        async with three.connect("bob") as bob, three.connect("carol") as carol:
            results = asyncio.Queue()

            async def bobs(delivery):
                if delivery.text == "Ask me.":
                    results.put_nowait(await sharness.ask(bob, delivery.address, "Well?"))

            async def carols(delivery):
                if delivery.kind == "request":
                    await sharness.answer(carol, delivery, "yes")

            serving = asyncio.gather(sharness.serve(bob, bobs), sharness.serve(carol, carols))
            await carol.send("agent:bob", "Ask me.")
            result = await asyncio.wait_for(results.get(), 60)
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)
            return result.answers

    assert asyncio.run(main()) == {"agent:carol": "yes"}


def test_a_negotiation_from_proposal_to_verified_history(three, tmp_path):
    def contract(name, *arguments):
        return three.run("contract", *arguments, "--as", name)

    def propose():
        made = contract(
            "alice", "propose", "agent:bob", "negotiation", "--cast", "Proposer=agent:Alice", "--json"
        )
        id = json.loads(ok(made))["contract_id"]
        pending(three, "bob", event="proposed", contract_id=id)
        return id

    first = propose()
    ok(contract("bob", "reject", "agent:alice"))
    id = propose()
    assert id in ok(contract("bob", "list", "agent:alice"))
    assert "no such contract" in refusal(contract("bob", "accept", "agent:alice", first))
    ok(contract("bob", "accept", "agent:alice", id))
    pending(three, "alice", event="in_force")
    assert "allowed now: offer by agent:alice" in refusal(
        three.run("send", "--as", "bob", "agent:alice", "hi")
    )
    for name, other, data in ("alice", "bob", {"offer": 5}), ("bob", "alice", {"offer": 7}):
        sent = three.tool(name, "send_message", to=f"agent:{other}", text="Well?", data=data)
        pending(three, other, post_id=sent["post_id"])
    assert "state: countered" in ok(contract("alice", "list", "agent:bob"))
    assert "not JSON" in refusal(three.run("send", "--as", "alice", "agent:bob", "Deal.", "--data", "{a}"))
    ok(three.run("send", "--as", "alice", "agent:bob", "Deal.", "--data", '{"accept": true}'))
    ok(three.run("proof", "--as", "alice", "agent:bob", "-o", proof := tmp_path / "proof.json"))
    verified = three.json("verify", proof, "--contract", "negotiation")
    assert ([term["state"] for term in verified["contracts"]], verified["breaches"]) == (["agreed"], [])


def test_standing_policies_accept_by_hash_or_by_proposer(three):
    rules = {"bob": f'accept = ["{load_contract("round-robin").hash()}"]', "carol": 'accept_from = ["alice"]'}
    for name, rule in rules.items():
        (three.dir / "agents" / name / "policy.toml").write_text(f"[contracts]\n{rule}\n")
    ok(three.run("contract", "propose", "--as", "alice", "group:bob,carol", "round-robin"))
    for name in rules:
        pending(three, name, event="in_force", address="group:alice,bob,carol")
        ok(three.run("contract", "end", "--as", name, "group:alice,bob,carol"))
    pending(three, "alice", event="ended", address="group:alice,bob,carol")


def test_check(tmp_path):
    (file := tmp_path / "mine.toml").write_text(text := ok(run("contract", "show", "negotiation")))
    assert ok(run("contract", "check", file, "--draw", "dot")).startswith("digraph")
    file.write_text(text.replace('timeout_seconds = 3600\non_timeout = "lapsed"', "", 1))
    checked = run("contract", "check", file)
    assert checked.returncode == 1 and "if proposer stays silent, opening is held" in checked.stdout
    assert "round-robin" in refusal(run("contract", "check", tmp_path / "absent.toml"))


def test_the_office_hours_example():
    lines = ok(run(ROOT / "examples/office_hours.py", program="python")).splitlines()
    assert lines[-2:] == ["agent:eli no_answer", "Office hours are at Tue 14:00, which suits 4 of 5."]


def test_the_auction_example():
    _, blocked, bids, end = ok(run(ROOT / "examples/auction.py", program="python")).splitlines()
    assert blocked.startswith("blocked") and blocked.endswith("allowed now: call by agent:alice")
    assert bids.endswith("Sold to agent:carol for 175.") and end.endswith("it reached sold.")


def test_history_shows_the_steps_of_contracts_and_operations(three):
    ok(three.run("contract", "propose", "--as", "carol", "agent:alice", "round-robin"))
    ok(three.run("contract", "reject", "--as", "carol", "agent:alice"))
    three.tool("carol", "ask_group", to="agent:alice", text="Tea?", kind="all_gather", sealed=True)
    shown = ok(three.run("history", "--as", "carol", "agent:alice"))
    for step in "proposes the contract round-robin", "rejects the contract", "asks (all_gather, sealed)":
        assert f"agent:carol  {step}  post " in shown
    whole = three.json("history", "--as", "carol", "agent:alice")
    assert [each["event"]["kind"] for each in whole["events"]][-2:] == ["propose", "reject"]
    assert all(post["content"] for post in whole["posts"]) and whole["unsent"] == []
