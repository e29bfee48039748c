"""The released program beside the present one: endpoints, services, clients, commands and state folders.

The tests on `network` run twice. First the Registry, the Router, bob and beth are released, and alice and
adam are present. Then it is the other way round. So what alice does with bob is tried in both directions.
"""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import trio

from integration.releases import Network, install_released, pending, present
from real import PATIENCE, address, alive, ok, receive, refusal, texts, until

EVERYONE = "adam", "alice", "beth", "bob"
GROUP = "group:" + ",".join(EVERYONE)
OTHER = {"released": "present", "present": "released"}
RELEASED_STORE_VERSION = 1


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return {"released": install_released(tmp_path_factory.mktemp("released")), "present": present()}


@pytest.fixture(scope="module", params=["released", "present"], ids=lambda name: f"{name}-services")
def network(request, releases, tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")) as network, ThreadPoolExecutor() as pool:
        network.start_hub(releases[request.param], "beth", "bob")
        list(pool.map(partial(network.join, releases[OTHER[request.param]]), ("adam", "alice")))
        network.start("adam")
        network.start("alice")
        list(pool.map(lambda name: network.tool(name, "read_inbox"), EVERYONE))  # a first MCP call is slow
        yield network


def post(network, author, to, text, **more):
    return network.tool(author, "send_message", to=to, text=text, **more)["post_id"]


def agreed(network, members, last):
    """The history that ends with the post `last`, having checked that every member holds the same."""

    def of(name):
        posts = network.history(name, address(members, name))
        return posts if last in [each["post_id"] for each in posts] else None

    def certified(posts):  # a later release may show more about a post
        return [[each[field] for field in ("post_id", "sender", "content", "sent_at")] for each in posts]

    first, *others = [until(lambda name=name: of(name), f"{name}'s history") for name in members]
    assert all(certified(other) == certified(first) for other in others)
    return first


def set_policy(network, name, text):
    (network.home[name] / "agents" / name / "policy.toml").write_text(text)


@pytest.mark.parametrize(("one", "other"), [("alice", "bob"), ("beth", "adam")])
def test_a_first_post_and_its_reply(network, one, other):
    first = post(network, one, f"agent:{other}", "Grüße 👋", data={"n": [1, 2.5, None]})
    delivery = network.pending(other, post_id=first)
    assert (delivery["kind"], delivery["sender"]) == ("message", f"agent:{one}")
    assert delivery["content"] == [
        {"type": "text", "text": "Grüße 👋"},
        {"type": "data", "value": {"n": [1, 2.5, None]}},
    ]
    reply = post(network, other, delivery["address"], "large " * 5000)
    assert texts(agreed(network, (one, other), reply))[-2:] == ["Grüße 👋", "large " * 5000]


def test_a_group_of_three(network):
    members = "alice", "beth", "bob"
    ids = [post(network, name, address(members, name), f"from {name}") for name in members]
    assert [each["post_id"] for each in agreed(network, members, ids[-1])][-3:] == ids


async def test_a_group_of_four_all_posting_at_once(network):
    ids = []

    async def talk(name):
        async with network.running[name].connect(name) as endpoint:
            for number in range(5):
                ids.append((await endpoint.send(GROUP, f"{name} {number}", timeout=PATIENCE)).post_id)

    async with trio.open_nursery() as nursery:
        for name in EVERYONE:
            nursery.start_soon(talk, name)
    history = agreed(network, EVERYONE, post(network, "alice", GROUP, "That is all."))
    ours = [each for each in history if each["post_id"] in ids]
    for name in EVERYONE:
        assert [text for text in texts(ours) if text.startswith(name)] == [f"{name} {n}" for n in range(5)]


def test_a_member_that_was_away_catches_up(network):
    away, author = "adam", "beth"
    post(network, author, GROUP, "Everyone is here.")
    network.stop(away)
    try:
        missed = [post(network, name, GROUP, f"{away} is away") for name in EVERYONE * 2 if name != away]
        waiting = network.run(author, "send", f"agent:{away}", "For later.", "--timeout", 0.5, "--json")
    finally:
        network.start(away)
    error = json.loads(waiting.stdout)["error"]
    assert error["reason"] == "pending"
    assert texts([network.pending(away, post_id=error["post_id"])]) == ["For later."]
    history = agreed(network, EVERYONE, post(network, away, GROUP, "I am back."))
    assert [each["post_id"] for each in history][-7:-1] == missed
    assert all(network.pending(away, post_id=id) for id in missed)


def test_a_refused_post_fails_and_the_next_goes_through(network):
    one, other = "alice", "bob"
    set_policy(network, other, "[sign]\ndeny_text = ['spam']")

    def refused():  # the endpoint reads the new file in its own time
        result = network.run(one, "send", f"agent:{other}", f"spam {len(tries)}", "--json")
        tries.append(json.loads(result.stdout))
        return result.returncode

    tries = []
    until(refused, "a refusal")
    assert tries[-1]["error"]["reason"] == "refused"
    history = texts(agreed(network, (one, other), post(network, one, f"agent:{other}", "ham")))
    assert history[-1] == "ham" and f"spam {len(tries) - 1}" not in history


@pytest.mark.parametrize("options", [{"reduce": "sum", "sealed": True}, {"kind": "gather"}], ids="-".join)
def test_an_operation_has_one_result(network, options):
    asker = "alice"
    asked = network.tool(
        asker, "ask_group", to=GROUP, text="How many?", schema={"type": "integer"}, **options
    )
    id = asked["operation_id"]
    decliner, *answerers = (name for name in EVERYONE if name != asker)
    for name in (decliner, *answerers):
        assert network.pending(name, kind="request", operation_id=id)["schema"] == {"type": "integer"}
    network.tool(decliner, "decline_request", operation_id=id, reason="busy")
    for value, name in enumerate(answerers, 3):
        network.tool(name, "answer_request", operation_id=id, value=value)
    for name in EVERYONE if "reduce" in options else [asker]:
        result = network.pending(name, kind="result", operation_id=id)
        assert result.get("value") == (7 if "reduce" in options else None)
        assert {who: (each["status"], each.get("value")) for who, each in result["outcomes"].items()} == {
            f"agent:{decliner}": ("declined", None),
            f"agent:{answerers[0]}": ("answered", 3),
            f"agent:{answerers[1]}": ("answered", 4),
        }


def test_a_contract_binds_both_and_its_proof_verifies_in_the_other_release(network, tmp_path):
    one, other = "adam", "bob"
    cast = "--cast", f"proposer=agent:{one}"
    id = network.json(one, "contract", "propose", f"agent:{other}", "negotiation", *cast)["contract_id"]
    network.pending(other, event="proposed", contract_id=id)
    ok(network.run(other, "contract", "accept", f"agent:{one}", id))
    network.pending(one, event="in_force", contract_id=id)
    assert "allowed now" in refusal(network.run(other, "send", f"agent:{one}", "out of turn"))
    network.pending(other, post_id=post(network, one, f"agent:{other}", "Well?", data={"offer": 5}))
    network.pending(one, post_id=post(network, other, f"agent:{one}", "Deal.", data={"accept": True}))
    for name in (one, other):
        network.pending(name, event="ended", contract_id=id)

    proofs = {name: tmp_path / f"{name}.json" for name in (one, other)}
    for name, peer in (one, other), (other, one):
        ok(network.run(name, "proof", f"agent:{peer}", "-o", proofs[name]))
        options = "--registry-key", network.key, "--contract", "negotiation"
        verified = network.release_of[peer].json("verify", proofs[name], *options)
        assert ([term["state"] for term in verified["contracts"]], verified["breaches"]) == (["agreed"], [])


def test_a_proof_of_one_post_verifies_in_the_other_release_unless_it_is_altered(network, tmp_path):
    one, other = "alice", "bob"
    id = post(network, one, GROUP, "I owe 100.")
    ok(network.run(one, "proof", GROUP, "--post", id, "-o", proof := tmp_path / "proof.json"))
    verify = "verify", proof, "--registry-key", network.key
    assert "I owe 100." in ok(network.release_of[other].run(*verify))
    proof.write_text(proof.read_text().replace("I owe 100.", "I owe 900."))
    assert network.release_of[other].run(*verify).returncode == 1


def test_a_python_client_attaches_to_the_other_releases_endpoint(network):
    name, peer, client = "alice", "bob", network.release_of["bob"]
    entry, script = network.running[name].actor(name), Path(__file__).with_name("released_agent.py")
    arguments = "-P", script, entry["ws_url"], entry["runtime_token_file"], f"agent:{peer}", "offer"
    with client.start(*arguments, program="python") as agent:
        said = json.loads("{" + agent.expect("{"))
        client.check_runs(agent)
        assert said["reason"] == "key_conflict" and len(set(said["post_ids"])) == 1
        assert texts([network.pending(peer, post_id=said["post_ids"][0])])[0] == "offer"
        reply = post(network, peer, f"agent:{name}", "re: offer")
        assert agent.process.wait(PATIENCE) == 0, agent.output
    network.pending(peer, content=[{"type": "text", "text": "thanks from offer"}])
    inbox = network.tool(name, "read_inbox", limit=500)["deliveries"]
    assert reply not in [each.get("post_id") for each in inbox]


def test_commands_work_on_the_other_releases_running_endpoint(network):
    name, peer = "adam", "beth"

    def command(*arguments):
        return network.release_of[peer].json(*arguments, "--dir", network.home[name])

    sent = command("send", f"agent:{peer}", "By command.")
    reply = post(network, peer, f"agent:{name}", "Got it.")
    network.pending(name, post_id=reply)
    assert reply in [each.get("post_id") for each in command("inbox")["deliveries"]]
    posts = command("history", f"agent:{peer}")["posts"]
    assert [each["post_id"] for each in posts][-2:] == [sent["post_id"], reply]
    status = command("status")["agents"][name]
    assert (status["state"], status["router_connected"], status["outbox"]) == ("running", True, [])


def leave_work_open(release, hub, home):
    """Kill a hub with an unread post, an open question, a proposed contract and an unsent post for carol."""

    def alice(*arguments):
        return json.loads(release.run(*arguments, "--as", "alice", "--dir", hub, "--json").stdout)

    with release.start_folder(hub, "up", "alice", "bob", "--processes", 1) as running:
        invitation = ok(release.run("invite", "carol", "--principal", "Carol", "--dir", hub))
        ok(release.run("join", invitation, "--dir", home))
        unread = running.tool("alice", "send_message", to="agent:bob", text="unread", key="first")
        asked = running.tool("alice", "ask_group", to="agent:bob", text="Well?", deadline_seconds=3600)
        contract = alice("contract", "propose", "agent:bob", "round-robin")["contract_id"]
        pending(running, "bob", event="proposed", contract_id=contract)
        delivery = pending(running, "bob", post_id=unread["post_id"])
        unsent = alice("send", "agent:carol", "unsent", "--timeout", 1)["error"]
        assert unsent["reason"] == "pending"
        pids = running.pids()
        running.process.kill()
    until(lambda: not any(map(alive, pids)), "the actors to stop")
    return delivery, asked["operation_id"], contract, unsent["post_id"]


async def text_of(running, name, post_id):
    async with running.connect(name) as endpoint:
        return (await receive(endpoint, post_id)).text


def finish_work(release, hub, carol, delivery, operation, contract, unsent):
    with release.start_folder(hub, "up", "--processes", 1) as running, carol() as carols:
        assert delivery.items() <= pending(running, "bob", post_id=delivery["post_id"]).items()
        again = running.tool("alice", "send_message", to="agent:bob", text="unread", key="first")
        assert again["post_id"] == delivery["post_id"]
        running.tool("bob", "answer_request", operation_id=operation, value="fine")
        result = pending(running, "alice", kind="result", operation_id=operation)
        assert result["outcomes"]["agent:bob"]["value"] == "fine"
        ok(release.run("contract", "accept", "agent:alice", contract, "--as", "bob", "--dir", hub))
        pending(running, "alice", event="in_force", contract_id=contract)
        assert texts(running.history("bob", "agent:alice")).count("unread") == 1
        assert trio.run(text_of, carols, "carol", unsent) == "unsent"


def store_version(store):
    with closing(sqlite3.connect(store)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_the_present_code_finishes_what_a_released_folder_left_open(releases, tmp_path):
    """The hub and its two agents are upgraded together. carol stays on the release."""
    old, new, hub, home = releases["released"], releases["present"], tmp_path / "hub", tmp_path / "carol"
    work = leave_work_open(old, hub, home)
    finish_work(new, hub, partial(old.start_folder, home, program="sharnessd"), *work)


def test_the_release_finishes_what_a_present_folder_left_open_or_refuses_the_folder(releases, tmp_path):
    """Going back is not promised. But a store that the release would misread must have a higher version."""
    old, new, hub, home = releases["released"], releases["present"], tmp_path / "hub", tmp_path / "carol"
    work = leave_work_open(new, hub, home)
    versions = {store: store_version(store) for store in hub.rglob("store.db")}
    if set(versions.values()) == {RELEASED_STORE_VERSION}:
        finish_work(old, hub, partial(new.start_folder, home, program="sharnessd"), *work)
    else:
        refused = old.run("up", "--processes", 1, "--dir", hub)
        assert refused.returncode == 1 and "newer" in refused.stderr, refused.stderr
        assert {store: store_version(store) for store in versions} == versions


def test_a_post_that_the_release_cannot_read_says_who_must_upgrade(network, tmp_path):
    new, old = ("beth", "adam") if network.release_of["beth"].name == "present" else ("adam", "beth")
    to, file = f"agent:{old}", tmp_path / "quote.txt"
    outdated = to if new == "beth" else "the hub's operator"  # beth has the services' release
    file.write_text("120 each")
    plain = post(network, new, to, "plain")
    for option in ("--thread", "deal"), ("--if-last", plain), ("--reply-to", plain), ("--file", file):
        assert f"{outdated} must upgrade" in refusal(network.run(new, "send", to, "newer", *option)), option
    last = post(network, new, to, "plain again")
    assert texts(agreed(network, (new, old), last))[-2:] == ["plain", "plain again"]


def test_a_change_of_key_says_who_must_upgrade(network, releases):
    """It comes last, since adam cannot follow beth's new key."""
    post(network, "beth", "agent:adam", "before the change")
    if network.release_of["beth"].name == "present":
        assert "agent:adam" in network.json("beth", "rotate-key")["outdated"]
    else:
        assert "must upgrade" in refusal(network.run("adam", "rotate-key"))
        assert "upgrade it" in refusal(releases["present"].run("revoke", "bob", "--dir", network.home["bob"]))
        post(network, "adam", "agent:beth", "nothing has changed")
