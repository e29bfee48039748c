"""The tutorial's second half, command by command, from a real cluster to the regression test."""

import os
import re
import shlex
import shutil
import subprocess

from real import BIN, PATIENCE, ROOT, Background

HALF = (ROOT / "docs/simulator-tutorial.md").read_text().partition("\n## Record an incident")[2]


def test_each_command_prints_what_the_page_shows(tmp_path, monkeypatch):
    for script in (ROOT / "examples/refunds").glob("*.py"):
        shutil.copy(script, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    [up] = re.findall(r"^sharness (up .*)", HALF, re.MULTILINE)
    printed = {}
    with Background(*shlex.split(up)) as cluster:
        cluster.expect("Ready")
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", HALF, re.MULTILINE):
            result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=PATIENCE)
            pattern = ".*".join(map(re.escape, re.split(r"\s*…\s*", shown.strip())))
            assert re.fullmatch(pattern, result.stdout.strip(), re.DOTALL), result.stdout + result.stderr
            printed[command] = result.stdout
    shrunk = printed["python shop_sim.py inspect double-refund.json --agents"]
    assert sorted(re.findall(r"(\w+) +sends .* to agent:shop", shrunk)) == ["ann", "ben"]
    assert "crash shop" not in shrunk and "pytest test_shop.py" in printed
