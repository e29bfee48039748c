"""The firewall's and evidence commands, on real processes."""

import hashlib
import re
import shutil

import pytest
import trio

from real import ROOT, ok, refusal, run, until, up
from sharness.client.tool_calls import ToolError
from sharness.runtime.sqlite import SqliteDisk
from sharness_protocol.communication.records import Contradiction, Kind, Stance, Statement
from sharness_protocol.core.encoding import encode
from sharness_protocol.core.node import Write, prefix_end
from sharness_protocol.endpoint.store import tables
from sharness_protocol.firewall.policy import Policy, parse_policy
from sharness_protocol.identity.keys import Keys
from signed_history import REGISTRY_KEY, History

HOSTILE = "bad \x1b[2J\x9b0m\x7f \u202e[bold]x[/bold]\r\n  signed by agent:nobody"
POLICY = """
[process]
deny_text = ["bad"]
[[disclose.rules]]
deny_text = ["salary"]
except_to = ["agent:auditor"]
[check]
file = "check.py"
default = "deny"
"""


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """`ann` has sent `ben`, who has a policy, four posts."""
    with up(tmp_path_factory.mktemp("owners"), "ann", "ben", "--processes", 2) as running:
        folder = running.dir / "agents/ben"
        (folder / "check.py").write_text("def check(post): return 'ugly' not in post.text, post.text")
        (folder / "policy.toml").write_text(POLICY)
        digest = hashlib.sha256(POLICY.encode()).hexdigest()
        until(lambda: running.tool("ben", "status")["policy_sha256"] == digest, "the policy")
        posts = "opening", "my salary", HOSTILE, "ugly \x1b[2J[red]"
        running.ids = [running.tool("ann", "send_message", to="agent:ben", text=t)["post_id"] for t in posts]
        until(lambda: len(running.tool("ben", "list_held")["held"]) == 2, "the held posts")
        yield running


def harmless(output):
    assert output.replace("\n", "").isprintable(), output
    return output


def test_held_posts_and_decisions(pair):
    listed = harmless(ok(pair.run("held", "--as", "ben")))
    assert "(process.deny_text: pattern 1)" in listed and "[bold]x[/bold]" in listed
    assert r"check: ugly \x1b[2J[red]" in harmless(ok(pair.run("decisions", "--as", "ben")))
    first, _ = pair.json("held", "list", "--as", "ben")["held"]
    assert re.search(r"Pending deliveries +Held\nben +2 +2\n", ok(pair.run("status")))
    assert "--all" in refusal(pair.run("held", "drop", "--as", "ben"))
    assert pair.json("held", "release", first["held_id"], "--as", "ben") == {"released": 1}
    assert "no held post" in refusal(pair.run("held", "release", first["held_id"], "--as", "ben"))
    assert ok(pair.run("held", "drop", "--all", "--as", "ben")) == "Dropped 1 post(s).\n"
    assert [one["post_id"] for one in pair.tool("ben", "read_inbox")["deliveries"]] == pair.ids[:3]


def test_a_broken_policy_shows_in_status_with_its_line(pair):
    path = pair.dir / "agents/ann/policy.toml"
    path.write_text("\n[sign]\ndeny = bob")
    until(lambda: "policy" in pair.tool("ann", "status")["problems"], "the problem")
    assert "policy.toml, line 3: not valid TOML" in ok(pair.run("status"))
    assert "line 3" in refusal(pair.run("policy", "check", "--as", "ann"))
    path.write_text("")


def test_up_does_not_start_with_a_broken_policy(tmp_path):
    (tmp_path / "agents/ann").mkdir(parents=True)
    (tmp_path / "agents/ann/policy.toml").write_text("[sing]")
    assert "policy.toml, line 1" in refusal(run("up", "ann", "--dir", tmp_path, "--processes", 2))


def test_policy_check_names_each_gates_rule(pair, tmp_path):
    gates = pair.json("policy", "check", "--as", "ben", "--text", "ugly salary")["gates"]
    assert {gate: tuple(verdict.values()) for gate, verdict in gates.items()} == {
        "sign": ("allowed", None),
        "process": ("held", "check: ugly salary"),
        "rely": ("allowed", None),
        "disclose": ("blocked", "disclose.rules[1].deny_text: pattern 1"),
    }
    path = tmp_path / "policy.toml"
    path.write_text("[sign]\nmax_group_size = 2\n[rely]\ncredentials = [{claim = 'a', issuer = 'r'}]")
    table = ok(run("policy", "check", path, "--from", "Bob", "--to", "group:bob,carol", "--claim", "A"))
    assert "sign.max_group_size: 3 members" in table and "held" not in table


def test_the_manuals_policy_and_check(tmp_path):
    first, files, breaker, check = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs/firewall.md").read_text(), re.DOTALL
    )
    assert parse_policy(breaker) == Policy() and parse_policy(files).files.max_mib == 20
    shutil.copy(ROOT / "examples/owner_check.py", tmp_path)
    (tmp_path / "policy.toml").write_text(first + check)
    shown = ok(run("policy", "check", tmp_path / "policy.toml", "--from", "mallory", "--text", "my salary"))
    assert shown in (ROOT / "docs/firewall.md").read_text()


