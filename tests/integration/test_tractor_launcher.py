"""`sharness up --launcher tractor`, in an environment of its own.

Set SHARNESS_TRACTOR_ENV to a virtual environment that has sharness and tractor's main branch to test
that. Otherwise this builds one from tractor's last release, the only version that a registry offers.
"""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from real import BIN, PATIENCE, Running, alive, refusal, run, texts, until

RELEASE = "tractor==0.1.0a5"
ITS_NEEDS = "async_generator", "trio_typing", "tricycle", "colorlog", "wrapt", "pdbpp"

# That release needs three things that Trio has since dropped.
OLDER_TRIO = """
import trio

class MultiError(BaseExceptionGroup):
    def __new__(cls, errors):
        return errors[0] if len(errors) == 1 else super().__new__(cls, "several", list(errors))

    @staticmethod
    def filter(keep, error):
        return error.subgroup(lambda each: not isinstance(each, BaseExceptionGroup) and bool(keep(each))) \\
            if isinstance(error, BaseExceptionGroup) else keep(error)

async def enter(process):
    return process

async def leave(process, *_):
    try:
        await process.wait()
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()

trio.Process.__aenter__, trio.Process.__aexit__ = enter, leave
trio.MultiError = MultiError
trio.Event.__bool__ = lambda _: True
"""


@pytest.fixture(scope="module")
def side(tmp_path_factory):
    """The side environment's `sharness`."""
    if given := os.environ.get("SHARNESS_TRACTOR_ENV"):
        return Path(given) / "bin/sharness"
    env = tmp_path_factory.mktemp("tractor")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", env], check=True)
    # Its metadata names a git URL, which uv leaves unread when it is told to skip dependencies.
    install = [BIN / "uv", "pip", "install", "--quiet", "--python", env / "bin/python"]
    subprocess.run([*install, "--no-deps", RELEASE], check=True)
    subprocess.run([*install, *ITS_NEEDS], check=True)
    (packages,) = env.glob("lib/*/site-packages")
    (packages / "older_trio.py").write_text(OLDER_TRIO)
    ours = sysconfig.get_path("purelib")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r}); import older_trio\n")
    (command := env / "bin/sharness").write_text(
        f"#!{env}/bin/python\nfrom sharness.cli import main\nif __name__ == '__main__':\n    main()\n"
    )
    command.chmod(0o755)
    return command


def up(side, dir, *arguments):
    return Running(dir, "up", *arguments, "--launcher", "tractor", program=side)


def test_a_conversation_goes_on_through_a_killed_endpoint(side, tmp_path):
    with up(side, tmp_path, "alice", "bob") as cluster:
        before = cluster.pids()
        assert len(before) == 4
        # tractor's main branch retitles its children.
        title = " ".join(psutil.Process(cluster.actor("bob")["pid"]).cmdline())
        assert "tractor._child" in title or "agent-bob" in title
        cluster.json("send", "--as", "alice", "agent:bob", "before")
        killed = cluster.kill("bob")
        cluster.json("send", "--as", "alice", "agent:bob", "during", "--timeout", 60)
        until(lambda: cluster.actor("bob")["state"] == "running" and cluster.actor("bob")["restarts"] == 1)
        last = cluster.json("send", "--as", "bob", "agent:alice", "after")
        assert texts(cluster.agreed_history(["alice", "bob"], last["post_id"])) == [
            "before",
            "during",
            "after",
        ]
        pids = cluster.pids()
        assert before - pids == {killed}
        assert cluster.stop() == 0 and "Traceback" not in cluster.output
    assert not any(map(alive, pids)) and not (tmp_path / "cluster.json").exists()


def test_children_do_not_outlive_a_killed_supervisor(side, tmp_path):
    with up(side, tmp_path, "alice", "--processes", 1) as cluster:
        pids = cluster.pids()
        cluster.stop(signal.SIGKILL)
        until(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C"])
def test_children_stop_cleanly_and_quietly(side, tmp_path, how):
    command = [side, "up", "alice", "--launcher", "tractor", "--processes", "2", "--dir", tmp_path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as cluster:
        try:
            assert any(line.startswith("Ready") for line in cluster.stdout)
            children = psutil.Process(cluster.pid).children()
            assert len(list(tmp_path.rglob("*-wal"))) >= 2  # which only a store that is closed removes
            cluster.terminate() if how == "SIGTERM" else os.killpg(cluster.pid, signal.SIGINT)
            assert (cluster.wait(PATIENCE), cluster.stdout.read()) == (0, "")
        finally:
            cluster.kill()
    assert not any(alive(child.pid) for child in children) and not list(tmp_path.rglob("*-wal"))


def test_without_tractor_the_flag_says_so(tmp_path):
    assert "needs tractor" in refusal(run("up", "alice", "--launcher", "tractor", "--dir", tmp_path))
