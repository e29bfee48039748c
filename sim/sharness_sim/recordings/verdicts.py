"""What `replay` says of recordings."""

from collections import deque
from pathlib import Path

from sharness.cli.output import print_json, print_table
from sharness.terminal import printable

from ..engine.outcomes import finding_for
from .lives import lives_in


def replay_recordings(path: Path, *, json: bool) -> int:
    """The exit status: 0 if every Effect is as it was, 3 if one is not, and else 2 if a file is damaged."""
    reports = []
    for life in lives_in(path):
        deque(life.replay(), maxlen=0)
        outcome = "diverged" if life.divergence else "crashed again" if life.crash else "same"
        outcome = "damaged" if life.damage else outcome
        detail = life.divergence or (finding_for(life.crash).traceback if life.crash else life.shortfall)
        made_by = {"release": life.heading.release}
        reports.append(
            {"file": life.path.name, "steps": life.steps, "outcome": outcome, "detail": detail} | made_by
        )
    if json:
        print_json({"recordings": reports})
    else:
        print_table(("file", "steps", "outcome"), ((r["file"], r["steps"], r["outcome"]) for r in reports))
        for report in (report for report in reports if report["detail"]):
            print(printable(f"\n{report['file']}, recorded by sharness {report['release']}:"))
            print("\n".join(map(printable, str(report["detail"]).splitlines())))
    outcomes = {report["outcome"] for report in reports}
    return 3 if "diverged" in outcomes else 2 if "damaged" in outcomes else 0
