"""What release 0.2 wrote keeps opening, with all that was unfinished in it."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
import trio
from msgspec.structs import replace

import sharness
from keepers import Keepers
from owners import Owner, words
from real import PATIENCE
from sharness.cluster.invitations import read_invitation
from sharness.cluster.provision import free_ports
from sharness.runtime.sqlite import SqliteDisk
from sharness.state.folders import StateFolder
from sharness.state.later_keys import read_later_keys
from sharness_protocol.communication.router_wire import FROM_ROUTER, SIGNED_MESSAGE, TO_ROUTER
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.policy import parse_policy
from sharness_protocol.identity import admission
from sharness_protocol.identity.keys import Keys
from sharness_protocol.identity.registry_wire import FROM_REGISTRY, TO_REGISTRY
from sharness_protocol.institutions.proofs import verify
from sharness_protocol.institutions.summaries import summarize
from sharness_sim import ReplayArtifact, StableStorage, read_incident
from sharness_sim.recordings.lives import Life
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, KEYS_OF, REGISTRY_KEY, card_of, settings_of
from sharness_sim.wiretap import Wiretap
from watched import data, reason

V2 = Path(__file__).parent / "samples/v2"
NAMES = "alice", "bob", "carol", "dave", "erin", "frank"
SOON_AFTER = 1_767_226_000.0
QUOTE = b"40 beams at 900 each\n"
QUOTE_HASH = sha256(QUOTE).hexdigest()
CARDS = [*map(card_of, NAMES), card_of("dave", 1), card_of("erin", 1)]
"""Making them lets the Wiretap open their mail."""


@pytest.fixture
def state(tmp_path):
    return StateFolder(shutil.copytree(V2 / "state", tmp_path / "state"))


@pytest.fixture
def script(state):
    """Everyone is up on the sample's keys, policy and stores, but for alice."""
    script = Keepers()
    script.now, script.names = SOON_AFTER, NAMES
    script.crash("registry")
    for name in "registry", *NAMES:
        with SqliteDisk(state.actor(name if name == "registry" else f"agent:{name}").store) as disk:
            script.storage[name] = StableStorage()
            script.storage[name].perform(n.Write(0, disk.scan(b"", b"\xff")))
    for name in NAMES:
        folder = state.agent(name)
        later = tuple(Keys(bytes.fromhex(key.secret)) for key in read_later_keys(folder))
        script.settings[name] = replace(settings_of(name), keys=Keys(folder.secret()), later_keys=later)
    script.set_policy("bob", state.agent("bob").policy.read_text())
    for name in "registry", *NAMES[1:]:
        script.start(name)
    script.wait(10)
    return script


def changes(script, name):
    return {each.agent: (each.change, each.trusted) for each in script.status(name).keys}


def test_a_recovery_a_chain_and_an_operation_finish_once_alice_is_back(script):
    assert script.status("frank").recovery.waiting_for == {"group:alice,dave,frank": ["agent:alice"]}
    script.start("alice")
    script.wait(30)
    assert script.status("frank").recovery.waiting_for == {}
    assert ("Before the loss", True) in script.marks("frank")
    assert [words(each) for each in script.inbox("alice")[-2:]] == ["See you there", "Bring the drawings"]
    script.say("frank", "group:alice,dave", "After the loss")

    [request] = [each for each in script.inbox("bob") if each["kind"] == "request"]
    script.send("carol", request["address"], data(3), answers=request["operation_id"])
    script.wait(10)
    assert script.inbox("bob")[-1]["value"] == 5


def test_rotated_and_replaced_keys_stand_as_they_did(script):
    assert changes(script, "bob") == {"agent:dave": ("rotated", True), "agent:erin": ("replaced", True)}
    assert changes(script, "carol")["agent:erin"] == ("replaced", False)
    assert [script.status(name).card for name in ("dave", "erin")] == CARDS[-2:]
    script.say("bob", "agent:erin", "After the new key")
    assert reason(script.send("carol", "agent:erin", "Is that you?")[0]) == "untrusted_key"
    script.one("carol", api.TrustKey("erin", CARDS[-1].id.hex()))
    script.wait(30)
    script.say("carol", "agent:erin", "It is you")


def test_the_approval_the_file_the_profile_and_the_threads_contract(script):
    [waiting] = script.one("bob", api.ReadApprovals())
    script.one("bob", api.DecideApproval(waiting.id, True))
    script.wait(10)
    arrived = script.inbox("dave")[-1]
    assert (words(arrived), arrived["thread"]) == ("Purchase order 17", "steel")

    assert script.one("bob", api.ReadFile(QUOTE_HASH)).data == QUOTE
    [found] = script.one("bob", api.FindAgents("steel")).agents
    assert (found.address, found.about) == ("agent:dave", "Sells steel beams")

    assert reason(script.send("bob", "agent:dave", "Out of turn", thread="terms")[0]) == "blocked"
    assert reason(script.send("dave", "agent:bob", "My draft", thread="terms")[0]) == "sent"
    contracts = script.one("bob", api.ReadContracts("agent:dave"))
    assert contracts["threads"]["terms"]["in_force"]["state"] == "reviewing"


