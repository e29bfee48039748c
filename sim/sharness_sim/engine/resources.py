"""What one life of an agent holds in the real world, and gives up when it crashes as a process would."""

import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from .world import World

T = TypeVar("T")


class Life:
    def __init__(self, world: World, name: str) -> None:
        self.world, self.name = world, name
        self.over = False
        self.fail: Callable[[BaseException], None]
        """Ends the run with this step, whatever the task goes on to do with the error."""
        self.new_event: Callable[[], Any]
        """Makes an event of the agent's own async library, which the engine can set from outside."""
        self.owned: list[Any] = []
        self.databases: list[sqlite3.Connection] = []
        _watch_sqlite()
        world.cleanup.callback(self.release)

    def release(self) -> None:
        while self.owned:
            resource = self.owned.pop()
            # Closing the file beneath its buffers loses what was not flushed, as a Crash does.
            buffer = getattr(resource, "buffer", resource)
            getattr(buffer, "raw", buffer).close()
        while self.databases:
            with suppress(sqlite3.ProgrammingError):  # it is closed already
                database = self.databases.pop()
                cursor = database.cursor()
                cursor.row_factory = None
                if cursor.execute("PRAGMA database_list").fetchone()[2]:  # one in memory locks nothing
                    cursor.close()
                    database.rollback()
                    database.close()


LIFE: ContextVar[Life] = ContextVar("the life of the agent that a task belongs to")


def current_life(caller: str) -> Life:
    if (life := LIFE.get(None)) is None:
        raise RuntimeError(f"{caller} is for a simulated agent: call it inside one")
    return life


def own(resource: T) -> T:
    """Have the calling agent's Crash close this file, lock or connection. SQLite's need not be named."""
    if not callable(getattr(resource, "close", None)):
        raise TypeError(f"own takes something with a close method, not {type(resource).__name__}")
    current_life("own").owned.append(resource)
    return resource


@cache
def _watch_sqlite() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect/handle" and (life := LIFE.get(None)):
            life.databases.append(arguments[0])

    sys.addaudithook(hook)
