"""`make mutants`. It works on a copy of the tree, so the tree can be edited meanwhile."""

import math
import multiprocessing
import os
import pickle
import random
import shutil
import sys
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from hashlib import sha256
from pathlib import Path

import cyclopts

from .baseline import CAMPAIGNS, FORMATS, LIMITS_PAGE, PACKAGE, TESTS, Baseline, learn
from .operators import Mutant, mutants_of
from .trials import Result, Trials

ROOT = Path(__file__).resolve().parents[1]
_SOURCES = "protocol", "actors", "sim"
_COPIED = *_SOURCES, "tests", "mutants", "docs", "examples"


def main(
    *names: str,
    seed: int = 0,
    size: int = 150,
    jobs: int = 1,
    path: tuple[str, ...] = (),
    budget: float = math.inf,
    verbose: bool = False,
) -> None:
    """Plant a sample of mutants in sharness_protocol, one at a time, and show those that no check catches.

    Parameters
    ----------
    names
        Try these mutants, as an earlier run named them, instead of a sample.
    seed
        Picks the sample, in which every mutant is equally likely.
    size
        How many mutants to try.
    jobs
        How many to try at once.
    path
        Sample only from this file or folder of the package, such as norms. It can be repeated.
    budget
        The most seconds of checks to spend on one mutant. A quick look, which catches fewer.
    verbose
        Also say what caught each of the others.
    """
    with tempfile.TemporaryDirectory(prefix="mutants-") as copy, chdir(copy):
        for part in _COPIED:
            shutil.copytree(ROOT / part, part, ignore=shutil.ignore_patterns("__pycache__", "node_modules"))
        for file in "pyproject.toml", "README.md", "CONTRIBUTING.md":
            shutil.copy(ROOT / file, ".")
        sys.path[:0] = [str(Path(part).resolve()) for part in _SOURCES]
        everyone = {each.name: each for file in sorted(PACKAGE.rglob("*.py")) for each in mutants_of(file)}
        equivalent = tomllib.loads(Path("mutants/equivalent.toml").read_text())
        if unexplained := [
            name for name, why in equivalent.items() if not (type(why) is str and why.strip())
        ]:
            sys.exit(f"equivalent.toml gives no reason for {', '.join(unexplained)}.")
        for name in equivalent.keys() - everyone.keys():
            print(f"equivalent.toml lists {name}, whose code has changed: judge it again, or delete it.")
        if unknown := [name for name in names if name not in everyone]:
            sys.exit(f"No mutant is called {', '.join(unknown)}. A name changes with its statement.")
        pool = [everyone[name] for name in names] or _under(path, list(everyone.values()))
        sample = pool if names else random.Random(seed).sample(pool, min(size, len(pool)))
        results: list[Result] = []

        def report(result: Result) -> None:
            results.append(result)
            _show(result, equivalent.get(result.mutant.name), verbose)

        baseline = _baseline()
        print(
            f"Trying {len(sample)} of {len(pool)} mutants, with {len(baseline.seconds)} checks.", flush=True
        )
        Trials(baseline, max(1, jobs), budget, report).run(sample)
    _summarize(results, equivalent)


def _summarize(results: list[Result], equivalent: dict[str, str]) -> None:
    catchers = [result.caught_by for result in results if result.caught_by]
    caught = len(catchers)
    tests, formats, page, campaigns = (
        sum(check.startswith(kind) for check in catchers) for kind in (TESTS, FORMATS, LIMITS_PAGE, CAMPAIGNS)
    )
    print(
        f"Caught by protocol tests: {tests}, by released formats: {formats}, by the page of limits: {page}, "
        f"by campaigns: {campaigns}, on import: {caught - tests - formats - page - campaigns}. "
        f"Of those, {sum(check.endswith('(out of time)') for check in catchers)} ran out of CPU time."
    )
    seconds = sum(result.seconds for result in results) / max(1, len(results))
    same = sum(not result.caught_by and result.mutant.name in equivalent for result in results)
    print(
        f"{caught} caught, {same} equivalent, {len(results) - caught - same} surviving: "
        f"{caught / max(1, len(results) - same):.1%} of those that are not equivalent are caught. "
        f"A mutant took {seconds:.1f} CPU seconds on average."
    )


def _under(paths: tuple[str, ...], mutants: list[Mutant]) -> list[Mutant]:
    places = [path if (path := Path(typed)).is_relative_to(PACKAGE) else PACKAGE / path for typed in paths]
    for place in places:
        if not any(each.path.is_relative_to(place) for each in mutants):
            sys.exit(f"There is nothing to mutate in {place}.")
    return [each for each in mutants if any(map(each.path.is_relative_to, places or [PACKAGE]))]


def _baseline() -> Baseline:
    """Learnt anew whenever a file has changed."""
    files = sorted(path for path in Path().rglob("*") if path.is_file() and path.name != "equivalent.toml")
    state = sha256(repr([sys.version, *((str(file), file.read_bytes()) for file in files)]).encode())
    kept = ROOT / ".mutants_cache" / state.hexdigest()
    if not kept.exists():
        print("Running every check on the unchanged code.", flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as apart:
            baseline = apart.submit(learn).result()
        shutil.rmtree(kept.parent, ignore_errors=True)
        os.makedirs(kept.parent)
        kept.write_bytes(pickle.dumps(baseline))
    return pickle.loads(kept.read_bytes())


def _show(result: Result, excuse: str | None, verbose: bool) -> None:
    mutant = result.mutant
    heading = f"{mutant.name} ({mutant.path.relative_to(PACKAGE)}:{mutant.lines[0]})"
    if result.caught_by and excuse:
        print(f"NOT EQUIVALENT, though listed: {heading} fails {result.caught_by}")
    elif result.caught_by and verbose:
        print(f"caught {heading} in {result.seconds:.1f} s, by {result.caught_by}")
    elif excuse:
        print(f"equivalent {heading}: {excuse}")
    elif not result.caught_by:
        print(f"SURVIVED {heading}, which {result.checks} checks reach\n{mutant.diff()}\n")
    sys.stdout.flush()


cyclopts.run(main)
