"""One run of every check on the unchanged code: all must pass, and it shows which reach each line."""

import ast
import importlib
import inspect
import os
import pkgutil
import re
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import coverage
import hypothesis
import pytest

from .operators import Mutant

PACKAGE = Path("protocol/sharness_protocol")
TESTS, CAMPAIGNS = "tests/protocol", "mutants/campaigns.py"
# Half of the limits are enforced outside the package. This holds each to the value that the manual promises.
LIMITS_PAGE = "tests/release/test_manual.py::test_the_limits_page_has_every_limit_with_its_value"
FORMATS = "tests/release/test_formats.py"
CHECKS = [TESTS, FORMATS, LIMITS_PAGE, CAMPAIGNS]
PYTEST = ["-q", "--capture=no", "-p", "no:cacheprovider", "-p", "no:xdist", "--disable-warnings"]
_IMPORT = "import"


@dataclass
class Baseline:
    """A check is a test's id. A context is a check, a test file that is being imported, or `_IMPORT`."""

    seconds: dict[str, float] = field(default_factory=dict)
    """The CPU time of each check that passed."""
    contexts: dict[Path, dict[int, list[str]]] = field(default_factory=dict)
    """For each line, the contexts that ran it."""
    lines_run: dict[str, Counter[Path]] = field(default_factory=lambda: defaultdict(Counter))
    libraries: list[str] = field(default_factory=list)

    def runs_at_import(self, mutant: Mutant) -> bool:
        return any("::" not in context for context in self._contexts(mutant.path, mutant.lines))

    def checks_for(self, mutant: Mutant) -> list[str]:
        """The checks that could notice it: first the quick ones that dwell on its file, campaigns last."""
        contexts = self._contexts(mutant.path, mutant.lines)
        if _IMPORT in contexts:
            contexts |= self._users_of(mutant)
        costs, cases = {}, Counter()
        for check, seconds in self.seconds.items():
            if {check, check.partition("::")[0]} & contexts:
                cases[test := check.partition("[")[0]] += (
                    1  # one more case of a test tells less than the first
                )
                focus = (self.lines_run[check][mutant.path] + 10) / (self.lines_run[check].total() + 10)
                costs[check] = check.startswith(CAMPAIGNS), (seconds + 0.05) * cases[test] / focus
        first = [LIMITS_PAGE] if mutant.path == PACKAGE / "core/limits.py" else []
        return first + sorted(costs, key=costs.get)

    def _contexts(self, path: Path, lines: range | list[int]) -> set[str]:
        return {context for line in lines for context in self.contexts[path].get(line, ())}

    def _users_of(self, mutant: Mutant) -> set[str]:
        """A constant or a class is made once, at import. Follow its name to the code that uses it."""
        names, contexts = set(), set()
        pending = [_defined_at(mutant.path, mutant.lines[0])]
        while pending:
            if (name := pending.pop()) is None or name in names:
                continue
            names.add(name)
            for path in self.contexts:
                for line in _mentions(path).get(name, ()):
                    contexts |= (here := self._contexts(path, [line]))
                    if here <= {_IMPORT}:
                        pending.append(_defined_at(path, line))
        files = {check.partition("::")[0] for check in self.seconds}
        return contexts | {file for file in files if names & _words(Path(file))}


@cache
def _tree(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes())


@cache
def _words(path: Path) -> set[str]:
    return set(re.findall(r"\w+", path.read_text()))


@cache
def _mentions(path: Path) -> dict[str, list[int]]:
    lines = defaultdict(list)
    for node in ast.walk(_tree(path)):
        if isinstance(node, ast.Name | ast.Attribute):
            lines[node.id if isinstance(node, ast.Name) else node.attr].append(node.lineno)
    return lines


def _defined_at(path: Path, line: int) -> str | None:
    for statement in _tree(path).body:
        if statement.lineno <= line <= statement.end_lineno:
            match statement:
                case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                    return name
                case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                    return name
    return None


class _Learner:
    """A pytest plugin."""

    def __init__(self, tracer: coverage.Coverage, caches: list) -> None:
        self.baseline, self._tracer, self._caches = Baseline(), tracer, caches

    def _enter(self, context: str) -> None:
        self._tracer.switch_context(context)
        for function in self._caches:  # or only the first caller would be seen to reach it
            function.cache_clear()

    def pytest_collectstart(self, collector):
        if isinstance(collector, pytest.Module):
            self._enter(collector.nodeid)

    def pytest_collection_modifyitems(self, items):
        # These run real clusters, on the real clock.
        items[:] = [item for item in items if not inspect.iscoroutinefunction(item.function)]

    def pytest_runtest_logstart(self, nodeid):
        self._enter(nodeid)
        self._began, self._children = time.process_time(), os.times().children_user

    def pytest_runtest_logreport(self, report):
        # A test that starts a process could time out on a busy machine, and the process has no mutant.
        alone = os.times().children_user == self._children
        if report.when == "call" and report.passed and alone and not hasattr(report, "wasxfail"):
            self.baseline.seconds[report.nodeid] = time.process_time() - self._began


def make_repeatable() -> None:
    """Give generated tests the same examples each time, no real deadline, and no shrinking."""
    hypothesis.settings.register_profile(
        "mutants",
        derandomize=True,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=["explicit", "generate"],
    )
    hypothesis.settings.load_profile("mutants")


def learn() -> Baseline:
    """Call it in a process that has not imported the project."""
    tracer = coverage.Coverage(data_file=None, source=[str(PACKAGE)], config_file=False)
    tracer.set_option("run:core", "ctrace")  # the one that tells contexts apart
    tracer.start()
    tracer.switch_context(_IMPORT)
    found = pkgutil.walk_packages([str(PACKAGE)], f"{PACKAGE.name}.")
    values = [value for each in found for value in vars(importlib.import_module(each.name)).values()]
    learner = _Learner(tracer, [value for value in values if hasattr(value, "cache_clear")])
    make_repeatable()
    status = pytest.main([*PYTEST, *CHECKS], [learner])
    tracer.stop()
    if status:
        sys.exit("A check fails with no mutant planted, so its failures would prove nothing. Fix it first.")
    baseline, data = learner.baseline, tracer.get_data()
    for path in PACKAGE.rglob("*.py"):
        baseline.contexts[path] = dict(data.contexts_by_lineno(str(path.resolve())))
        for contexts in baseline.contexts[path].values():
            contexts[:] = map(sys.intern, contexts)
            for context in contexts:
                baseline.lines_run[context][path] += 1
    baseline.lines_run = {check: baseline.lines_run[check] for check in baseline.seconds}
    baseline.libraries = [
        name
        for name, module in sys.modules.items()
        if (file := vars(module).get("__file__")) and not Path(file).is_relative_to(Path.cwd())
    ]
    return baseline
