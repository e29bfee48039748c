"""A module's name is enough to find it, and the manual names only modules that exist."""

import re
import tomllib
from collections import Counter

import pytest

from real import ROOT

MODULES = [
    file.parent if file.stem == "__init__" else file.with_suffix("")
    for folder in ("protocol", "actors", "sim")
    for file in (ROOT / folder).glob("sharness*/**/*.py")
]


def test_no_two_modules_share_a_name():
    repeated = {name for name, count in Counter(module.name for module in MODULES).items() if count > 1}
    assert repeated == {"__main__", "institutions"}  # both of the latter are public


def named_in(text):
    """What is written as `folder/` or `file.py`, with any folders before it."""
    return re.findall(r"`(\w[\w/]*(?:/|\.py))`", text)


@pytest.mark.parametrize("page", ["architecture.md", "one-post.md", "glossary.md"])
def test_every_module_that_a_page_names_exists(page):
    files = [file for folder in ("protocol", "actors", "sim") for file in (ROOT / folder).rglob("*.py")]
    paths = {f"/{file.relative_to(ROOT)}" for file in files}
    named = named_in((ROOT / "docs" / page).read_text())
    assert named or page == "glossary.md"
    assert [name for name in named if not any(f"/{name}" in path for path in paths)] == []


@pytest.mark.parametrize("package", ["sharness", "sharness_protocol.endpoint"])
def test_the_architecture_page_has_the_layers_that_are_enforced(package):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (each["layers"] for each in contracts if each.get("containers") == [package])
    page = (ROOT / "docs/architecture.md").read_text()
    table = page.partition(f"/{package.replace('.', '/')}/` |")[2].partition("\n\n")[0]
    rows = (named_in(line.split("|")[1]) for line in table.splitlines()[2:])
    assert [" | ".join(re.sub(r"/|\.py", "", name) for name in row) for row in rows] == layers
