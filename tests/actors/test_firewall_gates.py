"""Each gate, in a running endpoint."""

import pytest
import trio

from owners import owners, words
from sharness.client.tool_calls import ToolError
from sharness_protocol.firewall.credentials import issue, revoke

STUDENTS = "[rely]\ncredentials = [{ claim = 'student', issuer = 'agent:registrar' }]"


async def test_a_stranger_is_refused_at_once_and_leaves_only_a_decision(tmp_path):
    async with owners(tmp_path, "bob", "alice", "eve", bob="[sign]\nallow = ['alice']") as (bob, alice, eve):
        # Not `pending`, which is what waiting out the timeout would give.
        assert (await eve.failure("agent:bob", "psst")).reason == "refused"
        assert (await eve.failure("group:alice,bob", "psst")).reason == "refused"
        await alice.send("agent:bob", "hello")
        assert await bob.sorted_out(1) == (["hello"], {})
        assert await alice.inbox() == []
        assert set(await bob.rules()) == {"sign.allow: agent:eve is not listed"}
        conversations = (await bob.tool("search_conversations"))["conversations"]
        assert [one["address"] for one in conversations] == ["agent:alice"]
        await bob.set_policy("")
        await eve.send("agent:bob", "may I now?")


async def test_sign_judges_content_group_size_and_principal(tmp_path):
    policy = "[sign]\ndeny_text = ['wire']\nmax_group_size = 2"
    async with owners(tmp_path, "bob", "alice", "carol", bob=policy) as (bob, alice, _):
        await alice.send("agent:bob", "hello")
        assert (await alice.failure("agent:bob", "wire it")).reason == "refused"
        assert (await alice.failure("group:bob,carol", "hello")).reason == "refused"
        await bob.send("agent:alice", "its own posts may say wire")
        principal = (await alice.tool("status"))["card"]["principal"]
        await bob.set_policy(f"[sign]\ndeny_principals = ['{principal}']")
        assert (await alice.failure("agent:bob", "hello")).reason == "refused"
        rules = [rule.partition(":")[0] for rule in await bob.rules()]
        assert rules == ["sign.deny_text", "sign.max_group_size", "sign.deny_principals"]


@pytest.mark.parametrize("size", [2, 3, 4])
async def test_a_refusal_never_stalls_the_others(tmp_path, size):
    names = ["alice", "bob", "carol", "dave"][:size]
    policy = "[sign]\ndeny_text = ['^bad']"
    async with owners(tmp_path, *names, **dict.fromkeys(names[1:], policy)) as members:
        outcomes = {}

        async def send(name, member, text):
            address = "group:" + ",".join(names) if size > 2 else f"agent:{({*names} - {name}).pop()}"
            if text.startswith("bad"):
                outcomes[text] = (await member.failure(address, text)).reason
            else:
                outcomes[text] = (await member.send(address, text)).address

        await send("alice", members[0], "opening")
        async with trio.open_nursery() as nursery:
            for number in range(4):
                nursery.start_soon(send, "alice", members[0], f"bad {number}")
                for name, member in zip(names, members, strict=True):
                    nursery.start_soon(send, name, member, f"{name} {number}")
        assert {outcomes[f"bad {number}"] for number in range(4)} == {"refused"}
        delivered, _ = await members[1].sorted_out(1 + 4 * (size - 1))
        assert set(delivered) == {text for text in outcomes if not text.startswith(("bad", "bob"))}


async def test_one_members_refusal_does_not_veto_a_group_of_four(tmp_path):
    policy = "[sign]\ndeny_text = ['bad']\n[process]\ndeny_text = ['bad']"
    async with owners(tmp_path, "alice", "bob", "carol", "dave", bob=policy) as (alice, bob, *_):
        for text in "opening", "bad", "after":
            await alice.send("group:bob,carol,dave", text)
        assert await bob.sorted_out(3) == (["opening", "after"], {"bad": "process.deny_text: pattern 1"})


