"""New agents on real processes, and with cards in PostgreSQL or processes from tractor."""

import real
from hub import Service
from integration.test_tractor_launcher import side, up  # noqa: F401
from real import Running, ok, refusal, run, texts
from servers import Postgres


def test_add_and_join_need_no_restart(tmp_path):
    with real.up(tmp_path / "hub", "alice", "--processes", 1) as hub:
        before = hub.actor("alice")
        assert hub.json("add", "Bob")["agents"]["bob"]["state"] == "running"
        for name in "ann", "ben":
            (tmp_path / name).write_text(ok(hub.run("invite", name, "--principal", name)))
        ok(run("join", (tmp_path / "ann").read_text(), "--dir", tmp_path / "guests"))
        with Running(tmp_path / "guests", program="sharnessd") as guests:
            assert "It is running" in ok(guests.run("join", (tmp_path / "ben").read_text()))
            ok(guests.run("send", "--as", "ben", "agent:bob", "both of us are new"))
            assert guests.actor("ann")["restarts"] == 0
        assert texts(hub.json("inbox", "--as", "bob", "--wait", 20)["deliveries"]) == ["both of us are new"]
        assert hub.actor("alice") == before


def test_invite_looks_for_the_name_in_the_database(tmp_path):
    hub = tmp_path / "hub"
    invite = "invite", "ann", "--principal", "Ann", "--dir", hub
    with (
        Postgres() as postgres,
        Service("registry", hub, "--database", url := postgres.new_database()),
        Service("router", hub),
    ):
        ok(run("join", ok(run(*invite, "--database", url)), "--dir", tmp_path / "ann"))
        assert "already belongs" in refusal(run(*invite, SHARNESS_DATABASE=url))
        assert "ann may be taken" in run(*invite).stderr


def test_an_agent_is_added_under_tractor(side, tmp_path):  # noqa: F811
    with up(side, tmp_path, "alice") as cluster:
        before = cluster.pids()
        cluster.json("add", "bob")
        cluster.json("send", "--as", "alice", "agent:bob", "welcome")
        assert texts(cluster.json("inbox", "--as", "bob", "--wait", 20)["deliveries"]) == ["welcome"]
        assert before < cluster.pids()
