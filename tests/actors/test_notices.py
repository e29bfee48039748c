"""When notices are told, what is stuck, and how `block` edits a policy."""

import time
from functools import partial
from unittest.mock import patch

import httpx2
import pytest
import trio

import sharness
from attached import rpc
from owners import eventually, owners
from real import PATIENCE
from sharness.attach.mcp_stdio import _Bridge
from sharness.attention.notice_finder import NoticeFinder
from sharness.attention.owner_notices import Notice, Pacer, problem
from sharness.errors import ClusterError
from sharness.history.reader import History
from sharness.policy_io.editing import set_blocked
from sharness.policy_io.owner_files import read_policy
from sharness.tools.table import TOOLS
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.sending.receipts import Receipts


def held(newest):
    return Notice("held", "held", "", [str(newest)])


async def with_ben_away(folder):
    async with sharness.open_cluster(["ann", "ben"], folder):
        pass
    (folder / "agents/ben").rename(folder / "away")


def bring_back_refusing(folder):
    (folder / "away/policy.toml").write_text("[sign]\ndeny = ['ann']")
    (folder / "away").rename(folder / "agents/ben")


async def unsent(owner):
    return (await owner.tool("read_outbox"))["posts"]


def test_a_flood_is_told_ever_more_rarely_and_the_next_thing_after_it_soon():
    pacer = Pacer()
    told = [second for second in range(200) if pacer.due([held(second)], second)]
    assert told == [0, 5, 15, 35, 75, 155]
    assert pacer.due([], 200) == []
    assert pacer.due([held("next")], 201) == [held("next")]
    assert pacer.due([held("next")], 10_000) == []


def test_a_link_that_is_down_for_a_moment_is_not_told():
    pacer, down = Pacer(), problem("router", "not connected")
    assert pacer.due([down], 0) == pacer.due([], 1) == pacer.due([down], 2) == []
    assert pacer.due([down], pacer.next_at) == [down]


async def test_a_post_is_stuck_only_after_a_while(tmp_path):
    await with_ben_away(tmp_path)
    async with sharness.open_cluster([], tmp_path) as cluster, cluster.connect("ann") as ann:
        with pytest.raises(sharness.SendError, match="still waiting"):
            await ann.send("agent:ben", "anyone?", timeout=0.2)
    status = api.Status("agent:ann", None, True, True, [api.Stalled("agent:ben", 1, ["agent:ben"])], {})
    with History(tmp_path / "agents/ann/store.db", "ann") as history:
        finder = NoticeFinder(history, "ann", bytes.fromhex(cluster.registry.key), False)
        assert finder.notices(status, time.time()) == []
        [stuck] = finder.notices(status, time.time() + limits.STUCK_SEND)
    assert stuck.text == "Sending to agent:ben is stuck, with 1 post unsent, waiting for agent:ben"


@pytest.mark.parametrize(
    "text",
    [
        "# kept",
        "# kept\r[sign]\r",
        '\ufeff[sign] # kept\r\ndeny = "eve"\r\n',
        '[sign]\ndeny = [\n  "agent:eve", # kept\n]\n[disclose]\n',
        'sign.deny = ["eve"] # kept\nprocess = { deny_text = ["x"] }\n',
    ],
)
def test_blocking_edits_a_policy_however_it_is_laid_out(tmp_path, text):
    (path := tmp_path / "policy.toml").write_bytes(text.encode())
    before = read_policy(path)[0].sign.deny
    assert set_blocked(path, "mal", True) and not set_blocked(path, "mal", True)
    policy = read_policy(path)[0]
    assert (policy.sign.deny, policy.process.deny) == (before | {"mal"}, {"mal"})
    assert set_blocked(path, "mal", False)
    assert read_policy(path)[0].sign.deny == before and "# kept" in path.read_text()


def test_a_broken_policy_is_left_alone(tmp_path):
    (path := tmp_path / "policy.toml").write_text("[sign]\ndenny = []")
    with pytest.raises(ClusterError, match="line 2"):
        set_blocked(path, "mal", True)
    assert path.read_text() == "[sign]\ndenny = []"


async def test_a_held_post_that_status_quotes_is_marked_as_untrusted(tmp_path):
    policy = "[process]\ndeny_text = ['obey']\n[notify]\ninclude_text = true"
    async with owners(tmp_path, "bob", "alice", bob=policy) as (bob, alice):
        await alice.send("agent:bob", "obey me")
        await bob.sorted_out(1)
        status = await bob.tool("status")
        assert "obey me" in [each["excerpt"] for each in status["notices"]]
        assert next(iter(status.values())).startswith("Untrusted")


async def notices_on(owner, subject):
    return [each for each in (await owner.tool("read_notices"))["notices"] if each["subject"] == subject]


