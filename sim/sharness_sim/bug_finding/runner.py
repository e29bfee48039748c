"""The Runner: the `list`, `run`, `replay`, `shrink` and `inspect` commands, for any Scenarios."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec
from cyclopts import App, CycloptsError, Parameter
from cyclopts.validators import Number

from sharness.cli.output import print_json, print_table
from sharness.terminal import printable
from sharness_protocol.core import limits

from ..engine.outcomes import RunOutcome
from ..engine.scenario import Scenario
from .artifact import ArtifactError, ReplayArtifact
from .determinism import confirm_in_new_process
from .exploration import Search, campaign
from .jobs import JobDied
from .replaying import replay
from .report import DEFAULT_FOLDER, RunReport, Shrinkage, artifact_name, record
from .shrinker import Shrinker

_Json = Annotated[bool, Parameter(help="Print JSON.")]
_Artifact = Annotated[
    Path, Parameter(help="A file that run or shrink wrote. replay and inspect also take recordings.")
]
_Positive = Parameter(validator=Number(gt=0))


class _UsageError(Exception):
    pass


class Runner:
    """`Runner([scenario, ...]).main()` gives a file the commands of `sharness-sim`."""

    def __init__(self, scenarios: Iterable[Scenario], *, name: str | None = None) -> None:
        self._name = name or Path(sys.argv[0]).name
        self._on_command_line = False
        self._scenarios: dict[str, Scenario] = {}
        for scenario in scenarios:
            if self._scenarios.setdefault(scenario.name, scenario) is not scenario:
                raise ValueError(f"two scenarios are called {scenario.name}")

    def main(self, arguments: Sequence[str] | None = None) -> NoReturn:
        """Run the command in `arguments`, or else on the command line, and exit with its status."""
        self._on_command_line = arguments is None
        app = App(
            name=self._name,
            help="Explore a system's schedules in Virtual Time; replay, shrink and inspect what fails.\n\n"
            "Exit status: 0 verified, 1 violation, 2 usage or unusable artifact, 3 any other outcome.",
            version_flags=(),
            default_parameter=Parameter(negative=()),
            result_action="return_int_as_exit_code_else_zero",
        )
        commands: list[Callable[..., object]] = [
            self._list,
            self._run,
            self._replay,
            self._shrink,
            self._inspect,
        ]
        for place, command in enumerate(commands):
            app.command(command, name=command.__name__.removeprefix("_"), sort_key=place)
        try:
            status = app(arguments, print_error=False, exit_on_error=False)
            sys.stdout.flush()
        except CycloptsError as error:
            status = self._complain(f"{' '.join(str(error).split())} See `{self._name} --help`.", 2)
        except (ArtifactError, _UsageError) as error:
            status = self._complain(str(error), 2)
        except JobDied as error:
            status = self._complain(str(error), 3)
        except BrokenPipeError:  # as under `head`. Python would flush again on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = 3
        except Exception:  # Python's own status for this is 1, which would pass for a violation
            traceback.print_exc()
            status = 3
        sys.exit(status)

    def _list(self, *, json: _Json = False) -> None:
        """Show the scenarios."""
        columns = "name", "version", "description"
        rows = [(s.name, s.version, s.description) for s in self._scenarios.values()]
        if json:
            print_json([dict(zip(columns, row, strict=True)) for row in rows])
        else:
            print_table(columns, rows)

    def _run(
        self,
        scenario: str,
        /,
        *,
        seed: int = 0,
        runs: Annotated[int, _Positive] = 1,
        jobs: Annotated[int, Parameter(validator=Number(gt=0, lte=limits.SIM_JOBS))] = 1,
        strategy: Search = "mixed",
        keep_going: bool = False,
        out: Path = DEFAULT_FOLDER,
        json: _Json = False,
    ) -> int:
        """Explore seeds until one fails. Write that run's artifact, or the last run's.

        Parameters
        ----------
        scenario
            One of the names that list shows.
        seed
            The first seed.
        runs
            How many seeds to try.
        jobs
            Processes to spread them over. The result is the same for any number.
        strategy
            How to choose among the Enabled Actions. guided goes on from the rarest states of earlier runs.
        keep_going
            Try every seed, and tally the Failure Signatures, with an artifact for each.
        out
            The folder for artifacts.
        """
        chosen = self._find(scenario)
        _make_folder(out)
        with _working(chosen.name, runs) as show:
            tally, reported = campaign(
                chosen,
                range(seed, seed + runs),
                strategy=strategy,
                jobs=jobs,
                keep_going=keep_going,
                progress=lambda tally: show(tally.runs, f"{len(tally.failures)} kinds of failure"),
            )
        reports: list[RunReport] = []
        for run in reported:
            same_seed = sum(report.seed == run.inputs.seed for report in reports)  # in a guided search
            name = artifact_name(chosen, run.inputs.seed, f".{same_seed}" if same_seed else "")
            reports.append(record(chosen, run, out / name, tally))
        for failure, report in zip(tally.failures.values(), reports, strict=False):
            failure.artifact = report.artifact
        report = reports[0]
        if self._on_command_line:
            confirm_in_new_process(report)
        _print(report, json)
        if report.counters and not json:
            print()
            counted = ((name, f"{c.runs:,}", f"{c.total:,}") for name, c in report.counters.items())
            print_table(("reached", "in runs", "times"), counted)
        if report.failures and keep_going and not json:
            print()
            failures = ((f.signature, f.runs, f.first_seed, f.artifact, f.detail) for f in report.failures)
            print_table(("failure", "runs", "first seed", "artifact", "detail"), failures)
        return report.exit_status

    def _replay(self, artifact: _Artifact, /, *, json: _Json = False) -> int:
        """Repeat a run from its Decision Stream alone, or real actors from their recordings."""
        if _is_recording(artifact):
            from ..recordings.verdicts import replay_recordings

            return replay_recordings(artifact, json=json)
        scenario, recording = self._load(artifact)
        with redirect_stdout(sys.stderr):
            report = RunReport.of(scenario, replay(scenario, recording))
        report.artifact, report.artifact_checksum = str(artifact), recording.checksum()
        return _print(report, json)

    def _shrink(
        self,
        artifact: _Artifact,
        /,
        *,
        output: Annotated[Path | None, Parameter(alias="-o")] = None,
        max_runs: Annotated[int | None, _Positive] = None,
        max_seconds: Annotated[float, _Positive] = limits.SIM_SHRINK_SECONDS,
        json: _Json = False,
    ) -> int:
        """Write a smaller artifact with the same Failure Signature.

        When the budget runs out, or on Ctrl-C, it writes the best so far. Shrinking that goes on from there.

        Parameters
        ----------
        output
            Where to write. By default NAME.shrunk.json, beside the artifact.
        max_runs
            The most runs to try. By default the scenario's shrink_runs.
        max_seconds
            The most time to take.
        """
        scenario, recording = self._load(artifact)
        output = output or artifact.with_name(f"{artifact.stem.removesuffix('.shrunk')}.shrunk.json")
        if output.is_dir():
            raise _UsageError(f"{output} is a folder: -o takes the name of a file")
        _make_folder(output.parent)
        with _working("shrinking", None) as show:
            shrinker = Shrinker(scenario, recording)
            with suppress(KeyboardInterrupt):
                shrinker.shrink(
                    max_runs=max_runs,
                    max_seconds=max_seconds,
                    progress=lambda: show(shrinker.runs, f"{shrinker.actions:,} actions"),
                )
            report = record(scenario, shrinker.result(), output, bookmark=shrinker.bookmark)
        if report.outcome is not RunOutcome.DIVERGED:
            report.runs += shrinker.runs
            report.shrinking = Shrinkage(len(recording.decisions), shrinker.bookmark.finished)
        return _print(report, json)

    def _inspect(self, artifact: _Artifact, /, *, html: Path | None = None, agents: bool = False) -> int:
        """Explain a run. The exit status is 0 for any run that replays.

        Parameters
        ----------
        html
            Write one self-contained page to this file, instead of text.
        agents
            Show only what agents sent, got and chose, and the faults.
        """
        from ..inspection import as_html, as_text, watching_lies

        if _is_recording(artifact):
            from ..recordings.lives import lives_in
            from ..recordings.merging import RECORDED, merge

            scenario, run = RECORDED, merge(lives_in(artifact))
        else:
            scenario, recording = self._load(artifact)
            with redirect_stdout(sys.stderr):
                run = replay(watching_lies(scenario), recording)
        if html is None:
            print(as_text(scenario, run, agents=agents).rstrip("\n"))
        else:
            _make_folder(html.parent)
            try:
                if html.exists() and html.samefile(artifact):
                    raise _UsageError(f"{html} is the artifact itself: give --html another file")
                html.write_text(as_html(scenario, run, agents=agents), encoding="utf-8")
            except OSError as error:
                raise _UsageError(f"cannot write {html}: {error.strerror}") from None
            except ValueError as error:  # the run is too long for a page
                raise _UsageError(str(error)) from None
            print(printable(f"wrote {html}"))
        if run.finding and run.outcome is RunOutcome.DIVERGED:
            return self._complain(run.finding.detail, 3)
        return 0

    def _find(self, name: str, advice: str = "") -> Scenario:
        if name not in self._scenarios:
            raise _UsageError(f"no scenario is called {name}: there are {', '.join(self._scenarios)}{advice}")
        return self._scenarios[name]

    def _load(self, path: Path) -> tuple[Scenario, ReplayArtifact]:
        artifact = ReplayArtifact.load(path)
        advice = ". Give the artifact to the program that recorded it"
        return self._find(artifact.compatibility.scenario, advice), artifact

    def _complain(self, message: str, status: int) -> int:
        print(printable(f"{self._name}: {message}"), file=sys.stderr)
        return status


def _is_recording(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".rec"


def _print(report: RunReport, json: bool) -> int:
    if json:
        print_json(msgspec.to_builtins(report))
    else:
        print(report.text())
    return report.exit_status


def _make_folder(folder: Path) -> None:
    """Before the work, so that a wrong path loses none of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _UsageError(f"cannot make the folder {folder}: {error.strerror}") from None


@contextmanager
def _working(title: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    """Show a progress bar on a terminal. What a model prints goes to stderr, clear of the report."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
        console=console,
        transient=True,
        auto_refresh=False,  # that takes a thread, and jobs are forked
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task, due = bar.add_task(printable(title), total=total, note=""), 0.0

    def show(done: int, note: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + 0.1
            bar.update(task, completed=done, note=note, refresh=True)

    with bar, redirect_stdout(sys.stderr):
        yield show
