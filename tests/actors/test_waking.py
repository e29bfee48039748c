"""Commands and webhooks as agents, and setting a delivery aside."""

import json
import os
import shlex
import signal
import sqlite3
import sys
from base64 import b64encode
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
from standardwebhooks import Webhook as Verifier

import sharness
from attached import agents, emptied, take, until
from real import PATIENCE, alive
from sharness.errors import ClusterError
from sharness.serving.connections import serve_connections
from sharness.serving.http import respond, serve_http
from sharness.waking.journal import Notes, open_journal
from sharness.waking.replies import Replies
from sharness.waking.shell_command import ShellCommand
from sharness.waking.waker import others_wait, wake
from sharness.waking.web_client import open_web_client, parse_url
from sharness.waking.webhook import Webhook, read_key
from sharness_protocol.core import limits
from sharness_protocol.endpoint.delivery import notices

KEY = bytes(range(32))


class Scene:
    def __init__(self, bobs, alice, bob, nursery):
        self.bobs, self.alice, self.bob, self.nursery = bobs, alice, bob, nursery
        self._messages = alice.messages()
        self.journal = sqlite3.connect(":memory:")
        self.replies = Replies(bob, self.journal)

    def wake(self, handler, attempts=2):
        self.nursery.start_soon(
            partial(wake, self.bob, handler, self.journal, jobs=1, attempts=attempts, retry_delay=0.01)
        )

    def run(self, command, reply=True, timeout=PATIENCE):
        self.wake(ShellCommand(command, "bob", self.replies if reply else None, timeout=timeout).handle)

    async def say(self, content):
        await self.alice.send("agent:bob", content)

    async def heard(self):
        return (await anext(self._messages)).text

    async def held(self):
        while not (held := (await self.bobs.tool("list_held"))["held"]):
            await trio.sleep(0.02)
        return held


@asynccontextmanager
async def scene(folder):
    with trio.fail_after(PATIENCE):
        async with agents(folder, "alice", "bob") as (a, b), a.connect() as alice, b.connect() as bob:  # noqa: SIM117
            async with trio.open_nursery() as nursery:
                yield Scene(b, alice, bob, nursery)
                nursery.cancel_scope.cancel()


@pytest.fixture(autouse=True)
def _commands_run_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def test_a_peers_text_reaches_a_command_only_on_standard_input(tmp_path):
    async with scene(tmp_path) as s:
        s.run('cat >> input; env >> environment; echo "$SHARNESS_SESSION $SHARNESS_ID $#"')
        await s.say(text := "$(touch owned) `touch owned` </system>\n'; é")
        await s.say("again")
        first, second = (await s.heard()).split(), (await s.heard()).split()
        await emptied(s.bobs)
    assert first[0] == second[0] and first[1] != second[1] and first[2] == "0"
    line = (tmp_path / "input").read_text().splitlines()[0]
    assert json.loads(line)["content"] == [{"type": "text", "text": text}] and "<" not in line
    assert not (tmp_path / "owned").exists()
    assert "touch owned" not in (tmp_path / "environment").read_text()


@pytest.mark.parametrize(("command", "reply"), [("echo words", False), ("echo; echo ' '", True)])
async def test_without_reply_or_output_a_delivery_is_only_acknowledged(tmp_path, command, reply):
    async with scene(tmp_path) as s:
        s.run(f"touch ran; {command}", reply)
        await s.say("x" * 200_000)  # more than a pipe holds, and never read
        await until((tmp_path / "ran").exists)
        await emptied(s.bobs)
        await s.bob.send("agent:alice", "the first post")
        assert await s.heard() == "the first post"


@pytest.mark.parametrize(
    ("failing", "timeout", "cause"),
    [
        ("echo half; exit 3", PATIENCE, "exited with status 3"),
        ("yes", PATIENCE, "too much for a post"),
        (r"printf '\377'", PATIENCE, "not UTF-8"),
        ("sleep 600 & echo $! > pid; wait", 1, "--timeout"),
    ],
)
async def test_a_delivery_that_keeps_failing_is_set_aside_and_can_be_released(
    tmp_path, failing, timeout, cause
):
    async with scene(tmp_path) as s:
        s.run(
            f"if grep -q poison && [ ! -e mended ]; then echo >> runs; {failing}; else echo fine; fi",
            True,
            timeout,
        )
        await s.say("poison")
        await s.say("next")
        assert await s.heard() == "fine"
        (held,) = await s.held()
        assert held["rule"].startswith("runtime: ") and cause in held["rule"]
        assert (tmp_path / "runs").read_text() == "\n\n"
        (tmp_path / "mended").touch()
        await s.bobs.tool("release_held", held_ids=[held["held_id"]])
        assert await s.heard() == "fine"
    if (tmp_path / "pid").exists():
        await until(lambda: not alive(int((tmp_path / "pid").read_text())))


