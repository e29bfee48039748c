"""The official TypeScript client, the Inspector and the conformance suite, against real endpoints."""

import json
import shutil
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from real import PATIENCE, ok, texts, up
from sharness.tools.table import TOOLS

OLD, NEW = "2025-11-25", "2026-07-28"
RUNTIME = {name for name, tool in TOOLS.items() if tool.role == "runtime"}
TRANSPORTS = {"http": (), "stdio": ("--host", "cursor")}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Not the shared cluster, since these tests expect empty inboxes."""
    with up(tmp_path_factory.mktemp("pair"), "alice", "bob", "--processes", 1) as running:
        yield running


def config(pair, name, transport):
    return pair.json("mcp-config", name, *TRANSPORTS[transport])


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("revision", [OLD, NEW])
def test_the_typescript_client(toolchain, node_dir, pair, revision, transport):
    script = shutil.copy(Path(__file__).with_name("mcp_client.mjs"), node_dir)
    alice, bob = (config(pair, name, transport)["mcpServers"]["sharness"] for name in ("alice", "bob"))
    text = "Grüße <b>🙂</b>\n"
    task = {"sender": alice, "reader": bob, "modern": revision == NEW, "to": "agent:bob", "text": text}
    seen = json.loads(ok(toolchain.run("node", script, input=json.dumps(task))))
    assert seen["revision"] == revision and "agent:bob" in seen["instructions"]
    assert set(seen["tools"]) == RUNTIME
    assert seen["misaddressed"]["failed"] and seen["misaddressed"]["reason"] == "invalid_address"
    assert seen["pushed"] == ("sharness://inbox" if revision == NEW else None)
    [delivery] = seen["deliveries"]
    assert (delivery["post_id"], delivery["sender"]) == (seen["sent"]["post_id"], "agent:alice")
    assert delivery["content"] == [{"type": "text", "text": text}, {"type": "data", "value": {"n": [1]}}]
    assert seen["left"] == []


@pytest.fixture
def inspector(toolchain, tmp_path):
    def inspect(servers, *arguments):
        (file := tmp_path / "mcp.json").write_text(json.dumps(servers))
        command = "mcp-inspector", "--cli", "--config", file, "--server", "sharness"
        return toolchain.run(*command, *arguments, HOME=tmp_path, MCP_INSPECTOR_SECRET_STORE="memory")

    return inspect


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_inspector_sends(inspector, pair, era, transport):
    call = "--method", "tools/call", "--tool-name", "send_message", "--tool-arg", "to=agent:alice"
    result = inspector(
        config(pair, "bob", transport), "--protocol-era", era, *call, f"text={era} {transport}"
    )
    sent = json.loads(json.loads(ok(result))["content"][0]["text"])
    last = pair.history("bob", "agent:alice")[-1]
    assert (last["post_id"], texts([last])) == (sent["post_id"], [f"{era} {transport}"])


def test_the_inspector_finds_no_schema_error(inspector, pair):
    servers = config(pair, "bob", "http")
    servers["mcpServers"]["sharness"]["headers"] = {"Authorization": f"Bearer {pair.token('bob', 'owner')}"}
    result = inspector(servers, "--method", "tools/list", "--strict")
    assert {tool["name"] for tool in json.loads(ok(result))["tools"]} == TOOLS.keys()
    assert "Issue:" not in result.stderr


@pytest.fixture(scope="module")
def authorized(pair):
    """A proxy that adds the token, which the suite cannot send. Host and Origin pass as sent."""
    target, token = urlsplit(pair.actor("alice")["mcp_url"]), pair.token("alice")

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with (
                closing(HTTPConnection(target.netloc, timeout=PATIENCE)) as upstream,
                suppress(OSError, HTTPException),
            ):
                upstream.request(
                    self.command, self.path, body, {**self.headers, "Authorization": f"Bearer {token}"}
                )
                response = upstream.getresponse()
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                while chunk := response.read1():
                    self.wfile.write(chunk)

        do_GET = do_POST = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}/mcp"
        proxy.shutdown()


SCENARIOS = {
    OLD: ["server-initialize", "ping"],
    NEW: [
        "server-stateless",
        "server-sse-multiple-streams",  # at the older revision it needs a session, and checks nothing
        "http-header-validation",
        "sep-2164-resource-not-found",
        "caching",
    ],
}
AT_BOTH = ["tools-list", "resources-list", "dns-rebinding-protection"]
EXCUSED = {
    "server-stateless": {
        # These call the suite's own tools test_missing_capability, test_streaming_elicitation and
        # test_logging_tool,
        "sep-2575-server-rejects-undeclared-capability": "FAILURE",
        "sep-2575-missing-capability-http-400": "FAILURE",
        "sep-2575-http-server-no-independent-requests-on-stream": "FAILURE",
        "sep-2575-server-no-log-without-loglevel": "FAILURE",
        # and this one expects its test_trigger_tool_change to change the list of tools.
        "sep-2575-server-sends-tools-list-changed-on-subscription": "WARNING",
    },
    # It lists prompts, which this server does not declare.
    "caching": {"sep-2549-prompts-list-caching-hints": "FAILURE"},
}


@pytest.mark.parametrize(
    ("revision", "scenario"),
    [(revision, scenario) for revision, own in SCENARIOS.items() for scenario in own + AT_BOTH],
)
def test_conformance(toolchain, authorized, tmp_path, revision, scenario):
    options = "--url", authorized, "--scenario", scenario, "--spec-version", revision, "-o", tmp_path
    result = toolchain.run("conformance", "server", *options, cwd=tmp_path, HOME=tmp_path)
    [report] = tmp_path.glob("*/checks.json")
    checks = json.loads(report.read_text())
    assert any(check["status"] == "SUCCESS" for check in checks), result.stdout
    missed = {check["id"]: check["status"] for check in checks if check["status"] in ("FAILURE", "WARNING")}
    assert missed == EXCUSED.get(scenario, {}), result.stdout
