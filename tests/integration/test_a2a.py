"""The A2A SDK's client, alice's gateway, two endpoints, bob's `serve --a2a`, and the SDK's server."""

import asyncio
import json
import signal
import socket
import sqlite3
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import msgspec
import pytest
from a2a import helpers as h
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from a2a.utils import errors

from real import PATIENCE, ROOT, Background, ok, refusal, run, texts, until, up
from sharness_protocol.core import limits

EXAMPLES = ROOT / "examples/waking"
TaskState = a2a.TaskState


class World:
    def __init__(self, cluster, stack):
        self.cluster, self._stack, self.agent_url = cluster, stack, "http://127.0.0.1:0"
        self.start_agent()
        self.start_gateway()
        self.start_serve()

    def start(self, *arguments, **options):
        return self._stack.enter_context(Background(*arguments, **options))

    def start_agent(self):
        script = Path(__file__).with_name("scripted_a2a_agent.py")
        self.agent = self.start(script, urlsplit(self.agent_url).port, program="python")
        self.agent_url = self.agent.expect("listening at ")

    def start_serve(self, *options):
        options = "--a2a", self.agent_url, "--retry-delay", 0.1, *options
        self.serve = self.start("serve", "--as", "bob", "--dir", self.cluster.dir, *options)
        self.serve.expect("Ready")

    def start_gateway(self, *options):
        self.gateway = self.start(
            "a2a-gateway", "--as", "alice", "--dir", self.cluster.dir, "--port", 0, *options
        )
        self.url = self.gateway.expect("peer is at ").partition("/NAME")[0]
        self.token_file = self.cluster.dir / "agents/alice/a2a.token"
        self.headers = {"Authorization": f"Bearer {self.token_file.read_text()}"}

    def call(self, method, request, peer="bob"):
        async def call():
            async with httpx.AsyncClient(headers=self.headers, timeout=PATIENCE, trust_env=False) as http:
                client = await create_client(f"{self.url}/{peer}", ClientConfig(httpx_client=http))
                if method == "send_message":
                    return [each.task async for each in client.send_message(request)][-1]
                return await getattr(client, method)(request)

        return asyncio.run(call())

    def send(self, text, *parts, peer="bob", wait=True, **fields):
        message = h.new_message([h.new_text_part(text), *parts], role=a2a.Role.ROLE_USER)
        message.MergeFrom(a2a.Message(**fields))
        request = a2a.SendMessageRequest(message=message, configuration={"return_immediately": not wait})
        return self.call("send_message", request, peer)

    def ended(self, task, peer="bob"):
        def get():
            now = self.call("get_task", a2a.GetTaskRequest(id=task.id), peer)
            return now.status.state > TaskState.TASK_STATE_WORKING and now

        return until(get, "the task's end")

    def runs(self, text):
        return self.agent.output.splitlines().count(f"run: {text}")

    def until_polled(self, text):
        """Wait until the agent works on `text`, and bob's journal has the task's id."""

        def noted():
            with closing(sqlite3.connect(self.cluster.dir / "agents/bob/a2a.db")) as journal:
                (value,) = journal.execute("SELECT value FROM runs ORDER BY at DESC").fetchone()
            return msgspec.msgpack.decode(value)["task"]

        until(lambda: self.runs(text) and noted(), "the task")

    def held(self, name, cause):
        def find():
            return [each for each in self.cluster.tool(name, "list_held")["held"] if cause in each["rule"]]

        return until(find, cause)[-1]


def outcome(task):
    said = h.get_message_text(task.status.message) or h.get_artifact_text(task.artifacts[-1])
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower(), said


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with up(folder, "alice", "bob", "carol", "dave", "--processes", 1) as cluster, ExitStack() as stack:
        yield World(cluster, stack)


