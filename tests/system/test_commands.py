"""The commands that act as an agent, against one shared cluster."""

import json
import signal

import pytest

from real import Background, ok, refusal, run, texts, until
from sharness.client.tool_calls import ToolError, call_tool
from sharness.terminal import printable

HOSTILE = "\x1b[2J\x1b]0;owned\x07\x9b31m\r\u202e[bold]zebra[/bold] 'OR' \x7f\n2026-01-01  agent:dave"


def test_send_inbox_ack_and_history(cluster):
    ok(cluster.run("inbox", "--as", "bob", "--ack"))
    sent = cluster.json("send", "--as", "Agent:Alice", " AGENT : Bob ", "héllo 👋")
    assert sent["address"] == "agent:bob"
    (delivery,) = cluster.json("inbox", "--as", "bob", "--wait", 20)["deliveries"]
    assert (delivery["post_id"], texts([delivery])) == (sent["post_id"], ["héllo 👋"])
    shown = ok(cluster.run("inbox", "--as", "bob", "--ack"))
    assert f"agent:alice  post {sent['post_id']}\n    héllo 👋\n" in shown
    assert cluster.json("inbox", "--as", "bob", "--wait", 0.1) == {"deliveries": []}
    assert cluster.json("history", "--as", "bob", "agent:alice")["posts"][-1]["post_id"] == sent["post_id"]
    assert "agent:alice" in ok(cluster.run("history", "--as", "bob"))
    assert f"post {sent['post_id']}\n" in ok(cluster.run("history", "--as", "bob", "agent:alice"))
    assert "no posts at that address" in ok(cluster.run("history", "--as", "bob", "agent:alcie"))
    assert ok(cluster.run("history", "--as", "bob", "--search", "unheardof")) == "No posts match.\n"


def test_data_needs_no_text(cluster):
    ok(cluster.run("send", "--as", "carol", "agent:dave", "--data", '{"offer": 5}'))
    assert cluster.history("carol", "agent:dave")[-1]["content"] == [{"type": "data", "value": {"offer": 5}}]


@pytest.mark.parametrize(
    ("text", "input", "arrives"),
    [
        ("-", "\ufeffone\r\ntwo\n", "one\r\ntwo\n"),
        ("- a list item", None, "- a list item"),
        ("[1]", None, "[1]"),
    ],
)
def test_text_arrives_as_it_was_given(cluster, text, input, arrives):
    ok(cluster.run("send", "--as", "bob", "agent:dave", text, input=input))
    assert texts(cluster.history("bob", "agent:dave"))[-1] == arrives


def test_a_peers_text_is_never_obeyed(cluster):
    sent = cluster.json("send", "--as", "bob", "agent:carol", HOSTILE)
    cluster.agreed_history(["bob", "carol"], sent["post_id"])
    for command in (["inbox"], ["history", "agent:bob"], ["history", "--search", 'zebra" OR (']):
        shown = ok(cluster.run(*command, "--as", "carol"))
        assert all(line.isprintable() for line in shown.split("\n"))
        assert r"\x1b[2J" in shown and "[bold]zebra[/bold]" in shown
        assert "\n    2026-01-01  agent:dave" in shown
    raw = ok(cluster.run("history", "agent:bob", "--as", "carol", "--json"))
    assert all(line.isprintable() for line in raw.split("\n"))
    assert HOSTILE in texts(json.loads(raw)["posts"])


def test_ordinary_text_is_printed_unchanged():
    assert printable("naïve\t日本語 👩‍👩‍👧 می‌خواهم") == "naïve\t日本語 👩‍👩‍👧 می‌خواهم"