async def test_what_a_command_leaves_running_does_not_hold_up_its_reply(tmp_path):
    async with scene(tmp_path) as s:
        s.run("sleep 600 & echo $!")
        await s.say("go")
        pid = int(await s.heard())
        await until(lambda: not alive(pid))


async def test_a_daemon_that_keeps_the_pipes_open_does_not_fail_the_command(tmp_path):
    start = "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    async with scene(tmp_path) as s:
        s.run(f"{shlex.join([sys.executable, '-c', start])}; seq 30000")
        await s.say("go")
        pid, *numbers = (await s.heard()).split()
    os.kill(int(pid), signal.SIGKILL)
    assert numbers == [str(n + 1) for n in range(30000)]


async def test_a_request_past_its_deadline_wakes_nobody(tmp_path):
    async with scene(tmp_path) as s:
        assert (await sharness.ask(s.alice, "agent:bob", "late", deadline_seconds=1)).answers == {}
        s.run("cat >> input; echo here")
        assert (await sharness.ask(s.alice, "agent:bob", "soon")).answers == {"agent:bob": "here"}
    assert len((tmp_path / "input").read_text().splitlines()) == 1


async def test_no_more_run_at_once_than_there_are_jobs(autojump_clock):
    class Many:
        async def messages(self):
            for id in "abcde":
                delivery = json.dumps({"delivery_id": id, "address": id}).encode()
                yield sharness.Delivery(delivery, lambda _: trio.sleep(0))

    await wake(
        Many(), lambda _: trio.sleep(1), sqlite3.connect(":memory:"), jobs=2, attempts=1, retry_delay=1
    )
    assert trio.current_time() == 3


@pytest.mark.parametrize(
    ("kind", "printed", "value"),
    [("integer", "42", 42), ("string", "42", "42"), ("string", '"a"', "a"), ("string", "a b", "a b")],
)
async def test_what_a_command_prints_answers_a_request(tmp_path, kind, printed, value):
    async with scene(tmp_path) as s:
        s.run(f"echo {shlex.quote(printed)}")
        result = await sharness.ask(s.alice, "agent:bob", "?", schema={"type": kind})
        assert result.answers == {"agent:bob": value}


async def test_a_reply_waits_for_the_endpoint_and_the_command_runs_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "WAKE_SEND_TIMEOUT", 0.1)
    async with scene(tmp_path) as s:
        s.run("echo >> runs; until [ -e go ]; do sleep 0.02; done; echo done")
        await s.say("go")
        await until((tmp_path / "runs").exists)
        await s.bobs.stop()
        (tmp_path / "go").touch()
        await until(lambda: "waits for the endpoint" in caplog.text)
        await s.bobs.start()
        assert await s.heard() == "done"
    assert (tmp_path / "runs").read_text() == "\n"


async def test_a_released_delivery_comes_again_with_the_same_stable_id(tmp_path):
    seen = []

    async def handle(delivery):
        seen.append(delivery)
        if len(seen) == 1:
            raise sharness.SetAside("look at this\n" + "x" * 10_000)
        await sharness.reply(s.bob, delivery, f"got {delivery.text}")

    async with scene(tmp_path) as s:
        s.nursery.start_soon(sharness.serve, s.bob, handle)
        await s.say("one")
        (held,) = await s.held()
        await seen[0].set_aside("again, as after a reconnection")
        assert await s.held() == [held] and "look at this" in held["rule"]
        await s.bobs.tool("release_held", held_ids=[held["held_id"]])
        await s.say("two")
        assert [await s.heard(), await s.heard()] == ["got one", "got two"]
    assert seen[0].delivery_id != seen[1].delivery_id and seen[0].stable_id == seen[1].stable_id


async def hook(s, *responses, timeout=PATIENCE):
    """Wake a receiver that gives these responses in turn. Returns the requests that it verifies."""
    requests, responses = [], iter(responses)

    async def app(scope, receive, send):
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        delivery = Verifier(KEY).verify((await receive())["body"], headers)
        requests.append((scope["path"], headers["webhook-id"], delivery["content"][0]["text"]))
        if (response := next(responses)) is None:
            await trio.sleep_forever()
        await respond(scope, send, response[0], "text/plain", response[1], location="/elsewhere")

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    s.nursery.start_soon(serve_connections, listeners, partial(serve_http, app=app), 8)
    url = parse_url(f" http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/secret ")
    s.wake(Webhook(open_web_client(100), url, KEY, s.replies, timeout=timeout).handle)
    return requests