async def test_held_posts_survive_a_restart_and_are_released_or_dropped(tmp_path):
    async with owners(tmp_path, "bob", "eve", bob="[process]\ndeny = ['eve']") as (bob, eve):
        for text in "abc":
            await eve.send("agent:bob", text)
        assert await bob.sorted_out(3) == ([], dict.fromkeys("abc", "process.deny: agent:eve"))
        before = await bob.held()
    async with owners(tmp_path, "bob", "eve") as (bob, eve):
        first = await bob.tool("list_held", limit=2)
        rest = await bob.tool("list_held", limit=1, cursor=first["cursor"])
        assert (first["held"] + rest["held"], rest["cursor"]) == (before, None)
        for unclear in {}, {"held_ids": []}, {"all": True, "address": "agent:eve"}:
            with pytest.raises(ToolError, match="`all`"):
                await bob.tool("drop_held", **unclear)
        for expected in 1, 0:
            assert await bob.tool("release_held", held_ids=before[1]["held_id"]) == {"released": expected}
        assert await bob.tool("drop_held", address="Agent: Eve") == {"dropped": 2}
        assert await bob.sorted_out(1) == (["b"], {})
        assert list(map(words, (await bob.tool("read_history", address="agent:eve"))["posts"])) == list("abc")
        actions = [one["action"] for one in (await bob.tool("read_decisions"))["decisions"]]
        assert actions == ["held"] * 3 + ["released", "dropped", "dropped"]


async def test_disclose_stops_posts_before_they_leave(tmp_path):
    policy = "[disclose]\ndeny_secrets = true\n[[disclose.rules]]\ndeny_text = ['salary']\nexcept_to = ['hr']"
    async with owners(tmp_path, "alice", "bob", "hr", alice=policy) as (alice, bob, _):
        for to, text in (
            ("agent:bob", "my salary"),
            ("group:bob,hr", "my salary"),
            ("agent:hr", "AKIA" + "A" * 16),
        ):
            failure = await alice.failure(to, text)
            assert failure.reason == "blocked" and text not in failure.message
        await alice.send("agent:hr", "my salary")
        await alice.send("agent:bob", "lunch?")
        assert await bob.sorted_out(1) == (["lunch?"], {})
        assert (await alice.rules())[-1] == "disclose.deny_secrets: AWS access key"


async def test_rely_believes_only_the_issuer_and_remembers_across_restarts(tmp_path):
    async with owners(tmp_path, "library", "registrar", "bob") as (library, registrar, bob):
        await registrar.send("agent:library", [issue("student", "bob")])  # before any policy asks for it
        await library.set_policy(STUDENTS)
        await bob.send("agent:library", "enrolled")
    async with owners(tmp_path, "library", "registrar", "bob") as (library, registrar, bob):
        await bob.send("agent:library", "still enrolled")
        await registrar.send("agent:library", [revoke("student", "bob")])
        await bob.send("agent:library", [{"type": "text", "text": "self-made"}, issue("student", "bob")])
        await bob.send("agent:library", "revoked")
        delivered, held = await library.sorted_out(6)
        assert list(filter(None, delivered)) == ["enrolled", "still enrolled"]
        assert list(held) == ["self-made", "revoked"] and held["revoked"].startswith("rely.credentials")


async def test_rates_are_per_sender(tmp_path):
    policy = "[sign]\nposts_per_minute = 3\n[process]\nposts_per_minute = 2"
    async with owners(tmp_path, "bob", "alice", "eve", bob=policy) as (bob, alice, eve):
        for text in "123":
            await eve.send("agent:bob", text)
        assert (await eve.failure("agent:bob", "4")).reason == "refused"
        await alice.send("agent:bob", "mine")
        held = {"3": "process.posts_per_minute: more than 2 from agent:eve"}
        assert await bob.sorted_out(4) == (["1", "2", "mine"], held)


async def test_a_fast_loop_is_held_until_the_owner_settles_it(tmp_path):
    async with owners(tmp_path, "bob", "alice", bob="[loop_breaker]\nlimits = [[3, 600]]") as (bob, alice):
        for number in range(6):
            await alice.send("agent:bob", f"burst {number}")  # nobody answers, so none is a turn
        for number in range(5):
            await bob.send("agent:alice", "thanks")
            await alice.send("agent:bob", f"turn {number}")
        delivered, held = await bob.sorted_out(11)
        assert (len(delivered), list(held)) == (9, ["turn 3", "turn 4"])
    async with owners(tmp_path, "bob", "alice") as (bob, alice):
        assert "agent:alice (loop_breaker.limits" in await bob.problem("loop_breaker")
        await bob.tool("release_held", all=True)
        assert (await bob.tool("status"))["problems"] == {}
        await bob.send("agent:alice", "thanks")
        await alice.send("agent:bob", "afresh")
        delivered, held = await bob.sorted_out(12)
        assert (delivered[-3:], held) == (["turn 3", "turn 4", "afresh"], {})
