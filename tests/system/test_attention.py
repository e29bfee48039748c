"""Approvals, notices, the log and blocking, on real processes."""

import hashlib
import json

import pytest

from real import Background, ok, refusal, texts, until, up
from sharness.client.tool_calls import ToolError, call_tool

POLICY = """\
# Mine.
[process]
deny_text = ["bad"]  # rude
[disclose]
ask_text = ['(?i)purchase order']
[check]
file = "check.py"
gates = ["disclose"]
default = "deny"
"""
CHECK = """
def check(post):
    if post.proof:
        return "private" not in post.text
    return ("ask", "it is costly") if "yacht" in post.text else True
"""


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with up(tmp_path_factory.mktemp("attention"), "ann", "ben", "--processes", 2) as running:
        (running.dir / "agents/ann/check.py").write_text(CHECK)
        (running.dir / "agents/ann/policy.toml").write_text(POLICY)
        digest = hashlib.sha256(POLICY.encode()).hexdigest()
        until(lambda: running.tool("ann", "status")["policy_sha256"] == digest, "the policy")
        yield running


def ask(pair, text):
    with pytest.raises(ToolError) as waiting:
        pair.tool("ann", "send_message", to="agent:ben", text=text)
    assert (waiting.value.reason, waiting.value.details["waiting_for"]) == ("pending", ["owner"])
    return waiting.value.details["post_id"]


def test_a_post_waits_across_a_restart_and_is_sent_once_or_never(pair):
    order = ask(pair, "Purchase order \x1b[2J7")
    waiting = pair.run("send", "--as", "ann", "agent:ben", "one yacht", "--json")
    assert "`sharness approvals` lists it" in refusal(waiting)
    yacht = json.loads(waiting.stdout)["error"]["post_id"]
    with Background("watch", "--as", "ann", "--dir", pair.dir) as watch:
        watch.expect("Approval is needed for 2 posts")
        pair.restart("ann")
        assert "signal 9" in watch.expect("has had to be restarted")
    listed = ok(pair.run("approvals", "--as", "ann"))
    assert r"Purchase order \x1b[2J7" in listed and "it is costly" in listed
    assert "Approval is needed for 2 posts to agent:ben" in ok(pair.run("status"))
    with pytest.raises(ToolError, match="no such tool"):
        call_tool(pair.actor("ann")["mcp_url"], pair.token("ann"), "approve_post", {"id": order})

    ok(pair.run("approvals", "approve", order, "--as", "ann"))
    ok(pair.run("approvals", "reject", yacht, "--as", "ann"))
    assert "it is decided" in refusal(pair.run("approvals", "approve", yacht, "--as", "ann"))
    assert texts(pair.agreed_history(["ann", "ben"], order)) == ["Purchase order \x1b[2J7"]
    [failure] = pair.tool("ann", "read_inbox")["deliveries"]
    assert (failure["kind"], failure["reason"], failure["post_id"]) == ("failure", "blocked", yacht)


def test_a_check_tells_a_send_from_a_proof(pair):
    sent = pair.tool("ann", "send_message", to="agent:ben", text="private")
    assert list(pair.tool("ann", "export_proof", address="agent:ben")["withheld"]) == [sent["post_id"]]


@pytest.mark.parametrize(("text", "rule"), [("purchase order", "ask_text"), ("yacht", "it is costly")])
def test_a_sample_post_shows_that_it_would_wait(pair, text, rule):
    verdict = pair.json("policy", "check", "--as", "ann", "--text", text)["gates"]["disclose"]
    assert verdict["action"] == "asked" and rule in verdict["rule"]


def test_watch_and_the_log_tell_of_held_posts_and_proposals_without_quoting(pair):
    with Background("watch", "--json", "--dir", pair.dir) as watch:
        watch.expect("Watching ann, ben")
        for number in range(10):
            pair.tool("ben", "send_message", to="agent:ann", text=f"bad {number}")
        pair.tool("ben", "propose_contract", address="agent:ann", contract="round-robin")
        watch.expect("A contract is proposed in agent:ben")
        told = [json.loads(line) for line in watch.output.splitlines()[1:]]
    assert 1 <= [notice["subject"] for notice in told].count("held") < 10
    assert {notice["agent"] for notice in told} == {"agent:ann"} and "bad " not in json.dumps(told)
    pair.tool("ann", "reject_contract", address="agent:ben")
    pair.expect("ann: Held for you")

    def log(since):
        return pair.json("log", "--as", "ann", "--since", since)["entries"]

    entries = until(
        lambda: (found := log("1 day")) and "notice" in [each["kind"] for each in found] and found
    )
    assert {entry["kind"] for entry in entries} == {"sent", "received", "firewall", "notice"}
    assert log("2999-01-01") == []
    assert "is not a time" in refusal(pair.run("log", "--as", "ann", "--since", "lately"))
    with Background("log", "--follow", "--limit", 1, "--as", "ann", "--dir", pair.dir) as following:
        following.expect("Earlier entries are left out")
        pair.tool("ben", "send_message", to="agent:ann", text="news \x1b[2J")
        following.expect(r"news \x1b[2J")


def test_blocking_is_in_force_at_once_and_keeps_comments(pair):
    assert ok(pair.run("block", "Ben", "--as", "ann")) == "Blocked agent:ben.\n"
    with pytest.raises(ToolError) as refused:
        pair.tool("ben", "send_message", to="agent:ann", text="hello")
    assert refused.value.reason == "refused"
    assert "No agent is called bne" in pair.run("block", "bne", "--as", "ann").stderr
    assert pair.tool("ann", "unblock_agent", agent="agent:ben")["changed"]
    pair.tool("ben", "send_message", to="agent:ann", text="hello again")
    text = (pair.dir / "agents/ann/policy.toml").read_text()
    assert text.startswith("# Mine.\n") and '["bad"]  # rude' in text