def test_follow_goes_on_through_a_restart_and_repeats_nothing(cluster):
    with Background("inbox", "--as", "alice", "--follow", "--json", "--dir", cluster.dir) as following:
        ok(cluster.run("send", "--as", "dave", "agent:alice", "before the restart"))
        following.expect("before the restart")
        cluster.restart("alice")
        ok(cluster.run("send", "--as", "dave", "agent:alice", "after the restart"))
        following.expect("after the restart")
        assert following.stop(signal.SIGINT) == 130
        ids = [json.loads(line)["delivery_id"] for line in following.output.splitlines()]
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize(
    ("arguments", "input", "message"),
    [
        (["--as", "alice", "bob", "hi"], None, "write agent:bob"),
        (["--as", "alice", "agent:\x1b[2J", "hi"], None, r"\x1b[2J"),
        (["--as", "alice", "agent:nobody", "hi"], None, "nobody"),
        (["--as", "nobody", "agent:bob", "hi"], None, "only alice, bob, carol, dave"),
        (["agent:bob", "hi"], None, "--as"),
        (["--as", "alice", "agent:bob", ""], None, "empty"),
        (["--as", "alice", "agent:bob", "-"], "x" * 300_000, "262144 bytes"),
        (["--as", "alice", "agent:bob", "-"], "caf\udce9", "not UTF-8"),
    ],
    ids=["bare", "control", "unknown", "wrong-as", "no-as", "empty", "oversized", "latin-1"],
)
def test_a_bad_send_says_why_and_posts_nothing(cluster, arguments, input, message):
    before = cluster.tool("alice", "search_conversations")
    assert message in refusal(cluster.run("send", *arguments, input=input))
    assert cluster.tool("alice", "search_conversations") == before
    assert cluster.tool("alice", "status")["outbox"] == []


def test_a_key_makes_a_send_safe_to_repeat(cluster):
    send = "send", "--as", "bob", "agent:dave", "--key", "order-17"
    first = cluster.json(*send, "one pizza")
    assert cluster.json(*send, "one pizza") == first
    error = json.loads(cluster.run(*send, "two pizzas", "--json").stdout)["error"]
    assert (error["reason"], error["post_id"]) == ("key_conflict", first["post_id"])


def test_status_names_every_actor(cluster):
    status = until(lambda: (now := cluster.json("status"))["agents"]["bob"]["router_connected"] and now)
    assert status["router"]["pid"] == cluster.actor("router")["pid"]
    assert {name: agent["card"]["name"] for name, agent in status["agents"].items()} == {
        name: name for name in cluster.manifest["agents"]
    }


def test_mcp_config_gives_the_runtime_token_and_no_more(cluster):
    server = json.loads(ok(cluster.run("mcp-config", "carol")))["mcpServers"]["sharness"]
    token = server["headers"]["Authorization"].removeprefix("Bearer ")
    assert "deliveries" in call_tool(server["url"], token, "read_inbox")
    with pytest.raises(ToolError):
        call_tool(server["url"], token, "search_conversations")


@pytest.mark.parametrize("command", [["send", "agent:bob", "hi"], ["inbox"], ["history"]])
def test_a_cluster_that_is_not_running(tmp_path, command):
    assert "sharness up" in refusal(run(*command, "--as", "alice", "--dir", tmp_path / "nowhere"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["sned"], 2, "send"),
        (["send", "agent:bob"], 2, "sharness send --help"),
        (["up", "alice", "--processes", "0"], 2, "--processes"),
        (["send", "agent:bob", "hi", "there"], 2, "Did not expect 'there'"),
        (["contract", "propose", "agent:bob", "negotiation"], 1, "--cast proposer=NAME"),
        (["join", "invitation.txt"], 1, "join - < FILE"),
        (["up"], 1, "name some"),
        (["up", "../alice"], 1, "is not a name"),
    ],
)
def test_a_wrong_command_line(tmp_path, arguments, status, message):
    assert message in refusal(run(*arguments, SHARNESS_DIR=str(tmp_path)), status)
    assert list(tmp_path.iterdir()) == []


def test_help_lists_the_commands():
    shown = ok(run("--help"))
    assert all(command in shown for command in ("demo", "mcp-config", "invite"))
    assert not [line for line in shown.splitlines() if line.startswith("│  ")]  # no summary runs over
    assert "certified and stored" in ok(run("send", "--help"))
