"""A lost folder and a stolen key, on real processes. The tests run in order, on one network."""

import json
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import trio

import sharness
from real import PATIENCE, Running, ok, refusal, run, texts, until, up
from sharness.cluster.provision import free_ports
from sharness.policy_io.owner_files import own_secrets

GROUP = "group:ann,ben,cat"
PASSPHRASE = {"SHARNESS_PASSPHRASE": "four words nobody guesses"}


class Laptop:
    """Ann's own folder, on the network of a `hub` that also runs ben and cat."""

    def __init__(self, hub, dir):
        self.hub, self.dir, self._running = hub, dir, ExitStack()

    def join(self, *options):
        invitation = ok(self.hub.run("invite", "ann", "--principal", "Ann", *options))
        return invitation, ok(run("join", invitation, "--dir", self.dir))

    def start(self):
        self.ann = self._running.enter_context(Running(self.dir, program="sharnessd"))
        self.port = urlsplit(self.ann.actor("ann")["ws_url"]).port

    def stop(self):
        self._running.close()

    def lose(self):
        self.stop()
        shutil.rmtree(self.dir)

    def status(self):
        return self.ann.tool("ann", "status")

    def has_all_that_ben_has(self):
        for hers, his in ("agent:ben", "agent:ann"), (GROUP, GROUP):
            posts = self.hub.history("ben", his)
            assert posts
            until(lambda hers=hers, posts=posts: self.ann.history("ann", hers) == posts, f"ann's {hers}")


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    with up(folder / "hub", "ben", "cat", "--processes", 1) as hub:
        laptop = Laptop(hub, folder / "ann")
        laptop.join()
        laptop.start()
        try:
            say(laptop.ann, "ann", "agent:ben", "first, to ben")
            say(hub, "cat", GROUP, "first, to all")
            yield laptop
        finally:
            laptop.stop()


def say(cluster, name, to, text, **more):
    return cluster.tool(name, "send_message", to=to, text=text, **more)["post_id"]


def failure_of(cluster, name, to):
    try:
        say(cluster, name, to, "is anyone there?")
    except sharness.EndpointError as error:
        return error.reason, error.details.get("advice")


def key_of_ann(hub, name="ben"):
    return next((key for key in hub.tool(name, "status")["keys"] if key["agent"] == "agent:ann"), {})


def logged(cluster, name):
    return " ".join(entry.get("text", "") for entry in cluster.tool(name, "read_log")["entries"])


async def test_a_deleted_folder_comes_back_from_an_old_backup_under_a_running_client(laptop, tmp_path):
    hub, backup = laptop.hub, tmp_path / "ann.backup"
    ok(run("backup", "--dir", laptop.dir, "-o", backup, **PASSPHRASE))
    paid = say(laptop.ann, "ann", "agent:ben", "pay 10", key="order-1")
    say(hub, "ben", "agent:ann", "after the backup")

    async def read_up_to(text):
        seen = {}
        with trio.fail_after(PATIENCE):
            while text not in seen:
                delivery = await anext(messages)
                seen[delivery.text] = delivery.recovered
        return seen

    def lose_and_restore():
        laptop.lose()
        restored = ok(run("restore", backup, "--dir", laptop.dir, **PASSPHRASE))
        assert "asks its peers" in restored
        laptop.start()
        laptop.has_all_that_ben_has()
        say(hub, "ben", "agent:ann", "after the restore")

    async with laptop.ann.connect("ann") as client:
        messages = client.messages()
        assert not any((await read_up_to("after the backup")).values())
        await trio.to_thread.run_sync(lose_and_restore)
        assert await read_up_to("after the restore") == {"after the backup": True, "after the restore": False}
    assert say(laptop.ann, "ann", "agent:ben", "pay 10", key="order-1") == paid
    assert "recovered" in laptop.ann.tool("ann", "read_inbox")["guidance"]
    assert "Peers gave back 1 post(s) in its name" in ok(laptop.ann.run("status"))
    until(lambda: "Recovered: the store was restored" in logged(laptop.ann, "ann"), "the notice")


def test_a_rotation_shuts_a_thief_out_and_outlives_a_restore(laptop, tmp_path):
    hub, stolen, backup = laptop.hub, tmp_path / "stolen", tmp_path / "before.backup"
    ok(run("backup", "--dir", laptop.dir, "-o", backup, **PASSPHRASE))
    ok(run("restore", backup, "--dir", stolen, **PASSPHRASE))
    old, pid = laptop.status()["card"]["id"], laptop.ann.actor("ann")["pid"]
    rotated = laptop.ann.json("rotate-key")
    assert rotated == {"fingerprint": laptop.status()["card"]["id"], "outdated": []}
    assert laptop.ann.actor("ann")["pid"] == pid
    until(lambda: key_of_ann(hub).get("fingerprint") == rotated["fingerprint"], "ben to follow")
    [card] = hub.tool("ben", "search_agents", query="ann")["agents"]
    assert (card["id"], card["key"], card["fingerprint"]) == (old, "rotated", rotated["fingerprint"])
    laptop.stop()
    with Running(stolen, "--port", next(free_ports([laptop.port])), program="sharnessd") as thief:
        until(lambda: "identity" in thief.tool("ann", "status")["problems"], "the thief to be stopped")
        reason, advice = failure_of(thief, "ann", "agent:ben")
        assert reason == "key_retired" and "tell your owner" in advice
        assert "no longer holds the name" in refusal(thief.run("rotate-key"))
        ok(hub.run("send", "--as", "ben", "agent:ann", "not for the thief", "--no-wait"))
        ok(run("restore", backup, "--dir", laptop.dir, **PASSPHRASE))
        laptop.start()
        say(laptop.ann, "ann", "agent:ben", "with the new key")
        until(lambda: "not for the thief" in texts(laptop.ann.history("ann", "agent:ben")), "ben's post")
        assert "not for the thief" not in texts(thief.history("ann", "agent:ben"))
    assert "agent:ann has rotated its key" in until(lambda: logged(hub, "ben"), "ben's notice")

    ok(hub.run("proof", "--as", "ben", "agent:ann", "-o", tmp_path / "proof.json"))
    proven = hub.json("verify", tmp_path / "proof.json")
    cards = {
        text: post["sender_card"] for text, post in zip(texts(proven["posts"]), proven["posts"], strict=True)
    }
    assert (cards["first, to ben"], cards["with the new key"]) == (old, rotated["fingerprint"])
    assert f"written with the card {old}" in ok(hub.run("verify", tmp_path / "proof.json"))


