"""Logs as JSON lines, for a collector.

Only this package's own sentences are written out. A library's message or an exception's may quote
the request that it was handling, so for those a line gives the type and the place in the code.
"""

import json
import logging
import traceback
from datetime import UTC, datetime

FORMAT_VARIABLE = "SHARNESS_LOG_FORMAT"
"""An environment variable, so that child processes log as their supervisor does."""


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ours = record.name == "sharness"
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            **{name: getattr(record, name) for name in ("event", "actor") if ours and hasattr(record, name)},
            "message": record.getMessage() if ours else f"logged at {record.filename}:{record.lineno}",
        }
        if record.exc_info and (error := record.exc_info[1]):
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            line["exception"] = type(error).__name__
            line["stack"] = [f"{at.filename}:{at.lineno}" for at in traceback.extract_tb(error.__traceback__)]
        return json.dumps(line)