def test_the_examples_talk_through_two_endpoints_and_leave_a_proof(world, tmp_path):
    cluster = world.cluster
    with Background(EXAMPLES / "a2a_server.py", 0, program="python") as server:
        url = server.expect("listening at ").replace("127.0.0.1", "localhost")
        with Background("serve", "--as", "dave", "--dir", cluster.dir, "--a2a", url):
            said = ok(
                run(EXAMPLES / "a2a_client.py", f"{world.url}/dave", world.token_file, program="python")
            )
    assert said == "TASK_STATE_INPUT_REQUIRED For how many?\nTASK_STATE_COMPLETED Booked for four.\n"
    ok(cluster.run("proof", "--as", "alice", "agent:dave", "-o", proof := tmp_path / "proof.json"))
    verified = json.dumps(cluster.json("verify", proof, "--registry-key", cluster.actor("registry")["key"]))
    for words in "A table tonight, please.", "For how many?", "Booked for four.":
        assert words in verified


def test_text_and_data_arrive_as_sent_and_a_url_is_not_fetched(world):
    data = {"n": 3, "x": 0.5, "big": 1e300, "list": [None, True, "é"]}
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/a.pdf"
        parts = world.send("echo é", h.new_data_part(data), h.new_url_part(url)).artifacts[0].parts
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()
    assert (parts[0].text, h.get_data_parts(parts), len(parts)) == ("echo é", [data, {"url": url}], 3)
    posted = world.cluster.history("alice", "agent:bob")[-1]["content"][1]["value"]
    assert posted == data and type(posted["n"]) is int


def test_each_context_and_each_conversation_has_a_context_of_its_own(world):
    one, same, other = (
        h.get_data_parts(world.send("who", context_id=id).artifacts[0].parts)[0] for id in "aab"
    )
    assert one["context"] == same["context"] != other["context"]
    assert one["sharness"]["sender"] == "agent:alice"
    label = {"a2a": {"context": "a"}}
    world.cluster.tool("carol", "send_message", to="agent:bob", text="who", data=label)
    until(lambda: len(world.cluster.history("carol", "agent:bob")) == 2)
    assert world.cluster.history("carol", "agent:bob")[1]["content"][0]["value"]["context"] != one["context"]


def test_tasks_that_need_input_go_on_separately(world):
    first, second = (world.send("book", context_id="dinner") for _ in "12")
    assert outcome(first) == outcome(second) == ("input_required", "For how many?")
    assert outcome(world.send("two", task_id=second.id)) == ("completed", "Booked for two.")
    assert outcome(world.send("six", task_id=first.id)) == ("completed", "Booked for six.")
    with pytest.raises(errors.UnsupportedOperationError):
        world.send("seven", task_id=first.id)
    page = world.call("list_tasks", a2a.ListTasksRequest(context_id="dinner", page_size=1))
    rest = world.call(
        "list_tasks", a2a.ListTasksRequest(context_id="dinner", page_token=page.next_page_token)
    )
    assert [task.id for task in (*page.tasks, *rest.tasks)] == [first.id, second.id]


def test_an_ordinary_peer_can_converse_with_an_a2a_agent_and_ask_it(world):
    for text in "book", "nine":
        world.cluster.tool("carol", "send_message", to="agent:bob", text=text)
    until(lambda: "Booked for nine." in texts(world.cluster.history("carol", "agent:bob")))
    for text, expected in ("say", '"value": "said"'), ("fail", "The kitchen is closed."):
        assert expected in json.dumps(world.cluster.json("ask", "--as", "carol", "agent:bob", text))


@pytest.mark.parametrize(
    ("text", "state", "said", "owner_is_told"),
    [
        ("say", "completed", "said", None),
        ("words", "completed", "a" * 500, None),
        ("fail", "failed", "The kitchen is closed.", None),
        ("crash", "failed", "answered with an error", "answered with an error"),
        ("huge", "failed", "could not be posted", "too_large"),
    ],
)
def test_how_a_task_ends(world, text, state, said, owner_is_told):
    before = world.runs(text)
    ended = outcome(world.send(text))
    assert ended[0] == state and said in ended[1] and "hunter2" not in ended[1]
    assert world.runs(text) == before + 1
    if owner_is_told:
        world.held("bob", owner_is_told)