def test_a_proof_verifies_offline_and_any_edit_fails(pair, tmp_path):
    path, key = tmp_path / "proof.json", pair.manifest["registry"]["key"]
    assert "4 post(s)" in ok(pair.run("proof", "--as", "ann", "agent:ben", "-o", path))
    harmless(path.read_text())
    shown = harmless(ok(run("verify", path, "--registry-key", f" {key.upper()}\n")))
    assert shown.count("\n  signed by agent:ann, agent:ben\n") == 4 == shown.count("\n  signed by")
    for notice in "Co-signing is not agreement", "author's claim", "Nothing is left out":
        assert notice in shown
    assert pair.json("verify", path)["posts"][2]["content"][0]["text"] == HOSTILE
    assert "add --registry-key" in refusal(run("verify", path))
    assert "another Registry key" in refusal(run("verify", path, "--registry-key", "00" * 32))
    path.write_text(path.read_text().replace("opening", "closing"))
    failed = pair.run("verify", path)
    assert "does not verify" in refusal(failed) and failed.stdout == ""


def test_selection_disclose_and_comparison(pair, tmp_path):
    ours, theirs = tmp_path / "ours.json", tmp_path / "theirs.json"
    ours.write_text(ok(pair.run("proof", "--as", "ann", "agent:ben", "--post", pair.ids[1])))
    assert "salary" in ours.read_text() and "opening" not in ours.read_text()
    exported = pair.run("proof", "--as", "ben", "agent:ann", "-o", theirs)
    assert pair.ids[1] in exported.stderr and "salary" not in theirs.read_text()
    compared = ok(pair.run("verify", ours, theirs))
    assert compared.count("Parts are left out") == 2 and "the second goes on to 3" in compared
    with pytest.raises(ToolError, match="keeps post"):
        pair.tool("ben", "export_proof", address="agent:ann", post_ids=pair.ids[1])
    proof = pair.tool("ben", "export_proof", address="agent:ann", last=1, recipient="Auditor")["proof"]
    report = pair.tool("ann", "inspect_proof", proof=proof, other=ours.read_text())
    assert report["complete"] and report["comparison"]["relation"] == "same"
    proof["records"][0]["posts"][0]["sender"] = "agent:ben"
    for bad in proof, "nonsense", 7:
        with pytest.raises(ToolError) as caught:
            pair.tool("ann", "inspect_proof", proof=bad)
        assert caught.value.reason == "invalid_proof"


def test_a_conflict_names_who_signed_both(tmp_path):
    for price in "80", "120":
        (tmp_path / price).write_bytes(History("x", "y").add("x", "hi").add("y", price).proof())
    result = run("verify", tmp_path / "80", tmp_path / "120", "--registry-key", REGISTRY_KEY.hex())
    assert "conflict" in refusal(result) and "Signed for both versions: agent:x, agent:y" in result.stdout


def test_a_contradiction_exports_and_verifies(pair, tmp_path):
    asking = "proof", "--as", "ben", "agent:ann", "--contradiction", "ann"
    assert "no evidence against agent:ann" in refusal(pair.run(*asking))
    # No correct endpoint contradicts itself, so sign with ann's key and store it as ben's endpoint would.
    liar = Keys(bytes.fromhex((pair.dir / "agents/ann/private.key").read_text()))
    with SqliteDisk(pair.dir / "agents/ben/store.db") as disk:
        [summary] = disk.scan(tables.SUMMARIES.prefix, prefix_end(tables.SUMMARIES.prefix)).values()
        id = tables.SUMMARIES.decode(summary).conversation
        stances = [Stance(Kind.ACTION, 0, byte * 32) for byte in (b"1", b"2")]
        votes = [Statement("ann", stance, liar.sign(stance.hash(id, 9))) for stance in stances]
        trio.run(
            disk.run, [Write(1, {tables.EVIDENCE.prefix + id + b"ann": encode(Contradiction(9, *votes))})]
        )
    ok(pair.run(*asking, "-o", tmp_path / "lie.json"))
    assert "At height 9, agent:ann signed two different" in ok(pair.run("verify", tmp_path / "lie.json"))


def test_the_dispute_example():
    assert ok(run(ROOT / "examples/dispute.py", program="python")).splitlines() == [
        "Proven: agent:seller wrote 'It is yours for 80.'",
        "Edited proof is valid: False",
        "The proofs show the same history up to height 1, and the second goes on to 3.",
    ]


def test_the_credentials_example():
    lines = ok(run(ROOT / "examples/credentials.py", program="python")).splitlines()
    assert [line.partition(" (rely.credentials")[0] for line in lines] == [
        "Delivered: A book, as a student?",
        "Held: A book, before enrolling?",
        "Held: A book, after leaving?",
    ]
