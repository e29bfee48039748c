"""`make mutants`, on a toy project that is laid out like this one."""

import re
import shutil
import subprocess
import sys

import pytest

from real import ROOT

RULES = """
def fits(size):
    return size <= 3

def is_even(number):
    return number % 2 == 0

def unused(flag):
    return not flag

def twice(flag):
    return flag or flag

class Refusal(Exception):
    def __init__(self):
        super().__init__("no")
"""
TESTS = """
from sharness_protocol.rules import *

def test_rules():
    assert fits(3) and not fits(5) and twice(True) and not twice(False) and str(Refusal()) == "no"
"""
CAMPAIGN = """
from sharness_protocol.rules import *

def test_run():
    assert is_even(2) and not is_even(3)
"""
LIMITS_PAGE = """
from sharness_protocol.core.limits import SIZE

def test_the_limits_page_has_every_limit_with_its_value():
    assert SIZE == 8
"""


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "mutants", tmp_path / "mutants")
    empty = "README.md CONTRIBUTING.md actors/x sim/x docs/x examples/x mutants/equivalent.toml"
    for name, text in {
        **dict.fromkeys(empty.split(), ""),
        "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--import-mode=importlib"',
        "protocol/sharness_protocol/__init__.py": "",
        "protocol/sharness_protocol/core/__init__.py": "",
        "protocol/sharness_protocol/core/limits.py": "SIZE = 8",
        "protocol/sharness_protocol/rules.py": RULES,
        "tests/protocol/test_rules.py": TESTS,
        "tests/release/test_manual.py": LIMITS_PAGE,
        "tests/release/test_formats.py": "",
        "mutants/campaigns.py": CAMPAIGN,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def mutants(project, *arguments):
    command = [sys.executable, "-m", "mutants", *arguments]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


def test_survivors_are_shown_and_count_unless_they_have_a_reason(project):
    shown = mutants(project).stdout
    assert "tests: 2, by released formats: 0, by the page of limits: 1, by campaigns: 3," in shown
    assert "6 caught, 0 equivalent, 5 surviving: 54.5%" in shown
    assert "+    return size <= 4" in shown and "which 0 checks reach" in shown

    same = re.findall(r"SURVIVED (rules.twice:\w+)", shown)
    (project / "mutants/equivalent.toml").write_text("\n".join(f'"{name}" = "One flag"' for name in same[1:]))
    assert "0 caught, 2 equivalent, 1 surviving" in mutants(project, *same).stdout


def test_nothing_is_measured_while_a_check_fails_by_itself(project):
    (project / "mutants/campaigns.py").write_text("def test_run():\n    assert False")
    result = mutants(project)
    assert result.returncode and "fails with no mutant planted" in result.stderr
    assert "FAILED mutants/campaigns.py::test_run" in result.stdout