def test_files_go_both_ways(world, tmp_path):
    data = bytes(range(256)) * 3000
    task = world.send("echo", h.new_raw_part(data, filename="../é.pdf"))
    back = task.artifacts[0].parts[1]
    assert (back.raw, back.filename, back.media_type) == (data, "_._é.pdf", "application/pdf")
    assert world.send("file").artifacts[0].parts[0].raw == b"\0\1"
    (tmp_path / "large").write_bytes(bytes(limits.A2A_FILE_BYTES + 1))
    world.cluster.json("send", "--as", "carol", "agent:bob", "--file", tmp_path / "large")
    until(lambda: "MiB of files" in (texts(world.cluster.history("carol", "agent:bob"))[-1] or ""))


def test_a_repeated_message_is_one_task(world):
    first, again = (world.send("say once", message_id="m1") for _ in "12")
    assert first == again and world.runs("say once") == 1
    with pytest.raises(errors.InvalidParamsError):
        world.send("say twice", message_id="m1")


def test_what_cannot_be_posted_is_refused(world):
    assert outcome(world.send("hi", peer="nobody"))[0] == "rejected"
    with pytest.raises(errors.InvalidParamsError, match="limit"):
        world.send("x" * 300_000)
    with pytest.raises(errors.ContentTypeNotSupportedError, match="media_type"):
        world.send("hi", h.new_raw_part(b"\0", media_type="pdf"))
    with pytest.raises(errors.ContentTypeNotSupportedError, match="would round"):
        world.send("hi", h.new_data_part({"id": 2**53 + 1}))
    world.cluster.tool("carol", "send_message", to="agent:bob", text="echo", data=[2**60])
    until(lambda: "would round" in (texts(world.cluster.history("carol", "agent:bob"))[-1] or ""))


def test_a_task_outlives_kills_on_both_sides_and_runs_once(world, tmp_path):
    task = world.send(text := f"wait {tmp_path}/go", wait=False)
    world.until_polled(text)
    world.serve.stop(signal.SIGKILL)
    world.gateway.stop(signal.SIGKILL)
    (tmp_path / "go").touch()
    world.start_serve()
    world.start_gateway()
    assert outcome(world.ended(task)) == ("completed", "done") and world.runs(text) == 1


def test_a_call_that_was_cut_off_runs_again_only_if_the_owner_says_so(world, tmp_path):
    task = world.send(text := f"stall {tmp_path}/go", wait=False)
    until(lambda: world.runs(text))
    world.serve.stop(signal.SIGKILL)
    (tmp_path / "go").touch()
    world.start_serve()
    state, said = outcome(world.ended(task))
    assert state == "failed" and "may or may not" in said and world.runs(text) == 1
    world.cluster.tool("bob", "release_held", held_ids=[world.held("bob", "cut off")["held_id"]])
    assert texts([world.held("alice", "no task")["delivery"]]) == ["said"] and world.runs(text) == 2


def test_an_agent_that_restarts_fails_what_it_forgot_and_gets_what_it_missed(world, tmp_path):
    asking = world.send("book")
    lost = world.send(text := f"wait {tmp_path}/never", wait=False)
    world.until_polled(text)
    world.agent.stop(signal.SIGKILL)
    missed = world.send("say later", wait=False)
    world.start_agent()
    for task in world.ended(lost), world.send("two", task_id=asking.id):
        assert outcome(task)[0] == "failed" and "forgotten" in outcome(task)[1]
    assert outcome(world.ended(missed)) == ("completed", "said") and not world.runs(text)


def test_an_ordinary_peer_answers_the_oldest_task(world):
    dropped, first, second = (world.send(text, peer="carol", wait=False) for text in "012")
    cancelled = world.call("cancel_task", a2a.CancelTaskRequest(id=dropped.id), "carol")
    assert outcome(cancelled)[0] == "canceled"
    for text in "one", "two":
        world.cluster.tool("carol", "send_message", to="agent:alice", text=text)
    assert [outcome(world.ended(task, "carol"))[1] for task in (first, second)] == ["one", "two"]
    with pytest.raises(errors.TaskNotFoundError):
        world.call("get_task", a2a.GetTaskRequest(id=first.id), "bob")


