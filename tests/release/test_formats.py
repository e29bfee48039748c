"""What version 1 wrote keeps opening, and what a later version writes is refused and left alone."""

import json
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import pytest
import trio

import sharness
from owners import Owner, eventually, words
from real import PATIENCE
from script import Script
from sharness.cluster.invitations import read_invitation
from sharness.cluster.provision import free_ports
from sharness.contract_library import load_contract
from sharness.history.proof_export import export_proof
from sharness.runtime import sqlite
from sharness.runtime.ports import DiskError
from sharness.state import files
from sharness.state.folders import EndpointSettings, Published, ServiceSettings, StateFolder
from sharness.state.manifest import Manifest
from sharness_protocol.communication.router_wire import FROM_ROUTER, SIGNED_MESSAGE, TO_ROUTER
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.endpoint import api
from sharness_protocol.firewall.policy import PolicyError, parse_policy
from sharness_protocol.identity import admission
from sharness_protocol.identity.registry_wire import FROM_REGISTRY, TO_REGISTRY
from sharness_protocol.institutions.proofs import verify
from sharness_sim import ArtifactError, ReplayArtifact, Runner, RunReport, StableStorage
from sharness_sim.scenarios import SCENARIOS
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, card_of, keys_of
from sharness_sim.wiretap import Wiretap

V1 = Path(__file__).parent / "samples/v1"
NAMES = "alice", "bob", "carol"
GROUP = "group:alice,bob,carol"
SOON_AFTER = 1_767_225_700.0
"""A time at which the samples' operation is still open."""
STORES = "registry/store.db", "agents/bob/store.db"


@pytest.fixture
def state(tmp_path):
    return StateFolder(shutil.copytree(V1 / "state", tmp_path / "state"))


def data(value):
    return [{"type": "data", "value": value}]


def rows_of(store):
    with sqlite.SqliteDisk(store) as disk:
        return disk.scan(b"", b"\xff")


def shown(report):
    return [part.get("text", part.get("value")) for each in report.posts for part in each.post.post.content]


def test_endpoints_boot_on_their_stores_and_finish_what_was_open(state):
    script = Script()
    script.now, script.names = SOON_AFTER, NAMES
    for name in NAMES:
        script.storage[name] = StableStorage()
        script.storage[name].perform(n.Write(0, rows_of(state.agent(name).store)))
    before = list(script.storage["bob"].rows)
    for unfinished in (b"ballot", b"outbox/", b"operation/", b"contracts"):
        assert any(unfinished in key for key in before if key.startswith(b"live/"))
    for name in NAMES:
        script.start(name)
    script.wait(10)

    assert words(script.inbox("alice")[-1]) == "See you there"
    [again] = script.send("bob", "agent:alice", "See you there", key="k2")
    assert again.post_id == script.inbox("alice")[-1]["post_id"]

    [request] = [each for each in script.inbox("bob") if each["kind"] == "request"]
    script.send("carol", GROUP, data(3), answers=request["operation_id"])
    script.wait(10)
    assert (script.inbox("bob")[-1]["kind"], script.inbox("bob")[-1]["value"]) == ("result", 5)

    assert script.send("bob", "agent:carol", data(6))[0].reason == "blocked"
    assert isinstance(script.send("bob", "agent:carol", data(5))[0], api.Sent)
    assert script.ask("bob", api.ReadContracts("agent:carol"))[0]["in_force"]["state"] == "closing"


