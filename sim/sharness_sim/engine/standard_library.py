"""Makes the standard library's clocks and randomness part of a run, so that code which uses them replays."""

import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import time_machine

from .agenda import VirtualTime
from .world import EPOCH


@contextmanager
def simulated_clocks_and_randomness(
    seed: int, now: Callable[[], VirtualTime]
) -> Iterator[Callable[[VirtualTime], None]]:
    """Covers `time`, `datetime`, `random`, `secrets` and `uuid4`. Yields what moves the wall clock."""
    thread, entropy = threading.get_ident(), random.Random(f"entropy/{seed}")

    def replace(module: object, name: str, simulated: Callable[..., Any]) -> None:
        real = getattr(module, name)
        # Another thread may be making real keys.
        setattr(module, name, lambda *given: (simulated if threading.get_ident() == thread else real)(*given))
        undo.callback(setattr, module, name, real)

    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        random.seed(f"random/{seed}")
        replace(os, "urandom", entropy.randbytes)
        replace(random, "_urandom", entropy.randbytes)
        for clock in ("monotonic", "perf_counter"):
            replace(time, clock, now)
            replace(time, f"{clock}_ns", lambda: round(now() * 1e9))
        traveller = undo.enter_context(time_machine.travel(EPOCH, tick=False))
        yield lambda to: traveller.move_to(EPOCH + to)