def test_a_deleted_folder_comes_back_without_a_backup_once_peers_trust_the_new_key(laptop):
    hub = laptop.hub
    laptop.lose()
    assert "--replace" in refusal(hub.run("invite", "ann", "--principal", "Ann"))
    assert "acts for Ann" in refusal(hub.run("invite", "ann", "--principal", "Eve", "--replace"))
    invitation, joined = laptop.join("--replace")
    assert ok(run("join", invitation, "--dir", laptop.dir)) == joined
    laptop.start()
    fingerprint = laptop.status()["card"]["id"]
    assert fingerprint in joined.replace(" ", "")
    until(lambda: all(key_of_ann(hub, name).get("trusted") is False for name in ("ben", "cat")), "the news")
    assert failure_of(hub, "ben", "agent:ann")[0] == "untrusted_key"
    assert laptop.ann.history("ann", "agent:ben") == []
    until(lambda: laptop.status()["recovery"], "the recovery")
    assert "`sharness trust ann`" in ok(laptop.ann.run("status"))
    hint = refusal(laptop.ann.run("send", "agent:ben", "not yet trusted", "--timeout", 0.1))
    assert "`sharness trust ann`" in hint and "Router" not in hint

    assert fingerprint in refusal(hub.run("trust", "ann", "--as", "ben")).replace(" ", "")
    assert "not the whole fingerprint" in refusal(
        hub.run("trust", "ann", "--as", "ben", "--fingerprint", "00" * 32)
    )
    ok(hub.run("trust", "Ann", "--as", "ben", "--yes"))
    hub.tool("cat", "trust_key", agent="agent:ann", fingerprint=fingerprint)
    until(lambda: "not yet trusted" in texts(hub.history("ben", "agent:ann")), "the post that waited")
    laptop.has_all_that_ben_has()
    say(laptop.ann, "ann", GROUP, "back again")
    proof = hub.tool("cat", "export_proof", address=GROUP)["proof"]
    assert (
        "operator replaced the key of agent:ann"
        in hub.tool("ben", "inspect_proof", proof=proof)["notices"][-1]
    )


def test_a_revoked_agent_is_stopped_and_takes_a_new_key_in_its_running_folder(laptop):
    hub = laptop.hub
    assert "knows no agent:nobody" in refusal(hub.run("revoke", "nobody"))
    assert hub.json("revoke", "ann") == {"revoked": "agent:ann"}
    until(lambda: key_of_ann(hub)["change"] == "revoked" and "identity" in laptop.status()["problems"])
    assert failure_of(hub, "ben", "agent:ann")[0] == "revoked"
    before = laptop.ann.history("ann", "agent:ben")
    invitation = ok(hub.run("invite", "ann", "--principal", "Ann", "--replace"))
    assert "stop it" in refusal(run("join", invitation, "--dir", laptop.dir, "--port", laptop.port + 1))
    laptop.join("--replace")
    assert laptop.ann.history("ann", "agent:ben") == before
    until(lambda: key_of_ann(hub)["change"] == "replaced", "the news")
    hub.tool("ben", "trust_key", agent="ann", fingerprint=laptop.status()["card"]["id"])
    say(laptop.ann, "ann", "agent:ben", "with the fourth key")

    keys = json.loads((laptop.dir / "agents/ann/later-keys.json").read_text())["keys"]
    assert {key["secret"] for key in keys} <= own_secrets(laptop.dir / "agents/ann") and len(keys) == 2


def test_up_starts_with_a_revoked_agent_which_then_joins_again(tmp_path):
    with up(tmp_path, "ann", "--processes", 1) as hub:
        principal = hub.tool("ann", "status")["card"]["principal"]
        ok(hub.run("revoke", "ann"))
    assert "check that it is running" in refusal(run("revoke", "ann", "--dir", tmp_path))
    with up(tmp_path, "--processes", 1) as hub:
        until(lambda: "revoked" in hub.tool("ann", "status")["problems"].get("identity", ""))
        ok(hub.run("join", ok(hub.run("invite", "ann", "--principal", principal, "--replace"))))
        until(lambda: hub.tool("ann", "status")["router_connected"], "ann's link")
