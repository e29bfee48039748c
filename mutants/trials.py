"""Trying mutants. Each gets a forked process, is planted in its memory, and meets checks until one fails.

Importing the project and its tests costs more than most trials do. So that is done once, and a mutant is
planted by giving a live function new code. Only one that runs at import needs an import of its own.

At the end, every check that caught something is run the same way with no mutant, and must pass.
"""

import gc
import importlib
import os
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from typing import NoReturn

import pytest

from .baseline import CAMPAIGNS, CHECKS, PYTEST, Baseline, make_repeatable
from .operators import Mutant

_MEMORY_BYTES = 3 * 2**30
_IMPORT_SECONDS = 30
_STUCK_SECONDS = 1800  # of real time, in one check. It ends the whole run, and catches nothing.
_SURVIVED, _CAUGHT, _BROKEN = 0, 10, 11  # exit statuses
_FAILURES = {_CAUGHT: "", -signal.SIGPROF: " (out of time)", -signal.SIGSEGV: " (crashed)"}


@dataclass(frozen=True)
class Result:
    mutant: Mutant
    caught_by: str | None
    checks: int
    """How many reach it."""
    seconds: float


class Trials:
    def __init__(self, baseline: Baseline, jobs: int, budget: float, report: Callable[[Result], None]):
        self._baseline, self._jobs, self._budget, self._report = baseline, jobs, budget, report
        self._folder = Path()
        self._catchers: dict[str, None] = {}

    def run(self, mutants: list[Mutant]) -> None:
        for name in self._baseline.libraries:
            with suppress(ImportError):  # some modules are aliases, which their owners put there
                importlib.import_module(name)
        make_repeatable()
        cold = [each for each in mutants if self._baseline.runs_at_import(each) or _changes_a_closure(each)]
        self._fork_each(cold, self._import_anew)

        def with_tests(items: dict[str, pytest.Item]) -> None:
            functions = [each for each in gc.get_objects() if type(each) is FunctionType]

            def trial(mutant: Mutant, checks: list[str]) -> NoReturn:
                _replace_code(mutant, functions)
                self._check([items[check] for check in checks])

            self._fork_each([each for each in mutants if each not in cold], trial)
            control = [items[check] for check in self._catchers if check in items]
            _, folder = self._fork(lambda: self._check(control))
            if failed := _verdict("the unchanged code", os.wait()[1], folder):
                pytest.exit(f"{failed} fails with no mutant planted")

        if _collect(CHECKS, with_tests):
            sys.exit("The trials did not finish, so their results prove nothing.")

    def _import_anew(self, mutant: Mutant, checks: list[str]) -> NoReturn:
        path, usual = mutant.path.resolve(), SourceFileLoader.get_code
        code = _compile(mutant)
        SourceFileLoader.get_code = lambda self, name: code if Path(self.path) == path else usual(self, name)
        self._begin("importing it", _IMPORT_SECONDS)
        files = [*dict.fromkeys(check.partition("::")[0] for check in checks)] or [CAMPAIGNS]
        # A mutant can change a test's parameters, and so its id.
        status = _collect(files, lambda items: self._check([items[id] for id in checks if id in items]))
        os._exit(_CAUGHT if status == pytest.ExitCode.INTERRUPTED else _BROKEN)

    def _check(self, items: list[pytest.Item]) -> NoReturn:
        class StopAtFailure:
            @pytest.hookimpl(tryfirst=True)
            def pytest_runtest_makereport(self, call):
                if call.excinfo:
                    os._exit(_CAUGHT)

        if items:
            items[0].config.pluginmanager.register(StopAtFailure())
        for item, following in zip(items, [*items[1:], None], strict=False):
            self._begin(item.nodeid, 2 + 5 * self._baseline.seconds[item.nodeid])
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        os._exit(_SURVIVED)

    def _begin(self, step: str, seconds: float) -> None:
        """The limit is on CPU time, so that a busy machine catches nothing. Its signal ends the process."""
        (self._folder / "step").write_text(step)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(_STUCK_SECONDS)

    def _affordable(self, checks: list[str]) -> Iterator[str]:
        spent = 0.0
        for check in checks:
            if spent + self._baseline.seconds[check] <= self._budget:
                spent += self._baseline.seconds[check]
                yield check

    def _fork_each(self, mutants: list[Mutant], trial: Callable[[Mutant, list[str]], NoReturn]) -> None:
        gc.freeze()  # or each child's collector would touch, and so copy, all of this process's memory
        running, waiting = {}, mutants[::-1]
        while running or waiting:
            if waiting and len(running) < self._jobs:
                checks = self._baseline.checks_for(mutant := waiting.pop())
                child, folder = self._fork(partial(trial, mutant, list(self._affordable(checks))))
                running[child] = mutant, folder, len(checks)
                continue
            child, status, usage = os.wait4(-1, 0)
            mutant, folder, count = running.pop(child)
            if caught_by := _verdict(mutant.name, status, folder):
                self._catchers[(folder / "step").read_text()] = None
            self._report(Result(mutant, caught_by, count, usage.ru_utime + usage.ru_stime))

    def _fork(self, work: Callable[[], NoReturn]) -> tuple[int, Path]:
        self._folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
        if (child := os.fork()) == 0:
            try:
                _confine(self._folder)
                work()
            finally:
                os._exit(_BROKEN)
        return child, self._folder


def _verdict(tried: str, wait_status: int, folder: Path) -> str | None:
    """The check that failed, if one did."""
    if (status := os.waitstatus_to_exitcode(wait_status)) == _SURVIVED:
        return None
    if status not in _FAILURES:
        raise RuntimeError(f"the trial of {tried} broke, with status {status}")
    return (folder / "step").read_text() + _FAILURES[status]


def _confine(folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    os.environ["PYTEST_DEBUG_TEMPROOT"] = str(folder)
    for stream in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def _collect(files: list[str], then: Callable[[dict[str, pytest.Item]], None]) -> int:
    class Collected:
        def pytest_runtestloop(self, session):
            if session.testsfailed:
                raise session.Interrupted("a test file cannot be imported")
            then({item.nodeid: item for item in session.items})
            return True

    return pytest.main([*PYTEST, "--no-summary", "-q", *files], [Collected()])


def _compile(mutant: Mutant) -> CodeType:
    return compile(mutant.tree(), str(mutant.path.resolve()), "exec")


def _inside(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from (constant, *_inside(constant))


def _changes_a_closure(mutant: Mutant) -> bool:
    """As dropping a call of `super()` does. A live function cannot take such code."""
    before, after = (
        {(code.co_qualname, code.co_freevars) for code in _inside(module) if "<" not in code.co_name}
        for module in (compile(mutant.path.read_bytes(), "", "exec"), _compile(mutant))
    )
    return before != after


def _replace_code(mutant: Mutant, functions: list[FunctionType]) -> None:
    def place(code: CodeType) -> tuple[str, int, str]:
        return code.co_qualname, code.co_firstlineno, code.co_filename

    changed = {place(code): code for code in _inside(_compile(mutant))}
    for function in functions:
        code = changed.get(place(function.__code__))
        # A lambda has no name to tell it from another on its line. One that is made later has the change.
        if code and code.co_name != "<lambda>" and code != function.__code__:
            function.__code__ = code
