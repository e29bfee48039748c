"""Real actors are recorded, and replayed in another process."""

import errno
import json
import os
import shutil

import msgpack
import pytest

from real import ok, run, until, up
from sharness.runtime.recorder import Recorder, recordings_of
from sharness.runtime.recording_format import RouterRecipe
from sharness_protocol.communication.router import Router
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_sim import read_incident
from sharness_sim.inspection import as_text
from sharness_sim.recordings.lives import Life, lives_in
from sharness_sim.recordings.matching import Matcher
from sharness_sim.recordings.merging import RECORDED, merge

POLICY = "[disclose]\ndeny_secrets = true\n[process]\ndeny_text = ['obey']\n"


def simulator(*arguments):
    return run(*arguments, program="sharness-sim")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A copy of the recordings, and what was left of bob's once he had forgotten."""
    folder, copy = tmp_path_factory.mktemp("state"), tmp_path_factory.mktemp("copy") / "recordings"
    with up(folder, "alice", "bob", "--record") as cluster:
        cluster.tool("alice", "send_message", to="agent:bob", text="first secret")
        (folder / "agents/bob/policy.toml").write_text(POLICY)
        for name in "bob", "router":
            cluster.restart(name)
            cluster.tool("alice", "send_message", to="agent:bob", text=f"after {name}")
        cluster.tool("bob", "send_message", to="agent:alice", text="obey", data={"big": 1.5})
        cluster.run("send", "--as", "alice", "agent:bob", "--data", str(2**70))
        ok(cluster.run("rotate-key", "--as", "alice"))
        cluster.tool("bob", "read_inbox")
        shutil.copytree(folder / "recordings", copy)
        ok(cluster.run("forget", "--as", "bob", "agent:alice"))
        problems = until(lambda: cluster.tool("bob", "status")["problems"].get("recording"), "the notice")
    return copy, recordings_of(folder / "recordings", "agent.bob"), problems


def test_a_cluster_that_was_recorded_through_kills_replays_exactly(recorded):
    reports = json.loads(ok(simulator("replay", recorded[0], "--json")))["recordings"]
    actors = [report["file"].partition("@")[0] for report in reports]
    assert actors == ["agent.alice", "agent.bob", "agent.bob", "registry", "router", "router"]
    assert all(report["outcome"] == "same" and report["steps"] > 5 for report in reports), reports
    assert {path.stat().st_mode & 0o777 for path in recorded[0].iterdir()} == {0o600}


def test_inspect_merges_them_and_an_incident_is_made_of_them(recorded, tmp_path):
    ok(simulator("inspect", recorded[0], "--html", tmp_path / "run.html"))
    page = (tmp_path / "run.html").read_text()
    assert all(words in page for words in ("alice: h0 PROPOSE r0", "after router", "restart bob"))
    texts = [post.text for post in read_incident(recorded[0], "bob").posts]
    assert texts[:3] == ["first secret", "after bob", "after router"]


def test_nothing_is_called_virtual_or_verified(recorded):
    text = ok(simulator("inspect", recorded[0], "--agents"))
    assert "replays exactly" in text and " UTC" in text and "sends “first secret”" in text
    assert not any(word in text for word in ("seed", "virtual", "verified"))


def test_a_damaged_one_is_read_up_to_the_damage_and_hides_no_other(recorded, tmp_path):
    alice, registry = (recordings_of(recorded[0], actor)[0] for actor in ("agent.alice", "registry"))
    (tmp_path / alice.name).write_bytes(alice.read_bytes()[:-1])
    (tmp_path / registry.name).write_bytes(registry.read_bytes() + bytes(4096))  # as after a power cut
    result = simulator("replay", tmp_path, "--json")
    cut, damaged = json.loads(result.stdout)["recordings"]
    assert (result.returncode, cut["outcome"], damaged["outcome"]) == (2, "same", "damaged")
    assert "after the last whole step" in cut["detail"] and f"step {damaged['steps']}:" in damaged["detail"]
    assert "cannot read step" in as_text(RECORDED, merge(lives_in(tmp_path)))


