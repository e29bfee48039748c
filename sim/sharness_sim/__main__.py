"""The `sharness-sim` command."""

from typing import NoReturn

from .bug_finding.runner import Runner
from .scenarios import SCENARIOS


def main() -> NoReturn:
    Runner(SCENARIOS, name="sharness-sim").main()


if __name__ == "__main__":
    main()
