"""`mcp-stdio` against an endpoint that fails at chosen moments. tests/system has the real one."""

import pytest
import trio

from sharness.attach.mcp_stdio import _Bridge
from sharness.client.tool_calls import ToolError, Unanswered
from sharness.tools.table import TOOLS
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure

POST = {"to": "agent:bob", "text": "hi"}
DOWN, CUT = Unanswered("unavailable", "down"), Unanswered("interrupted", "cut")


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(limits, "BRIDGE_RETRY_DELAY", 0.01)
    monkeypatch.setattr(limits, "BRIDGE_PATIENCE", 1)


class Scripted(_Bridge):
    """Meets these outcomes in turn, and then the last one for ever."""

    def __init__(self, *outcomes):
        self.outcomes, self.calls = list(outcomes), []

    def _once(self, hang_up, tool, arguments):
        self.calls.append(arguments)
        outcome = self.outcomes.pop(0) if len(self.outcomes) > 1 else self.outcomes[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def failure(self, tool, arguments):
        with pytest.raises(Failure) as raised:
            await self.call(TOOLS[tool], arguments)
        return raised.value


@pytest.mark.parametrize("given", [{}, {"key": None}, {"key": "mine"}])
async def test_every_try_of_a_post_has_the_same_key(given):
    bridge = Scripted(CUT, DOWN, ToolError("interrupted", "cut"), {"post_id": "1"})
    assert await bridge.call(TOOLS["send_message"], POST | given) == {"post_id": "1"}
    [key] = {call["key"] for call in bridge.calls}
    assert len(bridge.calls) == 4 and key and key == (given.get("key") or key)
    await bridge.call(TOOLS["send_message"], POST)
    assert bridge.calls[-1]["key"] != key


@pytest.mark.parametrize("then", [DOWN, ToolError("unavailable", "no Registry")])
async def test_a_post_that_may_have_been_taken_is_never_reported_as_unsent(then):
    bridge = Scripted(CUT, then)
    failure = await bridge.failure("send_message", POST)
    assert (failure.reason, failure.details) == ("interrupted", {"key": bridge.calls[0]["key"]})


async def test_an_endpoint_that_stays_down():
    assert (await Scripted(DOWN).failure("send_message", POST)).reason == "unavailable"


async def test_the_endpoints_own_failures_pass_through_at_once():
    bridge = Scripted(ToolError("unavailable", "no Registry", {"detail": 1}))
    failure = await bridge.failure("send_message", POST)
    assert (failure.message, failure.details, len(bridge.calls)) == ("no Registry", {"detail": 1}, 1)


async def test_a_wait_resumes_with_what_is_left_of_it():
    bridge, started = Scripted(CUT, {"deliveries": []}), trio.current_time()
    await bridge.call(TOOLS["read_inbox"], {"wait_seconds": "3600"})
    first, second = (call["wait_seconds"] for call in bridge.calls)
    assert limits.TOOL_WAIT >= first > second >= limits.TOOL_WAIT - (trio.current_time() - started)
