"""The README and the manual are true to the code."""

import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from real import ROOT, ok, run
from release.surface import SNAPSHOT
from sharness_protocol.core import limits
from sharness_sim.scenarios import SCENARIOS

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = {
    path: MarkdownIt("commonmark").enable("table").parse(path.read_text())
    for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL)
}
BLOCKS = [
    pytest.param(token.content, id=f"{path.name}:{token.map[0] + 1}")
    for path, tokens in PAGES.items()
    for token in tokens
    if token.type == "fence" and token.info == "python"
]
UNITS = {"": 1, "KiB": limits.KIB, "MiB": limits.MIB, "s": 1, "h": 3600, "days": 86400}


def targets(page):
    inline = [child for token in PAGES[page] for child in token.children or ()]
    found = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    return [target for target in found if target and "://" not in target]


def anchors(page):
    tokens = PAGES[page]
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("code", BLOCKS)
def test_a_python_block_runs_or_is_in_an_example(code, tmp_path, monkeypatch):
    if not code.startswith(("import ", "from ")):
        assert any(code in path.read_text() for path in (ROOT / "examples").rglob("*.py"))
        return
    monkeypatch.chdir(tmp_path)
    calls = "".join(f"{name}()\n" for name in re.findall(r"^def (test_\w+)", code, re.MULTILINE))
    Path("block.py").write_text(code)
    assert ok(run("block.py", program="python"))
    if calls:
        ok(run("-c", f"from block import *\n{calls}", program="python"))


def test_every_internal_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for target in targets(page):
            file, _, anchor = target.partition("#")
            path = (page.parent / file).resolve() if file else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}")
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    assert set(MANUAL) - {ROOT / target for target in targets(ROOT / "README.md")} == set()


def test_every_command_flag_and_tool_is_in_the_manual():
    words = set(re.findall(r"[\w-]+", "".join(path.read_text() for path in MANUAL)))
    missing = set()
    for name, parameters in json.loads(SNAPSHOT.read_text()).items():
        if parameters and (name.startswith("$ ") or " tool " in name):
            flags = {each.split()[0].rstrip("?") for each in parameters if each.startswith("--")}
            missing |= {name.split()[-1], *flags} - words
    assert missing <= {"--output"}  # which is shown as -o


def test_the_simulators_page_names_every_scenario():
    text = (ROOT / "docs/simulator.md").read_text()
    assert [scenario.name for scenario in SCENARIOS if f"| `{scenario.name}` |" not in text] == []


def test_the_limits_page_has_every_limit_with_its_value():
    def value(text):
        found = re.findall(r"(\d[\d,.]*) ?(KiB|MiB|s\b|h\b|days|)", text)
        return [float(number.replace(",", "")) * UNITS[unit] for number, unit in found]

    rows = re.findall(r"^\| `(\w+)` \| (.+?) \| .+ \|$", (ROOT / "docs/limits.md").read_text(), re.MULTILINE)
    defined = {
        name: [number for pair in limit for number in pair] if isinstance(limit, tuple) else [limit]
        for name, limit in vars(limits).items()
        if name.isupper() and name not in ("KIB", "MIB")
    }
    assert {name: value(text) for name, text in rows} == defined


def test_every_limit_is_used():
    sources = [path for part in ("protocol", "actors", "sim") for path in (ROOT / part).rglob("*.py")]
    code = "".join(path.read_text() for path in sources if path.name != "limits.py")
    used = set(re.findall(r"\b[A-Z0-9_]+\b", code))
    assert [name for name in vars(limits) if name.isupper() and name not in used] == []
