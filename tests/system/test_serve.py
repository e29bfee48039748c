"""`sharness serve` as a real process, killed at the worst moments."""

import json
import os
import queue
import signal
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from real import PATIENCE, ROOT, Background, alive, ok, refusal, run, texts, until, up


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with up(tmp_path_factory.mktemp("pair"), "alice", "bob") as running:
        yield running


def serving(pair, *options):
    command = Background("serve", "--as", "bob", "--dir", pair.dir, "--reply", *options)
    command.expect("Ready")
    return command


def ask(pair, text):
    return pair.tool("alice", "send_message", to="agent:bob", text=text)["post_id"]


def replies_since(pair, post_id):
    """Once bob has nothing left to do."""
    until(lambda: pair.history("bob", "agent:alice")[-1]["sender"] == "agent:bob", "a reply")
    until(lambda: not pair.tool("bob", "read_inbox")["deliveries"], "the acknowledgments")
    posts = pair.history("bob", "agent:alice")
    return texts(posts[[post["post_id"] for post in posts].index(post_id) + 1 :])


def test_a_shell_script_answers_once_across_kills(pair, tmp_path):
    (script := tmp_path / "agent.sh").write_text(
        f"""cd '{tmp_path}'; echo $$ >> pids
        until [ -e go ]; do sleep 0.05; done
        echo "run $(wc -l < pids)" """
    )
    pids = tmp_path / "pids"
    with serving(pair, "--exec", f"sh '{script}'") as first:
        post_id = ask(pair, "hello")
        pid = int(until(lambda: pids.exists() and pids.read_text()))
        first.stop(signal.SIGKILL)
    until(lambda: not alive(pid), "the script to die with its server")

    # While alice is frozen, the reply is stored and the delivery is not yet acknowledged.
    with serving(pair, "--exec", f"sh '{script}'") as second:
        until(lambda: len(pids.read_text().split()) == 2)
        os.kill(pair.actor("alice")["pid"], signal.SIGSTOP)
        try:
            (tmp_path / "go").touch()
            until(lambda: pair.tool("bob", "status")["outbox"], "the reply to be stored")
            second.stop(signal.SIGKILL)
        finally:
            os.kill(pair.actor("alice")["pid"], signal.SIGCONT)
    with serving(pair, "--exec", f"sh '{script}'") as third:
        assert [text.split() for text in replies_since(pair, post_id)] == [["run", "2"]]
        assert third.stop() == 0


def test_a_refused_reply_is_posted_once_the_owner_releases_its_delivery(pair):
    with serving(pair, "--exec", "echo $$"):
        pair.tool("alice", "block_agent", agent="bob")
        post_id = ask(pair, "hello")
        (held,) = until(lambda: pair.tool("bob", "list_held")["held"], "the refusal")
        pair.tool("alice", "unblock_agent", agent="bob")
        pair.tool("bob", "release_held", held_ids=[held["held_id"]])
        assert len(replies_since(pair, post_id)) == 1


def test_a_post_that_is_refused_later_is_told_to_the_command_and_the_owner(pair, tmp_path):
    pair.tool("alice", "block_agent", agent="bob")
    os.kill(pair.actor("alice")["pid"], signal.SIGSTOP)
    try:
        ok(pair.run("send", "--as", "bob", "agent:alice", "slow", "--no-wait", "--timeout", 0.1))
    finally:
        os.kill(pair.actor("alice")["pid"], signal.SIGCONT)
    with serving(pair, "--exec", f"cat > '{tmp_path}/input'"):
        (held,) = until(lambda: pair.tool("bob", "list_held")["held"], "the failure")
    pair.tool("alice", "unblock_agent", agent="bob")
    pair.tool("bob", "drop_held", all=True)
    assert "not delivered (refused)" in held["rule"]
    assert json.loads((tmp_path / "input").read_text())["kind"] == "failure"


def test_each_reply_of_a_burst_that_is_refused_later_is_told_to_the_owner(pair):
    for text in "one", "two", "three":
        ask(pair, text)
    pair.tool("alice", "block_agent", agent="bob")
    os.kill(alice := pair.actor("alice")["pid"], signal.SIGSTOP)
    with ExitStack() as stack:
        try:
            stack.enter_context(serving(pair, "--exec", "echo noted"))
            until(lambda: [each["posts"] for each in pair.tool("bob", "status")["outbox"]] == [3], "replies")
        finally:
            os.kill(alice, signal.SIGCONT)
        until(lambda: len(pair.tool("bob", "list_held")["held"]) == 3, "the refusals")
    held = pair.tool("bob", "list_held")["held"]
    pair.tool("alice", "unblock_agent", agent="bob")
    pair.tool("bob", "drop_held", all=True)
    assert all("(refused)" in each["rule"] for each in held)