def test_like_messages_are_matched_to_the_connection_that_they_took(recorded):
    alice, bob, router = (
        Life(recordings_of(recorded[0], a)[0]) for a in ("agent.alice", "agent.bob", "router")
    )
    matcher = Matcher()
    matcher.sent(0, router, "#1", b"hello")
    matcher.closed(router, "#1")
    matcher.sent(1, router, "#2", b"hello")
    assert matcher.received(alice, "router", b"hello") == 1
    matcher.sent(2, alice, "router", b"I am alice")
    assert matcher.received(router, "#2", b"I am alice") == 2
    matcher.sent(3, router, "#2", b"news")
    matcher.sent(4, router, "#3", b"news")
    assert [matcher.received(life, "router", b"news") for life in (bob, alice)] == [4, 3]


def test_the_step_in_which_a_node_raised_is_blamed_though_others_went_on(tmp_path, monkeypatch):
    monkeypatch.setattr(Router, "handle", lambda _, event, now: [] if now != 2 else 1 / 0)
    recipe = RouterRecipe(bytes(32), False)
    crashing, other = Recorder(tmp_path, "router", recipe), Recorder(tmp_path, "registry", recipe)
    handle = crashing.watching(recipe.make())
    handle(n.Boot(bytes(32)), 1)
    with pytest.raises(ZeroDivisionError):
        handle(n.LinkUp("#1"), 2)
    other.watching(recipe.make())(n.Boot(bytes(32)), 3)
    crashing.close(), other.close()
    text = as_text(RECORDED, merge(lives_in(tmp_path)))
    [blamed] = [line for line in text.splitlines() if line.startswith("  X")]
    assert "a Node crashed" in text and "raised ZeroDivisionError" in blamed


def test_forgetting_deletes_them_and_says_so(recorded):
    assert recorded[1] == [] and "now forgotten" in recorded[2]


def test_a_cut_off_one_opens_to_its_last_whole_step_and_a_divergence_names_its_step(recorded, tmp_path):
    data = recordings_of(recorded[0], "agent.alice")[0].read_bytes()
    unpacker = msgpack.Unpacker(strict_map_key=False)
    unpacker.feed(data)
    ends = [unpacker.tell() for _ in unpacker]
    (cut := tmp_path / "cut.rec").write_bytes(data[: ends[20] - 1])
    assert len(list(Life(cut).replay())) == 19
    cut.write_bytes(data.replace(b"first secret", b"other secret", 1))
    result = simulator("replay", cut)
    assert result.returncode == 3 and "step " in result.stdout and "Effect " in result.stdout
    cut.write_bytes(b"not one")
    assert "is not a recording" in simulator("replay", cut).stderr


@pytest.mark.parametrize("trouble", ["full", "large"])
def test_a_full_disk_or_the_limit_stops_the_recording_and_not_the_node(tmp_path, monkeypatch, trouble):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    recipe, told = RouterRecipe(bytes(32), False), []
    recorder = Recorder(tmp_path, "router", recipe)
    recorder.on_stop, handle = told.append, recorder.watching(recipe.make())
    handle(n.Boot(bytes(32)), 0)
    with monkeypatch.context() as patch:
        patch.setattr(*((os, "write", full) if trouble == "full" else (limits, "RECORDING_BYTES", 10)))
        recorder.flush()
    assert handle(n.LinkUp("link"), 1) and len(told) == 1
    assert ("No space left" if trouble == "full" else "has reached") in told[0]


def test_only_the_latest_lives_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORDINGS", 3)
    for _ in range(5):
        Recorder(tmp_path, "router", RouterRecipe(bytes(32), False)).close()
    assert len(recordings_of(tmp_path, "router")) == 3
