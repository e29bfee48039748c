"""The policy file and the owner's check, as they are saved, broken and mended."""

import json
import os
import sys

import psutil
import pytest
import trio

import sharness
from owners import eventually, owners, write_files
from sharness.policy_io.live import LivePolicy
from sharness_protocol.core import limits

CLOSED = "[sign]\ndeny = ['eve']\n"


def checking(*gates, default="deny", deadline=20):
    table = f"[check]\nfile = 'check.py'\ngates = {list(gates)}\n"
    return f"{table}default = '{default}'\ndeadline_seconds = {deadline}"


def workers():
    return [one for one in psutil.Process().children() if "sharness.policy_io.worker" in one.cmdline()]


async def test_a_broken_or_deleted_file_keeps_the_last_good_policy(tmp_path):
    async with owners(tmp_path, "bob", "eve", bob=CLOSED) as (bob, eve):
        for spoil, saying in [
            (lambda: bob.policy.write_text("[sign]\n\ndenny = []"), "line 3: sign.denny: unknown key"),
            (lambda: bob.policy.write_bytes(b"\n# caf\xe9"), "line 2: this is not UTF-8"),
            (lambda: bob.policy.write_text(checking("sign")), "cannot read"),
            (bob.policy.unlink, "is gone"),
            (bob.policy.mkdir, "directory"),
        ]:
            spoil()
            assert "last good policy" in await bob.problem(saying=saying)
            assert (await eve.failure("agent:bob", "now?")).reason == "refused"
        bob.policy.rmdir()
        await bob.set_policy("\ufeff# open\r\n")
        await eve.send("agent:bob", "now?")
        assert bob.entry.restarts == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a file's writers")
async def test_a_file_in_mid_save_is_not_used_however_long_it_takes(tmp_path):
    async with owners(tmp_path, "bob", "eve", bob=CLOSED) as (bob, eve):
        with bob.policy.open("w") as saving:
            await bob.problem(saying="still being written")
            assert (await eve.failure("agent:bob", "now?")).reason == "refused"
            saving.write("[process]\ndeny = ['eve']")
        await bob.in_force()
        await eve.send("agent:bob", "now?")
        assert list((await bob.sorted_out(1))[1]) == ["now?"]


async def test_a_file_that_keeps_changing_is_used_only_once_it_rests(tmp_path, autojump_clock):
    autojump_clock.autojump_threshold = 0.02
    path, changes = tmp_path / "policy.toml", []
    live = LivePolicy(path)
    live.on_change = changes.append
    async with trio.open_nursery() as nursery:
        await nursery.start(live.run)
        for size in range(20):
            path.write_text(" " * size)
            await trio.sleep(limits.POLICY_SETTLE / 3)
        path.write_text(CLOSED)
        while not changes:
            await trio.sleep(limits.POLICY_POLL)
        nursery.cancel_scope.cancel()
    assert [change.policy.sign.deny for change in changes] == [{"eve"}]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"policy": "\n[sing]"}, r"policy.toml, line 2: .*did you mean sign"),
        ({"policy": checking("sign")}, r"cannot read .*check.py"),
        ({"policy": checking("sign"), "check": "\ndef check(:"}, r"check.py, line 2: SyntaxError"),
        ({"policy": checking("sign"), "check": "import nowhere"}, r"line 1: ModuleNotFoundError"),
        ({"policy": checking("sign"), "check": "x = 1"}, r"no function check\(post\)"),
        ({"policy": checking("sign"), "check": "def check(): ..."}, "must take one argument"),
        ({"policy": checking("sign"), "check": "import os; os._exit(0)"}, "check.py ended"),
    ],
)
async def test_without_a_good_policy_the_endpoint_does_not_start(tmp_path, files, message):
    write_files(tmp_path, "bob", **files)
    with pytest.raises(sharness.ClusterError, match=message):
        async with sharness.open_cluster(["bob"], tmp_path):
            pass
    assert workers() == []


@pytest.mark.parametrize(
    "start",
    [
        "def check(post):\n    print('noise')",
        "import asyncio\nasync def check(post):\n    await asyncio.sleep(0)",
        "import trio\nasync def check(post):\n    await trio.sleep(0)",
    ],
    ids=["sync", "asyncio", "trio"],
)
async def test_the_owners_check_at_each_gate(tmp_path, start):
    check = start + "\n    return post.text != post.gate, f'{post.sender} in {len(post.members)}'"
    write_files(tmp_path, "bob", check=check)
    async with owners(tmp_path, "bob", "eve", bob=checking("sign", "process", "disclose")) as (bob, eve):
        assert (await eve.failure("agent:bob", "sign")).reason == "refused"
        for text in "process", "disclose":
            await eve.send("agent:bob", text)
        assert await bob.sorted_out(2) == (["disclose"], {"process": "check: agent:eve in 2"})
        assert "check: agent:bob in 2" in (await bob.failure("agent:eve", "disclose")).message
        exported = await bob.tool("export_proof", address="agent:eve")
        assert (exported["posts"], list(exported["withheld"].values())) == (1, ["check: agent:bob in 1"])
    assert workers() == []


FAILING = """
import os, re, time
def check(post):
    match post.text:
        case "slow": time.sleep(1000)
        case "spin": re.match("(a+)+$", "a" * 99 + "!")
        case "raise": raise ValueError(post.text)
        case "exit": os._exit(1)
        case "vague": return "yes"
    return post.text == "good"
"""


