"""Notices reach a URL through the real Apprise."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from real import until, up
from sharness.attention.told_notices import read_told


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))["message"]
        )
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.messages = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_url_is_told_once_without_the_text_and_a_wrong_one_is_a_problem(service, tmp_path):
    urls = [f"json://127.0.0.1:{service.server_port}", "nonsense://hunter2"]
    policy = f'[process]\ndeny_text = ["bad"]\n[notify]\nurls = {urls}\n'

    def about(subject):
        return [line for message in service.messages for line in message.split("\n") if subject in line]

    with up(tmp_path, "ann", "ben", "--processes", 2) as pair:
        (tmp_path / "agents/ann/policy.toml").write_text(policy)
        pair.restart("ann")
        pair.tool("ben", "send_message", to="agent:ann", text="bad secret")
        until(lambda: about("1 post from agent:ben") and about("notify.urls[2] is not a URL"))
        assert not about("secret") and not about("hunter2") and "hunter2" not in pair.output

        until(lambda: len(read_told(tmp_path / "agents/ann/notices.json").pushed) == 2, "the record of both")
        (tmp_path / "agents/ann/policy.toml").write_text(policy + "include_text = true")
        pair.restart("ann")
        pair.tool("ben", "send_message", to="agent:ann", text="bad\nnews")
        until(lambda: about("bad news"))
        assert len(about("1 post from")) == len(about("notify.urls")) == 1

    (tmp_path / "agents/ann/store.db").write_bytes(b"ruined" * 1000)
    with up(tmp_path, "--processes", 1):
        until(lambda: about("Store: it was damaged"))
