"""Adding an agent to a folder that is running, and restarting one endpoint on request."""

import json
import shutil
import socket
from functools import partial

import pytest
import trio

import sharness
from real import ok, receive, run
from sharness import ClusterError
from sharness.cli.join_commands import add, invite
from sharness.cluster import newcomers
from sharness.cluster.steering import restart_endpoint
from sharness.state.folders import StateFolder
from sharness_protocol.core import limits


@pytest.fixture(autouse=True)
def watchful(monkeypatch):
    monkeypatch.setattr(limits, "FOLDER_POLL", 0.2)


async def command(function, *arguments, **options):
    return await trio.to_thread.run_sync(partial(function, *arguments, **options))


async def test_a_name_is_given_once(tmp_path, capsys):
    dir = tmp_path / "state"
    with pytest.raises(ClusterError, match="run `sharness up bob`"):
        add("bob", dir=dir)
    async with sharness.open_cluster(["alice"], dir) as cluster:
        invite("ann", principal="Ann", dir=dir, json=True)
        invitation = json.loads(capsys.readouterr().out)["invitation"]
        await command(lambda: ok(run("join", invitation, "--dir", tmp_path / "ann")))
        for name in "alice", " Agent:Ann":
            with pytest.raises(ClusterError, match="already belongs"):
                invite(name, principal="Eve", dir=dir)
        with pytest.raises(ClusterError, match="ann belongs to an agent"):
            add("bob", "ann", dir=dir)
        with pytest.raises(ClusterError, match="sharness join"):
            add("bob", dir=tmp_path / "ann")
        await command(add, "alice", dir=dir)
        assert StateFolder(dir).agent_names() == list(cluster.agents) == ["alice"]


async def test_a_newcomer_that_cannot_start_fails_alone_and_can_be_tried_again(tmp_path, monkeypatch):
    async with sharness.open_cluster(["alice"], tmp_path) as cluster:
        with socket.create_server(("127.0.0.1", 0)) as squatter:
            port = squatter.getsockname()[1]
            monkeypatch.setattr(newcomers, "free_ports", lambda _: iter([port]))
            with pytest.raises(ClusterError, match=r"bob's endpoint cannot start: port .* is in use"):
                await command(add, "bob", dir=tmp_path)
        await command(add, "bob", dir=tmp_path)
        async with cluster.connect("alice") as alice, cluster.connect("bob") as bob:
            await receive(bob, (await alice.send("agent:bob", "welcome")).post_id)
        assert cluster.agents["alice"].restarts == 0


async def test_one_endpoint_restarts_on_request_even_after_it_has_failed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RESTART_DELAY", 0)
    folder = StateFolder(tmp_path)
    async with sharness.open_cluster(["alice", "bob"], tmp_path) as cluster:
        bob = await command(restart_endpoint, folder, "bob")
        assert (bob.restarts, bob.error) == (1, "")
        key = shutil.move(folder.agent("bob").key, tmp_path)
        with pytest.raises(ClusterError, match=r"private\.key"):
            await command(restart_endpoint, folder, "bob")
        shutil.move(key, folder.agent("bob").key)
        await command(restart_endpoint, folder, "bob")
        async with cluster.connect("bob") as again:
            assert await again.send("agent:alice", "back")
        assert cluster.agents["alice"].restarts == 0