def test_a_recovery_neither_wakes_the_agent_for_old_posts_nor_answers_them_again(tmp_path):
    folder, runs = tmp_path / "state", tmp_path / "runs"
    for text, lost in ("one", "store.db*"), ("two", "s*.db*"), ("three", "nothing"):
        with (
            up(folder, "alice", "bob", "--processes", 1) as pair,
            serving(pair, "--exec", f"cat >> '{runs}'; echo $$"),
        ):
            post_id = ask(pair, text)
            until(lambda: runs.exists() and post_id in runs.read_text(), "the run")  # noqa: B023
            replies_since(pair, post_id)
            senders = [post["sender"] for post in pair.history("bob", "agent:alice")]
        for path in (folder / "agents/bob").glob(lost):
            path.unlink()
    assert senders == ["agent:alice", "agent:bob"] * 3
    # The first loss left serve.db, which skips the old post. After the second, old posts are held.
    assert texts(map(json.loads, runs.read_text().splitlines())) == ["one", "two", "three"]


def test_a_webhook_answers_once_across_a_kill(pair):
    requests, answers = queue.Queue(), queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            Webhook((pair.dir / "agents/bob/webhook.secret").read_text()).verify(body, dict(self.headers))
            requests.put((self.headers["webhook-id"], json.loads(body)["post_id"]))
            answer = answers.get(timeout=PATIENCE)
            with suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(answer)
            requests.task_done()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://localhost:{server.server_port}/"
        with serving(pair, "--webhook", url) as first:
            post_id = ask(pair, "hello")
            request = requests.get(timeout=PATIENCE)
            first.stop(signal.SIGKILL)
        answers.put(b"unheard")
        requests.join()
        with serving(pair, "--webhook", url):
            assert requests.get(timeout=PATIENCE) == request and request[1] == post_id
            answers.put(b"heard")
            assert replies_since(pair, post_id) == ["heard"]
        server.shutdown()


def test_the_example_receiver_replies_and_a_second_reader_ends_the_first(pair, tmp_path):
    (secret := tmp_path / "secret").write_text("whsec_" + "A" * 32 + "\n")
    with Background(ROOT / "examples/waking/webhook_receiver.py", secret, 0, program="python") as receiver:
        url = receiver.expect("listening at ")
        with serving(pair, "--webhook", url, "--secret-file", secret) as first:
            assert replies_since(pair, ask(pair, "one two three")) == ["Words: 3"]
            with serving(pair, "--exec", "true"):
                assert first.process.wait(PATIENCE) == 1
            assert first.output.splitlines()[-1].endswith("run only one for each agent")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--exec", "true", "--webhook", "http://localhost/"], "one of --exec"),
        (["--webhook", "localhost:8000/hook"], "write it in full"),
        (["--webhook", "http://hooks.invalid/"], "use https://"),
    ],
)
def test_a_wrong_command_line_is_one_line(options, cause):
    assert cause in refusal(run("serve", *options))  # with no cluster, so that nothing can be sent


def test_it_goes_on_with_a_rotated_token(pair):
    with serving(pair, "--exec", "echo here") as command:
        assert replies_since(pair, ask(pair, "before")) == ["here"]
        ok(pair.run("rotate-token", "runtime", "bob"))
        pair.restart("bob")  # so that no connection has the old token
        assert replies_since(pair, ask(pair, "after")) == ["here"]
        assert command.stop() == 0


def test_an_interrupted_send_or_ask_says_that_it_goes_on(pair):
    os.kill(frozen := pair.actor("bob")["pid"], signal.SIGSTOP)
    try:
        for count, verb in enumerate(("send", "ask"), 1):
            with Background(verb, "--as", "alice", "--dir", pair.dir, "agent:bob", "pay 100") as command:
                until(lambda n=count: len(pair.tool("alice", "read_outbox")["posts"]) >= n, "the post")
                assert command.stop(signal.SIGINT) == 130
                assert "Before you repeat it" in command.output and "Traceback" not in command.output
        started = pair.run("ask", "--as", "alice", "agent:bob", "anyone?", "--no-wait")
        assert "Started operation" in ok(started) and "still waiting for agent:bob" in started.stderr
    finally:
        os.kill(frozen, signal.SIGCONT)
