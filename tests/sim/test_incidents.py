"""From a real history to a shrunk regression test."""

import json
import re
import shutil
import warnings
from datetime import UTC, datetime
from functools import partial

import msgspec
import pytest
import trio

import sharness
from real import ROOT
from sharness.contract_library import load_contract
from sharness.history.reader import History
from sharness.runtime.sqlite import SqliteDisk
from sharness_protocol.core import limits
from sharness_protocol.core.node import Write
from sharness_protocol.endpoint import api
from sharness_protocol.endpoint.store.rows import Forgotten
from sharness_protocol.endpoint.store.tables import FORGOTTEN
from sharness_sim import (
    Cluster,
    Explorer,
    Incident,
    IncidentError,
    Inputs,
    ReplayArtifact,
    SafetyInvariant,
    Scenario,
    Shrinker,
    SimulationFailed,
    check_regression,
    explore,
    read_incident,
    simulate,
)
from sharness_sim.incidents.reenactment import _Commits, timetable
from sharness_sim.incidents.sources import Said
from traced_runs import Script

SAMPLES = ROOT / "tests/release/samples/v1"
pytestmark = pytest.mark.filterwarnings("ignore::sharness_sim.SimulationWarning")


async def shop(endpoint, charges, fixed=False):
    async for delivery in endpoint.messages():
        if "buy" in delivery.text and not (fixed and delivery.delivery_id in charges):
            charges.append(delivery.delivery_id)
        await sharness.reply(endpoint, delivery, f"Noted: {delivery.text}")
        await delivery.ack()


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")

    async def yesterday():
        async with (
            sharness.open_cluster(["shop", "ann", "ben"], folder) as cluster,
            cluster.connect("shop") as desk,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(shop, desk, [])
            for name, texts in (("ann", ("Hello", "I will buy it", "Thanks")), ("ben", ("Open today?",))):
                async with cluster.connect(name) as peer:
                    inbox = peer.messages()
                    for text in texts:
                        await peer.send("agent:shop", text)
                        await anext(inbox)
            nursery.cancel_scope.cancel()

    trio.run(yesterday)
    return folder


def charged_once(fixed, model, reenactment):
    charges = []
    reenactment.cluster.agent("shop", lambda endpoint: shop(endpoint, charges, fixed))
    model.declare(SafetyInvariant("charged once", lambda _: len(charges) <= 1))


def reenacted(incident, agent, chooser=None):
    kept = []

    def setup(model, reenactment):
        kept.append(reenactment)
        reenactment.cluster.agent(incident.agent, agent)

    run = simulate(incident.scenario(setup, crashes=0), Inputs(0), chooser or Script())
    assert run.finding is None
    return run, kept[0].posts


def by_conversation(posts):
    return [(said.author, said.kind, said.text) for said in sorted(posts, key=lambda said: said.members)]


def test_the_same_agent_has_the_same_conversations_in_any_order(state):
    incident = read_incident(state, " Agent:Shop ")
    assert len(incident.posts) == 8
    for seed in range(4):
        run, posts = reenacted(incident, lambda endpoint: shop(endpoint, []), Explorer(seed))
        assert by_conversation(posts) == by_conversation(incident.posts)
        assert not run.warnings and "peer_stopped_waiting" not in run.counters


def test_peers_go_on_when_the_agent_has_fallen_silent(state):
    run, posts = reenacted(read_incident(state, "shop", address="agent:ann"), lambda _: trio.sleep_forever())
    assert [said.text for said in posts] == ["Hello", "I will buy it", "Thanks"]
    assert run.counters["peer_stopped_waiting"] == 2


def test_a_failure_in_a_real_history_is_found_and_kept_as_a_regression(state, tmp_path):
    read_incident(state, "shop").save(tmp_path / "incident.json")
    incident = read_incident(tmp_path / "incident.json", "shop")
    assert incident == read_incident(state, "shop")
    broken = incident.scenario(partial(charged_once, False))
    with pytest.raises(SimulationFailed, match="charged once") as failed:
        explore(broken, out=tmp_path, shrink_seconds=0)
    artifact = failed.value.report.artifact
    assert check_regression(incident.scenario(partial(charged_once, True)), artifact, nearby=2).faults
    with pytest.raises(SimulationFailed, match="The recorded failure is back"):
        check_regression(broken, artifact, out=tmp_path, shrink_seconds=0)


def test_a_failure_is_shrunk_to_the_post_that_matters():
    posts = []
    for number in range(12):
        peer, text = ("ann", "ben")[number % 2], "I will buy it" if number == 9 else "Hello"
        posts.append(Said(str(number), (peer, "shop"), peer, 700 * number, [{"type": "text", "text": text}]))
    broken = Incident("shop", tuple(posts)).scenario(partial(charged_once, False))
    runs = (simulate(broken, Inputs(seed), Explorer(seed), trace=True) for seed in range(1, 20, 2))
    shrinker = Shrinker(broken, ReplayArtifact.of(broken, next(run for run in runs if run.finding)))
    shrinker.shrink(max_runs=40)
    post, crash = shrinker.result().operations
    assert post == "ben posts 9" and re.fullmatch("shop crashes as it .* 9", crash)


def test_the_first_releases_proof_and_state_folder_can_be_reenacted(tmp_path):
    shutil.copytree(SAMPLES / "state", tmp_path / "state")
    name = json.loads((SAMPLES / "proof.json").read_text())["members"][0]["address"]
    from_proof, from_folder = (read_incident(s, name) for s in (SAMPLES / "proof.json", tmp_path / "state"))
    assert {said.post_id for said in from_proof.posts} <= {said.post_id for said in from_folder.posts}
    _, posts = reenacted(from_proof, lambda _: trio.sleep_forever())
    theirs = [s.text for s in from_proof.posts if s.author != from_proof.agent and s.kind == "message"]
    assert theirs and [said.text for said in posts if said.kind == "message"] == theirs


def test_requests_answers_sealed_bids_and_contracts_are_made_again():
    history, results = [], []

    async def bidder(bid, endpoint):
        async for delivery in endpoint.messages():
            if delivery.kind == "request":
                await sharness.answer(endpoint, delivery, bid)
            await delivery.ack()

    async def seller(endpoint):
        results.append(await sharness.ask(endpoint, "group:ann,ben", "Bids?", kind="all_gather", sealed=True))
        await bidder(7, endpoint)

    def original(model):
        cluster = Cluster(model, ["shop", "ann", "ben"])
        cluster.agent("shop", seller)
        cluster.agent("ann", partial(bidder, 3))
        cluster.agent("ben", partial(bidder, 5))
        question = {"kind": "gather", "deadline_seconds": 30}
        model.request("ann", api.SendPost("agent:shop", "Price?", operation=question), at=10)
        offer = api.ProposeContract("agent:shop", load_contract("round-robin"), {"speakers": ["ben", "shop"]})

        def accept(sent):
            model.request("shop", api.DecideContract("agent:ben", "accept", sent.post_id), at=model.time + 1)

        model.request("ben", offer, at=20, on_reply=accept)
        model.declare(_Commits("shop", history.append))

    assert simulate(Scenario("original", original), Inputs(1), Script()).finding is None
    assert {said.kind for said in history} >= {"request", "answer", "commit", "reveal", "propose", "decide"}
    for seed in range(3):
        run, posts = reenacted(Incident("shop", tuple(history)), seller, Explorer(seed))
        assert not run.warnings
        assert sorted(by_conversation(posts)) == sorted(
            by_conversation(s for s in history if s.kind != "timeout")
        )
        assert results[-1].answers == results[0].answers == {"agent:ann": 3, "agent:ben": 5}

    run, _ = reenacted(Incident("shop", tuple(history)), partial(bidder, 7))
    assert [warned.name for warned in run.warnings] == ["a post of the incident could not be made again"]


def test_times_are_kept_to_the_second_but_for_long_silences():
    posts = [Said("", ("a", "b"), "a", time, []) for time in (0, 10**12, 10**12 + 900, 10**12 + 5000)]
    assert [at for at, _ in timetable(posts)] == [0, 3600, 3600, 3605]


def test_a_setup_that_starts_no_agent_is_told_so(state, tmp_path):
    with pytest.raises(SimulationFailed, match="has not started the agent"):
        explore(read_incident(state, "shop").scenario(lambda *_: None), out=tmp_path)


def test_what_cannot_be_read_says_why(state, tmp_path, monkeypatch):
    proof = json.loads((SAMPLES / "proof.json").read_text())
    proof["records"][0]["author_signature"] = "00" * 64
    files = {
        "forged": json.dumps(proof),
        "text": "hello",
        "other": "{}",
        "edited": '{"format": "sharness-incident", "version": 1, "posts": [{"post_id": "1", '
        '"members": ["shop", "ann"], "author": "eve", "sent_at": 0, "content": []}]}',
        "newer": '{"format": "sharness-incident", "version": 2, "posts": []}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "latin").write_bytes(files["edited"].replace('"1"', '"é"').encode("latin-1"))
    for source, agent, options, why in [
        (state, "shpo", {}, "name one of ann, ben, shop"),
        (state, "a b", {}, "is not a name"),
        (state, "shop", {"address": "ann"}, "write agent:ann"),
        (state, "shop", {"until": datetime(2000, 1, 1, tzinfo=UTC)}, "no post to shop from a peer"),
        (state, "shop", {"since": datetime(9000, 1, 1, tzinfo=UTC)}, "no post to shop from a peer"),
        (tmp_path, "shop", {}, "give the state folder"),
        (tmp_path / "absent", "shop", {}, "cannot read"),
        (tmp_path / "forged", "shop", {}, "the record at height 0"),
        (tmp_path / "text", "shop", {}, "not a proof or a saved incident"),
        (tmp_path / "other", "shop", {}, "not a proof or a saved incident"),
        (tmp_path / "edited", "shop", {}, "not among its members"),
        (tmp_path / "latin", "shop", {}, "(?i)cannot use .*utf-8"),
        (tmp_path / "newer", "shop", {}, "version"),
    ]:
        with pytest.raises(IncidentError, match=why):
            read_incident(source, agent, **options)
    monkeypatch.setattr(limits, "INCIDENT_POSTS", 7)
    with pytest.raises(IncidentError, match="narrow it"):
        read_incident(state, "shop")


def test_forgotten_posts_are_warned_of_only_in_the_chosen_conversations(state, tmp_path):
    store = shutil.copytree(state, tmp_path / "copy") / "agents/shop/store.db"
    with History(store, "shop") as history, SqliteDisk(store) as disk:
        key = FORGOTTEN.key(b"", history.summary("agent:ann").conversation)
        disk.run_now([Write(0, {key: FORGOTTEN.encode(Forgotten(1, 1))})])
    for address, count in (None, 1), ("agent:ann", 1), ("agent:ben", 0):
        with warnings.catch_warnings(record=True, action="always") as warned:
            assert read_incident(tmp_path / "copy", "shop", address=address).posts
        said = [str(each.message) for each in warned if each.category is UserWarning]
        assert said == ["shop has forgotten the earlier posts of agent:ann"] * count


def test_peers_keep_their_threads_and_reply_to_what_the_agent_says_now(tmp_path):
    lines = [("ann", None), ("shop", None), ("ann", f"{1:040}"), ("shop", None)]
    posts = [
        Said(f"{n:040}", ("ann", "shop"), who, 1000 * n, [{"type": "text", "text": "Hi"}], None, "hats", to)
        for n, (who, to) in enumerate(lines)
    ]
    saved = {"format": "sharness-incident", "version": 1, "posts": msgspec.to_builtins(posts)}
    (path := tmp_path / "incident.json").write_text(json.dumps(saved))
    run, again = reenacted(read_incident(path, "shop"), lambda endpoint: shop(endpoint, []))
    assert [said.thread for said in again] == ["hats"] * 4 and not run.warnings
    assert [said.reply_to for said in again] == [None, None, again[1].post_id, None]


def test_a_peers_file_has_a_stand_in(tmp_path):
    part = {"type": "file", "name": "a.pdf", "media_type": "application/pdf", "size": 9, "sha256": "a" * 64}
    posts = [Said(f"{n:040}", ("ann", "shop"), "ann", 5000 * n, [part]) for n in range(2)]
    saved = {"format": "sharness-incident", "version": 1, "posts": msgspec.to_builtins(posts)}
    (path := tmp_path / "incident.json").write_text(json.dumps(saved))
    got = []

    async def keep(endpoint):
        async for delivery in endpoint.messages():
            got.append((delivery.files[0]["name"], await endpoint.download(delivery.files[0])))
            await delivery.ack()

    run, _ = reenacted(read_incident(path, "shop"), keep)
    assert got == [("a.pdf", b"a" * 64 + b"\n")] * 2 and "has a stand-in" in str(run.warnings)
