"""Text on its way to a terminal. Whatever a peer wrote is shown, and never obeyed."""

import logging
import os
import re

from .json_logs import FORMAT_VARIABLE, JsonFormatter

# Control codes, line separators, bidirectional overrides and lone surrogates. Joiners stay: emoji
# and several scripts need them.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with everything that a terminal would act on spelt as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(printable(line) for line in super().format(record).split("\n"))


def log_to_stderr() -> None:
    """For programs of this package. A library leaves logging to its caller."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    if os.environ.get(FORMAT_VARIABLE) == "json":
        handler.setFormatter(JsonFormatter())
        logging.getLogger("sharness").setLevel(logging.INFO)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
