"""Files by the commands and by `mcp-stdio`."""

import json
import subprocess
from hashlib import sha256

import pytest

from real import BIN, ok, refusal, up

DATA = bytes(range(256)) * 2000
HASH = sha256(DATA).hexdigest()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with up(tmp_path_factory.mktemp("state"), "alice", "bob", "--processes", 1) as cluster:
        yield cluster


def test_a_file_is_sent_found_saved_and_proven(cluster, tmp_path):
    (sent := tmp_path / "steel plans.pdf").write_bytes(DATA)
    send, bob = ("send", "--as", "alice", "agent:bob", "--file"), ("--as", "bob")
    assert "cannot read" in refusal(cluster.run(*send, tmp_path / "missing"))
    post = cluster.json(*send, sent)["post_id"]
    shown = ok(cluster.run("history", *bob, "--search", "plans"))
    assert f"\n  file {HASH}  512,000 bytes  application/pdf  'steel plans.pdf'\n" in shown
    ok(cluster.run("file", *bob, HASH, "-o", saved := tmp_path / "saved"))
    assert "has no file" in refusal(cluster.run("file", *bob, "0" * 64, "-o", saved))
    assert saved.read_bytes() == DATA
    assert "is a folder" in refusal(cluster.run("file", *bob, HASH, "-o", f"{tmp_path}/plans/"))

    text = cluster.tool("bob", "export_proof", address="agent:alice", as_text=True)["proof"]
    (proof := tmp_path / "proof.json").write_text(json.dumps(json.loads(text), sort_keys=True))
    assert json.loads(text)["version"] == 2
    assert f"is what agent:alice sent in post {post}" in ok(cluster.run("verify", proof, "--file", saved))
    saved.write_bytes(DATA + b"!")
    assert "no post that" in refusal(cluster.run("verify", proof, "--file", saved))
    proof.write_text(text.replace(HASH, sha256(DATA + b"!").hexdigest()))
    assert "not what its author signed" in refusal(cluster.run("verify", proof, "--file", saved))


def test_an_mcp_host_sends_and_saves_files_in_the_folder_that_its_owner_names(cluster, tmp_path):
    config = "mcp-config", "bob", "--host", "cursor", "--files"
    assert "holds keys" in refusal(cluster.run(*config, cluster.dir.parent))
    arguments = cluster.json(*config, tmp_path)["mcpServers"]["sharness"]["args"]
    (tmp_path / "quote.csv").write_text("beam,900")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "python", *arguments], **pipes) as host:

        def ask(method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(message), file=host.stdin, flush=True)
            return json.loads(host.stdout.readline())["result"]

        def call(name, **arguments):
            return json.loads(ask("tools/call", name=name, arguments=arguments)["content"][0]["text"])

        ask(
            "initialize",
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo={"name": "t", "version": "1"},
        )
        assert {"upload_file", "save_file"} <= {tool["name"] for tool in ask("tools/list")["tools"]}
        part = call("upload_file", path="quote.csv")["file"]
        assert call("send_message", to="agent:alice", text="Ours", files=json.dumps([part]))["post_id"]
        assert call("save_file", sha256=part["sha256"], path="copy.csv") == {
            "path": str(tmp_path / "copy.csv")
        }
        assert call("upload_file", path=cluster.actor("bob")["owner_token_file"])["reason"] == "invalid_path"
    assert cluster.tool("alice", "read_file", sha256=part["sha256"])["text"] == "beam,900"
    assert "read_file" in cluster.tool("alice", "read_inbox", wait_seconds=20)["guidance"]["file"]