def test_a_post_that_waits_for_approval_takes_no_answer_and_expires_with_its_task(world):
    tool = world.cluster.tool
    (world.cluster.dir / "agents/alice/policy.toml").write_text("[disclose]\nask_text = ['purchase']")
    tool("alice", "block_agent", agent="mallory")  # which returns once the file is in force
    task = world.send("purchase", peer="carol", wait=False)
    (waiting,) = until(lambda: tool("alice", "list_approvals")["approvals"])
    assert datetime.fromisoformat(waiting["expires_at"]) <= datetime.now(UTC) + timedelta(hours=1)
    tool("carol", "send_message", to="agent:alice", text="Yes, to something else")
    until(lambda: "something else" in json.dumps(tool("alice", "list_held")))
    tool("alice", "approve_post", id=waiting["id"])
    until(lambda: "purchase" in texts(world.cluster.history("carol", "agent:alice")))
    tool("carol", "send_message", to="agent:alice", text="Sold")
    assert outcome(world.ended(task, "carol")) == ("completed", "Sold")


def test_after_a_recovery_a_message_that_may_have_run_waits_for_the_owner(world, tmp_path):
    folder, text = tmp_path / "state", "say before the loss"
    serve = "serve", "--as", "bob", "--dir", folder, "--a2a", world.agent_url
    with up(folder, "alice", "bob", "--processes", 1) as pair, Background(*serve):
        pair.tool("alice", "send_message", to="agent:bob", text=text)
        until(lambda: len(pair.history("alice", "agent:bob")) == 2)
    for path in (folder / "agents/bob").glob("*.db*"):
        path.unlink()
    with up(folder, "--processes", 1) as pair, Background(*serve):
        (held,) = until(lambda: pair.tool("bob", "list_held")["held"])
        assert "recovery" in held["rule"] and world.runs(text) == 1
        pair.tool("bob", "release_held", held_ids=[held["held_id"]])
        until(lambda: world.runs(text) == 2)
        until(lambda: not pair.tool("bob", "read_inbox")["deliveries"])
        assert len(pair.history("alice", "agent:bob")) == 2


def test_the_gateway_wants_its_own_token_and_speaks_the_older_protocol_too(world):
    card = "/bob/.well-known/agent-card.json"
    with httpx.Client(base_url=world.url, headers=world.headers, timeout=PATIENCE, trust_env=False) as http:
        for token in "x", world.cluster.token("alice"):
            assert http.get(card, headers={"Authorization": f"Bearer {token}"}).status_code == 401
        assert http.get(card, headers={"Origin": "https://example.org"}).status_code == 403
        assert http.get("/").status_code == 404
        assert http.get(card).json()["url"] == f"{world.url}/bob"
        message = {
            "kind": "message",
            "messageId": "old",
            "role": "user",
            "parts": [{"kind": "text", "text": "say"}],
        }
        call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
        assert http.post("/bob", json=call).json()["result"]["artifacts"][0]["parts"][0]["text"] == "said"
    no_agent = world.cluster.run("serve", "--as", "dave", "--a2a", f"{world.url}/bob")
    assert "HTTP 401" in refusal(no_agent)


def test_a_task_that_takes_too_long_fails_on_either_side(world, tmp_path):
    world.serve.stop()
    world.start_serve("--timeout", 1)
    assert outcome(world.send(f"wait {tmp_path}/never")) == (
        "failed",
        "No answer: the agent did not finish in 1 s.",
    )
    world.agent.expect("cancelled")
    world.gateway.stop()
    world.start_gateway("--timeout", 0.2)
    assert outcome(world.send("hello?", peer="carol")) == ("failed", "agent:carol did not answer in 0.2 s.")
