"""The released program and the present one, each to be run as real processes, by public means only."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from integration.released_source import extract
from real import BIN, PATIENCE, ROOT, Background, Running, ok, until

_PACKAGES = "sharness", "sharness_protocol"
_ENV = "/usr/bin/env"


class Release:
    """Commands in `bin`, whose code must come from `home`."""

    def __init__(self, name, bin, home, pythonpath=""):
        self.name, self._bin, self._pythonpath = name, bin, pythonpath
        script = f"for name in {_PACKAGES}: print(__import__(name).__file__)"
        files = ok(self.run("-P", "-c", script, program="python")).splitlines()
        assert [Path(file).is_relative_to(home) for file in files] == [True] * len(_PACKAGES), files

    def _command(self, program, *arguments):
        """Arguments for `env`, so that the PYTHONPATH of whoever runs the tests decides nothing."""
        cached = "PYTHONDONTWRITEBYTECODE="  # or each of many short commands would compile the source
        return [f"PYTHONPATH={self._pythonpath}", cached, str(self._bin / program), *map(str, arguments)]

    def run(self, *arguments, program="sharness"):
        command = [_ENV, *self._command(program, *arguments)]
        return subprocess.run(command, input="", capture_output=True, encoding="utf-8", timeout=PATIENCE)

    def json(self, *arguments):
        return json.loads(ok(self.run(*arguments, "--json")))

    def start(self, *arguments, program="sharness"):
        return Background(*self._command(program, *arguments), program=_ENV)

    def start_folder(self, dir, *arguments, program="sharness"):
        """`sharness up` or `sharnessd`, once it is ready."""
        running = Running(dir, *self._command(program, *arguments), program=_ENV)
        with ExitStack() as stack:
            stack.push(running)
            self.check_runs(running)
            stack.pop_all()
        return running

    def check_runs(self, background):
        """It and its children have the interpreter and the path with which this release's code was found."""
        parent = psutil.Process(background.process.pid)
        for process in (parent, *parent.children(recursive=True)):
            assert Path(process.cmdline()[0]).parent == self._bin, process.cmdline()
            assert process.environ()["PYTHONPATH"] == self._pythonpath


def present():
    pythonpath = os.pathsep.join(str(ROOT / folder) for folder in ("protocol", "actors", "sim"))
    return Release("present", BIN, ROOT, pythonpath)


def install_released(folder):
    """In an environment of its own. It borrows this one's libraries, and pip adds any that it lacks."""
    home, source = folder / "venv", folder / "source"
    source.mkdir()
    venv.create(home, symlinks=True)
    # A folder that a .pth file names does not have its own .pth files read, so the present code stays out.
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-build-isolation"]
    installed = subprocess.run(
        [*pip, extract(source)], env=os.environ | {"PYTHONPATH": ""}, capture_output=True, encoding="utf-8"
    )
    assert installed.returncode == 0, installed.stdout + installed.stderr
    return Release("released", home / "bin", home)


class Network(ExitStack):
    """A hub of one release, with its Registry, Router and some agents. Others join, each as a `sharnessd`."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.release_of, self.home, self.running = folder, {}, {}, {}

    def start_hub(self, release, *names):
        hub = self.enter_context(release.start_folder(self.folder / "hub", "up", *names, "--processes", 1))
        self.key = hub.manifest["registry"]["key"]
        self._invite = partial(release.run, "invite", "--dir", hub.dir)
        for name in names:
            self.release_of[name], self.home[name], self.running[name] = release, hub.dir, hub

    def join(self, release, name):
        self.release_of[name], self.home[name] = release, self.folder / name
        invitation = ok(self._invite(name, "--principal", name.title()))
        ok(release.run("join", invitation, "--dir", self.home[name]))

    def start(self, name):
        running = self.release_of[name].start_folder(self.home[name], program="sharnessd")
        self.running[name] = self.enter_context(running)

    def stop(self, name):
        assert self.running[name].stop() == 0

    def run(self, name, *arguments):
        """A command as this agent's owner, who has the same release as its endpoint."""
        return self.release_of[name].run(*arguments, "--as", name, "--dir", self.home[name])

    def json(self, name, *arguments):
        return json.loads(ok(self.run(name, *arguments, "--json")))

    def tool(self, name, tool, /, **arguments):
        return self.running[name].tool(name, tool, **arguments)

    def pending(self, name, **fields):
        return pending(self.running[name], name, **fields)

    def history(self, name, address):
        return self.running[name].history(name, address)


def pending(running, name, **fields):
    """Wait for a delivery with these fields, and leave it in the inbox."""

    def find():
        deliveries = running.tool(name, "read_inbox", limit=500)["deliveries"]
        return next((found for found in deliveries if fields.items() <= found.items()), None)

    return until(find, f"{fields} at {name}")
