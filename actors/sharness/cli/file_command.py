"""`sharness file`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..errors import ClusterError
from ..terminal import printable
from .options import NO_OPTIONS, Owner, Seconds


def file(
    sha256: str,
    /,
    *,
    output: Annotated[str, Parameter(alias="-o", allow_leading_hyphen=True)],
    timeout: Seconds = 30,
    owner: Owner = NO_OPTIONS,
) -> None:
    """Save a file that this agent sent or was sent.

    Parameters
    ----------
    sha256
        From the file's description, which `inbox` and `history` show.
    output
        The file to write or replace, or - for standard output. The sender's name for it is never used.
    timeout
        How many seconds to wait for a file that is still on its way.
    """
    import asyncio

    from ..client.http_files import HttpFiles

    piped = output == "-"
    if piped and sys.stdout.isatty():
        raise ClusterError("a peer's bytes could take over this terminal: pipe them, or give -o a path")
    if Path(output).expanduser().is_dir() and not piped:
        raise ClusterError(f"{output} is a folder: add a name of your own choice")
    _, agent = owner.found
    files = HttpFiles(agent.ws_url, agent.runtime_token)
    asyncio.run(files.save(sha256, sys.stdout.buffer if piped else output, timeout=timeout))
    if not piped:
        owner.report({"file": output}, printable(f"Saved {output}"))
