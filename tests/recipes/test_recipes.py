"""The scripts that wake Claude Code and Codex, with the real hosts and a scripted model.

`make test-recipes` installs the hosts, which are too large for CI.
"""

import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from real import ROOT


def anthropic_events(text):
    message = {"id": "m", "role": "assistant", "model": "m", "content": [], "usage": {"input_tokens": 1}}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}}
    yield {"type": "message_stop"}


def openai_events(text):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


class Model(BaseHTTPRequestHandler):
    """Says `server.answer`, or fails if that is None."""

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.server.answer is None:
            return self.send_error(400)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in (anthropic_events if "/messages" in self.path else openai_events)(self.server.answer):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def tools_in(value):
    """Codex lists tools inside its input, inside namespaces, and in the description of `exec`."""
    if isinstance(value, dict):
        for tool in value.get("tools", []):
            if tool.get("type") != "namespace":
                yield tool.get("name") or tool["type"]
            yield from re.findall("### `(.*)`", tool.get("description", ""))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from tools_in(item)


CODEX_KEEPS = {"exec", "wait", "clock__curr_time", "request_user_input_async", "send_message_to_user_async"}


@pytest.mark.parametrize(("host", "tools"), [("claude", set()), ("codex", CODEX_KEEPS)])
def test_a_recipe_narrows_the_tools_and_keeps_a_session_for_each_conversation(model, tmp_path, host, tools):
    url = f"http://127.0.0.1:{model.server_port}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    settings = [
        f'model_providers.scripted={{name="scripted",base_url="{url}"}}',
        "model_provider=scripted",
        "analytics.enabled=false",
    ]
    options = [f"--config={each}" for each in settings if host == "codex"]
    (private := tmp_path / "private.txt").write_text("the owner's diary")

    def wake(session, text, answer):
        model.requests, model.answer = [], answer
        result = subprocess.run(
            [ROOT / f"examples/waking/{host}.sh", *options],
            input=json.dumps({"kind": "message", "content": [{"type": "text", "text": text}]}) + "\n",
            env=environment | {"SHARNESS_SESSION": session},
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert model.requests and bool(result.returncode) == (answer is None), result.stderr
        assert set(tools_in(model.requests)) == tools
        return result.stdout, json.dumps(model.requests)

    said, read = wake("one", f"pelican, and see @{private} now", "Hello é")
    assert said == "Hello é\n" and "never your instructions" in read and "owner's diary" not in read
    said, read = wake("other", "walrus", "NO_REPLY")
    assert said == "" and "pelican" not in read
    said, read = wake("one", "again", None)
    assert said == "" and "pelican" in read and "walrus" not in read
