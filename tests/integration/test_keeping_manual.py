"""The commands of docs/keeping.md, in order, on real processes."""

import re
import shlex
import shutil
from contextlib import ExitStack

from real import ROOT, Background, Running, ok, run, texts


def test_the_manuals_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/keeping.md").read_text(), re.DOTALL)
    with ExitStack() as running:
        for service in "registry", "router":
            started = Background(service, "--dir", "hub", "--listen", "127.0.0.1:0")
            running.enter_context(started).expect("listening at")
        for name in "ann", "ben":
            ok(run("join", ok(run("invite", name, "--principal", name, "--dir", "hub")), "--dir", name))
        ben = running.enter_context(Running(tmp_path / "ben", program="sharnessd"))
        for line in "".join(blocks).splitlines():
            match shlex.split(line, comments=True):
                case ["export", setting]:
                    monkeypatch.setenv(*setting.split("=", 1))
                case ["rm", "-r", name]:
                    shutil.rmtree(tmp_path / name)
                case ["sharnessd", "--dir", name, "&"]:
                    running.enter_context(Running(tmp_path / name, program="sharnessd"))
                case [program, *arguments]:
                    ok(run(*arguments, program=program))
        assert "Same name, new machine" in texts(ben.json("inbox", "--wait", 20)["deliveries"])