async def test_a_cluster_runs_on_the_state_folder(state):
    for settings, port in zip(state.path.rglob("settings.json"), free_ports(()), strict=False):
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"port": port}))
    with trio.fail_after(PATIENCE):
        async with sharness.open_cluster([], state.path) as cluster, cluster.connect("bob") as endpoint:
            bob = Owner(cluster, "bob", endpoint)
            for peer in "alice", "dave", "erin", "frank":
                await bob.send(f"agent:{peer}", "Still here")
            posts = (await bob.tool("read_history", address="agent:erin"))["posts"]
            assert [words(post) for post in posts] == ["To be kept", "Still here"]


def test_the_wire():
    to, from_ = (
        {"router": TO_ROUTER, "registry": TO_REGISTRY},
        {"router": FROM_ROUTER, "registry": FROM_REGISTRY},
    )
    tap, kinds = Wiretap(), set()
    for line in (V2 / "wire.jsonl").read_text().splitlines():
        source, target, _, spelt = json.loads(line)
        said = (to.get(target) or from_[source]).decode(bytes.fromhex(spelt))
        assert encode(said).hex() == spelt
        kinds.add(type(said).__name__)
        if isinstance(message := getattr(said, "message", None), bytes):
            signed = SIGNED_MESSAGE.decode(message)
            assert KEYS_OF[signed.sender].sign(signed.hash()) == signed.signature
            if signed.recipients != (signed.sender,):  # which is a marker, and says nothing
                kinds.add(type(tap.open(message).message).__name__)
    assert kinds >= {"Abilities", "Follow", "News", "Announce", "Rotate", "Revoke", "CheckIn", "Witnessed"}
    assert kinds >= {"Inquire", "Upgraded", "Publish", "ReadProfiles", "Profiles", "Look"}
    assert kinds >= {"Clock", "Retire", "Dismissed", "Recall", "Reminder", "WantChunk", "Chunk"}


def test_the_proof_has_a_change_of_key_a_thread_and_a_file():
    proof = (V2 / "proof.json").read_bytes()
    summary = summarize(verify(proof, REGISTRY_KEY))
    question, quote, *_ = summary["posts"]
    assert json.loads(proof)["version"] == 2
    assert [each["change"] for each in summary["key_changes"]] == ["rotated"]
    assert (quote["thread"], quote["reply_to"]) == ("steel", question["post_id"])
    assert (quote["content"][0]["sha256"], quote["sender_card"]) == (QUOTE_HASH, CARDS[-2].id.hex())


def test_the_policy():
    policy = parse_policy((V2 / "policy.toml").read_text())
    assert policy.disclose.ask_text and policy.keys.trust_replaced == {"erin"}
    assert (policy.files.max_mib, policy.files.mib_per_sender) == (20, 200)
    assert policy.files.allow_types == {"text/plain", "application/pdf"}
    assert policy.files.deny_types == {"text/html"}
    assert policy.runtime.allow == {"search_agents", "read_history"} and policy.history.keep_days == 90
    assert (policy.notify.urls, policy.notify.include_text) == (("ntfy://ntfy.example/sample",), True)


@pytest.mark.parametrize(
    ("sample", "name", "order"),
    [("invitation.txt", "grace", "invitation"), ("replacement.txt", "carol", "replacement")],
)
def test_an_invitation_carries_its_own_order_and_no_other(sample, name, order):
    invited = read_invitation((V2 / sample).read_text())
    assert (invited.name, invited.registry_key) == (name, REGISTRY_KEY.hex())
    asked = ADMISSION_TOKEN, invited.credential, name, invited.principal, SOON_AFTER
    assert [each for each in ("invitation", "replacement") if not admission.objection(*asked, each)] == [
        order
    ]


@pytest.mark.filterwarnings("ignore:bob has forgotten")
def test_the_incident_holds_what_the_store_does(state):
    incident = read_incident(V2 / "incident.json", "bob")
    assert incident.posts[0].text == "What would 40 beams cost?"
    assert incident == read_incident(state.path, "bob", address="agent:dave")


def test_the_recording_opens():
    life = Life(V2 / "recording.rec")
    assert (life.heading.actor, life.heading.release) == ("agent.bob", "0.2.0")
    events = [event for _, event in life._read()]  # not replayed, since a release may change the steps
    assert isinstance(events[0], n.Boot)
    assert [each.body.content for each in events if isinstance(each, n.Request)] == ["For the record"]


def test_the_artifact_opens():
    assert ReplayArtifact.load(V2 / "replay-artifact.json").compatibility.scenario == "lost-write"