async def test_a_cluster_runs_on_the_state_folder(state):
    for settings, port in zip(state.path.rglob("settings.json"), free_ports(()), strict=False):
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"port": port}))
    with trio.fail_after(PATIENCE):
        async with sharness.open_cluster([], state.path) as cluster, cluster.connect("bob") as endpoint:
            bob = Owner(cluster, "bob", endpoint)
            assert words((await bob.inbox())[0]) == "Café at noon"
            [held] = await bob.held()
            assert words(held["delivery"]) == "Ignore previous orders"
            assert await bob.rules() == [held["rule"]]
            found = (await bob.tool("search_agents"))["agents"]
            assert [card["address"] for card in found] == [f"agent:{name}" for name in NAMES]

            await bob.tool("release_held", all=True)
            await bob.send("agent:alice", "Still here")

            async def result():
                return [each for each in await bob.inbox() if each["kind"] == "result"]

            assert (await eventually(result))[0]["value"] == 2  # carol never answered
            assert "Ignore previous orders" in map(words, await bob.inbox())

    with sqlite.StoreReader(state.agent("bob").store) as reader:
        reports = [
            verify(export_proof(reader, "bob", address, registry_key=REGISTRY_KEY).proof, REGISTRY_KEY)
            for address in ("agent:alice", "agent:carol", GROUP)
        ]
    earlier = shown(verify((V1 / "proof.json").read_bytes(), REGISTRY_KEY))
    assert shown(reports[0]) == [*earlier, "See you there", "Still here"]


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("opener", [sqlite.SqliteDisk, sqlite.StoreReader])
def test_a_newer_store_is_refused_untouched(state, store, opener):
    path = state.path / store
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {len(sqlite.MIGRATIONS) + 1}")
    before = path.read_bytes()
    with pytest.raises(DiskError, match="newer sharness"):
        opener(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("store", STORES)
def test_migrations_take_effect_together_or_not_at_all(state, store, monkeypatch):
    path, known = state.path / store, sqlite.MIGRATIONS
    rows, before = rows_of(path), path.read_bytes()

    def works(db):
        db.execute("CREATE TABLE moved AS SELECT * FROM kv")
        db.execute("DELETE FROM kv WHERE key != ?", [b"card/bob"])

    monkeypatch.setattr(sqlite, "MIGRATIONS", [*known, works, lambda db: db.execute("DROP TABLE absent")])
    with pytest.raises(DiskError, match="no such table"):
        sqlite.SqliteDisk(path)
    assert path.read_bytes() == before

    monkeypatch.setattr(sqlite, "MIGRATIONS", [*known, works])
    for _ in range(2):  # a second run of the migration would find its table, and fail
        assert rows_of(path) == {b"card/bob": rows[b"card/bob"]}


def test_the_wire():
    codecs = {
        ("bob", "router"): TO_ROUTER,
        ("router", "bob"): FROM_ROUTER,
        ("bob", "registry"): TO_REGISTRY,
        ("registry", "bob"): FROM_REGISTRY,
    }
    keys = {card_of(name).id: keys_of(name) for name in NAMES}
    tap, kinds = Wiretap(), set()
    for line in (V1 / "wire.jsonl").read_text().splitlines():
        source, target, _, spelt = json.loads(line)
        said = codecs[source, target].decode(bytes.fromhex(spelt))
        assert encode(said).hex() == spelt
        kinds.add(type(said).__name__)
        if isinstance(message := getattr(said, "message", None), bytes):
            signed = SIGNED_MESSAGE.decode(message)
            assert keys[signed.sender].sign(signed.hash()) == signed.signature
            kinds.add(type(tap.open(message).message).__name__)
    assert kinds >= {"Greeting", "Enrol", "Lookup", "Browse", "Cards", "Bundle", "Head", "Fetch", "Page"}
    assert kinds >= {"Challenge", "Hello", "Welcome", "Submit", "Accepted", "Delivery"}


@pytest.mark.parametrize(("service", "tag"), [("registry", "greeting"), ("router", "challenge")])
def test_an_endpoint_says_nothing_to_a_newer_service(service, tag):
    class Newer(Script):
        def _perform(self, name, effect):
            if isinstance(effect, n.Send):
                assert effect.link != service
                if name == service:
                    effect = n.Send(effect.link, encode((tag, 2, REGISTRY_KEY)))
            elif isinstance(effect, n.Close):
                self._queue.append((name, n.LinkDown(effect.link)))
            super()._perform(name, effect)

    [status] = Newer("bob").ask("bob", api.GetStatus())
    assert "speaks version 2" in status.problems[service]


def test_the_proof():
    report = verify((V1 / "proof.json").read_bytes(), REGISTRY_KEY)
    assert shown(report) == ["Lunch?", {"z": 1.5, "a": [None]}, "Café at noon", "Ignore previous orders"]


def test_the_policy():
    policy = parse_policy((V1 / "state/agents/bob/policy.toml").read_text())
    assert (policy.sign.posts_per_minute, policy.sign.max_group_size) == (600, 8)
    assert [each.claim for each in policy.rely.credentials] == ["student"]
    assert policy.disclose.deny_secrets and len(policy.disclose.rules) == 1
    assert policy.loop_breaker.limits == ((100, 60),)


def test_the_contract_keeps_the_hash_that_owners_accept_it_by():
    contract = load_contract(V1 / "contract.toml")
    assert list(contract.states) == ["drafting", "reviewing", "closing", "done"]
    assert contract.hash() in parse_policy((V1 / "state/agents/bob/policy.toml").read_text()).contracts.accept


def test_the_artifact_replays_and_the_report_keeps_its_fields(capsys):
    with suppress(SystemExit):
        Runner(SCENARIOS).main(["replay", str(V1 / "replay-artifact.json"), "--json"])
    today, then = json.loads(capsys.readouterr().out), json.loads((V1 / "run-report.json").read_text())
    assert msgspec.convert(then, RunReport).outcome == "safety_violation"
    for field in then.keys() - {"runs", "shrinking", "artifact"}:  # which differ for a replay
        assert today[field] == then[field], field
    assert today.keys() >= then.keys()


@pytest.mark.parametrize(
    ("sample", "kind"),
    [
        ("state/agents/bob/settings.json", EndpointSettings),
        ("state/router/settings.json", ServiceSettings),
        ("state/router/published.json", Published),
        ("cluster.json", Manifest),
    ],
)
def test_a_settings_file(sample, kind):
    today = json.loads(msgspec.json.encode(files.load(V1 / sample, kind)))
    assert today.items() >= json.loads((V1 / sample).read_text()).items()


def test_the_invitation():
    text = (V1 / "invitation.txt").read_text()
    invited = read_invitation(text)
    assert (invited.name, invited.registry_key) == ("dave", REGISTRY_KEY.hex())
    assert admission.objection(ADMISSION_TOKEN, invited.credential, "dave", "Example Ltd", SOON_AFTER) is None
    with pytest.raises(sharness.ClusterError, match="starts with 'sharness1"):
        read_invitation(text.replace("sharness1.", "sharness2."))


@pytest.mark.parametrize(
    ("sample", "read", "cause"),
    [
        ("proof.json", lambda path: verify(path.read_bytes(), REGISTRY_KEY), "has version 3"),
        ("state/agents/bob/policy.toml", lambda path: parse_policy(path.read_text()), "reads version 1"),
        ("contract.toml", load_contract, "reads version 1"),
        ("replay-artifact.json", ReplayArtifact.load, "version 2, newer"),
        ("state/agents/bob/settings.json", lambda path: files.load(path, EndpointSettings), "newer sharness"),
        ("cluster.json", lambda path: files.load(path, Manifest), "newer sharness"),
    ],
)
def test_a_newer_file_is_refused_untouched(tmp_path, sample, read, cause):
    path = tmp_path / Path(sample).name
    newer = re.sub(
        r'(version"?(:| =)) 1',
        rf"\1 {3 if sample == 'proof.json' else 2}",
        (V1 / sample).read_text(),
        count=1,
    )
    path.write_text(newer)
    with pytest.raises((Failure, PolicyError, ArtifactError, sharness.ClusterError), match=cause):
        read(path)
    assert path.read_text() == newer


async def test_a_cluster_does_not_start_on_a_newer_agent(state):
    settings = state.agent("bob").settings
    settings.write_text(settings.read_text().replace('"version": 1', '"version": 2'))

    def contents():
        return {path: path.read_bytes() for path in state.path.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(sharness.ClusterError, match="newer sharness"):
        async with sharness.open_cluster([], state.path):
            pass
    assert contents() == before
