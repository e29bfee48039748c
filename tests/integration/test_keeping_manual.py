"""The commands of docs/keeping.md, in order, on real processes."""

import os
import re
import shlex
import shutil
from contextlib import ExitStack

from real import ROOT, Background, Running, ok, run, texts, until


def test_the_manuals_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/keeping.md").read_text(), re.DOTALL)
    with ExitStack() as running:
        for service in "registry", "router":
            started = Background(service, "--dir", "hub", "--listen", "127.0.0.1:0")
            running.enter_context(started).expect("listening at")
        for name in "ann", "ben":
            ok(
                run(
                    "join",
                    ok(run("invite", name, "--principal", name.title(), "--dir", "hub")),
                    "--dir",
                    name,
                )
            )
        ben = running.enter_context(Running(tmp_path / "ben", program="sharnessd"))
        daemons = {}
        for line in "".join(blocks).splitlines():
            if captured := re.fullmatch(r"(\w+)=\$\(sharness (.*)\)", line):
                monkeypatch.setenv(captured[1], ok(run(*shlex.split(captured[2]))).strip())
                continue
            match shlex.split(os.path.expandvars(line), comments=True):
                case ["export", setting]:
                    monkeypatch.setenv(*setting.split("=", 1))
                case ["rm", "-r", name]:
                    if name in daemons:
                        daemons.pop(name).stop()
                    shutil.rmtree(tmp_path / name)
                case ["sharnessd", "--dir", name, "&"]:
                    daemons[name] = running.enter_context(Running(tmp_path / name, program="sharnessd"))
                case ["sharness", "forget", *arguments]:
                    said = ["Same name, new machine", "Same name, new key"]
                    until(lambda said=said: texts(ben.history("ben", "agent:ann")) == said, "ann's posts")
                    assert texts(daemons["ann"].history("ann", "agent:ben")) == said
                    ok(run("forget", *arguments))
                case [program, *arguments]:
                    ok(run(*arguments, program=program))
        assert ben.history("ben", "agent:ann") == ben.json("inbox")["deliveries"] == []
