"""Helpers for tests that drive the installed commands as real processes."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psutil
import trio

import sharness
from sharness.client.tool_calls import call_tool

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
PATIENCE = 60
"""Seconds before a wait fails. It is long because machines are busy, and costs nothing when all is well."""


def until(condition, what="the condition"):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def run(*arguments, program="sharness", input=None, **environment):
    """Run a command to its end."""
    return subprocess.run(
        [BIN / program, *map(str, arguments)],
        input=input or "",
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        timeout=PATIENCE,
        env=os.environ | environment,
    )


def ok(result):
    """The output of a command that must have succeeded."""
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(result, status=1):
    """The one line of a command that must have failed."""
    assert result.returncode == status, result.stdout + result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def alive(pid):
    """A zombie has ended, even if nothing has collected it yet."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Background:
    """A long-running command, stopped at the end of a `with` block."""

    def __init__(self, *arguments, program="sharness"):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [BIN / program, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            # A shell that runs the tests in the background ignores Ctrl-C, and children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._log.close()

    @property
    def output(self):
        """Standard output and standard error, so far."""
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def expect(self, text):
        """Wait for `text` in the output, and return the rest of its line."""
        try:
            until(lambda: text in self.output or self.process.poll() is not None, repr(text))
            assert text in self.output, self.output
        except BaseException:
            self.stop()
            raise
        return self.output.partition(text)[2].partition("\n")[0]

    def stop(self, how=signal.SIGTERM):
        """Signal it, and return its exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()


class Running(Background):
    """A command that writes `cluster.json` in `dir`, once it is ready."""

    def __init__(self, dir, *arguments, program="sharness"):
        self.dir = dir
        super().__init__(*arguments, "--dir", dir, program=program)
        self.expect("Ready")

    @property
    def manifest(self):
        return json.loads((self.dir / "cluster.json").read_text())

    def actor(self, name):
        """The entry of `registry`, `router` or an agent."""
        manifest = self.manifest
        return manifest["agents"].get(name) or manifest[name]

    def pids(self):
        return {self.actor(name)["pid"] for name in ("registry", "router", *self.manifest["agents"])} - {None}

    def token(self, name, kind="runtime"):
        return Path(self.actor(name)[f"{kind}_token_file"]).read_text()

    def run(self, *arguments, input=None):
        return run(*arguments, input=input, SHARNESS_DIR=str(self.dir))

    def json(self, *arguments):
        return json.loads(ok(self.run(*arguments, "--json")))

    def tool(self, name, tool, /, **arguments):
        """Call an MCP tool as this agent's owner."""
        return call_tool(self.actor(name)["mcp_url"], self.token(name, "owner"), tool, arguments)

    def connect(self, name):
        return sharness.connect(self.actor(name)["ws_url"], token=self.token(name))

    @asynccontextmanager
    async def connect_all(self, names):
        async with AsyncExitStack() as stack:
            yield {name: await stack.enter_async_context(self.connect(name)) for name in names}

    def kill(self, name):
        """SIGKILL an actor's process, and return its pid."""
        os.kill(pid := self.actor(name)["pid"], signal.SIGKILL)
        return pid

    def restart(self, name):
        """Kill an actor, and wait for its next life."""
        pid = self.kill(name)
        until(
            lambda: (now := self.actor(name))["pid"] != pid and now["state"] == "running", f"{name}'s restart"
        )

    def history(self, name, address):
        posts, cursor = [], {}
        while True:
            page = self.tool(name, "read_history", address=address, **cursor)
            posts += page["posts"]
            if not page["posts"] or not page.get("cursor"):
                return posts
            cursor = {"cursor": page["cursor"]}

    def agreed_history(self, members, last_post_id, absent=()):
        """The history, once each member present has that post, having checked that it is the same for all."""

        def of(name):
            posts = self.history(name, address(members, name))
            return posts if last_post_id in [post["post_id"] for post in posts] else None

        present = [name for name in members if name not in absent]
        histories = [until(lambda name=name: of(name), f"{name}'s history") for name in present]
        assert all(history == histories[0] for history in histories)
        return histories[0]


def up(dir, *arguments):
    return Running(dir, "up", *arguments)


def address(members, me):
    others = [name for name in members if name != me]
    return f"agent:{others[0]}" if len(others) == 1 else "group:" + ",".join(sorted(members))


def texts(posts):
    return [post["content"][0].get("text") for post in posts]


async def receive(endpoint, post_id):
    """The delivery of this post, not acknowledged. It skips what other tests left in the inbox."""
    with trio.fail_after(PATIENCE):
        messages = endpoint.messages()
        try:
            async for delivery in messages:
                if delivery.post_id == post_id:
                    return delivery
        finally:
            await messages.aclose()
