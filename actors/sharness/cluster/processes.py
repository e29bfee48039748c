"""The Launcher that gives a Job a child process. Run as a module, this is that child.

The child writes one JSON line for each Report. Nothing is ever written to its standard input: the
kernel closes that pipe however the parent ends, SIGKILL included, and the child then stops.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
import trio

from sharness_protocol.core import limits

from ..errors import ClusterError
from ..runtime.supervisor import root_cause
from .hosting import Job, Report, host
from .lifetime import run_until_signalled


async def spawn(job: Job, report: Callable[[Report], None]) -> None:
    process = await trio.lowlevel.open_process(
        [sys.executable, "-P", "-m", __name__, msgspec.json.encode(job).decode()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C goes to the supervisor alone, which then stops each child
    )
    assert process.stdin and process.stdout
    try:
        unfinished = b""
        async for data in process.stdout:
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in lines:
                message = msgspec.json.decode(line, type=Report | str)
                if isinstance(message, str):
                    raise ClusterError(message)
                report(message)
        status = await process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise ClusterError(f"process {process.pid} {how}")
    finally:
        with trio.CancelScope(shield=True):
            process.terminate()
            with trio.move_on_after(limits.STOP_TIMEOUT):
                await process.wait()
            process.kill()
            await process.wait()
            await process.stdin.aclose()
            await process.stdout.aclose()


def _stop_with_parent() -> None:
    # A thread, so that it works even when the actors are stuck.
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(limits.STOP_TIMEOUT)
    os._exit(1)


def _main() -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    parent = os.dup(1)
    os.dup2(2, 1)  # a stray print must not pass for a Report

    def tell(message: Report | str) -> None:
        with suppress(BrokenPipeError):
            os.write(parent, msgspec.json.encode(message) + b"\n")

    try:
        run_until_signalled(partial(host, msgspec.json.decode(sys.argv[1], type=Job), tell))
    except Exception as error:
        tell(str(root_cause(error)) or repr(error))
        sys.exit(1)


if __name__ == "__main__":
    _main()
