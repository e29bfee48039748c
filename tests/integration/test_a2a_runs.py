"""What `serve --a2a` does when a delivery comes again, with an HTTP+JSON agent that is a function."""

import json
import sqlite3

import httpx2
import pytest
import trio

from sharness import Delivery, SetAside
from sharness.waking.a2a_agent import A2aAgent
from sharness.waking.waker import AttemptFailed

URL = "http://127.0.0.1:1/"
CARD = {"supportedInterfaces": [{"url": URL, "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}]}
INFO = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "TASK_NOT_FOUND"}
FORGOTTEN = {"error": {"code": 404, "message": "no such task", "details": [INFO]}}


class Bench:
    """The agent leaves a new task in `state`, and has forgotten it by the next request."""

    endpoint = None

    def __init__(self, state, forgotten=FORGOTTEN):
        self.state, self.forgotten, self.runs, self.posts = state, forgotten, 0, []
        self.polling_fails = False
        web = httpx2.AsyncClient(transport=httpx2.MockTransport(self.respond))
        self.agent = A2aAgent(self, web, httpx2.URL(URL), sqlite3.connect(":memory:"), timeout=60)

    def respond(self, request):
        if request.url.path.endswith("card.json"):
            return httpx2.Response(200, json=CARD)
        if request.method == "GET" and self.polling_fails:
            raise AttemptFailed
        if request.method == "GET" or "taskId" in json.loads(request.content)["message"]:
            return httpx2.Response(404, json=self.forgotten)
        self.runs += 1
        return httpx2.Response(200, json={"task": {"id": "t", "status": {"state": self.state}}})

    async def post(self, delivery, content, slot):
        self.posts.append(content[0]["text"])

    def deliver(self, id, post_id, **fields):
        fields |= {"delivery_id": id, "post_id": post_id, "kind": "message", "address": "agent:alice"}
        fields["content"] = [{"type": "text", "text": "book"}]
        trio.run(self.agent.handle, Delivery(json.dumps(fields).encode(), None))


@pytest.mark.parametrize("body", [FORGOTTEN, {"message": "no such task"}])
def test_a_forgotten_task_does_not_take_every_later_message(body):
    bench = Bench("TASK_STATE_INPUT_REQUIRED", body)
    bench.deliver("1", "first")
    with pytest.raises(SetAside, match="forgotten"):
        bench.deliver("2", "second")
    bench.deliver("3", "third")
    assert bench.runs == 2 and "forgotten" in bench.posts[1]


def test_a_second_recovery_is_not_a_release():
    bench = Bench("TASK_STATE_COMPLETED")
    for id in "12":
        with pytest.raises(SetAside, match="recovery"):
            bench.deliver(id, "post", recovered=True)
    bench.deliver("3", "post", recovered=True, retried=True)
    assert bench.runs == 1


@pytest.mark.parametrize("marks", [{"retried": True}, {"recovered": True}])
def test_a_run_that_fails_under_a_later_delivery_id_needs_exactly_one_release(marks):
    bench = Bench("TASK_STATE_WORKING")
    bench.polling_fails = True
    with pytest.raises(AttemptFailed):
        bench.deliver("1", "post")
    bench.polling_fails, bench.state = False, "TASK_STATE_COMPLETED"
    for _ in "before", "and after a crash":
        with pytest.raises(SetAside, match="forgotten"):
            bench.deliver("2", "post", **marks)
    assert bench.runs == 1
    bench.deliver("3", "post", **marks | {"retried": True})
    assert bench.runs == 2