@pytest.mark.parametrize("default", ["allow", "deny"])
async def test_a_check_with_no_verdict_gets_the_default(tmp_path, default):
    write_files(tmp_path, "bob", check=FAILING)
    policy = checking("process", default=default, deadline=0.7)
    async with owners(tmp_path, "bob", "eve", bob=policy) as (bob, eve):
        for text in "slow", "raise", "vague", "bad", "good":
            await eve.send("agent:bob", text)
        delivered, held = await bob.sorted_out(5)
    assert held.pop("bad") == "check: denied"
    if default == "allow":
        assert (delivered, held) == (["slow", "raise", "vague", "good"], {})
    else:
        assert delivered == ["good"]
        assert held == {
            "slow": "check.default: no verdict before the deadline",
            "raise": "check.default: the check raised ValueError",
            "vague": "check.default: the check returned str, not True, False or 'ask'",
        }


@pytest.mark.parametrize("text", ["spin", "exit"])
async def test_a_check_that_hangs_or_dies_is_restarted_and_the_actor_goes_on(tmp_path, monkeypatch, text):
    monkeypatch.setattr(limits, "CHECK_OVERRUN", 0.1)
    write_files(tmp_path, "bob", check=FAILING)
    async with owners(tmp_path, "bob", "eve", bob=checking("sign", deadline=0.5)) as (bob, eve):
        bob.policy.with_name("check.py").write_text("broken(")  # the restart must not depend on the file
        await bob.problem(saying="SyntaxError")
        assert (await eve.failure("agent:bob", text)).reason == "refused"

        async def accepted():
            try:
                return await eve.send("agent:bob", "good")
            except sharness.SendError:
                return None

        await eventually(accepted)
        assert bob.entry.restarts == 0


async def test_a_slow_check_delays_only_its_conversation_and_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHECKS_AT_ONCE", 2)
    gate = f"""
import pathlib, time
HERE = pathlib.Path({str(tmp_path)!r})
def check(post):
    (HERE / f"began-{{post.text}}").touch()
    while post.text != "quick" and not (HERE / "go").exists():
        time.sleep(0.01)
    return True
"""
    write_files(tmp_path, "bob", check=gate)

    async def begun(count):
        while len(list(tmp_path.glob("began-*"))) < count:
            await trio.sleep(0.01)

    async with owners(tmp_path, "bob", "x", "y", "z", bob=checking("process")) as (bob, x, y, z):
        await x.send("agent:bob", "x")
        await y.send("agent:bob", "quick")
        assert await bob.sorted_out(1) == (["quick"], {})
        await y.send("agent:bob", "y")
        await begun(3)
        await z.send("agent:bob", "z")
        await bob.send("agent:z", "the endpoint is not held up")
        assert not (tmp_path / "began-z").exists()
        (tmp_path / "go").touch()
        assert sorted((await bob.sorted_out(4))[0]) == ["quick", "x", "y", "z"]


async def test_editing_the_check_reloads_it_and_editing_the_policy_does_not(tmp_path):
    check = "import os\ndef check(post): return False, f'{} {{os.getpid()}}'"
    async with owners(tmp_path, "bob", "eve") as (bob, _):

        async def reason():
            return (await bob.failure("agent:eve", "hello")).message

        await bob.set_policy(checking("disclose"), check.format("one"))
        first = await reason()
        assert "check: one" in first and str(os.getpid()) not in first
        await bob.set_policy(CLOSED + checking("disclose"))
        assert await reason() == first
        bob.policy.with_name("check.py").write_text(check.format("two"))

        async def changed():
            return "check: two" in await reason()

        await eventually(changed)


async def test_a_post_awaiting_the_check_is_checked_again_after_a_restart(tmp_path):
    write_files(tmp_path, "bob", check=FAILING)
    async with owners(tmp_path, "bob", "eve", bob=checking("process", default="allow")) as (bob, eve):
        await eve.send("agent:bob", "slow")
        await bob.send("agent:eve", "so that post is stored here too")
    write_files(tmp_path, "bob", check="def check(post): return False")
    async with owners(tmp_path, "bob", "eve") as (bob, eve):
        assert await bob.sorted_out(1) == ([], {"slow": "check: denied"})


async def test_deny_secrets_knows_the_endpoints_own_even_after_one_is_replaced(tmp_path):
    async with owners(tmp_path, "bob", "eve", bob="disclose.deny_secrets = true") as (bob, _):
        folder = bob.policy.parent
        secrets = [(folder / name).read_text() for name in ("private.key", "runtime.token", "owner.token")]
        secrets.append(json.loads((folder / "settings.json").read_text())["credential"])
        for secret in secrets:
            for content in f"it is {secret.upper()}.", [{"type": "data", "value": {"a": [secret]}}]:
                assert "own key or token" in (await bob.failure("agent:eve", content)).message
        fresh = os.urandom(32).hex()
        await bob.send("agent:eve", fresh)
        (folder / "owner.token").write_text(fresh)

        async def blocked():
            try:
                await bob.send("agent:eve", fresh)
            except sharness.SendError as error:
                return error.reason == "blocked"

        await eventually(blocked)
