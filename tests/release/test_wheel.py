"""The wheel is whole, and declares what it imports."""

import ast
import json
import posixpath
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

from real import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [ROOT / path for path in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    [built] = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with ZipFile(built) as opened:
        yield opened


def test_the_wheel_holds_every_file_of_the_packages(wheel):
    held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {
        str(path.relative_to(package.parent))
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert held >= {f"{package.name}/py.typed" for package in PACKAGES}
    assert held >= {
        "sharness/SKILL.md",
        "sharness/backends/feed.lua",
        "sharness/console/page/index.html",
        "sharness/contract_library/negotiation.toml",
        "sharness_sim/inspection/assets/page.html",
    }


def test_the_wheel_holds_all_that_the_console_loads_and_nothing_that_it_does_not(wheel):
    folder, loaded, waiting = "sharness/console/page", set(), {"index.html"}
    while waiting:
        loaded.add(name := waiting.pop())
        text = wheel.read(f"{folder}/{name}").decode()
        waiting |= set(re.findall(r'(?:src=|href=|from |import )"(?:\./)?([\w-]+\.\w+)"', text)) - loaded
    assert loaded == {posixpath.basename(name) for name in wheel.namelist() if name.startswith(f"{folder}/")}


def test_the_adapters_have_the_wheels_version():
    assert (
        json.loads((ROOT / "adapters/package.json").read_text())["version"] == PROJECT["project"]["version"]
    )


def test_every_import_is_a_declared_dependency():
    imported = set()
    for path in (path for package in PACKAGES for path in package.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    imported -= {*sys.stdlib_module_names, *(package.name for package in PACKAGES)}
    imported -= {"tractor"}  # the manual says why it is no extra

    def spelt(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    extras = PROJECT["project"]["optional-dependencies"]
    declared = PROJECT["project"]["dependencies"] + extras["redis"] + extras["postgres"] + extras["metrics"]
    declared += extras["a2a"] + extras["notify"]
    installed = {**packages_distributions(), "a2a": ["a2a-sdk"], "google": ["protobuf"]}  # not in this venv
    assert {spelt(installed.get(module, [module])[0]) for module in imported} == set(map(spelt, declared))