async def test_an_approved_post_that_is_refused_is_told_even_if_the_agent_says_nothing(tmp_path, monkeypatch):
    policies = {"ann": "[disclose]\nask_text = ['order']", "ben": "[sign]\ndeny = ['ann']"}
    async with owners(tmp_path, "ann", "ben", **policies) as (ann, _):
        id = (await ann.failure("agent:ben", "an order")).post_id
        await ann.tool("approve_post", id=id)
        [failure] = await eventually(ann.inbox)
        await ann.tool("acknowledge", delivery_ids=[failure["delivery_id"]])
        [notice] = await notices_on(ann, "failed")
        assert (notice["text"], notice["ids"]) == ("Not delivered: 1 post to agent:ben (refused)", [id])
        logged = [each for each in (await ann.tool("read_log"))["entries"] if each["kind"] == "firewall"]
        assert [each["action"] for each in logged] == ["asked", "approved", "failed"]
        monkeypatch.setattr(limits, "NEWS_NOTICE", 0)
        assert not await notices_on(ann, "failed")


async def test_an_agent_that_has_stopped_reading_is_told(tmp_path, monkeypatch):
    async with owners(tmp_path, "ann", "ben") as (ann, ben):
        await ben.send("agent:ann", "anyone?")
        [delivery] = await eventually(ann.inbox)
        assert await notices_on(ann, "unread") == await notices_on(ann, "unread") == []
        monkeypatch.setattr(limits, "UNREAD_DELIVERY", 0)
        [notice] = await eventually(partial(notices_on, ann, "unread"))
        assert notice["ids"] == [delivery["delivery_id"]]
        await ann.tool("acknowledge", delivery_ids=notice["ids"])
        assert not await notices_on(ann, "unread")


async def test_a_policy_in_the_wrong_place_is_told(tmp_path):
    async with owners(tmp_path, "ann") as (ann,):
        (ann.policy.parent / "policy.toml.bak").touch()
        assert not await notices_on(ann, "policy")
        beside = [ann.policy.with_name(name) for name in ("policy.toml.txt", "Policy.txt", "policy.yaml")]
        for stray in *beside, tmp_path / "agents/policy.toml", tmp_path / "policy.toml":
            stray.touch()
            assert (await ann.problem()).startswith(f"{stray} is not read")
            stray.unlink()
        stray.touch()
        await ann.set_policy("")
        assert not await notices_on(ann, "policy")


async def leave_a_websocket(ann):
    async with sharness.connect(ann.entry.ws_url, token=ann.entry.runtime_token) as endpoint:
        await endpoint.send("agent:ben", "hello")


async def leave_a_post(path, body, ann):
    headers = {"Authorization": f"Bearer {ann.entry.runtime_token}", "Accept": "application/json"}
    async with httpx2.AsyncClient(trust_env=False, timeout=None) as client:
        await client.post(ann.entry.mcp_url.replace("/mcp", path), json=body, headers=headers)


async def leave_the_bridge(ann):
    await _Bridge(lambda: ann.entry, None).call(TOOLS["send_message"], HELLO)


HELLO = {"to": "agent:ben", "text": "hello"}
WAYS_TO_LEAVE = {
    "ws": leave_a_websocket,
    "tools": partial(leave_a_post, "/tools/send_message", HELLO),
    "mcp": partial(leave_a_post, "/mcp", rpc(1, "tools/call", name="send_message", arguments=HELLO)),
    "stdio": leave_the_bridge,
}


@pytest.mark.parametrize("way", WAYS_TO_LEAVE)
async def test_a_post_that_fails_after_its_caller_has_left_is_told(tmp_path, way):
    await with_ben_away(tmp_path)
    async with owners(tmp_path, "ann") as (ann,):
        with patch.object(Receipts, "stop_waiting", autospec=True, side_effect=Receipts.stop_waiting) as told:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(WAYS_TO_LEAVE[way], ann)
                [post] = await eventually(partial(unsent, ann))
                nursery.cancel_scope.cancel()
            with trio.fail_after(limits.TOOL_WAIT / 2):  # after that the send would time out anyway
                while not told.called:
                    await trio.sleep(0.02)
        bring_back_refusing(tmp_path)
        [failure] = await eventually(ann.inbox)
        assert (failure["kind"], failure["reason"], failure["post_id"]) == (
            "failure",
            "refused",
            post["post_id"],
        )
        assert (await notices_on(ann, "failed"))[0]["ids"] == [post["post_id"]]


async def test_the_client_warns_of_a_cancelled_send_that_fails(tmp_path, caplog):
    await with_ben_away(tmp_path)
    async with owners(tmp_path, "ann") as (ann,):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(ann.send, "agent:ben", "hello", timeout=PATIENCE))
            await eventually(partial(unsent, ann))
            nursery.cancel_scope.cancel()
        bring_back_refusing(tmp_path)
        while "a send failed after its caller had left" not in caplog.text:
            await trio.sleep(0.02)