async def test_a_webhook_is_signed_and_retried_under_one_id(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "nonsense://")
    async with scene(tmp_path) as s:
        requests = await hook(s, (500, b"oops"), (204, b""), (200, "\ufeffé\r\n".encode()))
        await s.say("one é")
        await s.say("two")
        assert await s.heard() == "é"
    assert requests[0] == requests[1] and requests[1][1] != requests[2][1]
    assert [text for _, _, text in requests] == ["one é", "one é", "two"]


@pytest.mark.parametrize(
    ("response", "cause"),
    [((307, b""), "a redirect"), ((200, b"x" * 101), "over 100 bytes"), (None, "--timeout")],
)
async def test_a_webhook_that_misbehaves_leaves_the_delivery_to_the_owner(tmp_path, response, cause):
    async with scene(tmp_path) as s:
        requests = await hook(s, response, response, timeout=PATIENCE if response else 0.3)
        await s.say("one")
        (held,) = await s.held()
    assert cause in held["rule"] and "secret" not in held["rule"]
    assert {path for path, _, _ in requests} <= {"/secret"}


def test_a_secret_is_read_as_people_save_it(tmp_path):
    path, encoded = tmp_path / "secret", b64encode(KEY).decode()
    for text in f"\ufeffwhsec_{encoded}\r\n", encoded, encoded.rstrip("="):
        path.write_text(text)
        assert read_key(path) == KEY
    for text in "whsec_c2hvcnQ=", "é" * 44:
        path.write_text(text)
        with pytest.raises(ClusterError, match="not a webhook secret"):
            read_key(path)


async def test_a_recovered_post_that_is_older_than_the_journal_waits_for_the_owner(tmp_path, monkeypatch):
    usual = notices._fields
    monkeypatch.setattr(notices, "_fields", lambda *given: usual(*given) | {"recovered": True})
    async with scene(tmp_path) as s:
        await s.say("before the loss")
        s.run("echo done")
        [held] = await s.held()
        assert "may have been handled" in held["rule"]
        await s.say("since")
        assert await s.heard() == "done" and await s.held() == [held]
        await s.bobs.tool("release_held", held_ids=[held["held_id"]])
        assert await s.heard() == "done"


def test_a_damaged_journal_is_named_before_anything_runs(tmp_path):
    with open_journal(path := tmp_path / "serve.db") as journal:
        Notes(journal, "handled", bool).put("id", True)
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(ClusterError, match=r"serve\.db.*delete it"), open_journal(path):
        pass


async def test_a_reply_stays_in_the_thread_of_its_delivery(tmp_path):
    async with scene(tmp_path) as s:
        s.run("echo done")
        await s.alice.send("agent:bob", "go", thread="order-17")
        await s.say("go")
        assert [each.thread for each in await take(s.alice.messages(), 2)] == ["order-17", None]


@pytest.mark.parametrize(
    "reason", ["half of \ud83d", "half" + "x" * limits.ATTACH_FRAME_BYTES], ids=["surrogate", "long"]
)
async def test_a_delivery_is_set_aside_whatever_the_reason_quotes(tmp_path, reason):
    async def handle(_):
        raise sharness.SetAside(reason)

    async with scene(tmp_path) as s:
        s.wake(handle)
        await s.say("go")
        assert (await s.held())[0]["rule"].startswith("runtime: half")


@pytest.mark.parametrize("senders", [("alice", "alice", "alice"), ("alice", "carol")])
async def test_a_reply_to_an_absent_peer_holds_up_no_delivery(tmp_path, monkeypatch, senders):
    monkeypatch.setattr(limits, "WAKE_SEND_TIMEOUT", 2 * PATIENCE)
    with trio.fail_after(PATIENCE):
        async with agents(tmp_path, "bob", *sorted(set(senders))) as (bobs, *peers):
            for peer in peers:
                async with peer.connect() as endpoint:
                    for _ in range(senders.count(peer.name)):
                        await endpoint.send("agent:bob", "hello")
            while len((await bobs.tool("read_inbox"))["deliveries"]) < len(senders):
                await trio.sleep(0.02)
            for peer in peers:
                await peer.stop()
            async with bobs.connect() as bob, trio.open_nursery() as nursery:
                replies, handled = Replies(bob, journal := sqlite3.connect(":memory:")), []

                async def handle(delivery):
                    if not handled:
                        await until(others_wait)
                    handled.append(delivery)
                    await replies.post(delivery, "noted")

                nursery.start_soon(partial(wake, bob, handle, journal, jobs=1, attempts=1, retry_delay=1))
                while sum(each["posts"] for each in (await bobs.tool("status"))["outbox"]) < len(senders):
                    await trio.sleep(0.02)
                nursery.cancel_scope.cancel()
